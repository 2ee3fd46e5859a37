"""The checks of data that are too large to be looked at whole.

A pattern must be large to matter, and then a sample shows it as surely as all the rows would. Only
four things need more. Correlated noise needs true neighbours, which a window of x gives. Outliers
that the sample lacks show in the total of the squares, and are then found by a pass. So is a narrow
bump. And the test for lack of fit takes a pass, where x repeats. Nothing here depends on how the
rows are split.
"""

import numpy as np

from fitd.data.excerpt import Excerpt, excerpt_of
from fitd.data.rows import Block, join
from fitd.inference.checks.bumps import missed_bump
from fitd.inference.checks.examination import (
    Examined,
    allowances,
    exceeds_known_noise,
    is_judged,
    look_at,
    totals_of,
)
from fitd.inference.checks.findings import Correlation, ExcessOverSigma, Finding, Outliers, Spread
from fitd.inference.checks.hypotheses import Totals
from fitd.inference.checks.linearisation import is_wide
from fitd.inference.checks.measures import LOG_LEVEL
from fitd.inference.checks.projection import EXACT_ROW
from fitd.inference.checks.replicates import pure_error
from fitd.inference.checks.verdict import (
    LEAST_SHIFT,
    LEAST_SWELLING,
    WIDE_GAP,
    Allowances,
    Evidence,
)
from fitd.models.model import Model, linearised
from fitd.objectives.least_squares import SquaredError
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.record import Record

#: How many of the furthest rows join the sample, where outliers are suspected.
_FAR_ROWS = 32
#: A window with fewer rows than this could not show a correlation that matters.
_FEWEST_NEIGHBOURS = 100
#: x repeats if an excerpt has at most this share of distinct values.
_DISTINCT = 0.9
#: So few rows are soon gone through: for replicates always, and for all else where the sample
#: seems to lack something.
_FEW_ROWS = 8_192


class _FarRows(Record, frozen=True):
    """The rows whose deletion would lower Σ w r² most, in that order."""

    block: Block
    indexes: Ints
    #: That fall, w r² / (1 − h), and 1 − h.
    falls: Floats
    rest: Floats

    def furthest(self) -> "_FarRows":
        chosen = np.lexsort((self.indexes, -self.falls))[:_FAR_ROWS]
        own = (self.indexes[chosen], self.falls[chosen], self.rest[chosen])
        return _FarRows(self.block.take(chosen), *own)


def examine_large(estimate: Estimate) -> Examined:
    allowed = allowances(estimate.problem.spec)
    totals, finding = _by_excerpt(estimate, allowed)
    # A bump is the likelier cause of these.
    if finding is None or isinstance(finding, ExcessOverSigma | Spread):
        finding = _bump(estimate, allowed) or finding
    return totals, finding


def _bump(estimate: Estimate, allowed: Allowances) -> Finding | None:
    """Under a loss that resists outliers, its rows may be those that are meant to be left out."""
    problem = estimate.problem
    if allowed.correlated_noise or problem.spec.loss.resists_outliers or not is_judged(estimate):
        return None
    is_quick = problem.data.rows.count <= _FEW_ROWS and not problem.model.is_linear
    return missed_bump(estimate, is_quick or exceeds_known_noise(estimate))


def _by_excerpt(estimate: Estimate, allowed: Allowances) -> Examined:
    data = estimate.problem.data
    excerpt = excerpt_of(data.rows, data.survey)
    sample, totals = excerpt.sample, totals_of(estimate, 0, 0.0)
    with_jacobian = not is_wide(estimate, len(sample.y))
    evidence, finding = look_at(estimate, sample, allowed, with_jacobian, totals)
    looks, nearby = [evidence], None
    if len(excerpt.window.y) >= _FEWEST_NEIGHBOURS:
        for_window = allowed._replace(no_effect=True)
        neighbours, nearby = look_at(estimate, excerpt.window, for_window, False)
        looks.append(neighbours)

    if _has_replicates(estimate, looks):
        totals = totals_of(estimate, *pure_error(data.rows, data.y_scale))
    if (totals.lack_of_fit() and is_judged(estimate)) or (finding and not with_jacobian):
        evidence, finding = look_at(estimate, sample, allowed, True, totals)
    is_suspect = not allowed.outliers and _may_have_outliers(estimate, evidence, finding)
    if is_suspect and data.rows.count <= _FEW_ROWS:  # A narrow peak would pass for outliers.
        whole = data.rows.sample(data.rows.count)
        return totals, look_at(estimate, whole, allowed, True, totals)[1]
    if is_suspect and (outliers := _outliers(estimate, excerpt, evidence, totals, allowed)):
        return totals, outliers
    if isinstance(finding, Outliers):  # They matter in the sample, but not among all the rows.
        others = sample.take(np.delete(np.arange(len(sample.y)), finding.rows))
        finding = look_at(estimate, others, allowed._replace(outliers=True), True, totals)[1]
    if isinstance(nearby, Correlation) and (finding is None or finding.code == "unequal_variance"):
        finding = nearby
    return totals, finding


def _has_replicates(estimate: Estimate, looks: list[Evidence]) -> bool:
    """Whether the test for lack of fit applies, as far as the excerpt shows."""
    spec, data = estimate.problem.spec, estimate.problem.data
    if not isinstance(spec.loss, SquaredError) or spec.is_penalised or data.weights.are_absolute:
        return False
    if data.rows.count <= _FEW_ROWS:
        return True
    return any(0 < own.measures.levels <= _DISTINCT * own.residuals.x.shape[1] for own in looks)


def _may_have_outliers(estimate: Estimate, evidence: Evidence, finding: Finding | None) -> bool:
    """They may if all the rows have more variance than the sample's ordinary ones. A row whose x is
    far from the sample's can also bend the fit, and keep a small residual itself."""
    if not is_judged(estimate) or not estimate.degrees_of_freedom >= 1:
        return False
    variance = estimate.sums.weighted_squares / estimate.degrees_of_freedom
    if variance > LEAST_SWELLING * evidence.measures.clean_variance:
        return True
    if finding is None:
        return False
    survey, x = estimate.problem.data.survey, evidence.residuals.x[0]
    return bool((np.subtract(survey.high, survey.low) > 2 * np.ptp(x, axis=0)).any())


def _outliers(
    estimate: Estimate, excerpt: Excerpt, screened: Evidence, totals: Totals, allowed: Allowances
) -> Outliers | None:
    """The furthest of all the rows are judged among those of the sample."""
    arguments = estimate.problem.model, estimate.params, estimate.information.unit_root
    far = estimate.problem.data.rows.reduce(_far_rows, _merge_far_rows, *arguments)
    others = np.flatnonzero(~np.isin(excerpt.indexes, far.indexes))
    rows = join([far.block, excerpt.sample.take(others)])
    evidence, finding = look_at(estimate, rows, allowed, True)
    if not isinstance(finding, Outliers):
        return None
    # The furthest of many rows lie far beyond a sample's, wherever the scatter is unequal.
    if screened.measures.spread_log_p < LOG_LEVEL and not evidence.measures.outlier_gap > WIDE_GAP:
        return None
    named = finding.rows[finding.rows < len(far.indexes)]
    are_some = len(named) == _FAR_ROWS
    clean_variance, falls, rest = (
        evidence.measures.clean_variance,
        far.falls[named],
        far.rest[named],
    )
    # Where there are more, the sample holds its share of them.
    in_sample = screened.measures.variance / screened.measures.clean_variance if are_some else 1.0
    swells = totals.squares > LEAST_SWELLING * (totals.squares - falls.sum()) / in_sample
    moves = (falls * (1 - rest) / rest).sum() > LEAST_SHIFT**2 * clean_variance
    if not (len(named) and (swells or moves)):
        return None
    return Outliers(far.indexes[named], finding.size, are_some)


def _far_rows(block: Block, model: Model, params: Floats, unit_root: Floats) -> _FarRows:
    columns = linearised(block, model, params)
    basis = unit_root.T @ columns[:-1]
    rest = np.maximum(1 - np.einsum("kr,kr->r", basis, basis), EXACT_ROW)
    falls = columns[-1] ** 2 / rest
    least = np.partition(falls, -_FAR_ROWS)[-_FAR_ROWS] if len(falls) > _FAR_ROWS else 0.0
    chosen = np.flatnonzero(falls >= least)
    return _FarRows(
        block.take(chosen), block.start + chosen, falls[chosen], rest[chosen]
    ).furthest()


def _merge_far_rows(a: _FarRows, b: _FarRows) -> _FarRows:
    arrays = np.append(a.indexes, b.indexes), np.append(a.falls, b.falls), np.append(a.rest, b.rest)
    return _FarRows(join([a.block, b.block]), *arrays).furthest()

"""From the measures of one fit's residuals to at most one finding: the cause of all the rest."""

import math

import numpy as np
from scipy import special

from fitd.estimation.facts import FACTS
from fitd.inference.checks import findings
from fitd.inference.checks.evening import evened
from fitd.inference.checks.findings import Finding
from fitd.inference.checks.hypotheses import CHI_SQUARE, LACK_OF_FIT, P_VALUE, Totals
from fitd.inference.checks.measures import LEVEL, LOG_LEVEL, MEASURES, Measures, Residuals, measure
from fitd.inference.checks.rounding import rounding_steps
from fitd.runtime.arrays import Flags, Floats, Ints, Records
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read
from fitd.runtime.record import Record

#: The residuals' variance must be this many times the noise's. Errors are then a fifth too small.
LEAST_EXCESS = 1.5
#: Counts have no sigma that could be a little off. So a smaller excess is a fault too, once their
#: χ² is this many of its standard deviations too high: a chance of 1e-9 by the normal law.
_BEYOND_COUNTING = 6.0
#: Outliers matter if they swell the variance by this factor, or move the fit by this many errors.
LEAST_SWELLING, LEAST_SHIFT = 1.25, 2.0
#: Outliers stand apart if they are this many times further out than the next row.
#: A missed peak or a long tail has no such gap, and unequal scatter has none as wide as the second.
_GAP, WIDE_GAP = 2.5, 8.0
#: Where something is surely wrong, a test at this level is enough to say what.
_SUPPORT_LEVEL = 0.05
_LOG_SUPPORT = math.log(_SUPPORT_LEVEL)
#: Under `sigma`, residuals with less than this share of its variance leave the errors as they are.
_NEGLIGIBLE_VARIANCE = 0.1
#: Residuals whose variance is at most this share of a squared step may be all rounding. And
#: readings that happen to agree are taken to have this share as their variance: that of the
#: difference between two rounding errors.
_ALL_ROUNDING, _ROUNDING_VARIANCE = 1 / 4, 1 / 6


class Allowances(Record, frozen=True, gc=False):
    """What a fit already allows for, so that it needs no warning of it."""

    outliers: bool = False
    unequal_variance: bool = False
    correlated_noise: bool = False
    #: Whether the readings are counts, which are whole without having been rounded.
    counts: bool = False
    #: Whether the curve need not show an effect, as when that is judged on other rows.
    no_effect: bool = False


class Evidence(Record, frozen=True):
    """What there is to judge of one fit."""

    #: The fit is the one at `index` of these.
    residuals: Residuals
    index: int
    measures: Measures
    #: What `measure` gave of the rows that were deleted.
    deleted: Ints
    #: Of all the fit's rows, where the measures may be of some.
    totals: Totals
    #: The variance of a row of weight 1, if it is known.
    known_variance: float | None
    #: If noise alone may have given the curve: the chance of that.
    chance_on_noise: float | None = None
    #: For counts: the deviance. Small counts can swell it or Pearson's χ², but seldom both.
    deviance: float = math.inf
    #: The least variance that the readings' rounding leaves.
    least_variance: float = 0.0
    #: For counts: what a row adds to the variance of Pearson's χ².
    counting_variance: float = math.inf

    def outliers(self) -> Ints:
        return self.deleted[self.index, : int(self.measures.outliers)]

    def without_outliers(self) -> "Evidence":
        own = self.residuals.of_fit(self.index)
        kept = np.delete(np.arange(own.fitted.shape[1]), self.outliers())
        rest = own.of_rows(kept)
        return evidence_of(rest, self.known_variance, self.least_variance, seeks_outliers=False)

    def has_replicates(self) -> bool:
        """Among the measured rows, or among all."""
        measured = self.residuals.fitted.shape[1]
        return self.measures.levels < measured or 0 < self.totals.levels < self.totals.rows


def evidence_of(
    residuals: Residuals,
    known_variance: float | None,
    least: float = 0.0,
    seeks_outliers: bool = True,
) -> Evidence:
    """Of a single fit, from these rows alone."""
    measures, deleted = measure(residuals, max(least, known_variance or 0.0), seeks_outliers)
    found = Measures(*measures.item(0))
    rows, squares = residuals.fitted.shape[1], found.variance * found.spare
    totals = Totals(rows, squares, found.spare, found.levels, found.pure_error)
    return Evidence(residuals, 0, found, deleted, totals, known_variance, least_variance=least)


@kernel(FACTS, MEASURES, read(3), FLOAT, brief=True)
def show_signs(facts: Records, measures: Records, tests: Floats, evident_share: float) -> Flags:
    """Marks the fits of a lot that `judge` must see. Every finding needs a sign: an outlier, a test
    that is failed, or a curve that leaves more than the `evident_share` of y's variation."""
    check_shapes(len(facts) == len(measures) == tests.shape[1])
    signs = np.empty(len(facts), np.bool_)
    for k in range(len(facts)):
        fit, found = facts[k], measures[k]
        log_p = min(found.spread_log_p, found.serial_log_p, found.bend_log_p)
        is_misfit = tests[CHI_SQUARE, k, P_VALUE] < LEVEL or tests[LACK_OF_FIT, k, P_VALUE] < LEVEL
        is_evident = fit.squares < evident_share * fit.variation
        signs[k] = found.outliers > 0 or log_p < LOG_LEVEL or is_misfit or not is_evident
    return signs


def judge(evidence: Evidence, allowed: Allowances, y: Floats, y_scale: float) -> Finding | None:
    """`y` are the readings of the measured rows, and times `y_scale` have the residuals' units.

    Most fits show nothing, so only the others have their readings' rounding looked into.
    """
    finding = _cause(evidence, allowed)
    if finding is None or allowed.counts:
        return finding
    if isinstance(finding, findings.NoEffect | findings.ExcessOverSigma):
        return finding
    own = evidence.residuals.of_fit(evidence.index)
    squared_steps = (rounding_steps(y) * y_scale) ** 2 * own.weights[0]
    if not (evidence.known_variance or np.count_nonzero(squared_steps)):
        return finding
    if evidence.measures.variance <= _ALL_ROUNDING * squared_steps.mean():
        return _no_effect(evidence)
    # A wild reading may have few digits, and says nothing of how the others were rounded.
    least = _ROUNDING_VARIANCE * float(np.delete(squared_steps, evidence.outliers()).mean())
    # Judging again is slow with many terms. A floor under the noise changes only outliers whose
    # other rows scatter less than that, and the pure error of replicates.
    floor = max(least, evidence.known_variance or 0.0)
    may_acquit = evidence.measures.outliers and floor > evidence.measures.clean_variance
    if not (may_acquit or evidence.has_replicates()):
        return finding
    if may_acquit:
        again = evidence_of(own, evidence.known_variance, least)
        evidence = again._replace(totals=evidence.totals, chance_on_noise=evidence.chance_on_noise)
    return _cause(evidence._replace(least_variance=least), allowed)


def _cause(evidence: Evidence, allowed: Allowances) -> Finding | None:
    """Each cause makes those after it appear, so the first that is found is the one: outliers that
    stand apart, no effect, a misfit, unequal scatter, and other outliers."""
    found = evidence.measures
    if allowed.outliers or not found.outliers or not _outliers_matter(found):
        finding = _no_effect(evidence) or _misfit(evidence, allowed)
        if finding is None:
            return _spread(found, allowed)
        return _unless_from_spread(finding, evidence, found, allowed)

    outliers = findings.Outliers(evidence.outliers(), found.outlier_size)
    if found.outlier_gap > WIDE_GAP:
        return outliers
    rest = evidence.without_outliers()
    clearest = min(found, rest.measures, key=lambda own: own.spread_log_p)
    if found.outlier_gap > _GAP:
        return _unless_from_spread(outliers, evidence, rest.measures, allowed)
    finding = _no_effect(evidence)
    if finding is None and (_shape(found, Allowances()) or _excess(rest)):
        finding = _misfit(evidence, allowed)
    if finding is None and clearest.spread_log_p < LOG_LEVEL:
        return _spread(clearest, allowed)
    return _unless_from_spread(finding or outliers, evidence, clearest, allowed)


def _outliers_matter(found: Measures) -> bool:
    swells = found.variance > LEAST_SWELLING * found.clean_variance
    return swells or found.outlier_shift > LEAST_SHIFT


def _unless_from_spread(
    finding: Finding, evidence: Evidence, spread: Measures, allowed: Allowances
) -> Finding | None:
    """Noisy rows look like outliers, bends and missed means. So where the scatter seems unequal, a
    finding stands only if it is still there once that is evened out."""
    if allowed.counts or not spread.spread_log_p < _LOG_SUPPORT:
        return finding
    if isinstance(finding, findings.NoEffect | findings.ExcessOverSigma):
        return finding
    own, axis = evidence.residuals.of_fit(evidence.index), int(spread.spread_axis)
    if isinstance(finding, findings.Outliers):
        if evidence_of(evened(own, axis, finding.rows), None).measures.outliers:
            return finding
    else:
        even = evened(own, axis, np.empty(0, np.int64))
        if _misfit(evidence_of(even, None, seeks_outliers=False), allowed):
            return finding
    return None if allowed.unequal_variance else findings.Spread(spread.spread_ratio, axis)


def _no_effect(evidence: Evidence) -> Finding | None:
    chance = evidence.chance_on_noise
    return None if chance is None else findings.NoEffect(chance)


def _misfit(evidence: Evidence, allowed: Allowances) -> Finding | None:
    """A lack of fit, or else correlated residuals."""
    shape = _shape(evidence.measures, allowed)
    if excess := _excess(evidence, shape is not None):
        return excess
    known = evidence.known_variance
    is_negligible = known and evidence.measures.variance < _NEGLIGIBLE_VARIANCE * known
    return None if is_negligible else shape


def _excess(evidence: Evidence, has_shape: bool = False) -> Finding | None:
    """Whether the residuals far exceed the known noise, or the scatter of replicates."""
    totals, known = evidence.totals, evidence.known_variance
    if not totals.spare >= 1:
        return None
    if known is not None:
        squares = min(totals.squares, evidence.deviance)
        deviation = math.sqrt(evidence.counting_variance / totals.spare)
        least = min(LEAST_EXCESS, 1 + _BEYOND_COUNTING * deviation)
        if not squares > least * known * totals.spare:
            return None
        chi_square = squares / known if known else math.inf
        p_value = special.chdtrc(totals.spare, chi_square)
        if p_value < (_SUPPORT_LEVEL if has_shape else LEVEL):
            return findings.ExcessOverSigma(chi_square, totals.spare, has_shape)
        return None
    if not (test := totals.lack_of_fit(evidence.least_variance)):
        return None
    f, between, within = test
    excess = (f * between + within) / totals.spare
    if not (has_shape or excess > LEAST_EXCESS):
        return None
    p_value = float(special.fdtrc(between, within, f))
    if p_value < (_SUPPORT_LEVEL if has_shape else LEVEL):
        return findings.ExcessOverReplicates(math.sqrt(excess), p_value)
    return None


def _shape(found: Measures, allowed: Allowances) -> Finding | None:
    is_bend = found.bend_log_p_if_correlated < LOG_LEVEL
    if allowed.correlated_noise and not is_bend:
        return None
    if found.serial_log_p < LOG_LEVEL and not is_bend:
        return findings.Correlation(found.correlation)
    if found.bend_log_p < LOG_LEVEL:
        return findings.Bend(found.bend_share, int(found.bend_axis))
    return None


def _spread(found: Measures, allowed: Allowances) -> Finding | None:
    if allowed.unequal_variance or not found.spread_log_p < LOG_LEVEL:
        return None
    return findings.Spread(found.spread_ratio, int(found.spread_axis))

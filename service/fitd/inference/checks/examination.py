"""Which checks a fit gets, and how they are run on fits whose rows are all at hand."""

import math
from typing import Any

import numpy as np
from scipy import special

from fitd.data.excerpt import is_large
from fitd.data.rows import Block
from fitd.estimation.lot import Lot, all_rows
from fitd.inference.checks.effect import chance_on_noise, evident_share
from fitd.inference.checks.findings import Finding
from fitd.inference.checks.hypotheses import Totals, run_tests
from fitd.inference.checks.linearisation import is_wide, residuals_of, stacked_residuals
from fitd.inference.checks.measures import LEVEL, Measures, Residuals, measure
from fitd.inference.checks.smoothers import hidden_outlier, is_artefact
from fitd.inference.checks.verdict import Allowances, Evidence, evidence_of, judge, show_signs
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.m_estimators import NORMAL_MEDIAN
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import EPSILON, TINY, Flags, Floats
from fitd.runtime.budget import GRACE_SECONDS
from fitd.runtime.threads import unlocked
from fitd.solvers.solution import Stop

#: What the tests need of a fit, and what is wrong with it.
Examined = tuple[Totals, Finding | None]

#: Residuals are those of exact data if they are this share of y's deviation, which is about the
#: rounding of single precision, or the second share of y's size.
_EXACT, _ROUNDING = 1e-7, 64 * EPSILON
#: A loss that resists outliers has dealt with rows beyond this many robust deviations.
_RESISTED = 3.5


def is_stackable(estimate: Estimate) -> bool:
    """Whether it can be measured together with others of its shape."""
    spec, rows = estimate.problem.spec, estimate.problem.data.rows.count
    is_whole = not (spec.loss.resists_outliers or spec.is_penalised or is_wide(estimate, rows))
    return is_whole and not spec.fixed_count


def examine(lot: Lot) -> tuple[Floats, dict[int, Finding]]:
    """For small fits that are `is_stackable`: the numbers of their tests, and their findings."""
    residuals = stacked_residuals(lot)
    measures, deleted = unlocked(measure, residuals)
    tests = run_tests(lot, measures["levels"], measures["pure_error"])
    signs = show_signs(lot.facts, measures, tests, evident_share(lot.first))
    findings = {}
    for index in signs.nonzero()[0].tolist():
        estimate = lot.estimates[index]
        if not is_judged(estimate):
            continue
        residuals.deadline.check(GRACE_SECONDS)
        allowed, found = allowances(estimate.problem.spec), Measures(*measures.item(index))
        totals = totals_of(estimate, found.levels, found.pure_error)
        chance = chance_on_noise(estimate, residuals, index)
        known, deviance = known_variance(estimate), _deviance(estimate, allowed)
        evidence = Evidence(residuals, index, found, deleted, totals, known, chance, deviance)
        evidence = evidence._replace(
            counting_variance=_counting_variance(estimate, residuals, index)
        )
        y, y_scale = all_rows(estimate).y, estimate.problem.data.y_scale
        if finding := judge(evidence, allowed, y, y_scale):
            findings[index] = finding
    return tests, findings


def examine_alone(estimate: Estimate) -> Examined:
    """For any small fit."""
    estimate.problem.control.deadline.check(GRACE_SECONDS)
    block, allowed = all_rows(estimate), allowances(estimate.problem.spec)
    evidence, finding = look_at(estimate, block, allowed, not is_wide(estimate, len(block.y)))
    if finding and is_wide(estimate, len(block.y)):
        finding = look_at(estimate, block, allowed, True)[1]
    if finding is None and is_judged(estimate):
        finding = hidden_outlier(estimate)
    return totals_of(estimate, evidence.totals.levels, evidence.totals.pure_error), finding


def look_at(
    estimate: Estimate,
    block: Block,
    allowed: Allowances,
    with_jacobian: bool,
    totals: Totals | None = None,
) -> tuple[Evidence, Finding | None]:
    """Measure and judge one fit on some rows. `totals` is that of all its rows, if it has more."""
    spec, rows = estimate.problem.spec, len(block.y)
    # Fitted to a sample, so many terms would leave little of its residuals.
    is_too_wide = rows < min(2 * len(estimate.values), estimate.problem.data.rows.count)
    with_jacobian = with_jacobian and not (spec.is_penalised or is_too_wide)
    residuals = residuals_of(estimate, block, with_jacobian)
    if spec.loss.resists_outliers:
        weighted = residuals.columns[0, -1]
        sizes = np.abs(weighted - np.median(weighted))
        # The fit can pass through as many rows as it has parameters.
        spent = estimate.flexibility * len(sizes) / estimate.problem.data.rows.count
        scale = np.median(np.sort(sizes)[min(int(spent), len(sizes) - 1) :]) / NORMAL_MEDIAN
        kept = np.flatnonzero(~(sizes > _RESISTED * scale))
        residuals, block, totals = residuals.of_rows(kept), block.take(kept), None
    evidence = evidence_of(residuals, known_variance(estimate))
    if not is_judged(estimate) or _is_exact(estimate, evidence):
        return evidence, None
    chance, kept_rows = None, block if spec.loss.resists_outliers else None
    # On the rows that are kept of a sample, a faint effect could be missed.
    if not (allowed.no_effect or (kept_rows and is_large(estimate.problem.data.rows.count))):
        chance = chance_on_noise(estimate, residuals, 0, kept_rows)
    evidence = evidence._replace(
        totals=totals or evidence.totals,
        chance_on_noise=chance,
        deviance=_deviance(estimate, allowed),
        counting_variance=_counting_variance(estimate, residuals, 0),
    )
    finding = judge(evidence, allowed, block.y, estimate.problem.data.y_scale)
    return evidence, None if is_artefact(finding, estimate, block, residuals, allowed) else finding


def allowances(spec: FitSpec) -> Allowances:
    if isinstance(spec.loss, Likelihood):
        # Small counts are skewed, so that the sizes of their residuals say little.
        return Allowances(outliers=True, unequal_variance=True, counts=True)
    # A quantile's sandwich holds under unequal scatter, as hc3 does.
    is_sandwich = spec.errors.allows_unequal_variance or isinstance(spec.loss, PiecewiseLinear)
    has_no_errors = spec.is_penalised and not spec.model.is_smoother  # A spline has bands.
    return Allowances(
        spec.loss.resists_outliers, is_sandwich or has_no_errors, spec.errors.allows_correlation
    )


def is_judged(estimate: Estimate) -> bool:
    """Whether its residuals say anything of the model and the noise."""
    data, sums = estimate.problem.data, estimate.sums
    numbers = estimate.solution.stop, sums.weighted_squares, sums.variation, data.survey.weight
    return not data.y_is_constant and bool(_show_noise(estimate.problem.spec, *numbers))


def are_judged(lot: Lot) -> Flags:
    """Marks each fit that `is_judged`."""
    numbers = (lot.facts[name] for name in ("stop", "squares", "variation", "weight"))
    return ~lot.facts["y_is_constant"] & _show_noise(lot.first.spec, *numbers)


def _show_noise(spec: FitSpec, stop: Any, squares: Any, variation: Any, weight: Any) -> Any:
    """For one fit's numbers, or for arrays of them."""
    if isinstance(spec.loss, PiecewiseLinear) and not spec.loss.resists_outliers:
        return False  # The residuals of a minimax fit swing by design.
    # A fit that was cut short has its warning, and that is the cause.
    is_limited = spec.method.name or spec.method.max_iterations
    ran_its_course = stop <= Stop.CONVERGED if is_limited else stop != Stop.TIME_LIMIT
    return ran_its_course & (squares > _EXACT**2 * variation + _ROUNDING**2 * weight)


def known_variance(estimate: Estimate) -> float | None:
    """Of a row of weight 1, in the residuals' units."""
    data = estimate.problem.data
    return 1 / data.unit / data.unit if data.weights.are_absolute else None


def exceeds_known_noise(estimate: Estimate) -> bool:
    """Whether it has a χ², and fails that test."""
    known, squares = known_variance(estimate), estimate.sums.weighted_squares
    return bool(known and special.chdtrc(estimate.degrees_of_freedom, squares / known) < LEVEL)


def totals_of(estimate: Estimate, levels: float, pure_error: float) -> Totals:
    rows, squares = estimate.problem.data.rows.count, estimate.sums.weighted_squares
    return Totals(rows, squares, float(estimate.degrees_of_freedom), levels, pure_error)


def _deviance(estimate: Estimate, allowed: Allowances) -> float:
    return estimate.objective if allowed.counts else math.inf


def _counting_variance(estimate: Estimate, residuals: Residuals, index: int) -> float:
    """A count of variance v adds 2 + 1/v to the variance of Pearson's χ², or under `binomial` a
    little less. This is its mean over the rows of the fit at `index`, where χ² needs judging."""
    loss, data = estimate.problem.spec.loss, estimate.problem.data
    if not (isinstance(loss, Likelihood) and exceeds_known_noise(estimate)):
        return math.inf
    # A row of n trials has the weight n/V(μ), and its count the variance n V(μ).
    weights = residuals.weights[index] * data.weights.root * data.weights.root
    variances = weights * loss.variance(residuals.fitted[index] / data.y_scale) ** 2
    return 2 + float(np.mean(1 / (variances + TINY)))


def _is_exact(estimate: Estimate, evidence: Evidence) -> bool:
    """Whether the rows that a loss has not set aside are exact."""
    if not estimate.problem.spec.loss.resists_outliers:
        return False
    own = evidence.residuals
    rounding = _EXACT**2 * own.fitted.var() + _ROUNDING**2 * (own.fitted**2).max()
    return not evidence.measures.variance > rounding * own.weights.mean()

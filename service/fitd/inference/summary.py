"""The one step from estimates to fits. It takes many at once, and a single fit is a list of one.

Kernels work out the numbers of a whole `Lot`: its intervals, its screen, its checks and its tests.
Only a fit that shows some sign is then judged, or profiled, by itself.
"""

import math
from collections.abc import Sequence
from functools import partial

from fitd.estimation.lot import Lot, lot_key
from fitd.inference.ambiguity import may_be_ambiguous, with_alternatives
from fitd.inference.checks import check_all
from fitd.inference.covariance import estimator_for
from fitd.inference.derived import check_formulas
from fitd.inference.fit import Fit
from fitd.inference.intervals import Tables, check_intervals, tables_for
from fitd.inference.levels import Covariances
from fitd.inference.notice import notice
from fitd.inference.predictions import answer
from fitd.inference.statistics import statistics_of
from fitd.inference.warnings import warnings_for
from fitd.problem.constraints import check_lasso_terms
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
from fitd.runtime.attempts import in_groups
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.errors import FitError


def check_requested(spec: FitSpec, limits: Limits) -> None:
    """Refuse what no data could let a summary give."""
    estimator_for(spec)
    check_intervals(spec)
    check_formulas(spec, limits)


def summarise(budget: Budget, estimates: Sequence[Estimate]) -> list[Fit]:
    """The fits of estimates that share their loss, and what is asked of them."""
    return in_groups(partial(_summarise_alike, budget), estimates, list(map(lot_key, estimates)))


def _summarise_alike(budget: Budget, estimates: Sequence[Estimate]) -> list[Fit]:
    lot = Lot.of(estimates)
    check_values(lot)
    spec = lot.first.spec
    each = list(map(estimator_for(spec).covariance, estimates))
    covariances = Covariances.of(each, spec.confidence)
    return fits_from(budget, lot, covariances, tables_for(lot, covariances))


def fits_from(budget: Budget, lot: Lot, covariances: Covariances, tables: Tables) -> list[Fit]:
    """The rest of that step, for a lot whose covariances and intervals are known."""
    tests, findings = check_all(lot)
    warnings = warnings_for(lot, covariances)
    for fit, found in findings.items():
        problem = lot.estimates[fit].problem
        warnings[fit].append(notice(found.code, found.message(problem), found.remedy(problem)))
    for fit, warning in tables.warnings.items():
        warnings[fit].append(warning)
    parts = tables.parameters, statistics_of(lot), tests, warnings, tables.derived
    fits = list(map(Fit, lot.estimates, covariances.each, *parts))
    if may_be_ambiguous(lot.first):
        fits = list(map(with_alternatives, fits))
    return [_with_predictions(fit, budget) for fit in fits] if lot.first.spec.predict else fits


def check_values(lot: Lot) -> None:
    """Refuse a lot in which some fit's parameters cannot stand."""
    if not all(map(math.isfinite, lot.values.ravel().tolist())):
        raise FitError(
            "A coefficient overflows a double. Use other units for x or y, measure x from a point "
            "near the data, or lower the degree."
        )
    for estimate in lot.estimates if lot.first.spec.penalty else ():
        check_lasso_terms(estimate.problem.spec, estimate.problem.model, estimate.values)


def _with_predictions(fit: Fit, budget: Budget) -> Fit:
    spec = fit.problem.spec
    assert spec.predict is not None
    predictions, warnings = answer(
        fit.predictor(), spec.predict, spec.confidence, budget, "predict"
    )
    return fit._replace(predictions=predictions, warnings=fit.warnings + warnings)

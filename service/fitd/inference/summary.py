"""The one step from estimates to fits. It takes many at once, and a single fit is a list of one.

Kernels work out the numbers of a whole `Lot`: its intervals, its screen, its checks and its tests.
Only a fit that shows some sign is then judged, or profiled, by itself.
"""

import math
from collections.abc import Sequence

from fitd.estimation.lot import Lot, lot_key
from fitd.inference.ambiguity import may_be_ambiguous, with_alternatives
from fitd.inference.checks import check_all
from fitd.inference.covariance import Covariance, estimator_for
from fitd.inference.derived import check_formulas
from fitd.inference.fit import Fit
from fitd.inference.intervals import check_intervals, tables_for
from fitd.inference.predictions import answer
from fitd.inference.profile.surface import SurfaceOf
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
    for estimate in estimates:
        check_values(estimate)
    estimator = estimator_for(estimates[0].problem.spec)
    return fits_from(budget, estimates, list(map(estimator.covariance, estimates)))


def fits_from(
    budget: Budget,
    estimates: Sequence[Estimate],
    covariances: Sequence[Covariance],
    surface_of: SurfaceOf | None = None,
) -> list[Fit]:
    """The rest of that step, for estimates whose covariances are known. `surface_of` is for a joint
    fit's members, whose profiles are of another objective."""

    def of_alike(members: Sequence[tuple[Estimate, Covariance]]) -> list[Fit]:
        own_estimates, own_covariances = zip(*members, strict=True)
        return _fits_of(budget, Lot(own_estimates), own_covariances, surface_of)

    members = list(zip(estimates, covariances, strict=True))
    return in_groups(of_alike, members, list(map(lot_key, estimates)))


def _fits_of(
    budget: Budget, lot: Lot, covariances: Sequence[Covariance], surface_of: SurfaceOf | None
) -> list[Fit]:
    estimates, tables = lot.estimates, tables_for(lot, covariances, surface_of)
    tests, findings = check_all(lot)
    warnings = list(map(warnings_for, estimates, covariances, findings))
    for fit, warning in tables.warnings.items():
        warnings[fit].append(warning)
    parts = tables.parameters, map(statistics_of, estimates), tests, warnings, tables.derived
    fits = list(map(Fit, estimates, covariances, *parts))
    if may_be_ambiguous(lot.first):
        fits = list(map(with_alternatives, fits))
    return [_with_predictions(fit, budget) for fit in fits] if lot.first.spec.predict else fits


def check_values(estimate: Estimate) -> None:
    if not all(map(math.isfinite, estimate.values)):
        raise FitError(
            "A coefficient overflows a double. Use other units for x or y, measure x from a point "
            "near the data, or lower the degree."
        )
    check_lasso_terms(estimate.problem.spec, estimate.problem.model, estimate.values)


def _with_predictions(fit: Fit, budget: Budget) -> Fit:
    spec = fit.problem.spec
    assert spec.predict is not None
    predictions, warnings = answer(
        fit.predictor(), spec.predict, spec.confidence, budget, "predict"
    )
    return fit._replace(predictions=predictions, warnings=fit.warnings + warnings)

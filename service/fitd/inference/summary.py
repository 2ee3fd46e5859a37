"""The one step from estimates to fits. It takes many at once, and a single fit is a list of one."""

import math
from collections.abc import Sequence

from fitd.inference.ambiguity import with_alternatives
from fitd.inference.checks import check_all
from fitd.inference.covariance import Covariance, estimator_for
from fitd.inference.derived import check_formulas
from fitd.inference.fit import Fit
from fitd.inference.intervals import check_intervals, tables_for
from fitd.inference.parameters import Tables
from fitd.inference.predictions import answer
from fitd.inference.statistics import statistics_of
from fitd.inference.warnings import warnings_for
from fitd.problem.constraints import check_lasso_terms
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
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
    covariances = [estimator.covariance(estimate) for estimate in estimates]
    return fits_from(budget, estimates, covariances, tables_for(estimates, covariances))


def fits_from(
    budget: Budget,
    estimates: Sequence[Estimate],
    covariances: Sequence[Covariance],
    tables: Sequence[Tables],
) -> list[Fit]:
    """The rest of that step, for estimates whose errors and intervals are known."""
    spec = estimates[0].problem.spec
    fits = [
        Fit(
            estimate,
            covariance,
            table.parameters,
            statistics_of(estimate),
            tests,
            warnings_for(estimate, covariance, finding) + table.warnings,
            derived=table.derived,
        )
        for estimate, covariance, table, (tests, finding) in zip(
            estimates, covariances, tables, check_all(estimates), strict=True
        )
    ]
    fits = [with_alternatives(fit) for fit in fits]
    return [_with_predictions(fit, budget) for fit in fits] if spec.predict else fits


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

"""Linear and polynomial fits, from a spec with nothing left to choose to an outcome."""

import math

import numpy as np

from fitd.data.observations import Observations
from fitd.fitting import gradient_descent, losses
from fitd.fitting.constraints import check_enough_rows, check_names, constrain, penalty_sizes
from fitd.fitting.frame import frame_for
from fitd.fitting.linear import least_squares
from fitd.fitting.linear.least_squares import polynomial_of
from fitd.fitting.linear.model import PolynomialModel
from fitd.fitting.linear.reweighted import LinearSteps
from fitd.fitting.linear.terms import check_size, count_terms
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.precision import lengths
from fitd.fitting.spec import FitSpec
from fitd.fitting.task import Outcome, Task
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, quoted
from fitd.solvers.solution import Control

#: How far the raw powers may cancel under a penalty. The lasso, the piecewise losses and the search
#: for λ work on the raw coefficients, so they need a few of a double's 16 digits to be left.
_MOST_CANCELLATION = 1e11
#: A given ridge stays in the centred basis. Beside 200-digit solutions, it first failed just above.
_MOST_RIDGE_CANCELLATION = 1e16


def _check_raw_powers(spec: FitSpec, degree: int, data: Observations) -> None:
    """Refuse a penalty on raw powers that doubles cannot tell apart, as on timestamps.

    If the middle of a column is t half-ranges from zero, a curve of size 1 on the data can need
    terms of size (t + √(t² − 1))^(degree − 1), the growth of Chebyshev's polynomials out to t.
    """
    is_given_ridge = spec.penalty and not (spec.penalty.l1_ratio or spec.chooses)
    is_centred = is_given_ridge and not spec.loss.is_piecewise
    limit = math.log(_MOST_RIDGE_CANCELLATION if is_centred else _MOST_CANCELLATION)
    for name, low, high in zip(data.names, data.survey.low, data.survey.high, strict=True):
        half_range = high / 2 - low / 2
        distance = abs(high / 2 + low / 2) / half_range if half_range else 0.0
        growth = math.acosh(max(distance, 1.0))
        if growth * (degree - 1) > limit:
            raise FitError(
                f"{quoted(name)} is so far from zero that its powers up to {degree} cannot be "
                f"penalised accurately. Subtract {low:.12g} from it, lower the degree to "
                f"{1 + int(limit / growth)}, or leave out the penalty.",
                "/penalty",
                "x is too far from zero",
            )


def polynomial_task(
    spec: FitSpec,
    degree: int,
    intercept: bool,
    data: Observations,
    limits: Limits,
    control: Control,
) -> Task:
    """The task, still without its constraints."""
    terms = count_terms(len(data.names), degree, intercept)
    check_size(terms, data.rows.count, limits)
    if spec.is_penalised:
        _check_raw_powers(spec, degree, data)
    model = PolynomialModel(data, degree, intercept)
    if spec.parameters:
        check_names(spec.parameters, model.names)
    check_enough_rows(spec, data.rows.count, terms)
    return Task(spec, data, model, None, control)


def penalised_sizes(task: Task, standardize: bool) -> Floats:
    """What the scaled parameters are multiplied by before they are penalised."""
    sizes = penalty_sizes(task.spec, task.model)
    if not standardize:
        return sizes
    model = polynomial_of(task)
    centred = model if model.has_intercept else PolynomialModel(task.data, model.degree, True)
    factor = least_squares.origin_factor(task, centred)
    # Below the intercept's row, the factor is that of the centred columns.
    columns = factor[1:, 1:-1]
    raw = columns @ np.linalg.inv(centred.transform[1:, 1:]) if model.degree > 1 else columns
    deviations = lengths(raw.T)
    deviations = np.where(deviations > np.maximum(centred.noise[1:], 1e-290), deviations, 1.0)
    first = int(model.has_intercept)
    deviations = np.ldexp(
        deviations, np.subtract(model.exponents, centred.exponents[1 - first :])[first:]
    )
    sizes[first:] = deviations / math.sqrt(task.data.survey.weight) / task.data.y_scale
    return sizes


def constrained(task: Task, sizes: Floats | None = None) -> Task:
    spec = task.spec
    if not spec.is_constrained:
        return task
    if sizes is None and spec.penalty and spec.penalty.standardize:
        sizes = penalised_sizes(task, True)
    return task._replace(constraints=constrain(spec, task.data, task.model, sizes))


def fit_polynomial(task: Task) -> Outcome:
    spec, model = task.spec, polynomial_of(task)
    size = len(model.names)
    methods = methods_for(formulate(spec, size - model.has_intercept), spec.method.name, size)
    if spec.method.name == "gradient_descent":
        return gradient_descent.or_better_rate(gradient_descent.descend_polynomial, task)
    if spec.loss.name == "l2":
        return least_squares.fit_least_squares(task, model, frame_for(task), methods)
    steps = LinearSteps(task)
    return losses.refit(task, steps.least_squares(), methods[0], steps)

"""The kinds of problem that requests reduce to. Each method lists those that it solves."""

from enum import Enum

from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.m_estimators import M_ESTIMATORS, MEstimator
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.definition import Problem
from fitd.problem.noise import noise_model
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError


class Form(Enum):
    """Each value is what a refusal calls it."""

    LINE = "a straight line by least squares"
    LEAST_SQUARES = "linear least squares, with ridge or fixed values"
    BOUNDED = "linear least squares with bounds"
    LASSO = "linear least squares with lasso or elastic_net"
    CURVE = "a curve by least squares"
    PIECEWISE = "the l1, quantile or linf loss"
    PIECEWISE_RIDGE = "the l1, quantile or linf loss with ridge or elastic_net"
    ROBUST = f"the {' or '.join(M_ESTIMATORS)} loss"
    NOISE = "counts, weights that name fitted, or x_sigma"


def form_of(problem: Problem) -> Form:
    """Unlike the spec alone, the data may show that the noise follows the curve."""
    model, data = problem.model, problem.data
    if noise_model(problem.spec.loss, data.original or data):
        return Form.NOISE
    return formulate(problem.spec, is_line=len(model.names) - model.has_intercept == 1)


def formulate(spec: FitSpec, is_line: bool) -> Form:
    """`is_line` says that the model has one parameter beside any intercept."""
    l1_ratio = spec.l1_ratio
    if l1_ratio and not spec.model.is_linear:
        raise FitError(
            "There is no solver for a curve with lasso or elastic_net. Curves take ridge; linear "
            "and polynomial models take ridge, lasso and elastic_net.",
            "/penalty",
            "no solver",
        )
    if isinstance(spec.loss, Likelihood):
        return Form.NOISE
    if isinstance(spec.loss, MEstimator):
        return Form.ROBUST
    if isinstance(spec.loss, PiecewiseLinear):
        return Form.PIECEWISE if l1_ratio in (None, 1) else Form.PIECEWISE_RIDGE
    if not spec.model.is_linear:
        return Form.CURVE
    if l1_ratio:
        return Form.LASSO
    if spec.has_bounds:
        return Form.BOUNDED
    return Form.LINE if is_line else Form.LEAST_SQUARES

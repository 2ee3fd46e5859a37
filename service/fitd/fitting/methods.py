"""The table of methods. `auto`, the refusals, `GET /v1/models` and the docs all read it."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from fitd.fitting.spec import Curve, FitSpec
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.linalg import factors
from fitd.solvers.linalg.direct import solve_svd, solve_triangular
from fitd.solvers.linear.coordinate_descent import solve_coordinate_descent
from fitd.solvers.lp.exchange import solve_exchange
from fitd.solvers.lp.interior_point import solve_interior_point
from fitd.solvers.nonlinear.marquardt import solve_marquardt


class Form(Enum):
    """The kinds of problem that requests reduce to."""

    LINE = "a straight line by least squares"
    LEAST_SQUARES = "linear least squares, with ridge or fixed values"
    BOUNDED = "linear least squares with bounds"
    LASSO = "linear least squares with lasso or elastic_net"
    CURVE = "a curve by least squares"
    PIECEWISE = "the l1, quantile or linf loss"
    PIECEWISE_RIDGE = "the l1, quantile or linf loss with ridge or elastic_net"
    ROBUST = "the huber or bisquare loss"


class Method(Record, frozen=True):
    name: str
    summary: str
    forms: tuple[Form, ...]
    #: Solves the reduced problem. It is `None` for a method that is a loop of its own.
    solver: Callable[..., Any] | None = None
    #: How a direct method reduces the rows.
    factorise: factors.Factorise | None = None

    @property
    def iterative(self) -> bool:
        return self.factorise is None


_DIRECT = (Form.LINE, Form.LEAST_SQUARES)

# In order of preference: "auto" takes the first that applies and is accurate on the data.
METHODS = (
    Method(
        "closed_form",
        "slope = Sxy / Sxx, from centred sums.",
        (Form.LINE,),
        solve_triangular,
        factors.by_normal_equations,
    ),
    Method(
        "normal_equations",
        "Cholesky on XᵀX. The fastest, if the columns are well conditioned.",
        _DIRECT,
        solve_triangular,
        factors.by_normal_equations,
    ),
    Method(
        "qr",
        "Householder's QR. Accurate for any independent columns.",
        _DIRECT,
        solve_triangular,
        factors.by_householder,
    ),
    Method(
        "svd",
        "Copes with dependent columns, and gives the shortest solution.",
        _DIRECT,
        solve_svd,
        factors.by_householder,
    ),
    Method(
        "coordinate_descent",
        "One coefficient at a time, with exact zeros and bounds.",
        (*_DIRECT, Form.BOUNDED, Form.LASSO),
        solve_coordinate_descent,
    ),
    Method(
        "levenberg_marquardt",
        "Damped Gauss–Newton steps, with exact derivatives.",
        (*_DIRECT, Form.BOUNDED, Form.CURVE),
        solve_marquardt,
    ),
    Method(
        "gradient_descent",
        "Steps down the gradient. For teaching, and for matching other code.",
        (*_DIRECT, Form.BOUNDED, Form.CURVE),
    ),
    Method(
        "exchange",
        "From vertex to vertex, to the exact optimum. The faster with few parameters.",
        (Form.PIECEWISE,),
        solve_exchange,
    ),
    Method(
        "interior_point",
        "Newton steps along the central path. The faster with many parameters.",
        (Form.PIECEWISE, Form.PIECEWISE_RIDGE),
        solve_interior_point,
    ),
    Method("irls", "Least squares again and again, with new weights.", (Form.ROBUST,)),
)
BY_NAME = {method.name: method for method in METHODS}
_BY_FORM = {form: [method for method in METHODS if form in method.forms] for form in Form}

#: With more parameters than this, the interior-point method overtakes the exchange method.
_MANY_PARAMETERS = 40


def formulate(spec: FitSpec, parameters: int) -> Form:
    """The form of the problem, where `parameters` counts all but an intercept."""
    ratio = spec.penalty.l1_ratio if spec.penalty and spec.is_penalised else None
    if ratio and isinstance(spec.model, Curve):
        raise FitError(
            "There is no solver for a curve with lasso or elastic_net. Curves take ridge; linear "
            "and polynomial models take ridge, lasso and elastic_net.",
            "/penalty",
            "no solver",
        )
    if spec.loss.name != "l2":
        if not spec.loss.is_piecewise:
            return Form.ROBUST
        return Form.PIECEWISE if ratio is None or ratio == 1 else Form.PIECEWISE_RIDGE
    if isinstance(spec.model, Curve):
        return Form.CURVE
    if ratio:
        return Form.LASSO
    if spec.parameters and any(rule.is_bounded for rule in spec.parameters.values()):
        return Form.BOUNDED
    return Form.LINE if parameters == 1 else Form.LEAST_SQUARES


def methods_for(form: Form, name: str, parameters: int) -> list[Method]:
    """The methods to try, in order."""
    able = _BY_FORM[form]
    if name == "auto":
        return able[-1:] if form is Form.PIECEWISE and parameters > _MANY_PARAMETERS else able
    if BY_NAME[name] not in able:
        raise refusal(f"{name} does not solve {form.value}.", [method.name for method in able])
    return [BY_NAME[name]]


def refusal(reason: str, able: list[str]) -> FitError:
    return FitError(f"{reason} Use auto, or one of: {', '.join(able)}.", "/method", reason)

"""The table of methods. `solve` dispatches by it; the schema, the refusals and the docs read it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from fitd.estimation.families import fit_curves
from fitd.estimation.forms import Form, form_of, formulate
from fitd.estimation.gradient_descent import checks as descent_checks
from fitd.estimation.gradient_descent import curves as curve_descent
from fitd.estimation.gradient_descent import linear as linear_descent
from fitd.estimation.linear import direct
from fitd.estimation.linear.iterative import fit_iteratively
from fitd.estimation.linear.lost_rank import stall_remedy
from fitd.estimation.m_estimates import MEstimation
from fitd.estimation.noise_estimates import NoiseEstimation
from fitd.estimation.piecewise import LinearProgramming
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.piecewise import MaximumError
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, Solver, one_by_one
from fitd.problem.spec import FitSpec
from fitd.runtime.attempts import only
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.solvers.linear.coordinate_descent import solve_coordinate_descent
from fitd.solvers.lp.exchange import solve_exchange
from fitd.solvers.lp.interior_point import solve_interior_point
from fitd.solvers.nonlinear.marquardt import solve_marquardt


class Method(Record, frozen=True):
    """One that a request can name."""

    name: str
    summary: str
    #: How it solves each form that it can.
    solvers: Mapping[Form, Solver]
    iterative: bool = True
    #: With more parameters than this, an automatic choice prefers the next method.
    most_parameters: float = float("inf")
    #: Whether it crawls where the columns are nearly dependent, as a spline's are.
    needs_good_condition: bool = False
    #: For a method that can stall far from any minimum: what would help it. The others stall only
    #: on their way to infinity, or where rounding hides a lasso's minimum.
    stall_remedy: Callable[[Problem], str] | None = None
    #: Whether it also solves its forms for data sets that share parameters.
    fits_jointly: bool = False


_SMOOTH = (Form.LINE, Form.LEAST_SQUARES)
_WITH_BOUNDS = (*_SMOOTH, Form.BOUNDED)


def _direct(method: direct.DirectMethod, summary: str, forms: Sequence[Form] = _SMOOTH) -> Method:
    solver = one_by_one(partial(direct.fit_directly, method))
    return Method(method.name, summary, dict.fromkeys(forms, solver), iterative=False)


def _linear(forms: Sequence[Form], solve: Callable[[Problem], Estimate]) -> dict[Form, Solver]:
    return dict.fromkeys(forms, one_by_one(solve))


#: In order of preference: an automatic choice takes the first that solves the form.
METHODS = (
    _direct(direct.CLOSED_FORM, "slope = Sxy / Sxx, from centred sums.", [Form.LINE]),
    _direct(
        direct.NORMAL_EQUATIONS,
        "Cholesky on XᵀX. The fastest, if the columns are well conditioned.",
    ),
    _direct(direct.QR, "Householder's QR. Accurate for any independent columns."),
    _direct(direct.SVD, "Copes with dependent columns, and gives the shortest solution."),
    Method(
        "coordinate_descent",
        "One coefficient at a time, with exact zeros and bounds.",
        _linear([*_WITH_BOUNDS, Form.LASSO], partial(fit_iteratively, solve_coordinate_descent)),
    ),
    Method(
        "levenberg_marquardt",
        "Damped Gauss–Newton steps, with exact derivatives.",
        {
            **_linear(_WITH_BOUNDS, partial(fit_iteratively, solve_marquardt)),
            Form.CURVE: fit_curves,
        },
        fits_jointly=True,
    ),
    Method(
        "gradient_descent",
        "Steps down the gradient. For teaching, and for matching other code.",
        {
            **_linear(_WITH_BOUNDS, partial(descent_checks.or_better_rate, linear_descent.descend)),
            Form.CURVE: partial(fit_curves, finish=curve_descent.finish),
        },
        needs_good_condition=True,
        stall_remedy=descent_checks.stall_remedy,
    ),
    Method(
        "exchange",
        "From vertex to vertex, to the exact optimum. The faster with few parameters.",
        {Form.PIECEWISE: LinearProgramming(solve_exchange)},
        most_parameters=40,
        stall_remedy=stall_remedy,
    ),
    Method(
        "interior_point",
        "Newton steps along the central path. The faster with many parameters.",
        dict.fromkeys(
            [Form.PIECEWISE, Form.PIECEWISE_RIDGE], LinearProgramming(solve_interior_point)
        ),
        stall_remedy=stall_remedy,
    ),
    Method(
        "irls",
        "Least squares again and again, with new weights.",
        {Form.ROBUST: MEstimation(), Form.NOISE: NoiseEstimation()},
        fits_jointly=True,
    ),
)
BY_NAME = {method.name: method for method in METHODS}
_BY_FORM = {form: [method for method in METHODS if form in method.solvers] for form in Form}


def solve_all(problems: Sequence[Problem]) -> list[Estimate | FitError]:
    """Solve problems that share a spec and columns, by the method that it asks for."""
    form = form_of(problems[0])
    method = _method_for(form, problems[0].spec.method.name, len(problems[0].model.names))
    # A direct method has already said which of its fallbacks proved accurate.
    return [
        found if isinstance(found, FitError) or found.method else replace(found, method=method.name)
        for found in method.solvers[form](problems)
    ]


def solve(problem: Problem) -> Estimate:
    """`solve_all` for one problem, whose error is raised."""
    return only(solve_all([problem]))


def automatic_method(problem: Problem) -> Method:
    """The method that would be tried first, if the caller named none."""
    return _method_for(form_of(problem), None, len(problem.model.names))


def automatic_solver(problem: Problem) -> Solver:
    """How the `automatic_method` solves this problem's form."""
    return automatic_method(problem).solvers[form_of(problem)]


def check(spec: FitSpec, limits: Limits) -> None:
    """Refuse what no data could make solvable."""
    spec.model.check(limits)
    if not spec.model.is_linear:
        _refuse_linear_options(spec)
    if spec.model.is_smoother:
        _refuse_for_spline(spec)
    if spec.penalty or spec.method.name:
        form = formulate(spec, spec.model.may_be_line)
        # The data may yet turn least squares into a fit whose noise follows the curve.
        may_suit = spec.method.name and Form.NOISE in BY_NAME[spec.method.name].solvers
        if not (may_suit and isinstance(spec.loss, SquaredError)):
            _method_for(form, spec.method.name, 0)


def _method_for(form: Form, name: str | None, parameters: int) -> Method:
    able = _BY_FORM[form]
    if name is None:
        return next(method for method in able if parameters <= method.most_parameters)
    if form not in BY_NAME[name].solvers:
        reason = f"{name} does not solve {form.value}."
        names = ", ".join(method.name for method in able)
        raise FitError(f"{reason} Use auto, or one of: {names}.", "/method", reason)
    return BY_NAME[name]


def _refuse_linear_options(spec: FitSpec) -> None:
    def refusal(key: str, remedy: str) -> FitError:
        pointer = "/" + key.replace(".", "/")
        return FitError(f"{key} is for linear and polynomial models only. {remedy}", pointer)

    if spec.penalty and spec.penalty.standardize:
        raise refusal("penalty.standardize", "Leave it out.")
    if spec.method.batch_size:
        raise refusal("method.batch_size", "Leave it out.")
    if spec.method.initial == "random" and not spec.method.learning_rate:
        raise refusal("method.initial", "Give a learning_rate, or starts.")


def _refuse_for_spline(spec: FitSpec) -> None:
    unnamed = "since the number of its coefficients follows from the smoothing"
    refusals = (
        ("penalty", spec.penalty, 'takes no penalty but its own. Set "smoothing" in the model'),
        ("parameters", spec.parameters, f'takes no parameters, {unnamed}. Try "monotone"'),
        ("derived", spec.derived, f'has no derived quantities, {unnamed}. Use "predict"'),
        (
            "loss",
            isinstance(spec.loss, MaximumError),
            "weighs its roughness against a sum over the rows, which linf is not. Use l2 or l1",
        ),
        (
            "method",
            spec.method.name and BY_NAME[spec.method.name].needs_good_condition,
            f"is too ill-conditioned for {spec.method.name}. Use auto",
        ),
    )
    for key, is_given, fault in refusals:
        if is_given:
            raise FitError(f"A spline {fault}.", f"/{key}", "not for a spline")

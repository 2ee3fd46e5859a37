"""A `Fit` as the reply that the caller gets."""

from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from fitd.inference.checks.hypotheses import HypothesisTest, Tests
from fitd.inference.diagnostics import Diagnostics
from fitd.inference.fit import Fit
from fitd.inference.joint.summary import JointFit
from fitd.inference.notice import Notice
from fitd.inference.parameters import Derived, Parameter
from fitd.inference.predictions import Predictions
from fitd.inference.statistics import ResidualNorms, Statistics, residual_norms
from fitd.models.linear.spline import Spline
from fitd.problem.choice import Selection
from fitd.problem.memory import text_bytes
from fitd.runtime import claims
from fitd.runtime.shapes import Table, Values, described
from fitd.schema.columns import ColumnsUsed
from fitd.schema.stored import FittedModel, store
from fitd.solvers.solution import Stop

StopReason = Literal["solved", "converged", "iteration_limit", "time_limit", "stalled"]
_STOP_REASONS = {stop: cast(StopReason, stop.name.lower()) for stop in Stop}
#: A request's first claim allows for this much of names and equation for each parameter.
_USUAL_CHARACTERS = 64


@described
class FitReply(TypedDict):
    """A fit. A value that does not exist is null."""

    coefficients: list[float]
    """The parameters' values, in the model's order."""
    residual_norms: ResidualNorms
    """The sizes of y − model."""
    iterations: int
    """0 for a direct method."""
    converged: bool
    """Whether the minimum was reached."""
    stop_reason: StopReason
    """Why the method stopped."""
    method: str
    """The method that ran."""
    objective: float | None
    """Loss plus penalty at the fit."""
    equation: str | None
    """The fitted curve in the formula syntax. A spline has none."""
    knots: NotRequired[list[float]]
    """A spline's. Within the data, it is SciPy's `BSpline(knots, coefficients, 3)`."""
    parameters: dict[str, Parameter]
    """By name, in the order of `coefficients`."""
    derived: NotRequired[dict[str, Derived]]
    """The formulas of the parameters that were asked for, and any that the model comes with."""
    statistics: Statistics
    """How well the model fits."""
    tests: Tests
    """Of the model against the noise, the replicates and a constant."""
    warnings: list[Notice]
    """Reasons to doubt the fit. An ordinary one has none."""
    columns: NotRequired[ColumnsUsed]
    """For a table, what each of its columns was taken for."""
    alternatives: NotRequired[list[dict[str, float]]]
    """With the warning `ambiguous`: other values of the parameters that fit exactly as well."""
    x_origin: NotRequired[float]
    """The value from which x is measured, where the curve would overflow from zero."""
    selection: NotRequired[Selection]
    """What was chosen automatically. Sending it back gives the same fit."""
    predictions: NotRequired[Predictions]
    """The answer to `predict`."""
    fitted: NotRequired[Values]
    """The curve at each row sent; null for a row that was dropped."""
    residuals: NotRequired[Values]
    """y − model at each row sent; null for a row that was dropped."""
    covariance: NotRequired[Table]
    """Of the parameters, in the order of `coefficients`."""
    diagnostics: NotRequired[Diagnostics]
    """Each row's influence."""
    history: NotRequired[Values]
    """The objective by iteration, thinned to 1,000 entries."""
    fitted_model: NotRequired[FittedModel]
    """Store this to use the fit later at `/v1/predict`."""


@described
class JointReply(TypedDict):
    """The one fit of data sets that share parameters."""

    parameters: dict[str, Parameter]
    """The shared ones by name, and the others as `ec50[A]`, where A is the data set's `id`."""
    derived: dict[str, Derived]
    """The formulas that name a data set, or only shared parameters."""
    tests: dict[str, HypothesisTest]
    """For each shared parameter: F, or χ² under `sigma` and for counts, of giving each data set its
    own. A small p-value says that they differ."""
    objective: float | None
    """The loss of all the rows."""
    statistics: Statistics
    """Of all the rows."""
    residual_norms: ResidualNorms
    """The sizes of y − model, over all the rows."""
    iterations: int
    """The steps of the shared parameters, or of `irls`."""
    converged: bool
    """Whether the minimum was reached, for every data set."""
    stop_reason: StopReason
    """Why the method stopped."""
    warnings: list[Notice]
    """Reasons to doubt the joint fit. Each data set has its own besides."""


def joint_reply(joint: JointFit) -> JointReply:
    fit, solution = joint.whole, joint.whole.estimate.solution
    return {
        "parameters": fit.parameters,
        "derived": fit.derived,
        "tests": joint.tests,
        "objective": fit.objective(),
        "statistics": fit.statistics,
        "residual_norms": residual_norms(fit.estimate),
        "iterations": solution.iterations,
        "converged": solution.stop <= Stop.CONVERGED,
        "stop_reason": _STOP_REASONS[solution.stop],
        "warnings": fit.warnings,
    }


def fit_reply(fit: Fit) -> FitReply:
    """With the extras that the fit's spec asks for."""
    estimate, solution, model = fit.estimate, fit.estimate.solution, fit.estimate.problem.model
    reply: FitReply = {
        "coefficients": estimate.values,
        "residual_norms": residual_norms(estimate),
        "iterations": solution.iterations,
        "converged": solution.stop <= Stop.CONVERGED,
        "stop_reason": _STOP_REASONS[solution.stop],
        "method": estimate.method,
        "objective": fit.objective(),
        "equation": model.equation(solution.params, estimate.values),
        "parameters": fit.parameters,
        "statistics": fit.statistics,
        "tests": fit.tests,
        "warnings": fit.warnings,
    }
    if estimate.problem.spec.model.is_smoother:
        reply["knots"] = cast(Spline, model).knots.tolist()
    if fit.alternatives:
        reply["alternatives"] = fit.alternatives
    if fit.derived:
        reply["derived"] = fit.derived
    if model.x_origin:
        reply["x_origin"] = model.x_origin
    if estimate.selection is not None:
        reply["selection"] = estimate.selection
    if fit.predictions is not None:
        reply["predictions"] = fit.predictions
    if estimate.problem.spec.include:
        _add_extras(reply, fit, estimate.problem.spec.include)
    _claim_names(reply)
    return reply


def _claim_names(reply: FitReply) -> None:
    """Long names, which the request holds once, stand in every term and in every fit of a batch."""
    text = "".join([reply["equation"] or "", *reply["parameters"], *reply.get("derived", ())])
    if len(text) > _USUAL_CHARACTERS * len(reply["coefficients"]):
        claims.keep(text_bytes(text) * (1 + ("fitted_model" in reply)))


def _add_extras(reply: FitReply, fit: Fit, include: frozenset[str]) -> None:
    if "fitted" in include:
        reply["fitted"] = fit.fitted()
    if "residuals" in include:
        reply["residuals"] = fit.residuals()
    if "diagnostics" in include:
        reply["diagnostics"] = fit.diagnostics()
    if "covariance" in include:
        reply["covariance"] = fit.covariance_matrix()
    if "history" in include:
        reply["history"] = fit.history()
    if "fitted_model" in include:
        reply["fitted_model"] = store(fit.predictor())

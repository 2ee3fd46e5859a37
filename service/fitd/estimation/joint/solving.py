"""From the members' problems to the joint minimum, and to others near it."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block
from fitd.estimation.curves.kinks import may_meet_boundary
from fitd.estimation.curves.symmetry import usual_form
from fitd.estimation.forms import Form
from fitd.estimation.irls import iterate
from fitd.estimation.joint.apart import fit_apart
from fitd.estimation.joint.lines import rows_on_lines
from fitd.estimation.joint.reweighting import (
    check_domain,
    joint_noise,
    noise_weighting,
    robust_weighting,
)
from fitd.estimation.joint.start import JointSearch
from fitd.estimation.joint.wild_rows import check_members_not_captured, without_wild_rows
from fitd.estimation.methods import BY_NAME, METHODS, Method
from fitd.estimation.noise import held_data, iterate_patiently
from fitd.estimation.noise_starts import briefly, is_lower, is_sure
from fitd.formula.structure import structure_of
from fitd.models.curves.model import CurveModel
from fitd.models.linear.polynomial import PolynomialSpec
from fitd.objectives.errors_in_x import ErrorsInX
from fitd.objectives.noise import NoiseModel
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.joint import JointProblem, free_parameters
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, NumericalError, listed
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.solvers.nonlinear.arrow import Arrow, rough_control
from fitd.solvers.nonlinear.tangent import Settled
from fitd.solvers.solution import Control, Solution, Stop


class JointMinimum(Record, frozen=True, dict=True):
    """Where a joint fit ended."""

    #: With the rows as they were observed.
    problem: JointProblem
    #: Of the shared parameters, whose values are in the table.
    solution: Solution
    #: Least squares on the held rows, and the members there.
    arrow: Arrow
    settled: Settled
    #: The loss, in the joint units.
    objective: float
    #: The rows on which least squares gives the errors: with the last weights of any noise model.
    data: Observations
    noise: NoiseModel | None = None
    #: An M-estimator's scale of the residuals.
    scale: float = math.nan
    #: The table of the members' own fits, which may lie in other minima; NaN where there is none.
    rivals: Floats | None = None
    #: The name of the method that ran.
    method: str = ""

    @property
    def table(self) -> Floats:
        return self.settled.table

    @property
    def stop(self) -> Stop:
        """Of the joint fit. A member whose own parameters run off to infinity, as a flat one's do,
        has all but reached its least cost, so the others are none the worse for it."""
        first, stops = self.problem.first, self.settled.stops
        has_kinks = isinstance(first.model, CurveModel) and may_meet_boundary(first.model)
        if (stops == Stop.CONVERGED).any() and not has_kinks:
            stops = stops[stops != Stop.STALLED]
            if first.control.max_iterations is None:
                stops = stops[stops != Stop.ITERATION_LIMIT]
        return Stop(max(self.solution.stop, stops.max()))

    @property
    def held(self) -> Block:
        assert self.data.whole is not None
        return self.data.whole

    @functools.cached_property
    def held_residuals(self) -> Floats:
        """y − model on those rows, in the caller's units."""
        return self.held.y - self.problem.at(self.held.x, self.table)


def check_joint(spec: FitSpec) -> None:
    """Refuse what no data could make into a joint fit."""

    def refusal(field: str, fault: str, remedy: str) -> FitError:
        remedy += f", or leave out {form_field('shared')}"
        detail = f"Data sets that share parameters {fault}. {remedy}."
        return FitError(detail, f"/{field}", 'not together with "shared"')

    if spec.model.is_linear and not isinstance(spec.model, PolynomialSpec):
        raise refusal("model", f"cannot take a {spec.model.label}", "Choose a curve or polynomial")
    if not spec.model.is_settled:
        raise refusal("model", "need a model of a stated size", "Give its degree or its count")
    if spec.is_penalised:
        fault = "take no penalty, which would spoil the tests of sharing"
        raise refusal("penalty", fault, "Leave it out")
    if isinstance(spec.loss, PiecewiseLinear):
        fault = f"cannot take the {spec.loss.name} loss"
        raise refusal("loss", fault, "Use l2, huber, bisquare, poisson or binomial")
    if spec.method.name and not BY_NAME[spec.method.name].fits_jointly:
        raise refusal("method", f"are not fitted by {spec.method.name}", "Use auto")
    if spec.errors.allows_correlation:
        fault = f'have no "{spec.standard_errors}" errors'
        raise refusal("standard_errors", fault, 'Use "classical" or "hc3"')


def solve_jointly(problem: JointProblem) -> JointMinimum:
    """The lowest minimum, with no need of a start."""
    spec, control = problem.first.spec, problem.first.control
    noise = joint_noise(problem)
    # A polynomial is solved as a curve too.
    form = Form.NOISE if noise else Form.ROBUST if spec.loss.resists_outliers else Form.CURVE
    method = _method_for(form, spec)
    _check_steps(problem)
    block = problem.whole if noise is None else noise.for_start(problem.data).whole
    assert block is not None
    if problem.variables.bases is None:
        apart = fit_apart(problem, block)
        problem, rivals = apart.problem, apart.rivals
        if spec.loss.resists_outliers:
            block = without_wild_rows(problem, apart.table)
        arrow, start = problem.arrow(block), JointSearch(apart, block).run()
    else:
        arrow, rivals = problem.arrow(block), None
        zeros = np.zeros((len(problem.members), 1, len(arrow.is_shared)))
        start = arrow.settle(zeros, rough_control(control))

    if form is Form.CURVE:
        found = least_squares_minimum(problem, problem.data, arrow, start, control)
    else:
        start = arrow.minimise(start, Control(control.deadline))[1]
        found = reweighted_minimum(problem, start, noise and noise.relaxed(), control)
        if isinstance(noise, ErrorsInX) and control.max_iterations is None:
            found = _from_lines(found, start, noise)
    if form is Form.ROBUST:
        check_members_not_captured(problem, block, start.table, found.table)
    if not math.isfinite(found.objective):
        raise NumericalError
    solution, settled = found.solution, found.settled
    if ((usual := _canonical(problem, found.table)) != found.table).any():
        settled = settled._replace(table=usual, factors=found.arrow.factors(usual))
    if solution.stop in (Stop.CONVERGED, Stop.STALLED) and control.deadline.expired():
        solution = solution._replace(stop=Stop.TIME_LIMIT)  # The search may have been cut short.
    return found._replace(solution=solution, settled=settled, rivals=rivals, method=method.name)


def least_squares_minimum(
    problem: JointProblem, data: Observations, arrow: Arrow, start: Settled, control: Control
) -> JointMinimum:
    """Of the arrow of these rows."""
    solution, settled = arrow.minimise(start, control)
    return JointMinimum(problem, solution, arrow, settled, float(settled.costs.sum()), data)


def reweighted_minimum(
    problem: JointProblem, start: Settled, noise: NoiseModel | None, control: Control
) -> JointMinimum:
    """By IRLS, under the noise model or else the robust loss. The start's factors have about the
    weights that hold there."""
    params, data, scale = start.table.ravel(), problem.data, math.nan
    if noise is None:
        robust = robust_weighting(problem, start)
        solution, _ = iterate(robust, params, {}, control)
        objective, scale = robust.objective(solution.params, {}), robust.scale
    else:
        under = functools.partial(noise_weighting, problem, start)
        weighting, solution, _ = iterate_patiently(under, noise, params, {}, control)
        objective, noise = weighting.objective(solution.params, {}), weighting.noise
        check_domain(problem, noise, weighting.rows.sample(data.rows.count))
        data = held_data(data, noise, weighting.rows)
    assert data.whole is not None
    arrow = problem.arrow(data.whole)
    settled = arrow.at(solution.params.reshape(start.table.shape))
    return JointMinimum(problem, solution, arrow, settled, objective, data, noise, scale)


def _from_lines(found: JointMinimum, start: Settled, noise: ErrorsInX) -> JointMinimum:
    """Under errors in x, any lower minimum to which the rows' best straight lines lead."""
    problem, control = found.problem, found.problem.first.control
    freedom = problem.data.rows.count - free_parameters(problem)
    if found.stop == Stop.CONVERGED and is_sure(found.data, found.objective, freedom):
        return found
    for block in rows_on_lines(problem):
        if control.deadline.expired():
            break
        further = problem.arrow(block).minimise_from(start.table[:, None], rough_control(control))
        other = reweighted_minimum(problem, further[1], noise, briefly(control))
        has_failed = found.stop != Stop.CONVERGED
        if other.stop == Stop.CONVERGED and is_lower(other.objective, found.objective, has_failed):
            found = other
    return found


def _method_for(form: Form, spec: FitSpec) -> Method:
    method = next(own for own in METHODS if own.fits_jointly and form in own.solvers)
    if spec.method.name and BY_NAME[spec.method.name] is not method:
        reason = f"{spec.method.name} does not solve this joint fit."
        raise FitError(f"{reason} Use auto or {method.name}.", "/method", reason)
    return method


def _check_steps(problem: JointProblem) -> None:
    model = problem.first.model
    if isinstance(model, CurveModel) and (steps := _free_steps(problem, model)):
        raise FitError(
            f"The place of a step, as {listed(steps)} is, has no slope for a joint fit to follow. "
            "Fix it, leave it out of shared, or smooth the step, as with tanh.",
            "/shared",
            "places a step",
        )


def _free_steps(problem: JointProblem, model: CurveModel) -> Sequence[str]:
    (lower, upper), is_shared = problem.variables.bounds, problem.variables.is_shared
    places = {step.parameter for step in structure_of(model.formula).steps}
    return [model.names[k] for k in sorted(places) if is_shared[k] and lower[k] < upper[k]]


def _canonical(problem: JointProblem, table: Floats) -> Floats:
    """A named curve's usual signs and order, as far as the shared values still agree."""
    model, variables = problem.first.model, problem.variables
    if not (isinstance(model, CurveModel) and model.named):
        return table
    constraints = np.vstack([variables.bounds, np.zeros(table.shape[1])])
    usual = usual_form(model.named, table, constraints[None])
    shared = usual[:, variables.is_shared]
    if (shared == shared[0]).all():
        return usual
    keeps_shared = (shared == table[0, variables.is_shared]).all(axis=1)
    return np.where(keeps_shared[:, None], usual, table)

"""Curve fits, from tasks to outcomes. Small data sets of one size are solved as one stack."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from fitd.arrays import Floats
from fitd.budget import Budget, Limits
from fitd.errors import FitError, listed
from fitd.fitting import gradient_descent, losses
from fitd.fitting.curves.formula import bind
from fitd.fitting.curves.locate import Locator
from fitd.fitting.curves.model import CurveModel
from fitd.fitting.curves.named import NAMED_CURVES
from fitd.fitting.curves.passes import factor_by_passes, measure, representatives
from fitd.fitting.curves.search import solvable
from fitd.fitting.curves.structure import structure_of
from fitd.fitting.curves.syntax import formula_error, names_in
from fitd.fitting.frame import Frame
from fitd.fitting.linear.terms import check_size
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.observations import Observations, row_error
from fitd.fitting.precision import assess, invert_free, penalty_at
from fitd.fitting.restraints import check_enough_rows, check_names, restrain, rule_values
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.task import Outcome, Precision, Task
from fitd.solvers.marquardt import solve_by_passes
from fitd.solvers.nonlinear import Minima, Stack, minimise
from fitd.solvers.rows import Block, Rows
from fitd.solvers.solution import Control, Solution, Stop

#: Larger data are solved on a sample of this size, and then finished by passes over all rows.
STACK_ROWS = 2_048
#: x gets an origin if an exponential changes by more than e to this power before the data begin.
_FAR = 30.0
_STOPS = list(Stop)
_METHOD = "levenberg_marquardt"


def curve_task(
    spec: FitSpec, curve: Curve, data: Observations, budget: Budget, control: Control
) -> Task:
    named = NAMED_CURVES.get(curve.name)
    if named is None:
        check_size(len(data.names), 0, budget.limits)
        formula = bind(curve.formula or "", data.names)
    else:
        if len(data.names) > 1:
            raise FitError(
                f"{curve.name} takes one column, but x has {listed(data.names)}. Send one, or "
                "write a formula.",
                "/x",
                "more than one column",
            )
        formula = bind(named.formula, ("x",), named.names)
        low = data.survey.low[0]
        if named.domain != "any" and (low < 0 or (low == 0 and named.domain == "positive")):
            bad = None if data.whole is None else data.whole.x[:, 0] <= (0 if low == 0 else -5e-324)
            remedy = (
                f"{curve.name} needs {named.domain} x: remove the row, or choose another model."
            )
            raise row_error(data, bad, "is negative" if low < 0 else "is 0", remedy)
    found = data.survey
    for size in (max(found.y_high, -found.y_low), max(*found.high, -min(found.low))):
        if size and not 1e-100 < size < 1e100:
            raise FitError(
                "A curve needs the largest x and y between 1e-100 and 1e100 in size, or its "
                "derivatives overflow. Use other units."
            )
    if spec.parameters:
        check_names(spec.parameters, formula.names)
    check_size(len(formula.names), data.rows.count, budget.limits)
    check_enough_rows(spec, data.rows.count, len(formula.names))
    model = CurveModel(formula.names, formula, named, data.y_scale)
    automatic = spec.penalty is not None and spec.penalty.strength is None
    return Task(spec, data, model, None if automatic else restrain(spec, data, model), control)


def check_options(spec: FitSpec, curve: Curve, limits: Limits) -> None:
    if curve.formula is not None:
        if len(curve.formula) > limits.max_formula_length:
            raise formula_error(
                f"The formula has {len(curve.formula)} characters, and the limit is "
                f"{limits.max_formula_length} (FITD_MAX_FORMULA_LENGTH). Shorten it."
            )
        names_in(curve.formula)
    if not spec.penalty and spec.method.name != "gradient_descent":
        return
    for pointer, unfit, remedy in (
        ("/penalty/standardize", spec.penalty and spec.penalty.standardize, "Leave it out."),
        ("/method/batch_size", spec.method.batch_size, "Leave it out."),
        ("/method/initial", spec.method.initial != "zeros", "Give starts in `parameters`."),
    ):
        if unfit:
            key = pointer[1:].replace("/", ".")
            raise FitError(f"{key} is for linear and polynomial models only. {remedy}", pointer)


def model_of(task: Task) -> CurveModel:
    assert isinstance(task.model, CurveModel)
    return task.model


def fit_curves(tasks: Sequence[Task]) -> list[tuple[Task, Outcome] | FitError]:
    """Fit tasks that share a spec, columns and a number of rows. A task may gain an x origin."""
    spec = tasks[0].spec
    named = model_of(tasks[0]).named
    if named and named.rates:
        tasks, outcomes = _with_origins(
            list(tasks), [named.names.index(rate) for rate in named.rates]
        )
    else:
        outcomes = _least_squares(tasks)
    results: list[tuple[Task, Outcome] | FitError] = []
    for task, outcome in zip(tasks, outcomes, strict=True):
        if isinstance(outcome, FitError):
            results.append(outcome)
        else:
            results.append((task, outcome if spec.loss.name == "l2" else under_loss(task, outcome)))
    return results


def fit_curve(task: Task) -> tuple[Task, Outcome]:
    (result,) = fit_curves([task])
    if isinstance(result, FitError):
        raise result
    return result


def under_loss(task: Task, start: Outcome) -> Outcome:
    size = len(task.model.names)
    method = methods_for(formulate(task.spec, size), task.spec.method.name, size)[0]
    outcome = losses.refit(task, start, method, functools.partial(_improve, task))
    # Another loss can carry the parameters out of their usual signs or order.
    params = outcome.solution.params
    usual = _locator([task]).canonical(params[None])[0] if model_of(task).named else params
    if (usual == params).all():
        return outcome
    return losses.refit(
        task, outcome_at(task, Solution(usual)), method, functools.partial(_improve, task)
    )


def _improve(task: Task, rows: Rows, params: Floats) -> tuple[Floats, Mapping[int, float]]:
    solution = descend_from(task, rows, params, Control(task.control.deadline, 3, 1e-12))
    return solution.params, _held(task, solution.params)


def descend_from(task: Task, rows: Rows, start: Floats, control: Control) -> Solution:
    """Levenberg–Marquardt on these rows, which may be weighted otherwise than the task's."""
    if rows.count > STACK_ROWS:
        lower, upper = _bounds(task)
        return solve_by_passes(factor_by_passes(task, rows), start, lower, upper, control)
    stack = _stack([task], [rows.sample(rows.count)])
    found = minimise(
        stack, start[None, None], solvable(model_of(task).formula, stack, False), control
    )
    return _solutions(found)[0]


def _solutions(found: Minima) -> list[Solution]:
    stops, counts = found.stop[:, 0].tolist(), found.iterations[:, 0].tolist()
    return [
        Solution(
            params, _STOPS[stop], count, found.history[k, 0, :count] if found.history.size else ()
        )
        for k, (params, stop, count) in enumerate(
            zip(found.params[:, 0], stops, counts, strict=True)
        )
    ]


def _bounds(task: Task) -> Floats:
    if task.restraints is None:
        return _unrestrained(len(task.model.names))[0, :2]
    return np.array(task.restraints[:2])


@functools.lru_cache(16)
def _unrestrained(size: int) -> Floats:
    return np.tile([[-np.inf], [np.inf], [0.0]], (1, 1, size))


def _with_origins(
    tasks: list[Task], rates: list[int]
) -> tuple[list[Task], list[Outcome | FitError]]:
    """Fit from the origin that looks right, and again wherever the rates show that it was not."""

    def gap(task: Task) -> float:
        return max(task.data.survey.low[0], -task.data.survey.high[0], 0.0)

    def measured_from(task: Task, far: bool) -> Task:
        return task._replace(model=model_of(task)._replace(x_origin=task.data.survey.low[0] * far))

    far = [gap(t) > 3 * (t.data.survey.high[0] - t.data.survey.low[0]) for t in tasks]
    probes = [
        measured_from(task, True) if is_far else task
        for task, is_far in zip(tasks, far, strict=True)
    ]
    # What the caller says of an amplitude or a phase holds for one origin only.
    uncertain = any(far) and bool(tasks[0].spec.parameters or tasks[0].spec.penalty)
    if uncertain:
        rules = {
            k: v
            for k, v in tasks[0].spec.parameters.items()
            if tasks[0].model.names.index(k) in rates
        }
        spec = dataclasses.replace(tasks[0].spec, parameters=rules, penalty=None)
        probes = [t._replace(spec=spec, restraints=restrain(spec, t.data, t.model)) for t in probes]
    outcomes, again = _least_squares(probes), []
    for index, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True)):
        wanted = far[index]
        if isinstance(outcome, Outcome):
            wanted = max([abs(outcome.values[rate]) for rate in rates]) * gap(task) > _FAR
        tasks[index] = measured_from(task, True) if wanted else task
        if uncertain or wanted != far[index]:
            again.append(index)
    if again:
        for index, outcome in zip(again, _least_squares([tasks[i] for i in again]), strict=True):
            outcomes[index] = outcome
    return tasks, outcomes


def _stacked(arrays: list[Floats]) -> Floats:
    return np.ascontiguousarray(arrays[0][None]) if len(arrays) == 1 else np.array(arrays)


def _stack(tasks: Sequence[Task], blocks: Sequence[Block]) -> Stack:
    model = model_of(tasks[0])
    restraints = _unrestrained(len(model.names)).repeat(len(tasks), axis=0)
    if tasks[0].restraints is not None:
        restraints = np.array([task.restraints[:3] for task in tasks if task.restraints])
    return Stack(
        model.formula.program,
        _stacked(
            [model_of(task).shifted(block.x) for task, block in zip(tasks, blocks, strict=True)]
        ),
        _stacked([block.y for block in blocks]),
        _stacked([block.weights for block in blocks]),
        np.array([task.data.y_scale for task in tasks]),
        restraints,
    )


def _locator(tasks: Sequence[Task]) -> Locator:
    first, model = tasks[0], model_of(tasks[0])
    spec, more = first.spec, None
    blocks: list[Block] = [task.data.whole for task in tasks if task.data.whole]
    if not _is_stacked(first):
        blocks = [representatives(first.data.rows, STACK_ROWS // 2)]
        more = first.data.rows.sample(2**20) if structure_of(model.formula).waves else None
    stack = _stack(tasks, blocks)
    means = np.array([task.data.survey.y_mean for task in tasks])
    given = rule_values(spec, model, "start", math.nan) if spec.parameters else None
    if given is not None and np.isnan(given).all():
        given = None
    # Only the method that was asked for is held to the caller's limits.
    own = spec.loss.name == "l2" and spec.method.name != "gradient_descent" and _is_stacked(first)
    control = first.control if own else Control(first.control.deadline)
    return Locator(
        model.formula, model.named, stack, means, given, first.restraints is not None, control, more
    )


def _is_stacked(task: Task) -> bool:
    return task.data.whole is not None and task.data.rows.count <= STACK_ROWS


def _least_squares(tasks: Sequence[Task]) -> list[Outcome | FitError]:
    locator, first = _locator(tasks), tasks[0]
    found, there = locator.locate()
    size, stacked = len(first.model.names), _is_stacked(first)
    descending = first.spec.method.name == "gradient_descent"
    values, costs = found.params[:, 0].tolist(), found.cost[:, 0].tolist()
    sums, spreads, conditions = (
        there.sums.tolist(),
        there.spreads.tolist(),
        there.conditions.tolist(),
    )
    outcomes: list[Outcome | FitError] = []
    for k, (task, solution) in enumerate(zip(tasks, _solutions(found), strict=True)):
        if not costs[k] < math.inf:
            outcomes.append(_not_finite(task, solution.params, locator.given is not None))
            continue
        try:
            if descending:
                outcomes.append(_by_gradient_descent(task, solution))
            elif not stacked:
                outcomes.append(_by_passes(task, locator, solution))
            elif task.restraints is not None or not conditions[k] < 1e10:
                outcomes.append(outcome_at(task, solution))
            else:
                precision = Precision(
                    there.factors[k], there.roots[k], spreads[k], size, size, conditions[k]
                )
                outcomes.append(
                    Outcome(solution, _METHOD, values[k], {}, sums[k], precision, sums[k][2])
                )
        except FitError as error:
            outcomes.append(error)
    return outcomes


def _by_passes(task: Task, locator: Locator, sampled: Solution) -> Outcome:
    control = task.control if task.spec.loss.name == "l2" else Control(task.control.deadline)
    solution = descend_from(task, task.data.rows, sampled.params, control)
    return outcome_at(task, solution._replace(params=locator.canonical(solution.params[None])[0]))


def _by_gradient_descent(task: Task, minimum: Solution) -> Outcome:
    """From the caller's starts, or else from a rough find of the search."""
    locator, bounds = _locator([task]), _bounds(task)
    if locator.given is not None and not np.isnan(locator.given[~locator.formula.linear]).any():
        start = locator.starts_from(locator.given)[0, 0]
    else:
        start = locator.searched(np.arange(1), np.empty((1, 0, len(minimum.params))), 0.1)[0]
    linearise = factor_by_passes(task, task.data.rows)
    found = gradient_descent.descend_curve(task, linearise, np.clip(start, *bounds), bounds)
    found = found._replace(params=locator.canonical(found.params[None])[0])
    lowest = descend_from(task, task.data.rows, minimum.params, Control(task.control.deadline))
    outcome = outcome_at(task, found)._replace(method="gradient_descent")
    return gradient_descent.judge_curve(task, outcome, outcome_at(task, lowest).objective)


def _held(task: Task, params: Floats) -> dict[int, float]:
    if task.restraints is None:
        return {}
    stuck = (params <= task.restraints.lower) | (params >= task.restraints.upper)
    return {int(index): float(params[index]) for index in np.flatnonzero(stuck)}


def outcome_at(task: Task, solution: Solution) -> Outcome:
    params, held = solution.params, _held(task, solution.params)
    factor, sums = measure(task.data, model_of(task), task.data.rows, params)
    if not np.isfinite(factor).all():
        raise _not_finite(task, params, False)
    frame = None if task.restraints is None else Frame.build(task.model, task.restraints)
    precision = assess(task, factor, invert_free(task, frame, factor, params, held), held)
    objective = sums[2] + penalty_at(task, params, held)
    return Outcome(solution, _METHOD, params.tolist(), held, sums.tolist(), precision, objective)


def _not_finite(task: Task, params: Floats, from_starts: bool) -> FitError:
    whole = task.data.whole
    bad = (
        None
        if whole is None
        else ~np.isfinite(task.model.residuals(whole, np.nan_to_num(params, nan=1.0)))
    )
    tried = "at the start values" if from_starts else "for any parameters that were tried"
    remedy = "Check the formula's domain, remove the row, or give other starts."
    return row_error(
        task.data, bad, f"makes the curve overflow or leave its domain {tried}", remedy
    )

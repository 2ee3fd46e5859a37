"""Tasks as the arrays that the compiled solver takes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.curves.multistart import Multistart
from fitd.fitting.constraints import rule_values
from fitd.fitting.curves.passes import cost_from, representatives
from fitd.fitting.curves.tasks import curve_of
from fitd.fitting.task import Task
from fitd.formula.structure import structure_of
from fitd.runtime.arrays import Floats
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.solution import Control


def is_stacked(task: Task) -> bool:
    return task.data.whole is not None and task.data.rows.count <= STACK_ROWS


def bounds_of(task: Task) -> Floats:
    """[lower, upper]."""
    if task.constraints is None:
        return unconstrained(len(task.model.names), 1)[0, :2]
    return np.array(task.constraints[:2])


def stack_of(tasks: Sequence[Task], blocks: Sequence[Block]) -> Stack:
    x, y, weights, _ = zip(*blocks, strict=True)
    models = [curve_of(task) for task in tasks]
    if tasks[0].constraints is None:
        constraints = unconstrained(len(models[0].names), len(tasks))
    else:
        constraints = np.array([task.constraints[:3] for task in tasks if task.constraints])
    return Stack(
        models[0].formula.program,
        np.array([model.shifted(own) for model, own in zip(models, x, strict=True)]),
        np.array(y),
        np.array(weights),
        np.array([(task.data.y_scale, task.data.survey.y_mean) for task in tasks]),
        constraints,
    )


def multistart_for(tasks: Sequence[Task]) -> Multistart:
    """For tasks that share a spec, columns and a number of rows; or for one large task."""
    first, model = tasks[0], curve_of(tasks[0])
    spec, more, judge, control = first.spec, None, None, first.control
    if is_stacked(first):
        blocks = [task.data.whole for task in tasks if task.data.whole]
    else:
        blocks = [representatives(first.data.rows, STACK_ROWS // 2)]
        more = first.data.rows.sample(2**20) if structure_of(model.formula).waves else None
        judge = functools.partial(cost_from, first, bounds_of(first))
    given = rule_values(spec, model, "start", math.nan) if spec.parameters else None
    if given is not None and np.isnan(given).all():
        given = None
    # The caller's limits are for the method that finishes the fit, not for what finds its start.
    if spec.loss.name != "l2" or spec.method.name == "gradient_descent" or not is_stacked(first):
        control = Control(control.deadline)
    stack, constrained = stack_of(tasks, blocks), first.constraints is not None
    return Multistart(model.formula, model.named, stack, given, constrained, control, more, judge)

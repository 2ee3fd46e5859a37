"""Tasks as the arrays that the compiled solver takes."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.arrays import Floats
from fitd.fitting.curves.locate import Locator
from fitd.fitting.curves.passes import cost_from, representatives
from fitd.fitting.curves.structure import structure_of
from fitd.fitting.curves.tasks import curve_of
from fitd.fitting.restraints import rule_values
from fitd.fitting.task import Task
from fitd.solvers.jacobian import Stack, unrestrained
from fitd.solvers.rows import STACK_ROWS, Block
from fitd.solvers.solution import Control


def is_stacked(task: Task) -> bool:
    return task.data.whole is not None and task.data.rows.count <= STACK_ROWS


def bounds_of(task: Task) -> Floats:
    """[lower, upper]."""
    if task.restraints is None:
        return unrestrained(len(task.model.names), 1)[0, :2]
    return np.array(task.restraints[:2])


def stack_of(tasks: Sequence[Task], blocks: Sequence[Block]) -> Stack:
    x, y, weights, _ = zip(*blocks, strict=True)
    models = [curve_of(task) for task in tasks]
    if tasks[0].restraints is None:
        restraints = unrestrained(len(models[0].names), len(tasks))
    else:
        restraints = np.array([task.restraints[:3] for task in tasks if task.restraints])
    return Stack(
        models[0].formula.program,
        np.array([model.shifted(own) for model, own in zip(models, x, strict=True)]),
        np.array(y),
        np.array(weights),
        np.array([(task.data.y_scale, task.data.survey.y_mean) for task in tasks]),
        restraints,
    )


def locator_for(tasks: Sequence[Task]) -> Locator:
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
    stack, restrained = stack_of(tasks, blocks), first.restraints is not None
    return Locator(model.formula, model.named, stack, given, restrained, control, more, judge)

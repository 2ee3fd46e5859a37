"""Starts for a curve that outliers have not bent.

One wild row can pull the least-squares curve into a step or a spike, which no other loss can then
find its way out of. So the curve is also fitted without the rows that look wild.
"""

import numpy as np

from fitd.arrays import Floats
from fitd.fitting.curves.locate import Locator
from fitd.fitting.curves.stacks import STACK_ROWS, locator_for
from fitd.fitting.objective import by_absolute_error, loss_at
from fitd.fitting.observations import power_of_two
from fitd.fitting.precision import penalty_at
from fitd.fitting.task import Task
from fitd.solvers.program import evaluate


def unbent(task: Task, plain: Floats) -> Floats | None:
    """A better start than the least-squares params, if a fit without the wildest rows is one."""
    if task.spec.loss.name == "linf":
        return None
    starts = [plain, *_trimmed_starts(locator_for([task]), plain)]
    judge, sample = by_absolute_error(task), task.data.rows.sample(STACK_ROWS)
    values = [loss_at(judge, start) + penalty_at(task, start, {}) for start in starts]
    best = int(np.nan_to_num(values, nan=np.inf).argmin())
    if task.spec.loss.is_robust:
        # A spike through the outlier may have the least error, and still miss most rows.
        typical = [np.median(np.abs(task.model.residuals(sample, start))) for start in starts]
        closest = int(np.nan_to_num(typical, nan=np.inf).argmin())
        tame = values[closest] < 2 * task.data.rows.count
        best = closest if tame and typical[closest] < typical[best] / 2 else best
    return starts[best] if best else None


def _trimmed_starts(locator: Locator, params: Floats) -> list[Floats]:
    """For a locator of one fit, whose least-squares answer is `params`."""
    program, (x,), (y,), (weights,), units, restraints = locator.stack
    rows = len(y)
    spare = min(rows // 5 + 1, rows - len(params) - 1)
    if spare < 1:
        return []
    # Rows may be wild by their distance from that curve, or from their neighbours' median.
    expected = [evaluate(program, x, params, False)[0]]
    if x.shape[1] == 1 and rows >= 7:
        order = x[:, 0].argsort(kind="stable")
        windows = np.arange(rows).clip(2, rows - 3)[:, None] + np.arange(-2, 3)
        expected.append(np.median(y[order][windows], axis=1)[order.argsort()])
    starts = []
    for guess in expected:
        distances = np.abs(y - guess)
        kept = np.flatnonzero(distances <= np.sort(distances)[-spare - 1])
        scale, ridge = power_of_two(np.abs(y[kept]).max()), restraints.copy()
        ridge[:, 2] *= scale / units[0, 0]
        own = np.array([[scale, np.average(y[kept], weights=weights[kept] + 1e-300)]])
        stack = locator.stack._replace(
            x=x[None, kept],
            y=y[None, kept],
            weights=weights[None, kept],
            units=own,
            restraints=ridge,
        )
        starts.append(locator._replace(stack=stack).locate().minima.params[0, 0])
    return starts

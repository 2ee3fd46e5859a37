"""Parameters on which a curve folds back: two values give one curve, as k and 3 − k do in
(k − 1)(k − 2). No sign or exchange leads from one to the other, so the other is searched for.

Which parameters can fold is found once for each formula, on made-up data.
"""

import numpy as np

from fitd.estimation.curves.landscape import holding, screen, solvable
from fitd.estimation.curves.moves import (
    MOST_REFITTED,
    REFIT_STEPS,
    Fixed,
    Trial,
    once_for_each_formula,
    rounding_of,
)
from fitd.formula.binding import Formula
from fitd.formula.program import Op
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.budget import Deadline
from fitd.solvers.nonlinear.jacobian import Stack
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: The search sets out from the value times each of these. A fold may be near or far.
_MULTIPLES = np.outer([1, -1], [1e-3, 0.03, 0.3, 0.7, 0.95, 1.05, 1.5, 3, 30, 1e3]).ravel()
#: A value whose size is this near another's is the same value, or has only changed its sign.
_SAME_SIZE = 1e-4
_PERIODIC = (Op.SIN, Op.COS, Op.TAN)


@once_for_each_formula
def folding_parameters(formula: Formula, fixed: Fixed, deadline: Deadline) -> tuple[int, ...]:
    """With these parameters `fixed` at these values. An angle's further turns are no news."""
    graph = formula.graph
    waves = [k for k in graph.parts_of(formula.result) if graph.vertices[k].op in _PERIODIC]
    free = set(formula.nonlinear).difference(dict(fixed), *map(graph.parameters_in, waves))
    if not free or len(formula.nonlinear) > MOST_REFITTED:
        return ()
    trial = Trial(formula, fixed, deadline)
    if (stack := trial.stack) is None:
        return ()
    same = rounding_of(stack)
    return tuple(
        k
        for k in sorted(free)
        if across_fold(formula, stack, trial.params, k, same, deadline)[1].any()
    )


def across_fold(
    formula: Formula, exact: Stack, params: Floats, k: int, tolerance: Floats, deadline: Deadline
) -> tuple[Floats, Flags]:
    """Search for other values of parameter k, with only the linear parameters following.

    `exact` has each fit's own curve as its y, and a cost within its `tolerance` is that curve.
    Gives where each search ended, (fits, searches, params), and which ends lie across a fold.
    """
    held = [j for j in formula.nonlinear if j != k]
    stack, own = holding(exact, held, params[:, held]), params[:, None]
    starts = own.repeat(len(_MULTIPLES), axis=1)
    starts[:, :, k] *= _MULTIPLES
    found = minimise(stack, starts, solvable(formula, stack, False), Control(deadline, REFIT_STEPS))
    is_other = ~np.isclose(abs(found.params[:, :, k]), abs(own[:, :, k]), _SAME_SIZE, 0)
    # If the value halfway fits too, the objective is only flat there, as it is beyond a kink.
    is_flat = screen(formula, stack, (found.params + own) / 2, deadline)[1] <= tolerance
    return found.params, (found.cost <= tolerance) & is_other & ~is_flat

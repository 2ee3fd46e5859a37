"""The mirror images of members' own fits.

A logistic is the same curve with its rate reversed and its plateaus exchanged, and `five_pl` nearly
so. A member alone takes either form, but what the members have in common may show in only one.
"""

from functools import partial

import numpy as np

from fitd.estimation.curves.ordered_names import names_contradicted
from fitd.estimation.joint.apart import Apart, noise_limit, noise_variance
from fitd.models.curves.model import as_curve
from fitd.problem.joint import JointProblem
from fitd.runtime.arrays import Floats, Ints
from fitd.solvers.nonlinear.arrow import Arrow
from fitd.solvers.solution import Control

#: So many members are mirrored, each in up to so many parameters.
_MEMBERS, _MOST_REVERSED = 3, 6
#: Values and costs that differ by less than these shares are the same but for a rough solve.
_SAME_VALUE, _SAME_COST = 1e-2, 1e-6


def mirror_images(apart: Apart, arrow: Arrow, table: Floats, control: Control) -> list[Floats]:
    """For a few members, the minima that lie beyond the reversal of one sign, in their own fits or
    in the joint `table`. Those are kept that fit about as well and have other shared values."""
    reversible, fitted = _reversible(apart.problem), np.flatnonzero(np.isfinite(apart.costs))
    if not (len(reversible) and len(fitted)):
        return []
    chosen = fitted[:: -(-len(fitted) // _MEMBERS)]
    members = chosen.repeat(2 * len(reversible))
    originals = np.stack([apart.table[chosen], table[chosen]], axis=1)
    originals = originals.reshape(2 * len(chosen), -1).repeat(len(reversible), axis=0)
    starts = originals.copy()
    starts[np.arange(len(members)), np.resize(reversible, len(members))] *= -1
    starts, none_held = starts.clip(*arrow.bounds)[:, None], np.zeros_like(arrow.is_shared)
    images = arrow.of_members(members).settle(starts, control, none_held)

    allowance = noise_limit(table.shape[1]) * noise_variance(apart)
    is_rival = images.costs <= apart.costs[members] * (1 + _SAME_COST) + allowance
    # Names such as `top` say which plateau the caller means to share.
    contradicted = partial(names_contradicted, apart.problem.variables.formula)
    is_rival &= contradicted(images.table) <= contradicted(originals)

    # With only the signs of the shared values changed, the joint fit would be the same.
    rows, known = [], [np.abs(table[0, arrow.is_shared])]
    for row in images.table[is_rival]:
        sizes = np.abs(row[arrow.is_shared])
        if not np.isclose(known, sizes, _SAME_VALUE, 0).all(axis=1).any():
            rows.append(row)
            known.append(sizes)
    return rows


def _reversible(problem: JointProblem) -> Ints:
    """The nonlinear parameters that may have either sign. None may where the form is settled, by
    the caller's starts or by a named curve's usual signs."""
    model, rules = as_curve(problem.first.model), problem.first.spec.parameters.values()
    if any(rule.start is not None for rule in rules) or (model.named and model.named.canonical):
        return np.empty(0, int)
    lower, upper = problem.variables.bounds
    positive = model.named.positive if model.named else ()
    free = [k for k in model.formula.nonlinear if lower[k] < 0 < upper[k]]
    return np.array([k for k in free if model.names[k] not in positive][:_MOST_REVERSED], int)

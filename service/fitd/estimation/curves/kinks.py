"""Finishing a fit whose minimum lies at a kink, a step or the edge of the formula's domain.

Levenberg–Marquardt assumes a smooth cost, so it stalls there: each of its steps crosses the
boundary and fails, and the other parameters never reach their best values. This is an active-set
method around it. The boundary g(row, params) = 0 that the fit has run into becomes an equality
constraint, which is solved for one parameter while the solver moves the others. The fit has
converged if it then gains nothing by leaving the boundary, on either side.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.passes import Passes
from fitd.formula.boundaries import boundaries_of
from fitd.formula.program import Program, evaluate
from fitd.models.curves.model import CurveModel, as_curve
from fitd.problem.definition import Problem
from fitd.runtime.arrays import EPSILON, TINY, Floats
from fitd.solvers.linalg.factors import triangle
from fitd.solvers.nonlinear.marquardt import solve_by_passes
from fitd.solvers.solution import Control, Solution, Stop

#: A boundary may have stopped the solver if the way there moves the curve by less than this share
#: of the residuals. A stall ends far nearer, and a wrong guess is found out and released.
_NEAR = 1e-2
#: A boundary whose normal has less than this share outside those of the active ones is one of them.
_INDEPENDENT = 1e-6
#: Newton's method starts near the boundary, so it needs few steps, and a few more for its margin.
_NEWTON_STEPS = 30
#: It has arrived within this share of its size, which a few roundings add up to.
_ROUNDING = 16 * EPSILON
#: Leaving a boundary starts this share of its size away: far above their rounding, and
#: too near to change the cost. If there is a way down, so many steps show it.
_NUDGE, _RELEASE_STEPS = 1e-10, 6
#: A smaller change in cost is rounding, which a square root at its edge raises to about √ε.
_SAME_COST = 1e-8
#: Bounds the changes of the active set. A fit seldom needs more than one for each boundary.
_MOST_CHANGES = 12


class _Contact(NamedTuple):
    """One row on one boundary."""

    boundary: Program
    #: Shape: (1, columns).
    row: Floats
    #: The parameter that is solved for, to stay on it.
    pivot: int
    #: How large the terms of the boundary's function are, which sets their rounding.
    size: float = 0.0
    #: The sign that the boundary's function keeps, whatever the rounding.
    side: float = 1.0
    #: How far to that side the fit stays, as a share of `size`. It is above zero
    #: where the boundary itself belongs to the other side, as at a step.
    margin: float = 0.0


def settle(passes: Passes, stalled: Solution, control: Control) -> Solution:
    """The solution, carried on along any boundary that stopped it.

    Running out of iterations counts as a stall, unless `control` sets the limit.
    """
    model = as_curve(passes.problem.model)
    ran_out = stalled.stop == Stop.ITERATION_LIMIT and control.max_iterations is None
    if not (stalled.stop == Stop.STALLED or ran_out) or not may_meet_boundary(model):
        return stalled
    solver, solution = _ActiveSet(passes), stalled
    active: list[_Contact] = []
    for _ in range(_MOST_CHANGES):
        if solution.stop == Stop.CONVERGED:
            released = solver.released(solution.params, active, control)
            if released is None:
                return solution
            start, active = released
        elif contact := solver.nearest_contact(solution.params, active):
            start, active = solution.params, [*active, contact]
        else:
            return solution
        further = solver.minimise(start, active, control.after(solution))
        if not passes.cost(further.params) <= passes.cost(solution.params) * (1 + _SAME_COST):
            break
        solution = solution.then(further)
        if solution.stop not in (Stop.CONVERGED, Stop.STALLED):
            return solution
    return solution._replace(stop=Stop.STALLED)


def pivots_at(problem: Problem, params: Floats) -> list[int]:
    """For each boundary that a formula is on at these params, the parameter that most moves it."""
    if not may_meet_boundary(as_curve(problem.model)):
        return []
    solver, active = _ActiveSet(Passes(problem, problem.data.rows)), list[_Contact]()
    while contact := solver.nearest_contact(params, active):
        active.append(contact)
    return [contact.pivot for contact in active]


def may_meet_boundary(model: CurveModel) -> bool:
    """A named curve's only boundaries are where a scale is zero, and it has degenerated."""
    return model.is_typed and bool(boundaries_of(model.formula))


def _nearest_rows(
    block: Block, model: CurveModel, params: Floats, reach: Floats
) -> list[tuple[float, Floats]]:
    """For each boundary, the row that is nearest to it, and how far the curve moves on the way.
    `reach` is how far each parameter goes to move the curve by 1."""
    x, nearest = model.shifted(block.x), []
    for boundary in boundaries_of(model.formula):
        found = evaluate(boundary, x, params, True)
        distances = np.abs(found[-1]) / np.linalg.norm(found[:-1] * reach[:, None], axis=0)
        distances = np.append(np.nan_to_num(distances, nan=math.inf, posinf=math.inf), math.inf)
        row = distances.argmin()
        nearest.append((float(distances[row]), x[row : row + 1].copy()))
    return nearest


def _nearer(
    a: list[tuple[float, Floats]], b: list[tuple[float, Floats]]
) -> list[tuple[float, Floats]]:
    return [min(pair, key=lambda found: found[0]) for pair in zip(a, b, strict=True)]


def _measure(contacts: list[_Contact], params: Floats) -> tuple[Floats, Floats]:
    """Each contact's function, and its gradient (contacts, params)."""
    found = np.array([evaluate(own.boundary, own.row, params, True)[:, 0] for own in contacts])
    return found[:, -1], found[:, :-1]


class _ActiveSet:
    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        self.model = as_curve(passes.problem.model)
        self.lower, self.upper = passes.problem.bounds()

    def nearest_contact(self, params: Floats, active: list[_Contact]) -> _Contact | None:
        """A further boundary that the params are on, or all but."""
        lengths = np.linalg.norm(self.passes.factor(params)[:, :-1], axis=0)
        is_free = (self.lower < params) & (params < self.upper) & (lengths > 0)
        reach = np.where(is_free, 1 / (lengths + TINY), 0.0)
        residual = math.sqrt(self.passes.cost(params))
        rows = self.passes.rows.reduce(_nearest_rows, _nearer, self.model, params, reach)
        found = zip(rows, boundaries_of(self.model.formula), strict=True)
        for (distance, row), boundary in sorted(found, key=lambda own: own[0][0]):
            if not distance <= _NEAR * residual:
                break
            contact = _Contact(boundary, row, 0)
            normals = _measure([*active, contact], params)[1]
            # A parameter that is zero at the boundary has the size of a step that would matter.
            size = np.abs(normals[-1]) @ (np.abs(params) + reach * residual)
            normals *= reach
            # What is left of its normal, once the active pivots have followed.
            pivots = [own.pivot for own in active]
            left = normals[-1] - normals[-1, pivots] @ _following(normals[:-1], pivots)
            if np.abs(left).max() > _INDEPENDENT * np.abs(normals[-1]).max():
                contact = _Contact(boundary, row, int(np.abs(left).argmax()), float(size))
                return self._best_side(params, active, contact)
        return None

    def _best_side(self, params: Floats, active: list[_Contact], contact: _Contact) -> _Contact:
        """The contact exactly on its boundary, unless the fit is better just to one side."""
        beside = [contact._replace(side=side, margin=EPSILON) for side in (1.0, -1.0)]
        costs = [
            self.passes.cost(self.projected(params, [*active, own])) for own in (contact, *beside)
        ]
        if costs[0] <= min(costs) * (1 + _SAME_COST):
            return contact
        return beside[int(np.argmin(costs[1:]))]

    def projected(self, params: Floats, active: list[_Contact]) -> Floats:
        """The params with the pivots moved onto the boundaries, by Newton's method. They are NaN if
        that fails, or leaves their bounds."""
        if not active:
            return params
        params, pivots = params.copy(), [own.pivot for own in active]
        sides = np.array([own.side for own in active])
        margins = np.array([own.margin for own in active])
        sizes = np.array([own.size for own in active])
        is_open = margins > 0
        values, normals = _measure(active, params)
        for _ in range(_NEWTON_STEPS):
            aims = sides * margins * sizes
            params[pivots] += _solved(normals[:, pivots], aims - values)
            values, normals = _measure(active, params)
            if not (np.abs(aims - values) <= _ROUNDING * sizes).all():
                continue
            is_on_side = np.where(is_open, sides * values > 0, sides * values >= 0)
            if is_on_side.all():
                is_within = (self.lower <= params) & (params <= self.upper)
                return params if is_within.all() else params * math.nan
            # Rounding has left it on the wrong side, so aim a little further in.
            margins = np.where(is_on_side, margins, 2 * margins + EPSILON)
        return params * math.nan

    def minimise(self, start: Floats, active: list[_Contact], control: Control) -> Solution:
        """Levenberg–Marquardt along the active boundaries."""
        pivots = [own.pivot for own in active]

        def reduced_factor(trial: Floats) -> Floats:
            params = self.projected(trial, active)
            factor = self.passes.factor(params).copy()
            if not active or not np.isfinite(factor).all():
                return factor
            # By the chain rule, each column gains those of the pivots that follow it.
            factor[:, :-1] -= factor[:, pivots] @ _following(_measure(active, params)[1], pivots)
            factor[:, pivots] = 0.0
            return triangle(factor)

        found = solve_by_passes(reduced_factor, start, self.lower, self.upper, control)
        return found._replace(params=self.projected(found.params, active))

    def released(
        self, params: Floats, active: list[_Contact], control: Control
    ) -> tuple[Floats, list[_Contact]] | None:
        """Better params off one of the boundaries, and those that stay active; or `None`."""
        brief, to_beat = Control(control.deadline, _RELEASE_STEPS), self.passes.cost(params)
        for place, contact in enumerate(active):
            if control.deadline.expired():
                break
            others = [*active[:place], *active[place + 1 :]]
            for side in (1.0, -1.0):
                start = self.projected(
                    params, [*others, contact._replace(side=side, margin=_NUDGE)]
                )
                found = self.minimise(start, others, brief).params
                if self.passes.cost(found) < to_beat * (1 - _SAME_COST):
                    return found, others
        return None


def _following(normals: Floats, pivots: list[int]) -> Floats:
    """Minus the change of each pivot with each parameter, along the boundaries."""
    return _solved(normals[:, pivots], normals)


def _solved(matrix: Floats, right: Floats) -> Floats:
    """NaN where the matrix is singular, so that the trial fails and the fit goes on."""
    try:
        return np.asarray(np.linalg.solve(matrix, right), np.float64)
    except np.linalg.LinAlgError:
        return right * math.nan

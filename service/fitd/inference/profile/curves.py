"""The objective of a curve under least squares: refitted in stacks, or by passes over a source."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.curves.landscape import solvable
from fitd.estimation.curves.passes import Passes
from fitd.estimation.lot import Lot
from fitd.formula.binding import Formula
from fitd.formula.derivatives import gradient
from fitd.formula.graph import Graph
from fitd.formula.program import Op, Program
from fitd.formula.quantity import Quantity
from fitd.inference.profile.departures import departure_sums, heights_from
from fitd.inference.profile.screen import SAMPLE_ROWS, is_near_parabola
from fitd.inference.profile.surface import Holds, SerialSurface, Squares, refit_control
from fitd.models.curves.model import CurveModel, as_curve
from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import INT, check_shapes, kernel, read, write
from fitd.runtime.threads import parallel_map, unlocked
from fitd.solvers.nonlinear.jacobian import LOWER, UPPER, Stack
from fitd.solvers.nonlinear.marquardt import WIDE_RADIUS
from fitd.solvers.nonlinear.stacked import minimise
from fitd.solvers.solution import Control

#: Each refit in a stack has its own copy of the rows. This many values of them take 16 MB.
_STACK_CELLS = 2**21
#: They are copied again for refits that failed, and once more to add a derived quantity's row.
_ROW_COPIES = 2


class CurveSurface(SerialSurface):
    """Fits of one formula to data sets of one size."""

    def __init__(self, lot: Lot) -> None:
        super().__init__(lot.first.control.deadline)
        self._lot, self._estimates = lot, lot.estimates
        self._formula = as_curve(lot.first.model).formula
        self._exponents = self._formula.exponents
        self._is_in_memory = lot.first.data.whole is not None

    @property
    def _stack(self) -> Stack:
        return self._lot.curves[0]

    def _rescaled(self, values: Floats, sign: int) -> Floats:
        """Params as the caller's parameters for a sign of 1, and the reverse for −1."""
        exponents = self._exponents
        return np.ldexp(values, np.multiply(sign, exponents)) if any(exponents) else values

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        steps, roots = self._rescaled(steps, -1), self._lot.unit_roots
        if self._is_in_memory and self._lot.first.data.rows.count <= STACK_ROWS:
            stack, params = self._lot.curves
            sums = unlocked(departure_sums, *stack[:-1], params, steps)
            return heights_from(sums, roots, lengths)
        heights = np.empty(lengths.shape)
        for k, estimate in enumerate(self._estimates):
            own, rows = slice(k, k + 1), estimate.problem.data.rows
            arguments = as_curve(estimate.problem.model), np.array([estimate.params]), steps[own]
            sample = rows.sample(SAMPLE_ROWS)
            sums = _block_sums(sample, *arguments) * (rows.count / len(sample.y))
            heights[own] = heights_from(sums, roots[own], lengths[own])
            if not is_near_parabola(heights[k], lengths[k]):
                sums = rows.reduce(_block_sums, np.add, *arguments)
                heights[own] = heights_from(sums, roots[own], lengths[own])
        return heights

    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares:
        problem, size = self._estimates[fit].problem, len(self._exponents)
        return Squares(
            Passes(problem, problem.data.rows).factor,
            self._estimates[fit].objective,
            np.arange(size),
            np.zeros(size),
            np.array(self._exponents),
            problem.bounds(),
        )

    def refit(
        self, holds: Holds, derived: Sequence[Quantity], tolerance: float
    ) -> tuple[Floats, Floats]:
        if not self._is_in_memory:
            return super().refit(holds, derived, tolerance)
        control, size = refit_control(self._deadline, tolerance), len(self._exponents)
        rows, columns = self._stack.x.shape[1:]
        most = max(1, _STACK_CELLS // (rows * (columns + 2)))
        if not derived and len(holds.fits) <= most:
            params, costs = self._refit(None, holds, control)
        else:
            params, costs = np.empty((len(holds.fits), size)), np.empty(len(holds.fits))
            parts = _parts(holds, derived, most)
            found = parallel_map(
                lambda part: self._refit(part[0], holds.take(part[1]), control), parts
            )
            for (_, chosen), own in zip(parts, found, strict=True):
                params[chosen], costs[chosen] = own
        self._deadline.check()
        return self._rescaled(params, 1), costs - self._minima[holds.fits]

    @functools.cached_property
    def _minima(self) -> Floats:
        return np.array([estimate.objective for estimate in self._estimates])

    @functools.cached_property
    def _is_solved(self) -> Flags:
        """Marks the linear parameters that have no bound."""
        return solvable(self._formula, self._stack, False)

    def _refit(
        self, quantity: Quantity | None, holds: Holds, control: Control
    ) -> tuple[Floats, Floats]:
        self._deadline.check()
        rows, columns = self._stack.x.shape[1:]
        copies = _ROW_COPIES + (quantity is not None)
        with claims.holding(8 * copies * len(holds.fits) * rows * (columns + 2)):
            return self._minimise_held(quantity, holds, control)

    def _minimise_held(
        self, quantity: Quantity | None, holds: Holds, control: Control
    ) -> tuple[Floats, Floats]:
        starts, solved = self._rescaled(holds.starts, -1), self._is_solved
        stack = self._stack.take(holds.fits)
        if quantity is None:
            _hold(stack.constraints, holds.quantities, holds.targets, np.array(self._exponents))
        else:
            program, linear = _with_holding_row(self._formula, quantity)
            stack = _with_further_row(stack._replace(program=program), holds)
            solved = solved & linear
        found = minimise(stack, starts, solved, control, WIDE_RADIUS, best_only=True)
        failed = np.isinf(found.cost).nonzero()[0]
        if len(failed) and solved.any():
            # Solving for the linear parameters gives up where they cancel, as they do on the way to
            # an open end; and a start that looks ahead may overflow.
            again = minimise(
                stack.take(failed), starts[failed, -1:], solved & False, control, WIDE_RADIUS, True
            )
            found = found.replacing(failed, again)
        return found.params[:, 0], found.cost[:, 0]


@kernel(write(3), read(1, INT), read(1), read(1, INT), brief=True)
def _hold(constraints: Floats, parameters: Ints, targets: Floats, exponents: Ints) -> None:
    """Fix one parameter of each refit at its target, which is in the caller's units."""
    check_shapes(len(constraints) == len(parameters) == len(targets))
    for refit, k in enumerate(parameters):
        held = math.ldexp(targets[refit], -exponents[k])
        constraints[refit, LOWER, k] = constraints[refit, UPPER, k] = held


def _parts(
    holds: Holds, derived: Sequence[Quantity], most: int
) -> list[tuple[Quantity | None, Ints]]:
    """The refits' indexes, in stacks of at most so many. The parameters share one program, and each
    derived quantity has its own."""
    programs = np.maximum(holds.quantities - holds.starts.shape[2], -1)
    return [
        (derived[program] if program >= 0 else None, alike[first : first + most])
        for program in set(programs.tolist())
        for alike in [np.flatnonzero(programs == program)]
        for first in range(0, len(alike), most)
    ]


def _block_sums(block: Block, model: CurveModel, params: Floats, steps: Floats) -> Floats:
    x, units = np.ascontiguousarray(model.shifted(block.x)), np.array([[model.y_scale, 0.0]])
    rows = x[None], block.y[None], block.weights[None]
    return departure_sums(model.formula.program, *rows, units, params, steps)


@functools.lru_cache(256)
def _with_holding_row(formula: Formula, quantity: Quantity) -> tuple[Program, Flags]:
    """The program of where(s > 0, s · quantity, curve), for a further column s; and the parameters
    in which it is linear."""
    columns, size = len(formula.columns), len(formula.names)
    graph, stiffness = Graph(columns + 1, size), columns
    params = range(columns + 1, graph.inputs)
    curve = graph.include(formula.graph, formula.result, [*range(columns), *params])
    values = [
        graph.times(2.0**e, vertex) for e, vertex in zip(formula.exponents, params, strict=True)
    ]
    held = graph.apply(Op.MULTIPLY, stiffness, quantity.add_to(graph, values))
    result = graph.apply(Op.WHERE, graph.apply(Op.IS_POSITIVE, stiffness), held, curve)
    linear = np.zeros(size, bool)
    for k in np.flatnonzero(formula.linear):
        linear[k] = graph.is_affine(result, {params[j] for j in (*np.flatnonzero(linear), k)})
    outputs = [*gradient(graph, result), result]
    return graph.program(outputs, np.flatnonzero(linear).tolist()), linear


def _with_further_row(stack: Stack, holds: Holds) -> Stack:
    """The stack for `_with_holding_row`, whose last row is stiffness · (target − quantity)."""
    refits, rows, columns = stack.x.shape
    stiffness = holds.stiffness / stack.units[:, 0]
    x = np.zeros((refits, rows + 1, columns + 1))
    x[:, :rows, :columns], x[:, rows, :columns] = stack.x, stack.x[:, 0]
    x[:, rows, columns] = stiffness
    y = np.column_stack([stack.y, stiffness * holds.targets])
    return stack._replace(x=x, y=y, weights=np.column_stack([stack.weights, np.ones(refits)]))

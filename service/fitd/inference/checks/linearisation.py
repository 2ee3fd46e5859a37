"""From estimates and some of their rows to the `Residuals` that the checks look at."""

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.curves.stacks import stack_of
from fitd.estimation.lot import Lot, all_rows
from fitd.formula.program import CHUNK, EVERYTHING, Program, load, new_registers, run
from fitd.inference.checks.measures import Residuals
from fitd.models.curves.model import CurveModel
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.problem.frame import frame_for
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import kernel, read
from fitd.solvers.nonlinear.jacobian import STACK, Y_SCALE, Stack, check_stack

#: The checks cost rows · terms². With more than this, and more terms than this, they are first
#: made without the Jacobian, which then changes little but the leverages.
_CHEAP_WORK, _FEW_TERMS = 50_000, 8


def is_wide(estimate: Estimate, rows: int) -> bool:
    """Whether projecting the Jacobian out of this many rows would cost as much as a fit."""
    terms = len(estimate.values)
    return terms > _FEW_TERMS and rows * terms * terms > _CHEAP_WORK


def stacked_residuals(lot: Lot) -> Residuals:
    """On all the rows of small fits that have nothing fixed, with the Jacobian."""
    if isinstance(lot.first.model, CurveModel):
        return _of_curves(lot.first, *lot.curves)
    parts = [_linearise(estimate, all_rows(estimate), True) for estimate in lot.estimates]
    return _residuals(lot.first, *map(_stack, zip(*parts, strict=True)))


def residuals_of(estimate: Estimate, block: Block, with_jacobian: bool) -> Residuals:
    """Of any one fit, on these rows.

    Without the Jacobian, the terms are a constant and the fitted values. That also suits a
    penalty, whose shrinkage they take up.
    """
    problem = estimate.problem
    if isinstance(problem.model, CurveModel) and with_jacobian:
        found = _of_curves(problem, stack_of([problem], [block]), np.array([estimate.params]))
    else:
        found = _residuals(problem, *map(_stack, zip(_linearise(estimate, block, with_jacobian))))
    if not with_jacobian:
        spent = estimate.information.effective_parameters * len(block.y) / problem.data.rows.count
        return found._replace(spent=spent)
    if problem.spec.fixed_count and (frame := frame_for(problem)):
        # One on a bound stays in: what it would mend is the matter of `at_bound`.
        free = frame.directions[:, frame.movable].T @ found.columns[0, :-1]
        return found._replace(columns=np.vstack([free, found.columns[0, -1]])[None])
    return found


def _residuals(
    first: Problem, x: Floats, fitted: Floats, weights: Floats, columns: Floats
) -> Residuals:
    are_counts = isinstance(first.spec.loss, Likelihood)
    return Residuals(x, fitted, weights, columns, first.control.deadline, 0.0, are_counts)


def _stack(arrays: tuple[Floats, ...]) -> Floats:
    return np.array(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0][None])


def _of_curves(first: Problem, stack: Stack, params: Floats) -> Residuals:
    fitted, columns = _linearise_curves(*stack[:-1], params)
    return _residuals(first, stack.x, fitted, stack.weights, columns)


def _linearise(estimate: Estimate, block: Block, with_jacobian: bool) -> tuple[Floats, ...]:
    """The arrays of `Residuals`, for one fit."""
    model, params = estimate.problem.model, estimate.params
    residuals = model.residuals(block, params)
    fitted = block.y * estimate.problem.data.y_scale - residuals
    if with_jacobian:
        columns = model.design(Block(block.x, residuals, block.weights), params)
    else:
        columns = np.array([np.ones(len(fitted)), fitted, residuals]) * np.sqrt(block.weights)
    return block.x, fitted, block.weights, columns


@kernel(*STACK, read(2))
def _linearise_curves(
    program: Program, x: Floats, y: Floats, weights: Floats, units: Floats, params: Floats
) -> tuple[Floats, Floats]:
    """The `fitted` and the `columns` of a stack of curves."""
    (fits, terms), rows = params.shape, y.shape[1]
    check_stack(program, x, y, weights, units, fits, terms)
    fitted, columns = np.empty((fits, rows)), np.empty((fits, terms + 1, rows))
    registers, scales = new_registers(program, x.shape[2], rows), np.empty(min(rows, CHUNK))
    value = registers[program.outputs[terms]]
    for fit in range(fits):
        y_scale = units[fit, Y_SCALE]
        for first in range(0, rows, CHUNK):
            count = min(CHUNK, rows - first)
            load(registers, x[fit, first : first + count], params[fit])
            run(program.code, registers, count, EVERYTHING)
            for i in range(count):
                scales[i] = np.sqrt(weights[fit, first + i]) * y_scale
                fitted[fit, first + i] = value[i] * y_scale
                columns[fit, terms, first + i] = (y[fit, first + i] - value[i]) * scales[i]
            for k in range(terms):
                derivative, column = registers[program.outputs[k]], columns[fit, k, first:]
                for i in range(count):
                    column[i] = derivative[i] * scales[i]
    return fitted, columns

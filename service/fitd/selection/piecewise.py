"""Cross-validation of a linear model in the 1-norm, by quantiles and in the ∞-norm."""

import math

import numpy as np

from fitd.estimation import methods
from fitd.estimation.linear.inner import least_squares_start
from fitd.estimation.piecewise import LinearProgramming
from fitd.models.linear.model import as_linear
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.problem.information import invert_free
from fitd.runtime.arrays import Floats
from fitd.selection.folds import Folds
from fitd.selection.grids import Scorer
from fitd.selection.paths import fold_factors
from fitd.selection.refits import fold_scorer
from fitd.solvers.solution import Solution


def piecewise_scorer(problem: Problem, sizes: Floats) -> Scorer:
    """A model that cannot be judged scores infinity."""
    if problem.spec.is_penalised or _folds_determine_the_fit(problem):
        return fold_scorer(problem, sizes, _Minima().find)
    return lambda strengths: np.full(len(strengths), math.inf)


class _Minima:
    """Each fold's minima, by λ.

    They are often not unique, and a solver stays near its start. So a start from all the rows would
    already fit those that are left out. Instead each fold sets out from its own least squares, and
    after that from its own minimum at the nearest λ.
    """

    def __init__(self) -> None:
        self._designs: dict[int, Floats] = {}
        self._params: dict[int, dict[float, Floats]] = {}
        self._frames: dict[float, Frame] = {}

    def find(self, trial: Problem, fold: int) -> Solution:
        solver = methods.automatic_solver(trial)
        assert isinstance(solver, LinearProgramming)
        strength = (trial.spec.penalty and trial.spec.penalty.strength) or 0.0
        known = self._params.setdefault(fold, {})
        if known and trial.free_parameters:
            if strength not in self._frames:
                self._frames[strength] = Frame.build(trial.model, trial.constraints)
            nearest = min(known, key=lambda other: max(other / strength, strength / other))
            frame, design = self._frames[strength], self._designs[fold]
            found, _ = solver.minimise_from(known[nearest], trial, frame, design)
        else:
            start = least_squares_start(trial)
            self._designs[fold] = start.information.design
            found, _ = solver.minimise(start)
        known[strength] = found.params
        return found


def _folds_determine_the_fit(problem: Problem) -> bool:
    """Whether the rows outside each fold pin down all that the whole data do, with no penalty.

    Where they do not, they say nothing of where the curve passes the rows that are left out.
    """
    model, rows = as_linear(problem.model), problem.data.rows
    frame, origin = Frame.build(model, problem.constraints), model.origin()
    fixed = dict.fromkeys(frame.pinned[~frame.movable].tolist(), 0.0)

    def rank(factor: Floats) -> int:
        return int(invert_free(problem, frame, factor, origin, fixed).root.shape[1])

    whole = rank(model.factor_at_origin(rows))
    return all(rank(own) >= whole for own in fold_factors(problem, rows, Folds.of(problem)))

"""Cross-validation of a polynomial by folds, each reduced once and then solved for every λ."""

import math
import operator

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.fitting import robust
from fitd.fitting.constraints import objective_root
from fitd.fitting.frame import Frame
from fitd.fitting.linear import fit as linear
from fitd.fitting.linear.least_squares import is_well_conditioned, origin_factor, polynomial_of
from fitd.fitting.linear.reweighted import LinearSteps
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.norms import minimise_norm
from fitd.fitting.precision import invert_free
from fitd.fitting.selection.folds import Folds
from fitd.fitting.selection.grids import Scorer, Scores, best_of, scored, search_path
from fitd.fitting.selection.refits import fold_scorer, trial
from fitd.fitting.task import Task
from fitd.runtime.arrays import Floats
from fitd.runtime.threads import parallel_map
from fitd.solvers.linalg import factors
from fitd.solvers.linear.coordinate_descent import follow_path
from fitd.solvers.solution import Solution

#: With this many terms, the solves outweigh the Python between them, so threads can share them.
_WORTH_SHARING = 30
#: How far a path of λ may fall: until the lasso's pull is lost in the rounding of the data's.
_LASSO_DECADES = 15


def _fold_grams(block: Block, folds: Folds, columns: factors.Columns) -> Floats:
    return np.array([factors.gram(part, columns) for part in folds.split(block)])


def _fold_triangles(block: Block, folds: Folds, columns: factors.Columns) -> Floats:
    """Each block's factor without each fold."""
    own = [factors.block_factor(part, columns) for part in folds.split(block)]
    found = np.zeros((len(own), min(len(block.y), own[0].shape[1]), own[0].shape[1]))
    for k, factor in enumerate(found):
        others = factors.triangle(np.vstack(own[:k] + own[k + 1 :]))
        factor[: len(others)] = others
    return found


def _fold_factors(task: Task, rows: Rows, folds: Folds) -> list[Floats]:
    """For each fold, the factor of the other rows."""
    columns = polynomial_of(task).columns_at_origin
    if rows.count > 2 * len(task.model.names):
        grams = rows.reduce(_fold_grams, operator.add, folds, columns)
        found = [factors.cholesky(rest) for rest in grams.sum(axis=0) - grams]
        if all(is_well_conditioned(task, factor) for factor in found):
            return found
    return list(rows.reduce(_fold_triangles, factors.merge_factors, folds, columns))


class Paths:
    """Least squares within bounds and under a penalty. `rows` are the task's, or reweighted."""

    def __init__(self, task: Task, sizes: Floats, rows: Rows) -> None:
        self.task, self.sizes, self.folds = task, sizes, Folds.of(task)
        model = polynomial_of(task)
        self.frame = Frame.build(model, trial(task, 0.0, sizes).constraints, sizes > 0)
        self.origin = model.scaled(model.origin())
        self.problems = [
            self.frame.reduce(factor, self.origin)
            for factor in _fold_factors(task, rows, self.folds)
        ]
        _, _, lower, upper, _, _ = self.problems[0]
        self.starts = [np.clip(0.0, lower, upper)] * self.folds.number

    def _by_coordinate(self, values: Floats) -> Floats:
        return self.frame.origin(values)[self.frame.movable]

    def _follow(self, penalties: Floats) -> Floats:
        def one(k: int) -> Floats:
            return follow_path(self.problems[k], penalties, self.starts[k], self.task.control)

        share = parallel_map if len(self.sizes) >= _WORTH_SHARING else map
        paths = np.array(list(share(one, range(self.folds.number))))
        self.starts = list(paths[:, -1])
        return paths

    def score(self, strengths: Floats) -> Floats:
        frame, first = self.frame, float(strengths[0])
        constraints = trial(self.task, first * self.folds.share, self.sizes).constraints
        _, _, ridge, lasso = map(self._by_coordinate, constraints or frame.constraints)
        paths = self._follow(np.multiply.outer(strengths / (first or 1.0), [lasso, ridge**2]))
        fixed = frame.expand(np.zeros(len(lasso))) - frame.origin(self.origin)
        changes = paths @ frame.directions[:, frame.movable].T + frame.directions @ fixed
        return self.folds.scores(self.task, polynomial_of(self.task).columns_at_origin, changes)

    def largest(self) -> float:
        """The λ at which the lasso holds every coefficient at zero."""
        spec, sizes = self.task.spec, self._by_coordinate(self.sizes)
        nulls = self._follow(np.array([[1e100 * (sizes > 0), 0 * sizes]]))[:, 0]
        pull = sum(
            (problem.target - problem.design @ null) @ problem.design
            for problem, null in zip(self.problems, nulls, strict=True)
        )
        root = objective_root(spec, self.task.data)
        steepest = float((2 * np.abs(pull) / (sizes / root))[sizes > 0].max(initial=0.0))
        ratio = spec.penalty.l1_ratio if spec.penalty else 1.0
        return steepest * root / ratio / (self.folds.number - 1) or 1.0


def lasso_scores(task: Task, sizes: Floats, given: float | None) -> Scores:
    """Of the given λ, or along the path. A robust fit's weights are held at those of the fit with
    the λ that is best so far, which starts from the largest."""
    strength = given or 1e300
    # A ridge weighs the coefficients' squares, so it lets go of them over twice the decades.
    is_lasso = task.spec.penalty and task.spec.penalty.l1_ratio == 1
    decades = _LASSO_DECADES if is_lasso else 2 * _LASSO_DECADES
    for _ in range(3):
        rows = task.data.rows
        if task.spec.loss.is_robust:
            rows = robust.weighted_rows(task, linear.fit_polynomial(trial(task, strength, sizes)))
        paths = Paths(task, sizes, rows)
        if given:
            return scored(paths.score, np.array([given]))
        scores = search_path(paths.score, paths.largest(), decades)
        before, strength = strength, best_of(scores)
        if rows is task.data.rows or before / 2 < strength < before * 2:
            break
    return scores


def _folds_determine_the_fit(task: Task, folds: Folds) -> bool:
    """Whether the rows outside each fold pin down all that the whole data do, with no penalty.

    Where they do not, they say nothing of where the curve passes the rows that are left out.
    """
    model = polynomial_of(task)
    frame, origin = Frame.build(model, task.constraints), model.origin()
    fixed = dict.fromkeys(frame.pinned[~frame.movable].tolist(), 0.0)

    def rank(factor: Floats) -> int:
        return int(invert_free(task, frame, factor, origin, fixed).root.shape[1])

    whole = rank(origin_factor(task, model))
    return all(rank(factor) >= whole for factor in _fold_factors(task, task.data.rows, folds))


def piecewise_scorer(task: Task, sizes: Floats) -> Scorer:
    """For the 1-norm, quantiles and the ∞-norm. A model that cannot be judged scores infinity.

    Their minima are often not unique, and a solver stays near its start. So each fold starts from
    its own least squares: a start from all the rows would already fit those that are left out.
    """
    if task.spec.is_penalised or _folds_determine_the_fit(trial(task, 0.0, sizes), Folds.of(task)):
        return fold_scorer(task, sizes, _piecewise_minimum)
    return lambda strengths: np.full(len(strengths), math.inf)


def _piecewise_minimum(task: Task) -> Solution:
    size, steps = len(task.model.names), LinearSteps(task)
    solver = methods_for(formulate(task.spec, size), "auto", size)[0].solver
    assert solver is not None
    return minimise_norm(task, steps.least_squares(), solver)[0]

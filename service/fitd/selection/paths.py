"""Cross-validation of a linear model by folds, each reduced once and then solved for every λ."""

import operator
from collections.abc import Iterable

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.estimation import m_estimates, methods
from fitd.models.factoring import is_well_conditioned
from fitd.models.linear.model import as_linear
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import Floats
from fitd.runtime.threads import parallel_map
from fitd.selection.folds import Folds
from fitd.selection.grids import Scores, best_of, scored, search_path
from fitd.selection.refits import trial
from fitd.solvers.linalg import factors
from fitd.solvers.linear.coordinate_descent import Path

#: With this many terms, the solves outweigh the Python between them, so threads can share them.
_WORTH_SHARING = 30
#: A λ, and a scaled lasso weight, that hold every coefficient at zero.
_OVERWHELMING_STRENGTH, _OVERWHELMING_LASSO = 1e300, 1e100
#: How often a robust fit's weights are found anew while λ is sought.
_REWEIGHTINGS = 3
#: How far a path of λ may fall: until the lasso's slope is lost in the rounding of the data's.
_LASSO_DECADES = 15
#: The same with fewer rows than terms. The fit then passes through the rows long before, and the
#: penalty alone decides among such fits. Further down it would be rounding that decided.
_WIDE_DECADES = 6


def _fold_grams(block: Block, folds: Folds, columns: factors.Columns) -> Floats:
    return np.array([factors.gram(part, columns) for part in folds.split(block)])


def _fold_rows(block: Block, folds: Folds, columns: factors.Columns) -> list[Floats]:
    return [_shortened(columns(part).T) for part in folds.split(block)]


def _merge_fold_rows(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [_shortened(np.concatenate(both)) for both in zip(first, second, strict=True)]


def _shortened(rows: Floats) -> Floats:
    """Their factor, if that has fewer rows."""
    return factors.triangle(rows) if len(rows) > rows.shape[1] else rows


def fold_factors(problem: Problem, rows: Rows, folds: Folds) -> Iterable[Floats]:
    """For each fold, the factor of the other rows; or those rows themselves, if they are few."""
    model = as_linear(problem.model)
    if rows.count > 2 * len(model.names):
        grams = rows.reduce(_fold_grams, operator.add, folds, model.columns_at_origin)
        found = [factors.cholesky(rest) for rest in grams.sum(axis=0) - grams]
        if all(is_well_conditioned(model, rows.count, factor) for factor in found):
            return found
    own = rows.reduce(_fold_rows, _merge_fold_rows, folds, model.columns_at_origin)
    return (_shortened(np.concatenate(own[:k] + own[k + 1 :])) for k in range(len(own)))


class Paths:
    """Each fold's least squares, within bounds and under a penalty, as λ falls.

    `rows` are the problem's, or reweighted. Each solve starts from the one before.
    """

    def __init__(self, problem: Problem, sizes: Floats, rows: Rows) -> None:
        self.problem, self.sizes, self.folds = problem, sizes, Folds.of(problem)
        self.model = model = as_linear(problem.model)
        self.frame = Frame.build(model, trial(problem, 0.0, sizes).constraints, sizes > 0)
        self.origin = model.scaled(model.origin())
        self.paths = [
            Path(self.frame.reduce(factor, self.origin))
            for factor in fold_factors(problem, rows, self.folds)
        ]

    def score(self, strengths: Floats) -> Floats:
        """A `Scorer`."""
        frame, first = self.frame, float(strengths[0])
        constraints = trial(self.problem, first * self.folds.share, self.sizes).constraints
        constraints = constraints or frame.constraints
        ridge, lasso = (
            self._by_coordinate(constraints.ridge),
            self._by_coordinate(constraints.lasso),
        )
        paths = self._follow(np.multiply.outer(strengths / (first or 1.0), [lasso, ridge**2]))
        coordinates = np.tile(frame.lower, (*paths.shape[:2], 1))
        coordinates[..., frame.movable] = paths
        changes = frame.step(coordinates - frame.origin(self.origin))
        return self.folds.scores(self.problem, self.model.columns_at_origin, changes)

    def largest_strength(self) -> float:
        """The λ at which the lasso holds every coefficient at zero: the steepest slope there."""
        spec, sizes = self.problem.spec, self._by_coordinate(self.sizes)
        self._follow(np.array([[_OVERWHELMING_LASSO * (sizes > 0), 0 * sizes]]))
        # Each row is in all the folds' systems but one.
        half_gradient = sum(path.correlations() for path in self.paths)
        root_unit = spec.loss.root_unit(self.problem.data)
        slopes = 2 * np.abs(half_gradient) / (sizes / root_unit)
        steepest = float(slopes[sizes > 0].max(initial=0.0))
        return steepest * root_unit / (spec.l1_ratio or 1.0) / (self.folds.number - 1) or 1.0

    def _by_coordinate(self, values: Floats) -> Floats:
        return self.frame.origin(values)[self.frame.movable]

    def _follow(self, penalties: Floats) -> Floats:
        """The coordinates (folds, penalties, coordinates), for each [lasso, ridge²]."""

        def follow(path: Path) -> Floats:
            return path.follow(penalties, self.problem.control)

        each = parallel_map if len(self.sizes) >= _WORTH_SHARING else map
        return np.array(list(each(follow, self.paths)))


def lasso_scores(problem: Problem, sizes: Floats, given: float | None) -> Scores:
    """Of the given λ, or along the path. The weights of IRLS are held at those of the fit with
    the λ that is best so far, which starts from the largest."""
    loss, strength = problem.spec.loss, given or _OVERWHELMING_STRENGTH
    is_reweighted = isinstance(loss, MEstimator) or noise_model(loss, problem.data) is not None
    # A ridge weighs the coefficients' squares, so it lets go of them over twice the decades.
    decades = _LASSO_DECADES if problem.spec.l1_ratio == 1 else 2 * _LASSO_DECADES
    if problem.data.rows.count < len(sizes):
        decades = _WIDE_DECADES
    for _ in range(_REWEIGHTINGS if is_reweighted else 1):
        rows = problem.data.rows
        if is_reweighted:
            rows = m_estimates.weighted_rows(methods.solve(trial(problem, strength, sizes)))
        paths = Paths(problem, sizes, rows)
        if given:
            return scored(paths.score, np.array([given]))
        scores = search_path(paths.score, paths.largest_strength(), decades)
        before, strength = strength, best_of(scores)
        if before / 2 < strength < before * 2:
            break
    return scores

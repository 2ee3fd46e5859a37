"""The objective where the noise depends on the curve: the deviance of counts, or χ² with errors
in x. Weights that only follow the fit are held, and so need nothing of this."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, HeldRows, Rows
from fitd.estimation.curves.passes import measure_block
from fitd.estimation.curves.scoring import score
from fitd.estimation.edge import is_held_by_edge
from fitd.formula.quantity import Quantity
from fitd.inference.checks.projection import dot, extend
from fitd.inference.profile.screen import FAIR_SAMPLE, SAMPLE_ROWS, is_near_parabola
from fitd.inference.profile.surface import Edge, SerialSurface, Squares
from fitd.models.curves.model import CurveModel
from fitd.models.model import Model, linearised
from fitd.objectives.counts import CountingNoise
from fitd.objectives.noise import NoiseModel
from fitd.problem.estimate import Estimate
from fitd.problem.noise import minimised_noise
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import FLOAT, check_shapes, kernel, read
from fitd.solvers.linalg.factors import merge_factors, squared, triangle
from fitd.solvers.nonlinear.marquardt import with_cost

#: A refit comes back to the best of its few starts, and to its end. So this many factors are kept.
_KEPT_FACTORS = 8
#: Each change has a factor of its own and takes a pass, so changes are taken a few at a time: up to
#: so many values of their factors, and so many rows, in all.
_CELLS_AT_ONCE = 2**14


class NoiseSurface(SerialSurface):
    def __init__(self, estimates: Sequence[Estimate]) -> None:
        super().__init__(estimates[0].problem.control.deadline)
        self._objectives = list(map(_Objective, estimates))

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        parts = zip(self._objectives, steps, lengths, strict=True)
        return np.array([own.heights(*arrays) for own, *arrays in parts])

    def squares(self, fit: int, derived: Sequence[Quantity]) -> Squares:
        own = self._objectives[fit]
        problem, values = own.estimate.problem, np.array(own.estimate.values)
        exponents = np.array(problem.model.exponents)
        bounds = problem.bounds() - np.ldexp(values, -exponents)
        edge = Edge(own.touches_edge, lambda margin: _Objective(own.estimate, margin).factor)
        parameters = np.arange(len(values))
        return Squares(own.factor, own.minimum, parameters, values, exponents, bounds, edge)


class _Objective:
    """One fit's loss, as a function of the changes in its scaled parameters."""

    def __init__(self, estimate: Estimate, margin: float | None = None) -> None:
        problem, noise = estimate.problem, minimised_noise(estimate.problem)
        assert noise is not None and problem.data.original is not None
        self.estimate, self.model = estimate, problem.model
        self.noise = noise if margin is None else noise.softened(margin)
        self.rows = noise.observed_rows(problem.data.original)
        transform = self.model.transform  # A curve's is the identity.
        self.directions = np.linalg.inv(transform) if self.model.is_linear else transform
        self._recent: dict[bytes, Floats] = {}

    @functools.cached_property
    def minimum(self) -> float:
        return self._measure(self.rows, np.zeros((1, len(self.directions))))[1].item()

    def factor(self, change: Floats) -> Floats:
        key = change.tobytes()
        if key not in self._recent:
            if len(self._recent) == _KEPT_FACTORS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._scoring_factor(change)
        return self._recent[key]

    def _scoring_factor(self, change: Floats) -> Floats:
        """That of the working rows, but with the loss as the square of its last column's length.
        So Levenberg–Marquardt takes the steps of Fisher's scoring, and judges them by the loss."""
        factors, losses = self._measure(self.rows, change[None])
        return with_cost(factors[0], losses.item())

    def touches_edge(self, change: Floats) -> bool:
        params = self.model.moved(self.estimate.params, self.directions @ change)
        return self.rows.reduce(_touches_edge, operator.or_, self.noise, self.model, params)

    def heights(self, steps: Floats, lengths: Floats) -> Floats:
        """As a `Surface`'s, for this fit."""
        if self.model.values_lose_curve(self.estimate.values):
            return lengths  # A step in those values would be mostly rounding.
        if is_held_by_edge(self.estimate):
            return np.full(len(lengths), math.nan)
        changes = np.ldexp(steps, np.negative(self.model.exponents))
        if self.rows.count > STACK_ROWS:
            expected = self._expected_heights(changes, lengths)
            if is_near_parabola(expected, lengths):
                return expected
        heights = np.sqrt(self._losses_across(self.rows, changes) - self.minimum)
        # On few counts even the profile covers a little less than it should, so none is given up.
        return heights if is_near_parabola(heights, lengths) else np.full(len(lengths), math.nan)

    def _expected_heights(self, changes: Floats, lengths: Floats) -> Floats:
        """From a sample whose readings are put on the curve. Their noise would not cancel in a
        sample, and in so many rows it bends the objective little."""
        sample, problem = self.rows.sample(SAMPLE_ROWS), self.estimate.problem
        x = sample.x[:, : len(problem.data.names)]
        exact = sample._replace(y=self.model.at(x, self.estimate.params))
        rows = HeldRows([exact], len(x), problem.control.deadline)
        factors, least = self._measure(rows, np.zeros((1, changes.shape[1])))
        rises = self._losses_across(rows, changes) - least
        return _scaled_heights(factors[0], changes, lengths, rises, rows.count / self.rows.count)

    def _losses_across(self, rows: Rows, changes: Floats) -> Floats:
        """The loss after each change, less what one step at right angles to it would gain. It is
        NaN once the time is up."""
        (count, size), deadline = changes.shape, self.estimate.problem.control.deadline
        at_once = max(_CELLS_AT_ONCE // max(size**2, rows.count), 1)
        losses = np.full(count, math.nan)
        for first in range(0, count, at_once):
            if not deadline.expired():
                part = slice(first, first + at_once)
                losses[part] = self._some_losses_across(rows, changes[part])
        return losses

    def _some_losses_across(self, rows: Rows, changes: Floats) -> Floats:
        factors, losses = self._measure(rows, changes)
        information = self.estimate.information
        # The directions in which the fit's own parabola is a unit sphere, and the changes in those.
        basis = self.model.transform @ information.unit_root
        moves = changes @ self.directions.T @ information.design.T
        along = moves @ (information.design @ information.unit_root)
        return losses - _gains_across(factors, basis, along)

    def _measure(self, rows: Rows, changes: Floats) -> tuple[Floats, Floats]:
        """The square factor of the working rows after each change, and the loss."""
        arguments = self.noise, self.model, self.estimate.params, changes, self.directions
        return rows.reduce(_of_block, _merge, *arguments)


def _of_block(
    block: Block,
    noise: NoiseModel,
    model: Model,
    origin: Floats,
    changes: Floats,
    directions: Floats,
) -> tuple[Floats, Floats]:
    if isinstance(noise, CountingNoise) and isinstance(model, CurveModel):
        found = score(block, noise, model, origin + changes)
        return found.factors, found.losses
    factors, losses = [], []
    for change in changes:
        params = model.moved(origin, directions @ change)
        located = noise.locate(block, model, params)
        factors.append(_factor(noise.working(located), model, params, directions))
        losses.append(noise.loss(located))
    return np.array(factors), np.array(losses)


def _factor(block: Block, model: Model, params: Floats, directions: Floats) -> Floats:
    """That of [Jacobian | residual], for changes in the scaled parameters. Those are a curve's own
    params, so its kernel serves."""
    if isinstance(model, CurveModel):
        return measure_block(block, model, params, np.array([[model.y_scale, 0.0]]))[0]
    columns = linearised(block, model, params)
    columns[:-1] = directions.T @ columns[:-1]
    return squared(triangle(columns.T))


@kernel(read(2), read(2), read(1), read(1), FLOAT, brief=True)
def _scaled_heights(
    factor: Floats, changes: Floats, lengths: Floats, rises: Floats, share: float
) -> Floats:
    """The `lengths`, each bent as the `rises` of this share of the rows are beside the parabola of
    their own factor. NaN where the sample is not fair."""
    count, size = changes.shape
    check_shapes(len(lengths) == len(rises) == count and factor.shape[1] > size)
    heights = np.zeros(count)
    for k in range(count):
        parabola = 0.0
        for row in factor:
            parabola += dot(changes[k], row) ** 2
        is_fair = 1 / FAIR_SAMPLE < parabola / share / lengths[k] ** 2 < FAIR_SAMPLE
        if lengths[k] > 0:
            heights[k] = lengths[k] * np.sqrt(rises[k] / parabola) if is_fair else math.nan
    return heights


@kernel(read(3), read(2), read(2), brief=True)
def _gains_across(factors: Floats, basis: Floats, along: Floats) -> Floats:
    """What least squares on each factor gains, by steps basis @ v with v at right angles to that
    factor's `along`. It is NaN where either is not finite."""
    (count, rank), size = along.shape, len(basis)
    check_shapes(factors.shape == (count, size + 1, size + 1) and basis.shape[1] == rank)
    gains, moves = np.zeros(count), np.empty((rank + 1, size + 1))
    for k in range(count):
        factor, own, pivot, found = factors[k], along[k], 0, int(np.int64(0))
        for j in range(rank):
            pivot = j if abs(own[j]) > abs(own[pivot]) else pivot
        for j in range(rank):
            # The largest entry of `along` makes up for each of the others.
            share = own[j] / own[pivot] if own[pivot] else 0.0
            for i in range(size + 1):
                moves[found, i] = 0.0
                for m in range(size):
                    moves[found, i] += factor[i, m] * (basis[m, j] - share * basis[m, pivot])
                gains[k] += 0 * moves[found, i]
            found = found if j == pivot else extend(moves, found)
        for i in range(size + 1):
            moves[found, i] = factor[i, size]
        for j in range(found):
            gains[k] += dot(moves[j], moves[found]) ** 2
    return gains


def _touches_edge(block: Block, noise: NoiseModel, model: Model, params: Floats) -> bool:
    return bool(noise.at_edge(noise.locate(block, model, params)).any())


def _merge(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return merge_factors(a[0], b[0]), a[1] + b[1]

"""The covariance of a least-squares fit whose noise is AR(1): correlated by ρ from row to row.

With Q = √w J K, whose columns are orthonormal, and Σᵢⱼ = ρ^|i − j|, it is σ² K (QᵀΣQ) Kᵀ. Σ is
never built. Two passes go along x: the first finds ρ, and the second QᵀΣQ.
"""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.rows import Block, HeldRows, Rows
from fitd.models.model import Model
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError, listed
from fitd.runtime.jit import FLOAT, kernel, read


class SerialNoise(NamedTuple):
    """The estimated ρ, and what it does to one fit."""

    rho: float
    #: QᵀΣQ, whose trace is what the fit takes out of the residuals' sum of squares.
    meat: Floats

    def effective_rows(self, rows: int) -> float:
        """n (1 − ρ)/(1 + ρ): as many independent rows would give their mean as precisely."""
        return rows * (1 - self.rho) / (1 + self.rho)


def serial_noise(estimate: Estimate) -> SerialNoise:
    """The correlation of neighbours along the one column, and what it does to the fit."""
    rows, neighbours = _along_x(estimate)
    squares = estimate.sums.weighted_squares
    lag_one = neighbours.products / squares if squares > 0 else 0.0
    rho = _unbiased(lag_one, rows.count, estimate.information.rank)
    arguments = estimate.problem.model, estimate.params, estimate.information.unit_root, rho
    return SerialNoise(rho, rows.reduce(_stretch, _join_stretches, *arguments).meat)


def _unbiased(lag_one: float, rows: int, parameters: int) -> float:
    """A fit absorbs some of the drift, so the residuals' r₁ is short of ρ by about
    (p + (p + 3) r₁)/n. The limit leaves one effective row."""
    rho = lag_one + (parameters + (parameters + 3) * lag_one) / rows
    limit = (rows - 1) / (rows + 1)
    return min(max(rho, -limit), limit)


class _Neighbours(NamedTuple):
    """Of consecutive rows, with e = √w r."""

    #: Σ eᵢ eᵢ₊₁.
    products: float
    #: [x, e] of the first row and of the last.
    first: Floats
    last: Floats
    #: Whether x ever goes up from one row to the next, and whether it ever goes down.
    rises: bool
    falls: bool


def _along_x(estimate: Estimate) -> tuple[Rows, _Neighbours]:
    """The rows in order of x, which may go up or down, and what their neighbours show."""
    problem, data = estimate.problem, estimate.problem.data
    if len(data.names) > 1:
        raise FitError(
            f'"ar1" follows the noise along one column, and x has {listed(data.names)}. Use '
            '"classical" or "hc3".',
            "/standard_errors",
            "needs one column",
        )
    rows, arguments = data.rows, (problem.model, estimate.params)
    found = rows.reduce(_neighbours, _join_neighbours, *arguments)
    if found is not None and found.rises and found.falls:
        if data.whole is None:
            raise FitError(
                f'"ar1" needs a source whose rows are in order of {listed(data.names)}, through '
                "all its files. Sort them.",
                "/standard_errors",
                "rows out of order",
            )
        ordered = data.whole.take(np.argsort(data.whole.x[:, 0], kind="stable"))
        rows = HeldRows.split(ordered, len(problem.model.names) + 1, problem.control.deadline)
        found = rows.reduce(_neighbours, _join_neighbours, *arguments)
    assert found is not None
    return rows, found


def _neighbours(block: Block, model: Model, params: Floats) -> _Neighbours | None:
    if not len(block.y):
        return None
    x, noise = block.x[:, 0], model.residuals(block, params) * np.sqrt(block.weights)
    return _Neighbours(
        float(noise[1:] @ noise[:-1]),
        np.array([x[0], noise[0]]),
        np.array([x[-1], noise[-1]]),
        bool((x[1:] > x[:-1]).any()),
        bool((x[1:] < x[:-1]).any()),
    )


def _join_neighbours(a: _Neighbours | None, b: _Neighbours | None) -> _Neighbours | None:
    if a is None or b is None:
        return a or b
    (x_before, noise_before), (x_after, noise_after) = a.last.tolist(), b.first.tolist()
    return _Neighbours(
        a.products + noise_before * noise_after + b.products,
        a.first,
        b.last,
        a.rises or b.rises or x_after > x_before,
        a.falls or b.falls or x_after < x_before,
    )


class _Stretch(NamedTuple):
    """Of m consecutive rows qᵢ of Q, counted from 0."""

    #: Σᵢⱼ ρ^|i − j| qᵢ qⱼᵀ.
    meat: Floats
    #: Σ ρⁱ⁺¹ qᵢ and Σ ρᵐ⁻¹⁻ⁱ qᵢ: all that earlier rows and later rows see of these.
    head: Floats
    tail: Floats
    #: ρᵐ.
    decay: float


def _stretch(block: Block, model: Model, params: Floats, unit_root: Floats, rho: float) -> _Stretch:
    basis = unit_root.T @ model.design(block, params)[:-1]
    earlier, head, tail = _decaying_sums(basis, rho)
    lower_half = basis @ earlier.T
    meat = basis @ basis.T + lower_half + lower_half.T
    return _Stretch(meat, head, tail, math.pow(rho, len(block.y)))


def _join_stretches(a: _Stretch, b: _Stretch) -> _Stretch:
    across = np.outer(a.tail, b.head)
    return _Stretch(
        a.meat + b.meat + across + across.T,
        a.head + a.decay * b.head,
        b.tail + b.decay * a.tail,
        a.decay * b.decay,
    )


@kernel(read(2), FLOAT)
def _decaying_sums(basis: Floats, rho: float) -> tuple[Floats, Floats, Floats]:
    """For each row i, Σ ρⁱ⁻ʲ qⱼ over the rows j before it; and a stretch's head and tail."""
    size, rows = basis.shape
    earlier, head, tail = np.empty((size, rows)), np.zeros(size), np.zeros(size)
    for k in range(size):
        forward = backward = 0.0
        for i in range(rows):
            earlier[k, i] = rho * forward
            forward = rho * forward + basis[k, i]
            backward = rho * (backward + basis[k, rows - 1 - i])
        head[k], tail[k] = backward, forward
    return earlier, head, tail

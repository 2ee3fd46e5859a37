"""Polynomial terms in well-conditioned coordinates, and exact residuals in them.

Term k is term[parent] · (x[column] · scale − shift), where a parent or a column of −1 stands for
the factor 1. Scales are powers of two, so scaling is exact. A basis is two tables: `links`
(terms, [parent, column]) and `affine` (terms, [scale, shift]).
"""

import math

import numpy as np

from fitd.data.survey import add_sums
from fitd.runtime.arrays import EPSILON, Floats, Ints
from fitd.runtime.jit import BOOL, FLOAT, INT, inner, kernel, read
from fitd.solvers.linalg import exact

_CHUNK = 128
#: Nodes that stand for the column's mean, and for x = 0.
AT_MEAN, AT_ZERO = 2.0, 3.0


_BASIS = (read(2, INT), read(2))


@kernel(*_BASIS, read(2, layout="A"), read(1), read(1), FLOAT, FLOAT)
def expand(
    links: Ints,
    affine: Floats,
    x: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    y_shift: float,
) -> Floats:
    """√w · [terms; y · y_scale − y_shift], as (terms + 1, rows)."""
    terms, rows = len(links), len(y)
    out = np.empty((terms + 1, rows))
    root = np.empty(min(rows, _CHUNK))
    # By chunks, so that rows of x stay in the nearest cache until every column has been read.
    for first in range(0, rows, _CHUNK):
        size, part = min(_CHUNK, rows - first), x[first:]
        last, target, weight = out[terms, first:], y[first:], weights[first:]
        for i in range(size):
            root[i] = np.sqrt(weight[i])
            last[i] = root[i] * (target[i] * y_scale - y_shift)
        for k in range(terms):
            parent, column = links[k, 0], links[k, 1]
            scale, shift = affine[k, 0], affine[k, 1]
            term, factor = out[k, first:], root if parent < 0 else out[parent, first:]
            if column < 0:
                for i in range(size):
                    term[i] = factor[i]
            else:
                for i in range(size):
                    term[i] = factor[i] * (part[i, column] * scale - shift)
    return out


@inner()
def _exact_terms(links: Ints, affine: Floats, x: Floats, high: Floats, low: Floats) -> None:
    rows = len(x)
    for k in range(len(links)):
        parent, column = links[k, 0], links[k, 1]
        scale, shift = affine[k, 0], affine[k, 1]
        term, term_low = high[k], low[k]
        if column < 0:
            for i in range(rows):
                term[i], term_low[i] = 1.0, 0.0
            continue
        for i in range(rows):
            term[i] = x[i, column]
        for i in range(rows):
            term[i], term_low[i] = exact.two_sum(term[i] * scale, -shift)
        if parent >= 0:
            factor, factor_low = high[parent], low[parent]
            for i in range(rows):
                term[i], term_low[i] = exact.multiply(
                    term[i], term_low[i], factor[i], factor_low[i]
                )


@kernel(*_BASIS, read(2), read(2, layout="A"), read(1), read(1), FLOAT, FLOAT, BOOL)
def exact_residuals(
    links: Ints,
    affine: Floats,
    params: Floats,
    x: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    y_mean: float,
    with_gradient: bool,
) -> tuple[Floats, Floats, Floats]:
    """r = y · y_scale − terms · params, its `Sums`, and Σ w r · terms, all in double-double."""
    terms, rows = len(links), len(y)
    width = min(rows, _CHUNK)
    residual, sums, gradient = np.empty(rows), np.zeros(5), np.zeros((2, terms))
    high, low = np.empty((terms, width)), np.empty((terms, width))
    # One running sum for each position in a chunk, so that the additions vectorise.
    lanes, lanes_low = np.zeros((terms, width)), np.zeros((terms, width))
    rest, rest_low = np.empty(width), np.empty(width)
    for first in range(0, rows, _CHUNK):
        size = min(_CHUNK, rows - first)
        _exact_terms(links, affine, x[first : first + size], high, low)
        target, weight, result = y[first:], weights[first:], residual[first:]
        for i in range(size):
            rest[i], rest_low[i] = target[i] * y_scale, 0.0
        for k in range(terms):
            term, term_low, value, value_low = high[k], low[k], -params[0, k], -params[1, k]
            for i in range(size):
                rest[i], rest_low[i] = exact.add_product(
                    rest[i], rest_low[i], term[i], term_low[i], value, value_low
                )
        for i in range(size):
            result[i], error = exact.two_sum(rest[i], rest_low[i])
            rest[i], rest_low[i] = exact.multiply(result[i], error, weight[i], 0.0)
        for k in range(terms if with_gradient else 0):
            term, term_low, lane, lane_low = high[k], low[k], lanes[k], lanes_low[k]
            for i in range(size):
                lane[i], lane_low[i] = exact.add_product(
                    lane[i], lane_low[i], term[i], term_low[i], rest[i], rest_low[i]
                )
    for k in range(terms if with_gradient else 0):
        total = total_low = 0.0
        for i in range(width):
            total, error = exact.two_sum(total, lanes[k, i])
            total_low += error + lanes_low[k, i]
        gradient[0, k], gradient[1, k] = exact.two_sum(total, total_low)
    add_sums(sums, residual, y, weights, y_scale, y_mean)
    return residual, sums, gradient


@inner(allocates=True)
def _monomial_matrix(links: Ints, affine: Floats, raised: Ints) -> Floats:
    """The change of basis, (2, monomials, terms) in double-double, to powers of the scaled x.

    Monomial k leads term k, and `raised[k, column]` is that monomial times the column.
    """
    terms = len(links)
    out = np.zeros((2, terms, terms))
    for k in range(terms):
        parent, column, shift = links[k, 0], links[k, 1], affine[k, 1]
        if parent < 0:
            out[0, 0, k] = -shift
            out[0, k, k] = 1.0
            continue
        for m in range(parent + 1):
            value, value_low = out[0, m, parent], out[1, m, parent]
            for row, factor in ((raised[m, column], 1.0), (m, -shift)):
                total, error = exact.add_product(
                    out[0, row, k], out[1, row, k], value, value_low, factor, 0.0
                )
                out[0, row, k], out[1, row, k] = exact.two_sum(total, error)
    return out


@kernel(read(2, INT), read(1), read(2, INT), read(2, layout="A"), FLOAT)
def place(
    links: Ints, nodes: Floats, raised: Ints, extents: Floats, weight: float
) -> tuple[Floats, Floats, Floats]:
    """Fit a basis to columns with these [lows, highs, means], and this total weight.

    Each term's shift is its node, from −1 to 1 across its column's range. Gives `affine`; the
    change of basis; and rows of each term's rounding noise, its monomial's largest size, and the
    power of two by which that monomial was scaled.
    """
    terms = len(links)
    affine, facts = np.zeros((terms, 2)), np.zeros((3, terms))
    for k in range(terms):
        parent, column, node = links[k, 0], links[k, 1], nodes[k]
        affine[k, 0] = facts[1, k] = 1.0
        if column < 0:
            continue
        low, high, mean = extents[0, column], extents[1, column], extents[2, column]
        size, half = max(high, -low), high / 2 - low / 2
        constant = half <= 4 * EPSILON * size
        exponent = min(max(-math.frexp(size if constant else half / 2)[1], -1000), 1000)
        scale = affine[k, 0] = math.ldexp(1.0, exponent)
        # A shift of few digits makes a tidy equation.
        centre = mean * scale if node == AT_MEAN else (low / 2 + high / 2 + node * half) * scale
        affine[k, 1] = (
            0.0 if node == AT_ZERO else low * scale if constant else np.rint(centre * 1024) / 1024
        )
        # Rounding can hide that columns depend on each other, but powers of one never do.
        blur = 9 if constant else extents.shape[1] > 1
        facts[0, k] = blur * EPSILON * size * scale * math.sqrt(weight)
        facts[1, k] = size * scale * (1.0 if parent < 0 else facts[1, parent])
        facts[2, k] = exponent + (0.0 if parent < 0 else facts[2, parent])
    return affine, _monomial_matrix(links, affine, raised), facts


@kernel(read(3), read(2))
def change_basis(matrix: Floats, params: Floats) -> Floats:
    """matrix @ params, rounded once. What is zero to double-double precision becomes zero."""
    terms = params.shape[1]
    out = np.empty(terms)
    largest = 0.0
    for k in range(terms):
        largest = max(largest, abs(params[0, k]))
    for m in range(terms):
        total = total_low = size = 0.0
        for k in range(m, terms):
            total, total_low = exact.add_product(
                total, total_low, matrix[0, m, k], matrix[1, m, k], params[0, k], params[1, k]
            )
            size += abs(matrix[0, m, k])
        total += total_low
        out[m] = 0.0 if abs(total) <= 1e-29 * size * largest else total
    return out

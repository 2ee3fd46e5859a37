"""Polynomial terms in well-conditioned coordinates, and exact residuals in them.

Term k is term[parent] · (x[column] · scale − shift), where a parent or a column of −1 stands for
the factor 1. Scales are powers of two, so scaling is exact. A basis is two tables: `links`
(terms, [parent, column]) and `affine` (terms, [scale, shift]).
"""

import math

import numpy as np

from fitd.data.survey import HIGH, LOW, MEAN, SUMS_LENGTH, add_sums
from fitd.runtime.arrays import EPSILON, Floats, Ints
from fitd.runtime.jit import BOOL, FLOAT, INT, check_shapes, inner, kernel, read
from fitd.solvers.linalg import exact

_CHUNK = 128
#: The columns of `links`, and of `affine`.
_PARENT, _COLUMN = range(2)
_SCALE, _SHIFT = range(2)
#: Nodes that stand for the column's mean, and for x = 0.
AT_MEAN, AT_ZERO = 2.0, 3.0

#: A column is constant if half its range is within this share of its size: a few roundings.
_CONSTANT = 4 * EPSILON
#: The noise of such a column, in ε times its size. It is more than its whole range.
_CONSTANT_NOISE = 9
#: Scales stay this far inside the exponents of doubles, which end at ±1022.
_MAX_EXPONENT = 1000
#: Shifts are multiples of 1 / this, since one of few digits makes a tidy equation.
_SHIFT_STEPS = 1024
#: A sum this small beside its terms is zero to double-double precision: it is about 200 ε².
_CANCELLED = 1e-29

_BASIS = (read(2, INT), read(2))


@inner()
def _check_basis(links: Ints, affine: Floats, x: Floats, y: Floats, weights: Floats) -> None:
    check_shapes(links.shape == affine.shape and len(x) == len(y) == len(weights))
    for k in range(len(links)):
        check_shapes(links[k, _PARENT] < k and links[k, _COLUMN] < x.shape[1])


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
    _check_basis(links, affine, x, y, weights)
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
            parent, column = links[k, _PARENT], links[k, _COLUMN]
            scale, shift = affine[k, _SCALE], affine[k, _SHIFT]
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
    """Fill in the terms at these rows, in double-double: (terms, rows) of each part."""
    rows = len(x)
    for k in range(len(links)):
        parent, column = links[k, _PARENT], links[k, _COLUMN]
        scale, shift = affine[k, _SCALE], affine[k, _SHIFT]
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
    _check_basis(links, affine, x, y, weights)
    terms, rows = len(links), len(y)
    check_shapes(params.shape == (2, terms))
    width = min(rows, _CHUNK)
    residual, sums, gradient = np.empty(rows), np.zeros(SUMS_LENGTH), np.zeros((2, terms))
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

    Monomial k leads term k, and `raised[k, column]` is that monomial times the column. Those of the
    top degree are in no other term, so their rows, which are the identity's, are left out.
    """
    monomials, terms = len(raised), len(links)
    out = np.zeros((2, monomials, terms))
    for k in range(terms):
        parent, column, shift = links[k, _PARENT], links[k, _COLUMN], affine[k, _SHIFT]
        if parent < 0:
            for row, value in ((0, -shift), (k, 1.0)):
                if row < monomials:
                    out[0, row, k] = value
            continue
        for m in range(parent + 1):
            value, value_low = out[0, m, parent], out[1, m, parent]
            for row, factor in ((raised[m, column], 1.0), (m, -shift)):
                if row < monomials:
                    total, error = exact.add_product(
                        out[0, row, k], out[1, row, k], value, value_low, factor, 0.0
                    )
                    out[0, row, k], out[1, row, k] = exact.two_sum(total, error)
    return out


@inner(allocates=True)
def _in_full(change: Floats) -> Floats:
    """The change of basis as a square matrix of doubles."""
    _, monomials, terms = change.shape
    matrix = np.zeros((terms, terms))
    for m in range(terms):
        matrix[m, m] = 1.0
    for m in range(monomials):
        for k in range(terms):
            matrix[m, k] = change[0, m, k]
    return matrix


@kernel(read(2, INT), read(1), read(2, INT), read(2, layout="A"), FLOAT)
def place(
    links: Ints, nodes: Floats, raised: Ints, extents: Floats, weight: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fit a basis to columns with these [lows, highs, means], and this total weight.

    Each term's shift is its node, from −1 to 1 across its column's range. Gives `affine`; the
    change of basis, for `change_basis` and in full; and rows of each term's rounding noise, its
    monomial's largest size, and the power of two by which that monomial was scaled.
    """
    terms = len(links)
    check_shapes(len(nodes) == terms and len(extents) == 3)
    affine, facts = np.zeros((terms, 2)), np.zeros((3, terms))
    noise, monomial_sizes, monomial_exponents = facts[0], facts[1], facts[2]
    for k in range(terms):
        parent, column = links[k, _PARENT], links[k, _COLUMN]
        affine[k, _SCALE] = monomial_sizes[k] = 1.0
        if column < 0:
            continue
        low, high, mean = extents[LOW, column], extents[HIGH, column], extents[MEAN, column]
        size, half_range = max(high, -low), high / 2 - low / 2
        is_constant = half_range <= _CONSTANT * size
        exponent = -math.frexp(size if is_constant else half_range / 2)[1]
        exponent = min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT)
        scale = affine[k, _SCALE] = math.ldexp(1.0, exponent)
        if nodes[k] == AT_ZERO:
            affine[k, _SHIFT] = 0.0
        elif is_constant:
            affine[k, _SHIFT] = low * scale
        else:
            centre = mean if nodes[k] == AT_MEAN else low / 2 + high / 2 + nodes[k] * half_range
            affine[k, _SHIFT] = np.rint(centre * scale * _SHIFT_STEPS) / _SHIFT_STEPS
        # Rounding can hide that columns depend on each other, but powers of one never do.
        roundings = _CONSTANT_NOISE if is_constant else extents.shape[1] > 1
        noise[k] = roundings * EPSILON * size * scale * math.sqrt(weight)
        monomial_sizes[k], monomial_exponents[k] = size * scale, exponent
        if parent >= 0:
            monomial_sizes[k] *= monomial_sizes[parent]
            monomial_exponents[k] += monomial_exponents[parent]
    change = _monomial_matrix(links, affine, raised)
    return affine, change, _in_full(change), facts


@kernel(read(3), read(2))
def change_basis(matrix: Floats, params: Floats) -> Floats:
    """matrix @ params, rounded once. What is zero to double-double precision becomes zero."""
    parts, monomials, terms = matrix.shape
    check_shapes(params.shape == (2, terms) and parts == 2)
    out = np.empty(terms)
    largest = 0.0
    for k in range(terms):
        largest = max(largest, abs(params[0, k]))
    for m in range(terms):
        total, total_low, size = params[0, m], params[1, m], 1.0  # The diagonal is all ones.
        for k in range(m + 1, terms if m < monomials else 0):
            total, total_low = exact.add_product(
                total, total_low, matrix[0, m, k], matrix[1, m, k], params[0, k], params[1, k]
            )
            size += abs(matrix[0, m, k])
        total += total_low
        out[m] = 0.0 if abs(total) <= _CANCELLED * size * largest else total
    return out

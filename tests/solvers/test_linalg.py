"""Factors and direct solves, against LAPACK and exact arithmetic."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fitd.solvers.linalg import direct, exact, factors
from fitd.solvers.linear import basis
from tests.support.arrays import in_blocks, regression
from tests.support.fits import SEEDS, quick


def weighted(block):
    return np.ascontiguousarray(np.vstack([block.x.T, block.y]) * np.sqrt(block.weights))


def factor_of(design, target):
    return factors.squared(factors.triangle(np.column_stack([design, target])))


@quick(30)
@given(SEEDS, st.integers(1, 40), st.integers(60, 900))
@pytest.mark.parametrize("factorise", [factors.by_normal_equations, factors.by_householder])
def test_a_factor_has_the_moments_of_its_rows(factorise, seed, columns, rows):
    random = np.random.default_rng(seed)
    x, y = regression(random, rows, columns)
    weights = random.uniform(0.1, 1, rows)
    factor, matrix = factorise(in_blocks(x, y, weights), weighted), np.column_stack([x, y])
    assert not np.tril(factor, -1).any()
    assert_allclose(factor.T @ factor, matrix.T * weights @ matrix, rtol=1e-11, atol=1e-10)


def test_cholesky_gives_a_dependent_column_a_row_of_zeros():
    matrix = np.array([[1.0, 2, 0], [2, 4, 1], [2, 4, 5]])
    factor = factors.cholesky(matrix.T @ matrix)
    assert not factor[1].any()
    assert_allclose(factor.T @ factor, matrix.T @ matrix)


@quick(30)
@given(SEEDS, st.integers(1, 20))
@pytest.mark.parametrize("solve", [direct.solve_triangular, direct.solve_svd])
def test_direct_solves_agree_with_lapack_in_any_units(solve, seed, size):
    random = np.random.default_rng(seed)
    design, target = regression(random, 50, size, correlation=3)
    units = 10.0 ** random.integers(-30, 30, size)
    found = solve(factor_of(design * units, target), np.zeros(size), 1e-14)
    assert_allclose(found.params * units, np.linalg.lstsq(design, target)[0], atol=1e-11)
    root = found.root * units[:, None]
    assert_allclose(root @ root.T, np.linalg.inv(design.T @ design), atol=1e-12)
    condition = np.linalg.cond(design / np.linalg.norm(design, axis=0))
    assert condition / size / 1.001 <= found.condition <= condition * 1.001


@quick(20)
@given(SEEDS)
def test_dependent_columns_get_the_shortest_solution(seed):
    design, target = regression(np.random.default_rng(seed), 30, 4)
    design = np.column_stack([design, design[:, 0] - 2 * design[:, 2]])
    design /= np.linalg.norm(design, axis=0)
    problem = factor_of(design, target), np.zeros(5), direct.rank_tolerance(30, 5)
    assert direct.solve_triangular(*problem).condition == np.inf
    found = direct.solve_any_rank(*problem)
    assert_allclose(found.params, np.linalg.pinv(design, 1e-10) @ target, atol=1e-10)
    assert found.null.shape == (5, 1)
    assert_allclose(design @ found.null, 0, atol=1e-13)


def test_a_column_that_is_only_noise_puts_the_rank_in_doubt():
    factor = factor_of(*regression(np.random.default_rng(0), 30, 2))
    assert direct.solve_triangular(factor, np.array([0, 1e-9]), 1e-14).condition < 2
    assert direct.solve_triangular(factor, np.array([0, 9.0]), 1e-14).condition == np.inf


@quick(50)
@given(st.floats(-1e100, 1e100), st.floats(-1e100, 1e100))
def test_a_double_double_sum_is_exact(a, b):
    (high,), (low,) = exact.add(np.array([[a], [0.0]]), np.array([b]))
    assert Fraction(high) + Fraction(low) == Fraction(a) + Fraction(b)


def cubic_basis(x):
    links = np.array([[-1, -1], [-1, 0], [1, 0], [2, 0]])
    extents = np.array([[x.min()], [x.max()], [x.mean()]])
    nodes = np.array([basis.AT_ZERO, basis.AT_MEAN, -1.0, 1.0])
    affine, change, *_ = basis.place(links, nodes, np.array([[1], [2], [3]]), extents, len(x))
    return links, affine, change


@quick(15)
@given(SEEDS, st.sampled_from([0.0, 1e3, 1e9]))
def test_the_basis_and_its_residuals_agree_with_fifty_digits(seed, offset):
    random = np.random.default_rng(seed)
    x, weights = offset + random.uniform(0, 7, (150, 1)), random.uniform(0.1, 1, 150)
    links, affine, change = cubic_basis(x)
    params = np.array([random.normal(size=4), 1e-17 * random.normal(size=4)])
    with mpmath.workdps(50):
        precise = np.vectorize(mpmath.mpf)
        scaled = precise(x[:, 0]) * affine[1, 0]
        terms = np.cumprod([scaled**0, *(scaled - shift for shift in affine[1:, 1])], axis=0)
        values = precise(params).sum(axis=0)
        # The residuals are then only the rounding of y, which plain arithmetic would lose.
        y = (values @ terms).astype(float)
        residual = y - values @ terms
        gradient = (terms @ (residual * weights)).astype(float)
    with mpmath.workdps(150):
        shifted = [scaled[:4] ** 0, *(scaled[:4] - shift for shift in affine[1:, 1])]
        powers = mpmath.matrix([[value**k for k in range(4)] for value in scaled[:4]])
        raw = mpmath.lu_solve(powers, list(values @ np.cumprod(shifted, axis=0)))

    found = basis.exact_residuals(links, affine, params, x, y, weights, 1.0, 0.0, True)
    assert_allclose(found[0], residual.astype(float), rtol=1e-9, atol=1e-28)
    assert_allclose(found[2][0], gradient, rtol=1e-9, atol=1e-26)
    assert_allclose(basis.change_basis(change, params), [float(v) for v in raw], rtol=3e-16)
    columns = basis.expand(links, affine, x, y, weights, 2.0, 0.5)
    expected = np.vstack([terms.astype(float), 2 * y - 0.5]) * np.sqrt(weights)
    assert_allclose(columns, expected, rtol=1e-14)


@pytest.mark.parametrize(
    "call",
    [
        lambda: direct.solve_factor(np.ones((2, 6)), np.zeros(5)),
        lambda: factors.cholesky(np.ones((3, 2))),
        lambda: exact.add(np.ones((2, 2)), np.ones(3)),
        lambda: basis.change_basis(np.ones((2, 2, 2)), np.ones((2, 3))),
    ],
)
def test_kernels_refuse_shapes_that_do_not_agree(call):
    with pytest.raises(ValueError, match="shapes"):
        call()

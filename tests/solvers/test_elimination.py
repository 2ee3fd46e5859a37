"""Projecting columns out of a stack of factors, against NumPy's least squares."""

import numpy as np
from hypothesis import given

from fitd.solvers.nonlinear.elimination import eliminate
from tests.support.fits import SEEDS, quick


@quick(20)
@given(SEEDS)
def test_the_removed_parameters_follow_as_least_squares_would(seed):
    random = np.random.default_rng(seed)
    units = np.append(10.0 ** random.integers(-30, 30, 4), 1.0)
    plain = np.linalg.qr(random.standard_normal((6, 9, 5)), mode="r")
    wanted = random.random((6, 4)) < 0.5
    changes = np.where(wanted, 0.0, random.standard_normal((6, 4)))
    elimination = eliminate(plain * units, wanted)
    steps, costs = elimination.follow(changes / units[:-1])
    for k, (factor, own) in enumerate(zip(plain, wanted, strict=True)):
        design, target = factor[:, :-1][:, own], factor[:, -1] - factor[:, :-1] @ changes[k]
        best = np.linalg.lstsq(design, target)[0]
        np.testing.assert_allclose((steps[k] * units[:-1])[own], best, 1e-9, 1e-12)
        np.testing.assert_allclose(costs[k], ((target - design @ best) ** 2).sum(), 1e-9)
        moves = (factor * units)[:, :-1] @ elimination.directions()[k]
        np.testing.assert_allclose(moves[:, own].T @ moves[:, own], np.eye(own.sum()), atol=1e-9)


def test_a_column_that_depends_on_earlier_ones_or_underflows_is_not_removed():
    factor = np.linalg.qr(np.random.default_rng(0).standard_normal((9, 5)), mode="r")
    factor[:, 1] = 3 * factor[:, 0]
    factor[:, 2] *= 1e-152
    removed = eliminate(factor[None].copy(), np.ones((1, 4), bool)).removed
    assert removed.tolist() == [[True, False, False, True]]

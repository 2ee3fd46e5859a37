"""The rows that fit linear models in process. Peers' design matrices are built off the clock."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.optimize
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

from benchmarks.r_peers import r_sides
from benchmarks.race import Side, agree, in_process, race, threaded
from benchmarks.samples import plane, with_ones


def shape(x):
    return f"{len(x):,} × {x.shape[1]}"


def same_plane(design, y, tolerance):
    return lambda fit, theirs: agree(design @ fit.coefficients, design @ theirs, tolerance, y.std())


def _same_norm(design, y, order):
    """Minimisers of these norms need not be unique, so compare the minima."""
    return lambda fit, theirs: agree(
        *(np.linalg.norm(y - design @ found, order) for found in (fit.coefficients, theirs)),
        1e-7,
    )


def coefficients_of(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def l2(run):
    x, y = plane(run.random(), run.size(200_000), 20)
    design = with_ones(x)
    gelsy = partial(scipy.linalg.lstsq, lapack_driver="gelsy", check_finite=False)
    peers = {
        "numpy.linalg.lstsq": lambda: np.linalg.lstsq(design, y)[0],
        "SciPy gelsy": lambda: gelsy(design, y)[0],
        "LinearRegression": lambda: coefficients_of(LinearRegression().fit(x, y)),
    }
    yield race(shape(x), 3, in_process(x, y), threaded(peers), same_plane(design, y, 1e-10))


def descent(run):
    yield _descent(run, run.size(100_000), 10, steps=1000, target=50)
    yield _descent(run, max(run.size(20), 5), 2, steps=10_000, target=10)


def _descent(run, rows, columns, steps, target):
    x, y = plane(run.random(), rows, columns, units=False)
    # At this rate the last step still moves, so equal answers mean equal paths.
    design, rate = with_ones(x), 5 / steps / len(y)

    def loop():
        theta = np.zeros(design.shape[1])
        for _ in range(steps):
            theta -= rate * (design.T @ (design @ theta - y))
        return theta

    method = {"learning_rate": rate, "max_iterations": steps, "tolerance": 0}
    ours = in_process(x, y, method={"type": "gradient_descent", **method})
    peers = threaded({"NumPy loop": loop})
    return race(f"{shape(x)}, {steps:,} steps", target, ours, peers, same_plane(design, y, 1e-10))


def l1(run):
    for rows in (100_000, 1_000_000):
        x, y = plane(run.random(), run.size(rows), 10, outliers=0.05)
        design = with_ones(x)
        # Without preprocessing, quantreg is several times slower on more rows than this.
        names = ["pfn"] + ["fnb"] * (len(y) <= 100_000)
        names += ["pfnb"] * (len(y) >= 100_000)  # On fewer rows, it can crash R.
        methods = {f"quantreg {name}": f"rq.fit.{name}(x, y, 0.5)$coefficients" for name in names}
        with r_sides("quantreg", design, y, methods) as peers:
            ours = in_process(x, y, loss="l1")
            yield race(shape(x), 8, ours, peers, _same_norm(design, y, 1))


def highs_minimax(design, y):
    """Dual simplex on the primal program, without presolve, is HiGHS's fastest way."""
    ones = np.ones((len(y), 1))
    return scipy.optimize.linprog(
        np.eye(design.shape[1] + 1)[-1],
        np.block([[design, -ones], [-design, -ones]]),
        np.append(y, -y),
        bounds=(None, None),
        method="highs-ds",
        options={"presolve": False},
    ).x[:-1]


def minimax(run):
    x, y = plane(run.random(), run.size(100_000), 10)
    design = with_ones(x)
    peers = [Side("HiGHS dual simplex", partial(highs_minimax, design, y))]
    yield race(shape(x), 150, in_process(x, y, loss="linf"), peers, _same_norm(design, y, np.inf))


def huber(run):
    x, y = plane(run.random(), run.size(100_000), 10, outliers=0.05)
    design = with_ones(x)
    # Both peers stop at rlm's default of 1e-4, where fitd goes on to 1e-9.
    rlm = {"statsmodels RLM": lambda: sm.RLM(y, design).fit(conv="coefs", tol=1e-4).params}
    with r_sides("MASS", design, y, {"R rlm": "rlm(x, y)$coefficients"}) as peers:
        ours, check = in_process(x, y, loss="huber"), same_plane(design, y, 1e-3)
        yield race(f"{shape(x)}, 5% outliers", 6, ours, peers + threaded(rlm), check)

"""The row that fits data sets which share parameters, in process."""

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

import fitd
from benchmarks.race import agree, race, threaded
from benchmarks.samples import four_pl_jacobian, good_start
from benchmarks.stock import four_pl


def plate(random, curves, points=24):
    """Doses in duplicate; curves between the same plateaus, with 3% noise; and their parameters."""
    x = np.repeat(np.geomspace(0.01, 1000, -(-points // 2)), 2)[:points]
    bottom, span = random.uniform(5, 20), random.uniform(60, 120)
    own = np.array([10 ** random.uniform(-0.5, 1.5, curves), random.uniform(0.6, 2, curves)])
    y = four_pl(x, bottom, bottom + span, *own[..., None])
    y += 0.03 * span * random.standard_normal(y.shape)
    return x, y, np.array([bottom, bottom + span, *own.ravel()])


def _sparse_fit(x, y, start):
    """Of [bottom, top, every ec50, every hill], with the exact Jacobian as a sparse matrix."""
    curves, rows = len(y), y.size
    member = np.repeat(np.arange(curves), len(x))
    columns = np.column_stack([0 * member, 0 * member + 1, 2 + member, 2 + curves + member]).ravel()
    firsts = np.arange(0, 4 * rows + 1, 4)

    def arguments(params):
        return x, *params[:2], *params[2:].reshape(2, curves, 1)

    def jacobian(params):
        values = four_pl_jacobian(*arguments(params)).reshape(4, rows).T.ravel()
        return sparse.csr_array((values, columns, firsts), shape=(rows, len(params)))

    def residuals(params):
        return (four_pl(*arguments(params)) - y).ravel()

    return least_squares(residuals, start, jacobian, x_scale="jac").x


def shared(run):
    random = run.random()
    x, y, truth = plate(random, run.size(300))
    start = good_start(random, truth)

    def check(batch, theirs):
        ours = [parameter.value for parameter in batch.joint.parameters.values()]
        agree(ours, theirs, 1e-3, truth)

    yield race(
        f"{len(y):,} four_pl with two shared parameters",
        5,
        lambda: fitd.fit_batch(x, y, model="four_pl", shared=["bottom", "top"]),
        threaded({"least_squares, sparse": lambda: _sparse_fit(x, y, start)}),
        check,
    )

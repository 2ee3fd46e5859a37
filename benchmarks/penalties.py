"""The rows that choose λ. A peer gets fitd's folds, and the part of its grid that it needs."""

from functools import partial

import numpy as np
from sklearn.linear_model import ElasticNet, ElasticNetCV, RidgeCV
from sklearn.model_selection import PredefinedSplit

from benchmarks.linear import same_plane, shape
from benchmarks.r_peers import r_sides
from benchmarks.race import DisagreementError, in_process, race, threaded
from benchmarks.samples import plane, with_ones
from fitd.selection.folds import fold_of


def _grid(selection):
    return np.array([trial["lambda"] for trial in selection["candidates"]])


def _standardised(x, y, estimator):
    """The estimator's coefficients for x, from a fit to columns of unit variance."""
    mean, deviation = x.mean(axis=0), x.std(axis=0)
    slopes = estimator.fit((x - mean) / deviation, y).coef_ / deviation
    return np.append(estimator.intercept_ - mean @ slopes, slopes)


def ridge(run):
    x, y = plane(run.random(), run.size(20_000), 100, used=0.2)
    ours = in_process(x, y, penalty="ridge")
    grid = _grid(ours().selection.to_dict())
    peers = {
        f"RidgeCV {mode}": partial(_standardised, x, y, RidgeCV(grid, gcv_mode=mode))
        for mode in ("auto", "svd")
    }
    work, check = f"{shape(x)}, {len(grid)} values of λ", same_plane(with_ones(x), y, 1e-6)
    yield race(work, 10, ours, threaded(peers), check)


def lasso(run):
    yield _sparse(run, "lasso", run.size(20_000), 100, used=0.2, target=5)
    yield _sparse(run, "elastic_net", max(run.size(100), 30), 1000, used=0.01, target=1)


def _sparse(run, penalty, rows, columns, used, target):
    """The timed peers stop at their default tolerances, and may then pick a neighbouring λ. So
    fitd's fit is held to a converged run, and the timed peers' to predicting new rows as well."""
    x, y = plane(run.random(), rows + 2000, columns, used=used)
    (x, new_x), (y, new_y) = np.split(x, [rows]), np.split(y, [rows])
    ours = in_process(x, y, penalty=penalty)
    selection = ours().selection.to_dict()
    grid, chosen = _grid(selection), selection["lambda"]
    # By default the peers go three decades down, and smaller λ are slow for them.
    grid = grid[grid >= min(chosen, 1e-3 * grid[0])]

    # scikit-learn's objective is RSS / 2n + α (ρ Σ|β| + (1 − ρ) Σβ² / 2).
    ratio = selection.get("l1_ratio", 1.0)
    to_alpha, l1_ratio = (2 - ratio) / (2 * rows), ratio / (2 - ratio)
    converged = ElasticNet(chosen * to_alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6)
    same_plane(with_ones(x), y, 1e-6)(ours(), _standardised(x, y, converged))

    folds = fold_of(0, rows, 10, 0)
    search = partial(
        ElasticNetCV,
        l1_ratio=l1_ratio,
        alphas=grid * to_alpha,
        cv=PredefinedSplit(folds),
        precompute=rows > columns,
        copy_X=False,
    )
    peers = {
        "scikit-learn": partial(_standardised, x, y, search()),
        "scikit-learn in 2 jobs": partial(_standardised, x, y, search(n_jobs=2)),
    }

    def check(fit, theirs):
        errors = [np.std(new_y - with_ones(new_x) @ own) for own in (fit.coefficients, theirs)]
        if not 1 / 1.2 < errors[0] / errors[1] < 1.2:
            raise DisagreementError(f"the errors on new rows are {errors[0]:.3g}, {errors[1]:.3g}")

    # glmnet's objective is the same, but for a ridge that is divided by y's standard deviation.
    lasso_part, ridge_part = ratio / (2 * rows), (1 - ratio) * y.std() / rows
    total = lasso_part + ridge_part
    strengths = ",".join(map(repr, (grid * total).tolist()))
    glmnet = (
        f"as.numeric(coef(cv.glmnet(x[, -1], y, alpha = {lasso_part / total}, "
        f"lambda = c({strengths}), foldid = x[, 1]), s = 'lambda.min'))"
    )
    with r_sides("glmnet", np.column_stack([folds + 1, x]), y, {"cv.glmnet": glmnet}) as in_r:
        work = f"{penalty}, {shape(x)}, {len(grid)} values of λ"
        return race(work, target, ours, in_r + threaded(peers), check)

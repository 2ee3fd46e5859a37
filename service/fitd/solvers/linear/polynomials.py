"""The steps of a small polynomial fit, chained in compiled code.

Called one by one from Python, they would cost several times their arithmetic. Most fits need only
the normal equations and one step of refinement; the caller takes up those that need more.
"""

import math

import numpy as np

from fitd.data.survey import LARGEST, WEIGHTED_SQUARES
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import FLOAT, INT, kernel, read
from fitd.solvers.linalg import exact
from fitd.solvers.linalg.direct import REFINED, SMALL_CONDITION, solve_factor
from fitd.solvers.linalg.factors import cholesky, narrow_gram
from fitd.solvers.linear import basis

#: Residuals below this, beside a y of about 1, show an exact fit, which deserves every digit.
_EXACT_FIT = 1e-20


@kernel(
    read(2, INT), read(2), read(3), read(1), read(2, layout="A"), read(1), read(1), FLOAT, FLOAT
)
def solve_polynomial(
    links: Ints,
    affine: Floats,
    change: Floats,
    noise: Floats,
    x: Floats,
    y: Floats,
    weights: Floats,
    y_scale: float,
    y_mean: float,
) -> tuple[Floats, Floats, Floats, Floats, Floats, float]:
    """For terms that begin with a constant. Gives the params, the scaled coefficients, the factor,
    the covariance's root, the `Sums`, and the condition number, which is infinite if these steps
    were not enough or the fit is exact."""
    origin = np.zeros((2, len(links)))
    origin[0, 0] = y_mean * y_scale
    factor = cholesky(
        narrow_gram(basis.expand(links, affine, x, y, weights, y_scale, origin[0, 0]))
    )
    step, root, condition = solve_factor(factor, noise)
    params = exact.add(origin, step)
    _, sums, downhill = basis.exact_residuals(
        links, affine, params, x, y, weights, y_scale, y_mean, True
    )
    params, moved = exact.refine(params, root, downhill[0])
    is_refined = moved <= REFINED * math.sqrt(sums[WEIGHTED_SQUARES])
    enough = condition <= SMALL_CONDITION and is_refined and sums[LARGEST] > _EXACT_FIT
    scaled = basis.change_basis(change, params)
    return params, scaled, factor, root, sums, condition if enough else math.inf

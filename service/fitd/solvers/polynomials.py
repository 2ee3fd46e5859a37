"""The steps of a well-conditioned polynomial fit, for a whole stack of small data sets."""

import numpy as np

from fitd.arrays import Floats, Ints
from fitd.solvers import basis, exact
from fitd.solvers.compiled import INT, kernel, read
from fitd.solvers.direct import solve_factor
from fitd.solvers.factors import cholesky, narrow_gram


@kernel(read(2, INT), read(1), read(2, INT), read(3), read(2), read(2), read(3), read(2))
def solve_polynomials(
    links: Ints,
    nodes: Floats,
    raised: Ints,
    x: Floats,
    y: Floats,
    weights: Floats,
    extents: Floats,
    units: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The normal equations and one step of refinement, for terms that begin with a constant.

    Gives for each fit: rows of the scaled coefficients, the monomials' sizes and their powers of
    two; the change of basis and the covariance's root; the `Sums`; and the condition number and
    the length of the refinement.
    """
    fits, terms, columns = len(y), len(links), x.shape[2]
    rows, matrices = np.empty((fits, 3, terms)), np.empty((fits, 2, terms, terms))
    sums, checks, origin = np.empty((fits, 5)), np.empty((fits, 2)), np.zeros((2, terms))
    for fit in range(fits):
        own, y_scale, y_mean = extents[fit], units[fit, 0], units[fit, 1]
        affine, change, facts = basis.place(links, nodes, raised, own[:, :columns], own[0, -1])
        origin[0, 0] = y_mean * y_scale
        design = basis.expand(links, affine, x[fit], y[fit], weights[fit], y_scale, origin[0, 0])
        step, root, checks[fit, 0] = solve_factor(cholesky(narrow_gram(design)), facts[0])
        params = exact.add(origin, step)
        _, own_sums, gradient = basis.exact_residuals(
            links, affine, params, x[fit], y[fit], weights[fit], y_scale, y_mean, True
        )
        params, checks[fit, 1] = exact.refine(params, root, gradient[0])
        scaled = basis.change_basis(change, params)
        for k in range(terms):
            rows[fit, 0, k], rows[fit, 1, k], rows[fit, 2, k] = scaled[k], facts[1, k], facts[2, k]
            for j in range(terms):
                matrices[fit, 0, k, j], matrices[fit, 1, k, j] = change[0, k, j], root[k, j]
        for k in range(5):
            sums[fit, k] = own_sums[k]
    return rows, matrices, sums, checks

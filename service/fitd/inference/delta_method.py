"""The standard errors of derived quantities, from those of the parameters."""

import math
from collections.abc import Sequence

import numpy as np

from fitd.estimation.lot import Lot, stacked_roots
from fitd.formula.quantity import Quantity
from fitd.inference.covariance import Covariance
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats

#: A sum that is this small beside its terms is zero, but for the rounding of an SVD.
_CANCELLED = 1e-6


def in_callers_units(lot: Lot, roots: Floats) -> Floats:
    """Roots of the params' covariances, (fits, params, directions), as those of the caller's
    parameters."""
    if not lot.first.model.is_linear:
        exponents = lot.first.model.exponents
        return np.ldexp(roots, np.array(exponents)[:, None]) if any(exponents) else roots
    models = [estimate.problem.model for estimate in lot.estimates]
    roots = np.array([model.transform for model in models]) @ roots
    if lot.first.constraints is not None:
        for estimate, root in zip(lot.estimates, roots, strict=True):
            root[list(estimate.active)] = 0.0
    return np.ldexp(roots, np.array([model.exponents for model in models])[:, :, None])


def delta_method(
    lot: Lot, covariances: Sequence[Covariance], derived: Sequence[Quantity]
) -> tuple[Floats, Floats]:
    """The values g of some quantities, and their errors |∇gᵀ K| for each covariance's `unit_root`
    K, or NaN. Both are (fits, quantities)."""
    no_root = np.zeros((lot.values.shape[1], 0))
    roots = [no_root if own.unit_root is None else own.unit_root for own in covariances]
    values = np.column_stack([quantity.at(lot.values) for quantity in derived])
    gradients = np.stack([quantity.gradient_at(lot.values) for quantity in derived], axis=1)
    slopes = gradients @ in_callers_units(lot, stacked_roots(roots))
    errors = np.hypot.reduce(slopes, axis=2, initial=0.0)
    for fit, (estimate, covariance) in enumerate(zip(lot.estimates, covariances, strict=True)):
        if covariance.unit_root is None:
            errors[fit] = math.nan
        elif estimate.active or estimate.information.unidentified:
            errors[fit, [not _is_estimable(estimate, own) for own in gradients[fit]]] = math.nan
    errors[~np.isfinite(values)] = math.nan
    return values, errors


def _is_estimable(estimate: Estimate, gradient: Floats) -> bool:
    """Whether a quantity moves with some free parameter, and with no change that the data cannot
    see. The product of two unidentified parameters may well."""
    information, model = estimate.information, estimate.problem.model
    slopes = np.ldexp(gradient, model.exponents)
    slopes[list(estimate.active)] = 0.0
    if not slopes[list(information.unidentified)].any():
        return bool(slopes.any())
    # Each column moves one param, and undoes as much of that as the data can see.
    basis = information.design @ information.unit_root
    unseen = np.eye(len(slopes)) - information.unit_root @ basis.T @ information.design
    unseen = (model.transform @ unseen)[list(information.unidentified)]
    own = slopes[list(information.unidentified)]
    sizes = np.abs(own) @ np.abs(unseen)
    is_free = np.array([k not in estimate.active for k in range(len(slopes))])
    rounding = _CANCELLED * np.abs(slopes) @ np.abs(model.transform)
    return bool((np.abs(own @ unseen) <= _CANCELLED * sizes + rounding)[is_free].all())

"""How often data sets that share parameters get their best joint fit, with no start."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import fitd
from benchmarks.tables import heading, line, verdict
from fitd.models.curves.named import NAMED_CURVES
from tests.support.truths import FUNCTIONS, draw

_SETS = 80
#: The members' own values differ by up to this share. A place differs by that share of x's range.
_SPREAD = 0.3
_PLACES = {"mu", "x0"}


class Family(NamedTuple):
    curve: str
    #: One array for each member.
    x: list[np.ndarray]
    y: list[np.ndarray]
    #: The true values: (members, parameters).
    table: np.ndarray
    is_shared: np.ndarray
    noise: float

    @property
    def shared(self):
        return np.array(NAMED_CURVES[self.curve].names)[self.is_shared].tolist()


def draw_family(curve, random):
    """2 to 40 members, which share some parameters, and each lack up to a quarter of the rows."""
    truth, names = draw(curve, random, rows=random.integers(16, 61)), NAMED_CURVES[curve].names
    members = round(np.exp(random.uniform(np.log(2), np.log(40))))
    is_shared = random.permutation(len(names)) < random.integers(1, len(names))
    sizes = np.where(np.isin(names, [*_PLACES]), np.ptp(truth.x) / 2, truth.params)
    if curve == "power":  # Its exponent would otherwise carry the units of x into y.
        sizes[1] /= 1 + abs(np.log(truth.x.max()))
    if curve == "sine":  # Likewise a frequency would move the phase, where x is far from zero.
        sizes[1] *= np.ptp(truth.x) / np.abs(truth.x).max()
    shifts = random.uniform(-_SPREAD, _SPREAD, (members, len(names)))
    table = truth.params + sizes * shifts * ~is_shared
    x = [truth.x[random.random(len(truth.x)) > random.uniform(0, 0.25)] for _ in table]
    curves = [FUNCTIONS[curve](own, *params) for own, params in zip(x, table, strict=True)]
    y = [own + truth.noise * random.standard_normal(len(own)) for own in curves]
    return Family(curve, x, y, table, is_shared, truth.noise)


def least_from_truth(family):
    """The sum of squares that SciPy reaches from the true values."""
    curve, x, y, table, is_shared, noise = family
    members = np.repeat(np.arange(len(x)), [len(own) for own in x])
    x, y, shared = np.concatenate(x), np.concatenate(y), is_shared.sum()

    def residuals(shares):
        factors = np.empty(table.shape)
        factors[:, is_shared] = shares[:shared]
        factors[:, ~is_shared] = shares[shared:].reshape(len(table), -1)
        return (FUNCTIONS[curve](x, *(table * factors)[members].T) - y) / noise

    ones = np.ones(shared + table[:, ~is_shared].size)
    found = least_squares(residuals, ones, method="lm", ftol=1e-10, max_nfev=100 * len(ones))
    return 2 * found.cost * noise**2


def fit_family(family, as_formula=False):
    model = NAMED_CURVES[family.curve].formula if as_formula else family.curve
    members = [{"x": x, "y": y} for x, y in zip(family.x, family.y, strict=True)]
    return fitd.fit_batch(
        datasets=members, model=model, shared=family.shared, intervals="wald"
    ).joint


def shared_starts(seed):
    heading("Shared parameters with no start", "Curve", "Named", "As a formula")
    shares = []
    for curve in NAMED_CURVES:
        random, good = np.random.default_rng(seed), np.zeros(2)
        for _ in range(_SETS):
            family = draw_family(curve, random)
            sums = [fit_family(family, as_formula).objective for as_formula in (False, True)]
            good += np.array(sums) <= least_from_truth(family) * (1 + 1e-6)
        shares.append(good / _SETS)
        line(f"`{curve}`", *(f"{share:.1%}" for share in shares[-1]))
    line("All", *(f"{share:.1%}" for share in np.mean(shares, axis=0)))
    met = bool(np.min(shares) >= 0.95)
    print(f"\nAt least 95% for each curve: {verdict(met)}.")
    return met

"""How often a fit with no start is as good as one started from the true values."""

import contextlib

import lmfit.models as lm
import numpy as np
from scipy.optimize import curve_fit, least_squares

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict
from fitd.models.curves.named import NAMED_CURVES
from tests.support.truths import FUNCTIONS, draw

_SETS = 200
#: lmfit's own models that can guess their starts, and whether each needs a constant added.
_GUESSING = {
    "exponential": (lm.ExponentialModel, True),
    "power": (lm.PowerLawModel, False),
    "gaussian": (lm.GaussianModel, True),
    "lorentzian": (lm.LorentzianModel, True),
    "logistic": (lambda: lm.StepModel(form="logistic"), True),
    "sine": (lm.SineModel, True),
}


def _from_truth(name, truth):
    """The better of SciPy's fit and fitd's, both from the true values."""

    def residuals(shares):
        return (FUNCTIONS[name](truth.x, *shares * truth.params) - truth.y) / truth.noise

    ones = np.ones(len(truth.params))
    theirs = least_squares(residuals, ones, method="lm", ftol=1e-12, xtol=1e-12).cost
    starts = {
        n: {"start": float(v)} for n, v in zip(NAMED_CURVES[name].names, truth.params, strict=True)
    }
    ours = fit(truth.x, truth.y, model=name, parameters=starts)["statistics"]["rss"]
    return min(2 * theirs * truth.noise**2, ours)


def _curve_fit(name, truth):
    with contextlib.suppress(RuntimeError):
        found = curve_fit(FUNCTIONS[name], truth.x, truth.y, maxfev=5_000)[0]
        return ((FUNCTIONS[name](truth.x, *found) - truth.y) ** 2).sum()
    return np.inf


def _lmfit(name, truth):
    with contextlib.suppress(ValueError, TypeError, OverflowError, ZeroDivisionError):
        if name in _GUESSING:
            kind, offset = _GUESSING[name]
            model, level = kind(), np.median(truth.y) * offset * (name != "exponential")
            params = model.guess(truth.y - level, x=truth.x)
            if offset:
                model += lm.ConstantModel()
                params.add("c", level)
        else:
            model = lm.Model(FUNCTIONS[name])
            params = model.make_params(**dict.fromkeys(model.param_names, 1.0))
        return (model.fit(truth.y, params, x=truth.x, max_nfev=2_000).residual ** 2).sum()
    return np.inf


def starts(seed):
    heading("No start values", "Curve", "fitd, named", "fitd, as a formula", "curve_fit", "lmfit")
    shares = []
    for name, curve in NAMED_CURVES.items():
        random, good = np.random.default_rng(seed), np.zeros(4)
        for _ in range(_SETS):
            truth = draw(name, random)
            models = (name, {"type": "formula", "formula": curve.formula})
            sums = [fit(truth.x, truth.y, model=model)["statistics"]["rss"] for model in models]
            sums += [_curve_fit(name, truth), _lmfit(name, truth)]
            good += np.array(sums) <= _from_truth(name, truth) * (1 + 1e-6)
        shares.append(good / _SETS)
        line(f"`{name}`", *(f"{share:.1%}" for share in shares[-1]))
    line("All", *(f"{share:.1%}" for share in np.mean(shares, axis=0)))
    met = bool((np.min(shares, axis=0)[:2] >= [0.99, 0.95]).all())
    print(f"\nAt least 99% named and 95% as a formula, for each curve: {verdict(met)}.")
    return met

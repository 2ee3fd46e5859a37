"""What the sweep fits: each model, loss, penalty, method and option, with its data and its peer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from scipy.optimize import leastsq
from sklearn import linear_model

from benchmarks.curves import as_function
from benchmarks.linear import highs_minimax
from benchmarks.samples import plane, with_ones
from benchmarks.stock import four_pl
from fitd.estimation.forms import Form
from fitd.estimation.methods import METHODS
from fitd.models.curves.named import NAMED_CURVES


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: For a curve: fits it by least squares from the true values, and gives the sum of squares.
    refit: Callable | None = None


class Subject(NamedTuple):
    family: str
    name: str
    options: dict
    #: From a random generator, rows and columns to a `Sample`.
    draw: Callable
    #: From a `Sample` to a function that does the same fit with another library.
    peer: Callable | None = None

    @property
    def is_joint(self):
        return "shared" in self.options


_TRUTHS = {
    "exponential": (5, -0.5, 1),
    "biexponential": (6, -2, 4, -0.2),
    "power": (2, 1.5),
    "logarithmic": (1, 2),
    "gaussian": (5, 4.5, 1.2, 1),
    "lorentzian": (5, 4.5, 1.2, 1),
    "logistic": (5, 1.5, 5, 1),
    "gompertz": (5, 0.9, 4),
    "four_pl": (10, 100, 1, 1.5),
    "five_pl": (10, 100, 1, 1.8, 0.7),
    "michaelis_menten": (5, 2),
    "sine": (3, 1.7, 0.5, 1),
    "damped_sine": (3, 0.2, 1.7, 0.5, 1),
}
_FORMULA = "a*(exp(-b*x)-exp(-c*x))+d"


def _curve(formula, names, usual, log_x, random, rows, _):
    x = np.geomspace(0.01, 100, rows) if log_x else np.linspace(0.1, 10, rows)
    curve, truth = as_function(formula, names, x=x), usual * random.uniform(0.8, 1.2, len(usual))
    y = curve(*truth)
    y += np.ptp(y) * random.uniform(0.02, 0.05) * random.standard_normal(rows)

    def refit():
        # This is what curve_fit runs.
        residuals = leastsq(lambda p: curve(*p) - y, truth, full_output=True)[2]["fvec"]
        return residuals @ residuals

    return Sample(x, y, refit)


def _named(name):
    curve = NAMED_CURVES[name]
    return partial(_curve, curve.formula, curve.names, _TRUTHS[name], curve.log_x)


def draw_plane(random, rows, columns, **options):
    return Sample(*plane(random, rows, columns, **options))


def _lstsq(sample):
    return partial(np.linalg.lstsq, with_ones(sample.x.reshape(len(sample.y), -1)), sample.y)


def _on_design(fit):
    """These peers take many seconds on large data, which the main table shows already."""
    return lambda s: partial(fit, with_ones(s.x), s.y) if s.x.size <= 50_000 else None


def _learner(make, most_cells=np.inf):
    def fit(x, y):
        return make(len(y)).fit((x - x.mean(axis=0)) / x.std(axis=0), y)

    return lambda s: partial(fit, s.x, s.y) if s.x.size <= most_cells else None


def _models():
    wave = _named("gompertz")
    yield "line", "linear", _named("logarithmic"), _lstsq
    yield "plane", "linear", draw_plane, _lstsq
    cubic = {"type": "polynomial", "degree": 3}
    yield "cubic", cubic, wave, lambda s: partial(np.polynomial.Polynomial.fit, s.x, s.y, 3)
    yield "auto-degree", "polynomial", wave, None
    formula = partial(_curve, _FORMULA, "abcd", (8, 0.3, 1.5, 1), False)
    yield "formula", {"type": "formula", "formula": _FORMULA}, formula, lambda s: s.refit
    for name in NAMED_CURVES:
        yield name, name, _named(name), lambda sample: sample.refit


_LOSSES = {
    "l1": ("l1", lambda x, y: sm.QuantReg(y, x).fit(0.5)),
    "linf": ("linf", highs_minimax),
    "quantile": ({"type": "quantile", "tau": 0.9}, lambda x, y: sm.QuantReg(y, x).fit(0.9)),
    "huber": ("huber", lambda x, y: sm.RLM(y, x).fit()),
    "bisquare": ("bisquare", lambda x, y: sm.RLM(y, x, sm.robust.norms.TukeyBiweight()).fit()),
}
#: The peers at λ = 10, and at an automatic λ, for a number of rows.
_PENALTIES = {
    "ridge": (
        lambda rows: linear_model.Ridge(10),
        lambda rows: linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 50), gcv_mode="svd"),
    ),
    "lasso": (
        lambda rows: linear_model.Lasso(5 / rows, precompute=True),
        lambda rows: linear_model.LassoCV(alphas=37, cv=10),
    ),
    "elastic_net": (
        lambda rows: linear_model.ElasticNet(7.5 / rows, l1_ratio=1 / 3, precompute=True),
        lambda rows: linear_model.ElasticNetCV(alphas=37, cv=10),
    ),
}

_TRIALS, _SIGMA, _X_SIGMA = 50, 0.3, 0.05


def _counts(random, rows, _):
    x = np.linspace(0, 10, rows)
    mean = random.uniform(50, 200) * np.exp(-random.uniform(0.3, 0.8) * x) + 3
    return Sample(x, random.poisson(mean).astype(float))


def _successes(random, rows, _):
    x = np.geomspace(0.01, 100, rows)
    chance = four_pl(x, 0.1, 0.9, random.uniform(0.5, 2), 1.5)
    return Sample(x, random.binomial(_TRIALS, chance).astype(float))


def _noisy_x(random, rows, _):
    x = np.linspace(1, 10, rows)
    y = random.uniform(1, 3) * x ** random.uniform(1.2, 2)
    return Sample(random.normal(x, _X_SIGMA), random.normal(y, _SIGMA))


def _between_plateaus(random, rows, _):
    """Dose responses with the same bottom and top, whose noise is a share of the response."""
    x = np.geomspace(0.01, 100, rows)
    y = four_pl(x, 10, 100, random.uniform(0.5, 2), random.uniform(1, 2))
    return Sample(x, random.normal(y, 0.03 * y))


def _spectrum(random, rows, _):
    """Up to five peaks on a slope, with at least twenty points for each."""
    x, count = np.linspace(0, 100, rows), min(rows // 20, 5)
    centres = (np.arange(count) + random.uniform(0.4, 0.6, count)) * 100 / count
    heights, widths = random.uniform(2, 10, count), random.uniform(8, 14, count) / count
    peaks = np.exp(-0.5 * ((x[:, None] - centres) / widths) ** 2) @ heights
    return Sample(x, random.normal(peaks + 1 + 0.01 * x, 0.05))


def _features():
    """The family, name, options and data of what has no peer here."""
    doses, four = _named("four_pl"), {"model": "four_pl"}
    yield "inference", "profile", {**four, "intervals": "profile"}, doses
    yield "inference", "derived", {**four, "derived": {"ec90": "ec50*9^(1/hill)"}}, doses
    yield "inference", "readings", {**four, "predict": {"y": list(range(20, 80))}}, doses
    for errors in ("hc3", "ar1"):
        yield "inference", errors, {**four, "standard_errors": errors}, doses
    yield "inference", "hc3-plane", {"standard_errors": "hc3"}, draw_plane
    yield "noise", "rule", {**four, "weights": "1/y^2"}, _between_plateaus
    yield "noise", "rule-fitted", {**four, "weights": "1/fitted^2"}, _between_plateaus
    yield "noise", "poisson", {"model": "exponential", "loss": "poisson"}, _counts
    yield "noise", "binomial", {**four, "loss": "binomial", "trials": _TRIALS}, _successes
    yield "noise", "x_sigma", {"model": "power", "sigma": _SIGMA, "x_sigma": _X_SIGMA}, _noisy_x
    for shape in ("gaussian", "pseudo_voigt"):
        yield "peaks", f"{shape}-peaks", {"model": {"type": "peaks", "shape": shape}}, _spectrum
    rising = {"type": "spline", "monotone": "increasing"}
    yield "spline", "smooth", {"model": "spline"}, _named("damped_sine")
    yield "spline", "monotone", {"model": rising}, _named("gompertz")
    yield "joint", "shared", {**four, "shared": ["bottom", "top"]}, _between_plateaus


FEATURES = [Subject(*feature) for feature in _features()]


def subjects():
    yield from FEATURES
    spoilt, sparse = partial(draw_plane, outliers=0.05), partial(draw_plane, used=0.4)
    doses = _named("four_pl")
    for name, model, draw, peer in _models():
        family = "curve" if model in list(NAMED_CURVES) or name == "formula" else "model"
        yield Subject(family, name, {"model": model}, draw, peer)
    for name, (loss, peer) in _LOSSES.items():
        yield Subject("loss", name, {"loss": loss}, spoilt, _on_design(peer))
        yield Subject("curve-loss", name, {"model": "four_pl", "loss": loss}, doses)
    for name, (given, chosen) in _PENALTIES.items():
        penalty = {"type": name, "lambda": 10, "standardize": True}
        yield Subject("penalty", name, {"penalty": penalty}, sparse, _learner(given))
        yield Subject("auto-penalty", name, {"penalty": name}, sparse, _learner(chosen, 2e6))
    for method in METHODS:
        options = {"method": method.name}
        if Form.LEAST_SQUARES in method.solvers:
            yield Subject("method", method.name, options, draw_plane, _lstsq)
        elif Form.LINE in method.solvers:
            yield Subject("method", method.name, options, _named("logarithmic"), _lstsq)
        else:
            loss, peer = _LOSSES["huber" if Form.ROBUST in method.solvers else "l1"]
            options = {**options, "loss": loss}
            yield Subject("loss", method.name, options, spoilt, _on_design(peer))
        if Form.CURVE in method.solvers:
            options = {**options, "model": "four_pl"}
            yield Subject("curve", method.name, options, doses, lambda sample: sample.refit)

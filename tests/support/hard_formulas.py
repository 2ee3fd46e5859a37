"""Random data for formulas with many minima, with the true values."""

from typing import NamedTuple

import numpy as np

#: Each shape as it is typed, and as a function of the distance from its centre in widths.
SHAPES = {
    "Gaussians": ("h{k}*exp(-(x-m{k})^2/(2*w{k}^2))", lambda u: np.exp(-(u**2) / 2)),
    "Lorentzians": ("h{k}/(1+((x-m{k})/w{k})^2)", lambda u: 1 / (1 + u**2)),
}


class Case(NamedTuple):
    formula: str
    x: np.ndarray
    y: np.ndarray
    truth: dict[str, float]


def spectrum(random, shape, count):
    """Peaks on a constant, in units from 1e-9 to 1e9. Heights differ up to fivefold and widths up
    to threefold, and neighbours are from 1 to 3 times the sum of their widths apart."""
    term, profile = SHAPES[shape]
    x_unit, y_unit = 10 ** random.uniform(-9, 9, 2)
    widths = x_unit * 3 ** random.random(count)
    heights = y_unit * 5 ** -random.random(count)
    gaps = (widths[1:] + widths[:-1]) * random.uniform(1, 3, count - 1)
    centres = x_unit * random.choice([0, 20, 1000]) + np.append(0, np.cumsum(gaps))
    margins = x_unit * random.uniform(8, 25, 2)
    x = np.linspace(centres[0] - margins[0], centres[-1] + margins[1], random.integers(150, 600))
    level = y_unit * random.random()
    y = level + heights @ profile((x - centres[:, None]) / widths[:, None])
    y += y_unit * random.uniform(0.003, 0.02) * random.standard_normal(len(x))
    truth = {"c": level}
    for k, peak in enumerate(zip(heights, centres, widths, strict=True), 1):
        truth.update(zip((f"h{k}", f"m{k}", f"w{k}"), map(float, peak), strict=True))
    return Case("c+" + "+".join(term.format(k=k + 1) for k in range(count)), x, y, truth)


def cooling(random):
    """A decay of unknown order, in which no parameter scales the curve linearly."""
    order, excess = random.uniform(1.1, 2.5), random.uniform(20, 200)
    x = np.linspace(0, 10 ** random.uniform(0, 4), random.integers(12, 60))
    u = excess ** (1 - order)
    tau = x[-1] / u / random.uniform(2, 6)
    y = 295 + (u + (order - 1) * x / tau) ** (1 / (1 - order))
    y += excess * random.uniform(0.001, 0.005) * random.standard_normal(len(x))
    truth = {"T0": 295.0, "u": u, "n": order, "tau": tau}
    return Case("T0+(u+(n-1)*x/tau)^(1/(1-n))", x, y, truth)


def no_hints(case):
    return {}


def true_bounds(case):
    """Positive heights, and centres and widths within the data's range."""
    low, high = float(case.x[0]), float(case.x[-1])
    bounds = {"h": {"min": 0}, "m": {"min": low, "max": high}, "w": {"min": 0, "max": high - low}}
    return {name: bounds[name[0]] for name in case.truth if name != "c"}


def true_windows(case):
    """Each centre within three of its widths."""
    reach = {name: 3 * case.truth[f"w{name[1:]}"] for name in case.truth if name[0] == "m"}
    return {m: {"min": case.truth[m] - own, "max": case.truth[m] + own} for m, own in reach.items()}


def true_centres(case):
    return {name: {"start": value} for name, value in case.truth.items() if name[0] == "m"}


HINTS = {
    "No hints": no_hints,
    "Wide bounds": true_bounds,
    "A window for each centre": true_windows,
    "Centres as starts": true_centres,
}


def is_found(fit, case, parameters):
    """Whether `fit(x, y, **options)` does as well with these options as from the true values."""
    model = {"type": "formula", "formula": case.formula}
    starts = {name: {**parameters.get(name, {}), "start": v} for name, v in case.truth.items()}
    found, best = (fit(case.x, case.y, model=model, parameters=p) for p in (parameters, starts))
    return found["statistics"]["rss"] <= best["statistics"]["rss"] * (1 + 1e-6)

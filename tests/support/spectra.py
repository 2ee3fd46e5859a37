"""Random spectra with their true values. The shapes here are written apart from fitd's."""

from typing import NamedTuple

import numpy as np
from scipy.special import voigt_profile

SHAPES = ("gaussian", "lorentzian", "pseudo_voigt", "voigt")


def peak(x, height, center, fwhm=None, eta=None, sigma=None, gamma=None, *, shape):
    if shape == "voigt":
        return height * voigt_profile(x - center, sigma, gamma) / voigt_profile(0, sigma, gamma)
    eta = {"gaussian": 0, "lorentzian": 1}.get(shape, eta)
    half_widths = 2 * (x - center) / fwhm
    return height * (eta / (1 + half_widths**2) + (1 - eta) * 0.5 ** (half_widths**2))


class Spectrum(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: The request's model, with the true count.
    model: dict
    truth: dict[str, float]


def spectrum(random, shape, count, rows=None, nearest=0.8):
    """Peaks on a sloping line, in units from 1e-9 to 1e9, and with x up to 10,000 widths from zero.

    Heights differ up to tenfold and widths up to threefold. Neighbours are from `nearest` to 4
    times their mean width apart. The noise is from 1% to 10% of the least possible height. One
    spectrum in five has dips.
    """
    x_unit, y_unit = 10 ** random.uniform(-9, 9, 2)
    sign = random.choice([1, -1], p=[0.8, 0.2])
    widths = x_unit * 3 ** random.random(count)
    heights = sign * y_unit * 10 ** random.random(count)
    gaps = (widths[1:] + widths[:-1]) / 2 * nearest * (4 / nearest) ** random.random(count - 1)
    centres = x_unit * random.choice([0, 100, 10_000]) + np.append(0, np.cumsum(gaps))
    low, high = centres[[0, -1]] + widths[[0, -1]] * random.uniform(2, 6, 2) * [-1, 1]
    x = np.linspace(low, high, rows or int((high - low) / x_unit * random.uniform(8, 30)))

    level, rise = y_unit * random.uniform([0, -3], [10, 3])
    slope = rise / (high - low)
    y = (
        level
        + slope * (x - low)
        + y_unit * 10 ** random.uniform(-2, -1) * random.normal(size=len(x))
    )
    truth = {}
    for number, (height, center, fwhm) in enumerate(zip(heights, centres, widths, strict=True), 1):
        share = random.uniform(0.15, 0.85)
        own = {"height": height, "center": center} | {
            "pseudo_voigt": {"fwhm": fwhm, "eta": share},
            "voigt": {"sigma": 0.42 * fwhm * np.sqrt(1 - share), "gamma": 0.5 * fwhm * share},
        }.get(shape, {"fwhm": fwhm})
        y += peak(x, **own, shape=shape)
        truth |= {f"{name}{number}": float(value) for name, value in own.items()}
    truth |= {"background0": float(level - slope * low), "background1": float(slope)}
    direction = "up" if sign > 0 else "down"
    model = {"type": "peaks", "shape": shape, "count": count, "direction": direction}
    return Spectrum(x, y, model, truth)


def starts_at(truth):
    return {name: {"start": value} for name, value in truth.items()}

"""Random data sets for each named curve, with the true parameters, written apart from fitd."""

from typing import NamedTuple

import numpy as np

FUNCTIONS = {
    "exponential": lambda x, a, b, c: a * np.exp(b * x) + c,
    "biexponential": lambda x, a1, b1, a2, b2: a1 * np.exp(b1 * x) + a2 * np.exp(b2 * x),
    "power": lambda x, a, b: a * x**b,
    "logarithmic": lambda x, a, b: a + b * np.log(x),
    "gaussian": lambda x, a, mu, sigma, c: a * np.exp(-((x - mu) ** 2) / (2 * sigma**2)) + c,
    "lorentzian": lambda x, a, x0, gamma, c: a / (1 + ((x - x0) / gamma) ** 2) + c,
    "logistic": lambda x, a, k, x0, c: a / (1 + np.exp(-k * (x - x0))) + c,
    "gompertz": lambda x, a, k, x0: a * np.exp(-np.exp(-k * (x - x0))),
    "four_pl": lambda x, bottom, top, ec50, hill: (
        bottom + (top - bottom) / (1 + (ec50 / x) ** hill)
    ),
    "five_pl": lambda x, bottom, top, c, hill, s: (
        bottom + (top - bottom) / (1 + (c / x) ** hill) ** s
    ),
    "michaelis_menten": lambda x, vmax, km: vmax * x / (km + x),
    "sine": lambda x, a, omega, phi, c: a * np.sin(omega * x + phi) + c,
    "damped_sine": lambda x, a, k, omega, phi, c: a * np.exp(-k * x) * np.sin(omega * x + phi) + c,
}


class Truth(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    params: list[float]
    noise: float


def draw(name, random, rows=None, noise=None):
    """Units from 1e-9 to 1e9, 12 to 200 uneven points, and noise of 1% to 10% of the range."""

    def between(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    def sign():
        return float(random.choice([-1, 1]))

    rows = rows or round(between(12, 200))
    span, height = between(1e-9, 1e9), between(1e-9, 1e9)
    place = np.sort(random.random(rows))
    a, c = sign() * height, height * random.uniform(-2, 2)
    offset = span * random.choice([0, 0, random.uniform(-1, 1), random.uniform(0, 20)])
    x, middle = offset + span * place, offset + span * random.uniform(0.2, 0.8)
    decades = random.uniform(2, 5)
    doses, dose = (
        span * 10 ** (decades * place),
        span * 10 ** (decades * random.uniform(0.25, 0.75)),
    )
    omega, phi = 2 * np.pi * between(1, max(1.5, rows / 6)) / span, random.uniform(-np.pi, np.pi)
    slow = -between(0.3, 2) / span
    from_zero, width = span * place, span * between(0.04, 0.25)
    x, params = {
        "exponential": (from_zero, [a, sign() * between(1, 8) / span, c]),
        "biexponential": (
            from_zero,
            [a * between(0.5, 3) * sign(), slow * between(4, 15), a, slow],
        ),
        "power": (span * (0.05 + place), [a, sign() * between(0.3, 3)]),
        "logarithmic": (doses, [c, a]),
        "gaussian": (x, [a, middle, width, c]),
        "lorentzian": (x, [a, middle, width, c]),
        "logistic": (x, [height, sign() * between(6, 40) / span, middle, c]),
        "gompertz": (x, [a, sign() * between(4, 25) / span, middle]),
        "four_pl": (doses, [c, c + height, dose, sign() * between(0.6, 3)]),
        "five_pl": (doses, [c, c + height, dose, sign() * between(0.6, 3), between(0.4, 2.5)]),
        "michaelis_menten": (from_zero, [a, span * between(0.03, 0.7)]),
        "sine": (x, [height, omega, phi, c]),
        "damped_sine": (from_zero, [height, between(0.5, 4) / span, omega, phi, c]),
    }[name]
    if name == "power":
        params[0] /= span ** params[1]
    curve = FUNCTIONS[name](x, *params)
    noise = (noise or random.uniform(0.01, 0.1)) * np.ptp(curve)
    return Truth(x, curve + noise * random.standard_normal(rows), params, noise)

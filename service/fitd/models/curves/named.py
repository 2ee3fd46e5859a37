"""The named curves. Each is a formula, a rule for candidate starts and a canonical form.

A rule turns draws u in [0, 1) into candidates, through the methods of `InitialGuess`. Where the
usual values take up only part of a method's range, the rule narrows the draws to that part.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fitd.formula.binding import Formula, bind
from fitd.models.curves.guesses import InitialGuess
from fitd.runtime.arrays import Flags, Floats

#: Of `exponent`: a Hill slope changes the power by e^2.7 to e^28 across the data.
_HILL_SLOPES = (0.25, 0.85)
#: Of `rate`: from a growth of e^3.5 across the data to a decay of e^−35.
_DAMPING_RATES = (0.3, 0.9)
#: Of `width`: an S-curve narrower than the gaps between points is a step, with no slope to follow.
_LOGISTIC_WIDTHS, _GOMPERTZ_WIDTHS = (0.0, 0.7), (0.0, 0.8)
#: Of `dose`: data often stop short of saturation, so km reaches well beyond them.
_HALF_SATURATIONS = (-0.1, 1.3)
#: Of `exponent`, for either sign: from well below its range, for a nearly flat power law.
_POWERS = (-0.4, 0.9)
#: Keeps two rates apart where their draws are equal, since equal rates are a single term.
_RATE_OFFSET = 0.03
#: An asymmetry goes from 1 over this to this.
_LARGEST_ASYMMETRY = 4.0


@dataclass(frozen=True)
class NamedCurve:
    """All that is particular to one curve."""

    formula: str
    #: In the order of the coefficients, separated by spaces.
    parameters: str
    description: str
    #: Candidates for the parameters that do not enter linearly, from rows of draws in [0, 1).
    starts: Callable[[InitialGuess, Floats], Mapping[str, Floats]]
    #: The same curve with its parameters' usual signs and order.
    canonical: Callable[..., tuple[float, ...]] | None = None
    #: How many candidates the first, quick attempt compares: more where there are more minima.
    #: With 0 there is no such attempt, for a curve with rival minima that fit almost alike.
    tries: int = 8
    #: Scales, whose intervals are taken on the log scale.
    positive: tuple[str, ...] = ()
    #: A parameter that should lie within the range of x.
    midpoint: str | None = None
    #: For a peak, the parameter that is about its half-width on either side of the midpoint.
    half_width: str | None = None
    #: The rates of exponentials, which decide whether x needs another origin.
    rates: tuple[str, ...] = ()
    domain: Literal["any", "non-negative", "positive"] = "any"
    #: Whether it is usually drawn on a logarithmic x axis.
    log_x: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parameters.split())

    @cached_property
    def bound(self) -> Formula:
        """Its formula, ready to evaluate."""
        return bind(self.formula, ("x",), self.names)

    def shows_one_flank(self, x: Floats, params: Floats) -> Flags:
        """For each fit of a peak, whether its x end before a half-width on either side. A dip at
        the other end may then fit as closely. Shapes: x (fits, rows, 1), params (fits, params)."""
        if self.midpoint is None or self.half_width is None:
            return np.zeros(len(x), bool)
        centre, width = (params[:, self.names.index(k)] for k in (self.midpoint, self.half_width))
        return np.minimum(centre - x.min((1, 2)), x.max((1, 2)) - centre) < np.abs(width)


def _within(u: Floats, part: tuple[float, float]) -> Floats:
    """The draws, spread over this part of a method's range."""
    low, high = part
    return low + (high - low) * u


def _sign(u: Floats) -> Floats:
    return np.where(u < 0.5, -1.0, 1.0)


def _wave(a: float, omega: float, phi: float) -> tuple[float, float, float]:
    """The same a·sin(omega·x + phi), with a > 0, omega > 0 and −π < phi ≤ π."""
    if omega < 0:
        a, omega, phi = -a, -omega, -phi
    phi = math.remainder(phi + math.pi * (a < 0), math.tau)
    return abs(a), omega, phi if phi > -math.pi else math.pi


def _sine_starts(data: InitialGuess, u: Floats) -> Mapping[str, Floats]:
    omega = data.frequency(u[0])
    return {"omega": omega, "phi": data.phase(omega)}


def _damped_sine_starts(data: InitialGuess, u: Floats) -> Mapping[str, Floats]:
    omega = data.frequency(u[0])
    k = data.rate(_within(u[1], _DAMPING_RATES))
    return {"k": k, "omega": omega, "phi": data.phase(omega, k)}


def _damped_sine_form(a: float, k: float, omega: float, phi: float, c: float) -> tuple[float, ...]:
    a, omega, phi = _wave(a, omega, phi)
    return a, k, omega, phi, c


NAMED_CURVES = {
    "exponential": NamedCurve(
        "a*exp(b*x)+c",
        "a b c",
        "Growth or decay towards a level.",
        lambda data, u: {"b": data.rate(u[0])},
        rates=("b",),
    ),
    "biexponential": NamedCurve(
        "a1*exp(b1*x)+a2*exp(b2*x)",
        "a1 b1 a2 b2",
        "The sum of two exponentials, with b1 < b2.",
        lambda data, u: {"b1": data.rate(u[0]), "b2": data.rate(u[1] - _RATE_OFFSET)},
        lambda a1, b1, a2, b2: (a1, b1, a2, b2) if b1 < b2 else (a2, b2, a1, b1),
        tries=24,
        rates=("b1", "b2"),
    ),
    "power": NamedCurve(
        "a*x**b",
        "a b",
        "A power law. x = 0 is allowed where b > 0.",
        lambda data, u: {"b": data.exponent(_within(np.abs(2 * u[0] - 1), _POWERS)) * _sign(u[0])},
        domain="non-negative",
    ),
    "logarithmic": NamedCurve(
        "a+b*log(x)",
        "a b",
        "A straight line in the natural logarithm of x.",
        lambda data, u: {},
        tries=1,
        domain="positive",
    ),
    "gaussian": NamedCurve(
        "a*exp(-(x-mu)**2/(2*sigma**2))+c",
        "a mu sigma c",
        "A bell-shaped peak or dip, with sigma > 0.",
        lambda data, u: {"mu": data.peak(u[0]), "sigma": data.width(u[1])},
        lambda a, mu, sigma, c: (a, mu, abs(sigma), c),
        tries=24,
        positive=("sigma",),
        midpoint="mu",
        half_width="sigma",
    ),
    "lorentzian": NamedCurve(
        "a/(1+((x-x0)/gamma)**2)+c",
        "a x0 gamma c",
        "A resonance peak or dip, with half-width gamma > 0.",
        lambda data, u: {"x0": data.peak(u[0]), "gamma": data.width(u[1])},
        lambda a, x0, gamma, c: (a, x0, abs(gamma), c),
        tries=24,
        positive=("gamma",),
        midpoint="x0",
        half_width="gamma",
    ),
    "logistic": NamedCurve(
        "a/(1+exp(-k*(x-x0)))+c",
        "a k x0 c",
        "A symmetric S-curve, with a > 0. It falls where k < 0.",
        lambda data, u: {
            "x0": data.position(u[0]),
            "k": 2 / data.width(_within(u[1], _LOGISTIC_WIDTHS)),
        },
        lambda a, k, x0, c: (a, k, x0, c) if a >= 0 else (-a, -k, x0, c + a),
        midpoint="x0",
    ),
    "gompertz": NamedCurve(
        "a*exp(-exp(-k*(x-x0)))",
        "a k x0",
        "An asymmetric S-curve between 0 and a.",
        lambda data, u: {
            "x0": data.position(u[0]),
            "k": _sign(u[2]) / data.width(_within(u[1], _GOMPERTZ_WIDTHS)),
        },
        tries=16,
        midpoint="x0",
    ),
    "four_pl": NamedCurve(
        "bottom+(top-bottom)/(1+(ec50/x)**hill)",
        "bottom top ec50 hill",
        "Dose and response, with top ≥ bottom. It falls where hill < 0. x = 0 is allowed.",
        lambda data, u: {
            "ec50": data.dose(u[0]),
            "hill": data.exponent(_within(u[1], _HILL_SLOPES)),
        },
        lambda low, high, ec50, hill: (
            (low, high, ec50, hill) if high >= low else (high, low, ec50, -hill)
        ),
        tries=5,
        positive=("ec50",),
        midpoint="ec50",
        domain="non-negative",
        log_x=True,
    ),
    "five_pl": NamedCurve(
        "bottom+(top-bottom)/(1+(c/x)**hill)**s",
        "bottom top c hill s",
        "Dose and response, with asymmetry s. x = 0 is allowed.",
        lambda data, u: {
            "c": data.dose(u[0]),
            "hill": data.exponent(_within(u[1], _HILL_SLOPES)) * _sign(u[2]),
            "s": _LARGEST_ASYMMETRY ** (2 * u[3] - 1),
        },
        tries=0,
        positive=("c", "s"),
        midpoint="c",
        domain="non-negative",
        log_x=True,
    ),
    "michaelis_menten": NamedCurve(
        "vmax*x/(km+x)",
        "vmax km",
        "Saturation, which is half complete at x = km.",
        lambda data, u: {"km": data.dose(_within(u[0], _HALF_SATURATIONS))},
        tries=5,
        positive=("km",),
        midpoint="km",
    ),
    "sine": NamedCurve(
        "a*sin(omega*x+phi)+c",
        "a omega phi c",
        "A wave, with a > 0, omega > 0 and −π < phi ≤ π.",
        _sine_starts,
        lambda a, omega, phi, c: (*_wave(a, omega, phi), c),
    ),
    "damped_sine": NamedCurve(
        "a*exp(-k*x)*sin(omega*x+phi)+c",
        "a k omega phi c",
        "A wave that dies away, with a > 0, omega > 0 and −π < phi ≤ π.",
        _damped_sine_starts,
        _damped_sine_form,
        tries=24,
        rates=("k",),
    ),
}

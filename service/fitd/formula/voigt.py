"""The slopes of the Voigt profile, for compiled loops. SciPy has only its values.

The profile is the real part of F(ζ) = (i/π) ∫ N(t; σ) / (ζ − t) dt, where ζ = x + iγ and N is the
normal density. That is Faddeeva's function, scaled. The trapezoidal rule makes it a sum of
Lorentzians, and one more term allows for the pole at t = ζ (Al Azah and Chandler-Wilde, 2021). That
agrees with SciPy's `wofz` to 13 digits in a quarter of the time, and each of the slopes needs it.
"""

import cmath
import math

import numpy as np

from fitd.runtime.jit import inner

#: The rule's error is exp(−π · pairs of nodes), so twelve pairs leave only rounding.
_PAIRS = 12
#: The distance between nodes, in σ.
_STEP = math.sqrt(2 * math.pi / _PAIRS)
#: Two rules, by their nodes from 0 up: one with a node at 0, and one with nodes halfway between.
#: The pole must not be near a node. Each weight is that of a node and its mirror image.
_NODES = _STEP * (np.arange(_PAIRS) + np.array([[0.0], [0.5]]))
_WEIGHTS = (
    (1 + (_NODES > 0)) * _STEP * np.exp(-(_NODES**2) / 2) / (math.sqrt(2 * math.pi) * math.pi)
)
#: The pole's term is about a Gaussian. It is lost beside the sum once γ is the first number of σ,
#: or once x is the second and γ over the third. At an x of the fourth, it has underflowed.
_FAR_POLE, _GAUSSIAN_TAIL, _FAINT_GAMMA, _GAUSSIAN_END = 2 * math.pi / _STEP, 13.0, 1e-6, 40.0
#: Where |ζ| is over this many σ, the exact slopes are differences of nearly equal numbers, and
#: three terms of their asymptotic series are nearer: both err by about 1e-9 here.
_SERIES_TAIL = 70.0


@inner(reorder=True, inline=True)
def _lorentzians(x: float, sigma: float, gamma: float, rule: int) -> complex:
    """The rule's sum. Its arguments are near 1, so no square overflows."""
    real = imaginary = 0.0
    square = x * x + gamma * gamma
    for k in range(_PAIRS):
        node = sigma * _NODES[rule, k]
        term = _WEIGHTS[rule, k] / (((x - node) ** 2 + gamma**2) * ((x + node) ** 2 + gamma**2))
        real += term * (square + node * node)
        imaginary += term * (square - node * node)
    return complex(gamma * real, x * imaginary)


@inner()
def _complex_profile(x: float, sigma: float, gamma: float) -> complex:
    """F, for finite arguments that are not all zero."""
    along, above = x / sigma, gamma / sigma
    end = _GAUSSIAN_TAIL if above > _FAINT_GAMMA else _GAUSSIAN_END
    has_pole = abs(along) < end and above < _FAR_POLE
    steps = along / _STEP
    rule = int(has_pole and abs(steps - np.rint(steps)) < 0.25)
    scale = 1 / max(abs(x), sigma, gamma)
    profile = _lorentzians(x * scale, sigma * scale, gamma * scale, rule) * scale
    if not has_pole:
        return profile
    zeta = complex(along, above)
    gaussian = cmath.exp(-0.5 * zeta * zeta) * (1 / (math.sqrt(2 * math.pi) * sigma))
    ripple = cmath.exp(complex(above, -along) * (2 * math.pi / _STEP))
    return profile + 2 * gaussian / (1 + ripple if rule else 1 - ripple)


@inner()
def voigt_slopes(x: float, sigma: float, gamma: float) -> tuple[float, float, float]:
    """The profile's derivatives by x, σ and γ.

    F obeys σ²F′ = i/π − ζF, and the heat equation ∂F/∂σ = σF″.
    """
    zeta = complex(x, gamma)
    if zeta == 0 and sigma == 0:
        return math.nan, math.nan, math.nan
    if max(abs(x), gamma) > _SERIES_TAIL * sigma:
        inverse = 1 / zeta
        ratio = (sigma * inverse) * (sigma * inverse)
        first = -1j / math.pi * inverse * inverse * (1 + ratio * (3 + 15 * ratio))
        second = 1j / math.pi * inverse * inverse * inverse * (2 + ratio * (12 + 90 * ratio))
    else:
        profile, by_variance = _complex_profile(x, sigma, gamma), 1 / (sigma * sigma)
        first = (1j / math.pi - zeta * profile) * by_variance
        second = -(profile + zeta * first) * by_variance
    return first.real, sigma * second.real, -first.imag

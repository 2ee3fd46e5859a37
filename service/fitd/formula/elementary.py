"""exp, log, sin and cos in a form that loops can vectorise, which the C library's calls are not.

They take most of a curve's time. Each is within about one unit in the last place.
"""

import math
from typing import Any

import numpy as np

from fitd.runtime.arrays import Floats
from fitd.runtime.jit import fma, inner, kernel, read

#: Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2.0**52
# Each constant is split into doubles that add up to it, so that reducing an argument loses nothing.
_LN2, _LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
_PI, _PI_LOW, _PI_LOWEST = math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
#: Beyond these, exp is zero or infinite in double precision.
_EXP_UNDERFLOWS, _EXP_OVERFLOWS = -746.0, 710.0
#: Safely above the subnormal numbers, whose bits `ordinary_log` would misread.
_SMALLEST_ORDINARY = 1e-300
#: Up to here the count of half turns is exact, with room to spare, and three parts of π are enough.
_LARGEST_ANGLE = 1e13
# Taylor's coefficients, from the highest power down.
_EXP = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH = tuple(2 / k for k in range(21, 1, -2))
_SIN = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(21, 1, -2))


@inner(inline=True)
def _horner(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for k in range(1, len(coefficients)):
        total = fma(total, x, coefficients[k])
    return total


@inner(inline=True)
def _from_bits(bits: Any) -> float:
    return np.int64(bits).view(np.float64)


@inner(inline=True)
def _exp(x: float) -> float:
    """2ⁿ · exp(rest), where x = n · log 2 + rest, and the rest is small enough for a series."""
    x = _EXP_UNDERFLOWS if x < _EXP_UNDERFLOWS else _EXP_OVERFLOWS if x > _EXP_OVERFLOWS else x
    shifted = fma(x, 1 / _LN2, _ROUNDER)
    twos = shifted - _ROUNDER
    rest = fma(twos, -_LN2_LOW, fma(twos, -_LN2, x))
    # The power of two comes in halves, so that each is a normal number.
    biased = (np.float64(shifted).view(np.int64) + 2046) & 0xFFF
    half = biased >> 1
    return _horner(_EXP, rest) * _from_bits(half << 52) * _from_bits((biased - half) << 52)


@inner(inline=True)
def ordinary_log(x: float) -> float:
    """For positive, normal x = 2ⁿ · m, with m near 1: log m = 2 artanh((m − 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF_BITS) >> 52
    excess = _from_bits(bits - (twos << 52)) - 1
    ratio = excess / (2 + excess)
    series = ratio * ratio * _horner(_ATANH, ratio * ratio)
    return fma(float(twos), _LN2, fma(float(twos), _LN2_LOW, fma(ratio, series - excess, excess)))


@inner(inline=True)
def is_ordinary(x: float) -> bool:
    return (x > _SMALLEST_ORDINARY) & (x < math.inf)


@inner()
def exponentials(x: Floats, out: Floats, size: int) -> None:
    for i in range(size):
        out[i] = _exp(x[i])


@inner()
def logarithms(x: Floats, out: Floats, size: int) -> None:
    ordinary = 0
    for i in range(size):
        out[i] = ordinary_log(x[i])
        ordinary += is_ordinary(x[i])
    for i in range(size if ordinary < size else 0):
        if not is_ordinary(x[i]):
            out[i] = math.log(x[i])


@inner()
def powers(base: Floats, exponent: Floats, logarithm: Floats, out: Floats, size: int) -> None:
    """From the base's logarithm, which the derivative needs anyway. The error grows with the
    logarithm of the result, just as that from rounding the exponent does."""
    ordinary = 0
    for i in range(size):
        out[i] = _exp(exponent[i] * logarithm[i])
        ordinary += is_ordinary(base[i])
    for i in range(size if ordinary < size else 0):
        if not is_ordinary(base[i]):
            out[i] = base[i] ** exponent[i]


@inner()
def sines(x: Floats, out: Floats, size: int, turn: float) -> None:
    """sin(x + turn · π), for a turn of 0 or ½."""
    ordinary = 0
    for i in range(size):
        shifted = fma(x[i], 1 / _PI, turn) + _ROUNDER
        halves = turn - (shifted - _ROUNDER)
        rest = fma(halves, _PI_LOWEST, fma(halves, _PI_LOW, fma(halves, _PI, x[i])))
        value = fma(rest * rest * rest, _horner(_SIN, rest * rest), rest)
        out[i] = -value if np.float64(shifted).view(np.int64) & 1 else value
        ordinary += abs(x[i]) < _LARGEST_ANGLE
    for i in range(size if ordinary < size else 0):
        if not abs(x[i]) < _LARGEST_ANGLE:
            out[i] = math.cos(x[i]) if turn else math.sin(x[i])


@kernel(read(2), read(2), read(3), reorder=True)
def overlaps(x: Floats, y: Floats, waves: Floats) -> Floats:
    """Σ y · exp(−decay · x) · [sin, cos](frequency · x), for each fit and each of its waves.

    Shapes: x and y (fits, rows), and waves (fits, waves, [frequency, decay]).
    """
    rows, out = x.shape[1], np.zeros(waves.shape)
    inputs, envelope, wave = np.empty(rows), np.empty(rows), np.empty(rows)
    for fit in range(len(x)):
        for k in range(waves.shape[1]):
            for i in range(rows):
                inputs[i] = -waves[fit, k, 1] * x[fit, i]
            exponentials(inputs, envelope, rows)
            for i in range(rows):
                inputs[i] = waves[fit, k, 0] * x[fit, i]
            for part in range(2):
                sines(inputs, wave, rows, part / 2)
                total = 0.0
                for i in range(rows):
                    total += y[fit, i] * envelope[i] * wave[i]
                out[fit, k, part] = total
    return out

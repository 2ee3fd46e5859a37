"""Seeded smooth curves with noise, for splines. Each curve is a function on [0, 1]."""

from typing import NamedTuple

import numpy as np


def _wave(random):
    cycles, phase, decay = random.uniform([0.5, 0, 0], [4, 2 * np.pi, 2])
    return lambda u: np.sin(2 * np.pi * cycles * u + phase) * np.exp(-decay * u)


def _bumps(random):
    heights, centres, widths = random.uniform([-1, 0.1, 0.05], [1, 0.9, 0.2], (3, 3)).T
    return lambda u: np.exp(-0.5 * ((u[:, None] - centres) / widths) ** 2) @ heights


def _step(random):
    middle, steepness = random.uniform([0.25, 5], [0.75, 30])
    return lambda u: np.tanh(steepness * (u - middle) / 2)


def _decay(random):
    rate, drift = random.uniform([2, -0.5], [10, 0.5])
    return lambda u: np.exp(-rate * u) + drift * u


def _cubic(random):
    return np.polynomial.Chebyshev(random.standard_normal(4), [0, 1])


def _wander(random):
    """A draw from a Gaussian process, as a sum of waves."""
    rates = random.standard_normal(30) / random.uniform(0.08, 0.3)
    phases = random.uniform(0, 2 * np.pi, 30)
    return lambda u: np.cos(u[:, None] * rates + phases).sum(axis=1)


def _chirp(random):
    cycles = random.uniform(1, 3)
    return lambda u: np.sin(2 * np.pi * cycles * u * u)


KINDS = (_wave, _bumps, _step, _decay, _cubic, _wander, _chirp)


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: The true curve at x, and the noise's standard deviation.
    truth: np.ndarray
    noise: float


def sample(random, turn, rows=None):
    """30 to 1,000 rows at even, random or lopsided x, with noise of 1% to 20% of the range."""
    curve = KINDS[turn % len(KINDS)](random)
    rows = rows or round(30 * (1000 / 30) ** random.random())
    x = np.sort([np.linspace(0, 1, rows), random.random(rows), random.beta(1, 2.5, rows)][turn % 3])
    x = (x - x[0]) / np.ptp(x)
    truth = curve(x)
    noise = 0.01 * 20 ** random.random() * np.ptp(truth)
    return Sample(x, truth + noise * random.standard_normal(rows), truth, noise)

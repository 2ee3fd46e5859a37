"""Dose-response data with a known curve."""

import numpy as np

DOSE = np.repeat(np.logspace(-2, 2, 8), 3)


def response(seed=0, ec50=1.5, dose=DOSE):
    noise = np.random.default_rng(seed).normal(0, 2, len(dose))
    return 5 + 90 / (1 + (ec50 / dose) ** 1.2) + noise


def plate(wells=5):
    return np.array([response(seed, ec50=1 + seed) for seed in range(wells)])

"""Automatic ridge and automatic degree on noisy sines, against the usual ways to choose them."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict

_GRID = np.linspace(0, 1, 201)


def _ridge_cv(x, y):
    steps = (
        PolynomialFeatures(9, include_bias=False),
        StandardScaler(),
        RidgeCV(np.logspace(-10, 5, 151)),
    )
    return make_pipeline(*steps).fit(x[:, None], y).predict(_GRID[:, None])


def _leave_one_out_degree(x, y):
    def error(degree):
        rest = ~np.eye(len(x), dtype=bool)
        fits = (np.polynomial.Polynomial.fit(x[kept], y[kept], degree) for kept in rest)
        return sum((curve(a) - b) ** 2 for curve, a, b in zip(fits, x, y, strict=True))

    return np.polynomial.Polynomial.fit(x, y, min(range(1, min(10, len(x) - 1)), key=error))(_GRID)


_CHOICES = {
    "Degree 9, automatic ridge": ({"degree": 9}, "ridge", "`RidgeCV`, standardised", _ridge_cv),
    "Automatic degree": ({}, None, "Leave-one-out over degrees 1 to 9", _leave_one_out_degree),
}


def sines(seed):
    heading(
        "Automatic choices", "Choice", "Peer", "fitd's error", "Peer's error", "Ratio", "Result"
    )
    met = True
    for title, (model, penalty, peer, theirs) in _CHOICES.items():
        random, errors = np.random.default_rng(seed), []
        for turn in range(200):
            rows = random.integers(10, 31)
            x = np.linspace(0, 1, rows) if turn % 2 else random.random(rows)
            y = np.sin(2 * np.pi * x) + random.uniform(0.1, 0.3) * random.standard_normal(rows)
            reply = fit(
                x, y, model={"type": "polynomial", **model}, penalty=penalty, predict={"x": _GRID}
            )
            curves = np.array([reply["predictions"]["y"], theirs(x, y)])
            errors.append(np.sqrt(((curves - np.sin(2 * np.pi * _GRID)) ** 2).mean(axis=1)))
        ours, others = np.median(errors, axis=0)
        met &= bool(ours <= 1.05 * others)
        line(
            title,
            peer,
            f"{ours:.4f}",
            f"{others:.4f}",
            f"{ours / others:.3f}",
            verdict(ours <= 1.05 * others),
        )
    return met

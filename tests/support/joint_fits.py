"""Data sets that share parameters, and their joint fit by SciPy on one dense problem."""

import numpy as np
from scipy import optimize

from tests.support.fits import answer

DOSES = np.repeat(np.geomspace(0.01, 1000, 8), 2)


def four_pl(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def decay(x, a, c, k):
    return a * np.exp(-k * x) + c


def joint(client, datasets, shared, **options):
    return answer(client, "/v1/fit/batch", datasets=datasets, shared=shared, **options)


def simulate(curve, xs, table, noise, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"id": f"m{k}", "x": x, "y": curve(x, *row) + noise * random.standard_normal(len(x))}
        for k, (x, row) in enumerate(zip(xs, table, strict=True))
    ]


def plate(members, noise=3.0, seed=0):
    """Dose-response curves between 5 and 100, and their parameters."""
    random = np.random.default_rng(seed)
    own = 10 ** random.uniform(-0.5, 1.5, members), random.uniform(0.7, 2, members)
    table = np.column_stack([np.full(members, 5.0), np.full(members, 100.0), *own])
    return simulate(four_pl, [DOSES] * members, table, noise, seed), table


def table_of(reply, field="value"):
    """(members, parameters)."""
    fits = [result["fit"]["parameters"].values() for result in reply["results"]]
    return np.array([[parameter[field] for parameter in fit] for fit in fits], float)


class Dense:
    """Its vector has the shared parameters, and then each member's own."""

    def __init__(self, curve, datasets, shared, size, residuals=None):
        self.curve, self.datasets = curve, datasets
        self.places = np.zeros((len(datasets), size), int)
        own = [k for k in range(size) if k not in shared]
        self.places[:, shared] = np.arange(len(shared))
        self.places[:, own] = len(shared) + np.arange(len(datasets) * len(own)).reshape(
            len(datasets), -1
        )
        self._residuals = residuals or (
            lambda data, mean: (data["y"] - mean) / data.get("sigma", 1)
        )

    def vector(self, table):
        vector = np.empty(self.places.max() + 1)
        vector[self.places] = table
        return vector

    def residuals(self, vector):
        rows = zip(self.datasets, vector[self.places], strict=True)
        return np.concatenate(
            [self._residuals(own, self.curve(own["x"], *row)) for own, row in rows]
        )

    def fit(self, table, held=None):
        """From a table of starts. `held` is the index in the vector of a value that stays."""
        start = self.vector(table)
        free = np.arange(len(start)) != held

        def residuals(values):
            vector = start.copy()
            vector[free] = values
            return self.residuals(vector)

        tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "x_scale": "jac"}
        return optimize.least_squares(residuals, start[free], "3-point", **tight)


def deviance_residuals(data, mean):
    from scipy.special import xlogy

    y = data["y"]
    return np.sign(y - mean) * np.sqrt(np.abs(2 * (xlogy(y, y / mean) - (y - mean))))

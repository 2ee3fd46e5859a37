"""The requests that /docs offers: by name, a summary and a body."""

from typing import Any

Examples = dict[str, tuple[str, dict[str, Any]]]

_LINE = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [0.5, 2.5, 2, 4, 3.5, 6, 5.5]}
_OUTLIER = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.1, 1.9, 3.2, 3.9, 15, 6.1, 6.8, 8.1]}
_PLANE = {
    "x": {"area": [50, 64, 72, 85, 98, 110, 125, 140], "age": [30, 5, 22, 12, 40, 8, 17, 2]},
    "y": [152, 228, 221, 279, 268, 358, 381, 451],
}
_DECAY = {"x": [0, 1, 2, 3, 4, 5, 6, 8], "y": [10.1, 6.4, 4.3, 3.0, 2.2, 1.8, 1.4, 1.2]}
_DOSES = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]
_RESPONSES = [5.2, 7.1, 12.3, 26.9, 52.4, 77.8, 92.6, 96.9, 99.3]
_WAVE = {
    "x": [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1],
    "y": [0.1, 0.5, 1.0, 0.9, 0.7, -0.1, -0.5, -1.0, -0.9, -0.7, 0.1],
}
#: Simulated: Gaussians at 12 and 21, on a sloping line.
_SPECTRUM = {
    "x": list(range(36)),
    "y": [
        *(1.1, 0.9, 1.1, 1.0, 1.2, 1.1, 1.1, 1.3, 1.7, 3.0, 5.3, 8.0, 9.2, 8.1, 5.3, 3.3, 2.3, 2.6),
        *(3.4, 4.7, 6.0, 6.4, 6.1, 4.8, 3.3, 2.4, 1.7, 1.7, 1.5, 1.7, 1.5, 1.6, 1.7, 1.6, 1.8, 1.6),
    ],
}
_VOLTS = [
    1.722, 1.712, 1.688, 1.654, 1.596, 1.521, 1.437, 1.352, 1.279, 1.162, 1.079, 0.990, 0.881,
    0.769, 0.661, 0.549,
]  # fmt: skip

FIT: Examples = {
    "auto": ("auto: a straight line, with every default", _LINE),
    "closed_form": ("closed_form: a straight line", {**_LINE, "method": "closed_form"}),
    "normal_equations": (
        "normal_equations: a plane through named columns",
        {**_PLANE, "method": "normal_equations"},
    ),
    "qr": ("qr: a cubic", {**_WAVE, "model": {"type": "polynomial", "degree": 3}, "method": "qr"}),
    "svd": (
        "svd: rows of two columns",
        {
            "x": [[6, 2], [8, 1], [10, 0], [14, 2], [18, 0]],
            "y": [7, 9, 13, 17, 18],
            "method": "svd",
        },
    ),
    "gradient_descent": (
        "gradient_descent: the textbook rule, with its history",
        {
            **_LINE,
            "method": {"type": "gradient_descent", "learning_rate": 0.01, "tolerance": 1e-6},
            "include": ["history"],
        },
    ),
    "levenberg_marquardt": (
        "levenberg_marquardt: a formula, with no start values",
        {
            **_DECAY,
            "model": {"type": "formula", "formula": "a*exp(-b*x)+c"},
            "method": "levenberg_marquardt",
        },
    ),
    "derived": (
        "derived: a half-life, with a profile interval",
        {
            **_DECAY,
            "model": "exponential",
            "derived": {"half_life": "-log(2)/b"},
            "intervals": "profile",
        },
    ),
    "hc3": ("hc3: errors that allow for unequal scatter", {**_LINE, "standard_errors": "hc3"}),
    "coordinate_descent": (
        "coordinate_descent: the lasso",
        {**_PLANE, "penalty": {"type": "lasso", "lambda": 100}, "method": "coordinate_descent"},
    ),
    "interior_point": (
        "interior_point: least absolute deviations",
        {**_OUTLIER, "loss": "l1", "method": "interior_point"},
    ),
    "exchange": (
        "exchange: the smallest largest error",
        {**_LINE, "loss": "linf", "method": "exchange"},
    ),
    "irls": (
        "irls: a robust line that marks its outlier",
        {**_OUTLIER, "loss": "bisquare", "method": "irls", "include": ["diagnostics"]},
    ),
    "dose_response": (
        "A dose-response curve with a bound, kept for /v1/predict",
        {
            "x": _DOSES,
            "y": _RESPONSES,
            "model": "four_pl",
            "parameters": {"bottom": {"min": 0}},
            "include": ["fitted_model"],
        },
    ),
    "readings": (
        "Unknowns read off a standard curve",
        {
            "x": _DOSES,
            "y": _RESPONSES,
            "model": "four_pl",
            "predict": {"y": [20, 65.5, 104, None]},
        },
    ),
    "poisson": (
        "Counts of decays, and their lifetime",
        {
            "x": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9],
            "y": [52, 30, 22, 11, 9, 4, 4, 1, 0, 1],
            "model": "n*exp(-x/tau)",
            "loss": "poisson",
        },
    ),
    "binomial": (
        "Deaths out of twenty, and the dose that kills half",
        {
            "x": [1, 2, 4, 8, 16, 32],
            "y": [1, 4, 9, 13, 18, 20],
            "trials": 20,
            "model": "1/(1+(ld50/x)^h)",
            "loss": "binomial",
        },
    ),
    "x_sigma": (
        "Two methods that both have errors",
        {**_LINE, "sigma": 0.7, "x_sigma": 0.4},
    ),
    "weights_by_rule": (
        "Noise that grows with the signal, and a range of x",
        {
            **_DECAY,
            "model": "exponential",
            "weights": "1/fitted^2",
            "range": [1, None],
            "predict": {"x": [2.5]},
        },
    ),
    "quantile": ("The upper quartile", {**_LINE, "loss": {"type": "quantile", "tau": 0.75}}),
    "automatic_degree": (
        "A polynomial that chooses its degree",
        {**_WAVE, "model": {"type": "polynomial", "degree": "auto"}},
    ),
    "peaks": ("A spectrum, whose peaks are found and counted", {**_SPECTRUM, "model": "peaks"}),
    "automatic_ridge": (
        "Degree 9, with a ridge that chooses its λ",
        {**_WAVE, "model": {"type": "polynomial", "degree": 9}, "penalty": "ridge"},
    ),
    "spline": (
        "A sensor's calibration as a monotone spline, with a reading turned into x",
        {
            "x": [2, 4, 7, 10, 14, 18, 22, 26, 30, 40, 60, 100, 150, 200, 250, 300],
            "y": _VOLTS,
            "model": {"type": "spline", "monotone": "decreasing"},
            "predict": {"y": [1.25]},
        },
    ),
    "dates": (
        "A trend in dates, with a missing value and a prediction",
        {
            "x": ["2026-01-01", "2026-02-01", "2026-03-01", "2026-04-01", "2026-05-01"],
            "y": [102, 109, None, 124, 133],
            "missing": "drop",
            "predict": {"x": ["2026-03-01"]},
        },
    ),
}

BATCH: Examples = {
    "shared_x": (
        "Two dose-response curves on the same doses",
        {
            "model": "four_pl",
            "x": _DOSES,
            "datasets": [
                {"id": "A", "y": _RESPONSES},
                {"id": "B", "y": [3.1, 2.8, 4.6, 8.2, 19.5, 44.0, 73.9, 88.7, 94.8]},
            ],
        },
    ),
    "shared_parameters": (
        "Relative potency, from two curves between the same plateaus",
        {
            "model": "four_pl",
            "shared": ["bottom", "top"],
            "derived": {"potency": "ec50[B]/ec50[A]"},
            "x": _DOSES,
            "datasets": [
                {"id": "A", "y": _RESPONSES},
                {"id": "B", "y": [3.9, 4.2, 6.1, 9.2, 20.5, 44.0, 75.9, 91.7, 97.8]},
            ],
        },
    ),
    "own_x": ("Lines of different lengths", {"datasets": [_LINE, _OUTLIER]}),
}

COMPARE: Examples = {
    "candidates": (
        "A line, a parabola and an exponential",
        {
            **_DECAY,
            "candidates": [
                {"model": "linear"},
                {"model": {"type": "polynomial", "degree": 2}},
                {"model": "exponential"},
            ],
        },
    ),
    "everything": ("Low-degree polynomials and every named curve", _DECAY),
}

_FITTED_MODEL = {
    "format_version": 2,
    "columns": [{"name": "x", "min": 1, "max": 32}],
    "formula": "vmax*x/(km+x)",
    "parameters": ["vmax", "km"],
    "values": [9.9867, 4.9765],
    "covariance_root": [[0.0487, 0.0808], [0, 0.1409]],
    "noise": 0.0692,
    "degrees_of_freedom": 4,
    "weighting": "none",
    "confidence": 0.95,
}

PREDICT: Examples = {
    "forward": ("The curve at new points", {"fitted_model": _FITTED_MODEL, "x": [3, 12]}),
    "inverse": ("From readings to concentrations", {"fitted_model": _FITTED_MODEL, "y": [4, 7]}),
}

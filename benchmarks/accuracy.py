"""Correct digits on NIST's linear problems."""

import warnings

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

from benchmarks.linear import coefficients_of
from benchmarks.race import in_process
from benchmarks.samples import nist
from benchmarks.tables import heading, line


def _digits(found, certified):
    """Of the worst coefficient. NIST certifies 15."""
    error = np.max(np.abs(np.divide(found, certified) - 1))
    return f"{abs(np.log10(np.clip(error, 1e-15, 1))):.1f}"


def digits(_):
    peers = "numpy.linalg.lstsq", "statsmodels OLS, best method", "scikit-learn"
    heading("Correct digits in the worst coefficient", "NIST problem", "fitd", *peers)
    for name, (request, certified) in nist("least-squares").items():
        x, y = np.array(request["x"], float), np.array(request["y"], float)
        model = request.get("model", {"type": "linear"})
        intercept, answer = model.get("intercept", True), certified["coefficients"]
        terms = x if x.ndim > 1 else x[:, None] ** np.arange(1, model.get("degree", 1) + 1)
        design = sm.add_constant(terms) if intercept else terms
        with warnings.catch_warnings(action="ignore"):  # It takes Filip for singular.
            by_method = [sm.OLS(y, design).fit(method).params for method in ("pinv", "qr")]
        # Its default tolerance drops every direction a million times weaker than the strongest.
        learner = LinearRegression(fit_intercept=intercept, tol=1e-16).fit(terms, y)
        line(
            name,
            _digits(in_process(x, y, model=model)().coefficients, answer),
            _digits(np.linalg.lstsq(design, y, rcond=1e-16)[0], answer),
            max((_digits(found, answer) for found in by_method), key=float),
            _digits(coefficients_of(learner)[not intercept :], answer),
        )

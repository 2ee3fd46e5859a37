"""Shorthand for calling the fitting endpoints with NumPy data."""

import numpy as np
import orjson
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32 - 1)


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def post(client, path, request):
    return client.post(path, content=orjson.dumps(request, default=lambda value: value.tolist()))


def answer(client, path, **request):
    response = post(client, path, request)
    assert response.status_code == 200, response.text
    return response.json()


def fit(client, x, y, **options):
    return answer(client, "/v1/fit", x=x, y=y, **options)


def refusal(client, path="/v1/fit", status=422, **request):
    response = post(client, path, request)
    assert response.status_code == status, response.text
    return response.json()["detail"]


def codes(reply):
    return [warning["code"] for warning in reply["warnings"]]


def errors(reply):
    return [parameter["standard_error"] for parameter in reply["parameters"].values()]


def polynomial(degree, **options):
    return {"type": "polynomial", "degree": degree, **options}


def formula(text):
    return {"type": "formula", "formula": text}


def starts(**values):
    return {name: {"start": value} for name, value in values.items()}


def evaluate(equation, **columns):
    """An `equation`, by Python's own arithmetic."""
    return eval(equation, {**vars(np), **columns})


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


def plane(seed, rows=30, columns=3, noise=0.3):
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, columns))
    y = 1 + x @ random.standard_normal(columns) + noise * random.standard_normal(rows)
    return x, y, random

"""Valid requests of awkward shapes, with every kind of option: wide data, one row, all parameters
fixed, huge iteration counts, formulas as large as the limits allow.

Kernels check no bounds unless NUMBA_BOUNDSCHECK=1, which must be set before Numba is imported. So
the tests run `python -m tests.support.shape_fuzzing FIRST_SEED COUNT` in a process of its own.
"""

import asyncio
import math
import re
import sys
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import orjson

from fitd.formula.names import MAX_PARAMETERS
from fitd.formula.syntax import MAX_NESTING
from fitd.http.app import create_app
from fitd.http.resources import cores
from fitd.models.curves.named import NAMED_CURVES
from fitd.runtime.budget import Limits
from fitd.runtime.threads import use_threads
from fitd.settings import Settings

FORMULAS = {
    "a*x+b": "a b",
    "a*(1-exp(-k*x))": "a k",
    "a*sin(w*x+p)+b*sin(v*x+q)+c": "a b c p q v w",
    "a*log(b*x)": "a b",
    "a+b*max(x-c,0)": "a b c",
    "a*b*x": "a b",
    "+".join(f"a{k}*exp(-(x-m{k})**2/s{k}**2)" for k in range(4)): "a0 m0 s0 a1",
}
#: A large formula repeats some of these. Each has a number for its #, and a nest has the rest of
#: the formula for its @.
TERMS = [
    "exp(-k#*x)",
    "a#*exp(-k#*x)",
    "a#*sin(w#*x+p#)",
    "sin(x+p#)",
    "a#*exp(-(x-m#)^2/s#^2)",
    "a#*voigt(x-m#,s#,g#)",
    "where(x<t#,a#,0)",
    "a#*max(x-t#,0)",
    "abs(x-t#)",
    "sqrt(x-t#)",
    "x^n#/(k#+x^n#)",
    "a#*x^#",
]
NESTS = ["sin(w#*@+p#)", "a#/(b#+@)", "max(a#*@,b#)", "(@+b#)^n#", "log(a#+@)", "where(x<t#,a#,@)"]
EXTRAS = ["fitted", "residuals", "covariance", "diagnostics", "history", "fitted_model"]
_BROKEN = b'"internal_error"'
#: What a reply holds if it has a fault, any other refusal, or a fit that was cut short.
_MARKS = (_BROKEN, b'"about:blank"', b'"time_limit"')


class Drawing:
    """The random choices of one request."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return self.random.random() < share

    def size(self, most):
        """Tiny as often as not, and otherwise spread over the orders of magnitude."""
        if self.chance(0.3):
            return int(self.random.integers(1, 7))
        return round(math.exp(self.random.uniform(math.log(5), math.log(most))))

    def model(self):
        """A model, its number of columns, and some or all of its parameters' names."""
        kinds = ["linear", "polynomial", "automatic", "named", "named", "formula"]
        kind = self.one_of(*kinds, *kinds, "peaks", "spline", "large")
        if kind == "large":
            text = self.large_formula()
            return {"type": "formula", "formula": text}, 1, _parameters_in(text)[:4]
        if kind == "peaks":
            shape = self.one_of("gaussian", "lorentzian", "pseudo_voigt", "voigt")
            options = {"count": self.one_of("auto", 1, 3), "background": self.one_of(None, 0, 2)}
            return {"type": kind, "shape": shape, **options}, 1, ["height1", "center1"]
        if kind == "spline":
            options = {"smoothing": self.one_of("auto", "auto", 1e-9, 1.0)}
            return {"type": kind, "monotone": self.one_of(None, "increasing"), **options}, 1, []
        if kind == "named":
            name = self.one_of(*NAMED_CURVES)
            return name, 1, NAMED_CURVES[name].names
        if kind == "formula":
            text = self.one_of(*FORMULAS)
            return {"type": "formula", "formula": text}, 1, FORMULAS[text].split()
        intercept = self.chance(0.8)
        if kind == "linear":
            model, columns = {"type": "linear"}, self.one_of(1, self.size(1500))
        else:
            columns = self.one_of(1, 1, 2, 5)
            degree = "auto" if kind == "automatic" else self.one_of(1, 2, 3, 40 // columns**2 + 1)
            model = {"type": "polynomial", "degree": degree}
        names = ["x"] if columns == 1 else [f"x{k + 1}" for k in range(columns)]
        return {**model, "intercept": intercept}, columns, ["intercept"] * intercept + names

    def large_formula(self):
        """A sum, a product or a nest of many parts, mostly alike, and often as many as may be."""
        if self.chance(0.25):
            parts, most = [self.one_of(*NESTS) for _ in range(self.one_of(1, 3))], MAX_NESTING // 2
        else:
            sign = self.one_of("+", "+", "+", "-", "*")
            parts = [f"@{sign}{self.one_of(*TERMS)}" for _ in range(self.one_of(1, 1, 3))]
            most = MAX_PARAMETERS
        text = "x"
        for k in range(self.one_of(most, self.random.integers(4, most))):
            longer = self.one_of(*parts).replace("#", str(k)).replace("@", text)
            is_too_long = len(longer) > Limits().max_formula_length
            if is_too_long or len(_parameters_in(longer)) > MAX_PARAMETERS:
                break
            text = longer
        return text

    def x(self, rows, columns):
        x = self.random.uniform(0.1, 10, (rows, columns))
        if self.chance(0.15):
            x = np.round(x / 3) + 1
        if self.chance(0.1):
            x[:, -1] = self.one_of(x[:, 0], 0.0, 1.0)
        x = x * self.one_of(1, 1, 1, 1e-9, 1e12) + self.one_of(0, 0, 0, 0, 0, -5, 1.7e9)
        return np.ascontiguousarray(x[:, 0] if columns == 1 else x)

    def y(self, x):
        first = x.reshape(len(x), -1)[:, 0]
        t = (first - first.min()) / (np.ptp(first) or 1)
        y = self.one_of(t, np.exp(-3 * t), np.sin(9 * t), 1 / (1 + 50 * (t - 0.4) ** 2), 0 * t + 1)
        y = y + self.one_of(0, 0.02, 0.02, 1) * self.random.standard_normal(len(t))
        if self.chance(0.1):
            y[self.random.integers(len(y))] = self.one_of(1e6, 5e-324, math.nan)
        return y * self.one_of(1, 1, 1, 1, 1e-12, 1e15, 5e-324)

    def readings(self, x, loss):
        """y, with what is known of its noise."""
        y = self.y(x)
        if loss not in ("poisson", "binomial"):
            return {"y": y, **self.noise(len(y))}
        counts = np.round(20 * np.abs(y) / (np.abs(np.nan_to_num(y)).max() or 1))
        return {"y": counts, "trials": 20} if loss == "binomial" else {"y": counts}

    def noise(self, rows):
        if self.chance(0.65):
            return {}
        if self.chance(0.15):
            return {"weights": self.one_of("1/y^2", "1/fitted^2")}
        if self.chance(0.15):
            return {"sigma": 0.05, "x_sigma": self.one_of(1e-12, 0.1, 100.0)}
        values = self.random.uniform(0.1, 2, rows) ** self.one_of(1, 1, 20)
        if self.chance(0.5):
            return {"sigma": values}
        return {"weights": values * (self.random.random(rows) < self.one_of(1, 1, 0.5))}

    def method(self, is_linear, loss):
        limit = {"max_iterations": self.one_of(1, 5, 10**8, 10**8)}
        limit |= {"tolerance": self.one_of(0, 1e-3)} if self.chance(0.4) else {}
        if loss in ("huber", "bisquare", "poisson", "binomial"):
            return {"type": "irls", **limit}
        if loss != "l2":
            return {"type": self.one_of("exchange", "interior_point"), **limit}
        if is_linear and self.chance(0.3):
            return self.one_of("normal_equations", "qr", "svd")
        names = ["auto", "levenberg_marquardt", "gradient_descent"]
        method = {"type": self.one_of(*names, *["coordinate_descent"] * is_linear), **limit}
        if method["type"] == "gradient_descent" and self.chance(0.5):
            method["learning_rate"] = self.one_of(1e-15, 1e-4, 1.0)
        if method["type"] == "gradient_descent" and is_linear and self.chance(0.4):
            method["batch_size"] = self.size(100)
        return method

    def options(self, model, names):
        is_linear = isinstance(model, dict) and "intercept" in model
        others = ["l1", "linf", "quantile", "huber", "bisquare", "poisson", "binomial"]
        loss = self.one_of(*["l2"] * 8, *others)
        options = {"model": model, "loss": loss, "missing": "drop"}
        if self.chance(0.05):
            options["range"] = [self.one_of(None, 2.0), 8.0]
        if self.chance(0.25):
            kind = self.one_of("ridge", "lasso", "elastic_net") if is_linear else "ridge"
            options["penalty"] = {"type": kind, "lambda": self.one_of("auto", 1e-6, 1.0)}
        if self.chance(0.3):
            options["method"] = self.method(is_linear, loss)
        if self.chance(0.3):
            rules = [{"fixed": 1.0}, {"min": 0.0}, {"min": -1.0, "max": 2.0}, {"start": 0.5}]
            rules = self.one_of(rules, rules[:1])
            options["parameters"] = {name: self.one_of(*rules) for name in names}
        if self.chance(0.15):
            options["intervals"] = self.one_of("wald", "profile")
        if self.chance(0.1):
            options["standard_errors"] = self.one_of("hc3", "ar1")
        if names and self.chance(0.15):
            options["derived"] = {"ratio": f"{names[0]}/{names[-1]}", "log": f"log({names[-1]})"}
            if self.chance(0.1):
                nest = "*".join(f"sin({name}+{k})" for k in range(25) for name in names[:4])
                options["derived"] = {"long": nest} | {f"d{k}": f"long+{k}" for k in range(30)}
        if self.chance(0.3):
            options["include"] = [extra for extra in EXTRAS if self.chance(0.5)]
        return options


def _parameters_in(large_formula):
    return list(dict.fromkeys(re.findall(r"\b[a-z][0-9]+", large_formula)))


def request(seed):
    """A path, and the body to post there."""
    draw = Drawing(seed)
    model, columns, names = draw.model()
    path = draw.one_of(*["/v1/fit"] * 14, *["/v1/fit/batch"] * 4, "/v1/compare", "/v1/plot")
    members = draw.size(2000) if path == "/v1/fit/batch" else 1
    rows = draw.size(max(6, 200_000 // (columns * members)))
    x, body = draw.x(rows, columns), draw.options(model, names)
    if draw.chance(0.15):
        body["predict"] = {"x": draw.x(draw.size(max(6, 20_000 // (columns * members))), columns)}
    elif draw.chance(0.08):
        body["predict"] = {"y": draw.y(draw.x(draw.size(max(6, 5000 // members)), 1))}
    if path == "/v1/fit/batch":
        datasets = [draw.readings(x, body["loss"]) for _ in range(members)]
        if draw.chance(0.3):
            body["shared"] = list(names[: draw.one_of(0, 1, 2, len(names))])
        return path, {**body, "x": x, "datasets": datasets}
    if path == "/v1/compare":
        body = {key: body[key] for key in body.keys() & {"missing", "include", "predict"}}
        if draw.chance(0.25):
            count = draw.one_of(2, 100)
            body["candidates"] = [{"model": draw.large_formula()} for _ in range(count)]
    return path, {**body, "x": x, **draw.readings(x, body.get("loss"))}


class Outcome(NamedTuple):
    status: int
    seconds: float
    #: Whether the reply, or any member of it, reports a fault in fitd itself.
    broke: bool
    #: Whether all that was asked for was done, with no refusal and no time limit.
    is_complete: bool


class Service:
    """The application in this process. It keeps no copy of a reply, so its memory can be traced."""

    def __init__(self, max_seconds):
        use_threads(cores())  # As `fitd serve` does.
        self.app = create_app(Settings(access_log=False, max_seconds=max_seconds))
        self._runner = asyncio.Runner()

    def post(self, path, content):
        began = time.monotonic()
        status, marks = self._runner.run(self._post(path, content))
        return Outcome(status, time.monotonic() - began, _BROKEN in marks, not marks)

    async def _post(self, path, content):
        starts, statuses, marks = list(range(0, len(content), 2**16)), [], set()
        headers = [(b"host", b"localhost"), (b"content-length", b"%d" % len(content))]
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}

        async def receive():
            if not starts:
                await asyncio.Future()  # The client stays connected.
            first = starts.pop(0)
            piece = content[first : first + 2**16]
            return {"type": "http.request", "body": piece, "more_body": bool(starts)}

        async def send(message):
            statuses.append(message.get("status"))
            marks.update(mark for mark in _MARKS if mark in message.get("body", b""))

        await self.app({**scope, "headers": headers}, receive, send)
        return statuses[0], marks


def encoded(seed):
    path, body = request(seed)
    return path, orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)


def check(service, seed):
    """Post one request, which must get an answer or a refusal. A stray index is a 500."""
    outcome = service.post(*encoded(seed))
    assert outcome.status in (200, 413, 422) and not outcome.broke, f"Seed {seed}: {outcome}"
    return outcome


if __name__ == "__main__":
    service, (first, count) = Service(max_seconds=0.2), map(int, sys.argv[1:])
    statuses = Counter(str(check(service, seed).status) for seed in range(first, first + count))
    print(orjson.dumps(statuses).decode())

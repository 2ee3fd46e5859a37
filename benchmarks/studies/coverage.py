"""How often 95% intervals cover the truth."""

import numpy as np
from scipy import signal

import fitd
from benchmarks.studies.calls import fit, predict
from benchmarks.tables import heading, line, verdict
from tests.support.truths import FUNCTIONS

_REPEATS = 3_000
_EVEN, _DOSES = np.linspace(0, 10, 30), np.geomspace(0.03, 300, 30)
#: Options, x, the true parameters, and the x at which to predict and invert.
_PROBLEMS = {
    "line": ({"model": "linear"}, _EVEN, [1, 0.5], 7),
    "line, `huber`": ({"model": "linear", "loss": "huber"}, np.linspace(0, 10, 100), [1, 0.5], 7),
    "line, `l1`": ({"model": "linear", "loss": "l1"}, np.linspace(0, 10, 2000), [1, 0.5], 7),
    "`exponential`": ({"model": "exponential"}, _EVEN, [5, -0.4, 1], 2),
    "`gaussian`": ({"model": "gaussian"}, _EVEN, [5, 4, 1.2, 1], 5),
    "`logistic`": ({"model": "logistic"}, _EVEN, [5, 1.2, 5, 1], 5.5),
    "`four_pl`": ({"model": "four_pl"}, _DOSES, [1, 6, 3, 1.1], 5),
    "`michaelis_menten`": ({"model": "michaelis_menten"}, _EVEN, [6, 2], 2.5),
    "`damped_sine`": ({"model": "damped_sine"}, _EVEN, [5, 0.2, 1.5, 0.4, 1], 1.8),
}


def _covers(interval, value):
    low, high = interval
    return not (value < low or value > high)  # An open end is infinite, or NaN.


def coverage(seed):
    heading("Coverage of 95% intervals", "Problem", "Parameters", "Curve", "New reading", "Inverse")
    met = True
    for title, (options, x, truth, new) in _PROBLEMS.items():
        function = FUNCTIONS.get(options["model"], lambda x, a, b: a + b * x)
        random, curve, there, hits = (
            np.random.default_rng(seed),
            function(x, *truth),
            function(new, *truth),
            [],
        )
        noise = 0.02 * np.ptp(curve)
        for _ in range(_REPEATS):
            y, reading = (
                curve + noise * random.standard_normal(len(x)),
                there + noise * random.standard_normal(),
            )
            reply = fit(x, y, predict={"x": [new]}, include=["fitted_model"], **options)
            inverse = predict(fitted_model=reply["fitted_model"], y=[float(reading)])
            bands, parameters = reply["predictions"], reply["parameters"].values()
            hits.append(
                [
                    *(_covers(p["interval"], v) for p, v in zip(parameters, truth, strict=True)),
                    _covers(bands["confidence"][0], there),
                    _covers(bands["prediction"][0], reading),
                    any(_covers(interval, new) for interval in inverse["intervals"][0]),
                ]
            )
        shares = np.mean(hits, axis=0)
        met &= bool((np.abs(shares - 0.95) <= 0.02).all())
        line(
            title,
            f"{shares[:-3].min():.1%} to {shares[:-3].max():.1%}",
            *(f"{s:.1%}" for s in shares[-3:]),
        )
    print(f"\nAll from 93% to 97%: {verdict(met)}.")
    return met


def _drifting(random, shape, rho):
    """Stationary AR(1) noise of unit variance along each row."""
    shocks = random.standard_normal(shape)
    shocks[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def _hard_problems(random):
    """Title, x, readings, options, the quantity, its true value, and the options that help."""
    few, many = np.linspace(1, 10, 8), np.linspace(1, 10, 100)
    rise = 20 * (1 - np.exp(-0.15 * few)) + 1.5 * random.standard_normal((_REPEATS, len(few)))
    weak = {"model": "a*(1-exp(-k*x))", "derived": {"half_life": "log(2)/k"}}
    for name, truth in (("a", 20), ("k", 0.15), ("half_life", np.log(2) / 0.15)):
        yield f"`{name}` of a slow rise, 8 points", few, rise, weak, name, truth, {}
    shape = (_REPEATS, len(many))
    fanning = 2 * many + many**2 / 20 * random.standard_normal(shape)
    yield "Slope, scatter as x², `hc3`", many, fanning, {}, "x", 2, {"standard_errors": "hc3"}
    for rho in (0.5, 0.8):
        drifting = 2 * many + _drifting(random, shape, rho)
        yield f"Slope, ρ = {rho}, `ar1`", many, drifting, {}, "x", 2, {"standard_errors": "ar1"}


def hard_coverage(seed):
    """The same where Wald's classical intervals are known to fail."""
    heading("Coverage where the usual intervals fail", "Quantity", "Wald's, classical", "fitd")
    met = True
    for title, x, y, options, name, truth, remedy in _hard_problems(np.random.default_rng(seed)):
        shares = []
        for own in ({"intervals": "wald"}, remedy):
            table = fitd.fit_batch(x, y, **options, **own).table()
            is_outside = (truth < table[f"{name}_low"]) | (truth > table[f"{name}_high"])
            shares.append(1 - is_outside.mean())
        met &= bool(abs(shares[1] - 0.95) <= 0.02)
        line(title, *(f"{share:.1%}" for share in shares))
    print(f"\nAll from 93% to 97%: {verdict(met)}.")
    return met

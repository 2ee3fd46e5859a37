"""How often the checks warn of fits that are right, and how often they name what is wrong."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import fitd
from benchmarks.tables import heading, line, verdict

_ALARMS = {"lack_of_fit", "correlated_residuals", "unequal_variance", "outliers"}
_MOST_FALSE_ALARMS, _LEAST_DETECTION = 0.01, 0.93
#: Each scenario has this many data sets, or as many as make this many rows.
_SETS, _ROWS = 4_000, 4_000_000


class Scenario(NamedTuple):
    title: str
    x: np.ndarray
    #: From a generator and x, repeated for each data set, to y.
    draw: object
    options: dict | None = None
    #: The warning that is due, if any.
    code: str | None = None


def _span(rows):
    return np.linspace(1, 10, rows)


def _line(random, x):
    return random.normal(1 + 2 * x)


def _bent(deviation):
    return lambda random, x: random.normal(1 + 2 * x + 0.2 * x * x, deviation)


def _drifting(rho):
    def draw(random, x):
        noise = lfilter([1], [1, -rho], random.normal(size=(len(x), x.shape[1] + 50)))
        return 1 + 2 * x + noise[:, 50:]

    return draw


def _proportional(random, x):
    return random.normal(1 + 2 * x, 0.05 * (1 + 2 * x))


def _response(random, x):
    return random.normal(5 + 100 / (1 + (10 / x) ** 1.2), 3)


def _flat(random, x):
    return random.normal(5, 1, x.shape)


def _peaks(random, x):
    return random.normal(20 * np.exp(-2 * (x - 4) ** 2) + 4 * np.exp(-2 * (x - 7.5) ** 2))


def _decay(height):
    """Counts that fall from 16 to 2.7, with a peak whose σ is 1/600 of their range."""
    return lambda random, x: random.poisson(
        20 * np.exp(-x / 5) + height * np.exp(-(((x - 7.3) / 0.015) ** 2) / 2)
    )


def _spoiled(draw, rows, shift):
    def spoil(random, x):
        y = draw(random, x)
        y[:, rows] += shift
        return y

    return spoil


_DOSES, _FOUR_PL = np.geomspace(0.3, 300, 8).repeat(3), {"model": "four_pl"}
_COUNTS = {"model": "a*exp(-k*x)", "loss": "poisson"}
_CUBE = np.random.default_rng(0).random((40, 3))
_SHAPE = "correlated_residuals"

_RIGHT = [
    *(Scenario(f"Line, {rows:,} rows", _span(rows), _line) for rows in (8, 60, 1_000, 20_000)),
    Scenario("Plane, 40 rows", _CUBE, lambda random, x: random.normal(x @ [1, -2, 3], 0.2)),
    Scenario("`four_pl`, 8 doses in triplicate", _DOSES, _response, _FOUR_PL),
    Scenario("Line with `sigma`, 20 rows", _span(20), _line, {"sigma": 1}),
    Scenario("Line under `bisquare`, 30 rows", _span(30), _line, {"loss": "bisquare"}),
    Scenario(
        "Decay of counts from 5 to 0.1, 50 rows",
        _span(50),
        lambda random, x: random.poisson(8 * np.exp(-0.4 * x)),
        _COUNTS,
    ),
    Scenario("Decay of counts from 16 to 3, 4,000 rows", _span(4_000), _decay(0), _COUNTS),
    Scenario(
        "Line rounded to 4 times its noise, in triplicate",
        _span(8).repeat(3),
        lambda random, x: random.normal(1 + 2 * x, 0.25).round(),
    ),
    Scenario("Line through a bend of 0.1σ, 5,000 rows", _span(5_000), _bent(12)),
]
_WRONG = [
    Scenario("Line through a bend of 5σ, 8 rows", _span(8), _bent(0.3), code=_SHAPE),
    Scenario("Line through a bend of 1.1σ, 30 rows", _span(30), _bent(1.2), code=_SHAPE),
    Scenario("Line through a bend of 0.8σ, 20,000 rows", _span(20_000), _bent(1.5), code=_SHAPE),
    Scenario("A second peak of 4σ, 100 rows", _span(100), _peaks, {"model": "gaussian"}, _SHAPE),
    Scenario(
        "A narrow peak of 7σ in counts, 4,000 rows", _span(4_000), _decay(15), _COUNTS, _SHAPE
    ),
    Scenario("Noise correlated by 0.5, 100 rows", _span(100), _drifting(0.5), code=_SHAPE),
    Scenario("Noise correlated by 0.5, 20,000 rows", _span(20_000), _drifting(0.5), code=_SHAPE),
    Scenario("A bend of 1.6σ, 6 × 4 replicates", _span(6).repeat(4), _bent(1), code="lack_of_fit"),
    Scenario("`sigma` half the noise, 30 rows", _span(30), _line, {"sigma": 0.5}, "lack_of_fit"),
    Scenario("Noise of 5% of y, 100 rows", _span(100), _proportional, code="unequal_variance"),
    Scenario("One of 20 rows 10σ out", _span(20), _spoiled(_line, 16, 10), code="outliers"),
    Scenario(
        "`four_pl`, one row 12σ out", _DOSES, _spoiled(_response, 10, 36), _FOUR_PL, "outliers"
    ),
    Scenario(
        "Two of 20,000 rows 1,000σ out",
        _span(20_000),
        _spoiled(_line, [7, 9_000], 1_000),
        code="outliers",
    ),
    Scenario("`sine` on noise, 60 rows", _span(60), _flat, {"model": "sine"}, "no_effect"),
    Scenario("`four_pl` on noise, 24 rows", _DOSES, _flat, _FOUR_PL, "no_effect"),
]


def _warnings(scenario, seed):
    """The codes of the checks, for each data set."""
    x, sets = scenario.x, min(_SETS, _ROWS // len(scenario.x))
    if scenario.code == "no_effect":
        sets //= 10  # A search on noise is slow.
    y = scenario.draw(np.random.default_rng(seed), np.broadcast_to(x, (sets, *x.shape)))
    batch = fitd.fit_batch(x, y, intervals="wald", **scenario.options or {}).to_dict()
    wanted = _ALARMS | {"no_effect"}
    return [{own["code"] for own in one["fit"]["warnings"]} & wanted for one in batch["results"]]


def checks(seed):
    heading("False alarms", "Right model", "Data sets", "Warned of")
    met = True
    for scenario in _RIGHT:
        found = _warnings(scenario, seed)
        share = np.mean([bool(codes & _ALARMS) for codes in found])
        met &= bool(share <= _MOST_FALSE_ALARMS)
        line(scenario.title, f"{len(found):,}", f"{share:.1%}")
    heading("Detection", "Fault", "Warning", "Data sets", "Found", "Another warning")
    for scenario in _WRONG:
        found = _warnings(scenario, seed)
        share = np.mean([codes == {scenario.code} for codes in found])
        other = np.mean([bool(codes - {scenario.code}) for codes in found])
        met &= bool(share >= _LEAST_DETECTION)
        line(
            scenario.title, f"`{scenario.code}`", f"{len(found):,}", f"{share:.1%}", f"{other:.1%}"
        )
    print(f"\nAt most 1% of false alarms, and at least 93% found: {verdict(met)}.")
    return met

"""Data in any container give the fit of the plain numbers."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fitd
from tests.support.fits import formula, plane

X, Y = [1, 2, 3, 4, 5, 6], [3, 4, 8, 9, 11, 14]
GAP = [3, 4, None, 9, 11, 14]
DAYS = [datetime(2026, 3, day, 12, 30, 0, 250_000) for day in X]


def line(x, y):
    return pytest.approx(np.polyfit(x, y, 1)[::-1])


@pytest.mark.parametrize(
    "y",
    [
        tuple(Y),
        [np.float32(value) for value in Y],
        [Decimal(value) for value in Y],
        np.array(Y, np.uint8),
        np.array(Y, ">f8"),
        np.array(Y, object),
        np.repeat(Y, 2)[::2],
        np.array(Y)[:, None],
        np.array(Y, "timedelta64[s]"),
        [timedelta(seconds=value) for value in Y],
        pd.Series(Y, dtype="category"),
        pd.Index(Y),
        pd.DataFrame({"signal": Y}),
        pa.chunked_array([Y[:2], Y[2:]]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_numbers(way, y):
    assert way.fit(range(1, 7), y).coefficients == line(X, Y)


@pytest.mark.parametrize(
    "y",
    [
        GAP,
        [3, 4, pd.NA, 9, 11, 14],
        np.ma.masked_equal(Y, 8),
        *(pd.Series(GAP, dtype=kind) for kind in ("Int64", "Float32", "int32[pyarrow]", object)),
        pa.array(GAP),
    ],
    ids=lambda y: type(y).__name__,
)
def test_missing_values(y):
    with pytest.raises(fitd.FitError, match=r"y\[2\] is missing"):
        fitd.fit(X, y)
    assert fitd.fit(X, y, missing="drop").coefficients == line(np.delete(X, 2), np.delete(Y, 2))


def test_booleans_are_0_and_1():
    flags = [False, False, True, False, True, True]
    for x in (flags, np.array(flags), pd.Series(flags, dtype="boolean")):
        assert fitd.fit(x, Y).coefficients == line(np.array(flags, float), Y)


@pytest.mark.parametrize(
    "x",
    [
        DAYS,
        [day.isoformat() for day in DAYS],
        np.array(DAYS, "datetime64[ns]"),
        list(np.array(DAYS, "datetime64[ns]")),
        pd.DatetimeIndex(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(DAYS, dtype="timestamp[ms][pyarrow]"),
        pd.Series(DAYS, dtype="timestamp[us, tz=UTC][pyarrow]").dt.tz_convert("Europe/Paris"),
        pa.array(DAYS),
        np.ma.array(np.array(DAYS, "datetime64[ns]")),
    ],
    ids=lambda x: type(x).__name__,
)
def test_dates_are_unix_seconds(way, x):
    seconds = [day.replace(tzinfo=UTC).timestamp() for day in DAYS]
    fit = way.fit(x, Y)
    assert fit == fitd.fit(seconds, Y)
    assert fit.predict(date(2026, 3, 2)) == fit.predict(1772409600)


def test_a_missing_date(way):
    for x in ([pd.NaT, *DAYS[1:]], pd.Series([None, *DAYS[1:]])):
        with pytest.raises(fitd.FitError, match=r"x\[0\] is missing"):
            way.fit(x, Y)


def test_columns_keep_their_names(way):
    x, y, _ = plane(0, columns=2)
    named = {"Temp (°C)": x[:, 0], "a/b": x[:, 1]}
    expected = np.linalg.lstsq(np.column_stack([np.ones(30), x]), y)[0]
    for table in (
        named,
        pd.DataFrame(named),
        pa.table(named),
        pd.DataFrame(named).to_records(False),
    ):
        fit = way.fit(table, y)
        assert list(fit.parameters) == ["intercept", *named]
        assert fit.coefficients == pytest.approx(expected)
    assert way.fit(pd.DataFrame(x), y) == way.fit(x, y)
    wider = pd.DataFrame({"note": "text", "a/b": x[:, 1], "Temp (°C)": x[:, 0]})
    assert fit.predict(wider) == fit.predict(x)


def test_a_series_has_its_name_unless_the_formula_calls_it_x():
    a = pd.Series(X, name="a")
    assert list(fitd.fit(a, Y).parameters) == ["intercept", "a"]
    assert list(fitd.fit(a, Y, model=formula("k*a + c")).parameters) == ["c", "k"]
    fit = fitd.fit(a, Y, model=formula("a*x + b"))
    assert fit.coefficients[::-1] == line(X, Y)
    assert fit.predict(pd.Series([2], name="other")) == fit.predict([2])


def test_series_whose_indexes_disagree_are_refused():
    x, y = pd.Series(X), pd.Series(Y)
    for call in (
        lambda: fitd.fit(x, y[::-1]),
        lambda: fitd.fit(X, y, weights=x[::-1]),
        lambda: fitd.fit({"a": x, "b": y[::-1]}, Y),
        lambda: fitd.fit_batch(x[::-1], y.to_frame()),
        lambda: fitd.fit_batch(x, datasets=[{"y": y[::-1]}]),
    ):
        with pytest.raises(fitd.FitError, match="different indexes"):
            call()
    assert fitd.fit(x[::-1], y[::-1]).coefficients == line(X, Y)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, np.array(Y) * 1j, "y is complex"),
        (X, np.ones((6, 2)), "use fit_batch"),
        (X, pd.DataFrame({"a": Y, "b": Y}), "use fit_batch"),
        (np.ones((6, 2, 2)), Y, "3 dimensions"),
        (X, pd.Series(DAYS), "y holds dates"),
        (X, pd.Series([3, 4, "ND", 9, 11, 14]), r"y\[2\] is text"),
        (X, [10**400, *Y[1:]], r"y\[0\] is too large"),
        (set(X), Y, "x should be a list"),
        (pd.DataFrame(np.ones((6, 2)), columns=["a", "a"]), Y, "Two columns"),
        (X, None, "y is required"),
        ([], [], "no rows"),
    ],
)
def test_what_is_no_data_is_refused(way, x, y, message):
    with pytest.raises(fitd.FitError, match=message):
        way.fit(x, y)


@pytest.mark.parametrize("options", [{}, {"loss": "l1"}, {"loss": "huber"}, {"penalty": "ridge"}])
def test_large_arrays_are_only_read(options):
    x, y, random = plane(0, rows=140_000, columns=2)
    given = {"x": x, "y": y, "weights": random.uniform(1, 2, len(y))}
    before = {name: array.copy() for name, array in given.items()}
    fitd.fit(**given, **options, include=["fitted", "residuals"])
    assert all(np.array_equal(given[name], before[name]) for name in given)

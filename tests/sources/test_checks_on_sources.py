"""A source gets the verdict that its rows would get if they were posted."""

import numpy as np
import pytest
from scipy import signal

from fitd.sources.rows import _SourceRows
from tests.support.fits import codes
from tests.support.serving import in_process
from tests.support.sources import answer, from_source, posted, write

ROWS = 9_000
_RANDOM = np.random.default_rng(0)
_X, _NOISE, _ORDER = np.linspace(1, 9, ROWS), _RANDOM.normal(size=ROWS), _RANDOM.permutation(ROWS)
_SORTED = {
    "x": _X,
    "level": _X.round(),
    "clean": _X + _NOISE,
    "bent": _X**2 + _NOISE,
    "drifting": _X + signal.lfilter([1], [1, -0.7], _NOISE),
    "fanning": _X * _NOISE,
    "wild": _X + _NOISE + 500 * np.isin(np.arange(ROWS), [5, 8_000]),
}
DATA = {name: column[_ORDER] for name, column in _SORTED.items()}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write(root / "ragged", DATA, [1, 700, 4_500], row_group_size=900)
    with in_process(data_root=root) as client:
        yield client


@pytest.mark.parametrize(
    ("x", "y", "due"),
    [
        ("x", "clean", []),
        ("x", "bent", ["correlated_residuals"]),
        ("x", "drifting", ["correlated_residuals"]),
        ("x", "fanning", ["unequal_variance"]),
        ("level", "bent", ["lack_of_fit"]),
    ],
)
def test_a_source_gets_the_warnings_of_the_same_rows_posted(client, x, y, due):
    columns = {"x": [x], "y": y}
    found = answer(from_source(client, "ragged", columns))
    assert codes(found) == due
    assert found["warnings"] == posted(client, DATA, columns, {})["warnings"]


@pytest.mark.parametrize("options", [{}, {"range": [1.002, None]}], ids=["all rows", "some"])
def test_outliers_are_named_by_their_files_and_rows(client, options):
    columns, starts = {"x": ["x"], "y": "wild"}, np.array([0, 1, 700, 4_500])
    rows = np.flatnonzero(DATA["wild"] > 100)
    files = np.searchsorted(starts, rows, "right") - 1
    places = [
        f'Row {row - starts[file] + 1} of "ragged/part-{file:02}.parquet", column "wild"'
        for row, file in zip(rows, files, strict=True)
    ]
    (warning,) = answer(from_source(client, "ragged", columns, options))["warnings"]
    (wanted,) = posted(client, DATA, columns, options)["warnings"]
    named, _, rest = warning["message"].partition(" lie ")
    assert (named, rest) == ("; ".join(places), wanted["message"].partition(" lie ")[2])


def test_the_checks_of_a_sound_fit_read_no_file_again(client, monkeypatch):
    passes, one_pass = [], _SourceRows._pass

    def counted(self, *arguments):
        passes.append(arguments)
        return one_pass(self, *arguments)

    monkeypatch.setattr(_SourceRows, "_pass", counted)
    columns = {"x": ["x"], "y": "clean"}
    answer(from_source(client, "ragged", columns))
    checked = len(passes)
    monkeypatch.setattr("fitd.inference.summary.check_all", lambda lot: ([{}], {}))
    answer(from_source(client, "ragged", columns))
    assert len(passes) == 2 * checked > 0

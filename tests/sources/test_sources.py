"""Sources that are streamed in the service's own process."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError
from fitd.sources import groups, rows
from fitd.sources.jobs import source_job
from fitd.tables.choice import Wanted
from fitd.tables.options import ReadOptions
from tests.support.serving import ENDLESS, SOURCE, in_process
from tests.support.sources import (
    FITS,
    answer,
    assert_agree,
    from_source,
    nist,
    posted,
    readings,
    write,
)

DATA = readings()
LINE = {"x": [1.0, 2.0, 3.0, 4.0], "y": [2.0, 4.1, 5.9, 8.2]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write(root / "whole", DATA)
    write(root / "ragged", DATA, [1, 1, 700, 1500, 1502, 5999], row_group_size=900)
    with in_process(data_root=root) as client:
        yield root, client


@pytest.fixture
def folder(shared, request):
    """A new folder under the root, which is named after the test."""
    path = shared[0] / request.node.name.replace("[", "-").replace("]", "")
    path.mkdir()
    return path


@pytest.fixture
def client(shared):
    return shared[1]


def refusal(client, source, columns=None, options=None):
    response = from_source(client, source, columns, options)
    assert response.status_code == 422, response.text
    return response.json()["detail"]


@pytest.mark.parametrize("name", FITS)
def test_a_source_fits_like_posted_data(client, name):
    expected = posted(client, DATA, *FITS[name])
    for source in ("whole", "ragged"):
        found = answer(from_source(client, source, *FITS[name]))
        assert found.keys() == {"columns", *expected}
        assert_agree(found, expected)


@pytest.mark.parametrize("name", ["filip", "longley"])
@pytest.mark.parametrize("cuts", [[5, 11], range(1, 16)], ids=["three", "sixteen"])
def test_ill_conditioned_data_keep_their_digits(client, folder, name, cuts):
    data, *fit = nist(name)
    write(folder, data, cuts)
    assert_agree(answer(from_source(client, folder.name, *fit)), posted(client, data, *fit))


@pytest.mark.parametrize("tau", [0.5, 0.8])
def test_repeated_rows_count_like_weights(client, tau):
    pairs, counts = np.unique([DATA["step"], DATA["count"]], axis=1, return_counts=True)
    options = {"loss": {"type": "quantile", "tau": tau}}
    merged = {"x": pairs[0], "y": pairs[1], "w": counts}
    expected = posted(client, merged, {"x": ["x"], "y": "y", "weights": "w"}, options)
    found = answer(from_source(client, "ragged", FITS["ties"][0], options))
    assert found["objective"] == pytest.approx(expected["objective"], rel=1e-10)


def test_typed_columns_and_defaults_are_those_of_an_upload(client, folder):
    columns = {
        "note": ["a", "b", "c", "d", "e"],
        "Day": pa.array([1, 2, 4, 8, 9], pa.int32()).cast(pa.date32()),
        "dose": ["1.5", "2", "7", "3", "1"],
        "Temp (°C)": pa.array([3, 1, 4, 1, 5], pa.int8()),
        "__index_level_0__": [9, 8, 7, 6, 5],
    }
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=2)
    upload = client.post("/v1/fit/file", files={"file": (folder / "a.parquet").read_bytes()})
    found = answer(from_source(client, f"{folder.name}/a.parquet", {"x": []}))
    assert list(found["parameters"]) == ["intercept", "Day", "dose"]
    assert_agree(found, answer(upload))


@pytest.mark.parametrize("most_readings", [99, 0], ids=["reread", "spilled"])
@pytest.mark.parametrize("held_cells", [2**23, 4000], ids=["held", "streamed"])
def test_groups_fit_like_a_batch(client, folder, monkeypatch, held_cells, most_readings):
    monkeypatch.setattr(groups, "_MOST_READINGS", most_readings)
    monkeypatch.setattr(groups, "HELD_CELLS", held_cells)
    labels = np.array(["b", "a", "b", " c", "b", "c", "d", None] * 750, object)
    labels[17] = "lonely"
    columns = {"t": DATA["t"], "site": pa.array(labels).dictionary_encode(), "y": DATA["plane"]}
    write(folder / "parts", columns, [1000, 4000], row_group_size=700)
    write(folder / "one", columns)
    options = {"loss": "huber", "missing": "drop"}
    upload = client.post(
        "/v1/fit/file",
        files={"file": (folder / "one/part-00.parquet").read_bytes()},
        data={"group_by": "site", "options": json.dumps(options)},
    )
    source, by = f"{folder.name}/parts", {"group_by": "site"}
    results = answer(from_source(client, source, by, options))["results"]
    assert [result["id"] for result in results] == ["b", "a", "c", "d", "lonely"]
    assert results[4]["error"] == answer(upload)["results"][4]["error"]
    for found, expected in zip(results[:4], answer(upload)["results"], strict=False):
        assert "750 of the rows" in found["fit"]["warnings"][0]["message"]
        assert_agree(found["fit"] | {"warnings": []}, expected["fit"] | {"warnings": []})
    assert "part-00.parquet" in refusal(client, source, by)


def test_interleaved_groups_are_read_only_twice(client, folder, monkeypatch):
    monkeypatch.setattr(groups, "HELD_CELLS", 1000)
    y = np.where(np.arange(6000) == 4007, np.nan, DATA["plane"])
    write(folder, {"t": DATA["t"], "site": np.arange(6000) % 40, "y": y}, [3000])
    counts, read = [], pq.ParquetFile.iter_batches

    def counted(*arguments, **options):
        for batch in read(*arguments, **options):
            counts.append(len(batch))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    results = answer(from_source(client, folder.name, {"group_by": "site"}))["results"]
    assert sum(counts) == 2 * 6000
    assert 'Row 1008 of "' in results.pop(7)["error"]["detail"]
    assert [result["fit"]["statistics"]["n"] for result in results] == [150] * 39
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "absent"))
    assert "TMPDIR" in refusal(client, folder.name, {"group_by": "site"})


def test_too_many_different_rows_on_an_l1_fit_are_refused(client, folder, monkeypatch):
    monkeypatch.setattr(rows, "_GATHERED_BYTES", 0)
    x = np.arange(400_000.0)
    write(folder, {"x": x, "y": np.where(x % 5, 2 * x, x * (x % 4))}, row_group_size=10_000)
    assert "bounded memory" in refusal(client, folder.name, options={"loss": "l1"})


def test_folder_names_are_columns(client, folder):
    for year, slope in ((2025, 1), (2026, 3)):
        write(folder / f"year={year}", {"x": LINE["x"], "y": np.multiply(LINE["x"], slope)}, [2])
    results = answer(from_source(client, folder.name, {"group_by": "year"}))["results"]
    assert [(r["id"], r["fit"]["coefficients"][1]) for r in results] == [(2025, 1), (2026, 3)]
    assert list(answer(from_source(client, folder.name))["parameters"]) == ["intercept", "x"]
    both = answer(from_source(client, folder.name, {"x": ["x", "year"]}))
    assert both["parameters"]["year"]["value"] == pytest.approx(5)


def test_paths_folders_and_globs(client, folder):
    write(folder / "a[1]", LINE, [2])
    write(folder / "b" / "deep", LINE)
    (folder / "b" / "_SUCCESS").touch()
    (folder / "b" / "link.parquet").symlink_to(folder / "a[1]" / "part-00.parquet")
    counts = {"": 10, "a[1]": 4, "b": 6, "*/*.parquet": 6, "**/part-00.parquet": 6, "**": 10}
    for source, count in counts.items():
        found = answer(from_source(client, f"{folder.name}/{source}"))
        assert found["statistics"]["n"] == count, source
    assert "No file matches" in refusal(client, f"{folder.name}/*.csv")
    (folder / "b" / "deep" / "up").symlink_to(folder)
    assert "link to a folder above" in refusal(client, folder.name)


def test_nothing_outside_the_root_is_read_or_shown(client, folder, tmp_path):
    write(tmp_path / "private", LINE)
    (folder / "out").symlink_to(tmp_path / "private")
    (folder / "file.parquet").symlink_to(tmp_path / "private" / "part-00.parquet")
    relative = os.path.relpath(tmp_path / "private", folder.parent)
    for start in (str(tmp_path / "private"), relative, f"file://{tmp_path}", f"{folder.name}/out"):
        ends = ("part-00.parquet", "absent.parquet", "p*", "q*")
        assert len({refusal(client, f"{start}/{end}") for end in ends}) == 1
    for end in ("", "*", "*/*", "**/part*", "file.parquet", "out/../private", "\0"):
        detail = refusal(client, f"{folder.name}/{end}")
        assert not any(word in detail for word in ("private", "part-00", str(folder.parent)))


def test_a_file_that_changes_between_passes_is_named(folder):
    write(folder, LINE, [2])
    job = source_job(".", folder, Wanted(), ReadOptions(), FitSpec(), Budget())
    with pytest.raises(FitError, match=r'"part-00\.parquet" changed'):
        job.run(Budget(), watcher=lambda _, share: share == 1 and write(folder, LINE, [3]))


def test_the_endpoint_is_off_without_a_root():
    with in_process() as client:
        assert "FITD_DATA_ROOT" in refusal(client, "whole")


def _spoil(path):
    content = bytearray(path.read_bytes())
    content[4:40] = b"\xff" * 36
    path.write_bytes(content)


def _table(**columns):
    return lambda path: pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (_spoil, "damaged"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not an ordinary file"),
        (lambda path: (path.unlink(), path.symlink_to("gone")), "cannot be read"),
        (lambda path: path.rename(path.with_name("_" + path.name)), "hidden"),
        (_table(x=[1.0]), 'column "y" is double in'),
        (_table(x=["1"], y=[1.0]), "but text in"),
        (_table(x=[1.0, 2.0], y=[1.0, None]), "Row 2 of"),
        (_table(x=[np.inf], y=[1.0]), "infinite"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named(client, folder, change, words):
    write(folder, LINE, [2, 3])
    change(folder / "part-01.parquet")
    detail = refusal(client, folder.name)
    assert words in detail and "part-01.parquet" in detail and str(folder) not in detail


def test_stray_text_is_not_taken_for_a_gap(client, folder):
    write(folder, LINE | {"x": ["1", "2", "3", "oops"]}, [3])
    assert '"oops"' in refusal(client, folder.name, options={"missing": "drop"})


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"y": "height"}, {}, 'no column "height"'),
        ({}, {"include": ["residuals"]}, "each row"),
        ({"group_by": "u"}, {"include": ["diagnostics"]}, "each row"),
        ({}, {"method": {"type": "gradient_descent", "batch_size": 8}}, "batch_size"),
        ({"x": ["t"], "weights": "u"}, {}, "is negative"),
        ({"x": ["t"], "weights": "w", "sigma": "s"}, {}, "not both"),
        ({}, {"x": [1]}, "options.x"),
    ],
)
def test_refusals(client, columns, options, words):
    assert words in refusal(client, "ragged", columns, options)


def test_sources_have_their_own_limits(folder):
    write(folder, {"x": ENDLESS["x"], "y": ENDLESS["y"]}, [100])
    endless = {key: ENDLESS[key] for key in ("model", "parameters", "method")}
    with in_process(data_root=folder, max_seconds=1e-9, max_cells=10, max_values=100) as client:
        assert answer(from_source(client, "."))["converged"]
    with in_process(data_root=folder, max_source_seconds=0.5) as client:
        assert answer(from_source(client, ".", options=endless))["stop_reason"] == "time_limit"
    with in_process(data_root=folder, max_source_seconds=1e-9) as client:
        assert "FITD_MAX_SOURCE_SECONDS" in refusal(client, ".")


@pytest.mark.parametrize("path", ["ragged", "ragged/part-*.parquet"])
def test_the_command_line_takes_a_folder_or_a_glob(shared, client, path):
    done = subprocess.run(
        [sys.executable, "-m", "fitd", "fit", path, "--x=t", "--y=plane", "--json"],
        cwd=shared[0],
        env=os.environ | {"PYTHONPATH": str(SOURCE)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == answer(from_source(client, path, {"x": "t", "y": "plane"}))


def test_ar1_needs_a_source_in_order(shared):
    columns, options = {"x": ["u"], "y": "plane"}, {"standard_errors": "ar1"}
    response = from_source(shared[1], "ragged", columns, options)
    assert response.status_code == 422
    assert 'in order of "u"' in response.json()["detail"]

"""A source's columns are chosen and read as those of the same file, uploaded."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitd.sources import groups
from tests.support.sample_files import fitted, refused, upload
from tests.support.serving import in_process

CASES = Path(__file__).parents[1] / "tables/cases/files"
DRAW, COUNT = np.random.default_rng(5), 120
DOSE = DRAW.uniform(0, 10, COUNT)
WIDE = pa.table(
    {
        "site": DRAW.choice(["north", "east", "N/A"], COUNT),
        "plot": DRAW.integers(1, 3, COUNT),
        "dose": DOSE,
        "a": np.where(np.arange(COUNT) % 17 == 3, -9999, 2 * DOSE + DRAW.normal(size=COUNT)),
        "b": 3 * DOSE + DRAW.normal(size=COUNT),
        "wet": DRAW.random(COUNT) < 0.5,
    }
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    pq.write_table(WIDE, root / "wide.parquet", row_group_size=50)
    for path in CASES.glob("*.parquet"):
        (root / path.name).write_bytes(path.read_bytes())
    with in_process(data_root=root) as client:
        yield root, client


def assert_alike(service, name, fields, options):
    root, client = service
    form = {key: json.dumps(value) if value is True else value for key, value in fields.items()}
    expected = fitted(upload(client, (root / name).read_bytes(), options=options, **form))
    body = {"source": name, "options": options, **fields}
    found = fitted(client.post("/v1/fit/source", json=body))
    assert found["columns"] == expected["columns"]
    results = (reply.get("results", [{"id": 0, "fit": reply}]) for reply in (found, expected))
    for own, other in zip(*results, strict=True):
        assert own["id"] == other["id"]
        assert own["fit"]["coefficients"] == pytest.approx(other["fit"]["coefficients"], rel=1e-8)
        assert own["fit"]["statistics"]["n"] == other["fit"]["statistics"]["n"]


@pytest.mark.parametrize(
    "fields",
    [
        {"x": ["dose", "wet"], "y": "b"},
        {"x": "dose", "y": "*"},
        {"x": "dose", "y": ["a", "b"], "stack": True},
        {"x": "dose", "y": "a", "group_by": ["site", "plot"]},
        {"x": "dose", "y": ["a", "b"], "group_by": "site"},
        {"x": "dose", "y": ["a", "b"], "group_by": ["plot", "wet"], "stack": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("held_cells", [groups.HELD_CELLS, 120])
def test_wide_tables_and_groups(service, monkeypatch, fields, held_cells):
    monkeypatch.setattr(groups, "HELD_CELLS", held_cells)
    assert_alike(service, "wide.parquet", fields | {"missing_values": "-9999"}, {"missing": "drop"})


@pytest.mark.parametrize(
    ("name", "fields"),
    [("named-range-index", {}), ("int96-early", {}), ("list-column", {"x": "2", "y": "4"})],
)
def test_what_writers_put_in_parquet(service, name, fields):
    assert_alike(service, f"{name}.parquet", fields, {})


def test_a_code_is_refused_and_a_table_is_answered(service):
    body = {"source": "wide.parquet", "x": "dose", "y": ["a", "b"]}
    _, bad, good = service[1].post("/v1/fit/source?format=csv", json=body).text.splitlines()
    assert "missing_values=-9999" in bad
    assert float(good.split(",")[5]) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("source", ["delta", "delta/*/*.parquet", "delta/a=1", "delta/a=1/p*"])
def test_a_delta_lake_table_is_refused(service, source):
    root, client = service
    for folder in ("_delta_log", "a=1"):
        (root / "delta" / folder).mkdir(parents=True, exist_ok=True)
    pq.write_table(WIDE, root / "delta/a=1/part-0.parquet")
    assert "Delta Lake" in refused(client.post("/v1/fit/source", json={"source": source}))


def test_a_partitions_key_is_unescaped(service):
    root, client = service
    (folder := root / "parts/my%20site=a%2Fb").mkdir(parents=True)
    pq.write_table(WIDE.select(["dose", "b"]), folder / "0.parquet")
    reply = fitted(client.post("/v1/fit/source", json={"source": "parts", "group_by": "my site"}))
    assert [result["id"] for result in reply["results"]] == ["a/b"]

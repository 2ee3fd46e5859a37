"""Shared parameters and readings through files, the command line and Python."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fitd
from fitd.cli import command_parser
from fitd.cli.fit import work
from fitd.cli.terminal import Progress
from fitd.presentation.report import report
from fitd.runtime.budget import Budget
from tests.support.joint_fits import DOSES, four_pl, joint, plate

ASSAY = Path(__file__).parents[2] / "examples" / "assay.csv"
OPTIONS = {"model": "four_pl", "shared": ["bottom", "top"]}


def upload(client, text, options, query="", **form):
    data = {"options": json.dumps(options), **form}
    return client.post(f"/v1/fit/file{query}", files={"file": ("data.csv", text)}, data=data)


def as_text(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def command(*arguments):
    """Its report."""
    parsed = command_parser().parse_args(["fit", *map(str, arguments)])
    return report(work(parsed, Budget(), Progress())[1], "y", 0.95, [50, 120, np.nan])


def test_groups_wide_columns_and_python_give_the_batchs_joint_fit(client):
    datasets, _ = plate(3)
    wanted = joint(client, datasets, ["bottom", "top"], model="four_pl")["joint"]
    long = [(own["id"], x, y) for own in datasets for x, y in zip(DOSES, own["y"], strict=True)]
    wide = zip(DOSES, *(own["y"] for own in datasets), strict=True)
    by_group = upload(client, as_text("g,x,y", long), OPTIONS, group_by="g")
    by_column = upload(client, as_text("x,m0,m1,m2", wide), OPTIONS, x="x", y="*")
    batch = fitd.fit_batch(DOSES, {own["id"]: own["y"] for own in datasets}, **OPTIONS)
    assert by_group.json()["joint"] == by_column.json()["joint"] == batch.joint.to_dict() == wanted
    ec50 = batch.joint.parameters["ec50[m1]"].value
    middle = sum(batch["m1"].coefficients[:2]) / 2
    assert batch["m1"].invert([middle]).x == [[pytest.approx(ec50)]]
    assert "Does top differ between the data sets? F(2, 38)" in str(batch)
    assert b"<svg" in bytes(batch.plot(format="svg"))


def test_the_table_has_a_row_for_the_joint_fit(client):
    options = OPTIONS | {"derived": {"potency": "ec50[B]/ec50[A]"}}
    reply = upload(client, ASSAY.read_text(), options, group_by="Compound").json()
    table = upload(client, ASSAY.read_text(), options, "?format=csv", group_by="Compound")
    *members, last = csv.DictReader(io.StringIO(table.text))
    assert [row["id"] for row in (*members, last)] == ["A", "B", "C", "(joint)"]
    assert float(last["potency"]) == float(members[1]["ec50"]) / float(members[0]["ec50"])
    assert float(last["differs_p_value[top]"]) == reply["joint"]["tests"]["top"]["p_value"]


def test_a_file_of_one_data_set_has_nothing_to_share(client):
    response = upload(client, ASSAY.read_text(), OPTIONS)
    assert (response.status_code, "group by" in response.json()["detail"]) == (422, True)


def test_the_command_shares_parameters_and_reads_unknowns():
    flags = "--model four_pl --group-by Compound --shared bottom top --readings 50 120 NA"
    lines = [line.split() for line in command(ASSAY, *flags.split()).splitlines()]
    assert sum(line[:1] == ["Does"] for line in lines) == 2
    statuses = [line[-1] for line in lines if line[:1] in (["50"], ["120"], ["-"])]
    assert statuses == ["inside", "unreachable", "missing"] * 3


def test_a_source_refuses_to_share(tmp_path):
    pq.write_table(
        pa.table({"g": [1, 1, 2, 2], "x": [1, 2, 1, 2], "y": [1, 2, 3, 4]}), tmp_path / "a.parquet"
    )
    with pytest.raises(fitd.FitError, match="in memory"):
        command(tmp_path, "--group-by", "g", "--shared", "x")


def test_an_elisa_plate_takes_one_request(client):
    """Standards with blanks and 4% noise; and wells that are ordinary, saturated and lost."""
    random, truth = np.random.default_rng(0), (0.06, 2.8, 180, 1.1)
    standards = np.repeat([0, *np.geomspace(7.8, 1000, 8)], 2)
    unknowns = np.array([15.0, 120, 600])
    absorbances = four_pl(np.maximum(standards, 1e-100), *truth) * random.normal(1, 0.04, 18)
    wells = [*four_pl(unknowns, *truth), four_pl(2.0, *truth), 3.4, None]
    options = {"model": "four_pl", "weights": "1/y^2", "predict": {"y": wells}}
    text = as_text("Concentration (pg/mL),OD450", zip(standards, absorbances, strict=True))
    reply = upload(client, text, options).json()
    found = reply["predictions"]
    assert found["status"] == [*["inside"] * 3, "below", "unreachable", "missing"]
    (low, high), x = np.array(found["intervals"][:3])[:, 0].T, np.ravel(found["x"][:3])
    np.testing.assert_allclose(four_pl(x, *reply["coefficients"]), wells[:3], 1e-12)
    assert (low < unknowns).all()
    assert (unknowns < high).all()
    # The noise is in proportion to the signal, so the low well is known as closely as the middle.
    assert ((high - low) / x)[:2] == pytest.approx(0.25, abs=0.1)


def test_too_many_coefficients_are_refused_in_the_callers_terms():
    x = np.random.default_rng(0).random((110, 100))
    with pytest.raises(fitd.FitError, match="model has 101 coefficients") as refused:
        fitd.fit_batch(x, x.T[:2], shared=["x1"])
    assert refused.value.pointer == "/shared"

"""Which columns are fitted: defaults, wide tables, replicates and groups."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from tests.support.sample_files import X, Y, fitted, parquet, refused, text, upload

WIDE = "dose,a,note,b,s,t\n1,2.0,u,3.1,0.1,0.3\n2,4.1,u,,0.2,0.2\n3,5.9,v,7.2,0.1,0.1\n"
WIDE += "4,8.2,v,8.8,0.3,0.1\n"


def chosen(client, header, **fields):
    draw = np.random.default_rng(0)
    rows = (",".join(map(str, row)) for row in draw.uniform(1, 2, (8, header.count(",") + 1)))
    return upload(client, "\n".join([header, *rows]), **fields)


@pytest.mark.parametrize(
    ("header", "fields", "x", "y"),
    [
        ("X,Y,E", {}, ["X"], "Y"),
        ("x,y,xerr,yerr", {}, ["x"], "y"),
        ("x,y,Std. Dev (mV)", {}, ["x"], "y"),
        ("strain,sigma", {}, ["strain"], "sigma"),
        ("id,strain,sigma", {}, ["strain"], "sigma"),
        ("c,d,e", {}, ["c", "d"], "e"),
        ("a,b,dose", {}, ["a", "b"], "dose"),
        ("time,signal,sd", {"y": "signal"}, ["time"], "signal"),
        ("time,signal,sd", {"sigma": "sd"}, ["time"], "signal"),
        ("time,signal,sd", {"y": "sd"}, ["time", "signal"], "sd"),
        ("x,a,,", {"x": "x", "y": "*"}, ["x"], ["a", "unnamed3", "unnamed4"]),
        (",x,a", {"x": "x", "y": "*"}, ["x"], ["a"]),
    ],
)
def test_defaults(client, header, fields, x, y):
    columns = fitted(chosen(client, header, **fields))["columns"]
    assert (columns["x"], columns["y"]) == (x, y)


@pytest.mark.parametrize(
    ("header", "fields", "cause"),
    [
        ("time,signal,signal_sem", {"x": "time"}, "named like an error"),
        ("time,a,a", {}, "both named"),
        ("time,a,a", {"x": "time", "y": "*"}, "both named"),
        ("x,a,b", {"y": "*"}, 'Name "x"'),
        ("x,a,b", {"stack": "true"}, "several columns"),
        ("x,a,b", {"y": ["a", "A"]}, "given twice"),
        ("x,a,s,t", {"y": "a", "sigma": ["s", "t"]}, "once for each y"),
        ("n" * 1001 + ",y", {}, "1,000 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(client, header, fields, cause):
    assert cause in refused(chosen(client, header, **fields))


def test_each_y_has_its_own_sigma_and_its_own_faults(client):
    fields = {"x": "dose", "y": ["a", "b"], "sigma": ["s", "t"]}
    first, second = fitted(upload(client, WIDE, **fields))["results"]
    request = {"x": [1, 2, 3, 4], "y": [2, 4.1, 5.9, 8.2], "sigma": [0.1, 0.2, 0.1, 0.3]}
    expected = client.post("/v1/fit", json=request).json()
    assert first["fit"]["coefficients"] == pytest.approx(expected["coefficients"])
    assert 'Row 3, column "b" is missing' in second["error"]["detail"]

    _, second = fitted(upload(client, WIDE, options={"missing": "drop"}, **fields))["results"]
    request = {"x": [1, 3, 4], "y": [3.1, 7.2, 8.8], "sigma": [0.3, 0.1, 0.1]}
    expected = client.post("/v1/fit", json=request).json()
    assert second["fit"]["coefficients"] == pytest.approx(expected["coefficients"])


def test_a_gap_among_replicates_drops_only_its_reading(client):
    fields = {"x": "dose", "y": ["a", "b"], "stack": "true"}
    reply = fitted(upload(client, WIDE, **fields))
    slope, intercept = np.polyfit([1, 1, 2, 3, 3, 4, 4], [2, 3.1, 4.1, 5.9, 7.2, 8.2, 8.8], 1)
    assert reply["coefficients"] == pytest.approx([intercept, slope])
    assert "rows_dropped" in [warning["code"] for warning in reply["warnings"]]
    strict = upload(client, WIDE, options={"missing": "error"}, **fields)
    assert 'Row 3, column "b" is missing' in refused(strict)


def test_columns_and_groups_together(client):
    fields = {"x": "dose", "y": ["a", "s"], "group_by": "note"}
    results = fitted(upload(client, WIDE, **fields))["results"]
    assert [result["id"] for result in results] == ["a / u", "a / v", "s / u", "s / v"]
    slopes = [result["fit"]["coefficients"][1] for result in results]
    assert slopes == pytest.approx([2.1, 2.3, 0.1, 0.2])
    results = fitted(upload(client, WIDE, stack="true", **fields))["results"]
    assert [result["fit"]["coefficients"][1] for result in results] == pytest.approx([1.1, 1.25])


def test_labels_that_join_alike_stay_apart(client):
    content = text("a / b,c,{x},{y}\na,b / c,{x},{n}", "g,h,x,y\n")
    results = fitted(upload(client, content, group_by=["g", "h"]))["results"]
    assert [result["fit"]["statistics"]["n"] for result in results] == [6, 6]


@pytest.mark.parametrize("gap", ["N/A", "null", "-1"])
def test_a_missing_label_is_missing_in_every_format(client, gap):
    table = pa.table({"g": ["a"] * 5 + [gap], "x": X, "y": Y})
    rows = (",".join(map(str, row.values())) for row in table.to_pylist())
    for content in (parquet(table), "\n".join(["g,x,y", *rows])):
        response = upload(client, content, group_by="g", missing_values="-1.0")
        assert 'column "g" is missing' in refused(response)


def test_results_as_csv(client):
    fields = {"x": "dose", "y": ["a", "b"]}
    response = upload(client, WIDE, "/v1/fit/file?format=csv&csv_decimal=,", **fields)
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    good, bad = csv.DictReader(io.StringIO(response.text), delimiter=";")
    assert float(good["dose"].replace(",", ".")) == pytest.approx(2.04)
    assert (good["id"], bad["id"], "is missing" in bad["error"]) == ("a", "b", True)

    batch = {"x": X, "datasets": [{"id": "a", "y": Y}]}
    assert client.post("/v1/fit/batch?format=csv", json=batch).text.splitlines()[1][:2] == "a,"
    batch["include"] = ["fitted"]
    assert "no place" in refused(client.post("/v1/fit/batch?format=csv", json=batch))
    assert "format=csv" in refused(client.post("/v1/fit/batch?csv_decimal=,", json=batch))


ASSAY = "Dose,err,OD 450\n1,0.1,2.0\n2,0.2,4.3\n3,0.1,5.9\n4,0.3,8.4\n"


def test_a_rule_of_weights_may_name_x_and_y_as_the_file_does(client):
    reply = fitted(upload(client, ASSAY, x="Dose", weights="dose/`OD 450`^2"))
    x, y = np.arange(1.0, 5), np.array([2.0, 4.3, 5.9, 8.4])
    assert reply["coefficients"] == pytest.approx(np.polyfit(x, y, 1, w=np.sqrt(x) / y)[::-1])


def test_a_rule_of_weights_that_names_another_column_is_told_what_to_give(client):
    assert 'give it as "sigma"' in refused(upload(client, ASSAY, x="Dose", weights="1/err^2"))

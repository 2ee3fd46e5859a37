"""The table of results holds the replies' own numbers, and its names stay text."""

import csv
import io

import pytest

from fitd.presentation.results import as_csv, results_table

X = [1, 2, 3, 4, 5]
Y = [2.1, 3.9, 6.2, 7.8, 10.1]


def batch(client, ids, **options):
    datasets = [{"id": name, "y": Y} for name in ids] + [{"id": "short", "y": [1]}]
    return client.post("/v1/fit/batch", json={"x": X, "datasets": datasets, **options}).json()


def rows_of(content, delimiter=","):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig")), delimiter=delimiter))


@pytest.mark.parametrize(("decimal", "delimiter"), [(".", ","), (",", ";")])
def test_every_digit_survives(client, decimal, delimiter):
    reply = batch(client, ["温度"])
    good, bad = rows_of(as_csv(reply, 0.95, decimal), delimiter)
    slope = reply["results"][0]["fit"]["parameters"]["x"]
    cells = [good[name] for name in ("x", "x_standard_error", "x_low", "x_high")]
    assert all(decimal in cell for cell in cells)
    assert [float(cell.replace(",", ".")) for cell in cells] == [
        slope["value"],
        slope["standard_error"],
        *slope["interval"],
    ]
    assert (good["id"], good["n"], good["error"]) == ("温度", "5", "")
    assert (bad["x"], bad["error"]) == ("", reply["results"][1]["error"]["detail"])


def test_names_stay_text(client):
    changed = ["=1+1", " @SUM(A1)", "-A1", "+1", "007", "1E5", "1.10"]
    kept = ["A1", "0.5", "-2.5", -3, 'a, "b"']
    ids = [row["id"] for row in rows_of(as_csv(batch(client, [*changed, *kept, "a;=1+1"]), 0.95))]
    assert ids == [*(f"'{name}" for name in changed), *map(str, kept), "a;'=1+1", "short"]


def test_a_parameter_does_not_replace_a_statistic_of_its_name(client):
    reply = batch(client, ["a"], model={"type": "formula", "formula": "k*x^n"})
    table = results_table(reply)
    assert table["n"] == [5, None]
    assert table["parameter_n"][0] == reply["results"][0]["fit"]["parameters"]["n"]["value"]


def test_derived_quantities_and_the_joint_fit(client):
    reply = batch(client, ["a"])
    fit = reply["results"][0]["fit"]
    ratio = {"value": 2.0, "standard_error": 0.5, "interval": [1.0, None], "p_value": None}
    parameters = {"intercept": ratio, "x[a]": ratio}
    reply["joint"] = {**fit, "parameters": parameters, "derived": {"ratio": ratio}}
    fit["derived"] = {"half": ratio}
    assert results_table(reply)["half_low"] == [1.0, None]
    table = results_table(reply, with_joint=True)
    assert table["id"] == ["a", "short", "(joint)"]
    assert (table["ratio"], table["ratio_high"]) == ([None, None, 2.0], [None] * 3)
    assert "x[a]" not in table

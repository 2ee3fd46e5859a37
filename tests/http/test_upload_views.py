"""Comparisons, fitted rows, names and one member's plot of an upload; and remedies."""

import csv
import io

import numpy as np
import pytest

from tests.support.sample_files import fitted, refused, upload

# In group a, u = 1 + 2t and v = -t. In group b, u = t² and v = 5.
ROWS = [
    (group, t, *((1 + 2 * t, -t) if group == "a" else (t * t, 5)), f"=n{t}")
    for t in range(8)
    for group in "ab"
]
TABLE = "g,t,u,v,note\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
GROUPED = {"x": "t", "y": "u", "group_by": "g"}


def test_a_comparison_on_a_file_is_that_of_its_numbers(client):
    t = np.arange(8.0)
    y = t * t + (-1) ** t
    content = "t,y\n" + "".join(f"{a},{b}\n" for a, b in zip(t, y, strict=True))
    options = {"candidates": [{"model": "linear"}, {"model": "a*t^2"}], "sigma": 0.5}
    found = fitted(upload(client, content, "/v1/compare/file", options))
    body = {"x": {"t": t.tolist()}, "y": y.tolist(), **options}
    assert found["ranking"] == client.post("/v1/compare", json=body).json()["ranking"]
    assert found["columns"]["y"] == "y"


def test_a_comparison_takes_one_member_of_a_batch(client):
    options = {"candidates": [{"model": {"type": "polynomial", "degree": 2}}]}
    for query in ("", "?member=2"):
        response = upload(client, TABLE, f"/v1/compare/file{query}", options, **GROUPED)
        assert "from 0 to 1" in refused(response)
    found = fitted(upload(client, TABLE, "/v1/compare/file?member=1", options, **GROUPED))
    assert found["ids"] == ["a", "b"]
    assert found["ranking"][0]["fit"]["coefficients"] == pytest.approx([0, 0, 1], abs=1e-9)


def test_one_member_is_drawn_as_it_would_be_alone(client):
    alone = "t,u\n" + "".join(f"{t},{t * t}\n" for t in range(8))
    path = "/v1/plot/file?format=png"
    member = upload(client, TABLE, f"{path}&member=1", **GROUPED)
    assert member.status_code == 200
    assert member.content == upload(client, alone, path).content


def test_one_member_of_a_joint_fit_is_drawn_with_what_it_shares(client):
    path = "/v1/plot/file?member=0"
    alone, joint = (upload(client, TABLE, path, own, **GROUPED) for own in ({}, {"shared": ["t"]}))
    assert "n = 8, R² = 1" in alone.text
    # Group a is a line of slope 2, and the shared slope is 4.5: R² = 1 − (2.5 / 2)².
    assert "n = 8, R² = -0.5625" in joint.text


@pytest.mark.parametrize("stack", ["false", "true"])
def test_fitted_rows_keep_the_order_and_the_other_columns(client, stack):
    fields = {**GROUPED, "y": ["u", "v"], "stack": stack}
    content = TABLE + "a,9,,,gap\n"
    reply = upload(client, content, "/v1/fitted/file?csv_decimal=,", {"missing": "drop"}, **fields)
    *rows, gap = csv.DictReader(io.StringIO(reply.text), delimiter=";")
    assert (gap["note"], gap["fitted u"], gap["outlier v"]) == ("gap", "", "")
    assert [row["note"] for row in rows] == [f"'{row[4]}" for row in ROWS]
    for row, (group, t, u, v, _) in zip(rows, ROWS, strict=True):
        number = {key: float(row[key].replace(",", ".")) for key in row if key[:3] in "fit res"}
        assert number["fitted u"] + number["residual u"] == pytest.approx(u, abs=1e-9)
        assert number["fitted v"] + number["residual v"] == pytest.approx(v, abs=1e-9)
        if group == "a":
            assert number["fitted u"] == pytest.approx(
                (u + v) / 2 if stack == "true" else 1 + 2 * t
            )


@pytest.mark.parametrize(
    ("model", "names"),
    [("k*log(-1-t^2)+c", ["c", "k"]), ("linear", ["intercept", "t"]), ("polynomial", None)],
)
def test_parameters_are_named_without_a_fit(client, model, names):
    response = upload(client, TABLE, "/v1/parameters/file", {"model": model}, **GROUPED)
    assert fitted(response)["parameters"] == names


def test_only_repeated_labels_look_like_groups(client):
    listed = fitted(upload(client, TABLE, "/v1/table"))["columns"]
    assert [column["name"] for column in listed if column["may_group"]] == ["g"]


def test_a_table_of_results_states_its_confidence(client):
    response = upload(client, TABLE, "/v1/fit/file?format=csv", {"confidence": 0.9}, **GROUPED)
    assert [row["confidence"] for row in csv.DictReader(io.StringIO(response.text))] == ["0.9"] * 2


def merged(target, patch):
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    both = {**target, **{key: merged(target.get(key), value) for key, value in patch.items()}}
    return {key: value for key, value in both.items() if value is not None}


X = np.linspace(0, 1, 200)
NOISE = np.random.default_rng(0).normal(size=len(X))
DRIFT = np.convolve(np.random.default_rng(1).normal(size=len(X) + 2), np.ones(3), "valid")
DESCENT = {"type": "gradient_descent"}


@pytest.mark.parametrize(
    ("code", "y", "options"),
    [
        ("outliers", X + NOISE / 100 + (X == 1), {}),
        ("unequal_variance", X + NOISE * X / 10, {}),
        ("correlated_residuals", X + DRIFT / 100, {}),
        ("lack_of_fit", np.round(1000 + 100 * NOISE), {"loss": "poisson"}),
        (
            "not_converged",
            X + NOISE,
            {"method": {**DESCENT, "max_iterations": 1, "learning_rate": 1e-6}},
        ),
        ("at_bound", X + NOISE / 10, {"parameters": {"x": {"min": -1, "max": 0.8}}}),
        ("invalid_request", X + NOISE, {"method": {**DESCENT, "learning_rate": 10}}),
        ("invalid_request", np.where(X == 0, None, X + NOISE), {}),
    ],
)
def test_a_remedy_lifts_its_warning_or_error(client, code, y, options):
    body = {"x": X.tolist(), "y": y.tolist(), **options}
    reply = client.post("/v1/fit", json=body).json()
    (remedy,) = [own["remedy"] for own in reply.get("warnings", [reply]) if own["code"] == code]
    warnings = fitted(client.post("/v1/fit", json=merged(body, remedy)))["warnings"]
    assert {warning["code"] for warning in warnings} <= {"rows_dropped"}


def test_a_joint_fit_gives_the_remedy_of_the_warning_that_it_repeats(client):
    datasets = [{"y": y.tolist()} for y in (X + NOISE / 100 + (X == 1), X + NOISE[::-1] / 100)]
    body = {"x": X.tolist(), "datasets": datasets, "shared": ["x"]}
    (warning,) = fitted(client.post("/v1/fit/batch", json=body))["joint"]["warnings"]
    assert (warning["code"], warning["remedy"]) == ("outliers", {"loss": "bisquare"})

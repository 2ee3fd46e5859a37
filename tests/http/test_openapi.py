"""The OpenAPI document and /docs."""

import json
import re
from pathlib import Path

import pytest

from fitd.estimation.methods import METHODS
from fitd.http import examples
from fitd.http.app import create_app
from tests.support import api_fuzzing

DOCUMENT = create_app().openapi()
EXAMPLES = [
    pytest.param(path, example["value"], id=f"{path}-{name}")
    for path, item in DOCUMENT["paths"].items()
    for content in item.get("post", {}).get("requestBody", {}).get("content", {}).values()
    for name, example in content.get("examples", {}).items()
    if path != "/v1/fit/source"  # It needs the operator's files.
]


def test_the_stored_copy_is_current(client):
    stored = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_bytes())
    stale = "Run `make generated`."
    assert stored == client.get("/openapi.json").json(), stale


def test_every_field_is_described():
    schemas = DOCUMENT["components"]["schemas"]
    bare = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, about in schema.get("properties", {}).items()
        if "description" not in schemas.get(about.get("$ref", "").split("/")[-1], {}) | about
    ]
    assert bare == []


@pytest.mark.parametrize(("path", "body"), EXAMPLES)
def test_examples_run(client, path, body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    assert b'"converged":false' not in response.content or path == "/v1/compare"


@pytest.mark.parametrize("method", [method.name for method in METHODS])
def test_each_method_has_an_example(client, method):
    _, body = examples.FIT[method]
    assert client.post("/v1/fit", json=body).json()["method"] == method


def test_docs_load_only_our_own_files(client):
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get("/docs").text)
    assert len(addresses) == 4
    for address in addresses:
        assert "//" not in address
        assert client.get(address).status_code == 200


@pytest.mark.parametrize(("path", "status"), [("/v1/fit", 405), ("/v2/fit", 404)])
def test_a_wrong_path_or_method_is_a_problem_document(client, path, status):
    response = client.get(path)
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code == status


def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema():
    statuses = api_fuzzing.run(seed=1, cases=15, datasets=3)
    assert statuses[200] > 50 and statuses[422] > 50


def test_a_reply_in_json_has_no_second_type():
    """A generated TypeScript client would give their union, in which no field can be read."""
    for item in DOCUMENT["paths"].values():
        for operation in item.values():
            types = list(operation["responses"]["200"]["content"])
            assert "application/json" not in types or len(types) == 1

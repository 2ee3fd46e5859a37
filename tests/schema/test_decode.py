"""Reading JSON: the compiled pass agrees with Python's `json`, and refuses what it must."""

import gzip
import json
import random

import numpy as np
import pytest

from fitd.schema.json.decode import decode
from tests.support import json_fuzzing

LINE = '{"x": {"温度": [1, 2, 3, 4]}, "y": [3, 5, 7, 9.0]}'


def test_random_bodies_read_as_with_json():
    outcomes = [json_fuzzing.check(json_fuzzing.body(random.Random(seed))) for seed in range(3000)]
    assert 500 < outcomes.count("malformed") < 2500


def test_numbers_are_correctly_rounded():
    generator = random.Random(1)
    texts = [json_fuzzing.number(generator) for _ in range(30_000)]
    texts += ["9007199254740993", "9007199254740993.0", "2.2250738585072011e-308", "4.9e-324"]
    texts += ["1.7976931348623157e308", "0e999", "1e-999", "0." + "0" * 400 + "1e400", "1e23"]
    values = json_fuzzing.outcome(decode, f'{{"x":[],"y":[{",".join(texts)}]}}'.encode())[3][1]
    assert values == [float(text) for text in texts]


@pytest.mark.parametrize(
    "text",
    [
        '{"x":[],"y":[],"weights":[],"sigma":[]}',  # Its skeleton is longer than it is.
        '{"x":[]',  # Its skeleton runs past its end.
        '{"x"' + ":[]" * 1000,  # It has more tables than any JSON of its length.
        '{"x":[[1,2],null],"y":[1,2]}',
        '{"x":[null,[1]],"y":[1,2]}',
        '{"x":[[[1]]],"y":[[1]]}',
        '{"x":[[]],"y":[1]}',
        '{"\\u0078":[1],"y":[1]}',
        '{"x":[1],"y":[1],"parameters":{"x":{"min":[1]},"y":[1]}}',
        '{"x":[1],"y":[1]} NaN',
        *(f'{{"x":[1],"y":[{bad}]}}' for bad in ["01", "1.", ".1", "1e", "+1", "-", "1,", "nul"]),
    ],
)
def test_awkward_bodies_read_as_with_json(text):
    json_fuzzing.check(text.encode())


@pytest.mark.parametrize("last", ["0000-01-01", "2026-02-30", "2026-03-01T12:00+02:00", "20260301"])
def test_a_long_column_of_dates_reads_as_a_short_one(last):
    dates = json.dumps(["2026-01-01", None] * 3000 + [last])
    json_fuzzing.check(f'{{"x":{dates},"y":[]}}'.encode())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_encodings(client, encoding, packed):
    body = LINE.encode(encoding)
    reply = client.post("/v1/fit", content=gzip.compress(body) if packed else body).json()
    assert reply["parameters"]["温度"]["value"] == pytest.approx(2)


def test_gzip_of_several_members(client):
    body = gzip.compress(LINE.encode()[:30]) + gzip.compress(LINE.encode()[30:])
    assert client.post("/v1/fit", content=body, headers={"content-encoding": "gzip"}).is_success


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "ends too early"),
        (b'{"x":[1,2],\n "y":[1,-Infinity]}', 400, "line 2, byte 9. JSON has no NaN"),
        (b'{"x":[1,2],"y":[1,2],   "confidence":NaN}', 400, "null"),
        (b'{"x":[1, 2],   "y":[1,2] "a"}', 400, "line 1, byte 26"),
        (b'{"x":{"\xe9":[1,2]},"y":[1,2]}', 400, "UTF-8"),
        (b'{"x":{"\\ud83d":[1,2]},"y":[1,2]}', 400, "surrogate"),
        (gzip.compress(LINE.encode(), mtime=0)[:-9], 400, "gzip"),
        (b'{"x":' + b"[" * 100_000, 400, "nested"),
        (b'{"a":' * 100_000, 400, "nested"),
        (b"[1, 2]", 422, "should be an object"),
        (b'{"x":[1,2],"y":[1,1e999]}', 422, "y[1] is too large"),
        (b'{"x":[1,2],"y":[1,%b]}' % (b"9" * 5000), 422, "y[1] is too large"),
        (b'{"x":{"a":[1,2],"a":[2,1]},"y":[1,2]}', 422, "x.a is given more than once"),
        (b'{"x":[1],"y":[1],"loss":{"type":"l1","type":"l2"}}', 422, "loss.type is given more"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(client, body, status, words):
    response = client.post("/v1/fit", content=body)
    assert response.status_code == status
    assert response.headers["content-type"] == "application/problem+json"
    assert words in response.json()["detail"]


@pytest.mark.parametrize(
    ("row", "pointer"), [([1], "/x/49999"), ([1, "NA"], "/x/49999/1"), (None, "/x/49999")]
)
def test_a_fault_far_into_a_large_array_is_pointed_at(client, row, pointer):
    rows = [*np.ones((49_999, 2)).tolist(), row]
    reply = client.post("/v1/fit", json={"x": rows, "y": [1] * 50_000}).json()
    assert reply["errors"][0]["pointer"] == pointer


def test_a_repeated_key_spoils_only_its_data_set(client):
    body = b'{"x":[1,2,3],"datasets":[{"y":[1,2,3],"y":[3,2,1]},{"y":[2,4,7]}]}'
    spoilt, sound = client.post("/v1/fit/batch", content=body).json()["results"]
    assert spoilt["error"]["errors"][0]["pointer"] == "/y"
    assert sound["fit"]["converged"]

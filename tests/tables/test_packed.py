"""A request whose arrays come in Arrow is held to the limits, and refused if it is damaged."""

import io

import numpy as np
import pyarrow as pa
import pytest

from fitd.tables.packed import pack
from tests.support.serving import in_process

NUMBERS = pa.list_(pa.float64(), 3)


def upload(client, file):
    return client.post("/v1/fit/file", files={"file": file})


def test_the_arrays_are_put_in_their_places(client):
    file = pack(b'{"x": {"a/b": null}, "y": [2, 4, 7]}', {("x", "a/b"): np.array([1.0, 2, 3])})
    plain = client.post("/v1/fit", json={"x": {"a/b": [1, 2, 3]}, "y": [2, 4, 7]})
    assert upload(client, file).json() == plain.json()


@pytest.mark.parametrize(
    ("pointer", "column", "status"),
    [
        ("/y", pa.array([[2, 4, 7]], NUMBERS), 200),
        ("/x", pa.array([[2, 4, 7]], NUMBERS), 400),
        ("/x/0/0", pa.array([[2, 4, 7]], NUMBERS), 400),
        ("y", pa.array([[2, 4, 7]], NUMBERS), 400),
        ("/y", pa.array([[2, None, 7]], NUMBERS), 400),
        ("/y", pa.array([None], NUMBERS), 400),
        ("/y", pa.array([[2, 4, 7]] * 2, NUMBERS), 400),
        ("/y", pa.array([[2, 4, 7]], pa.list_(pa.int8(), 3)), 400),
        ("/y", pa.array([2.0]), 400),
        ("/y", pa.array([[[2, 4, 7]]], pa.list_(NUMBERS, 1)), 422),
        ("/y", pa.array([[2, 4, 7]], pa.list_(pa.timestamp("us"), 3)), 422),
    ],
)
def test_a_column_must_be_an_array_with_a_place(client, pointer, column, status):
    table = pa.table({pointer: column}, metadata={"fitd.request": '{"x": [1, 2, 3], "y": null}'})
    file = io.BytesIO()
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
    assert upload(client, file.getvalue()).status_code == status


@pytest.mark.parametrize("field", ["model", "missing", "include", "confidence", "datasets"])
def test_an_array_is_no_option(client, field):
    text = f'{{"x": [1, 2, 3], "y": [2, 4, 7], "{field}": null}}'.encode()
    assert upload(client, pack(text, {(field,): np.ones(3)})).status_code == 422


def test_the_values_of_all_arrays_count():
    file = pack(b'{"x": null, "y": null}', {("x",): np.arange(600.0), ("y",): np.arange(600.0)})
    with in_process(max_values=1000) as client:
        assert upload(client, file).status_code == 413

"""A call's arguments as a request.

Only the data are read here. Every other keyword is passed on as JSON would hold it, for the
request's schema to judge, so a new option needs no code in this package.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitd.formula.syntax import parse
from fitd.python import arrays
from fitd.python.engine import Request
from fitd.runtime.collector import collector_paused
from fitd.runtime.errors import FitError, pointer_to
from fitd.schema.requests import BatchMember

#: The fields that hold a value for each row, which are those that a batch's member has of its own.
ROW_FIELDS = frozenset(BatchMember.__annotations__) - {"id"}
#: Arrays up to this size are copied, which is lost in the time of any fit, so that a result can
#: still be drawn after the caller has reused them.
_COPIED_BYTES = 2**20
_SAMPLED_ROWS = 256


def fit_request(x: Any, y: Any, options: Mapping[str, Any], copy_all: bool = False) -> Request:
    """For a fit or a comparison."""
    return read_fields({"x": _named(x, options), "y": y, **options}, copy_all)


@collector_paused()
def batch_request(x: Any, y: Any, options: Mapping[str, Any]) -> Request:
    """The data sets are the rows of a matrix `y`, the columns of a frame `y`, or `datasets`."""
    options = dict(options)
    datasets = options.pop("datasets", None)
    if datasets is None and y is None and _is_list_of_datasets(x):
        x, datasets = None, x
    if (datasets is None) == (y is None):
        raise FitError(
            "Give either y, with a row for each data set, or datasets, a list of dictionaries.",
            "/datasets",
        )
    row_fields = {field: options.pop(field) for field in ROW_FIELDS & options.keys()}
    request = read_fields(options)
    if datasets is None:
        return request | _split(_named(x, options), y, row_fields)
    if not _is_list_of_datasets(datasets := list(datasets)):
        raise FitError('datasets should be a list of dictionaries, each with "y".', "/datasets")
    request |= read_fields({"x": _named(x, options)}, copy_all=True)
    request["datasets"] = [_member(row_fields | dict(own), x, options) for own in datasets]
    return request


def read_fields(fields: Mapping[str, Any], copy_all: bool = False) -> Request:
    """Data as arrays, and the rest as JSON's types. A field that is None keeps its default."""
    request: Request = {}
    indexed = {}
    for field, value in fields.items():
        if value is None:
            continue
        if field == "predict" and isinstance(value, Mapping):
            request[field] = read_fields(value, copy_all)
        elif field in ROW_FIELDS:
            request[field] = _own(_read_rows(value, field), copy_all)
            if type(value) is not np.ndarray:
                indexed[field] = value
        elif field == "range" and isinstance(value, list | tuple | np.ndarray):
            request[field] = _read_range(value)
        else:
            request[field] = _plain(value)
    arrays.check_indexes(indexed)
    return request


def _read_rows(value: Any, field: str) -> Any:
    if field == "x":
        return arrays.read_x(value)
    if not arrays.is_single(value):
        return arrays.read_numbers(value, field)
    # One `sigma` or one formula of `weights` is for all rows, but one y is a single reading.
    return arrays.read_numbers([value], field) if field == "y" else _plain(arrays.read_time(value))


def _read_range(value: Any) -> Any:
    """Its ends are read as x is, and an infinite one is open."""
    if arrays.is_single(value) or len(value) != 2:
        return _plain(value)
    low, high = (_plain(arrays.read_time(end)) for end in value)
    return [None if low == -np.inf else low, None if high == np.inf else high]


def _own(data: Any, copy_all: bool) -> Any:
    if isinstance(data, dict):
        return {name: _own(column, copy_all) for name, column in data.items()}
    if isinstance(data, np.ndarray) and (copy_all or data.nbytes <= _COPIED_BYTES):
        return data.copy()
    return data


def sample_of_borrowed(request: Request) -> bytes:
    """Some rows of each array that was too large to copy, which show if it has been reused."""
    x = request.get("x")
    fields = [*request.values(), *x.values()] if isinstance(x, dict) else request.values()
    sample = b""
    for value in fields:
        if type(value) is np.ndarray and value.nbytes > _COPIED_BYTES:
            sample += value[:: 1 + len(value) // _SAMPLED_ROWS].tobytes()
    return sample


def _plain(value: Any) -> Any:
    """An option in JSON's types, though it came with tuples, sets or NumPy's numbers."""
    if type(value) in (str, float, int, bool):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _named(x: Any, options: Mapping[str, Any]) -> Any:
    """A series is a column under its own name, unless a formula calls it `x`."""
    name = arrays.name_of(x)
    if name is None or arrays.columns_of(x) is not None:
        return x
    rules = options.get("parameters")
    known = {name, *rules} if isinstance(rules, Mapping) else {name}
    used = {word for formula in _formulas(options) for word in parse(formula, known).names}
    return x if "x" in used or ("X" in used and name not in used) else {name: x}


def _formulas(options: Mapping[str, Any]) -> list[str]:
    candidates = options.get("candidates")
    holders = [options, *candidates] if isinstance(candidates, list | tuple) else [options]
    models = [holder.get("model") for holder in holders if isinstance(holder, Mapping)]
    texts = [model.get("formula") if isinstance(model, Mapping) else model for model in models]
    return [text for text in texts if isinstance(text, str)]


def _is_list_of_datasets(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)


def _member(fields: dict[str, Any], shared_x: Any, options: Mapping[str, Any]) -> Request:
    if fields.get("x") is None:
        arrays.check_indexes({"x": shared_x, "y": fields.get("y")})
    return read_fields(fields | {"x": _named(fields.get("x"), options)}, copy_all=True)


def _split(x: Any, y: Any, row_fields: Mapping[str, Any]) -> Request:
    """The shared `x` and the `datasets` of a batch that came as whole matrices or frames.

    A field that is shaped like y is split as y is. Any other is the same for each data set.
    """
    arrays.check_indexes({"x": x, "y": y, **row_fields})
    ids, responses = _parts(y, "y")
    if responses is None:
        raise FitError("y has one dimension. Give it a row for each data set, or use fit.", "/y")
    datasets: list[Request] = [{"y": response} for response in responses]
    for dataset, name in zip(datasets, ids or (), strict=False):
        dataset["id"] = name

    for field, value in row_fields.items():
        labels, parts = _parts(value, field)
        if parts is None:
            common = read_fields({field: value}, copy_all=True)
            datasets = [dataset | common for dataset in datasets]
            continue
        if labels and ids and labels != ids and len(set(ids)) == len(ids) == len(labels):
            by_label = dict(zip(labels, parts, strict=True))
            labels, parts = ids, [by_label[name] for name in ids if name in by_label]
        if len(parts) != len(datasets) or labels != ids:
            raise FitError(f"{field} should have the same data sets as y.", pointer_to(field))
        for dataset, part in zip(datasets, parts, strict=True):
            dataset[field] = part

    if ids is None and arrays.columns_of(x) is None:
        _, rows = _parts(x, "x")
        if rows is not None and list(map(len, rows)) == list(map(len, responses)):
            return {"datasets": [own | {"x": row} for own, row in zip(datasets, rows, strict=True)]}
    shared = read_fields({"x": x}, copy_all=True)
    if isinstance(responses, np.ndarray):
        _check_orientation(shared.get("x"), responses.shape)
    return shared | {"datasets": datasets}


def _parts(value: Any, field: str) -> tuple[list[str | int] | None, Any]:
    """The labels and columns of a frame; no labels and the rows of a matrix; or neither."""
    if (columns := arrays.columns_of(value)) is not None:
        labels = [_plain(label) for label, _ in columns]
        ids = [label if type(label) is int else str(label) for label in labels]
        return ids, [read_fields({field: column}, copy_all=True)[field] for _, column in columns]
    if arrays.is_single(value):
        return None, None
    found = arrays.read_array(value, field)
    if isinstance(found, np.ndarray):
        return None, np.array(found, order="C") if found.ndim == 2 else None
    if not found or not all(isinstance(row, list) for row in found):
        return None, None
    return None, [arrays.read_array(row, field) for row in found]


def _check_orientation(x: Any, shape: tuple[int, ...]) -> None:
    column = next(iter(x.values()), None) if isinstance(x, dict) else x
    points = None if column is None else len(column)
    if shape[1] != points == shape[0]:
        raise FitError(
            f"x has {points} values, but the rows of y have {shape[1]}. Each row of y is a data "
            "set, so pass y.T.",
            "/y",
        )

"""A reply's objects, read by attribute.

A subclass of `View` only declares its fields' types. A field that it does not declare can be read
all the same, so a new one needs its line only for type checkers, or to come as an array.
"""

import functools
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from fitd.python.engine import Reply
from fitd.schema.json.encode import dumps
from fitd.schema.requests import Extra

#: A longer list or array is shown by its ends, as NumPy shows a large one.
_MOST_SHOWN = 20


def as_json(value: Any) -> Any:
    """Just what the service would send: lists for arrays, and None for NaN and infinity."""
    return orjson.loads(dumps(value))


class View:
    """A declared field that the reply lacks is None if its type allows that, or else if it is a
    dictionary, empty."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def to_dict(self) -> dict[str, Any]:
        """This part of the service's reply, as JSON's types."""
        return as_json(self._reply)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, View) and self.to_dict() == other.to_dict()

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._reply})

    def __repr__(self) -> str:
        with np.printoptions(threshold=_MOST_SHOWN):
            fields = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in self._reply)
        return f"{type(self).__name__}({fields})"

    def __getstate__(self) -> dict[str, Any]:
        """Without the fields that were read, which can be read again."""
        return {name: value for name, value in vars(self).items() if name.startswith("_")}

    def _read(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        key = name.removesuffix("_")  # `lambda` is a keyword, so it is read as `lambda_`.
        declared = _declared(type(self)).get(name, Any)
        if key in self._reply:
            value = self.__dict__[name] = _reader(declared)(self._reply[key])
            return value
        if type(None) in typing.get_args(declared):
            return None
        if typing.get_origin(declared) is dict:
            return {}
        remedy = f' Ask for it with include=["{key}"].' if key in typing.get_args(Extra) else ""
        raise AttributeError(
            f"This {type(self).__name__} has no {key}.{remedy}", name=name, obj=self
        )

    if not TYPE_CHECKING:  # Otherwise a type checker would pass any misspelt field.
        __getattr__ = _read


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > _MOST_SHOWN:
        return f"[{', '.join([*map(repr, value[:3]), '...', *map(repr, value[-3:])])}]"
    return repr(value)


_declared: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


@functools.cache
def _reader(declared: Any) -> Callable[[Any], Any]:
    """What turns a reply's value into one of this type."""
    container, arguments = typing.get_origin(declared), typing.get_args(declared)
    if container in (types.UnionType, typing.Union):
        read = _reader(arguments[0])
        return lambda value: None if value is None else read(value)
    if container is np.ndarray:
        return as_array
    if container in (list, dict) and _is_view(item := arguments[-1]):
        if container is list:
            return lambda values: [item(value) for value in values]
        return lambda values: {name: item(value) for name, value in values.items()}
    if declared is Any:
        return _undeclared
    return declared if _is_view(declared) else as_json


def _is_view(declared: Any) -> bool:
    return isinstance(declared, type) and issubclass(declared, View)


def as_array(values: Any) -> Any:
    """A copy, in which the service's nulls are NaN."""
    array = np.array(values, np.float64)
    array[np.isinf(array)] = np.nan
    return array


def _undeclared(value: Any) -> Any:
    return View(value) if isinstance(value, dict) else as_json(value)

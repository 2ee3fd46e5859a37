"""How the parts of a reply are declared.

Each part is a `TypedDict` beside the code that fills it in. Being a plain dictionary, it is encoded
in one pass, with its NumPy arrays as lists and NaN and infinity as null. Its docstrings become the
OpenAPI schema.
"""

from typing import TYPE_CHECKING, Any, TypeVar

from fitd.runtime.arrays import Floats

Shape = TypeVar("Shape")

if TYPE_CHECKING:
    Values = Floats | list[float]
    Table = Floats | list[list[float]]
else:
    Values = list[float | None]
    Table = list[list[float | None]]


class Description:
    """Describes a field that cannot have a docstring, or that is inherited and would lose it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __get_pydantic_json_schema__(self, schema: Any, generate: Any) -> Any:
        return {**generate(schema), "description": self.text}


def described(shape: Shape, **settings: object) -> Shape:
    """Have Pydantic, which the core does not import, describe a TypedDict by its docstrings."""
    shape.__pydantic_config__ = {"use_attribute_docstrings": True, **settings}  # type: ignore[attr-defined]
    return shape

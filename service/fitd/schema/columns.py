"""The part of a reply that says what a table's columns were taken for."""

from typing import TYPE_CHECKING, Annotated, Any

from typing_extensions import TypedDict

from fitd.data.roles import ROLES
from fitd.runtime.shapes import Description


def _field(kind: Any, description: str) -> Any:
    return Annotated[kind, Description(description)]


if TYPE_CHECKING:
    ColumnsUsed = dict[str, Any]
else:
    _NAMES = str | list[str] | None
    # Each role has a field of its name.
    ColumnsUsed = TypedDict(
        "ColumnsUsed",
        {
            "x": _field(list[str], "The columns that were taken as x."),
            "y": _field(str | list[str], "The column that was fitted, or the columns."),
            **{
                role.name: _field(_NAMES, f"The column or columns of {role.holds}.")
                for role in ROLES
            },
            "group_by": _field(_NAMES, "The column that named the groups, or the columns."),
            "ignored": _field(list[str], "The columns that were not used."),
        },
    )

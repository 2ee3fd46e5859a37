"""The fields that say which columns to fit and how to read them, for uploads and sources alike."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, create_model

from fitd.data.roles import ROLES
from fitd.schema.json.cells import Cells
from fitd.schema.options import Strict
from fitd.tables.options import DateOrder
from fitd.tables.spelling import Mark


def _as_list(value: Any) -> Any:
    """One name stands for a list of it. The decoder takes an empty list for numbers."""
    if isinstance(value, str):
        return [value]
    return [] if value is None or (isinstance(value, Cells) and not len(value)) else value


Texts = Annotated[
    list[str],
    Field(fail_fast=True),
    BeforeValidator(_as_list, json_schema_input_type=list[str] | str | None),
]


class SpellingFields(Strict):
    decimal: Mark | None = None
    """The decimal mark of numbers that are written as text. By default the file shows it."""
    date_order: DateOrder | None = None
    """The order of day, month and year, in dates such as 01/02/2024."""
    missing_values: Texts = Field([])
    """Further cells that are missing, such as `ND` or `-9999`. They follow `missing`."""


class _MainColumns(Strict):
    x: Texts = Field([])
    """By default the columns that a formula names, or else the other number and date columns."""
    y: Texts = Field([])
    """The column to fit: by default the last column of numbers. Several make a batch, and with a
    named `x`, `*` stands for every other column of numbers."""
    stack: bool = False
    """Whether several `y` are replicates in one fit. `missing` is then `drop` by default."""
    group_by: Texts = Field([])
    """Fit the rows of each label apart, or of each set of labels, and answer like a batch."""


if TYPE_CHECKING:
    ColumnFields = _MainColumns
else:
    # Each role has a field of its name.
    ColumnFields = create_model(
        "ColumnFields",
        __base__=_MainColumns,
        **{
            role.name: (
                Texts,
                Field(
                    [],
                    description=f"A column of {role.holds}, one for each y, or {role.otherwise}.",
                ),
            )
            for role in ROLES
        },
    )

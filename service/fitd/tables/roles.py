"""What is given for a role such as `sigma`: columns, or one number or formula for all rows."""

import re
from collections.abc import Mapping, Sequence

from fitd.data.dataset import Rule
from fitd.objectives.weight_rule import WeightRule
from fitd.runtime.errors import FitError
from fitd.runtime.wording import form_field
from fitd.tables.header import Finder, Pick

#: Digits alone are a column's number, so a value has a point or an exponent.
_NUMBER = re.compile(r"[+-]?((\d+\.\d*|\.\d+)([eE][+-]?\d+)?|\d+[eE][+-]?\d+)", re.ASCII)
#: A name with none of these is more likely a misspelt column than a formula.
_OPERATOR = re.compile(r"[/^*]")


def find_roles(
    finder: Finder, named: Mapping[str, Sequence[str]], in_options: Mapping[str, float | Rule]
) -> tuple[dict[str, list[Pick]], dict[str, float | Rule]]:
    """The roles that have columns, and those that are the same for all rows. A column's name is
    always that column."""
    columns, for_all_rows = {}, dict(in_options)
    for role, names in named.items():
        if role in in_options:
            raise FitError(
                f"{form_field(role)} is also given in {form_field('options')}. Give it once.",
                f"/{role}",
            )
        try:
            columns[role] = [finder.find(name, role) for name in names]
        except FitError as error:
            if len(names) > 1:
                raise
            for_all_rows[role] = _for_all_rows(role, names[0], error)
    return columns, for_all_rows


def _for_all_rows(role: str, text: str, no_column: FitError) -> float | Rule:
    if role == "weights":
        if _OPERATOR.search(text):
            return WeightRule(text)
    elif _NUMBER.fullmatch(text):
        return float(text)
    elif re.fullmatch("[0-9]{1,15}", text):
        hint = f"For one value in all rows, give {form_field(role, f'{text}.0')}."
        raise FitError(f"{no_column.detail} {hint}", no_column.pointer)
    raise no_column

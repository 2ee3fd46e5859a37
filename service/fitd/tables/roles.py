"""What is given for a role such as `sigma`: columns, or one number or formula for all rows."""

import re
from collections.abc import Mapping, Sequence

from fitd.data.dataset import Rule
from fitd.formula.expression import PI_NAMES
from fitd.formula.syntax import parse, spell_name
from fitd.objectives.weight_rule import MAX_RULE_LENGTH, WeightRule
from fitd.runtime.attempts import attempt
from fitd.runtime.errors import FitError, listed, quoted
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


def with_fitted_names(rule: Rule, finder: Finder, x: Sequence[Pick], y: Sequence[Pick]) -> Rule:
    """The rule with the table's columns named as a fit knows them: the one column of y as `y`, and
    each of x as it was spelt. Other columns are refused, since no new point would have them."""
    names = [pick.name for pick in x]
    known = {*names, "y", "fitted", *PI_NAMES, *["x"] * (len(x) == 1)}
    spelt = {pick.position: spell_name(pick.name) for pick in x}
    if len(y) == 1 and "y" not in names:
        spelt[y[0].position] = "y"
    text = rule.text
    if len(text) > MAX_RULE_LENGTH:
        return rule  # The fit refuses it, as it does one that cannot be read.
    tree = attempt(parse, text, {*known, *finder.names})
    if isinstance(tree, FitError):
        return rule
    words = [node.token for node in tree.nodes if node.is_name and node.token.text not in known]
    for word in sorted(words, key=lambda token: -token.start):
        position = finder.match(word.text, "weights")
        if position in spelt:
            text = text[: word.start] + spelt[position] + text[word.end :]
        elif position is not None:
            remedy = (
                f"If it holds standard deviations, give it as {form_field('sigma')} instead. "
                f"Otherwise put the weights in a column, and give that as {form_field('weights')}."
            )
            if any(pick.position == position for pick in y):
                remedy = "Write y for the readings."
            raise FitError(
                f"The formula for weights names the column {quoted(word.text)}, but can use only "
                f"the columns of x ({listed(names)}), y and fitted. {remedy}",
                "/weights",
            )
    return WeightRule(text)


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

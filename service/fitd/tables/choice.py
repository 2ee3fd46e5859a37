"""Which columns a fit uses. It needs only their names and kinds, so a schema is enough."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fitd.data.dataset import MAX_NAME_LENGTH, Rule
from fitd.data.roles import ROLES
from fitd.formula.syntax import TypedFormula, formula_error
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.tables.columns import Kind
from fitd.tables.header import Finder, Header, Pick, folded, shared_name
from fitd.tables.roles import find_roles, with_fitted_names
from fitd.tables.spelling import UNCALCULATED, uncalculated

#: As y, it stands for every column of numbers that has no other use.
EVERY = "*"

# What pandas, R and spreadsheets call a column that had no name, such as a row index.
_NAMELESS = re.compile(r"unnamed(: )?\d+(\.\d+)?|__index_level_\d+__|\.\.\.1|level_0")
_FIRST_COLUMN_INDEX = {"#", "index", "idx", "id", "row", "rownames", "row.names", "no.", "nr."}
_ERROR_WORD = (
    r"(?:err(?:or)?s?|s\.?d\.?|s\.?e\.?m?\.?|sigma|σ|std|st(?:d|andard)?[ ._]{0,2}(?:dev(?:iation)?"
    r"|err(?:or)?)|unc(?:ertainty)?)"
)
#: `err`, `y_err`, `yerr`, `sd(y)`, `Signal SD (mV)` and the like.
_ERROR_NAME = re.compile(
    rf"(?:(?:.*[ ._-]|[xy])?{_ERROR_WORD}|{_ERROR_WORD}[ ._]?[xy])(?: ?[(\[].*[)\]])?"
)
#: No name of an index or an error is longer.
_TELLING_LENGTH = 100
#: These mean an error only after a column named y.
_ERROR_OF_Y = {"e", "ey", "dy"}


class Wanted(Record, frozen=True):
    """Columns as the caller names them."""

    x: Sequence[str] = ()
    y: Sequence[str] = ()
    #: By the name of a role in `ROLES`: one column for every y, or one for each.
    roles: Mapping[str, Sequence[str]] = {}
    group_by: Sequence[str] = ()
    #: Whether several y are replicates in one fit.
    stack: bool = False
    #: By the name of a role, a number or a rule that stands in for its column.
    for_all_rows: Mapping[str, float | Rule] = {}

    @classmethod
    def of(cls, fields: Any) -> "Wanted":
        """From a form, a request or the command line's arguments, which name their fields alike."""
        roles = {role.name: names for role in ROLES if (names := getattr(fields, role.name))}
        return cls(tuple(fields.x), tuple(fields.y), roles, tuple(fields.group_by), fields.stack)


class Choice(Record, frozen=True):
    x: list[Pick]
    y: list[Pick]
    #: By the name of a role, the column that goes with each y.
    roles: dict[str, list[Pick]]
    group_by: list[Pick]
    #: Whether each y has a fit of its own. If not, they are replicates in one.
    is_wide: bool = False
    for_all_rows: Mapping[str, float | Rule] = {}

    @property
    def y_name(self) -> str:
        return self.y[0].name if len(self.y) == 1 else "y"

    def readings(self) -> list[Pick]:
        """The columns of numbers beside x."""
        return [*self.y, *(pick for picks in self.roles.values() for pick in picks)]

    def series(self) -> Iterator["Choice"]:
        """The choice for each y of a wide table, or else just this one."""
        if not self.is_wide:
            yield self
            return
        for index, y in enumerate(self.y):
            roles = {role: [picks[index]] for role, picks in self.roles.items()}
            yield Choice(self.x, [y], roles, self.group_by, False, self.for_all_rows)

    def describe(self, header: Header) -> dict[str, Any]:
        """A reply's `columns`."""
        used = {pick.position for pick in (*self.x, *self.readings(), *self.group_by)}
        unused = set(range(len(header.names))) - used - header.blank
        return {
            "x": [pick.name for pick in self.x],
            "y": [pick.name for pick in self.y] if self.is_wide else _name_or_names(self.y),
            **{role.name: _name_or_names(self.roles.get(role.name, ())) for role in ROLES},
            "group_by": _name_or_names(self.group_by),
            "ignored": [header.names[position][:MAX_NAME_LENGTH] for position in sorted(unused)],
        }


def _name_or_names(picks: Sequence[Pick]) -> str | list[str] | None:
    names = [pick.name for pick in dict.fromkeys(picks)]
    return names[0] if len(names) == 1 else names or None


def choose(
    header: Header, kind: Callable[[int], Kind], wanted: Wanted, formula: TypedFormula | None = None
) -> Choice:
    """`kind` gives a column's kind, where a default needs it."""
    finder = Finder(header)
    is_every = EVERY in wanted.y
    if is_every and (len(wanted.y) > 1 or not wanted.x):
        raise FitError(
            f"{form_field('y', EVERY)} stands for every column of numbers but x. Name "
            f"{form_field('x')}, and no other y.",
            "/y",
        )
    if wanted.stack and not is_every and len(wanted.y) < 2:
        raise FitError(
            f"{form_field('stack')} makes replicates of several columns. Give {form_field('y')} "
            f"for each, or {form_field('y', EVERY)}.",
            "/stack",
        )
    x = [finder.find(name, "x") for name in wanted.x]
    y = [] if is_every else [finder.find(name, "y") for name in wanted.y]
    roles, for_all_rows = find_roles(finder, wanted.roles, wanted.for_all_rows)
    group_by = [finder.find(name, "group_by") for name in wanted.group_by]

    taken = {pick.position for picks in (x, y, group_by, *roles.values()) for pick in picks}
    defaults = _Defaults(finder, kind, taken, formula)
    if is_every:
        y = defaults.every_y(x, wanted.stack)
    y = y or [defaults.y()]
    x = defaults.x(x, y)
    _check_distinct(x, y, group_by)
    if (rule := for_all_rows.get("weights")) and not isinstance(rule, float):
        for_all_rows["weights"] = with_fitted_names(rule, finder, x, y)
    roles = {role: _one_for_each_y(role, picks, len(y)) for role, picks in roles.items()}
    is_wide = (is_every or len(y) > 1) and not wanted.stack
    choice = Choice(x, y, roles, group_by, is_wide, for_all_rows)
    _check_names([*x, *choice.readings(), *group_by])
    return choice


class _Defaults:
    """x and y, where the caller does not name them."""

    def __init__(
        self,
        finder: Finder,
        kind: Callable[[int], Kind],
        taken: set[int],
        formula: TypedFormula | None,
    ) -> None:
        self.finder, self.kind, header = finder, kind, finder.header
        self.keys = [folded(name[:_TELLING_LENGTH]) for name in header.names]
        tree = formula.parse(header.names) if formula else None
        declared = formula.declared if formula else ()
        names = [name for name in tree.names if name not in declared] if tree else []
        self.exact, self.loose = finder.in_formula(names)
        #: The column on the formula's left-hand side.
        self.response = finder.match(tree.response, "y") if tree and tree.response else None
        filled = [i for i in range(len(self.keys)) if i not in header.blank]
        self.offered = [i for i in filled if i not in header.hidden]
        self.unused = [i for i in self.offered if i not in taken]
        indexes = {i for i in filled if _NAMELESS.fullmatch(self.keys[i])}
        indexes.update(i for i in filled[:1] if self.keys[i] in _FIRST_COLUMN_INDEX)
        self.indexes = indexes
        self.free = [i for i in self.unused if i not in indexes]

    def y(self) -> Pick:
        """The formula's response. Or else the last column of numbers, and for choice one that the
        formula does not name."""
        if self.response in self.unused:
            return self.finder.pick(self.response)
        ranked = sorted(self.free, key=lambda position: (position in self.loose, -position))
        numbers = (i for i in ranked if i not in self.exact and self.kind(i) == "number")
        last = next(numbers, None)
        if last is None:
            raise self._no_y()
        if not self._is_error(last):
            return self.finder.pick(last)
        before = [i for i in self.offered if i < last and i not in self.indexes]
        before = [i for i in before if self.kind(i) != "text"]
        measured = next((i for i in numbers if not self._is_error(i)), None)
        keys = {self.keys[i] for i in before}
        if measured is not None and self.keys[measured] == "y" and "x" in keys:
            return self.finder.pick(measured)
        if measured is None or len(before) < 2:
            return self.finder.pick(last)
        name, other = self.finder.names[last], self.finder.names[measured]
        raise FitError(
            f"The last column, {quoted(name)}, is named like an error, so it is ambiguous which "
            f"to fit. Give {form_field('y')}, such as {quoted(other)}, and {form_field('sigma')} "
            "to use the errors.",
            "/y",
        )

    def every_y(self, x: list[Pick], may_share_names: bool) -> list[Pick]:
        """A nameless column counts too, unless it stands before x, as a row index does."""
        start = min(pick.position for pick in x)
        positions = [i for i in self.unused if i > start or i not in self.indexes]
        positions = [i for i in positions if self.kind(i) == "number"]
        if not positions:
            raise self._no_y()
        return [*map(self.finder.numbered if may_share_names else self.finder.pick, positions)]

    def x(self, named: list[Pick], y: list[Pick]) -> list[Pick]:
        """Those that are named, or else those in the formula, or else all numbers and dates."""
        fitted = {pick.position for pick in y}
        if misplaced := [name for i, name in self.exact.items() if i in fitted]:
            raise formula_error(
                f"In the formula, {quoted(misplaced[0])} is the response, which cannot be on the "
                'right-hand side. Solve for it. If it is a parameter, list it in "parameters".'
            )
        spelt = {i: name for i, name in (self.loose | self.exact).items() if i not in fitted}
        if named:
            return [Pick(position, spelt.get(position, name)) for position, name in named]
        if spelt:
            return [Pick(*item) for item in sorted(spelt.items())]
        others = [i for i in self.free if i not in fitted and self.kind(i) != "text"]
        # The errors that follow y explain nothing.
        first_y = min(fitted)
        others = [i for i in others if i < first_y or not self._is_error(i)] or others
        if not others:
            raise FitError(
                f"No column of numbers or dates is left for {form_field('x')}, with "
                f"{quoted(y[0].name)} as y. A row index, a hidden column or a nameless one is used "
                f"only on request. {self.finder.listing}",
                "/x",
            )
        return [*map(self.finder.pick, others)]

    def _no_y(self) -> FitError:
        return FitError(
            f"No column of numbers is left for {form_field('y')}. {self.finder.listing}", "/y"
        )

    def _is_error(self, position: int) -> bool:
        key = self.keys[position]
        follows_y = key in _ERROR_OF_Y and "y" in self.keys[:position]
        return follows_y or _ERROR_NAME.fullmatch(key) is not None


def _one_for_each_y(role: str, picks: list[Pick], count: int) -> list[Pick]:
    if len(picks) not in (1, count):
        raise FitError(
            f"{form_field(role)} is given {len(picks)} times, for {count} of y. Give it once, or "
            "once for each y.",
            f"/{role}",
        )
    return picks * (count // len(picks))


def _check_distinct(x: list[Pick], y: list[Pick], group_by: list[Pick]) -> None:
    positions: set[int] = set()
    names: dict[str, int] = {}
    for position, name in (*y, *x):
        if position in positions:
            raise FitError(f"Column {quoted(name)} is given twice as x or y. Give it once.", "/x")
        if name in names:
            first, second = sorted((names[name], position))
            raise shared_name(name, first, second, "x")
        positions.add(position)
        names[name] = position
    if len({pick.position for pick in group_by}) < len(group_by):
        raise FitError(
            f"A column is given twice as {form_field('group_by')}. Give it once.", "/group_by"
        )


def _check_names(picks: list[Pick]) -> None:
    for position, name in picks:
        if name == UNCALCULATED:
            raise uncalculated(f"The heading of column {position + 1}")
        if len(name) > MAX_NAME_LENGTH:
            raise FitError(
                f"The name of column {position + 1}, {quoted(name)}, has over {MAX_NAME_LENGTH:,} "
                "characters. Shorten it."
            )

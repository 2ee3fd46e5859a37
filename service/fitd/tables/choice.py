"""Which columns a fit uses. It needs only their names and kinds, so a schema is enough."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from fitd.runtime.errors import FitError, listed, quoted
from fitd.runtime.record import Record

Kind = Literal["number", "date", "text"]

# What pandas, R and spreadsheets call a column that had no name, such as a row index.
_NAMELESS_INDEX = re.compile(r"unnamed(: )?\d+(\.\d+)?|__index_level_\d+__|\.\.\.1|level_0")
_FIRST_COLUMN_INDEX = {"#", "index", "idx", "id", "row", "rownames", "row.names", "no.", "nr."}


class Wanted(Record, frozen=True):
    """Columns as the caller names them."""

    x: Sequence[str] = ()
    y: str | None = None
    weights: str | None = None
    sigma: str | None = None
    group_by: str | None = None


class Pick(NamedTuple):
    position: int
    #: As the caller spelt it, so that the formula, `parameters` and `predict` find it.
    name: str


class Choice(Record, frozen=True):
    x: list[Pick]
    y: Pick
    weights: Pick | None
    sigma: Pick | None
    group_by: Pick | None


def column_names(header: Sequence[str]) -> list[str]:
    """Without padding and line breaks. A column without a name gets its number."""
    return [" ".join(cell.split()) or f"unnamed{i + 1}" for i, cell in enumerate(header)]


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def positions_of(name: str, header: Sequence[str]) -> list[int]:
    """The columns that a name or a number could mean."""
    return [i for i, cell in enumerate(header) if _key(name) in (_key(cell), str(i + 1))]


def choose(
    header: Sequence[str],
    kind: Callable[[int], Kind],
    wanted: Wanted,
    formula_names: Sequence[str] = (),
) -> Choice:
    """`header` is from `column_names`. `kind` gives a column's kind, where a default needs it."""
    names = _Names(header)
    x = [names.find(name, "x") for name in wanted.x]
    y, weights, sigma, group_by = (
        None if (name := getattr(wanted, role)) is None else names.find(name, role)
        for role in ("y", "weights", "sigma", "group_by")
    )
    taken = {pick.position for pick in (*x, y, weights, sigma, group_by) if pick}
    exact, loose = names.in_formula(formula_names)
    free = [i for i in range(len(header)) if i not in taken and not _is_index(header, i)]

    if y is None:
        unnamed = sorted(free, key=lambda position: (position in loose, -position))
        last = next((i for i in unnamed if i not in exact and kind(i) == "number"), None)
        if last is None:
            raise FitError(f'No column of numbers is left for "y". {names.listing}', "/y")
        y = names.pick(last)
    spelt = {i: name for i, name in (loose | exact).items() if i != y.position}
    if x:
        x = [Pick(position, spelt.get(position, name)) for position, name in x]
    else:
        x = [Pick(*item) for item in sorted(spelt.items())] or [
            names.pick(i) for i in free if i != y.position and kind(i) != "text"
        ]
    if not x:
        raise FitError(
            f'No column of numbers or dates is left for "x", with {quoted(y.name)} as "y". A row '
            f"index or a nameless column is used only on request. {names.listing}",
            "/x",
        )
    _check_distinct(x, y)
    return Choice(x, y, weights, sigma, group_by)


def _is_index(header: Sequence[str], position: int) -> bool:
    name = _key(header[position])
    return bool(_NAMELESS_INDEX.fullmatch(name)) or (position == 0 and name in _FIRST_COLUMN_INDEX)


def _check_distinct(x: list[Pick], y: Pick) -> None:
    positions, names = {y.position}, set()
    for position, name in x:
        if position in positions:
            raise FitError(f"Column {quoted(name)} is given twice as x or y. Give it once.", "/x")
        if name in names:
            raise FitError(f"Two columns are named {quoted(name)}. Rename one of them.", "/x")
        positions.add(position)
        names.add(name)


class _Names:
    """Finds a column by its exact name, or else whatever the case and the padding."""

    def __init__(self, header: Sequence[str]) -> None:
        self.names = header
        self.listing = f"The columns are {listed(self.names)}."
        self.positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self.positions[_key(name)].append(position)

    def pick(self, position: int) -> Pick:
        return Pick(position, self.names[position])

    def match(self, name: str, role: str) -> int | None:
        alike = self.positions.get(_key(name), [])
        found = [i for i in alike if self.names[i] == name.strip()] or alike
        if len(found) > 1:
            raise FitError(
                f"Columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}. Rename "
                "one of them, or give the column's number.",
                f"/{role}",
            )
        return found[0] if found else None

    def find(self, name: str, role: str) -> Pick:
        if (position := self.match(name, role)) is not None:
            return Pick(position, name.strip())
        if re.fullmatch("[0-9]{1,6}", name) and 1 <= int(name) <= len(self.names):
            return self.pick(int(name) - 1)
        raise FitError(
            f'There is no column {quoted(name)} for "{role}". {self.listing}', f"/{role}"
        )

    def in_formula(self, words: Sequence[str]) -> tuple[dict[int, str], dict[int, str]]:
        """The columns that a formula names exactly, and those that it names in another case."""
        exact: dict[int, str] = {}
        loose: dict[int, str] = {}
        for word in words:
            if (position := self.match(word, "options")) is not None:
                (exact if self.names[position] == word else loose)[position] = word
        # In a*t+b, with columns t, A and B, the letters a and b are parameters.
        letters_count = not exact and all(len(word) == 1 for word in loose.values())
        if "x" in words:
            letters_count = False
        return exact, {
            position: word
            for position, word in loose.items()
            if position not in exact and (len(word) > 1 or word == "x" or letters_count)
        }

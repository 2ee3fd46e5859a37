"""The names of a table's columns, and how a caller's name or number finds one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fitd.runtime.errors import FitError, listed, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field


class Header(Record, frozen=True):
    """Positions count from 0, and include empty columns."""

    #: From `column_names`.
    names: Sequence[str]
    #: The columns that are used only on request, such as those that a workbook hides.
    hidden: frozenset[int] = frozenset()
    #: The columns with neither a name nor a cell. They only keep the others' numbers.
    blank: frozenset[int] = frozenset()
    #: Further names, which hold where no column has them as its own.
    aliases: Mapping[str, int] = {}
    #: Why a name that the caller sees in the file may not be among these.
    caveat: str = ""


class Pick(NamedTuple):
    position: int
    #: As the caller spelt it, so that the formula, `parameters` and `predict` find it.
    name: str


def column_names(cells: Sequence[str]) -> list[str]:
    """Without padding and line breaks. A column without a name gets its number."""
    return [" ".join(cell.split()) or f"unnamed{i + 1}" for i, cell in enumerate(cells)]


def folded(name: str) -> str:
    """The same for all spellings that differ in case, padding or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def positions_of(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The columns that any of these names or numbers could mean."""
    keys = set(map(folded, wanted))
    return [i for i, name in enumerate(names) if not keys.isdisjoint((folded(name), str(i + 1)))]


class Finder:
    """Finds a column by its exact name, or else whatever the case and the padding."""

    def __init__(self, header: Header) -> None:
        self.header, self.names = header, header.names
        self._counts = Counter(self.names)
        self._positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[folded(name)].append(position)

    @property
    def listing(self) -> str:
        shown = (name for i, name in enumerate(self.names) if i not in self.header.blank)
        return f"The columns are {listed(shown)}."

    def pick(self, position: int) -> Pick:
        return Pick(position, self.names[position])

    def numbered(self, position: int) -> Pick:
        """With its number in its name, if another column has that name too."""
        name = self.names[position]
        return Pick(position, f"{name}_{position + 1}" if self.is_shared(position) else name)

    def is_shared(self, position: int) -> bool:
        return self._counts[self.names[position]] > 1

    def find(self, name: str, role: str) -> Pick:
        """`name` may be the column's number."""
        if (position := self.match(name, role)) is not None:
            return Pick(position, name.strip())
        if re.fullmatch("[0-9]{1,6}", name) and 1 <= int(name) <= len(self.names):
            return self.numbered(int(name) - 1)
        caveat = self.header.caveat and f"{self.header.caveat} "
        raise FitError(
            f"There is no column {quoted(name)} for {form_field(role)}. {caveat}{self.listing}",
            f"/{role}",
        )

    def in_formula(self, words: Sequence[str]) -> tuple[dict[int, str], dict[int, str]]:
        """The columns that a formula names exactly, and those that it names in another way."""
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

    def match(self, name: str, role: str) -> int | None:
        """The position of the column with this name, if there is one."""
        alike = self._positions.get(folded(name), [])
        found = [i for i in alike if self.names[i] == name.strip()] or alike
        if len(found) > 1:
            raise shared_name(name, found[0], found[1], role)
        return found[0] if found else self.header.aliases.get(folded(name))


def shared_name(name: str, first: int, second: int, role: str) -> FitError:
    return FitError(
        f"Columns {first + 1} and {second + 1} are both named {quoted(name)}. Rename one of them, "
        f"or give {form_field('x')} and {form_field('y')} as the columns' numbers.",
        f"/{role}",
    )

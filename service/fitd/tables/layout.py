"""Finds the header and the data among the first rows of a text file or a worksheet."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import zip_longest

from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.tables.numeric_names import role_of_top_row
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import MISSING, NO_READING, Mark, decimal_mark, is_value

#: How many rows are looked at.
SAMPLE_ROWS = 500
#: How far above a given first row a header is looked for.
_ROWS_ABOVE = 50

# "#N/A" and "#12" are cells, and three backticks are what a chat puts around a table.
COMMENT = re.compile(r"#(?![0-9]|N/A|NV|[A-Z/0]+[!?])|```")
_UNIT = r"[GMkcdmµμunpf]?(?:[smgLlAVWJNKMFΩh]|Hz|Pa|mol|eV|bar)[²³23]?|°[CF]?|%|ppm|min|rpm|dB"
_UNIT += r"|deg ?[CF]?|[Cc]elsius|[Kk]elvin|m?AU|a\.u\.|R[FL]U"
_UNIT += "|(?:sec|second|minute|hour|hr|day|year|unit|volt|meter|metre|gram|count)s?"
_UNITS = re.compile(rf"|[-:=]+|[(\[].*[)\]]|(?:1|{_UNIT})(?:[/·*](?:{_UNIT}))+|{_UNIT}")
#: How a note such as `Operator,Kim` begins, and the name of a column of numbers does not.
_NOTE = re.compile(
    r"(?i).*[:=]( .*)?|.* by|operator|user|author|instrument|device|title|(note|comment)s?"
    r"|(experiment|project|method|protocol|file|sample)( ?name)?|name|description|calibration"
)

TextRows = list[list[str]]


class NoTableError(FitError):
    """There is nothing here that looks like data."""


class Layout(Record, frozen=True):
    #: The index of the header's row, if there is one.
    header: int | None
    #: The index of the first row of data.
    start: int
    #: How many cells a row of data has.
    width: int
    #: The decimal mark, if the caller or any number shows it.
    mark: Mark | None


def rows_to_look_at(options: ReadOptions, top: int = 1) -> tuple[range, int]:
    """The numbers of some rows that may hold the header, and of the one from which to read on.

    `top` is the first row that may be part of a table.
    """
    header, first = options.header_row, options.first_row
    if first is None:
        return range(0), header or top
    if header is None:
        return range(max(first - _ROWS_ABOVE, min(top, first)), first), first
    return range(header, min(header + _ROWS_ABOVE, first)) if header else range(0), first


def find_layout(
    rows: TextRows, numbers: Sequence[int], options: ReadOptions, prose: Container[int] = ()
) -> Layout:
    """Where the caller does not say, titles, comments and units are passed over.

    `rows` are those of `rows_to_look_at`, as trimmed cells, and `numbers` are theirs in the file.
    `prose` has the indexes of those that read like titles.
    """
    if options.missing_values:
        missing = {*options.missing_texts} - {""}
        rows = [["NA" if cell in missing else cell for cell in row] for row in rows]
    start = bisect_left(numbers, options.first_row or (options.header_row or 0) + 1)
    if start == len(rows) and (options.first_row or options.header_row):
        raise no_rows()
    sample = _Sample(rows, numbers, prose, start)
    if options.header_row:
        header = 0
        if options.first_row is None and sample.is_units(start):
            start += 1
    elif options.header_row == 0:
        header = None
        start = start if options.first_row else sample.below_titles()
    elif options.first_row:
        header = sample.header_above(start)
    else:
        header, start = sample.header_and_start()
    if start == len(rows):
        raise no_rows()
    cells = (cell for row in rows[start:] if not is_comment(row) for cell in row)
    return Layout(header, start, sample.width, options.decimal or decimal_mark(cells))


def no_rows() -> NoTableError:
    return NoTableError(
        "The file has no rows of data below its header. If they stand elsewhere, give "
        f"{form_field('header_row')} and {form_field('first_row')}."
    )


def is_comment(row: list[str]) -> bool:
    return bool(row) and COMMENT.match(row[0]) is not None and (row[0] != "#" or len(row) < 2)


def uncommented(row: list[str]) -> list[str]:
    """A header as `numpy.savetxt` writes it, without its sign."""
    return [row[0].lstrip("# "), *row[1:]] if is_comment(row) else row


class _Sample:
    def __init__(
        self, rows: TextRows, numbers: Sequence[int], prose: Container[int], start: int
    ) -> None:
        """The rows before `start` are known to be no data."""
        self.rows, self.numbers, self.prose = rows, numbers, prose
        self.values = [[] if is_comment(row) else [*map(is_value, row)] for row in rows]
        widths = Counter((min(sum(row), 2), len(row)) for row in self.values[start:] if any(row))
        if not widths:
            raise NoTableError(
                "The file has no rows of numbers. It should hold a table, with a column for each "
                f"quantity and a row for each reading. If that begins below row {SAMPLE_ROWS}, "
                f"give {form_field('first_row')}."
            )
        _, self.width = max(widths, key=lambda key: (key[0], widths[key], key[1]))
        self.numeric = _numeric_columns(rows[start:], self.values[start:], self.width)
        #: The first of the rows that look most like a reading.
        self.first = max(range(start, len(rows)), key=self._cleanness)

    def header_and_start(self) -> tuple[int | None, int]:
        """The indexes of the header, if there is one, and of the first row of data."""
        header, start = self._header_of_words()
        if header is None or not self.spans(header):
            top = next((i for i in range(start, self.first) if self.spans(i)), self.first)
            role = role_of_top_row(self.rows[top:], self.numeric, self.width)
            if role == "header":
                header, start = top, top + 1
            elif role == "either" and header is None:
                raise FitError(
                    f"Row {self.numbers[top]}, with {quoted(', '.join(self.rows[top]))}, may be a "
                    f"header or a reading. Give {form_field('header_row', self.numbers[top])}, or "
                    f"{form_field('header_row', 0)} if the file has no header."
                )
        if header is not None and start < len(self.rows) and self.is_units(start):
            start += 1
        return header, start

    def header_above(self, start: int) -> int | None:
        """The header of data that are known to begin at `start`."""
        self.first = start
        header, _ = self._header_of_words()
        return header

    def below_titles(self) -> int:
        """The first row of data, where there is known to be no header."""
        rows = self.rows
        filled = (i for i in range(self.first) if any(rows[i]) and not is_comment(rows[i]))
        return next((i for i in filled if self._count(i)[0] or not _is_title(rows[i])), self.first)

    def _header_of_words(self) -> tuple[int | None, int]:
        """Its index, if there is one, and that of the first row of data.

        Rows with gaps or typing errors may stand between the header and the first clean row.
        They are data, so that they are reported and not lost.
        """
        rows = self.rows
        above = [i for i in range(self.first) if any(rows[i]) and not is_comment(rows[i])]
        last = next((i for i in reversed(above) if self._may_name(i, i == above[0])), None)
        if last is None:
            return None, self.below_titles()
        header = last
        for upper in self._run_above(last):
            if self._is_note(upper):
                break
            if self.is_units(header) and self._may_name(upper) and self.spans(upper):
                header = upper
            elif not self._is_reading(upper):
                header = self._choose(upper, header)
                break
        return header, last + 1

    def spans(self, index: int) -> bool:
        """Whether a row has a cell for each column of numbers, but perhaps a row index."""
        return all(self._cells(index)[self.numeric[:1] == [0] :])

    def is_units(self, index: int) -> bool:
        """All of them known, or one beyond doubt, as `mg/L` is and `min` is not."""
        known = "".join(filter(_UNITS.fullmatch, self._cells(index)))
        is_sure = re.search("[/°]", known) is not None and not any(self.values[index])
        return is_sure or all(map(_UNITS.fullmatch, self.rows[index]))

    def _cells(self, index: int) -> list[str]:
        """Those where numbers belong."""
        row = self.rows[index]
        return [row[column] if column < len(row) else "" for column in self.numeric]

    def _count(self, index: int) -> tuple[int, int]:
        """How many values and how many words a row has where numbers belong."""
        row, flags = self.rows[index], self.values[index]
        filled = [flags[c] for c in self.numeric if c < len(flags) and row[c] not in MISSING]
        return sum(filled), len(filled) - sum(filled)

    def _cleanness(self, index: int) -> tuple[int, bool, bool]:
        values, words = self._count(index)
        return min(values, 2), not words, len(self.rows[index]) >= self.width

    def _may_name(self, index: int, is_top: bool = False) -> bool:
        row, (values, words) = self.rows[index], self._count(index)
        is_series = is_top and self.width == 2 and not row[0]
        if values or not words or not (is_series or sum(cell not in MISSING for cell in row) > 1):
            return False
        # "err" and "LOD" may name a column, but not all of them, and "n.d." and "<LOD" name none.
        failed = [cell for cell in self._cells(index) if re.fullmatch(NO_READING, cell)]
        is_reading = len(failed) == words or re.search("[.<>#]", "".join(failed))
        return not is_reading or self.is_units(index)

    def _run_above(self, index: int) -> Iterator[int]:
        """Upwards, as far as a gap. Some files have an empty row after every row, which is none."""
        step = next((n for n, row in enumerate(self.rows[self.first + 1 :], 1) if any(row)), 1)
        for upper in reversed(range(index)):
            if index - upper > step:
                return
            if any(self.rows[upper]):
                index = upper
                if not is_comment(self.rows[upper]):
                    yield upper

    def _is_note(self, index: int) -> bool:
        """A title, or a key and its value."""
        key, *rest = row = self.rows[index]
        rest = [cell for cell in rest if cell]
        is_pair = len(rest) == 1 and not is_value(key)
        if is_pair and (is_value(rest[0]) or _NOTE.fullmatch(key)):
            return True
        # Keys and values come in runs.
        above = self.rows[index - 1] if index else []
        follows = is_pair and len(_names(above)) == 2 and not is_comment(above)
        return _is_title(row) or (follows and self._is_note(index - 1))

    def _is_reading(self, index: int) -> bool:
        lead = "".join(self._cells(index)[:1])
        return is_value(lead) or lead in MISSING[1:] or bool(re.fullmatch(NO_READING, lead))

    def _choose(self, upper: int, lower: int) -> int:
        """Which of two rows is the header. A title may look like one, and so may a bad reading."""
        top, below = self.rows[upper], self.rows[lower]
        names, words = _names(top), ", ".join(filter(None, below))
        widest = max(self.width, *(len(_names(row)) for row in self.rows[lower:]))
        pairs = zip_longest(top[1:], below[1 : self.width])
        covers = self.spans(upper) and all(own or not cell for own, cell in pairs)
        # Names that repeat are those of groups of columns.
        if upper in self.prose or not covers or len(set(names)) < len(names) or len(names) > widest:
            return lower
        if self.is_units(lower):
            return upper
        own, other = self.numbers[lower], self.numbers[upper]
        raise FitError(
            f"Row {own}, with {quoted(words)}, has words in place of numbers. If it is the header, "
            f"give {form_field('header_row', own)}. If the header is above it, give "
            f"{form_field('header_row', other)} and {form_field('first_row', own + 1)}."
        )


def _numeric_columns(rows: TextRows, values: list[list[bool]], width: int) -> list[int]:
    body = [(row, flags) for row, flags in zip(rows, values, strict=True) if any(flags)]
    lead = [0] * width
    for row, flags in body:
        for column, (cell, flag) in enumerate(zip(row[:width], flags, strict=False)):
            lead[column] += 2 if flag else -(cell not in MISSING)
    return [column for column in range(width) if lead[column] > 0]


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) == 1 and row[0] not in MISSING[1:]


def _names(row: list[str]) -> list[str]:
    """Between spaces, a unit in brackets is a cell of its own."""
    return [cell for cell in row if cell and cell[0] not in "(["]

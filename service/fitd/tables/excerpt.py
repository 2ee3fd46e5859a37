"""The first lines of a text file as cells, from which its separator and its header are found."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from statistics import median_high

from fitd.runtime.record import Record
from fitd.tables.grid import wrong_length
from fitd.tables.layout import (
    COMMENT,
    SAMPLE_ROWS,
    Layout,
    TextRows,
    is_comment,
    rows_to_look_at,
)
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import PADDING, is_value
from fitd.tables.text import Text, lines_from

#: Empty lines and # lines, up to the first that is neither. "#N/A" is a cell, and so is the "#"
#: that heads a column of row numbers.
_LEADING_COMMENTS = re.compile(
    rb"(?:[ \t]*+(?:#(?![,;|]|N/A|NV\b|[A-Z/0]++[!?])[^\r\n]*+)?+[\r\n])*+(?=[ \t]*[^\s#])"
)
# A word of a header that is laid out with spaces keeps the unit that follows it.
_NAME = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^)\]]*[)\]])?)')


class TextExcerpt(Record, frozen=True):
    delimiter: str
    #: Trimmed cells. A comment is one cell.
    rows: TextRows
    #: Each row's text, and the number of the line on which it begins.
    lines: list[str]
    numbers: list[int]

    def prose(self) -> set[int]:
        """A sentence has a space after its comma, where the row below it has none."""
        spaced = [self.delimiter == "," and ", " in line for line in self.lines]
        pairs = enumerate(itertools.pairwise(spaced))
        return {
            i for i, (own, below) in pairs if own and not below and " " in "".join(self.rows[i])
        }

    def data_rows(self, layout: Layout) -> TextRows:
        return [row for row in self.rows[layout.start :] if any(row) and not is_comment(row)]

    def header(self, layout: Layout) -> list[str] | None:
        """The names in the header's row, unless they cannot be matched with the columns."""
        assert layout.header is not None
        line, below = self.lines[layout.header], self.lines[layout.start]
        names = self.rows[layout.header]
        if not any(names):
            return None
        if is_comment(names):
            return self._names_in(line, layout.width)
        if self.delimiter == " " and len(names) != layout.width:
            names = self._names_in(line, layout.width) or names
        sample = self.data_rows(layout)
        if len(names) == layout.width - 1 and (self.delimiter != "," or below.startswith('"')):
            # R's `write.table` gives the row names no heading.
            labels = [row[0] for row in sample]
            counted = labels == [str(number + 1) for number in range(len(labels))]
            if counted or below.startswith('"') or not any(map(is_value, labels)):
                return ["", *names]
        if self.delimiter == " ":
            return names if len(names) == layout.width else None
        # Decimal commas among commas make more cells than names.
        for row in sample if self.delimiter == "," else ():
            if any(row[len(names) :]):
                raise wrong_length(self.numbers[self.rows.index(row)], len(row), len(names))
        return names

    def last_above(self, layout: Layout) -> int | None:
        """The index of the last row above the data that is not empty."""
        return next((i for i in reversed(range(layout.start)) if any(self.rows[i])), None)

    def commented_header(self, layout: Layout) -> tuple[int, list[str]] | None:
        """The last comment above the data, with its names, if it has one for each column."""
        last = self.last_above(layout)
        if last is None or not is_comment(self.rows[last]):
            return None
        names = self._names_in(self.lines[last], layout.width)
        return None if names is None or all(map(is_value, names)) else (last, names)

    def _names_in(self, line: str, width: int) -> list[str] | None:
        """The first way to cut a line, which may be a comment, into so many names."""
        whole = line.strip()
        line = whole.lstrip("#").strip()
        cuts = [_split([line], self.delimiter)[0], _split([line], ",")[0]]
        splits = [
            *(rows[0] for rows in cuts if rows),
            ["".join(name) for name in _NAME.findall(line)],
            re.split(r"\s\s+|\t", line),
            # "#" may itself head a column of row numbers.
            whole.split("\t") if whole.startswith("#\t") else [],
        ]
        return next((split for split in splits if len(split) == width), None)


def read_excerpt(data: Text, options: ReadOptions) -> TextExcerpt:
    leading = _LEADING_COMMENTS.match(data)
    comments = data[: leading.end()] if leading else b""
    # Of the comments only the last matters, since it may have the names.
    top = max(1, _count_lines(comments.rstrip()))
    above, first = rows_to_look_at(options, top)
    runs = {first: lines_from(data, first, 2 * SAMPLE_ROWS)}
    if above:
        runs = {above.start: lines_from(data, above.start, len(above))} | runs
    if comments.strip() and runs.get(top) and options.first_row != top:
        # Below the data "#12" would be a cell. Here it is a comment, and a space says so.
        runs[top][0] = re.sub(r"^\s*#(?=[0-9])", "# ", runs[top][0])

    # Where commas are decimal marks, they separate only cells that are in quotation marks.
    has_commas = options.decimal != "," or any('"' in line for line in runs[first])
    candidates = "\t;|, " if has_commas else "\t;| "
    delimiter = max(candidates, key=lambda delimiter: _merit(runs[first], delimiter))
    excerpt = TextExcerpt(delimiter, [], [], [])
    for number, lines in runs.items():
        rows, starts = _split(lines, delimiter)
        excerpt.rows.extend(rows)
        excerpt.lines.extend("".join(lines[a:b]) for a, b in itertools.pairwise(starts))
        excerpt.numbers.extend(number + start for start in starts[:-1])
    if options.first_row is None:
        _mark_numbered_comments(excerpt.rows)
    return excerpt


def _mark_numbered_comments(rows: TextRows) -> None:
    """#12 may label a row. Above rows that begin with numbers, it begins a comment."""
    readings = (i for i, row in enumerate(rows) if len(row) > 1 and all(map(is_value, row[:2])))
    for index in range(next(readings, 0)):
        if rows[index] and re.match("#[0-9]", rows[index][0]):
            rows[index] = ["#"]


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n") + bool(text)


def _split(lines: list[str], delimiter: str) -> tuple[TextRows, list[int]]:
    """The first rows' trimmed cells, and how many lines stand before each row and after all."""
    plain = ("#\n" if _is_comment_line(line) else line for line in lines)
    if delimiter == " ":
        plain = (line.replace("\t", " ").strip() for line in plain)
    reader = csv.reader(plain, delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [0]
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(reader, SAMPLE_ROWS):
            rows.append([cell.strip(PADDING) for cell in row])
            starts.append(reader.line_num)
    return rows, starts


def _is_comment_line(line: str) -> bool:
    return COMMENT.match(line.lstrip()) is not None and not line.startswith(("#,", "#;", "#|"))


def _merit(lines: list[str], delimiter: str) -> tuple[int, bool, float]:
    """The right delimiter cuts rows into values. Commas and spaces also occur inside cells."""
    if delimiter != " " and not any(delimiter in line for line in lines):
        return -1, False, 0
    rows, _ = _split(lines, delimiter)
    counts = [
        (found, len(row))
        for row in rows[:: len(rows) // 60 + 1]
        if len(row) > 1 and (found := sum(map(is_value, row[:100])))
    ]
    if not counts:
        return 0, False, 0
    good = max(Counter(width for found, width in counts if found > 1).values(), default=0)
    share = median_high(found / min(width, 100) for found, width in counts)
    return good, delimiter not in ", ", share - 1e-9 * (delimiter == ",")

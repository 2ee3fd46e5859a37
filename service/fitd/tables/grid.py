"""The rows of data in a text file, cut into columns by Arrow's reader."""

import array
import contextlib
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.tables.arrow import arrow_indexes, as_numpy, is_text
from fitd.tables.layout import COMMENT, TextRows
from fitd.tables.spelling import PADDING, Mark

_PIECE = 1 << 24
_LINE_FEED = re.compile(b"\n")


class Grid(Record, frozen=True):
    """An empty line stays, as a row of nulls, so that each row keeps its number."""

    delimiter: str
    width: int
    first_row: int
    mark: Mark | None
    #: Whether there are quotation marks, and so cells that may hold a line break.
    quoted: bool
    #: Every spelling of a missing cell.
    missing: Sequence[str]
    deadline: Deadline

    def read(self, body: pa.Buffer, sample: TextRows, as_text: list[int]) -> list[pa.ChunkedArray]:
        try:
            cells = self._typed(body, sample, as_text) or self._read(body, set(), [""])
        except pa.ArrowInvalid:
            raise FitError(
                "The file has a quotation mark that is never closed, or a row of many megabytes."
            ) from None
        if self.quoted:
            _refuse_swallowed_rows(cells, self.delimiter, self.first_row)
        return cells

    def _typed(
        self, body: pa.Buffer, sample: TextRows, as_text: list[int]
    ) -> list[pa.ChunkedArray] | None:
        """Straight to doubles where the sample has plain numbers, if the other rows do too."""
        number = rf"[-+]?(\d+|\d*[{self.mark or '.'}]\d+)([eE][-+]?\d+)?"
        plain = re.compile("|".join([number, *map(re.escape, self.missing)]))
        columns = itertools.zip_longest(*sample[:50], fillvalue="")
        doubles = {i for i, cells in enumerate(columns) if all(map(plain.fullmatch, cells))}
        doubles.difference_update(as_text)
        with contextlib.suppress(pa.ArrowInvalid):
            if doubles:
                cells = self._read(body, doubles, self.missing)
                if not all(column.null_count for column in cells):
                    return cells
                has_null_row = not np.all(sum(as_numpy(column.is_valid()) for column in cells))
                # A row of NA follows `missing`, so it must not pass for an empty row.
                return self._read(body, doubles, [""]) if has_null_row else cells
        return None

    def _read(
        self, body: pa.Buffer, doubles: set[int], nulls: Sequence[str]
    ) -> list[pa.ChunkedArray]:
        types = {str(i): pa.float64() if i in doubles else pa.string() for i in range(self.width)}
        conversion = arrow_csv.ConvertOptions(
            column_types=types,
            null_values=nulls,
            strings_can_be_null=True,
            decimal_point=self.mark or ".",
            check_utf8=False,
        )

        def parse(text: pa.Buffer, mend: Callable[..., str] | None = None) -> list[pa.ChunkedArray]:
            # Only a single thread knows the number of the row that it mends.
            reading = arrow_csv.ReadOptions(
                use_threads=mend is None, block_size=1 << 21, column_names=list(types)
            )
            parsing = arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=self.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=mend,
            )
            return arrow_csv.read_csv(pa.BufferReader(text), reading, parsing, conversion).columns

        try:
            parts = [parse(piece) for piece in self._pieces(body)]
            return [
                pa.chunked_array([chunk for part in column for chunk in part.chunks], kind)
                for kind, *column in zip(types.values(), *parts, strict=True)
            ]
        except pa.ArrowInvalid as error:
            if "CSV parse error" not in str(error):
                raise
        return self._read_ragged(body, parse)

    def _pieces(self, body: pa.Buffer) -> Iterator[pa.Buffer]:
        """Arrow's threads would hold a cut-up copy of all the text before converting any of it."""
        start = 0
        while not self.quoted and (found := _LINE_FEED.search(body, start + _PIECE, len(body) - 1)):
            yield body[start : found.end()]
            start = found.end()
            self.deadline.check()
        yield body[start:]

    def _read_ragged(
        self, body: pa.Buffer, parse: Callable[..., list[pa.ChunkedArray]]
    ) -> list[pa.ChunkedArray]:
        """Fills up short rows, cuts empty cells off long ones, and blanks comments."""
        mended, positions = io.StringIO(), array.array("q")
        refusals = []

        def mend(row: arrow_csv.InvalidRow) -> str:
            if self.deadline.expired():
                return "error"
            content = row.text.rstrip(PADDING + self.delimiter + "\x1a")
            length = row.actual_columns - row.text.count(self.delimiter, len(content))
            if not content or COMMENT.match(content.lstrip()):
                content, length = "", 1
            elif self.delimiter == " " or length > self.width:
                refusals.append(wrong_length(self.first_row + row.number - 1, length, self.width))
                return "error"
            mended.write(f"{content}{self.delimiter * (self.width - length)}\n")
            positions.append(row.number - 1)
            return "skip"

        try:
            cells = parse(body, mend)
        except pa.ArrowInvalid as error:
            self.deadline.check()
            raise (refusals[0] if refusals else error) from None
        others = parse(pa.py_buffer(mended.getvalue().encode()))
        if len(others[0]) != len(positions):
            raise pa.ArrowInvalid("A mended row leaves a quotation mark open.")
        was_mended = np.zeros(len(cells[0]) + len(positions), bool)
        was_mended[positions] = True
        order = arrow_indexes(np.argsort(np.argsort(was_mended, kind="stable"), kind="stable"))
        pairs = zip(cells, others, strict=True)
        return [pa.chunked_array(good.chunks + rest.chunks).take(order) for good, rest in pairs]


def wrong_length(row: int, found: int, width: int) -> FitError:
    return FitError(
        f"Row {row} has {found} cell{'s' * (found != 1)}, but the table has {width} columns. Write "
        "NA for a missing value, and put quotation marks around a cell that holds the separator, "
        "such as a number with a decimal comma. If the row is no reading, give "
        f"{form_field('first_row')} or {form_field('last_row')}."
    )


def _refuse_swallowed_rows(cells: list[pa.ChunkedArray], delimiter: str, first_row: int) -> None:
    """After a lone quotation mark, the following rows would vanish into one cell of text."""
    import pyarrow.compute as pc

    cut = re.escape(delimiter)
    row = rf"[\r\n](?:[^\r\n]*{cut}){{{min(len(cells) - 1, 50)}}}"
    for column in filter(lambda column: is_text(column.type), cells):
        swallowed = pc.and_(
            pc.match_substring_regex(column, row),
            pc.match_substring_regex(column, rf"[\r\n].*(?:[0-9]{cut}|{cut} ?-?[0-9])"),
        )
        if len(found := np.flatnonzero(as_numpy(swallowed) > 0)):
            raise FitError(
                f"Row {first_row + found[0]} opens a quotation mark and does not close it, which "
                "would hide the rows that follow. Close or remove it."
            )

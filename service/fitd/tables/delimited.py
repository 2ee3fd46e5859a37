"""Text whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import re
from collections.abc import Sequence

import pyarrow as pa

from fitd.runtime.errors import FitError, quoted
from fitd.runtime.wording import form_field
from fitd.tables.arrow import is_text, matching
from fitd.tables.excerpt import TextExcerpt, read_excerpt
from fitd.tables.grid import Grid
from fitd.tables.header import column_names, positions_of
from fitd.tables.layout import Layout, find_layout, is_comment
from fitd.tables.limits import FileLimits
from fitd.tables.options import ReadOptions
from fitd.tables.spelling import TWO_WAYS, Mark, ambiguous_number, is_value
from fitd.tables.table import Table, TableLocation
from fitd.tables.text import (
    Text,
    as_utf8,
    check_is_text,
    count_line_ends,
    line_offset,
    single_spaced,
)
from fitd.tables.tidying import default_names, tidy_table

#: The separators of the countries that write a thousand as 1.000.
_WITH_DECIMAL_COMMAS = ("\t", ";")


def read_delimited(
    data: Text, limits: FileLimits, options: ReadOptions, labels: Sequence[str]
) -> Table:
    """The columns `labels` stay text, so that 007 and 1.10 keep their spelling."""
    data, is_encoding_known = as_utf8(data, options.encoding)
    check_is_text(data)
    if options.last_row is not None:
        data = data[: line_offset(data, options.last_row + 1)]
    excerpt = read_excerpt(data, options)
    layout = find_layout(excerpt.rows, excerpt.numbers, options, excerpt.prose())
    header, names = _header(excerpt, layout, options)
    width = max(layout.width, len(names or ()))
    first_row = excerpt.numbers[layout.start]
    if len(data) * width > limits.max_values:
        limits.check_shape(count_line_ends(data) + 1 - first_row, width)
    limits.check_shape(0, width)

    mark = layout.mark or _mark_among_semicolons(excerpt, layout)
    may_group = mark is None and excerpt.delimiter in _WITH_DECIMAL_COMMAS
    may_group = may_group and data.find(b".", line_offset(data, first_row)) >= 0
    as_text = positions_of(labels, column_names([*(names or ()), *[""] * width][:width]))
    body, is_quoted = _body(data, excerpt, first_row)
    grid = Grid(
        excerpt.delimiter, width, first_row, mark, is_quoted, options.missing_texts, limits.deadline
    )
    # Only its spelling shows whether a number further down may be thousands.
    cells = grid.read(body, excerpt.data_rows(layout), [*range(width)] if may_group else as_text)
    table = tidy_table(names, cells, first_row, options, limits.deadline, mark)

    is_commented = header is not None and is_comment(excerpt.rows[header])
    return table._replace(
        header=table.header._replace(
            aliases=default_names(table) if is_commented else {},
            caveat="" if is_encoding_known else _encoding_caveat(),
        ),
        faults=_ambiguities(table, excerpt.delimiter, may_group),
        origin=TableLocation(0 if header is None else excerpt.numbers[header]),
        _columns={},
    )


def _encoding_caveat() -> str:
    return (
        "The file is not UTF-8, and was read as Windows-1252. If it is in another encoding, such "
        f"as gbk, give {form_field('encoding')}."
    )


def _header(
    excerpt: TextExcerpt, layout: Layout, options: ReadOptions
) -> tuple[int | None, list[str] | None]:
    """The index of the row that has the names, and the names."""
    if layout.header is not None and (names := excerpt.header(layout)):
        return layout.header, names
    if options.header_row:
        raise FitError(
            f"Row {options.header_row} has no name for each of the {layout.width} columns. Check "
            f"{form_field('header_row')}, put quotation marks around a name with spaces, or give "
            f"{form_field('header_row', 0)} and {form_field('first_row')}.",
            "/header_row",
        )
    if options.header_row == 0:
        return None, None
    if options.decimal is None:
        _refuse_one_column_of_commas(excerpt, layout, options)
    return excerpt.commented_header(layout) or (None, None)


def _refuse_one_column_of_commas(
    excerpt: TextExcerpt, layout: Layout, options: ReadOptions
) -> None:
    above = excerpt.last_above(layout)
    if excerpt.delimiter != "," or above is None:
        return
    row, lines = excerpt.rows[above], excerpt.lines[layout.start :]
    filled = [line.strip() for line in lines if line.strip() not in options.missing_texts]
    is_number = re.compile(r"[-+]?[0-9.]+(,[0-9]+([eE][-+]?[0-9]+)?)?").fullmatch
    could_be_one = all(is_number(line) and is_value(line) for line in filled)
    if len(row) == 1 and not is_comment(row) and could_be_one:
        raise FitError(
            f"Below {quoted(row[0])}, {quoted(filled[0])} is ambiguous: it may be one number with "
            "a decimal comma, or two. A fit needs two columns. If these are two, give "
            f"{form_field('decimal', '.')} or {form_field('header_row', 0)}."
        )


def _body(data: Text, excerpt: TextExcerpt, first_row: int) -> tuple[pa.Buffer, bool]:
    """The rows of data as Arrow's reader needs them, and whether they have quotation marks."""
    start, spaced_quote = line_offset(data, first_row), f'{excerpt.delimiter} "'
    if excerpt.delimiter == " ":
        data, start = single_spaced(data, start), 0
    elif any(spaced_quote in line for line in excerpt.lines):
        quote = f'{excerpt.delimiter}"'
        data, start = data[start:].replace(spaced_quote.encode(), quote.encode()), 0
    tail = data[-4096:]
    end = len(data) - len(tail) + len(tail.rstrip(b"\r\n")) + 1
    return pa.py_buffer(data)[start : max(start, end)], data.find(b'"', start) >= 0


def _mark_among_semicolons(excerpt: TextExcerpt, layout: Layout) -> Mark | None:
    """For numbers that do not show their mark. Semicolons go with decimal commas."""
    cells = (cell for row in excerpt.data_rows(layout) for cell in row)
    has_commas = excerpt.delimiter == ";" and any("," in cell and is_value(cell) for cell in cells)
    return "," if has_commas else None


def _ambiguities(table: Table, delimiter: str, may_group: bool) -> dict[int, FitError]:
    """By position, the columns whose numbers can be read in two ways."""
    if table.options.decimal or delimiter not in _WITH_DECIMAL_COMMAS:
        return {}
    faults = {}
    for position, (name, cells) in enumerate(zip(table.header.names, table.cells, strict=True)):
        table.deadline.check()
        if not is_text(cells.type):
            continue
        is_before_tab = delimiter == "\t" and position + 1 < len(table.cells)
        if is_before_tab and (cell := _spaced_number(cells)):
            faults[position] = FitError(
                f"Column {quoted(name)} is ambiguous: before a tab, {quoted(cell)} may be one "
                f"number or two. If it is one, give {form_field('decimal')}. If not, use one "
                "separator throughout."
            )
        elif may_group and (cell := _possible_thousands(cells)):
            faults[position] = ambiguous_number(name, cell)
    return faults


def _spaced_number(cells: pa.ChunkedArray) -> str | None:
    """Such as 20 149, unless the column has decimal commas, with which such spaces go."""
    spaced = _first(cells, r"-?[0-9]{1,3}( [0-9]{3})+(\.[0-9]*)?")
    return spaced if spaced and not _first(cells, "[-0-9 ]+,[0-9]+") else None


def _possible_thousands(cells: pa.ChunkedArray) -> str | None:
    """Such as 1.456 beside 987, unless another cell shows that the point is a decimal mark."""
    doubtful = _first(cells, TWO_WAYS)
    if not doubtful or not _first(cells, "[-+−]?[1-9][0-9]{2}"):
        return None
    fraction = r"[-+−]?(0?\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,})|[0-9]{4,}\.[0-9]+)"
    return None if _first(cells, fraction) else doubtful


def _first(cells: pa.ChunkedArray, pattern: str) -> str | None:
    found = matching(cells, f" *(?:{pattern}) *")
    return cells[int(found.argmax())].as_py().strip() if found.any() else None

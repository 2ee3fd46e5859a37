"""What only workbooks have: formats, sheets, formulas, merged cells and hidden columns."""

import io
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sample_files import PAIRS, ROWS, columns, fitted, refused, upload, workbook

FORMATS = ["xlsx", "ods", "xls"]
EMPTY_CELLS = '<table:table-cell table:number-columns-repeated="1000000000"/>'


def saved(ending):
    """One workbook, which LibreOffice saved in each format."""
    return (Path(__file__).parent / f"cases/files/saved-by-libreoffice.{ending}").read_bytes()


@pytest.mark.parametrize("ending", FORMATS)
def test_each_format_gives_the_same_table(client, ending):
    assert columns(client, saved(ending)) == {
        "compound": ["alpha"] * 3 + ["beta"] * 3,
        "day": [f"2024-01-0{day}" for day in range(1, 7)],
        "elapsed": [7 * 3600 * step for step in range(6)],
        "treated": [0, 1] * 3,
        "dose": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        "signal": [1, 4, 5, 8, 9, 12],
        "scratch": [9] * 6,
    }
    table = fitted(upload(client, saved(ending), "/v1/table", values="false"))
    assert (table["sheets"], table["sheet"], table["y"]) == (["Hidden", "Data"], "Data", "signal")
    assert (table["header_row"], table["first_row"], table["last_row"]) == (3, 4, 9)
    first, *_, last = table["columns"]
    assert (first["number"], last["hidden"], "values" in last) == (2, True, False)


def test_uncalculated_formulas_are_refused_only_where_they_would_be_used(client):
    content = workbook([[*ROWS[0], "Twice"], *([x, y, "=2*A2"] for x, y in PAIRS)])
    assert 'Row 2, column "Twice" holds a formula' in refused(upload(client, content))
    assert "never calculated" in refused(upload(client, content, group_by="Twice"))
    assert fitted(upload(client, content, x="Dose", y="Response"))["statistics"]["n"] == 6


def test_merged_names_and_doses_fill_their_blocks(client):
    book = openpyxl.Workbook()
    for row in [["Plate 3"], ["dose", "A"], [1, 2.1, 1.9], [None, 2.2, 2.0], [2, 4.1, 3.9]]:
        book.active.append(row)
    for block in ("A1:C1", "B2:C2", "A3:A4"):
        book.active.merge_cells(block)
    book.save(file := io.BytesIO())
    reply = fitted(upload(client, file.getvalue(), x="dose", y="*", stack="true"))
    assert (reply["columns"]["y"], reply["statistics"]["n"]) == (["A_2", "A_3"], 6)
    assert reply["coefficients"] == pytest.approx([0.1, 1.95])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<table:table-row ", '<table:table-row table:number-rows-repeated="100000000" '),
        ("<text:p>alpha", '<text:p><text:s text:c="2000000000"/>alpha'),
        ("</table:table-row>", f"{EMPTY_CELLS * 2}</table:table-row>"),
    ],
    ids=["rows", "spaces", "empty cells"],
)
def test_an_ods_counts_as_what_it_repeats(client, old, new):
    source, file = zipfile.ZipFile(io.BytesIO(saved("ods"))), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(old.encode(), new.encode(), 1))
    assert "FITD_MAX_" in refused(upload(client, file.getvalue()), 413)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(FORMATS), st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_a_corrupted_workbook_is_never_a_server_error(client, ending, position, noise):
    content = bytearray(saved(ending))
    position %= len(content)
    content[position : position + len(noise)] = noise
    assert upload(client, bytes(content), "/v1/table").status_code in (200, 400, 413, 415, 422)

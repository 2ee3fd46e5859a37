"""What a caller says about a file settles it, and what is ambiguous without that is refused."""

from datetime import time

import pyarrow as pa
import pytest

from tests.support.sample_files import (
    CLEAN,
    NAMED,
    ROWS,
    X,
    Y,
    columns,
    fitted,
    parquet,
    refused,
    text,
    upload,
    workbook,
)

CLEAN_COLUMNS = {"Dose": X, "Response": Y}
BARE = text(head="")
FAR = "setting,1\n" * 700
SETTLED = {
    "far down": (FAR + CLEAN, {"header_row": 701}),
    "far below the header": ("Dose,Response\n" + FAR + BARE, {"header_row": 1, "first_row": 702}),
    "only the first row": ("Dose,Response\n[begin]\n" + BARE, {"first_row": 3}),
    "an open quote above": ('a 5" tube,"x\n' + CLEAN, {"header_row": 2}),
    "settings as JSON": ('{"gain": 2}\n' + CLEAN, {"header_row": 2}),
    "units": (text(head="Dose,Response\nmg/L,mV\n"), {"header_row": 1}),
    "a commented header": (text(head="# Dose,Response\n# later\n"), {"header_row": 1}),
    "a footer": (CLEAN + "Total,1,2,3\n", {"last_row": 7}),
    "a footer, crlf": (text(end="\r\n") + "end\r\n", {"last_row": 7}),
    "a footer, cr": (text(end="\r") + "end\r", {"last_row": 7}),
    "a last row past the end": (CLEAN, {"last_row": 1000}),
    "a sheet": (workbook([[], [1, 2], *ROWS, [3, 4]]), {"header_row": 3, "last_row": 9}),
    "parquet": (
        parquet(pa.table({"Dose": [0, *X, 0], "Response": [0, *Y, 0]})),
        {"first_row": 2, "last_row": 7},
    ),
    "shift_jis": (("測定\n" + CLEAN).encode("shift_jis"), {"encoding": "Shift-JIS"}),
    "many comments": ("#1,2,3\n" * 900 + "#Dose Response\n" + BARE, {}),
    "comments below a title": ("Run\n#1,2\n#12 readings\n# Dose,Response\n" + BARE, {}),
    "comments with other separators": ("#\t1\t2\t3\n" * 20 + CLEAN, {}),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_layout(client, case):
    content, fields = SETTLED[case]
    assert columns(client, content, **fields) == CLEAN_COLUMNS


@pytest.mark.parametrize(
    ("cells", "fields", "values"),
    [
        ("1,234|2,5", {"decimal": ","}, [1.234, 2.5]),
        ("1,234|987", {"decimal": "."}, [1234, 987]),
        ("1.456|987", {"decimal": "."}, [1.456, 987]),
        ("20 149|987", {"decimal": "."}, [20149, 987]),
        ("1 234,5|987", {}, [1234.5, 987]),
        ("01/02/03|02/02/03", {"date_order": "ymd"}, ["2001-02-03", "2002-02-03"]),
        ("01.02.2024|2024-03-04", {"date_order": "mdy"}, ["2024-01-02", "2024-03-04"]),
        ("-9999.0|ND|3", {"missing_values": ["-9999", "ND"]}, [None, None, 3]),
        ("-99,9|1,5|3", {"missing_values": "-99.9"}, [None, 1.5, 3]),
        ("-9999|1|3", {"missing_values": "NA"}, [-9999, 1, 3]),
        ("37|111|333|999", {}, [37, 111, 333, 999]),
        ("-99.9|-99.8|-99.8", {}, [-99.9, -99.8, -99.8]),
        ("TRUE|false|NA", {}, [1, 0, None]),
        ("36:00:01.5|12:30|1:30 PM|12:05 am|02:03.5", {}, [129601.5, 45000, 48600, 300, 123.5]),
    ],
)
def test_a_spelling(client, cells, fields, values):
    content = "v\ty\n" + "".join(f"{cell}\t{n}\n" for n, cell in enumerate(cells.split("|")))
    assert columns(client, content, **fields)["v"] == values


def test_typed_times_and_codes(client):
    clock = [time(0, 1), time(1, 0, 0, 500_000), None]
    level = pa.array([-99.99, 1, 2], pa.float32())
    content = parquet(pa.table({"t": pa.array(clock, pa.time32("ms")), "level": level}))
    assert "missing_values=-99.99" in refused(upload(client, content, options={"missing": "drop"}))
    expected = {"t": [60, 3600.5, None], "level": [None, 1, 2]}
    assert columns(client, content, missing_values="-99.99") == expected


def test_the_time_beside_a_date_is_no_second_x(client):
    content = text("2024-01-31,13:0{i}:00,{y}", "day,clock,y\n")
    assert fitted(upload(client, content))["columns"]["x"] == ["day"]


def test_the_released_names_work_below_a_commented_header(client):
    content = text("{x} {y}", "# 6 readings\n# dose signal\n")
    by_name = fitted(upload(client, content, x="dose", y="signal"))
    assert fitted(upload(client, content, x="x", y="y"))["coefficients"] == by_name["coefficients"]


COUNTS = "n\tcount\n" + "".join(f"{n}\t{n}\n" for n in range(100, 1000)) + "5\t1.001\n"
REFUSALS = {
    "thousands far down": (COUNTS, {}, "decimal=,"),
    "an overflow's code": (CLEAN.replace("8.0", "9.9E+37"), {}, "missing_values"),
    "the other mark": (CLEAN, {"decimal": ","}, "no rows"),
    "an empty header": ("\n" + CLEAN, {"header_row": 1}, "Row 1 has no name"),
    "one column": ("Mass\n12,31\nnan\n13\n14,82\n", {}, "decimal comma"),
    "rows out of order": (CLEAN, {"header_row": 3, "first_row": 2}, "should be below"),
    "rows past the end": (CLEAN, {"first_row": 50}, "no rows"),
    "a header past the end": (NAMED["xlsx"], {"header_row": 50}, "no rows"),
    "words as data": (CLEAN, {"header_row": 0}, "Row 1, column"),
    "no such codec": (CLEAN, {"encoding": "zip"}, "no encoding of text"),
    "another codec": (NAMED["windows-1252"], {"encoding": "utf-8"}, "at byte 8"),
    "a workbook's codec": (NAMED["xlsx"], {"encoding": "gbk"}, "does not apply"),
    "parquet's header": (NAMED["parquet"], {"header_row": 1}, "does not apply"),
    "a request's mark": ('{"x": [1], "y": [1]}', {"decimal": ","}, "does not apply"),
    "a list": (NAMED["parquet with others"], {"y": "3"}, "holds list"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal(client, case):
    content, fields, cause = REFUSALS[case]
    assert cause in refused(upload(client, content, **fields))

"""Uploads give the fit of the same numbers sent as JSON, or an error that names the place."""

import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sample_files import (
    CLEAN,
    DELTA_NOTE,
    NAMED,
    NAMELESS,
    ROWS,
    TABLE,
    X,
    Y,
    arrow,
    as_bytes,
    columns,
    fitted,
    parquet,
    refused,
    text,
    understated_parquet,
    upload,
    workbook,
)
from tests.support.serving import in_process


def as_json(client, x, y=Y, **request):
    return fitted(client.post("/v1/fit", json={"x": x, "y": y, **request}))


def assert_same(found, expected):
    assert list(found["parameters"]) == list(expected["parameters"])
    assert found["coefficients"] == pytest.approx(expected["coefficients"], rel=1e-12)
    assert found["statistics"]["n"] == expected["statistics"]["n"]


@pytest.mark.parametrize("form", [*NAMED, *NAMELESS])
def test_every_form_gives_the_clean_fit(client, form):
    content, x = (NAMED[form], {"Dose": X}) if form in NAMED else (NAMELESS[form], X)
    assert_same(fitted(upload(client, content)), as_json(client, x))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Temp (°C)", "Coût €", "µg/m²", "é"])
def test_names_survive_decoding(client, name, encoding):
    assert list(columns(client, text(head=f"{name},y\n").encode(encoding))) == [name, "y"]


@pytest.mark.parametrize(("name", "typed"), [("Temp (°C)", "`temp (°c)`"), ("温度", "温度")])
def test_a_formula_chooses_its_columns(client, name, typed):
    content = text("{x},{n},{y}", f"{name} ,B,A\n")
    model = {"type": "formula", "formula": f"a*{typed} + b"}
    reply = fitted(upload(client, content, options={"model": model}))
    assert reply["coefficients"] == pytest.approx(as_json(client, X)["coefficients"][::-1])
    assert typed in reply["equation"]


def test_columns_are_found_in_any_case_or_by_number(client):
    content = text("{y},{n},{x},{n}", "RESPONSE ,W,DOSE,other\n")
    reply = fitted(upload(client, content, x="dose", y="1", weights=" w"))
    assert_same(reply, as_json(client, {"dose": X}, weights=[1, 2, 3, 4, 5, 6]))


def test_sigma_and_several_x(client):
    content = text("{x},{i},{y},{n}", "u,v,y,s\n")
    expected = as_json(client, {"u": X, "v": [0, 1, 2, 3, 4, 5]}, sigma=[1, 2, 3, 4, 5, 6])
    assert_same(fitted(upload(client, content, sigma="s")), expected)
    assert_same(fitted(upload(client, content, x=["u", "v"], y="y", sigma="s")), expected)


@pytest.mark.parametrize("header", ["time,450,500", "time,1,2", "time,0.1,100"])
def test_numbers_can_be_names(client, header):
    assert list(columns(client, f"{header}\n0,0.5,0.25\n1,0.75,1.5\n")) == header.split(",")


@pytest.mark.parametrize("header", ["Sample,1,2", "Well ID,450,500", "name,10,1"])
@pytest.mark.parametrize("above", ["", "Plate 3\n", "Operator,Kim\nWells,6\n\n"])
def test_numbers_can_be_names_above_labelled_rows(client, above, header):
    read = columns(client, f"{above}{header}\nA,0.5,0.25\nB,0.75,1.5\n")
    assert read == dict(zip(header.split(","), [["A", "B"], [0.5, 0.75], [0.25, 1.5]], strict=True))


@pytest.mark.parametrize("above", ["Sample,Blank\n", "Date,2026-01-02\nBuffer,PBS\nLot,A\n"])
def test_keys_and_values_may_stand_directly_above_the_header(client, above):
    assert columns(client, f"{above}dose,signal\n1,2\n3,5\n") == {"dose": [1, 3], "signal": [2, 5]}


@pytest.mark.parametrize("labels", ["a b c", "s9 s10 s11", "Mon Tue Wed", "sample blank sample"])
def test_a_labelled_reading_is_not_taken_for_a_header(client, labels):
    content = "{},1,2\n{},2.5,4.5\n{},3.5,6.5\n".format(*labels.split())
    assert columns(client, content)["y"] == [2, 4.5, 6.5]


def test_a_first_reading_of_only_labels_follows_missing(client):
    content = text("a,b,{x},{y}", "Site,Kind,Dose,Response\nnorth,blank,,\n")
    assert 'Row 2, column "' in refused(upload(client, content))
    reply = fitted(upload(client, content, options={"missing": "drop"}))
    assert_same(reply, as_json(client, {"Dose": X}))


@pytest.mark.parametrize("form", ["csv", "gzip", "xlsx", "parquet", "arrow file"])
def test_reading_stops_at_the_time_limit(form):
    with in_process(max_seconds=1e-9) as client:
        assert "FITD_MAX_SECONDS" in refused(upload(client, NAMED[form], "/v1/table"))


DAYS = ["2024-01-02", "2024-01-31", "2024-03-04"]


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y"],
)
def test_dates_as_x(client, spelling):
    rows = (f"{date.fromisoformat(day):{spelling}};{y}" for day, y in zip(DAYS, Y, strict=False))
    reply = fitted(upload(client, "\n".join(["day;y", *rows])))
    assert_same(reply, as_json(client, {"day": DAYS}, Y[:3]))


@pytest.mark.parametrize(
    "content",
    [
        "t,y\n2024-01-31T15:30:00.5+02:00,1\n",
        "t,y\n1/31/2024 1:30:00.5 PM,1\n",
        "t,clock,y\n2024-01-31,13:30:00.5,1\n",
        workbook([("t", "y"), (datetime(2024, 1, 31, 13, 30, 0, 500_000), 1)]),
        parquet(pa.table({"t": [datetime(2024, 1, 31, 13, 30, 0, 500_000, UTC)], "y": [1]})),
    ],
    ids=["offset", "american", "two columns", "xlsx", "parquet"],
)
def test_times_of_day(client, content):
    assert columns(client, content)["t"] == ["2024-01-31T13:30:00.500000"]


def test_typed_columns(client):
    table = pa.table(
        {
            "small": pa.array([1, None, 3], pa.int8()),
            "decimal": [Decimal("0.1"), Decimal("1.3"), None],
            "day": [date(2024, 1, 2), None, date(1960, 1, 1)],
            "label": pa.array(["a", None, "a"]).dictionary_encode(),
            "flag": [True, False, None],
            "nothing": [None] * 3,
        }
    )
    expected = {
        "small": [1, None, 3],
        "decimal": [0.1, 1.3, None],
        "day": ["2024-01-02", None, "1960-01-01"],
        "label": ["a", None, "a"],
        "flag": [1, 0, None],
        "nothing": [None] * 3,
    }
    assert columns(client, arrow(table, compression="zstd")) == expected
    assert columns(client, parquet(table)) == expected


@pytest.mark.parametrize("gap", ["", "NA", "#N/A", " NA "])
@pytest.mark.parametrize("in_workbook", [False, True])
def test_gaps_follow_missing(client, gap, in_workbook):
    rows = [["Title"], [], *ROWS[:3], [], (9, gap), *ROWS[3:]]
    content = workbook(rows) if in_workbook else "\n".join(",".join(map(str, r)) for r in rows)
    assert 'Row 7, column "Response"' in refused(upload(client, content))
    reply = fitted(upload(client, content, options={"missing": "drop"}))
    assert_same(reply, as_json(client, {"Dose": X}))
    assert [warning["code"] for warning in reply["warnings"]] == ["rows_dropped"]


LONG = "x,y\n" + "1,2\n2,3.5\n" * 2000
REFUSALS = {
    "word": (CLEAN.replace("8.0", "ND"), 'Row 4, column "Response" holds "ND"'),
    "word in the first row": (CLEAN.replace("0.5,", "low,"), 'Row 2, column "Dose"'),
    "word, no header": (text(head="").replace("-2.75", "oops"), "Row 1"),
    "word first, no header": ("A,1.0,2.5\n2,2.0,4.5\n3,3.5,6.0\n4,4.0,9.5\n", "Row 1"),
    "word for x, no header": ("low,1\n2,4.5\n3,6.5\n", "Row 1"),
    "mostly undetected": ("t,u,y\n1,5,ND\n2,3,ND\n3,4,<LOD\n4,9,0.5\n", 'Row 2, column "y"'),
    "nothing detected at first": ("s,x,y\na,ND,ND\nb,1,2\nc,2,4\n", 'Row 2, column "x"'),
    "nothing detected, no header": ("ND,ND\n1,2\n2,4\n3,7\n", "Row 1"),
    "words below the header": (text(head="x,y\nfoo,bar\n"), 'Row 2, with "foo, bar", has words'),
    "words, double-spaced": (text(head="x,y\nfoo,bar\n", end="\n\n"), "Row 3, with"),
    "words in a sheet": (workbook([[], ROWS[0], ("foo", "bar"), *ROWS[1:]]), "Row 3, with"),
    "words below units": (text(head="x,y\ns,mV\nfoo,bar\n"), "Row 3, with"),
    "words below a gap": (text(head="x,y\n1,NA\nfoo,bar\n"), "Row 3, with"),
    "words below numbers as names": (text("{x},{y},{i}", "t,450,500\na,b,c\n"), "Row 2, with"),
    "words for no reading": (text(head="x,y\nn.d.,below limit\n"), 'Row 2, column "x" holds'),
    "words for no reading, no header": (text(head="n.d.,below limit\n"), 'Row 1, column "x"'),
    "names or a labelled reading": ("Probe,1,2\nA,3,5\nB,4,8\n", "header or a reading"),
    "names like readings": ("Sample,20,10\nA,30,50\nB,40,80\n", "header or a reading"),
    "numbered columns": ("1,2,3\n0.5,1.5,2.5\n1.5,2.5,4.5\n", "header or a reading"),
    "years or readings": ("land,2020,2021\nA,1.5,2\nB,2.5,4\nC,3.5,7\n", "header or a reading"),
    "word far down": (LONG + "\n3,<0.1\n", 'Row 4003, column "y" holds "<0.1"'),
    "word after a mended row": ("x,y,n\n1,2\n2,3,a\n3,?\n4,5,b\n", 'Row 4, column "y"'),
    "percentages": ("w,x,y\n1,1,5%\n2,3,6%\n", 'Row 2, column "y" holds "5%"'),
    "sheet error": (workbook([*ROWS, (1, "#DIV/0!")]), 'Row 8, column "Response" holds "#DIV/0!"'),
    "sheet boolean": (workbook([*ROWS, (1, True)]), 'Row 8, column "Response"'),
    "infinity": (CLEAN.replace("8.0", "inf"), 'Row 4, column "Response"'),
    "second header": (CLEAN + CLEAN, 'Row 8, column "Dose"'),
    "mixed marks": ("x;y\n1,5;2\n2.5;4\n3,5;1\n", 'Row 3, column "x" holds "2.5"'),
    "long row": (LONG + "1,2,3\n", "Row 4002 has 3 cells"),
    "short row among spaces": ("a b c\n1 2 3\n4 6\n7 8 9\n", "Row 3 has 2 cells"),
    "decimal commas among commas": (text(comma=True), "Row 2 has 4 cells"),
    "open quote": ('x,y,n\n1,2,a\n2,3,"b\n3,5,c\n4,4,d\n', "Row 3 opens a quotation mark"),
    "totals": (text("s{i},{x},{y}", "s,x,y\n") + "Total,17,9647\n", 'Row 8 is labelled "Total"'),
    "day or month": ("d,y\n01/02/2024,1\n03/04/2024,2\n", '"01/02/2024" is the day'),
    "no such day": ("d,y\n2024-02-01,1\n2024-02-30,2\n", 'Row 3, column "d"'),
    "comma or thousands": ("x\ty\n1\t1,234\n2\t2,468\n", 'ambiguous: "1,234"'),
    "point or thousands": ("x;y\n1;987\n2;2.468\n", 'ambiguous: "2.468"'),
    "same names": ("x,x,y\n1,2,3\n4,5,7\n", 'are both named "x"'),
    "only an index": (",y\n0,1.5\n1,2.5\n", 'left for "x"'),
    "numbered header only": (",0,1\n", "no rows"),
    "header only": ("x,y\n", "no rows"),
    "empty": ("", "no rows"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_read_is_named(client, case):
    content, cause = REFUSALS[case]
    assert cause in refused(upload(client, content, options={"missing": "drop"}))


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02", 415),
        (b"%PDF-1.7\n1 0 obj\n", 415),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", 400),
        *((NAMED[form][:-20], 400) for form in ("gzip", "xlsx", "parquet", "arrow file")),
    ],
    ids=["png", "pdf", "cut xls", "cut gzip", "cut xlsx", "cut parquet", "cut arrow"],
)
def test_other_and_damaged_files(client, content, status):
    assert refused(upload(client, content), status)


def test_faults_in_the_form(client):
    assert '"Dose", "Response"' in refused(upload(client, CLEAN, y="Signal"))
    assert "twice" in refused(upload(client, CLEAN, x="dose", y="Dose"))
    assert "groupby" in refused(upload(client, CLEAN, groupby="Dose"))
    assert "modle" in refused(upload(client, CLEAN, options={"modle": "linear"}))
    assert "file" in refused(client.post("/v1/fit/file", files={"y": (None, "a")}))
    assert "multipart" in refused(client.post("/v1/fit/file", content=CLEAN), 415)
    broken = client.post("/v1/fit/file", files={"file": CLEAN}, data={"options": "{"})
    assert '"options"' in refused(broken, 400)
    headers = {"content-type": "multipart/form-data; boundary=b"}
    cut = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + CLEAN.encode()
    assert "cut short" in refused(client.post("/v1/fit/file", content=cut, headers=headers), 400)


def test_sheets(client):
    book = workbook(ROWS, [("u", "v"), (1, 2), (2, 4), (3, 7)])
    expected = as_json(client, {"u": [1, 2, 3]}, [2, 4, 7])
    assert_same(fitted(upload(client, book, sheet="sheet 2")), expected)
    assert '"Sheet 1", "Sheet 2"' in refused(upload(client, book, sheet="Data"))


def test_a_json_request_as_the_file(client):
    reply = fitted(upload(client, f'{{"x": {X}, "y": {Y}}}', options={"loss": "l1"}))
    assert_same(reply, as_json(client, X, loss="l1"))
    assert "JSON" in refused(upload(client, '// mine\n{"x": [\n1, 2,\n3, 4]}'), 400)
    assert "no request" in refused(upload(client, "[[1, 2],\n[3, 4]]"))


def test_groups_are_a_batch_and_one_bad_group_stays_alone(client):
    content = text("b,{x},{y}\n a ,{n},{y}\nc,{x},{y}", "g,x,y\n").replace("c,2.0", "c,two")
    first, second, third = fitted(upload(client, content, group_by="G"))["results"]
    assert [first["id"], second["id"], third["id"]] == ["b", "a", "c"]
    assert first["fit"]["coefficients"] == pytest.approx(as_json(client, X)["coefficients"])
    expected = as_json(client, [1, 2, 3, 4, 5, 6])["coefficients"]
    assert second["fit"]["coefficients"] == pytest.approx(expected)
    assert 'Row 10, column "x" holds "two"' in third["error"]["detail"]


@pytest.mark.parametrize(
    "ids", [[2, 1], ["007", "7"], ["1.1", "1.10"], ["12345678901234567890", "12345678901234567891"]]
)
def test_groups_keep_their_labels(client, ids):
    content = text("".join(f"{name},{{x}},{{y}}\n" for name in ids)[:-1], "g,x,y\n")
    results = fitted(upload(client, content, group_by="g"))["results"]
    assert [result["id"] for result in results] == ids


def test_a_row_without_a_group_follows_missing(client):
    content = text("a,{x},{y}", "g,x,y\n") + ",1,2\n"
    assert 'Row 8, column "g"' in refused(upload(client, content, group_by="g"))
    reply = fitted(upload(client, content, group_by="g", options={"missing": "drop"}))
    assert [item["code"] for item in reply["results"][0]["fit"]["warnings"]] == ["rows_dropped"]


def test_the_table_endpoint(client):
    content = ",day,site,dose,y\n0,2024-01-02,a,1,2\n1,2024-01-03,,oops,NA\n2,,b,3,4.5\n"
    reply = fitted(upload(client, content, "/v1/table"))
    index, day, site, dose, y = reply["columns"]
    assert (reply["rows"], reply["x"], reply["y"]) == (3, ["day", "dose"], "y")
    assert index["values"] == [0, 1, 2]
    assert (day["kind"], day["values"]) == ("date", ["2024-01-02", "2024-01-03", None])
    assert (site["kind"], site["values"]) == ("text", ["a", None, "b"])
    assert dose["preview"] == ["1", "oops", "3"]
    assert "Row 3" in dose["error"]
    assert y["values"] == [2, None, 4.5]


ZEROS = pa.table({"x": pa.repeat(0.0, 200_000), "y": pa.repeat(0.0, 200_000)})
TOO_LARGE = {
    "gzip": lambda: (gzip.compress(b"1,2\n" * 500_000), "FITD_MAX_BODY_BYTES"),
    "rows": lambda: ("1,2\r" * 60_000, "FITD_MAX_VALUES"),
    "blank rows": lambda: ("1," * 99 + "2" + "\n" * 5000 + "3", "FITD_MAX_VALUES"),
    "parquet": lambda: (parquet(ZEROS), "FITD_MAX_VALUES"),
    "parquet with a false footer": lambda: (understated_parquet(), "FITD_MAX_BODY_BYTES"),
    "parquet with shared prefixes": lambda: (
        parquet(pa.table({"note": ["a" * 5000] * 500}), **DELTA_NOTE),
        "FITD_MAX_BODY_BYTES",
    ),
    "arrow file": lambda: (arrow(ZEROS, compression="zstd"), "FITD_MAX_BODY_BYTES"),
    "arrow stream": lambda: (arrow(ZEROS, pa.ipc.new_stream, "lz4"), "FITD_MAX_BODY_BYTES"),
    "far cell": lambda: (workbook([*ROWS, *[[]] * 999, {"XFD": 1}]), "FITD_MAX_VALUES"),
    "long texts": lambda: (workbook([(1, 2, "a" * 30_000)] * 100), "FITD_MAX_BODY_BYTES"),
}


@pytest.fixture(scope="module")
def strict_client():
    with in_process(max_body_bytes=1_000_000, max_values=100_000) as client:
        yield client


@pytest.mark.parametrize("case", TOO_LARGE)
def test_limits_count_what_a_file_unpacks_to(strict_client, case):
    content, setting = TOO_LARGE[case]()
    assert len(content) < 500_000
    assert setting in refused(upload(strict_client, content), 413)


def test_a_tightly_packed_file_within_the_limits_is_read(client):
    table = pa.concat_tables([TABLE] * 50_000)
    reply = fitted(upload(client, arrow(table.combine_chunks(), compression="zstd")))
    assert reply["statistics"]["n"] == 300_000


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(FINITE, FINITE), min_size=1, max_size=8),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    st.booleans(),
)
def test_numbers_are_read_to_the_last_bit(client, rows, dialect, has_header):
    delimiter, mark = dialect
    lines = [f"{x!r}{delimiter}{y!r}".replace(".", mark) for x, y in [(0.5, 0.25), *rows]]
    read = columns(client, "\n".join([f"x{delimiter}y"] * has_header + lines))
    assert list(zip(read["x"], read["y"], strict=True))[1:] == rows


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(sorted(NAMED)), st.integers(0, 10**6), st.binary(max_size=3))
def test_a_corrupted_file_is_never_a_server_error(client, form, position, noise):
    content = bytearray(as_bytes(NAMED[form]))
    position %= len(content)
    content[position : position + max(1, len(noise))] = noise
    for path in ("/v1/fit/file", "/v1/table"):
        assert upload(client, bytes(content), path).status_code in (200, 400, 413, 415, 422)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_text_that_is_read_in_pieces_keeps_every_row_and_its_number(client, monkeypatch, end):
    rows = ["x,y", *(f"{k},{k % 7}" if k % 50 else "" for k in range(1, 400))]
    whole = upload(client, end.join(rows)).json()
    monkeypatch.setattr("fitd.tables.grid._PIECE", 100)
    assert upload(client, end.join(rows)).json() == whole
    for spoilt in ("333,high", '333,"4'):
        refused = upload(client, end.join([*rows[:333], spoilt, *rows[334:]]))
        assert refused.status_code == 422
        assert "Row 334" in refused.json()["detail"] or "quotation" in refused.json()["detail"]

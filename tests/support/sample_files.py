"""One small data set, written in the ways that people and programs write it."""

import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

X = [0.5, 1.25, 2.0, 3.5, 4.0, 6.125]
Y = [-2.75, 1234.5, 8.0, 3400.25, 7.25, 5000.5]
PAIRS = list(zip(X, Y, strict=True))


def text(row="{x},{y}", head="Dose,Response\n", end="\n", comma=False):
    rows = (row.format(x=x, y=y, i=i, n=i + 1) for i, (x, y) in enumerate(PAIRS))
    body = "".join(line + "\n" for line in rows)
    return (head + (body.replace(".", ",") if comma else body)).replace("\n", end)


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet {number}")
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def understated_parquet():
    """It unpacks to 2 MB, and its footer says 1 byte."""
    content = parquet(pa.table({"note": ["a" * 2_000_000]}), compression="zstd")
    size = pq.read_metadata(io.BytesIO(content)).row_group(0).total_byte_size
    # Thrift doubles a number, and writes seven bits to a byte.
    written = bytes(2 * size >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21))
    content = content.replace(written, b"\x82\x80\x80\x00")
    assert pq.read_metadata(io.BytesIO(content)).row_group(0).total_byte_size == 1
    return content


def arrow(table, open_writer=pa.ipc.new_file, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with open_writer(file := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=max(4, len(table) // 2))
    return file.getvalue()


def upload(client, content, path="/v1/fit/file", options=None, **fields):
    if options is not None:
        fields["options"] = json.dumps(options)
    return client.post(path, files={"file": ("data", as_bytes(content))}, data=fields)


def fitted(response):
    assert response.status_code == 200, response.text
    return response.json()


def refused(response, status=422):
    assert response.status_code == status, response.text
    return response.json()["detail"]


def columns(client, content, **fields):
    listed = fitted(upload(client, content, "/v1/table", **fields))["columns"]
    return {column["name"]: column.get("values") for column in listed}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


DELTA_NOTE = {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}
CLEAN = text()
TABLE = pa.table({"Dose": X, "Response": Y})
ROWS = [("Dose", "Response"), *PAIRS]
ACCENTS = text("{x},café €,{y}", "Dose,Coût,Response\n")
INDEXED = TABLE.append_column("__index_level_0__", [[7, 3, 9, 1, 2, 5]])

NAMED = {
    "csv": CLEAN,
    "tsv": text("{x}\t{y}", "Dose\tResponse\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "aligned with spaces": text("{x:8} {y:10}  ", "  Dose   Response\n"),
    "aligned with tabs": text("{x}\t\t{y}", "Dose\tResponse\n").replace("1.25\t", "1.25"),
    "semicolons": text("{x};{y}", "Dose;Response\n", comma=True),
    "tabs and decimal commas": text("{x}\t{y}", "Dose\tResponse\n", comma=True),
    "spaces and decimal commas": text("{x} {y}", "Dose Response\n", comma=True),
    "thousands commas": text('{x},"{y:,}"'),
    "thousands points": text("{x};{y:_}", "Dose;Response\n", comma=True).replace("_", "."),
    "thousands spaces": text("{x};{y:_}", "Dose;Response\n", comma=True).replace("_", "\u202f"),
    "minus sign": CLEAN.replace("-", "−"),
    "full-width digits": CLEAN.replace("5", "５").replace(".", "．"),
    "exponents": text("{x:E},{y:+e}"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": ACCENTS.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + ACCENTS).encode("utf-16-be"),
    "utf-16 without bom": ACCENTS.encode("utf-16-le"),
    "windows-1252": ACCENTS.encode("cp1252"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "crcrlf": text(end="\r\r\n"),
    "no last line end": CLEAN.strip(),
    "titles": "Assay 12, plate 3\nOperator,Kim\nWells,6\n\n" + CLEAN,
    "a title with a comma": "Assay 12, plate 3\n" + CLEAN,
    "a note above the header": "Operator,Kim\n" + CLEAN,
    "a setting above the header": "Wells,6\n" + CLEAN,
    "words, an empty row, the header": "Buffer,PBS\n\n" + CLEAN,
    "groups of columns": text("{x},{y},a,b", "In,In,Out,Out\nDose,Response,Site,Note\n"),
    "units, not all known": text(head="Dose,Response\nmg/L,ticks\n"),
    "a column of units": text("{x},{y},mg/L", "Dose,Response,Unit\n"),
    "a title above spaces": text("{x} {y}", "Assay of plate three\nDose Response\n"),
    "a narrower row of words": text("{x},{y},a", "Buffer,PBS,\nDose,Response,Site\n"),
    "units beside labels": text("a,{x},{y}", "Device,Dose,Response\n,mg,mV\n"),
    "comments": '# a 5" tube\n# 1,2\n' + CLEAN + "# the end\n",
    "commented header": text("{x} {y}", "# made by savetxt\n# Dose Response\n"),
    "units": text(head="Dose,Response\nmg/L,(mV)\n"),
    "empty rows": text("{x},{y}\n\n,\n  "),
    "padding": text(" {x} , {y} ", " Dose , Response \n"),
    "quotes": text('"{x}", "{y}"', '"Dose", "Response"\n'),
    "trailing separator": text("{x},{y},"),
    "text columns": text('s{i},{x},{y},"a, b\nc"', "Sample,Dose,Response,Note\n"),
    "notes left off": text(head="Dose,Response,Note\n").replace("8.0", "8.0,odd"),
    "a number among notes": text("{x},{y},ok", "Dose,Response,Note\n").replace("ok", "2", 1),
    "pandas index": text("{i},{x},{y}", ",Dose,Response\n"),
    "pandas index saved twice": text("{i},{i},{x},{y}", ",Unnamed: 0,Dose,Response\n"),
    "r row names": text('"{n}" {x} {y}', '"Dose" "Response"\n'),
    "markdown": text("| {x} | {y} |", "| Dose | Response |\n|---|---|\n"),
    "xlsx": workbook(ROWS),
    "xlsx with a title": workbook([["Assay"], [], *((None, *row) for row in ROWS), [], [None]]),
    "xlsx after notes": workbook([["Notes"], ["Made in", 2026]], ROWS),
    "xlsx with numbers as text": workbook([ROWS[0], *((x, str(y)) for x, y in PAIRS)]),
    "parquet": parquet(TABLE, row_group_size=4),
    "parquet with an index": parquet(INDEXED),
    "parquet with delta text": parquet(TABLE.append_column("note", [["a"] * 6]), **DELTA_NOTE),
    "parquet with others": parquet(TABLE.append_column("list", [[[1]] * 6])),
    "arrow file": arrow(TABLE),
    "arrow file, packed": arrow(TABLE, compression="lz4"),
    "arrow stream, packed": arrow(TABLE, pa.ipc.new_stream, "zstd"),
}
NAMELESS = {
    "no header": text(head=""),
    "no header, semicolons": text("{x};{y}", "", comma=True),
    "no header, spaces": text("{x} {y}", "Run 3 of 5\n"),
    "no header, labels": text("s{i},{x},{y}", ""),
    "no header, names": text("{i}!,{x},{y}", "").replace("0!", "blank"),
    "no header, xlsx": workbook(PAIRS),
}

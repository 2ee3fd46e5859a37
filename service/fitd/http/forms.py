"""Multipart forms, split without copying the file."""

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from fitd.runtime.errors import MalformedError, TooLargeError, UnsupportedFormatError

FORM = "multipart/form-data"
_MOST_PARTS = 5000


def read_form(body: bytearray, content_type: str) -> list[tuple[str, memoryview]]:
    """Each part's name and content."""
    media_type, details = parse_options_header(content_type)
    if media_type.lower() != FORM.encode() or b"boundary" not in details:
        raise UnsupportedFormatError(
            'Send a multipart form with the table as "file", as `curl -F file=@data.csv` does.'
        )
    parts: list[tuple[bytearray, list[memoryview]]] = []
    ended = []

    def on_part_begin() -> None:
        if len(parts) == _MOST_PARTS:
            raise TooLargeError(f"The form has more than {_MOST_PARTS:,} fields. Send fewer.")
        parts.append((bytearray(), []))

    def on_header_value(data: bytes, start: int, end: int) -> None:
        parts[-1][0].extend(b"; " + data[start:end])

    def on_part_data(data: bytes, start: int, end: int) -> None:
        parts[-1][1].append(memoryview(data)[start:end])

    try:
        MultipartParser(
            details[b"boundary"],
            {
                "on_part_begin": on_part_begin,
                "on_header_value": on_header_value,
                "on_part_data": on_part_data,
                "on_end": lambda: ended.append(True),
            },
        ).write(body)  # type: ignore[arg-type]
    except FormParserError:
        ended.clear()
    if not ended:
        raise MalformedError("The multipart form is damaged or cut short. Send it again.")
    return [
        (
            parse_options_header(b"part" + bytes(headers))[1].get(b"name", b"").decode("latin-1"),
            pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces)),
        )
        for headers, pieces in parts
    ]

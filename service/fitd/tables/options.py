"""What a caller may say about how a file is written. Nothing that is said here is guessed."""

import codecs
from typing import Any, Literal

from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.tables.spelling import MISSING, PADDING, Mark

DateOrder = Literal["ymd", "dmy", "mdy"]

#: Python's codecs for domain names and source code. Some take quadratic time.
_NOT_FOR_FILES = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"}
#: Each is compared with every cell.
_MOST_MISSING_VALUES = 100


class ReadOptions(Record, frozen=True):
    sheet: str | None = None
    #: Rows are numbered from 1, as an editor or a spreadsheet shows them. 0 means no header.
    header_row: int | None = None
    first_row: int | None = None
    #: It is included.
    last_row: int | None = None
    encoding: str | None = None
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    missing_values: tuple[str, ...] = ()

    @classmethod
    def of(cls, fields: Any) -> "ReadOptions":
        """From a form, a request or the command line's arguments, which name their fields alike."""
        given = {name: getattr(fields, name, None) for name in cls.__struct_fields__}
        return cls(**given | {"missing_values": tuple(fields.missing_values)})  # type: ignore[arg-type]

    @property
    def missing_texts(self) -> tuple[str, ...]:
        """Every spelling of a missing cell."""
        return (*MISSING, *(text.strip(PADDING) for text in self.missing_values))

    def check(self) -> None:
        """Refuse what could describe no file."""
        header, first, last = self.header_row, self.first_row, self.last_row
        if header and first is not None and first <= header:
            raise _out_of_order("first_row", "below", "header_row")
        if header and last is not None and last <= header:
            raise _out_of_order("last_row", "below", "header_row")
        if first is not None and last is not None and last < first:
            raise _out_of_order("last_row", "at or below", "first_row")
        if len(self.missing_values) > _MOST_MISSING_VALUES:
            raise FitError(
                f"Give at most {_MOST_MISSING_VALUES} {form_field('missing_values')}.",
                "/missing_values",
            )
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise FitError(
                f"{quoted(self.encoding)} is no encoding of text. Give {form_field('encoding')} as "
                "a name such as utf-8, gbk, shift_jis or cp1251.",
                "/encoding",
            )

    def refuse(self, kind_of_file: str, *names: str) -> None:
        """Refuse these options, if they are given: they mean nothing for this kind of file."""
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise FitError(
                    f"{form_field(name)} does not apply to {kind_of_file}. Leave it out.",
                    f"/{name}",
                )


def _out_of_order(name: str, relation: str, other: str) -> FitError:
    return FitError(
        f"{form_field(name)} should be {relation} {form_field(other)}. Number the rows as an "
        "editor or a spreadsheet does.",
        f"/{name}",
    )


def _is_text_encoding(name: str) -> bool:
    try:
        if codecs.lookup(name).name in _NOT_FOR_FILES:
            return False
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True

"""A fit or a batch in the format that the query asks for: JSON, or a table for a spreadsheet."""

from collections.abc import Callable
from typing import Any, Literal

from fitd.http.replies import Reply, packed
from fitd.jobs.tables import refuse_extras
from fitd.presentation.results import as_csv
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError
from fitd.schema.options import Textual
from fitd.tables.spelling import Mark

CSV = "text/csv"


class ResultsQuery(Textual):
    # The OpenAPI document lists only JSON as the reply. Beside a second type, a generated client
    # would make each caller prove that a reply is no text.

    format: Literal["json", "csv"] = "json"
    """`csv` answers with `text/csv` in place of JSON: a table that has a row for each fit."""
    csv_decimal: Mark | None = None
    """`,` writes decimal commas with semicolons between them, for a spreadsheet that expects so."""

    def check(self, spec: FitSpec) -> None:
        """Refuse, before the work is done, what the reply could not show."""
        if self.format == "json" and self.csv_decimal:
            raise FitError('"csv_decimal" needs format=csv. Add that, or leave it out.')
        if self.format == "csv":
            refuse_extras(spec, "ask for JSON")

    @property
    def pack(self) -> Callable[[Any], Any]:
        """What to do with each fit of a batch, as soon as it is made."""
        return packed if self.format == "json" else lambda fit: fit

    def answer(self, reply: Any, spec: FitSpec) -> Any:
        if self.format == "json":
            return reply
        return Reply(
            [as_csv(reply, spec.confidence, self.csv_decimal or ".")], f"{CSV}; charset=utf-8"
        )

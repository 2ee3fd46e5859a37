"""The answer to `predict`: the curve at new points, or the x of new readings."""

from typing import TYPE_CHECKING, Annotated, NotRequired, cast

from typing_extensions import TypedDict

from fitd.data.dataset import NewPoints, Readings
from fitd.inference.inversion import Status, invert
from fitd.inference.notice import Notice
from fitd.inference.predictor import Predictor
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Budget
from fitd.runtime.shapes import Description, Table, Values, described

if TYPE_CHECKING:
    _Solutions = Floats
    _Intervals = Floats
else:  # What the arrays are encoded as.
    _Solutions = list[float]
    _Intervals = Table


class Answers(TypedDict, total=False):
    y: Annotated[Values, Description("The curve's value at each x.")]
    confidence: Annotated[Table | None, Description("[low, high] for the curve itself.")]
    prediction: Annotated[
        Table | None,
        Description(
            "[low, high] for a new reading. After a list of weights, the points need their own."
        ),
    ]
    x: Annotated[
        list[_Solutions | None],
        Description("For each y, every x that gives it, ascending; null for a y that was null."),
    ]
    intervals: Annotated[
        list[_Intervals | None] | None,
        Description(
            "[low, high] beside each x, allowing for the reading's noise. An open end is null."
        ),
    ]
    status: Annotated[
        list[Status],
        Description(
            "For each y: `inside` if some x is within the data's range, or else whether the "
            "nearest is `below` or `above` it; `unreachable` if no x gives it, and `missing` if "
            "it was null."
        ),
    ]


@described
class Predictions(Answers):
    """`y`, `confidence` and `prediction` for `x`; the rest for `y`."""

    warnings: NotRequired[list[Notice]]
    """Reasons to doubt the x of the readings. The fit's warnings hold them too."""


def answer(
    predictor: Predictor,
    asked: NewPoints | Readings,
    confidence: float,
    budget: Budget,
    within: str = "",
) -> tuple[Predictions, list[Notice]]:
    """For what the caller sent under the key `within`; and any warning."""
    if isinstance(asked, NewPoints):
        bands, warnings = predictor.predict(asked, confidence, budget.limits, within)
        return cast(Predictions, bands), warnings
    x, intervals, status, warnings = invert(predictor, asked, confidence, budget, within)
    return {"x": x, "intervals": intervals, "status": status, "warnings": warnings}, warnings

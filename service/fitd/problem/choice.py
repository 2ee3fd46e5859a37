"""The record of an automatic choice, as a reply gives it."""

from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from fitd.runtime.shapes import Description, described

# "lambda" cannot be the name of a class's field.
_Strength = TypedDict(
    "_Strength", {"lambda": NotRequired[Annotated[float, Description("The penalty's λ.")]]}
)


@described
class Trial(_Strength):
    """A candidate for an automatic choice."""

    degree: NotRequired[int]
    """The polynomial's degree."""
    count: NotRequired[int]
    """The number of peaks."""
    smoothing: NotRequired[float]
    """The spline's λ."""
    score: float | None
    """The mean loss on rows that were left out, or for peaks on all rows. For a spline, −2 log
    likelihood above the best. Lower is better."""


@described
class Selection(_Strength):
    """What was chosen automatically."""

    degree: NotRequired[int]
    """The polynomial's degree."""
    count: NotRequired[int]
    """The number of peaks."""
    smoothing: NotRequired[float]
    """The spline's λ."""
    standardize: NotRequired[bool]
    """Whether λ applies to the coefficients of unit-variance columns."""
    l1_ratio: NotRequired[float]
    """The elastic net's ρ in y's own units, which goes with this λ."""
    criterion: str
    """`leave_one_out` or `k_fold`; for peaks, `significance`; for a spline, `reml`."""
    candidates: list[Trial]
    """What was tried."""

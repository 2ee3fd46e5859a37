"""The columns that a data set may have beside x and y.

Each is a field of `Dataset`, of a request, of a file's form and of the command line, under the
same name.
"""

from collections.abc import Callable

from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.record import Record


class Role(Record, frozen=True):
    """What one such column means, and which values it refuses."""

    name: str
    #: What a column in this role holds, as in "a column of ...".
    holds: str
    #: Marks the values that are refused. NaN is a missing value, and is never marked.
    is_invalid: Callable[[Floats], Flags]
    #: What a refusal says of such a value, and what to do about it.
    fault: str
    remedy: str
    #: What may stand in for the column.
    otherwise: str = "one number with a decimal point"


ROLES = (
    Role(
        "weights",
        "relative weights",
        lambda values: values < 0,
        "is negative",
        "Send weights of 0 or more.",
        "a formula such as 1/y^2",
    ),
    Role(
        "sigma",
        "absolute standard deviations",
        lambda values: values <= 0,
        "is not above 0",
        "Send positive standard deviations.",
    ),
    Role(
        "x_sigma",
        "standard deviations of x",
        lambda values: values < 0,
        "is negative",
        "Send standard deviations of 0 or more.",
    ),
    Role(
        "trials",
        "binomial trials",
        lambda values: (values < 1) | (values % 1 > 0),
        "is not a whole number above 0",
        "Send how many trials each row had, and leave out rows that had none.",
    ),
)

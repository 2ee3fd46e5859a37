"""What a picture of a fit shows. Each x is a position on the x scale; each y is in users' units."""

from fitd.plots.scales import Scale
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.record import Record


class Curve(Record, frozen=True):
    """A line, with a gap wherever y is NaN, and [low, high] around each of its points."""

    label: str
    x: Floats
    y: Floats
    band: Floats | None = None


class Scene(Record, frozen=True):
    title: str
    warnings: list[str]
    x_scale: Scale
    y_name: str
    x: Floats
    y: Floats
    sigma: Floats | None
    residuals: Floats
    outliers: Flags
    curve: Curve
    confidence: float

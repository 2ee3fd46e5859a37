"""What a picture of a fit shows. Each x is a position on the x scale; each y is in users' units."""

from dataclasses import dataclass

from fitd.arrays import Flags, Floats
from fitd.plots.scales import Scale


@dataclass(frozen=True, slots=True)
class Curve:
    """A line, with a gap wherever y is NaN, and [low, high] around each of its points."""

    label: str
    x: Floats
    y: Floats
    band: Floats | None = None


@dataclass(frozen=True, slots=True)
class Scene:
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

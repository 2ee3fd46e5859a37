"""The options of a picture."""

from typing import Literal

from pydantic import Field

from fitd.schema.options import Textual

Format = Literal["svg", "png"]
ScaleName = Literal["linear", "log"]

MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}
DEFAULT_WIDTH, MOST_WIDTH = 760, 1600


class PlotQuery(Textual):
    format: Format = "svg"
    """The kind of picture."""
    y_name: str | None = None
    """What the y axis is called. By default a file's column, or else `y`."""
    width: int | None = Field(default=None, ge=320, le=MOST_WIDTH)
    """In CSS pixels: by default 760, or more for a large grid. A PNG has twice as many, to be sharp
    on any screen."""
    x_scale: ScaleName | None = None
    """By default `log` for a dose-response curve, and otherwise `linear`."""
    y_scale: ScaleName = "linear"
    """Residuals are always drawn on a linear scale."""

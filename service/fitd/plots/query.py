"""The options of a picture."""

from pydantic import ConfigDict, Field

from fitd import plots
from fitd.schema.options import Strict


class PlotQuery(Strict):
    # Everything in a query is text.
    model_config = ConfigDict(strict=False)

    format: plots.Format = "svg"
    """The kind of picture."""
    y_name: str = "y"
    """What the y axis is called."""
    width: int = Field(plots.DEFAULT_WIDTH, ge=320, le=1600)
    """In CSS pixels. A PNG has twice as many, to be sharp on any screen."""

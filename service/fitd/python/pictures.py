"""Plots: saved to a file, or shown in a notebook."""

import base64
import html
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fitd.plots.query import MEDIA_TYPES
from fitd.runtime.errors import FitError

Draw = Callable[[Mapping[str, Any]], bytes]


class Picture:
    """A plot. A notebook shows it, and `content` holds its bytes."""

    def __init__(self, content: bytes, format: str) -> None:
        self.content, self.format = content, format

    def __bytes__(self) -> bytes:
        return self.content

    def __repr__(self) -> str:
        return f"<Picture: {self.format}, {len(self.content):,} bytes>"

    def _repr_html_(self) -> str:
        # A PNG has two pixels for each of the page's.
        zoom = ' style="zoom: 0.5"' if self.format == "png" else ""
        data = base64.b64encode(self.content).decode()
        return f'<img alt="The fit"{zoom} src="data:{MEDIA_TYPES[self.format]};base64,{data}">'


def picture(draw: Draw, path: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Picture:
    """Draw, and save to `path` if there is one, in the format that its suffix names."""
    format = options.get("format", "svg") if path is None else Path(path).suffix[1:].lower()
    if format not in MEDIA_TYPES or options.get("format", format) != format:
        raise FitError('A plot is "svg" or "png". Give a file name that ends in the one you want.')
    content = draw({**options, "format": format})
    if path is not None:
        Path(path).write_bytes(content)
    return Picture(content, format)


def notebook_html(text: str, plot: Callable[[], Picture]) -> str:
    """A result's table above its plot, or above the reason why it has none."""
    try:
        below = plot()._repr_html_()
    except FitError as error:
        below = f"<p>No plot. {html.escape(error.detail)}</p>"
    return f"<pre>{html.escape(text)}</pre>{below}"

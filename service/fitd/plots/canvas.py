"""What all pictures share: the style, the figure and its heading, the axes' ranges, and saving."""

import io
import threading
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from noto_cjk_sans_jp_regular import FONT_PATH

from fitd.plots.scales import Scale, linear_scale
from fitd.plots.scene import Scene, Series
from fitd.runtime.arrays import Floats

DATA, INK, OUTLIER, WARNING = "#2b5c9e", "#0f172a", "#d1362f", "#a15c00"
PEAK = "#d97706"
EDGE, RULE, TICK = "#94a3b8", "#e9edf2", "#475569"
#: Markers beyond this many would make an SVG slow and heavy.
MOST_MARKERS = 2_000
#: Up to this many markers stand apart, so each is drawn, and large.
FEW_POINTS = 200
#: How wide a letter is, in pixels for each point of its size.
LETTER_WIDTH = 0.75
#: In points. Smaller letters cannot be read on a phone.
_SMALLEST_HEADING = 7
_PIXELS_PER_INCH = 96
#: In pixels, at each side of a heading.
_MARGIN = 10

fontManager.addfont(str(FONT_PATH))
_STYLE: dict[str, Any] = {
    # Both fonts come with packages, and glyphs are drawn as outlines, so no viewer needs either.
    "font.family": ["DejaVu Sans", "Noto Sans CJK JP"],
    "font.size": 9,
    "text.parse_math": False,
    # Otherwise the ids in an SVG are random, and one request gives different bytes each time.
    "svg.hashsalt": "fitd",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": EDGE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelsize": 10,
    "axes.formatter.limits": (-3, 5),
    "grid.color": RULE,
    "xtick.color": TICK,
    "ytick.color": TICK,
}
# Matplotlib's settings are global, and it is not safe in two threads at once.
_drawing = threading.Lock()

Extent = tuple[float, float]


def render(scene: Scene, format: str, build: Callable[[], Figure]) -> bytes:
    names = (legible(scale.label) for scale in (scene.y_scale, scene.x_scale))
    description = f"{' against '.join(names)}: {scene.title}"
    undated = {"Date": None, "Creator": None} if format == "svg" else {"Software": None}
    picture = io.BytesIO()
    with _drawing, matplotlib.style.context(["default", _STYLE]), np.errstate(all="ignore"):
        build().savefig(
            picture,
            format=format,
            dpi=2 * _PIXELS_PER_INCH,
            metadata={"Title": description, **undated},
        )
    return picture.getvalue()


def new_figure(width: int, height: int) -> Figure:
    """Its size is in CSS pixels."""
    return Figure(figsize=(width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH))


def from_top(figure: Figure, depth: int) -> tuple[float, float]:
    """The place at the left margin, `depth` pixels from the top, as shares of the figure."""
    width, height = figure.get_size_inches() * _PIXELS_PER_INCH
    return _MARGIN / width, 1 - depth / height


def leading_clauses(title: str, width: int) -> str:
    """As much of a title, cut at a comma, as can still be read at this width."""
    while ", " in title and LETTER_WIDTH * len(title) * _SMALLEST_HEADING > width - 2 * _MARGIN:
        title = title.rpartition(", ")[0]
    return title


def heading(figure: Figure, text: str, depth: int, colour: str = INK) -> None:
    """A line at the left, `depth` pixels from the top. It is smaller where it would not fit."""
    width = figure.get_figwidth() * _PIXELS_PER_INCH
    size = min(9, (width - 2 * _MARGIN) / (LETTER_WIDTH * len(text)))
    figure.text(*from_top(figure, depth), text, color=colour, size=size)


def fit_and_residual_axes(scene: Scene, width: int, top: int) -> tuple[Figure, Axes, Axes, Scale]:
    """Axes for all the series, below `top` pixels of headings; and the residuals' scale."""
    height = max(420, round(0.7 * width)) + max(0, top - 86)
    figure = new_figure(width, height)
    # Fixed margins: an automatic layout draws everything twice.
    bottom = (64 if scene.x_scale.dates else 52) / height
    margins = {"left": 84 / width, "right": 1 - 18 / width, "bottom": bottom}
    above, below = figure.subplots(
        2,
        sharex=True,
        height_ratios=(3, 1),
        gridspec_kw={**margins, "top": 1 - top / height, "hspace": 0.14},
    )
    _x_axis(below, scene.x_scale, x_limits(scene.series), width)

    above.set_ylabel(legible(scene.y_scale.label, height // 13))
    if scene.y_scale.ticks:
        above.set_yticks(list(scene.y_scale.ticks), list(scene.y_scale.ticks.values()))
    above.set_ylim(y_limits(scene.series, scene.y_scale))

    residuals = np.concatenate([series.residuals for series in scene.series])
    scale = linear_scale("Residual", residuals)
    reach = 1.2 * np.abs(scale.position(residuals)).max() or 1.0
    below.set(ylabel=scale.label, ylim=(-reach, reach))
    below.axhline(0, color=INK, linewidth=0.8, zorder=3)
    figure.align_ylabels()
    return figure, above, below, scale


def _x_axis(axes: Axes, scale: Scale, limits: Extent, width: int) -> None:
    axes.set_xlabel(legible(scale.label, width // 10))
    if scale.dates:
        axes.xaxis.labelpad = 14  # Below the line that gives the year.
        locator = AutoDateLocator(minticks=3, maxticks=max(7, width // 80))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif scale.ticks:
        axes.set_xticks(list(scale.ticks), list(scale.ticks.values()))
    axes.set_xlim(limits)


def x_limits(shown: list[Series], share: float = 0.03) -> Extent:
    return padded(min(own.x.min() for own in shown), max(own.x.max() for own in shown), share)


def y_limits(shown: list[Series], scale: Scale) -> Extent:
    """A curve or band that runs wild may leave the picture, but must not flatten the data."""
    y = scale.position(np.concatenate([own.y for own in shown]))
    low, high = padded(y.min(), y.max(), 0)
    curves = [own.curve.y for own in shown]
    # One wide band among many would waste most of the picture.
    if len(shown) == 1 and (band := shown[0].curve.band) is not None:
        curves.append(band.ravel())
    reached = near(scale.position(np.concatenate(curves)), (low, high), 0.5)
    return padded(np.nanmin(reached, initial=low), np.nanmax(reached, initial=high))


def near(positions: Floats, limits: Extent, spans: float = 1000) -> Floats:
    """No more than so many spans outside the limits."""
    low, high = limits
    return positions.clip(low - spans * (high - low), high + spans * (high - low))


def padded(low: float, high: float, share: float = 0.05) -> Extent:
    if high - low <= 1e-14 * abs(high):
        reach = 0.01 * abs(high) or 1.0
        return low - reach, high + reach
    return low - share * (high - low), high + share * (high - low)


def legible(name: str, length: int = 200) -> str:
    """A name on one line that fits, without the control characters that XML forbids."""
    short = name if len(name) <= length else name[: length - 1] + "…"
    return "".join(character if character.isprintable() else " " for character in short)

"""Draws a scene with Matplotlib: the data and the curve above, the residuals below."""

import io
import threading
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from noto_cjk_sans_jp_regular import FONT_PATH

from fitd.plots.scales import Scale, linear_scale
from fitd.plots.scene import Scene
from fitd.runtime.arrays import Floats

_DATA, _FIT, _OUTLIER, _WARNING = "#2b5c9e", "#0f172a", "#d1362f", "#a15c00"
_PIXELS_PER_INCH = 96
_MOST_MARKERS = 2_000
_MOST_ERROR_BARS = 300
_BAND_POINTS = 500
_CELL_PIXELS = 3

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
    "axes.edgecolor": "#94a3b8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelsize": 10,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#e9edf2",
    "xtick.color": "#475569",
    "ytick.color": "#475569",
}
# Matplotlib's settings are global, and it is not safe in two threads at once.
_drawing = threading.Lock()


def draw(scene: Scene, format: str, width: int) -> bytes:
    description = f"{_legible(scene.y_name)} against {_legible(scene.x_scale.label)}: {scene.title}"
    undated = {"Date": None, "Creator": None} if format == "svg" else {"Software": None}
    picture = io.BytesIO()
    with _drawing, matplotlib.style.context(["default", _STYLE]):
        _figure(scene, width).savefig(
            picture,
            format=format,
            dpi=2 * _PIXELS_PER_INCH,
            metadata={"Title": description, **undated},
        )
    return picture.getvalue()


def _figure(scene: Scene, width: int) -> Figure:
    height = max(420, round(0.7 * width))
    figure = Figure(figsize=(width / _PIXELS_PER_INCH, height / _PIXELS_PER_INCH))
    # Fixed margins: an automatic layout draws everything twice.
    bottom = (64 if scene.x_scale.dates else 52) / height
    margins = {"left": 84 / width, "right": 1 - 18 / width, "bottom": bottom}
    top = 1 - (86 if scene.warnings else 68) / height
    above, below = figure.subplots(
        2, sharex=True, height_ratios=(3, 1), gridspec_kw={**margins, "top": top, "hspace": 0.14}
    )
    _x_axis(below, scene.x_scale, scene.x, width)
    _fit_panel(above, scene, height // 13)
    _residual_panel(below, scene)
    figure.align_ylabels()

    left = 10 / width

    def line(text: str, depth: int, colour: str) -> None:
        """Smaller where it would not fit. A letter is some 0.75 pixels wide for each point."""
        size = min(9, (width - 20) / (0.75 * len(text)))
        figure.text(left, 1 - depth / height, text, color=colour, size=size)

    line(scene.title, 18, _FIT)
    figure.legend(
        *above.get_legend_handles_labels(),
        loc="center left",
        bbox_to_anchor=(left, 1 - 35 / height),
        ncols=4,
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1.1,
    )
    if scene.warnings:
        line("Warning: " + ", ".join(dict.fromkeys(scene.warnings)), 60, _WARNING)
    return figure


def _x_axis(axes: Axes, scale: Scale, x: Floats, width: int) -> None:
    axes.set_xlabel(_legible(scale.label, width // 10))
    if scale.dates:
        axes.xaxis.labelpad = 14  # Below the line that gives the year.
        multistart = AutoDateLocator(minticks=3, maxticks=max(7, width // 80))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(multistart)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(multistart))  # type: ignore[no-untyped-call]
    elif scale.ticks:
        axes.set_xticks(list(scale.ticks), list(scale.ticks.values()))
    axes.set_xlim(_padded(x.min(), x.max(), 0.03))


def _fit_panel(axes: Axes, scene: Scene, label_length: int) -> None:
    scale = linear_scale(scene.y_name, scene.y)
    y, curve = scale.position(scene.y), scene.curve
    axes.set_ylabel(_legible(scale.label, label_length))
    low, high = _padded(y.min(), y.max(), 0)
    span = high - low

    def near(values: Floats, spans: float = 1000) -> Floats:
        with np.errstate(over="ignore"):
            return scale.position(values).clip(low - spans * span, high + spans * span)

    # A curve or band that runs wild may leave the picture, but must not flatten the data.
    shown = near(np.append(curve.y, () if curve.band is None else curve.band), 0.5)
    axes.set_ylim(_padded(np.nanmin(shown, initial=low), np.nanmax(shown, initial=high)))

    if scene.sigma is not None and len(y) <= _MOST_ERROR_BARS:
        with np.errstate(over="ignore"):
            ends = near(scene.y - scene.sigma), near(scene.y + scene.sigma)
        axes.vlines(scene.x, *ends, color=_DATA, linewidth=0.8, alpha=0.6, gid="error-bars")
    _points(axes, scene, y, "data")
    axes.plot(curve.x, near(curve.y), color=_FIT, linewidth=1.4, label=curve.label, gid="curve")
    if curve.band is not None:
        # Matplotlib thins a line's points by itself, but not those of a filled shape.
        kept = np.linspace(0, len(curve.x) - 1, _BAND_POINTS).astype(int)
        lower, upper = near(curve.band[kept]).T
        label = f"{100 * scene.confidence:g}% confidence"
        axes.fill_between(
            curve.x[kept], lower, upper, color=_DATA, alpha=0.17, lw=0, label=label, gid="band"
        )


def _residual_panel(axes: Axes, scene: Scene) -> None:
    scale = linear_scale("Residual", scene.residuals)
    residuals = scale.position(scene.residuals)
    reach = 1.2 * np.abs(residuals).max() or 1.0
    axes.set(ylabel=scale.label, ylim=(-reach, reach))
    axes.axhline(0, color=_FIT, linewidth=0.8, zorder=3)
    _points(axes, scene, residuals, "residuals")


def _points(axes: Axes, scene: Scene, y: Floats, name: str) -> None:
    """Markers, or shading by density where markers would be a slow and heavy blot."""
    size = 4.5 if len(y) <= 200 else 2.5
    kinds = [
        (~scene.outliers, "Data", _DATA, "o", name),
        (scene.outliers, "Outlier", _OUTLIER, "D", f"outlying-{name}"),
    ]
    for rows, label, colour, marker, gid in kinds:
        points = scene.x[rows], y[rows]
        if not rows.any():
            continue
        if len(points[0]) > _MOST_MARKERS:
            _shade(axes, *points, colour)
            points = points[0][:0], points[1][:0]
        axes.plot(*points, marker, color=colour, ms=size, mew=0, alpha=0.85, label=label, gid=gid)


def _shade(axes: Axes, x: Floats, y: Floats, colour: str) -> None:
    """Darker where there are more points. A lone point still shows."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    columns, rows = (int(pixels / _CELL_PIXELS) for pixels in axes.bbox.size)
    column = ((x - left) * (columns / (right - left))).astype(np.intp).clip(0, columns - 1)
    row = ((y - bottom) * (rows / (top - bottom))).astype(np.intp).clip(0, rows - 1)
    counts = np.bincount(row * columns + column, minlength=rows * columns).reshape(rows, columns)
    image = np.tile(to_rgba(colour), (rows, columns, 1))
    image[..., 3] = np.where(counts, 0.3 + 0.6 * np.sqrt(counts / counts.max()), 0)
    extent = (left, right, bottom, top)
    axes.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="none", zorder=1)


def _padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    if high - low <= 1e-14 * abs(high):
        reach = 0.01 * abs(high) or 1.0
        return low - reach, high + reach
    return low - share * (high - low), high + share * (high - low)


def _legible(name: str, length: int = 200) -> str:
    """A name on one line that fits, without the control characters that XML forbids."""
    short = name if len(name) <= length else name[: length - 1] + "…"
    return "".join(character if character.isprintable() else " " for character in short)

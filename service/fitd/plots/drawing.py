"""Draws one fit: the data and the curve above, the residuals below."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from fitd.plots import canvas
from fitd.plots.canvas import DATA, INK, MOST_MARKERS, OUTLIER, PEAK, WARNING
from fitd.plots.scales import Scale
from fitd.plots.scene import Scene, Series
from fitd.runtime.arrays import Floats

_MOST_ERROR_BARS = 300
_BAND_POINTS = 500
_CELL_PIXELS = 3


def draw(scene: Scene, format: str, width: int) -> bytes:
    return canvas.render(scene, format, lambda: _figure(scene, width))


def _figure(scene: Scene, width: int) -> Figure:
    (series,), notes = scene.series, scene.entries[0].notes
    figure, above, below, residual_scale = canvas.fit_and_residual_axes(
        scene, width, 86 if notes else 68
    )
    _data_and_outliers(above, series, scene.y_scale.position(series.y), "data")
    _data_and_outliers(below, series, residual_scale.position(series.residuals), "residuals")
    error_bars(above, series, scene.y_scale, DATA, "error-bars")
    curve(above, series, scene.y_scale, color=INK, label=series.curve.label, gid="curve")
    peaks(above, series, scene.y_scale, PEAK, "peak")
    label = f"{100 * scene.confidence:g}% confidence"
    band(above, series, scene.y_scale, color=DATA, alpha=0.17, label=label, gid="band")

    canvas.heading(figure, canvas.leading_clauses(scene.title, width), 18)
    figure.legend(
        *above.get_legend_handles_labels(),
        loc="center left",
        bbox_to_anchor=canvas.from_top(figure, 35),
        ncols=5,
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        handlelength=1.2,
        handletextpad=0.4,
        columnspacing=1.1,
    )
    if notes:
        canvas.heading(figure, "Warning: " + ", ".join(notes), 60, WARNING)
    return figure


def error_bars(axes: Axes, series: Series, scale: Scale, colour: str, gid: str) -> None:
    if series.sigma is not None and len(series.y) <= _MOST_ERROR_BARS:
        lower, upper = (_placed(axes, scale, series.y + sign * series.sigma) for sign in (-1, 1))
        axes.vlines(series.x, lower, upper, color=colour, linewidth=0.8, alpha=0.6, gid=gid)


def curve(axes: Axes, series: Series, scale: Scale, **style: str) -> None:
    axes.plot(series.curve.x, _placed(axes, scale, series.curve.y), linewidth=1.4, **style)  # type: ignore[arg-type]


def peaks(axes: Axes, series: Series, scale: Scale, colour: str, gid: str) -> None:
    """Thin lines under the curve, of which the first speaks for all in a legend."""
    for number, y in enumerate(series.peaks, 1):
        label = "Peaks" if number == 1 else None
        style = {"color": colour, "label": label, "gid": f"{gid}-{number}", "zorder": 1.9}
        axes.plot(series.curve.x, _placed(axes, scale, y), linewidth=0.9, **style)  # type: ignore[arg-type]


def band(axes: Axes, series: Series, scale: Scale, **style: object) -> None:
    trace = series.curve
    if trace.band is not None:
        # Matplotlib thins a line's points by itself, but not those of a filled shape.
        kept = np.linspace(0, len(trace.x) - 1, min(len(trace.x), _BAND_POINTS)).astype(int)
        lower, upper = (_placed(axes, scale, end) for end in trace.band[kept].T)
        axes.fill_between(trace.x[kept], lower, upper, lw=0, **style)  # type: ignore[arg-type]


def _placed(axes: Axes, scale: Scale, values: Floats) -> Floats:
    return canvas.near(scale.position(values), axes.get_ylim())


def _data_and_outliers(axes: Axes, series: Series, y: Floats, name: str) -> None:
    size = marker_size(len(y))
    kinds = [
        (~series.outliers, "Data", DATA, "o", name),
        (series.outliers, "Outlier", OUTLIER, "D", f"outlying-{name}"),
    ]
    for rows, label, colour, marker, gid in kinds:
        if rows.any():
            points(axes, series.x[rows], y[rows], colour, marker, ms=size, label=label, gid=gid)


def marker_size(count: int) -> float:
    return 4.5 if count <= canvas.FEW_POINTS else 2.5


def points(axes: Axes, x: Floats, y: Floats, colour: str, marker: str, **style: object) -> None:
    """Markers, or shading by density where markers would be a slow and heavy blot."""
    if len(x) > MOST_MARKERS:
        _shade(axes, x, y, colour)
        x, y = x[:0], y[:0]
    axes.plot(x, y, marker, color=colour, mew=0, alpha=0.85, **style)  # type: ignore[arg-type]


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

"""Draws a few fits on the same axes, each in its own colour."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fitd.plots import canvas, drawing
from fitd.plots.scene import Scene

#: Each series has a shape too, for those who cannot tell the colours apart.
_COLOURS = ("#2b5c9e", "#d95f02", "#1b9e77", "#c2338a", "#7a52c7", "#8c6d1f", "#1aa3c4", "#3f3f46")
_MARKERS = "os^vPX*p"
_LINE_PIXELS = 19


def draw_overlay(scene: Scene, format: str, width: int) -> bytes:
    return canvas.render(scene, format, lambda: _figure(scene, width))


def _figure(scene: Scene, width: int) -> Figure:
    labels, columns = _labels(scene, width)
    top = 48 + _LINE_PIXELS * -(-len(labels) // columns)
    figure, above, below, residual_scale = canvas.fit_and_residual_axes(scene, width, top)
    size = drawing.marker_size(sum(len(series.x) for series in scene.series))
    handles = []
    for index, (_, series, _) in enumerate(scene.entries):
        colour, marker = _COLOURS[index], _MARKERS[index]
        handles.append(Line2D([], [], color=colour, marker=marker, visible=series is not None))
        if series is None:
            continue
        y, residuals = scene.y_scale.position(series.y), residual_scale.position(series.residuals)
        drawing.band(above, series, scene.y_scale, color=colour, alpha=0.1, gid=f"band-{index}")
        drawing.error_bars(above, series, scene.y_scale, colour, f"error-bars-{index}")
        drawing.points(above, series.x, y, colour, marker, ms=size, gid=f"data-{index}")
        drawing.points(below, series.x, residuals, colour, marker, ms=size)
        drawing.curve(above, series, scene.y_scale, color=colour, gid=f"curve-{index}")
        drawing.peaks(above, series, scene.y_scale, colour, f"peak-{index}")

    canvas.heading(figure, scene.title_with_bands, 18)
    legend = figure.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=canvas.from_top(figure, 28),
        ncols=columns,
        frameon=False,
        borderaxespad=0,
        borderpad=0,
    )
    for text, entry in zip(legend.get_texts(), scene.entries, strict=True):
        text.set_color(canvas.WARNING if entry.notes else canvas.INK)
    return figure


def _labels(scene: Scene, width: int) -> tuple[list[str], int]:
    """Each name with its notes, and how many fit side by side."""
    letter, handle = 9 * canvas.LETTER_WIDTH, 60
    most = int((width - 20 - handle) / letter)
    labels = [
        canvas.legible(
            canvas.legible(name, most // 2) + (f" ({', '.join(notes)})" * bool(notes)), most
        )
        for name, _, notes in scene.entries
    ]
    return labels, max(1, int((width - 20) / (handle + letter * max(map(len, labels)))))

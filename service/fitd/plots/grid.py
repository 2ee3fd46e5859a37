"""Draws many fits, each in a small panel.

Matplotlib takes tens of milliseconds for each set of axes. So the panels are all drawn on one,
whose units are pixels from the picture's top left corner.
"""

import math
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fitd.plots import canvas
from fitd.plots.canvas import Extent
from fitd.plots.query import DEFAULT_WIDTH, MOST_WIDTH
from fitd.plots.scales import Scale
from fitd.plots.scene import Entry, Scene, Series
from fitd.runtime.arrays import Floats

#: In pixels: a panel's share of the width, and its height.
_NARROWEST, _PANEL_HEIGHT = 126, 84
#: Around the grid; and for a panel's name, a gap, and the labels of its x and y ticks.
_LEFT, _RIGHT, _TOP, _BOTTOM = 28, 10, 30, 28
_NAME, _GAP, _X_LABELS, _Y_LABELS = 20, 10, 13, 44
#: In points.
_NAME_SIZE, _SMALL_SIZE = 8, 6.5
#: Panels share an axis if a typical one then uses at least this share of it.
_LEAST_SHARE = 0.25


class _Panel(NamedTuple):
    left: float
    top: float
    width: float
    x_limits: Extent
    y_limits: Extent

    def x(self, positions: Floats) -> Floats:
        low, high = self.x_limits
        return self.left + self.width * (positions - low) / (high - low)

    def y(self, positions: Floats) -> Floats:
        """What lies outside the panel is put on its edge."""
        low, high = self.y_limits
        return self.top + _PANEL_HEIGHT * ((high - positions) / (high - low)).clip(0, 1)


class _Shapes:
    """All panels' shapes of each kind, which are drawn in one call. Each is (points, 2)."""

    def __init__(self) -> None:
        self.rules: list[Floats] = []
        self.frames: list[Floats] = []
        self.bands: list[Floats] = []
        self.curves: list[Floats] = []
        self.peaks: list[Floats] = []
        self.data: list[Floats] = []
        self.outliers: list[Floats] = []

    def add_series(self, panel: _Panel, series: Series, scale: Scale) -> None:
        trace = series.curve
        x = panel.x(trace.x)

        def line(values: Floats) -> Floats:
            y = scale.position(values)
            is_inside = (y >= panel.y_limits[0]) & (y <= panel.y_limits[1])
            return np.column_stack([x, np.where(is_inside, panel.y(y), np.nan)])

        self.curves.append(line(trace.y))
        self.peaks += map(line, series.peaks)
        if trace.band is not None:
            lower, upper = (panel.y(scale.position(end)) for end in trace.band.T)
            known = np.flatnonzero(~np.isnan(lower + upper))
            for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
                outline = np.r_[x[run], x[run[::-1]]], np.r_[lower[run], upper[run[::-1]]]
                self.bands.append(np.column_stack(outline))
        points = np.column_stack([panel.x(series.x), panel.y(scale.position(series.y))])
        self.data.append(_thinned(points[~series.outliers]))
        self.outliers.append(_thinned(points[series.outliers]))

    def draw(self, axes: Axes) -> None:
        axes.add_collection(LineCollection(self.rules, colors=canvas.RULE, lw=0.6, zorder=1))
        axes.add_collection(LineCollection(self.frames, colors=canvas.EDGE, lw=0.6, zorder=2))
        bands = PolyCollection(self.bands, facecolors=canvas.DATA, alpha=0.17, lw=0, gid="bands")
        axes.add_collection(bands)
        curves = LineCollection(self.curves, colors=canvas.INK, lw=0.9, zorder=4, gid="curves")
        axes.add_collection(curves)
        axes.add_collection(LineCollection(self.peaks, colors=canvas.PEAK, lw=0.6, gid="peaks"))
        kinds = (
            (self.data, canvas.DATA, "o", "data"),
            (self.outliers, canvas.OUTLIER, "D", "outliers"),
        )
        for parts, colour, marker, gid in kinds:
            x, y = np.concatenate(parts).T
            is_heavy = len(x) > 10 * canvas.MOST_MARKERS
            axes.plot(
                x, y, marker, color=colour, ms=2.6, mew=0, zorder=3, gid=gid, rasterized=is_heavy
            )


def _thinned(points: Floats) -> Floats:
    """Of many points, one for each square of two pixels. A lone point still shows."""
    if len(points) <= canvas.FEW_POINTS:
        return points
    squares = np.round(points / 2)
    return points[np.unique(squares[:, 0] * MOST_WIDTH**2 + squares[:, 1], return_index=True)[1]]


def draw_grid(scene: Scene, format: str, width: int | None) -> bytes:
    return canvas.render(scene, format, lambda: _figure(scene, width))


def _figure(scene: Scene, width: int | None) -> Figure:
    count = len(scene.entries)
    x_limits, shares_x = _limits(scene, lambda shown: canvas.x_limits(shown, 0.05))
    y_limits, shares_y = _limits(scene, lambda shown: canvas.y_limits(shown, scene.y_scale))
    # Shared axes are labelled only at the left and at the bottom.
    left = _LEFT + (_Y_LABELS - _GAP) * shares_y
    gap = _GAP if shares_y else _Y_LABELS
    narrowest = _NARROWEST - _GAP + gap
    # 96 fits are laid out like their plate, as 12 by 8.
    columns = math.ceil(math.sqrt(1.5 * count))
    width = width or min(max(left + columns * narrowest + _RIGHT, DEFAULT_WIDTH), MOST_WIDTH)
    columns = max(1, min(columns, (width - left - _RIGHT) // narrowest))
    column_width = (width - left - _RIGHT) / columns
    row_height = _NAME + _PANEL_HEIGHT + _X_LABELS * (not shares_x or count % columns > 0)
    height = _TOP + math.ceil(count / columns) * row_height + _X_LABELS + _BOTTOM

    figure = canvas.new_figure(width, height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    shapes = _Shapes()
    for index, entry in enumerate(scene.entries):
        row, column = divmod(index, columns)
        corner = left + column * column_width + gap, _TOP + row * row_height + _NAME
        panel = _Panel(*corner, column_width - gap, x_limits[index], y_limits[index])
        _name(axes, panel, entry)
        is_lowest = index + columns >= count
        if shares_x or entry.series:
            _x_ticks(axes, shapes, panel, scene.x_scale, is_lowest or not shares_x)
        if shares_y or entry.series:
            _y_ticks(axes, shapes, panel, scene.y_scale, column == 0 or not shares_y)
        bottom, right = panel.top + _PANEL_HEIGHT, panel.left + panel.width
        shapes.frames.append(np.array([corner, (panel.left, bottom), (right, bottom)]))
        if entry.series:
            shapes.add_series(panel, entry.series, scene.y_scale)
    shapes.draw(axes)

    own = "" if shares_x and shares_y else ". The panels' ranges differ."
    canvas.heading(figure, scene.title_with_bands + own, 18)
    x_name = canvas.legible(scene.x_scale.label, width // 10)
    axes.text(width / 2, height - 10, x_name, ha="center", size=10)
    y_name = canvas.legible(scene.y_scale.label, height // 13)
    axes.text(8, height / 2, y_name, va="center", rotation=90, size=10)
    return figure


def _limits(scene: Scene, limits_of: Callable[[list[Series]], Extent]) -> tuple[list[Extent], bool]:
    """Each panel's, and whether they are shared. On a shared axis, a flat curve looks flat."""
    low, high = common = limits_of(scene.series)
    own = [limits_of([series]) if series else common for _, series, _ in scene.entries]
    if np.median([top - bottom for bottom, top in own]) >= _LEAST_SHARE * (high - low):
        return [common] * len(own), True
    return own, False


def _name(axes: Axes, panel: _Panel, entry: Entry) -> None:
    colour = canvas.WARNING if entry.notes else canvas.INK
    name = _fitted(entry.name, panel.width, _NAME_SIZE)
    axes.text(panel.left, panel.top - 4, name, size=_NAME_SIZE, color=colour)
    if entry.notes:
        lines = (_fitted(note, panel.width - 4, _SMALL_SIZE) for note in entry.notes[:3])
        text = "\n".join(lines)
        axes.text(
            panel.left + 3, panel.top + 2, text, size=_SMALL_SIZE, color=colour, va="top", zorder=5
        )


def _fitted(text: str, pixels: float, size: float) -> str:
    """Cut in the middle if it is too long, since names often differ only at their ends."""
    is_wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    most = int(pixels / (size * (1.33 if is_wide else canvas.LETTER_WIDTH)))
    if len(text) > most:
        text = text[: most // 2] + "…" + text[-((most - 1) // 2) :]
    return canvas.legible(text)


def _x_ticks(axes: Axes, shapes: _Shapes, panel: _Panel, scale: Scale, has_labels: bool) -> None:
    ticks, bottom = _ticks(scale, panel.x_limits), panel.top + _PANEL_HEIGHT
    free_from = -math.inf
    for x, label in zip(panel.x(np.array([*ticks])), ticks.values(), strict=True):
        shapes.rules.append(np.array([(x, panel.top), (x, bottom)]))
        half = len(label) * _SMALL_SIZE * canvas.LETTER_WIDTH / 2 + 3
        if has_labels and free_from <= x - half and x + half <= panel.left + panel.width + _GAP / 2:
            axes.text(x, bottom + 11, label, ha="center", size=_SMALL_SIZE, color=canvas.TICK)
            free_from = x + half


def _y_ticks(axes: Axes, shapes: _Shapes, panel: _Panel, scale: Scale, has_labels: bool) -> None:
    ticks = _ticks(scale, panel.y_limits)
    for y, label in zip(panel.y(np.array([*ticks])), ticks.values(), strict=True):
        shapes.rules.append(np.array([(panel.left, y), (panel.left + panel.width, y)]))
        if has_labels:
            axes.text(panel.left - 3, y + 3, label, ha="right", size=_SMALL_SIZE, color=canvas.TICK)


def _ticks(scale: Scale, limits: Extent) -> dict[float, str]:
    """A few labels by position."""
    low, high = limits
    if scale.dates:
        locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        positions = locator.tick_values(num2date(low), num2date(high))  # type: ignore[no-untyped-call]
        labels = ConciseDateFormatter(locator).format_ticks(positions)  # type: ignore[no-untyped-call]
        ticks = dict(zip(positions, labels, strict=True))
    elif scale.ticks:
        ticks = scale.ticks
    else:
        positions = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
        digits = 2 + max(2, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))))
        ticks = {position: f"{position + 0:.{digits}g}" for position in positions}
    return {position: label for position, label in ticks.items() if low <= position <= high}

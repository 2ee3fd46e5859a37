"""What a picture of some fits shows. x is a position on the x scale, and y is in users' units."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from fitd.data.dataset import Dataset
from fitd.inference.checks.hypotheses import HypothesisTest
from fitd.inference.fit import Fit
from fitd.models.peaks.model import PeakModel
from fitd.plots.query import PlotQuery
from fitd.plots.scales import Scale, date_scale, dose_scale, linear_scale, log_scale
from fitd.runtime.arrays import Flags, Floats
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field

#: The points of all curves together, of which each has at least `_FEWEST_CURVE_POINTS`.
_CURVE_POINTS, _FEWEST_CURVE_POINTS = 2001, 121
#: What a title calls the tests.
_TESTS = {"chi_square": "χ²", "lack_of_fit": "lack of fit", "against_constant": "against a mean"}


class Trace(Record, frozen=True):
    """A line, with a gap wherever y is NaN, and [low, high] around each of its points."""

    label: str
    x: Floats
    y: Floats
    band: Floats | None = None


class Series(Record, frozen=True):
    """One fit's points and curve."""

    x: Floats
    y: Floats
    sigma: Floats | None
    residuals: Floats
    outliers: Flags
    curve: Trace
    #: Each peak alone on the background, at the curve's x.
    peaks: Sequence[Floats] = ()


class Entry(NamedTuple):
    name: str
    #: None if there is no fit, or no point to draw.
    series: Series | None
    #: Its warnings, or why it has no series.
    notes: list[str]


class Scene(Record, frozen=True):
    title: str
    x_scale: Scale
    y_scale: Scale
    entries: list[Entry]
    confidence: float

    @property
    def series(self) -> list[Series]:
        return [entry.series for entry in self.entries if entry.series]

    @property
    def title_with_bands(self) -> str:
        """For a picture that has no legend to explain its bands."""
        if all(series.curve.band is None for series in self.series):
            return self.title
        return f"{self.title}, with {100 * self.confidence:g}% confidence bands"


class _Points(NamedTuple):
    """A fit's rows that are drawn, in users' units."""

    rows: Flags
    x: Floats
    y: Floats
    residuals: Floats
    #: How many more rows count in the fit, but have no place on a logarithmic axis.
    off_scale: int


@np.errstate(all="ignore")
def scene_of(members: Sequence[tuple[object, Fit | FitError]], query: PlotQuery) -> Scene:
    """With several columns, the fitted values stand for x."""
    fits = {index: fit for index, (_, fit) in enumerate(members) if isinstance(fit, Fit)}
    if not fits:
        raise FitError(
            f"There is no fit to draw. The first data set has this error: {members[0][1]}"
        )
    has_one_column = all(len(_data(fit).x.names) == 1 for fit in fits.values())
    points = {index: _points(fit, has_one_column, query) for index, fit in fits.items()}
    x, y = (np.concatenate([own[k] for own in points.values()]) for k in (1, 2))
    if not len(x):
        raise _nothing_to_draw(any(own.off_scale for own in points.values()))

    first, y_name = next(iter(fits.values())), query.y_name or "y"
    y_scale = (log_scale if query.y_scale == "log" else linear_scale)(y_name, y)
    if has_one_column:
        x_scale = _x_scale([*fits.values()], x, query)
    else:
        x_scale = (log_scale if query.x_scale == "log" else linear_scale)(f"Fitted {y_name}", x)
    count = max(_CURVE_POINTS // len(fits), _FEWEST_CURVE_POINTS)

    def entry(index: int, name: object) -> Entry:
        if index not in fits:
            return Entry(str(name), None, ["no fit"])
        fit, own = fits[index], points[index]
        notes = [*dict.fromkeys(warning["code"].replace("_", " ") for warning in fit.warnings)]
        if own.off_scale:
            notes.append(f"{own.off_scale:,} off the log scale")
        if not len(own.x):
            return Entry(str(name), None, notes or ["no point to draw"])
        curve = _curve(fit, x_scale, own.x, count) if has_one_column else _diagonal(x_scale, own.x)
        return Entry(str(name), _series(fit, own, x_scale, curve), notes)

    entries = [entry(index, name) for index, (name, _) in enumerate(members)]
    spec = first.problem.spec
    title = _title(first) if len(members) == 1 else f"{spec.label}, {len(members):,} data sets"
    return Scene(title, x_scale, y_scale, entries, spec.confidence)


def _data(fit: Fit) -> Dataset:
    data = fit.problem.data.sent
    assert data is not None
    return data


def _points(fit: Fit, has_one_column: bool, query: PlotQuery) -> _Points:
    data, residuals = _data(fit), fit.residuals()
    x = data.x.values[:, 0] if has_one_column else fit.fitted()
    counted = np.isfinite(residuals) & np.isfinite(x)
    rows = counted.copy()
    if query.x_scale == "log":
        rows &= x >= 0
    if query.y_scale == "log":
        rows &= data.y > 0
    y = data.y if data.trials is None else data.y / data.trials
    return _Points(rows, x[rows], y[rows], residuals[rows], int(counted.sum() - rows.sum()))


def _nothing_to_draw(is_off_scale: bool) -> FitError:
    if is_off_scale:
        scales = f"{form_field('x_scale')} or {form_field('y_scale')}"
        return FitError(f"No point is positive, as a log scale needs. Leave out {scales}.")
    return FitError(
        "No point can be drawn, since the fit's residuals overflow a double. Check the units, and "
        "any fixed values."
    )


def _x_scale(fits: list[Fit], x: Floats, query: PlotQuery) -> Scale:
    columns = [_data(fit).x for fit in fits]
    names = {own.names[0] for own in columns}
    name = names.pop() if len(names) == 1 else "x"
    are_dates = all(own.dates for own in columns)
    if query.x_scale == "log":
        if are_dates:
            raise FitError(f"Dates have no log scale. Leave out {form_field('x_scale')}.")
        if x.max() <= 0:
            raise _nothing_to_draw(is_off_scale=True)
        return log_scale(name, x)
    if are_dates:
        return date_scale(name, x)
    is_dose = query.x_scale is None and fits[0].problem.spec.model.log_x
    return (dose_scale if is_dose else linear_scale)(name, x)


def _series(fit: Fit, points: _Points, x_scale: Scale, curve: Trace) -> Series:
    sigma = _data(fit).sigma
    return Series(
        x=x_scale.position(points.x),
        y=points.y,
        sigma=None if sigma is None else np.broadcast_to(sigma, len(points.rows))[points.rows],
        residuals=points.residuals,
        outliers=np.array(fit.diagnostics()["outlier"], np.bool_)[points.rows],
        curve=curve,
        peaks=_peaks(fit, x_scale.value(curve.x)),
    )


def _peaks(fit: Fit, x: Floats) -> list[Floats]:
    model = fit.problem.model
    if not isinstance(model, PeakModel) or model.count == 1:
        return []
    return list(model.each_peak(x[:, None], fit.estimate.params))


def _across(scale: Scale, x: Floats, count: int) -> tuple[Floats, Floats]:
    """Positions across the data, and their values. Some are the data's, to catch a narrow peak."""
    ends = scale.position(np.array([x.min(), x.max()]))
    even = np.linspace(ends[0], ends[1], count)
    positions = np.union1d(even, scale.position(x[:: 1 + len(x) // count]))
    # Rounding must not carry an end out of the formula's domain.
    return positions, scale.value(positions).clip(x.min(), x.max())


def _curve(fit: Fit, scale: Scale, x: Floats, count: int) -> Trace:
    positions, grid = _across(scale, x, count)
    drawn = np.isfinite(grid)
    predicted = fit.predictor().bands(grid[drawn, None], None, fit.problem.spec.confidence)
    y, band = np.full(len(grid), np.nan), np.full((len(grid), 2), np.nan)
    y[drawn] = predicted["y"]
    if predicted["confidence"] is not None:
        band[drawn] = predicted["confidence"]
    return Trace("Fit", positions, y, band if np.isfinite(band).any() else None)


def _diagonal(scale: Scale, fitted: Floats) -> Trace:
    """It is a curve where just one axis is logarithmic."""
    return Trace("Observed = fitted", *_across(scale, fitted, _FEWEST_CURVE_POINTS))


def _title(fit: Fit) -> str:
    r_squared = fit.statistics["r_squared"]
    parts = [fit.problem.spec.label, f"n = {fit.statistics['n']:,}"]
    if r_squared is not None and math.isfinite(r_squared):
        parts.append(f"R² = {r_squared:.6g}")
    for name, test in cast(dict[str, HypothesisTest], fit.tests).items():
        parts.append(f"{_TESTS[name]} p = {test['p_value']:.2g}")
    return ", ".join(parts)

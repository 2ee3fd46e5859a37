"""A fit as a picture."""

import math
from typing import Literal

import numpy as np

from fitd.inference.fit import Fit
from fitd.plots.scales import Scale, date_scale, linear_scale, log_scale
from fitd.plots.scene import Curve, Scene
from fitd.runtime.arrays import Floats

Format = Literal["svg", "png"]

DEFAULT_WIDTH = 760
_CURVE_POINTS = 2001


def plot(fit: Fit, format: Format = "svg", y_name: str = "y", width: int = DEFAULT_WIDTH) -> bytes:
    """The picture of a fit to data in memory, `width` CSS pixels wide."""
    # Matplotlib takes half a second to load, which only those who plot should pay.
    from fitd.plots.drawing import draw

    return draw(_scene(fit, y_name), format, width)


def _scene(fit: Fit, y_name: str) -> Scene:
    spec, data = fit.problem.spec, fit.problem.data.sent
    assert data is not None
    residuals = fit.residuals()
    used = np.isfinite(residuals)

    if len(data.x.names) == 1:
        x = data.x.values[used, 0]
        make_scale = date_scale if data.x.dates else log_scale if spec.model.log_x else linear_scale
        scale = make_scale(data.x.names[0], x)
        curve = _curve(fit, scale, x)
    else:
        x = fit.fitted()[used]
        scale = linear_scale(f"Fitted {y_name}", x)
        ends = np.array([x.min(), x.max()])
        curve = Curve("Observed = fitted", scale.position(ends), ends)

    return Scene(
        title=_title(fit),
        warnings=[warning["code"].replace("_", " ") for warning in fit.warnings],
        x_scale=scale,
        y_name=y_name,
        x=scale.position(x),
        y=data.y[used],
        sigma=None if data.sigma is None else data.sigma[used],
        residuals=residuals[used],
        outliers=np.array(fit.diagnostics()["outlier"], np.bool_)[used],
        curve=curve,
        confidence=spec.confidence,
    )


def _curve(fit: Fit, scale: Scale, x: Floats) -> Curve:
    """The fitted curve across the data. It is also sampled at them, to catch a narrow peak."""
    ends = scale.position(np.array([x.min(), x.max()]))
    even = np.linspace(ends[0], ends[1], _CURVE_POINTS)
    positions = np.union1d(even, scale.position(x[:: 1 + len(x) // _CURVE_POINTS]))
    # Rounding must not carry an end out of the formula's domain.
    grid = scale.value(positions).clip(x.min(), x.max())
    drawn = np.isfinite(grid)
    predicted = fit.predictor().bands(grid[drawn, None], None, fit.problem.spec.confidence)
    y, band = np.full(len(grid), np.nan), np.full((len(grid), 2), np.nan)
    y[drawn] = predicted["y"]
    if predicted["confidence"] is not None:
        band[drawn] = predicted["confidence"]
    return Curve("Fit", positions, y, band if np.isfinite(band).any() else None)


def _title(fit: Fit) -> str:
    r_squared = fit.statistics["r_squared"]
    parts = [fit.problem.spec.label, f"n = {fit.statistics['n']:,}"]
    if r_squared is not None and math.isfinite(r_squared):
        parts.append(f"R² = {r_squared:.6g}")
    return ", ".join(parts)

"""A fit as a picture."""

from typing import Literal, cast

import numpy as np

from fitd import operations
from fitd.data.dataset import Columns, Dataset
from fitd.fitting.spec import FitSpec, Polynomial
from fitd.models.curves.named import NAMED_CURVES
from fitd.plots.scales import Scale, date_scale, linear_scale, log_scale
from fitd.plots.scene import Curve, Scene
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Budget, Limits
from fitd.schema.requests import PredictRequest
from fitd.schema.responses import FitReply
from fitd.schema.validation import validate

Format = Literal["svg", "png"]

DEFAULT_WIDTH = 760
_CURVE_POINTS = 2001


def plot(
    spec: FitSpec,
    data: Dataset,
    budget: Budget,
    format: Format = "svg",
    y_name: str = "y",
    width: int = DEFAULT_WIDTH,
) -> tuple[FitReply, bytes]:
    """The reply that `spec` asks for, and its picture, `width` CSS pixels wide."""
    # Matplotlib takes half a second to load, which only those who plot should pay.
    from fitd.plots.drawing import draw

    needed = {"fitted", "residuals", "diagnostics"}
    if len(data.x.names) == 1:
        needed.add("fitted_model")
    reply = operations.fit(spec._replace(include=spec.include | needed), data, budget)
    picture = draw(_scene(spec, data, reply, y_name, budget.limits), format, width)
    kept = {key: value for key, value in reply.items() if key not in needed - spec.include}
    return cast(FitReply, kept), picture


def _scene(spec: FitSpec, data: Dataset, reply: FitReply, y_name: str, limits: Limits) -> Scene:
    residuals = np.asarray(reply["residuals"], np.float64)
    used = np.isfinite(residuals)
    if data.weights is not None:
        used &= data.weights > 0
    y = data.y[used]

    if len(data.x.names) == 1:
        x = data.x.values[used, 0]
        scale = _x_scale(spec, data.x, x)
        curve = _curve(reply, scale, x, limits)
    else:
        x = np.asarray(reply["fitted"], np.float64)[used]
        scale = linear_scale(f"Fitted {y_name}", x)
        ends = np.array([x.min(), x.max()])
        curve = Curve("Observed = fitted", scale.position(ends), ends)

    return Scene(
        title=_title(spec, reply),
        warnings=[warning["code"].replace("_", " ") for warning in reply["warnings"]],
        x_scale=scale,
        y_name=y_name,
        x=scale.position(x),
        y=y,
        sigma=None if data.sigma is None else data.sigma[used],
        residuals=residuals[used],
        outliers=np.array(reply["diagnostics"]["outlier"], np.bool_)[used],
        curve=curve,
        confidence=spec.confidence,
    )


def _x_scale(spec: FitSpec, columns: Columns, x: Floats) -> Scale:
    (name,) = columns.names
    if columns.dates:
        return date_scale(name, x)
    named = None if isinstance(spec.model, Polynomial) else NAMED_CURVES.get(spec.model.name)
    return (log_scale if named and named.log_x else linear_scale)(name, x)


def _curve(reply: FitReply, scale: Scale, x: Floats, limits: Limits) -> Curve:
    """The fitted curve across the data. It is also sampled at them, to catch a narrow peak."""
    ends = scale.position(np.array([x.min(), x.max()]))
    even = np.linspace(ends[0], ends[1], _CURVE_POINTS)
    positions = np.union1d(even, scale.position(x[:: 1 + len(x) // _CURVE_POINTS]))
    # Rounding must not carry an end out of the formula's domain.
    grid = scale.value(positions).clip(x.min(), x.max())
    drawn = np.isfinite(grid)
    request = validate(PredictRequest, {"fitted_model": reply["fitted_model"], "x": grid[drawn]})
    # A fit that used up its time still has an answer to show, and this work is small.
    predicted = operations.predict(request, Budget(limits))
    y, band = np.full(len(grid), np.nan), np.full((len(grid), 2), np.nan)
    y[drawn] = predicted["y"]
    if predicted["confidence"] is not None:
        band[drawn] = predicted["confidence"]
    return Curve("Fit", positions, y, band if np.isfinite(band).any() else None)


def _title(spec: FitSpec, reply: FitReply) -> str:
    if not isinstance(spec.model, Polynomial):
        parts = [spec.model.name]
    elif spec.model.degree == 1:
        parts = ["linear"]
    else:
        degree = reply["selection"]["degree"] if spec.model.degree is None else spec.model.degree
        parts = ["polynomial", f"degree {degree}"]
    if spec.loss.name != "l2":
        parts.append(spec.loss.name)
    if spec.penalty:
        parts.append({0.0: "ridge", 1.0: "lasso"}.get(spec.penalty.l1_ratio, "elastic_net"))
    statistics = reply["statistics"]
    parts.append(f"n = {statistics['n']:,}")
    if statistics["r_squared"] is not None and np.isfinite(statistics["r_squared"]):
        parts.append(f"R² = {statistics['r_squared']:.6g}")
    return ", ".join(parts)

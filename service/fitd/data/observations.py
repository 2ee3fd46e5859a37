"""From the data as sent to the rows that count, checked, surveyed and scaled."""

import math
from typing import Literal

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.roles import ROLES
from fitd.data.rows import Block, HeldRows, Rows
from fitd.data.survey import Survey, merge_surveys, survey
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, pointer_to, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import option

Weighting = Literal["none", "weights", "sigma"]

#: Leaves a thousandfold room below the largest double.
_LARGEST_UNIT = 1e305
#: The weights of small data sets that have none.
_ONES = np.ones(4096)
_ONES.flags.writeable = False


class Weights(Record, frozen=True):
    """The caller's weights, or 1/σ², are the blocks' weights times root²."""

    kind: Weighting = "none"
    root: float = 1.0
    #: Σ log of the caller's.
    log_sum: float = 0.0

    @property
    def are_given(self) -> bool:
        return self.kind != "none"

    @property
    def are_absolute(self) -> bool:
        """Whether they are 1/σ², so that the noise is known and need not be estimated."""
        return self.kind == "sigma"


class Observations(Record, frozen=True):
    """Inside a fit, y is multiplied by `y_scale`, so that no square can overflow."""

    names: tuple[str, ...]
    rows: Rows
    survey: Survey
    y_scale: float
    weights: Weights
    #: How many rows were dropped for a missing value.
    dropped: int = 0
    #: For data in memory: the data as sent, the rows that count, and which of the sent those are.
    sent: Dataset | None = None
    whole: Block | None = None
    kept: Ints | None = None

    @property
    def unit(self) -> float:
        """What a weighted residual of 1 is in the caller's units."""
        return self.weights.root / self.y_scale

    @property
    def y_is_constant(self) -> bool:
        return self.survey.y_low == self.survey.y_high


UNWEIGHTED = Weights()


def power_of_two(size: float) -> float:
    """The power of two that brings a size into [½, 1)."""
    return math.ldexp(1.0, -max(-1000, min(1000, math.frexp(size)[1])))


def y_scale_for(found: Survey) -> float:
    return power_of_two(max(found.y_high, -found.y_low))


def observe(data: Dataset, drop_missing: bool, width: int, deadline: Deadline) -> Observations:
    """`width` is about how many values a row becomes in the fit."""
    x, y = data.x.values, data.y
    # Most data have no gaps, and the survey shows that without a further pass.
    if weighed := _plain_weights(data):
        whole = Block(x, y, weighed[0])
        rows = HeldRows.split(whole, width, deadline)
        found = rows.reduce(survey, merge_surveys)
        if math.isfinite(sum(found.mean, found.y_mean)):
            return _scaled(data, whole, rows, found, weighed[1])
    whole, weights, kept, dropped = usable_rows(data, drop_missing)
    if not len(whole.y):
        cause = "Every row is missing a value or has weight 0" if len(y) else "There are no rows"
        raise FitError(f"{cause}. Send at least as many rows as parameters.", "/y", "no rows")
    rows = HeldRows.split(whole, width, deadline)
    found = rows.reduce(survey, merge_surveys)
    return _scaled(data, whole, rows, found, weights)._replace(dropped=dropped, kept=kept)


def _scaled(
    data: Dataset, whole: Block, rows: Rows, found: Survey, weights: Weights
) -> Observations:
    scale = y_scale_for(found)
    if not 1 / _LARGEST_UNIT < weights.root / scale < _LARGEST_UNIT:
        raise FitError(
            f"y and {weights.kind} are too far apart in size for a double. Check their units.", "/y"
        )
    return Observations(data.x.names, rows, found, scale, weights, 0, data, whole)


def _plain_weights(data: Dataset) -> tuple[Floats, Weights] | None:
    """The rows' scaled weights and their units, if the lengths agree and every weight counts."""
    rows, noise = len(data.y), data.weights if data.sigma is None else data.sigma
    if not 0 < rows == len(data.x.values):
        return None
    if noise is None:
        return _ONES[:rows] if rows <= len(_ONES) else np.ones(rows), UNWEIGHTED
    if (data.weights is None or data.sigma is None) and len(noise) == rows and noise.min() > 0:
        weighed = _weigh(noise, data.sigma is not None)
        return weighed if math.isfinite(weighed[1].log_sum) else None
    return None


def _weigh(noise: Floats, is_sigma: bool, root: float | None = None) -> tuple[Floats, Weights]:
    log_sum = float(np.log(noise).sum())
    if is_sigma:
        root = root or power_of_two(noise.min())
        scaled, units = (1 / (noise * root)) ** 2, Weights("sigma", root, -2 * log_sum)
    else:
        root = root or 1 / power_of_two(math.sqrt(noise.max()))
        scaled, units = noise / root / root, Weights("weights", root, log_sum)
    return np.maximum(scaled, TINY), units


def usable_rows(
    data: Dataset, drop_missing: bool, weight_root: float | None = None
) -> tuple[Block, Weights, Ints | None, int]:
    """The rows that count, their weights' units, their indexes if they are not all, and how many
    were dropped. Parts of one data set must share a `weight_root`."""
    x, y = data.x.values, data.y
    check_noise(data, len(y), "y")
    if len(x) != len(y):
        raise FitError(
            f"x has {len(x)} rows, but y has {len(y)}. Send one y for each row of x.",
            "/y",
            "length differs from x",
        )
    noise = data.weights if data.sigma is None else data.sigma
    counted = np.ones(len(y), bool) if data.weights is None else data.weights != 0
    complete = np.isfinite(y) & (np.isfinite(x).all(axis=1) if not np.isfinite(x).all() else True)
    if noise is not None:
        complete &= np.isfinite(noise)
    gaps = counted & ~complete
    if gaps.any():
        _refuse_gaps(data, gaps, drop_missing)
    kept = None if (counted & complete).all() else np.flatnonzero(counted & complete)
    if kept is not None:
        x, y, noise = x[kept], y[kept], None if noise is None else noise[kept]
    if noise is None or not len(y):
        return Block(x, y, np.ones(len(y))), UNWEIGHTED, kept, int(gaps.sum())
    scaled, units = _weigh(noise, data.sigma is not None, weight_root)
    return Block(x, y, scaled), units, kept, int(gaps.sum())


def check_noise(data: Dataset, rows: int, beside: str, within: str = "") -> None:
    """Check `weights` and `sigma`, which stand under the key `within`."""
    path = [within] if within else []
    if data.weights is not None and data.sigma is not None:
        raise FitError(
            'Send either "weights" (relative) or "sigma" (absolute standard deviations), not both.',
            pointer_to(*path, "sigma"),
            "not together with weights",
        )
    for role in ROLES:
        values = getattr(data, role.name)
        if values is None:
            continue
        if len(values) != rows:
            raise FitError(
                f"{'.'.join([*path, role.name])} has {len(values)} values, but {beside} has "
                f"{rows}. Send one for each row.",
                pointer_to(*path, role.name),
                f"length differs from {beside}",
            )
        invalid = role.is_invalid(values)
        if invalid.any():
            row = int(invalid.argmax())
            raise cell_error(data, role.name, row, 0, role.fault, role.remedy, within)


def _refuse_gaps(data: Dataset, gaps: Flags, drop_missing: bool) -> None:
    rows = np.flatnonzero(gaps)
    fields = {"x": data.x.values, "y": data.y}
    fields |= {role.name: getattr(data, role.name) for role in ROLES}
    faults = []
    for order, (field, values) in enumerate(fields.items()):
        if values is not None:
            cells = values[rows].reshape(len(rows), -1)
            bad = np.isinf(cells) if drop_missing else ~np.isfinite(cells)
            if bad.any():
                index, column = divmod(int(bad.argmax()), cells.shape[1])
                faults.append((int(rows[index]), order, field, column, cells[index, column]))
    if not faults:
        return
    row, _, field, column, value = min(faults)
    if math.isinf(value):
        raise cell_error(data, field, row, column, "is infinite", "Correct it, or remove the row.")
    fault = "is missing" if data.place else "is missing (null)"
    remedy = f"Set {option('missing', 'drop')} to skip such rows."
    error = cell_error(data, field, row, column, fault, remedy)
    error.message = "missing value"
    raise error


def cell_error(
    data: Dataset, field: str, row: int, column: int, fault: str, remedy: str, within: str = ""
) -> FitError:
    """An error about one value, at the place where the caller wrote it."""
    if data.place:
        return FitError(f"{data.place(field, row, column)} {fault}. {remedy}")
    steps: list[str | int] = [row]
    if field == "x" and data.x.layout != "numbers":
        steps = [row, column] if data.x.layout == "rows" else [data.x.names[column], row]
    path = [within, field] if within else [field]
    place = "".join(f"[{quoted(step) if isinstance(step, str) else step}]" for step in steps)
    return FitError(f"{'.'.join(path)}{place} {fault}. {remedy}", pointer_to(*path, *steps), fault)


def row_error(data: Observations, bad: Flags | None, fault: str, remedy: str) -> FitError:
    """An error about the x of the first row marked in `bad`, which lines up with `data.whole`."""
    if data.sent is None or bad is None or not bad.any():
        return FitError(f"A value of {quoted(data.names[0])} {fault}. {remedy}")
    row = int(bad.argmax() if data.kept is None else data.kept[bad.argmax()])
    return cell_error(data.sent, "x", row, 0, fault, remedy)


def for_each_sent_row(data: Observations, values: Floats | Flags) -> Floats:
    """One value for each row that was sent, with NaN for those that did not count."""
    if data.kept is None or data.sent is None:
        return np.asarray(values, np.float64)
    full = np.full(len(data.sent.y), np.nan)
    full[data.kept] = values
    return full

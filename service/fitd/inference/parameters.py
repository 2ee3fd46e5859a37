"""Each parameter's and derived quantity's value, standard error, interval and p-value."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import TypedDict

from fitd.inference.levels import LEVELS
from fitd.inference.student import two_sided_p_value
from fitd.runtime.arrays import Flags, Floats, Ints, Records
from fitd.runtime.jit import BOOL, INT, check_shapes, inner, kernel, read, write
from fitd.runtime.shapes import described
from fitd.runtime.unpacking import as_tuples

#: The numbers of an entry. One that does not exist is NaN.
VALUE, ERROR, LOW, HIGH, P_VALUE = range(5)
_TABLE = write(3), LEVELS


@described
class Parameter(TypedDict):
    """One fitted parameter."""

    value: float
    """The estimate."""
    standard_error: float | None
    """Null for `linf`, for penalised fits, and where it is fixed, on a bound or not identified."""
    interval: Sequence[float | None] | None
    """[low, high] at the request's confidence. An end that the data do not bound is null."""
    p_value: float | None
    """Two-sided, against a true value of zero. Null for a named curve's positive scales."""


@described
class Derived(TypedDict):
    """A formula of the parameters."""

    value: float | None
    """At the fit. Null if that is outside the formula's domain."""
    standard_error: float | None
    """By the delta method. Null where the parameters have none that bear on it."""
    interval: Sequence[float | None] | None
    """[low, high], found as a parameter's is."""
    p_value: float | None
    """Two-sided, against a true value of zero."""


class Table(NamedTuple):
    """The numbers of a lot's quantities, which are its parameters and then the derived ones. The
    kernels that improve its intervals do so in place."""

    #: (fits, quantities, [VALUE, ERROR, LOW, HIGH, P_VALUE]).
    entries: Floats
    #: One record of `LEVELS` for each fit.
    levels: Records

    def take(self, fits: Sequence[int]) -> "Table":
        return Table(self.entries[fits], self.levels[fits])


def wald_table(values: Floats, unit_errors: Floats, is_scale: Flags, levels: Records) -> Table:
    """With Wald's intervals, value ± t · standard error, where the errors are these times each
    level's `deviation`. Shapes: (fits, quantities), and `is_scale` for the parameters."""
    table = Table(np.empty((*values.shape, P_VALUE + 1)), levels)
    _fill_wald(*table, values, unit_errors, is_scale)
    return table


def written(
    entries: Floats, names: Sequence[str], common: dict[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Each fit's `Parameter` or `Derived` by name, from these entries of a table. Those in `common`
    are the same for all, and are given.

    A batch keeps thousands, and the collector of cycles would walk lists where it skips tuples.
    """
    blank = {}
    if common:
        own = [k for k, name in enumerate(names) if name not in common]
        blank = dict.fromkeys(names) | common
        entries, names = entries[:, own], [names[k] for k in own]
    tables = [blank.copy() for _ in range(len(entries))]
    numbers = as_tuples(entries)
    for table in tables:
        for name in names:
            value, error, low, high, p_value = next(numbers)
            table[name] = {
                "value": value,
                "standard_error": error,
                "interval": (low, high) if low <= high else None,
                "p_value": p_value,
            }
    return tables


@kernel(*_TABLE, read(2), read(2), read(1, BOOL), brief=True)
def _fill_wald(
    entries: Floats, levels: Records, values: Floats, unit_errors: Floats, is_scale: Flags
) -> None:
    """A positive scale has no p-value, and its interval is taken on the log scale."""
    fits, count, _ = entries.shape
    check_shapes(values.shape == unit_errors.shape == (len(levels), count))
    for fit in range(fits):
        level = levels[fit]
        for k in range(count):
            entry, value = entries[fit, k], values[fit, k]
            error = unit_errors[fit, k] * level.deviation
            entry[VALUE], entry[ERROR] = value, error
            entry[LOW] = entry[HIGH] = entry[P_VALUE] = math.nan
            if not error < math.inf:
                continue
            margin = level.critical * error
            entry[LOW], entry[HIGH] = value - margin, value + margin
            if not (k < len(is_scale) and is_scale[k]):
                entry[P_VALUE] = two_sided_p_value(value / error, level.degrees_of_freedom)
            elif value > 0:
                factor = math.exp(margin / value)
                entry[LOW], entry[HIGH] = value / factor, value * factor


@inner()
def _replace_interval(
    entry: Floats, level: Any, ends: tuple[float, float], heights: tuple[float, float]
) -> None:
    """Give a quantity these ends, and a p-value that agrees with them on zero. An end's height is
    its t statistic as a share of the critical one: 1, but less at a bound or at an open end.

    Wald's p-value stands if it agrees. Otherwise zero's t statistic is read from the line between
    the estimate and the end on its side. There is none if only a bound keeps zero out.
    """
    entry[LOW], entry[HIGH] = ends
    value, holds_zero, least = entry[VALUE], ends[0] <= 0 <= ends[1], 1 - level.confidence
    if math.isnan(entry[P_VALUE]) or (entry[P_VALUE] >= least) == holds_zero:
        return
    side = 0 if value > 0 else 1
    end = ends[side]
    share = 1.0 if math.isinf(end) or end == value else value / (value - end)
    p_value = two_sided_p_value(level.critical * heights[side] * share, level.degrees_of_freedom)
    entry[P_VALUE] = p_value if (p_value >= least) == holds_zero else math.nan


@kernel(*_TABLE, read(3), brief=True)
def stop_at_bounds(entries: Floats, levels: Records, bounds: Floats) -> None:
    """Cut the intervals where they pass the bounds, (fits, [lower, upper], parameters)."""
    fits, _, size = bounds.shape
    check_shapes(fits == len(entries) and size <= entries.shape[1])
    for fit in range(fits):
        for k in range(size):
            entry, lower, upper = entries[fit, k], bounds[fit, 0, k], bounds[fit, 1, k]
            value, low, high = entry[VALUE], entry[LOW], entry[HIGH]
            if low < lower or high > upper:
                low_height = (lower - value) / (low - value) if low < lower else 1.0
                high_height = (upper - value) / (high - value) if high > upper else 1.0
                ends = max(low, lower), min(high, upper)
                _replace_interval(entry, levels[fit], ends, (low_height, high_height))


@kernel(*_TABLE, read(2), read(1, BOOL), brief=True)
def stretch_intervals(entries: Floats, levels: Records, stretches: Floats, chosen: Flags) -> None:
    """For the `chosen` fits, multiply the ends' distances from the estimates by the stretches:
    each parameter's low and high one in turn."""
    size = stretches.shape[1] // 2
    check_shapes(len(stretches) == len(chosen) == len(entries) and size <= entries.shape[1])
    for fit in range(len(entries)):
        for k in range(size if chosen[fit] else 0):
            entry, value = entries[fit, k], entries[fit, k, VALUE]
            if entry[LOW] <= entry[HIGH]:
                low = value + stretches[fit, 2 * k] * (entry[LOW] - value)
                high = value + stretches[fit, 2 * k + 1] * (entry[HIGH] - value)
                _replace_interval(entry, levels[fit], (low, high), (1.0, 1.0))


@kernel(*_TABLE, read(1, INT), read(1, INT), read(2, layout="A"), read(2, layout="A"), brief=True)
def replace_intervals(
    entries: Floats, levels: Records, fits: Ints, quantities: Ints, ends: Floats, heights: Floats
) -> None:
    """Give each of these fits' quantities its [low, high], which have these heights."""
    check_shapes(ends.shape == heights.shape == (len(fits), 2) and len(quantities) == len(fits))
    for k, fit in enumerate(fits):
        own_ends, own_heights = (ends[k, 0], ends[k, 1]), (heights[k, 0], heights[k, 1])
        _replace_interval(entries[fit, quantities[k]], levels[fit], own_ends, own_heights)

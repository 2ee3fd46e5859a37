"""What is measured of residuals, for many fits in one compiled call. `verdict.py` judges it."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numba import from_dtype

from fitd.inference.checks import patterns
from fitd.inference.checks.deletion import delete_in_turn
from fitd.inference.checks.projection import EXACT_ROW, dot, orthonormalise, project_out
from fitd.inference.checks.replicates import group
from fitd.runtime import claims
from fitd.runtime.arrays import Flags, Floats, Ints, Records
from fitd.runtime.budget import Deadline
from fitd.runtime.jit import BOOL, FLOAT, INT, check_shapes, inner, kernel, read, write
from fitd.runtime.record import Record

Result = TypeVar("Result")

#: The level of each test. Some seven tests then raise fewer than 1% of false alarms together.
LEVEL = 0.001
LOG_LEVEL = math.log(LEVEL)
#: Columns beyond this many are not looked along, so that the checks' cost is bounded.
MOST_COLUMNS = 8
#: Beyond this, a correlation says only that the series is smooth.
_HIGHEST_CORRELATION = 0.99
#: Columns with so few values in all are measured in milliseconds, so no deadline is watched.
_BRIEF_CELLS = 2**14
#: Of one fit's columns: themselves, those without the outliers, the basis, and its copy.
_COPIES = 4
_NO_HALT = np.zeros(1, bool)


class Residuals(Record, frozen=True):
    """All that the checks see of some fits of one shape. The first axis of each array is the fit.

    Any fit that is least squares under its last weights can be put in this form.
    """

    #: (fits, rows, columns).
    x: Floats
    #: (fits, rows), in the units of the residuals.
    fitted: Floats
    weights: Floats
    #: √w · [Jacobian; residuals], as (fits, terms + 1, rows). The terms may be dependent.
    columns: Floats
    #: That of the fits.
    deadline: Deadline
    #: The degrees of freedom that the fit spent on these rows, if the terms are only some of them.
    spent: float = 0.0
    #: Whether the noise has long tails in places, as small counts have. The sizes of the
    #: residuals then say little, so neither outliers nor unequal scatter are sought.
    are_skewed: bool = False

    def of_fit(self, index: int) -> "Residuals":
        own = slice(index, index + 1)
        arrays = self.x[own], self.fitted[own], self.weights[own], self.columns[own]
        return Residuals(*arrays, self.deadline, self.spent, self.are_skewed)

    def of_rows(self, rows: Ints) -> "Residuals":
        arrays = self.x.take(rows, 1), self.fitted.take(rows, 1), self.weights.take(rows, 1)
        columns = self.columns.take(rows, 2)
        return Residuals(*arrays, columns, self.deadline, self.spent, self.are_skewed)

    def places(self, axis: int) -> Floats:
        """Of the first fit's rows, on an axis of `Measures`."""
        return self.fitted[0] if axis < 0 else self.x[0, :, axis]

    def in_time(self, work: Callable[..., Result], *arguments: object) -> Result:
        """Run a kernel on these residuals. Its last argument is the flag that halts it, and what
        it has then is no answer, so the fits are refused."""
        if self.columns.size <= _BRIEF_CELLS:
            return work(*arguments, _NO_HALT)
        claims.need(_COPIES * self.columns[0].nbytes, "checks")
        overtime = self.deadline.overtime
        result = work(*arguments, overtime.flag)
        overtime.check()
        return result


class Measures(Record, frozen=True, gc=False):
    """Of one fit. Each `log_p` is 0 unless its effect is large enough to matter. An axis is a
    column's index, or −1 for the fitted values."""

    #: Σ w r² over its degrees of freedom, and those.
    variance: float
    spare: float
    #: The number of distinct x, and Σ w (y − ȳ)² among the rows that share one.
    levels: float
    pure_error: float
    #: What `delete_in_turn` gives.
    outliers: float
    outlier_size: float
    clean_variance: float
    outlier_gap: float
    outlier_shift: float
    #: What `spread_evidence` gives.
    spread_log_p: float
    spread_ratio: float
    spread_axis: float
    #: For one column: the correlation of neighbours, and what `serial_evidence` gives.
    serial_log_p: float
    correlation: float
    #: What `bend_evidence` gives, and its first part again where the noise may be correlated.
    bend_log_p: float
    bend_share: float
    bend_axis: float
    bend_log_p_if_correlated: float


#: The same fields, as kernels have them.
_MEASURES = np.dtype([(name, np.float64) for name in Measures.__struct_fields__])
MEASURES = write(1, from_dtype(_MEASURES))


def measure(
    residuals: Residuals, least_variance: float = 0.0, seeks_outliers: bool = True
) -> tuple[Records, Ints]:
    """Each fit's `MEASURES`, and its rows (fits, rows), the first few of which are its outliers.

    No row is an outlier that lies within noise of `least_variance`.
    """
    x, fitted = residuals.x, residuals.fitted
    # NumPy sorts several times as fast as a kernel could.
    x_orders = np.ascontiguousarray(x.transpose(0, 2, 1)[:, :MOST_COLUMNS].argsort())
    arrays = x, x_orders, fitted, fitted.argsort(), residuals.weights, residuals.columns
    measures = np.zeros(len(x), _MEASURES)
    settings = residuals.spent, residuals.are_skewed, seeks_outliers, least_variance
    return measures, residuals.in_time(_measure, measures, *arrays, *settings)


@inner()
def _correlation(
    order: Ints, ranks: Floats, roots: Floats, residuals: Floats, pooled: Floats
) -> float:
    """1 − d/2 of the residuals, which it leaves `pooled`, as a share of all the rows' variance."""
    count = patterns.pool(order, ranks, roots, residuals, pooled)
    series = pooled[:count]
    shared = dot(series, series) - patterns.step_product(series, series) / 2
    return shared / dot(residuals, residuals)


@inner(inline=True)
def _fill_axes(
    x: Floats,
    x_orders: Ints,
    fitted: Floats,
    order: Ints,
    axes: Floats,
    orders: Ints,
    ranks: Floats,
) -> tuple[int, int]:
    """Fill in the first columns, and last the fitted values.

    Gives how many axes are worth looking along, and the number of places on the first.
    """
    last, places = len(axes) - 1, 0
    for axis in range(len(axes)):
        for i in range(len(fitted)):
            axes[axis, i] = fitted[i] if axis == last else x[i, axis]
            orders[axis, i] = order[i] if axis == last else x_orders[axis, i]
        if axis == last == 1 and patterns.is_monotone(fitted, orders[0]):
            return 1, places
        count = patterns.fill_ranks(axes[axis], orders[axis], ranks[axis])
        places = places or count
    return len(axes), places


@kernel(
    MEASURES,
    *(read(3), read(3, INT), read(2), read(2, INT), read(2), read(3)),
    *(FLOAT, BOOL, BOOL, FLOAT, read(1, BOOL)),
)
def _measure(
    measures: Records,
    x: Floats,
    x_orders: Ints,
    fitted: Floats,
    fitted_orders: Ints,
    weights: Floats,
    columns: Floats,
    spent: float,
    are_skewed: bool,
    seeks_outliers: bool,
    least_variance: float,
    halt: Flags,
) -> Ints:
    fits, terms, rows = len(columns), columns.shape[1] - 1, columns.shape[2]
    last_axis, is_series = x_orders.shape[1], x.shape[2] == 1
    check_shapes(len(measures) == fits and x.shape[:2] == fitted.shape == (fits, rows))
    deleted = np.zeros((fits, rows), np.int64)
    basis, copy = np.zeros((terms + 3, rows)), np.zeros((terms, rows))
    axes, ranks = np.zeros((last_axis + 1, rows)), np.zeros((last_axis + 1, rows))
    orders, work, own = (
        np.zeros((last_axis + 1, rows), np.int64),
        np.zeros((3, rows)),
        np.zeros((5, rows)),
    )
    residuals, rest, roots, sizes, pooled = own[0], own[1], own[2], own[3], own[4]
    for fit in range(fits):
        # The residuals of least squares on the tangent model, and 1 − leverage.
        size = orthonormalise(columns[fit, :terms], basis, halt)
        if halt[0]:
            break
        for i in range(rows):
            residuals[i], roots[i] = columns[fit, terms, i], math.sqrt(weights[fit, i])
            rest[i] = 1 - max(spent - size, 0.0) / rows
        project_out(residuals, basis, size)
        squares, spare = dot(residuals, residuals), rows - max(spent, size)
        if not (spare >= 1 and 0 < squares < math.inf):
            continue
        found = measures[fit]
        found.variance, found.spare = squares / spare, spare
        for k in range(size):
            for i in range(rows):
                rest[i] -= basis[k, i] ** 2
                copy[k, i] = basis[k, i]
        for i in range(rows):
            sizes[i] = abs(residuals[i]) / math.sqrt(max(rest[i], EXACT_ROW))
            work[0, i], work[1, i] = residuals[i], rest[i]

        found.clean_variance = found.variance
        if seeks_outliers and not are_skewed:
            outliers = delete_in_turn(
                copy, size, work[0], work[1], spare, least_variance, deleted[fit], work[2], halt
            )
            found.outliers, found.outlier_size, found.clean_variance = outliers[:3]
            found.outlier_gap, found.outlier_shift = outliers[3:]

        axis_count, places = _fill_axes(
            x[fit], x_orders[fit], fitted[fit], fitted_orders[fit], axes, orders, ranks
        )
        found.levels = rows
        if places < rows:
            for i in range(rows):
                pooled[i] = columns[fit, terms, i] / roots[i]
            firsts, _, _, found.pure_error = group(x[fit], pooled, weights[fit], 1.0, rows)
            found.levels = len(firsts)

        correlation = 0.0
        if is_series:
            correlation = _correlation(orders[0], ranks[0], roots, residuals, pooled)
        found.correlation = correlation

        # The sizes of correlated noise are correlated too, by about the square.
        independent = (spare - 1) * (1 - correlation**2) / (1 + correlation**2)
        spread = (0.0, 1.0, 0)
        for axis in range(axis_count if spare >= 3 and not are_skewed else 0):
            log_p, ratio = patterns.spread_evidence(
                orders[axis], ranks[axis], sizes, rest, independent
            )
            if log_p < spread[0]:
                spread = (log_p, ratio, axis)
        # Each axis of several columns is another chance of a false alarm.
        log_chances = 0.0 if is_series else math.log(axis_count)
        found.spread_log_p, found.spread_ratio = spread[0] + log_chances, spread[1]
        found.spread_axis = spread[2] if spread[2] < last_axis else -1
        is_uneven = are_skewed or found.spread_log_p < LOG_LEVEL

        if correlation > patterns.LEAST_CORRELATION:
            for k in range(size):
                patterns.pool(orders[0], ranks[0], roots, basis[k], copy[k])
            found.serial_log_p = patterns.serial_evidence(pooled, copy, size, places, is_uneven)

        bend = (0.0, 0.0, 0, 0.0)
        for axis in range(1 if is_series else axis_count):
            added = patterns.bend(
                axes[axis], orders[axis], ranks[axis], roots, basis, size, work, halt
            )
            directions = basis[size : size + added]
            log_p, share = patterns.bend_evidence(directions, residuals, spare, 1.0, is_uneven)
            if log_p < bend[0]:
                for i in range(rows):
                    sizes[i] = residuals[i]
                project_out(sizes, directions, added)
                left = _correlation(orders[0], ranks[0], roots, sizes, pooled) if is_series else 0.0
                # A fit absorbs some of the noise's drift, so that less is left than there was.
                left = min(max(left + (size + added) * (1 + left) / rows, 0), _HIGHEST_CORRELATION)
                inflation = (1 + left) / (1 - left)
                wary = patterns.bend_evidence(directions, residuals, spare, inflation, is_uneven)
                bend = (log_p, share, axis, wary[0])
        found.bend_log_p, found.bend_share = bend[0] + log_chances, bend[1]
        found.bend_axis = bend[2] if bend[2] < last_axis else -1
        found.bend_log_p_if_correlated = bend[3] + log_chances
    return deleted

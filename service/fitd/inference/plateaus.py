"""Readings on a curve's plateau. A curve such as a·exp(−x) + c only tends to c, but in doubles it
gets there, by rounding or underflow. Such an x is no solution."""

import numpy as np

from fitd.formula.structure import switches_in
from fitd.inference.tabulation import RIPPLE, CurveTable, StoredCurve, values_in_data
from fitd.models.curves.model import FormulaCurve
from fitd.runtime.arrays import Flags, Floats, Ints

#: The curve is probed to each side of a root, at these shares of the data's range plus the root's
#: distance from the data. Their ratio is irrational, so that no wave looks level at both.
_PROBES = 0.01 * np.array([[-1.0, -(0.5**0.5)], [1.0, 0.5**0.5]])[:, :, None]
#: A change by this share of a value, or of the curve's rise across the data, is never rounding.
_REAL_SHARE = 1e-4
#: Within a probe's distance, a curve leaves a truly flat piece by more than this share of its size.
#: A parabola leaves it by 1e-4, and a decay its plateau by some 1e-15.
_DEPARTURE = 1e-9
#: The table's entries around a cell. A level stretch has at most two, so these reach beyond it.
_AROUND = np.arange(-2, 4)[:, None]


class Plateaus:
    """Tells a curve's roots from the places where rounding alone makes it meet a reading."""

    def __init__(self, curve: StoredCurve, table: CurveTable) -> None:
        self.curve, self.table = curve, table
        within = values_in_data(curve, table)
        self.size = np.abs(within).max(initial=0.0)
        self.rise = np.ptp(within) if len(within) else 0.0
        #: A curve of doses does reach its plateau, at the dose 0 with which its domain starts.
        self.starts_at_zero = len(table.x) > 0 and table.x[0] == 0

    def snapped(self, readings: Floats) -> Floats:
        """With the curve's own value at dose 0 for those that differ from it only by rounding, as
        `top` may from bottom + (top − bottom)."""
        if not self.starts_at_zero:
            return readings
        blank = self.table.values[0]
        return np.where(np.abs(readings - blank) <= self._rounding(readings), blank, readings)

    def true_roots(self, readings: Floats, x: Floats, cells: Ints) -> Floats:
        """The roots x, found in these cells of the table, with NaN for those on a plateau; or with
        0, if dose 0 gives the reading."""
        is_blank = self.starts_at_zero & (readings == self.table.values[0])
        return np.where(self._on_plateau(readings, x, cells), np.where(is_blank, 0.0, np.nan), x)

    def _on_plateau(self, readings: Floats, x: Floats, cells: Ints) -> Flags:
        """Marks the roots beside which the curve is level, and does not pass its reading."""
        curve, fitted = self.curve, self.curve.predictor.fitted
        if not isinstance(fitted, FormulaCurve):  # Polynomials and splines have no asymptote.
            return np.zeros(len(x), bool)
        probes = x + _PROBES * (curve.span + np.abs(x - x.clip(curve.low, curve.high)))
        at = curve.values(x)
        beside = curve.values(probes.clip(0) if self.starts_at_zero else probes)
        changes, rounding = np.abs(beside - at).max(axis=1), self._rounding(at)
        is_level = (changes <= rounding).any(axis=0)
        if not is_level.any():
            return is_level
        # Only a formula in pieces, such as max(x − k, 0), can be truly flat.
        if switches_in(fitted.formula.graph.copy(), fitted.formula.result):
            is_level &= ~(changes > _DEPARTURE * self.size).any(axis=0)
        misses = self.table.values.take(cells + _AROUND, mode="clip") - readings
        passes = (misses > rounding).any(axis=0) & (misses < -rounding).any(axis=0)
        return is_level & ~(passes & (np.abs(at - readings) <= rounding))

    def _rounding(self, values: Floats) -> Floats:
        """How far rounding may move these values of the curve. It is that of the curve's size,
        except in a tail that dies away with all its digits, as exp(−x) does."""
        sizes = np.abs(values)
        real = _REAL_SHARE * np.where(sizes > 0, np.minimum(sizes, self.rise), self.rise)
        return np.minimum(RIPPLE * np.maximum(sizes, self.size), real)

"""A sum of peaks as the model of one data set."""

import numpy as np

from fitd.models.curves.model import CurveModel
from fitd.models.model import Model
from fitd.models.peaks.shapes import CENTRE, HEIGHT, Shape, spectrum_formula
from fitd.runtime.arrays import Floats


class PeakModel(CurveModel, frozen=True, kw_only=True):
    """Its params are those of each peak in turn, and then the background's by power of x."""

    shape: Shape
    count: int
    #: The sign of the heights.
    sign: float
    #: Params near the minimum, once the search has found them.
    start: Floats | None = None

    @property
    def is_typed(self) -> bool:
        return False

    @property
    def positive(self) -> tuple[str, ...]:
        """A Voigt peak may lack either of its widths, so they are no scales."""
        return tuple(name for name in self.names if name.startswith("fwhm"))

    @property
    def background_terms(self) -> int:
        return len(self.names) - self.count * len(self.shape.parameters)

    def measured_from(self, origin: float) -> "PeakModel":
        """Only the background moves, so the formula must undo the origin in the centres."""
        formula = spectrum_formula(self.shape, self.count, self.background_terms, origin)
        return self._replace(formula=formula, x_origin=origin)

    def peaks_in(self, params: Floats) -> Floats:
        """A view of the peaks' params, with a row for each peak."""
        return params[: self.count * len(self.shape.parameters)].reshape(self.count, -1)

    def in_order(self, params: Floats, bounds: Floats) -> Floats:
        """The params with the peaks in order of centre, unless that would break their bounds."""
        ordered, peaks = params.copy(), self.peaks_in(params)
        self.peaks_in(ordered)[:] = peaks[peaks[:, CENTRE].argsort(kind="stable")]
        return ordered if ((bounds[0] <= ordered) & (ordered <= bounds[1])).all() else params

    def each_peak(self, x: Floats, params: Floats) -> Floats:
        """Each peak alone on the background, at x (rows, 1). Shape: (peaks, rows)."""
        curves = np.empty((self.count, len(x)))
        for index in range(self.count):
            alone = params.copy()
            self.peaks_in(alone)[np.arange(self.count) != index, HEIGHT] = 0.0
            curves[index] = self.at(x, alone)
        return curves


def as_peaks(model: Model) -> PeakModel:
    """For a model that is known to be one."""
    assert isinstance(model, PeakModel)
    return model

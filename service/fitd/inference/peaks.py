"""What only a fit of peaks can get wrong: their count, their shape and their direction."""

import numpy as np

from fitd.estimation.peaks.bumps import Contrasts
from fitd.estimation.peaks.finding import most_peaks
from fitd.estimation.peaks.spectrum import spectrum_of
from fitd.models.peaks.model import PeakModel
from fitd.models.peaks.shapes import CENTRE
from fitd.problem.estimate import Estimate
from fitd.runtime.errors import listed
from fitd.solvers.solution import Stop

#: Two peaks are one if their centres are within this share of the narrower one's width.
_SAME_CENTRE = 0.15
#: Beside a lone dip, the rows stand out upwards half as far as it does downwards. So the data are
#: dips if they stand out this many times further downwards.
_OTHER_WAY = 1.5
#: A fit that explains this share of y's variation, and ends freely, has the right direction.
_EXPLAINED = 0.9


def doubtful_peaks(estimate: Estimate, model: PeakModel) -> str | None:
    """The warning's message, if it is due."""
    if _point_other_way(estimate, model):
        seen, other = ("dips", "down") if model.sign > 0 else ("peaks", "up")
        return f'The data mostly show {seen}. If those are wanted, set "direction" to "{other}".'
    if estimate.selection is None or "count" not in estimate.selection:
        return None
    if names := _sharing_a_centre(estimate, model):
        remedy = 'Try "shape": "pseudo_voigt", or' if len(model.shape.typical) == 1 else "If so,"
        return (
            f"Several peaks share a centre ({listed(names)}), so they may be one peak of another "
            f'shape. {remedy} state the "count".'
        )
    if model.count > 1 and model.count >= most_peaks(estimate.problem):
        return (
            f"The count stopped at {model.count}, the most that the limits and the rows allow, so "
            'there may be more peaks. Fit the spectrum in parts with "range", or state the "count".'
        )
    return None


def _point_other_way(estimate: Estimate, model: PeakModel) -> bool:
    sums = estimate.sums
    ends_freely = estimate.solution.stop <= Stop.CONVERGED and not estimate.active
    is_close = sums.weighted_squares < (1 - _EXPLAINED) * sums.variation
    if ends_freely and is_close:
        return False
    spectrum = spectrum_of(estimate.problem.data, model.sign)
    deviation, smooth = spectrum.noise_variance() ** 0.5, spectrum.running_median()
    along, against = (Contrasts(spectrum, y).greatest(deviation) for y in (smooth, -smooth))
    return against > _OTHER_WAY * along


def _sharing_a_centre(estimate: Estimate, model: PeakModel) -> list[str]:
    peaks = model.peaks_in(estimate.params)
    widths = model.shape.fwhm(peaks)
    is_same = np.abs(np.diff(peaks[:, CENTRE])) < _SAME_CENTRE * np.minimum(widths[1:], widths[:-1])
    firsts = np.flatnonzero(is_same).tolist()
    return [f"center{k + 1}" for k in sorted({*firsts, *(k + 1 for k in firsts)})]

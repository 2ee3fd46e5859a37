"""The significant peaks of a problem's data, found first on cheaper versions of them."""

from typing import NamedTuple

import numpy as np

from fitd.estimation.peaks.bumps import Bumps, Contrasts
from fitd.estimation.peaks.search import PeakSearch
from fitd.estimation.peaks.spectrum import Spectrum, spectrum_of
from fitd.estimation.peaks.trials import Fitter, PeakFit
from fitd.formula.names import MAX_PARAMETERS
from fitd.models.peaks.model import as_peaks
from fitd.models.peaks.shapes import CENTRE, HEIGHT
from fitd.problem.definition import Problem

_NO_WINDOWS = np.empty((2, 0))
#: Rows are averaged until the narrowest bump is this many wide, if that leaves at most the given
#: share of them.
_ROWS_IN_WIDTH, _WORTH_AVERAGING = 8, 1 / 3
#: Averaging, and a shape's stand-in, miss a peak by about these shares of its height.
_AVERAGING_ERROR, _STAND_IN_ERROR = 1e-4, 0.003
#: Rows that are taken for outliers are judged anew by the fit, so many times.
_CLEANINGS = 2
#: With a stated count, the search may hold twice as many peaks on its way, and this many more.
_SPARE_PEAKS = 4


class FoundPeaks(NamedTuple):
    """The significant peaks, and the search that found them."""

    search: PeakSearch
    trial: PeakFit


def most_peaks(problem: Problem) -> int:
    """As many as a formula may have, and as leave half of the rows to show the noise."""
    model = as_peaks(problem.model)
    room = min(problem.data.rows.count // 2, MAX_PARAMETERS) - model.background_terms
    return max(room // len(model.shape.parameters), 1)


def room_for(problem: Problem) -> int:
    """How many peaks the search for the problem's own count may hold."""
    count = as_peaks(problem.model).count
    return max(min(2 * count + _SPARE_PEAKS, most_peaks(problem)), count)


def find(problem: Problem, most: int) -> FoundPeaks:
    """Up to so many peaks, whatever the problem's own count and bounds are."""
    model, resists_outliers = as_peaks(problem.model), problem.spec.loss.resists_outliers
    whole = spectrum_of(problem.data, model.sign, resists_outliers)
    spectrum = whole.without_outliers(whole.running_median()) if resists_outliers else whole
    exact = Fitter(spectrum, model.shape, problem.control.deadline, _NO_WINDOWS)
    bumps = _first_bumps(spectrum, most)

    first, *later = _stages(exact, bumps)
    search = PeakSearch(first, model.background_terms, most)
    start = PeakFit(first.shape.typical_peaks(*bumps), np.zeros(model.background_terms))
    trial = search.significant(first.fit([start], 0))
    for fitter in later:
        peaks, shape = trial.peaks, search.fitter.shape
        if fitter.shape is not shape:
            peaks = fitter.shape.typical_peaks(
                peaks[:, HEIGHT], peaks[:, CENTRE], shape.fwhm(peaks)
            )
        search.use(fitter)
        trial = search.significant(PeakFit(peaks, trial.background))
    for _ in range(_CLEANINGS if resists_outliers else 0):
        search.use(exact._replace(spectrum=whole.without_outliers(exact.curve(trial))))
        trial = search.significant(trial)
    return FoundPeaks(search, trial)


def _first_bumps(spectrum: Spectrum, most: int) -> Bumps:
    """The clear ones, or else the likeliest; and where there is none, a flat one in the middle."""
    contrasts = Contrasts(spectrum, spectrum.y)
    bumps = contrasts.clear(spectrum.noise_variance() ** 0.5, most)
    if not len(bumps.heights):
        bumps = contrasts.likeliest(1)
    return bumps if len(bumps.heights) else Bumps(np.zeros(1), np.zeros(1), np.ones(1))


def _stages(exact: Fitter, bumps: Bumps) -> list[Fitter]:
    """From the cheapest fitter to the exact one. Each leaves the next little to do."""
    stages, spectrum, shape = [exact], exact.spectrum, exact.shape
    firsts, ends = spectrum.x.searchsorted(bumps.centres + np.outer([-0.5, 0.5], bumps.widths))
    run = int((ends - firsts).min()) // _ROWS_IN_WIDTH
    if run * _WORTH_AVERAGING >= 1:
        spectrum = _blind_below(spectrum.averaged(run), _AVERAGING_ERROR * bumps.heights.max())
        stages.append(exact._replace(spectrum=spectrum))
    if shape.stand_in is not shape:
        rough = _blind_below(spectrum, _STAND_IN_ERROR * bumps.heights.max())
        stages.append(exact._replace(spectrum=rough, shape=shape.stand_in))
    return stages[::-1]


def _blind_below(spectrum: Spectrum, error: float) -> Spectrum:
    """With residuals of this size taken for noise, so that no peak is spent on them."""
    variance = float(error**2 * spectrum.weights.mean())
    return spectrum._replace(least_variance=max(spectrum.least_variance, variance))

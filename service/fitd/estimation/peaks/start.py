"""From a problem to params near its minimum: the search, and what the caller knows of the peaks."""

import math
from typing import NamedTuple

import numpy as np

from fitd.estimation.peaks.search import Search
from fitd.estimation.peaks.spectrum import Spectrum, spectrum_of
from fitd.estimation.peaks.trials import Fitter, Trial
from fitd.formula.names import MAX_PARAMETERS
from fitd.models.peaks.model import PeakModel
from fitd.models.peaks.shapes import CENTRE, HEIGHT
from fitd.problem.constraints import rule_values
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats

_NO_WINDOWS = np.empty((2, 0))
#: With a stated count, the search may hold twice as many peaks on its way, and this many more.
_SPARE_PEAKS = 4
#: Rows that are taken for outliers are judged anew by the fit, so many times.
_CLEANINGS = 2


class Finding(NamedTuple):
    """The significant peaks, and the search that found them."""

    search: Search
    trial: Trial


def as_peaks(problem: Problem) -> PeakModel:
    assert isinstance(problem.model, PeakModel)
    return problem.model


def room_for(count: int, most: int) -> int:
    """How many peaks the search for so many may hold."""
    return min(2 * count + _SPARE_PEAKS, most)


def most_peaks(problem: Problem) -> int:
    """As many as a formula may have, and as leave half of the rows to show the noise."""
    model = as_peaks(problem)
    room = min(problem.data.rows.count // 2, MAX_PARAMETERS) - model.background_terms
    return max(room // len(model.shape.parameters), 1)


def find(problem: Problem, most: int) -> Finding:
    """Up to so many peaks, whatever the problem's own count and bounds are."""
    model = as_peaks(problem)
    whole = spectrum = spectrum_of(problem.data, model.sign)
    resists_outliers = problem.spec.loss.resists_outliers
    if resists_outliers:
        spectrum = whole.without_outliers(whole.running_median())
    search = Search(Fitter(spectrum, model.shape, problem.control.deadline, _NO_WINDOWS), most)
    trial = search.significant(search.first_trial(model.background_terms))
    for _ in range(_CLEANINGS if resists_outliers else 0):
        search.fitter = search.fitter._replace(
            spectrum=whole.without_outliers(search.fitter.curve(trial))
        )
        trial = search.significant(trial)
    return Finding(search, trial)


def start_for(problem: Problem, finding: Finding | None = None) -> Floats:
    """With a start for every centre and width, there is no search."""
    model, bounds = as_peaks(problem), problem.bounds()
    given = rule_values(problem.spec, model, "start", math.nan)
    is_missing = np.isnan(given)
    if not is_missing[model.formula.nonlinear].any():
        return given
    room = max(room_for(model.count, most_peaks(problem)), model.count)
    search, trial = finding or find(problem, room)
    search.most = room
    spectrum = search.fitter.spectrum
    places = _places(problem, spectrum, given)
    if places.slots:
        trial = _placed(search, trial, places, model.count)
    else:
        trial = search.with_count(trial, model.count)
    if len(trial.background) != model.background_terms:
        trial = search.fitter.fit([trial.with_terms(model.background_terms)], 0)
    params = _in_callers_units(model, spectrum, trial)
    model.peaks_in(params)[:] = _dealt(model.peaks_in(params), places.slots)
    return np.where(is_missing, params, given).clip(*bounds)


class _Places(NamedTuple):
    """What the caller says of some centres, in a spectrum's units."""

    #: The indexes of those peaks.
    slots: list[int]
    #: [low, high] of each: its bounds, or twice its start.
    windows: Floats


def _places(problem: Problem, spectrum: Spectrum, given: Floats) -> _Places:
    model = as_peaks(problem)
    starts = model.peaks_in(given)[:, CENTRE]
    bounds = np.array([model.peaks_in(own)[:, CENTRE] for own in problem.bounds()])
    windows = (np.where(np.isnan(starts), bounds, starts) - spectrum.middle) / spectrum.half_span
    slots = np.flatnonzero((windows[0] > -1) | (windows[1] < 1))
    return _Places(slots.tolist(), windows[:, slots])


def _placed(search: Search, free: Trial, places: _Places, count: int) -> Trial:
    """So many peaks, of which the first lie in the caller's places.

    Each place takes a peak that was found there, or else a new one.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    fitter, (low, high) = search.fitter, places.windows[:, :, None]
    centres, widths = free.peaks[:, CENTRE], fitter.shape.fwhm(free.peaks)
    misses = np.abs(centres - centres.clip(low, high)) / widths
    # Within a window, the larger peaks come first.
    areas = free.peaks[:, HEIGHT] * widths
    slots, taken = linear_sum_assignment(misses.clip(0, 1) - 1e-3 * areas / (areas.max() or 1.0))
    is_near = misses[slots, taken] < 1
    slots, taken = slots[is_near], taken[is_near]

    middles = places.windows.clip(-1, 1).mean(axis=0)
    usual_widths = np.full(len(middles), np.median(widths))
    peaks = fitter.shape.typical_peaks(np.zeros(len(middles)), middles, usual_widths)
    peaks[slots] = free.peaks[taken]
    start = Trial(peaks, free.background).adding(free.without(taken.tolist()).peaks)
    search.fitter = fitter._replace(windows=places.windows)
    return search.with_count(search.followed(search.fitter.fit([start], 0)), count)


def _dealt(peaks: Floats, slots: list[int]) -> Floats:
    """The first peaks in these slots, and the others in the rest by order of centre."""
    dealt, others = np.empty_like(peaks), peaks[len(slots) :]
    dealt[slots] = peaks[: len(slots)]
    is_open = np.ones(len(peaks), bool)
    is_open[slots] = False
    dealt[is_open] = others[others[:, CENTRE].argsort(kind="stable")]
    return dealt


def _in_callers_units(model: PeakModel, spectrum: Spectrum, trial: Trial) -> Floats:
    params = trial.params
    peaks, terms = model.peaks_in(params), len(trial.background)
    peaks[:, HEIGHT] *= spectrum.y_unit
    peaks[:, CENTRE] = spectrum.middle + spectrum.half_span * peaks[:, CENTRE]
    peaks[:, model.shape.width_columns] *= spectrum.half_span
    # By Horner's rule, on polynomials in the caller's x.
    scaled_x = np.array([model.x_origin - spectrum.middle, 1.0]) / spectrum.half_span
    powers = np.zeros(terms)
    for coefficient in trial.background[::-1]:
        powers = np.convolve(powers, scaled_x)[:terms]
        powers[0] += coefficient * spectrum.y_unit
    params[peaks.size :] = powers
    return params

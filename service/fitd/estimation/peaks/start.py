"""From a problem to params near its minimum: the search, and what the caller knows of the peaks."""

import math
from typing import NamedTuple

import numpy as np

from fitd.estimation.peaks.finding import FoundPeaks, find, room_for
from fitd.estimation.peaks.search import PeakSearch
from fitd.estimation.peaks.spectrum import Spectrum
from fitd.estimation.peaks.trials import PeakFit
from fitd.models.peaks.model import PeakModel, as_peaks
from fitd.models.peaks.shapes import CENTRE, HEIGHT
from fitd.problem.constraints import rule_values
from fitd.problem.definition import Problem
from fitd.runtime.arrays import Floats

#: On a background that is too plain, a peak may grow to this many times the width that it was found
#: to have, and move by this share of that width.
_WIDENING, _DRIFT = 1.5, 0.5
#: Among peaks that lie equally near a place, the larger is taken. This is the weight of size.
_SIZE_WEIGHT = 1e-3


def started(problem: Problem, finding: FoundPeaks | None = None) -> Problem:
    """The problem with a start in its model. Given every centre and width, there is no search, and
    the start is NaN for the heights and terms that the caller has left out."""
    model = as_peaks(problem.model)
    given = rule_values(problem.spec, model, "start", math.nan)
    is_missing = np.isnan(given)
    if not is_missing[model.formula.nonlinear].any():
        return problem._replace(model=model._replace(start=given))

    search, trial = finding or find(problem, room_for(problem))
    search.most, spectrum = room_for(problem), search.fitter.spectrum
    places = _places(problem, spectrum, given)
    if places.slots:
        trial = _placed(search, trial, places, model.count)
    else:
        trial = search.with_count(trial, model.count)
    is_too_plain = len(trial.background) > model.background_terms
    if is_too_plain:
        trial = search.fitter.fit([trial.with_terms(model.background_terms)], 0)
    params = _in_callers_units(model, spectrum, trial)
    model.peaks_in(params)[:] = _dealt(model.peaks_in(params), places.slots)
    model = model._replace(start=np.where(is_missing, params, given).clip(*problem.bounds()))
    return _confined(problem, model) if is_too_plain else problem._replace(model=model)


def _confined(problem: Problem, model: PeakModel) -> Problem:
    """With each peak bounded near its start. Least squares would otherwise give up the least of
    them, to make up what the background lacks."""
    assert model.start is not None
    (lower, upper), peaks = problem.bounds(), model.peaks_in(model.start)
    widths, columns = model.shape.fwhm(peaks), model.shape.width_columns
    lows, highs = model.peaks_in(lower), model.peaks_in(upper)
    lows[:, CENTRE] = np.maximum(lows[:, CENTRE], peaks[:, CENTRE] - _DRIFT * widths)
    highs[:, CENTRE] = np.minimum(highs[:, CENTRE], peaks[:, CENTRE] + _DRIFT * widths)
    highs[:, columns] = np.minimum(highs[:, columns], _WIDENING * widths[:, None])
    assert problem.constraints is not None
    constraints = problem.constraints._replace(lower=lower, upper=upper)
    return problem._replace(model=model, constraints=constraints)


class _Places(NamedTuple):
    """What the caller says of some centres, in a spectrum's units."""

    #: The indexes of those peaks.
    slots: list[int]
    #: [low, high] of each: its bounds, or twice its start.
    windows: Floats


def _places(problem: Problem, spectrum: Spectrum, given: Floats) -> _Places:
    model = as_peaks(problem.model)
    starts = model.peaks_in(given)[:, CENTRE]
    bounds = np.array([model.peaks_in(own)[:, CENTRE] for own in problem.bounds()])
    windows = (np.where(np.isnan(starts), bounds, starts) - spectrum.middle) / spectrum.half_span
    slots = np.flatnonzero((windows[0] > -1) | (windows[1] < 1))
    return _Places(slots.tolist(), windows[:, slots])


def _placed(search: PeakSearch, free: PeakFit, places: _Places, count: int) -> PeakFit:
    """So many peaks, of which the first lie in the caller's places.

    Each place takes a peak that was found there, or else a new one.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    fitter, (low, high) = search.fitter, places.windows[:, :, None]
    centres, widths = free.peaks[:, CENTRE], fitter.shape.fwhm(free.peaks)
    misses = np.abs(centres - centres.clip(low, high)) / widths
    areas = free.peaks[:, HEIGHT] * widths
    slots, taken = linear_sum_assignment(
        misses.clip(0, 1) - _SIZE_WEIGHT * areas / (areas.max() or 1.0)
    )
    is_near = misses[slots, taken] < 1
    slots, taken = slots[is_near], taken[is_near]

    middles = places.windows.clip(-1, 1).mean(axis=0)
    usual_widths = np.full(len(middles), np.median(widths))
    peaks = fitter.shape.typical_peaks(np.zeros(len(middles)), middles, usual_widths)
    peaks[slots] = free.peaks[taken]
    start = PeakFit(peaks, free.background).adding(free.without(taken.tolist()).peaks)
    search.use(fitter._replace(windows=places.windows))
    return search.with_count(search.followed(search.fitter.fit([start], 0)), count)


def _dealt(peaks: Floats, slots: list[int]) -> Floats:
    """The first peaks in these slots, and the others in the rest by order of centre."""
    dealt, others = np.empty_like(peaks), peaks[len(slots) :]
    dealt[slots] = peaks[: len(slots)]
    is_open = np.ones(len(peaks), bool)
    is_open[slots] = False
    dealt[is_open] = others[others[:, CENTRE].argsort(kind="stable")]
    return dealt


def _in_callers_units(model: PeakModel, spectrum: Spectrum, trial: PeakFit) -> Floats:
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

"""The starts from which a trial may do well with one more peak, one fewer, or the same."""

from typing import NamedTuple

import numpy as np

from fitd.estimation.curves.pursuit import SPLIT_SHIFT, SPLIT_WIDTH
from fitd.estimation.peaks.bumps import Bumps, Contrasts
from fitd.estimation.peaks.trials import Fitter, PeakFit, Tangent
from fitd.formula.program import evaluate
from fitd.models.peaks.shapes import CENTRE, FWHM_IN_SIGMAS, HEIGHT, Shape, spectrum_formula
from fitd.runtime.arrays import TINY, Floats

#: Where a peak may hide another: its distance from the centre and its width, in the peak's widths.
#: The first two together stand for an even split.
_HIDING_PLACES = np.array([(-0.35, 0.7), (0.35, 0.7), (-0.9, 0.8), (0.9, 0.8), (0, 0.4), (0, 2)])
#: A hidden peak starts with this share of the height of the one that hid it.
_HIDDEN_SHARE = 0.25
#: How many of the residuals' bumps are candidates.
_BUMPS = 5
#: The values of candidates that are held at once: a megabyte, which stays in the cache.
_MOST_CELLS = 2**17


class Addition(NamedTuple):
    """A new peak: a bump of the residuals, or one that another peak hides."""

    #: The fall in cost that the tangent predicts.
    gain: float
    peak: Floats
    #: The index of the peak that hides it, if one does.
    host: int | None


def additions(fitter: Fitter, trial: PeakFit, tangent: Tangent) -> list[Addition]:
    """The residuals' likeliest bumps, and the likeliest that each peak hides. Best first."""
    shape, x, places = fitter.shape, fitter.spectrum.x, len(_HIDING_PLACES)
    bumps = Contrasts(fitter.spectrum, tangent.residuals).likeliest(_BUMPS)
    gains = tangent.gains(_curves(shape.stand_in, x, bumps))
    found = [Addition(*own, None) for own in zip(gains, shape.typical_peaks(*bumps), strict=True)]
    hosts_at_a_time = max(_MOST_CELLS // (places * len(x)), 1)
    for first in range(0, trial.count, hosts_at_a_time):
        hidden = _hidden_by(shape, trial.peaks[first : first + hosts_at_a_time])
        curves = _curves(shape.stand_in, x, hidden)
        gains = tangent.gains(curves).reshape(-1, places)
        even_splits = tangent.gains(curves[0::places] + curves[1::places])
        gains[:, 0] = np.maximum(gains[:, 0], even_splits)
        peaks = shape.typical_peaks(*hidden).reshape(len(gains), places, -1)
        for k, place in enumerate(gains.argmax(axis=1).tolist()):
            found.append(Addition(gains[k, place], peaks[k, place], first + k))
    return sorted(found, key=lambda own: -own.gain)


def _hidden_by(shape: Shape, hosts: Floats) -> Bumps:
    """A bump in each hiding place of each of these peaks."""
    widths, (distances, shares) = shape.fwhm(hosts)[:, None], _HIDING_PLACES.T
    return Bumps(
        hosts[:, HEIGHT].repeat(len(shares)) * _HIDDEN_SHARE,
        (hosts[:, CENTRE, None] + widths * distances).ravel(),
        (widths * shares).ravel(),
    )


def _curves(shape: Shape, x: Floats, bumps: Bumps) -> Floats:
    """A typical peak of height 1 in the place of each bump. Shape: (bumps, rows)."""
    offsets = x - bumps.centres[:, None]
    offsets *= 1 / (bumps.widths[:, None] + TINY)
    program, unit = spectrum_formula(shape, 1, 0).program, np.array([1.0, 0.0, *shape.typical])
    return evaluate(program, offsets.reshape(-1, 1), unit, False).reshape(offsets.shape)


def starts_with(shape: Shape, trial: PeakFit, addition: Addition) -> list[PeakFit]:
    """With the new peak; and where another hides it, also with that one split in two."""
    added = trial.adding(addition.peak[None])
    if addition.host is None:
        return [added]
    added.peaks[addition.host, HEIGHT] *= 1 - _HIDDEN_SHARE
    return [added, _split(shape, trial, addition.host)]


def starts_without(shape: Shape, trial: PeakFit, index: int) -> list[PeakFit]:
    """Without one peak; and with its area given to the peak that overlaps it most."""
    partner = _partner(shape, trial, index)
    if partner is None:
        return [trial.without(index)]
    return [trial.without(index), _merged(shape, trial, partner, index).without(index)]


def starts_dealt_anew(shape: Shape, trial: PeakFit, index: int) -> list[PeakFit]:
    """For a peak that overlaps another, other ways to share their sum out: evenly, and mirrored.
    The smaller of two may have settled on the wrong side of the larger, or on top of it."""
    partner = _partner(shape, trial, index)
    if partner is None:
        return []
    merged = _merged(shape, trial, partner, index)
    mirrored, pair = trial.peaks.copy(), [index, partner]
    mirrored[pair, CENTRE] = 2 * merged.peaks[partner, CENTRE] - mirrored[pair, CENTRE]
    return [_split(shape, merged, partner).without(index), PeakFit(mirrored, trial.background)]


def _split(shape: Shape, trial: PeakFit, index: int) -> PeakFit:
    """With one peak as two halves, of which the second comes last."""
    split, halves = trial.adding(trial.peaks[index, None]), [index, -1]
    # The shift is in half-widths at half height, which are near a Gaussian's deviations.
    shift = SPLIT_SHIFT * shape.fwhm(split.peaks[halves]) / 2
    split.peaks[halves, CENTRE] += shift * [-1, 1]
    split.peaks[halves, shape.width_columns] *= SPLIT_WIDTH
    return split


def _partner(shape: Shape, trial: PeakFit, index: int) -> int | None:
    """The peak that overlaps this one most, if any does."""
    widths, centres = shape.fwhm(trial.peaks), trial.peaks[:, CENTRE]
    distances = np.abs(centres - centres[index]) / (widths + widths[index])
    distances[index] = np.inf
    return int(distances.argmin()) if distances.min() <= 1 else None


def _merged(shape: Shape, trial: PeakFit, heir: int, other: int) -> PeakFit:
    """With one peak given the area, the centroid and the spread of itself and another together."""
    peaks, pair = trial.peaks.copy(), trial.peaks[[heir, other]]
    widths = shape.fwhm(pair)
    areas = pair[:, HEIGHT] * widths + TINY
    shares = areas / areas.sum()
    centre = shares @ pair[:, CENTRE]
    # The squared widths mix as the variances of Gaussians do.
    width = np.sqrt(shares @ (widths**2 + (FWHM_IN_SIGMAS * (pair[:, CENTRE] - centre)) ** 2))
    peaks[heir, HEIGHT], peaks[heir, CENTRE] = areas.sum() / width, centre
    peaks[heir, shape.width_columns] *= width / widths[0]
    return PeakFit(peaks, trial.background)

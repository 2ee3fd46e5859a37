"""The search for the peaks that a spectrum shows, or for the best so many.

Peaks are added one at a time where the residuals still show one, and each that the others can
stand in for is taken out. The tangent of the present fit ranks those moves, so that few need a
refit, and a fit that has left only noise needs none.

The counts trade time against the share of minima found, which `benchmarks/studies/peaks.py`
measures.
"""

import math

import numpy as np

from fitd.estimation.peaks.moves import additions, starts_dealt_anew, starts_with, starts_without
from fitd.estimation.peaks.significance import Noise, are_correlated, score_if_correlated, threshold
from fitd.estimation.peaks.trials import SPAN, Fitter, PeakFit, Tangent
from fitd.formula.names import MAX_PARAMETERS
from fitd.models.peaks.shapes import CENTRE
from fitd.runtime.arrays import Floats

#: Steps from each start that is tried, and from the one that is followed.
_TRIAL_STEPS, _FOLLOWED_STEPS = 6, 40
#: Overlapping peaks lie in a long, flat valley, so it takes this many steps to compare such starts.
_UNTANGLING_STEPS = 15
#: An addition is tried if the tangent promises this share of a significant gain, and a peak is
#: tried without if it promises to lose less than this many times as much.
_PROMISING, _DOUBTFUL = 0.55, 2.0
#: A peak that is worth this many significant gains is so plain that no rival is tried.
_PLAIN = 10.0
#: How many moves are tried at a time: where any will do, and where only the best will.
_TRIED, _TRIED_FOR_BEST = 3, 8
#: A change in cost of fewer variances than this is the same minimum, reached more exactly.
_SAME_MINIMUM = 0.1
#: Bounds the changes that a search makes, for each peak that it may have.
_CHANGES_PER_PEAK = 3
#: A peak wider than the first share of the span may be standing in for the background, and one
#: wider than the second probably is. This many further terms of the polynomial settle it.
_BROAD, _VERY_BROAD, _FURTHER_TERMS = 0.2, 0.5, 3


class PeakSearch:
    """For up to `most` peaks, on a background that the caller wants to have so many `terms`."""

    def __init__(self, fitter: Fitter, terms: int, most: int) -> None:
        self.terms, self.most = terms, most
        #: The most peaks that it has held, or would have.
        self.most_wanted = 0
        self.use(fitter)

    def use(self, fitter: Fitter) -> None:
        """Go on with other rows, weights or bounds, or another shape."""
        self.fitter = fitter
        #: The lowest cost that it has seen with each count.
        self.costs: dict[int, float] = {}
        #: By a trial's cost, its count and the index of one of its peaks, the fit without that. The
        #: cost alone would not do, since a peak of no height leaves it as it is.
        self._removals: dict[tuple[float, int, int], PeakFit] = {}
        self._tangent: tuple[PeakFit, Tangent] | None = None

    def significant(self, start: PeakFit) -> PeakFit:
        """The significant peaks, and at least one. The background may have gained terms."""
        self.most_wanted = max(self.most_wanted, start.count)
        trial = self._grown(self._pruned(self.followed(start)))
        if plainer := self._with_background_for_peaks(trial):
            trial = self._grown(plainer)
        trial = self._without_correlated_noise(self._pruned(trial, is_complete=True))
        # A slow shape's stand-in has been untangled already.
        if self.fitter.shape.quicker or (untangled := self._untangled(trial)) is trial:
            return trial
        return self._without_correlated_noise(
            self._pruned(self._grown(untangled), is_complete=True)
        )

    def with_count(self, trial: PeakFit, count: int) -> PeakFit:
        """The best so many peaks, from a trial of the significant ones."""
        if trial.count == count:
            return trial
        if trial.count < count and len(trial.background) > self.terms:
            # What was taken for background may be the peak that the caller has counted.
            trial = self.followed(trial.with_terms(self.terms))
        while trial.count > count:
            trial = self._one_fewer(trial)
        while trial.count < count:
            trial = self._one_more(trial, _TRIED_FOR_BEST)
        return self._untangled(self._rearranged(trial))

    def _untangled(self, trial: PeakFit) -> PeakFit:
        """With overlapping peaks that can nearly stand in for each other dealt out anew."""
        spectrum, shape, placed = self.fitter.spectrum, self.fitter.shape, self.fitter.placed
        for _ in range(trial.count):
            losses = self._tangent_at(trial).losses()
            least_gain = threshold(len(spectrum.x)) * trial.variance(spectrum)
            tangled = [
                k for k in losses.argsort() if k >= placed and losses[k] < _PLAIN * least_gain
            ]
            starts = [
                own for k in tangled[:_TRIED_FOR_BEST] for own in starts_dealt_anew(shape, trial, k)
            ]
            if not starts or self.fitter.deadline.expired():
                break
            other = self.followed(self.fitter.fit(starts, _UNTANGLING_STEPS))
            if not self._is_better(other, than=trial):
                break
            trial = other
        return trial

    def _rearranged(self, trial: PeakFit) -> PeakFit:
        """With one peak at a time moved, for as long as that helps."""
        for _ in range(_CHANGES_PER_PEAK * trial.count):
            if self.fitter.deadline.expired() or not (moved := self._one_moved(trial)):
                break
            trial = moved
        return trial

    def followed(self, start: PeakFit) -> PeakFit:
        trial = self.fitter.fit([start], _FOLLOWED_STEPS)
        self.costs[trial.count] = min(self.costs.get(trial.count, math.inf), trial.cost)
        return trial

    def _tried(self, starts: list[PeakFit]) -> PeakFit:
        return self.followed(self.fitter.fit(starts, _TRIAL_STEPS) if starts[1:] else starts[0])

    def _tangent_at(self, trial: PeakFit) -> Tangent:
        if self._tangent is None or self._tangent[0] is not trial:
            self._tangent = trial, Tangent(self.fitter, trial)
        return self._tangent[1]

    def _noise(self, trial: PeakFit, is_complete: bool = False) -> Noise:
        residuals = self._tangent_at(trial).weighted_residuals
        return Noise(self.fitter.spectrum, trial, residuals, is_complete)

    def _least_gains(self, noise: Noise, peaks: Floats) -> Floats:
        return noise.least_gains(peaks[:, CENTRE], self.fitter.shape.fwhm(peaks))

    def _is_better(self, trial: PeakFit, than: PeakFit) -> bool:
        return trial.cost < than.cost - _SAME_MINIMUM * than.variance(self.fitter.spectrum)

    def _has_room(self, trial: PeakFit) -> bool:
        size = trial.params.size + trial.peaks.shape[1]
        return trial.count < self.most and size <= MAX_PARAMETERS

    def _grown(self, trial: PeakFit) -> PeakFit:
        """With peaks added for as long as they are significant."""
        for _ in range(_CHANGES_PER_PEAK * self.most):
            self.most_wanted = max(self.most_wanted, trial.count + 1)
            if self.fitter.deadline.expired() or not self._has_room(trial):
                break
            if not (starts := self._promising_starts(trial)):
                break
            larger = self._pruned(self._tried(starts))
            if not self._is_better(larger, than=trial):
                break
            trial = larger
        return trial

    def _promising_starts(self, trial: PeakFit) -> list[PeakFit]:
        """With one more peak, wherever the tangent shows that one may be significant."""
        found = additions(self.fitter, trial, self._tangent_at(trial))
        least_gains = self._least_gains(self._noise(trial), np.array([own.peak for own in found]))
        promises = np.array([own.gain for own in found]) / least_gains
        best = np.argsort(-promises)[: 1 if promises.max() > _PLAIN else _TRIED]
        chosen = [found[k] for k in best if promises[k] > _PROMISING]
        return [start for own in chosen for start in starts_with(self.fitter.shape, trial, own)]

    def _pruned(self, trial: PeakFit, is_complete: bool = False) -> PeakFit:
        """Without the peaks that are not significant."""
        # Measured once, or each peak that is taken out would make the next look like noise.
        noise, placed = self._noise(trial, is_complete), self.fitter.placed
        while trial.count > max(placed, 1) and not self.fitter.deadline.expired():
            least_gains = self._least_gains(noise, trial.peaks)
            shares = self._tangent_at(trial).losses() / least_gains
            doubtful = [k for k in shares.argsort() if k >= placed and shares[k] < _DOUBTFUL]
            rivals = (self._without(trial, k, least_gains[k]) for k in doubtful[:_TRIED])
            if not (smaller := next(filter(None, rivals), None)):
                break
            trial = smaller
        return trial

    def _without(self, trial: PeakFit, index: int, least_gain: float) -> PeakFit | None:
        """The fit without one peak, if that loses less than this."""
        key = trial.cost, trial.count, index
        if key not in self._removals:
            starts = starts_without(self.fitter.shape, trial, index)
            smaller = self.fitter.fit(starts, _TRIAL_STEPS)
            is_near = smaller.cost < trial.cost + _DOUBTFUL * least_gain
            self._removals[key] = self.followed(smaller) if is_near else smaller
        smaller = self._removals[key]
        return smaller if smaller.cost < trial.cost + least_gain else None

    def _without_correlated_noise(self, trial: PeakFit) -> PeakFit:
        """If the residuals are correlated: the best of ever fewer peaks, allowing for that."""
        if not are_correlated(self._tangent_at(trial).weighted_residuals):
            return trial
        spectrum, best, lowest = self.fitter.spectrum, trial, math.inf
        while not self.fitter.deadline.expired():
            score = score_if_correlated(spectrum, trial, self._tangent_at(trial).weighted_residuals)
            if score < lowest:
                best, lowest = trial, score
            if trial.count == 1 or score > lowest + _PLAIN * threshold(len(spectrum.x)):
                break
            trial = self._one_fewer(trial, 1)
        return best

    def _one_more(self, trial: PeakFit, tried: int) -> PeakFit:
        """The best of so many additions, significant or not."""
        best = additions(self.fitter, trial, self._tangent_at(trial))[:tried]
        shape = self.fitter.shape
        return self._tried([start for own in best for start in starts_with(shape, trial, own)])

    def _one_fewer(self, trial: PeakFit, tried: int = _TRIED) -> PeakFit:
        """Without the peak that is missed least, of so many that are tried."""
        order = [k for k in self._tangent_at(trial).losses().argsort() if k >= self.fitter.placed]
        shape = self.fitter.shape
        return self._tried([own for k in order[:tried] for own in starts_without(shape, trial, k)])

    def _one_moved(self, trial: PeakFit) -> PeakFit | None:
        """A better trial of the same count, by way of one more peak or one fewer."""
        if self._has_room(trial):
            moved = self._one_fewer(self._one_more(trial, _TRIED))
            if self._is_better(moved, than=trial):
                return moved
        if trial.count <= max(self.fitter.placed, 1):
            return None
        moved = self._one_more(self._one_fewer(trial), _TRIED_FOR_BEST)
        return moved if self._is_better(moved, than=trial) else None

    def _with_background_for_peaks(self, trial: PeakFit) -> PeakFit | None:
        """With further terms of the background in place of peaks that only stood in for them.

        A polynomial can pass for a broad peak too. So a peak that the data hold whole gives way
        only to one that fits better.
        """
        widths = self.fitter.shape.fwhm(trial.peaks)
        is_cut_off = np.abs(trial.peaks[:, CENTRE]) + widths / 2 > 1
        terms = max(self.terms, 2) + _FURTHER_TERMS
        has_room = trial.peaks.size + terms <= min(len(self.fitter.spectrum.x) // 2, MAX_PARAMETERS)
        if not (has_room and len(trial.background) < terms and trial.count > 1):
            return None
        if not (is_cut_off | (widths > _BROAD * SPAN)).any():
            return None
        plainer = self._pruned(self.followed(trial.with_terms(terms)), is_complete=True)
        is_doubtful = (is_cut_off | (widths > _VERY_BROAD * SPAN)).any()
        if plainer.count < trial.count and (is_doubtful or plainer.cost < trial.cost):
            return plainer
        return None

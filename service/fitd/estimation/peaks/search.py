"""The search for the peaks that a spectrum shows, or for the best so many.

All the clear bumps become peaks at once, and then those of the residuals. After that, peaks are
added one at a time where the residuals still show one, and each that the others can stand in for is
taken out. A peak is *significant* if it lowers Σ w r² by more than noise would, anywhere in a
spectrum of this length.

The counts trade time against the share of minima found, which `benchmarks/studies/peaks.py`
measures.
"""

import math

import numpy as np

from fitd.estimation.peaks.bumps import Contrasts
from fitd.estimation.peaks.moves import additions, starts_with, starts_without
from fitd.estimation.peaks.trials import SPAN, Fitter, Tangent, Trial
from fitd.models.peaks.shapes import CENTRE
from fitd.runtime.arrays import Floats

#: A significant peak gains 2 log(rows) variances, which is about what the best of so many places
#: gains from noise, and this many more. Noise then passes about one time in a thousand.
_MARGIN = 12.0
#: A bump of this many standard errors becomes a peak with no trial of its own.
_CLEAR_ERRORS = 6.0
#: Steps from each start that is tried, and from the one that is followed.
_TRIAL_STEPS, _FOLLOWED_STEPS = 8, 60
#: An addition is tried if the tangent promises this share of a significant gain, and a peak is
#: tried without if it promises to lose less than this many times as much.
_PROMISING, _DOUBTFUL = 0.55, 2.0
#: How many additions are tried at a time: where any will do, and where only the best will.
_TRIED, _TRIED_FOR_BEST = 3, 8
#: A change in cost of fewer variances than this is the same minimum, reached more exactly.
_SAME_MINIMUM = 0.1
#: Bounds the changes that a search makes, for each peak that it may have.
_CHANGES_PER_PEAK = 3
#: The noise near a peak is measured on at least so many rows to either side, and counts if its
#: variance is this many times the whole spectrum's, as on so few rows it seldom is by chance.
_NEARBY_ROWS, _LOUDER = 15, 1.5
#: Neighbouring residuals count as correlated beyond this many standard errors, and as no more than
#: this: what is left is then a wrong shape rather than noise.
_CORRELATION_ERRORS, _MOST_CORRELATION = 3.0, 0.9
#: A peak wider than this share of the span, or near an end, may be standing in for the background.
#: It is, if this many further terms of the polynomial do as well.
_BROAD, _FURTHER_TERMS = 0.2, 3


class Search:
    """On one spectrum. It keeps the lowest cost that it has seen with each count."""

    def __init__(self, fitter: Fitter, most: int) -> None:
        self.fitter, self.most, self.rows = fitter, most, len(fitter.spectrum.x)
        self.costs: dict[int, float] = {}
        #: Whether `most` has held it back, or would have at a lower value: the most that it wanted.
        self.most_wanted = 0
        self._noise = fitter.spectrum.noise_variance()
        self._threshold = 2 * math.log(self.rows) + _MARGIN
        self._tangent: tuple[Trial, Tangent] | None = None

    def first_trial(self, terms: int) -> Trial:
        """The spectrum's clear bumps, or else its likeliest, on a background of so many terms."""
        spectrum, shape = self.fitter.spectrum, self.fitter.shape
        contrasts = Contrasts(spectrum, spectrum.y)
        peaks = shape.typical_peaks(*contrasts.clear(self._noise**0.5, _CLEAR_ERRORS, self.most))
        if not len(peaks):
            peaks = shape.typical_peaks(*contrasts.likeliest(1))
        if not len(peaks):
            peaks = shape.typical_peaks(np.zeros(1), np.zeros(1), np.array([_BROAD * SPAN]))
        self.most_wanted = max(self.most_wanted, len(peaks))
        return self.fitter.fit([Trial(peaks, np.zeros(terms))], 0)

    def significant(self, start: Trial) -> Trial:
        """The significant peaks, and at least one. The background may have gained terms."""
        trial = self._grown(self._pruned(self.followed(start)))
        if plainer := self._with_background_for_peaks(trial):
            trial = self._grown(self._pruned(plainer))
        return self._pruned(trial, is_final=True)

    def with_count(self, trial: Trial, count: int) -> Trial:
        """The best so many peaks, from a trial of the significant ones."""
        if trial.count == count:
            return trial
        while trial.count > count:
            trial = self._one_fewer(trial)
        while trial.count < count:
            trial = self._one_more(trial, 0.0, _TRIED_FOR_BEST) or trial
        for _ in range(_CHANGES_PER_PEAK * count):
            if self.fitter.deadline.expired() or not (moved := self._one_moved(trial)):
                break
            trial = moved
        return trial

    def followed(self, start: Trial) -> Trial:
        trial = self.fitter.fit([start], _FOLLOWED_STEPS)
        self.costs[trial.count] = min(self.costs.get(trial.count, math.inf), trial.cost)
        return trial

    def _tried(self, starts: list[Trial]) -> Trial:
        return self.followed(self.fitter.fit(starts, _TRIAL_STEPS) if starts[1:] else starts[0])

    def _tangent_at(self, trial: Trial) -> Tangent:
        if self._tangent is None or self._tangent[0] is not trial:
            self._tangent = trial, Tangent(self.fitter, trial)
        return self._tangent[1]

    def _variance(self, trial: Trial) -> float:
        """Of a reading of weight 1, if the trial has left only noise."""
        freedom = max(self.rows - trial.peaks.size - len(trial.background), 1)
        return max(trial.cost / freedom, self.fitter.spectrum.least_variance)

    def _least_gains(self, trial: Trial, peaks: Floats, is_final: bool = False) -> Floats:
        """What makes each of these peaks significant, by the noise that a trial leaves.

        Until the end, the residuals may hold other peaks, so the noise is judged by differences
        too. At the end it may be louder near a peak, as in counts, or correlated from row to row.
        """
        variance = self._variance(trial)
        if not is_final:
            return np.full(len(peaks), self._threshold * min(variance, _LOUDER * self._noise))
        residuals, x = self._tangent_at(trial).weighted_residuals, self.fitter.spectrum.x
        centres, widths = peaks[:, CENTRE], self.fitter.shape.fwhm(peaks)
        firsts = np.minimum(
            x.searchsorted(centres - widths), x.searchsorted(centres) - _NEARBY_ROWS
        )
        ends = np.maximum(x.searchsorted(centres + widths), x.searchsorted(centres) + _NEARBY_ROWS)
        firsts, ends = firsts.clip(0), ends.clip(None, self.rows)
        totals = np.append(0.0, (residuals**2).cumsum())
        nearby = (totals[ends] - totals[firsts]) / (ends - firsts)
        variances = np.where(nearby > _LOUDER * variance, nearby, variance)
        correlation = min(residuals[1:] @ residuals[:-1] / totals[-1], _MOST_CORRELATION)
        if correlation > _CORRELATION_ERRORS / math.sqrt(self.rows):
            variances *= (1 + correlation) / (1 - correlation)
        return self._threshold * variances

    def _grown(self, trial: Trial) -> Trial:
        """With peaks added for as long as they are significant."""
        for _ in range(_CHANGES_PER_PEAK * self.most):
            if self.fitter.deadline.expired():
                break
            self.most_wanted = max(self.most_wanted, trial.count + 1)
            if trial.count >= self.most or not (larger := self._larger(trial)):
                break
            larger = self._pruned(larger)
            if larger.cost > trial.cost - _SAME_MINIMUM * self._variance(trial):
                break
            trial = larger
        return trial

    def _larger(self, trial: Trial) -> Trial | None:
        """With the clear bumps of its residuals as peaks, or else with one more that may be."""
        fitter, (least_gain,) = self.fitter, self._least_gains(trial, trial.peaks[:1])
        contrasts = Contrasts(fitter.spectrum, self._tangent_at(trial).residuals)
        # What a missing peak leaves around itself must not pass for further peaks.
        bumps = contrasts.clear(
            self._variance(trial) ** 0.5, _CLEAR_ERRORS, self.most - trial.count
        )
        if len(bumps.heights) > 1:
            self.most_wanted = max(self.most_wanted, trial.count + len(bumps.heights))
            larger = self.followed(trial.adding(fitter.shape.typical_peaks(*bumps)))
        else:
            larger = self._one_more(trial, _PROMISING * least_gain, _TRIED, contrasts) or trial
        (least_gain,) = self._least_gains(larger, larger.peaks[:1])
        return larger if larger.cost < trial.cost - _PROMISING * least_gain else None

    def _one_more(
        self, trial: Trial, least_gain: float, tried: int, contrasts: Contrasts | None = None
    ) -> Trial | None:
        """The best of so many additions, among those that promise this gain."""
        fitter, tangent = self.fitter, self._tangent_at(trial)
        contrasts = contrasts or Contrasts(fitter.spectrum, tangent.residuals)
        promising = additions(fitter, trial, tangent, contrasts)[:tried]
        starts = [
            start
            for addition in promising
            if not addition.gain < least_gain
            for start in starts_with(fitter.shape, trial, addition)
        ]
        return self._tried(starts) if starts else None

    def _pruned(self, trial: Trial, is_final: bool = False) -> Trial:
        """Without the peaks that are not significant."""
        placed = self.fitter.placed
        while trial.count > max(placed, 1) and not self.fitter.deadline.expired():
            least_gains = self._least_gains(trial, trial.peaks, is_final)
            shares = self._tangent_at(trial).losses() / least_gains
            doubtful = [
                k for k in shares.argsort().tolist() if k >= placed and shares[k] < _DOUBTFUL
            ]
            for index in doubtful[:_TRIED]:
                smaller = self._tried(starts_without(self.fitter.shape, trial, index))
                if smaller.cost < trial.cost + least_gains[index]:
                    trial = smaller
                    break
            else:
                break
        return trial

    def _one_fewer(self, trial: Trial) -> Trial:
        """Without the peak that is missed least."""
        order = [k for k in self._tangent_at(trial).losses().argsort() if k >= self.fitter.placed]
        shape = self.fitter.shape
        return self._tried([own for k in order[:_TRIED] for own in starts_without(shape, trial, k)])

    def _one_moved(self, trial: Trial) -> Trial | None:
        """A better trial of the same count, by way of one more peak or one fewer."""
        to_beat = trial.cost - _SAME_MINIMUM * self._variance(trial)
        if trial.count < self.most and (larger := self._one_more(trial, 0.0, _TRIED)):
            moved = self._one_fewer(larger)
            if moved.cost < to_beat:
                return moved
        if trial.count <= max(self.fitter.placed, 1):
            return None
        other = self._one_more(self._one_fewer(trial), 0.0, _TRIED_FOR_BEST)
        return other if other and other.cost < to_beat else None

    def _with_background_for_peaks(self, trial: Trial) -> Trial | None:
        """With further terms of the background in place of peaks that only stood in for them."""
        peaks, widths = trial.peaks, self.fitter.shape.fwhm(trial.peaks)
        is_suspect = (widths > _BROAD * SPAN) | (np.abs(peaks[:, CENTRE]) + widths / 2 > 1)
        is_suspect[: self.fitter.placed] = False
        terms = max(len(trial.background), 2) + _FURTHER_TERMS
        if not is_suspect.any() or trial.count < 2 or trial.peaks.size + terms >= self.rows:
            return None
        richer = self.followed(trial.with_terms(terms))
        plainer = self._pruned(richer, is_final=True)
        return plainer if plainer.count < trial.count else None

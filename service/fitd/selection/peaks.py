"""Choosing how many peaks a spectrum has."""

from dataclasses import replace

from fitd.data.observations import Observations
from fitd.estimation import methods
from fitd.estimation.noise import with_start_weights
from fitd.estimation.peaks.finding import FoundPeaks, find, most_peaks, room_for
from fitd.estimation.peaks.start import started
from fitd.models.peaks.spec import PeaksSpec
from fitd.problem.choice import Selection, Trial
from fitd.problem.definition import pose
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget
from fitd.selection import curves


def choose(spec: FitSpec, data: Observations, budget: Budget) -> Estimate:
    """The fit with the significant peaks, and with at least those that the caller's rules name.

    It is the very fit that stating the count would give.
    """
    peaks = spec.model
    assert isinstance(peaks, PeaksSpec)
    if peaks.is_settled:
        return curves.choose(spec, data, budget)

    def with_count(count: int) -> FitSpec:
        return spec._replace(model=replace(peaks, count=count))

    fewest = min(max(peaks.highest_number(spec.parameters), 1), peaks.most_peaks)
    smallest = with_start_weights(pose(with_count(fewest), data, budget))
    most = most_peaks(smallest)
    finding = find(smallest, most)
    count = max(finding.trial.count, fewest)
    selection = _selection(finding, count, data)
    if spec.chooses_strength:
        found = curves.choose(with_count(count), data, budget)
        assert found.selection is not None
        return found._replace(selection={**found.selection, "count": count})

    problem = pose(with_count(count), data, budget)
    # With a stated count the search has less room, and goes another way if it needs more.
    if min(finding.search.most_wanted, most) <= room_for(problem):
        problem = started(problem, finding)
    return methods.solve(problem)._replace(selection=selection)


def _selection(finding: FoundPeaks, count: int, data: Observations) -> Selection:
    search = finding.search
    candidates: list[Trial] = [
        {"count": tried, "score": cost / len(search.fitter.spectrum.x) * data.unit * data.unit}
        for tried, cost in sorted(search.costs.items())
    ]
    return {"count": count, "criterion": "significance", "candidates": candidates}

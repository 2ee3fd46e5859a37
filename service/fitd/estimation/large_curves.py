"""The weightings of a smooth curve on many rows, where what counts is the number of passes."""

from fitd.data.rows import HeldRows, Rows
from fitd.estimation.curves.local import CurveSteps, active_set
from fitd.estimation.curves.passes import Passes, gauss_newton_step
from fitd.estimation.curves.scoring import AT_EDGE, OUTSIDE, STIFFENED, Scores, merge_scores, score
from fitd.estimation.irls import NEAR
from fitd.estimation.noise import Held, NoiseWeighting, estimate_from
from fitd.objectives.counts import WALL, CountingNoise
from fitd.objectives.noise import NoiseModel
from fitd.problem.constraints import ActiveSet
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.solvers.solution import Solution


class LargeCurveWeighting(NoiseWeighting):
    """Levenberg–Marquardt spends a pass on judging each step, which `admits` does anyway. So near
    the end the Gauss–Newton step is taken as it is, unless one has been refused."""

    steps: CurveSteps
    ends_before_last_step = True
    #: Over the present working rows, once they are needed.
    _passes: Passes | None = None
    _was_refused = False

    def weigh(self, params: Floats, step_length: float) -> None:
        self._passes = None
        super().weigh(params, step_length)

    def improve(self, params: Floats) -> tuple[Floats, ActiveSet]:
        step, share = gauss_newton_step(self.problem, self._working_factor(), params)
        target = params + step
        if share < NEAR and not self._was_refused and self.problem.is_within_bounds(target, {}):
            return target, active_set(self.problem, target)
        return self.steps.descend(self._working_passes(), params)

    def admits(self, params: Floats, active: ActiveSet) -> bool:
        is_admitted = super().admits(params, active)
        self._was_refused |= not is_admitted
        return is_admitted

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        """The last step's pass serves again, since the working rows are those to be held."""
        passes, params = self._working_passes(), solution.params
        objective = self.value if self.noise.is_minimised else self.objective(params, active)
        held = Held(self.rows, passes.rows, *passes.measure(params), objective)
        return estimate_from(self.problem, self.noise, held, solution, active)

    def _working_factor(self) -> Floats:
        return self._working_passes().measure(self.params)[0]

    def _working_passes(self) -> Passes:
        if self._passes is None:
            self._passes = self._passes_over(self.rows.derive(self.noise.working))
        return self._passes

    def _passes_over(self, working: Rows) -> Passes:
        return Passes(self.problem, working)


class LargeCountWeighting(LargeCurveWeighting):
    """For counts, the pass that judges some params also gives the next step from them, and the
    weights to hold if they are the last. So the rows are located only for a step of
    Levenberg–Marquardt."""

    noise: CountingNoise
    #: The last two scores, each with its params and its noise model.
    _scores: tuple[tuple[Floats, NoiseModel, Scores], ...] = ()

    def check(self) -> None:
        if self._is_outside():
            super().check()

    def estimate(self, solution: Solution, active: ActiveSet) -> Estimate:
        found = self._score(self.params, self.noise)
        counts, deadline = found.counts[0], self.problem.control.deadline
        if counts[STIFFENED]:
            self.rows = super()._located(self.params)
            return NoiseWeighting.estimate(self, solution, active)
        if found.weighted:
            held: Rows = HeldRows(found.weighted, self.rows.count, deadline)
        else:  # Rows in files keep nothing between passes.
            held = self.rows.view(self.noise.held)
        self._passes = self._passes_over(held)
        return super().estimate(solution, active)._replace(may_touch_edge=bool(counts[AT_EDGE]))

    def _located(self, params: Floats) -> Rows:
        return self.problem.data.rows.view(self.noise.locate, self.problem.model, params)

    def _value(self, rows: Rows, params: Floats, active: ActiveSet) -> float:
        loss = self._score(params, self.noise).losses.item()
        return loss + self.problem.penalty_at(params, active)

    def _is_outside(self) -> bool:
        """Any margin shows that. At the start it is the last one, which a curve inside gets."""
        noise = self.noise if self._scores else self.noise.softened(WALL)
        return self._score(self.params, noise).counts.item(OUTSIDE) > 0

    def _working_factor(self) -> Floats:
        return self._score(self.params, self.noise).factors[0]

    def _passes_over(self, working: Rows) -> Passes:
        passes, found = Passes(self.problem, working), self._score(self.params, self.noise)
        passes.remember(self.params, found.factors[0], found.sums[0])
        return passes

    def _score(self, params: Floats, noise: NoiseModel) -> Scores:
        for known, known_noise, found in self._scores:
            if known is params and known_noise == noise:
                return found
        rows = self.problem.data.rows
        arguments = noise, self.problem.model, params[None], isinstance(rows, HeldRows)
        found = rows.reduce(score, merge_scores, *arguments)
        self._scores = (*self._scores[-1:], (params, noise, found))
        return found

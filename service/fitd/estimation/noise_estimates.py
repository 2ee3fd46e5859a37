"""The solver for noise that depends on the curve: its starts, and its weighting."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from fitd.data.observations import Observations
from fitd.data.rows import STACK_ROWS
from fitd.estimation.curves.kinks import may_meet_boundary
from fitd.estimation.families import FromLeastSquares, family_of
from fitd.estimation.irls import Outset, iterate
from fitd.estimation.large_curves import LargeCountWeighting, LargeCurveWeighting
from fitd.estimation.noise import (
    NoiseWeighting,
    RobustNoiseWeighting,
    as_observed,
    iterate_patiently,
    with_start_weights,
)
from fitd.estimation.noise_starts import further_starts, is_lower
from fitd.estimation.pooling import pooled
from fitd.models.curves.model import CurveModel, as_curve
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.noise import NoiseModel
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, in_view_of_deadline
from fitd.problem.memory import further_start_bytes
from fitd.problem.noise import minimised_noise, noise_model
from fitd.runtime import claims
from fitd.runtime.attempts import attempt, only
from fitd.runtime.errors import FitError, NumericalError
from fitd.solvers.solution import Control, Stop

#: A feature narrower than a bin, or a noise peak in its place, leaves its width or rate vague. So a
#: fit from pooled counts stands alone if each nonlinear parameter is this many times its error.
_SHARP = 10.0
#: The least squares of the bins miss the answer by a few thousandths of their residuals anyway.
_POOLED_TOLERANCE = 1e-3
#: Scoring gains a digit or more at each step on many counts, unless it is at the domain's edge.
_QUADRATURE_ITERATIONS = 10


class NoiseEstimation(FromLeastSquares):
    """The solver for any `NoiseModel`. It starts from the least squares of pooled counts, or of the
    rows under their first weights, or of other rows: each where the earlier leave doubt."""

    def __call__(self, problems: Sequence[Problem]) -> list[Estimate | FitError]:
        quick = [attempt(self._from_pooled, problem) for problem in problems]
        results = {k: found for k, found in enumerate(quick) if found and not _has_failed(found)}
        if left := [k for k in range(len(problems)) if not _is_sharp(results.get(k))]:
            for k, found in zip(left, self._from_rows([problems[k] for k in left]), strict=True):
                results[k] = min(found, results.get(k, found), key=_rank)
        return [results[k] for k in range(len(problems))]

    def _from_pooled(self, problem: Problem) -> Estimate | None:
        problem = as_observed(problem)
        if problem.control.max_iterations is not None or not (few := pooled(problem)):
            return None
        least_squares = family_of(problem).least_squares
        rough = Control(problem.control.deadline, None, _POOLED_TOLERANCE)
        start = only(least_squares([with_start_weights(few.means)._replace(control=rough)]))
        if _has_failed(start) or start.information.unidentified:
            return None
        # Counts in all the rows have a χ² of about their number.
        squares = problem.data.rows.count / problem.data.unit / problem.data.unit
        whole = start.problem._replace(data=problem.data, control=problem.control)
        start = start._replace(problem=whole, sums=start.sums._replace(weighted_squares=squares))
        if few.nodes:
            start = _by_quadrature(start, few.nodes.data)
        return in_view_of_deadline(self.refit(start))

    def _from_rows(self, problems: Sequence[Problem]) -> list[Estimate | FitError]:
        results = super().__call__([with_start_weights(problem) for problem in problems])
        for index, found in enumerate(results):
            for further in _further_starts(problems[index], found):
                (again,) = super().__call__([further])
                if _is_better(again, results[index]):
                    results[index] = again
        return results

    def refit(self, start: Estimate) -> Estimate:
        problem = as_observed(start.problem)
        kind, steps = _kind_of_weighting(problem), family_of(problem).steps(problem)
        under, noise = partial(kind, problem, Outset.of(start), steps), _noise_of(problem).relaxed()
        found = iterate_patiently(under, noise, start.params, start.active, problem.control)
        weighting, solution, active = found
        weighting.check()
        if not math.isfinite(weighting.value):
            raise NumericalError
        solution = solution._replace(params=family_of(problem).accept(start, solution.params))
        return weighting.estimate(solution, active)


def _by_quadrature(start: Estimate, nodes: Observations) -> Estimate:
    """The start, moved to the minimum on the nodes that stand for its rows, if that is near."""
    problem, control = start.problem._replace(data=nodes), start.problem.control
    kind, steps = _kind_of_weighting(start.problem), family_of(problem).steps(problem)
    weighting = kind(problem, Outset.of(start), steps, _noise_of(problem).relaxed())
    brief = Control(control.deadline, _QUADRATURE_ITERATIONS, control.tolerance)
    solution, active = iterate(weighting, start.params, start.active, brief)
    is_found = solution.stop == Stop.CONVERGED
    return start._replace(solution=solution, active=active) if is_found else start


def _noise_of(problem: Problem) -> NoiseModel:
    noise = noise_model(problem.spec.loss, problem.data)
    assert noise is not None
    return noise


def _further_starts(problem: Problem, found: Estimate | FitError) -> Iterator[Problem]:
    problem = as_observed(problem)
    if problem.control.max_iterations is not None or problem.control.deadline.expired():
        return
    first = found if isinstance(found, Estimate) and not _has_failed(found) else None
    for further in further_starts(problem, _noise_of(problem), first):
        if problem.control.deadline.expired():
            return
        if first and problem.data.whole:  # That fit is kept meanwhile.
            claims.need(further_start_bytes(problem.data.rows.count), "further start")
        yield further


def _is_better(found: Estimate | FitError, known: Estimate | FitError) -> bool:
    if isinstance(found, FitError) or _has_failed(found):
        return False
    if isinstance(known, FitError) or not minimised_noise(found.problem):
        return _has_failed(known)
    return is_lower(found.objective, known.objective, _has_failed(known))


def _has_failed(found: Estimate | FitError) -> bool:
    return isinstance(found, FitError) or found.solution.stop > Stop.CONVERGED


def _is_sharp(found: Estimate | FitError | None) -> bool:
    if not isinstance(found, Estimate) or found.information.unidentified:
        return False
    errors, unit = found.information.unit_errors, found.problem.data.unit
    nonlinear = as_curve(found.problem.model).formula.nonlinear
    return not any(abs(found.values[k]) < _SHARP * errors[k] / unit for k in nonlinear)


def _rank(found: Estimate | FitError) -> tuple[bool, float]:
    """The best is the lowest of those that have not failed."""
    return _has_failed(found), found.objective if isinstance(found, Estimate) else math.inf


def _kind_of_weighting(problem: Problem) -> type[NoiseWeighting]:
    if problem.spec.loss.resists_outliers:
        return RobustNoiseWeighting
    model = problem.model
    is_smooth_curve = isinstance(model, CurveModel) and not may_meet_boundary(model)
    if not is_smooth_curve or problem.data.rows.count <= STACK_ROWS:
        return NoiseWeighting
    return LargeCountWeighting if isinstance(problem.spec.loss, Likelihood) else LargeCurveWeighting

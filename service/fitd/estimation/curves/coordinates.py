"""Other coordinates for a curve that would overflow: an origin for x, and amplitudes' units."""

import math
from collections.abc import Sequence

from fitd.formula.binding import bind
from fitd.models.curves.model import as_curve
from fitd.problem.constraints import constrain
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate, Solver
from fitd.runtime.attempts import in_groups
from fitd.runtime.errors import FitError

#: Data that lie this many of their own spans from zero will likely need an origin.
_FAR_SPANS = 3
#: An amplitude at x = 0 that differs from the data by e³⁰ ≈ 1e13 says nothing of them.
_LARGEST_EXPONENT = 30
#: Beyond this size, or its inverse, an amplitude's square nears the limits of a double.
_LARGEST_AMPLITUDE = 1e140
#: The power of two, about 1e154, that brings such an amplitude back to near 1.
_AMPLITUDE_EXPONENT = 512


def solve_with_origins(
    problems: Sequence[Problem], rates: tuple[str, ...], solve: Solver
) -> list[Estimate | FitError]:
    """Measure x from its smallest value, where an exponential would overflow from zero.

    Only the fitted `rates` show that. So each problem is solved from the origin that looks right,
    and again if that was wrong.
    """
    spec, names = problems[0].spec, problems[0].model.names
    far = [_is_far(problem) for problem in problems]
    # What the caller says of an amplitude or a phase holds for one origin only, so the first fit
    # from a guessed origin goes without it.
    is_loosened = [is_far and bool(spec.parameters or spec.penalty) for is_far in far]
    probes = [
        _from_smallest_x(_with_rules_for(rates, problem) if loosened else problem)
        if is_far
        else problem
        for problem, is_far, loosened in zip(problems, far, is_loosened, strict=True)
    ]
    results = in_groups(solve, probes, is_loosened)  # Those solved together must share a spec.

    again = {}
    for k, (problem, found) in enumerate(zip(problems, results, strict=True)):
        needs_origin = far[k]
        if isinstance(found, Estimate):
            fastest = max(abs(found.values[names.index(rate)]) for rate in rates)
            needs_origin = fastest * _gap_to_zero(problem) > _LARGEST_EXPONENT
        if is_loosened[k] or needs_origin != far[k]:
            again[k] = _from_smallest_x(problem) if needs_origin else problem
    for k, found in zip(again, solve(list(again.values())) if again else [], strict=True):
        results[k] = found
    return results


def with_rescaled_amplitudes(problem: Problem, values: list[float]) -> Problem | None:
    """The problem with other units for amplitudes so large or small that their squares overflow, as
    in a power of the calendar year. `None` if there are none."""
    model = as_curve(problem.model)
    exponents = tuple(
        int(math.copysign(_AMPLITUDE_EXPONENT, abs(value) - 1))
        if is_amplitude and value and not 1 / _LARGEST_AMPLITUDE < abs(value) < _LARGEST_AMPLITUDE
        else 0
        for value, is_amplitude in zip(values, model.formula.linear.tolist(), strict=True)
    )
    # A learning rate is in the caller's units.
    if not any(exponents) or problem.spec.method.learning_rate:
        return None
    formula = bind(model.formula.text, model.formula.columns, model.names, exponents)
    return problem.with_model(model._replace(formula=formula))


def _gap_to_zero(problem: Problem) -> float:
    """How far from x = 0 the data begin. It is negative if they lie on both sides."""
    return max(problem.data.survey.low[0], -problem.data.survey.high[0])


def _is_far(problem: Problem) -> bool:
    survey = problem.data.survey
    return _gap_to_zero(problem) > _FAR_SPANS * (survey.high[0] - survey.low[0])


def _from_smallest_x(problem: Problem) -> Problem:
    model = as_curve(problem.model).measured_from(problem.data.survey.low[0])
    return problem._replace(model=model)


def _with_rules_for(names: tuple[str, ...], problem: Problem) -> Problem:
    """With no penalty, and only the caller's rules for these parameters."""
    rules = {name: rule for name, rule in problem.spec.parameters.items() if name in names}
    spec = problem.spec._replace(parameters=rules, penalty=None)
    return problem._replace(spec=spec, constraints=constrain(spec, problem.data, problem.model))

"""The further starts of a fit whose noise depends on the curve, where its first leaves doubt.

Each is least squares on other rows, so it serves any model, with its bounds and its search.
"""

import math
from collections.abc import Iterator

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import STACK_ROWS, Block
from fitd.objectives.errors_in_x import ErrorsInX
from fitd.objectives.noise import NoiseModel
from fitd.objectives.york import Line, best_lines
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.solvers.solution import Control

#: A smaller share of the objective is the same minimum, reached more exactly.
_LEAST_GAIN = 1e-6
#: With errors in x, a sound start needs about ten steps. A wrong one may steepen without end.
_ITERATIONS = 50
_MOST_LINES = 3
#: Shifts of this share of the range of x cannot put the rows on quite another curve.
_SMALL_SHIFT = 0.02
#: A χ² is plausible within this many of its standard deviations.
_DEVIATIONS = 3.0
#: Where this share of the weight is left, the first start's least squares were all but the answer.
_MOST_WEIGHT = 0.9
_NO_PARAMETERS = np.empty(0)


def further_starts(
    problem: Problem, noise: NoiseModel, found: Estimate | None
) -> Iterator[Problem]:
    """For a problem as it was observed, whose first start `found` this, or else failed."""
    if isinstance(noise, ErrorsInX):
        for data in _for_errors_in_x(problem, noise, found):
            yield problem._replace(data=data, control=briefly(problem.control))
    elif found is None and (second := noise.for_second_start(problem.data)):
        yield problem._replace(data=second)


def briefly(control: Control) -> Control:
    """For a further start under errors in x."""
    return control._replace(max_iterations=_ITERATIONS)


def is_lower(found: float, known: float, has_failed: bool) -> bool:
    """Whether a minimum should replace a `known` objective. One that has failed to converge gives
    way to its equal, but still shows that a higher minimum is not the answer."""
    return found < known * (1 + _LEAST_GAIN if has_failed else 1 - _LEAST_GAIN) or math.isnan(known)


def on_line(block: Block, noise: ErrorsInX, line: Line) -> Block:
    """The working rows of a line. If that is a minimum, their least-squares line is itself."""
    return noise.working(noise.locate(block, line, _NO_PARAMETERS))


def _for_errors_in_x(
    problem: Problem, noise: ErrorsInX, found: Estimate | None
) -> Iterator[Observations]:
    """The rows as each of the best straight lines would shift and weigh them. A free line needs
    only those that are better than it. Any other model also tries the rows where they are, under
    the weights of the data's overall slope."""
    spec, data, model = problem.spec, problem.data, problem.model
    rows = noise.observed_rows(data)
    is_line = spec.model.may_be_line and model.is_linear and problem.constraints is None
    is_scanned_whole = is_line and rows.count <= STACK_ROWS
    if spec.model.is_smoother:
        return
    if (
        found
        and not is_scanned_whole
        and is_sure(found.problem.data, found.sums.weighted_squares, found.degrees_of_freedom)
    ):
        return
    sample, to_beat = rows.sample(STACK_ROWS), math.inf
    if found and is_line:
        loss = found.objective
        if not is_scanned_whole:
            loss = noise.loss(noise.locate(sample, model, found.params))
        to_beat = loss * data.unit * data.unit * (1 - _LEAST_GAIN)
    has_intercept = model.has_intercept or not model.is_linear
    for cost, line in best_lines(sample, noise.root, has_intercept)[:_MOST_LINES]:
        if cost < to_beat:
            yield data.with_rows(rows.derive(on_line, noise, line))
    survey = data.survey
    if not is_line and (width := survey.high[0] - survey.low[0]):
        line = Line(survey.low[0], survey.y_low, (survey.y_high - survey.y_low) / width)
        yield data.with_rows(rows.derive(_weighted_as_on, noise, line))


def is_sure(held: Observations, squares: float, freedom: float) -> bool:
    """For a fit with these held rows and this Σ w r²: whether every σₓ is small, and it either
    leaves only noise or owes them little."""
    data, freedom = held.original, max(freedom, 1.0)
    assert data is not None and data.with_x_sigma is not None
    width = data.survey.high[0] - data.survey.low[0]
    if data.with_x_sigma.reduce(_largest_x_sigma, max) > _SMALL_SHIFT * width:
        return False
    is_plausible = squares * data.unit * data.unit <= freedom + _DEVIATIONS * math.sqrt(2 * freedom)
    return is_plausible or held.survey.weight >= _MOST_WEIGHT * data.survey.weight


def _largest_x_sigma(block: Block) -> float:
    return float(block.x[:, 1].max(initial=0.0))


def _weighted_as_on(block: Block, noise: ErrorsInX, line: Line) -> Block:
    return on_line(block, noise, line)._replace(x=block.x[:, :1].copy(), y=block.y)

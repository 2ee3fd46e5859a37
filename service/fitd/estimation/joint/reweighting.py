"""Joint fits under the one IRLS loop. To a weighting, the joined rows are one data set, and the
table of variables is one vector of params."""

from dataclasses import dataclass

import numpy as np

from fitd.data.rows import Block, Rows, join
from fitd.estimation.irls import Outset, Weighting
from fitd.estimation.m_estimates import RobustWeighting
from fitd.estimation.noise import NoiseWeighting
from fitd.models.model import with_residuals
from fitd.objectives.errors_in_x import ErrorsInX
from fitd.objectives.noise import Curve, NoiseModel
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.joint import JointProblem, free_parameters
from fitd.problem.joint_view import JointView
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.tangent import Settled, rounding_of
from fitd.solvers.solution import Control

#: The weights change at the next step, so each needs only the way towards its minimum.
_STEP_ITERATIONS, _STEP_TOLERANCE = 30, 1e-3


class JoinedModel(JointView):
    """For the weightings. Its params are all the rows of the table, and its blocks must hold all
    the problem's rows, so that each row has its own member's curve."""

    def __init__(self, problem: JointProblem) -> None:
        names = problem.first.model.names
        super().__init__(problem, range(len(names)), names)
        self.problem = problem

    def table(self, params: Floats) -> Floats:
        return params.reshape(len(self.problem.members), -1)

    def at(self, x: Floats, params: Floats) -> Floats:
        return self.problem.at(x, self.table(params))

    def residuals(self, block: Block, params: Floats) -> Floats:
        return (block.y - self.at(block.x, params)) * self.problem.data.y_scale

    def moved(self, params: Floats, step: Floats) -> Floats:
        """Within the bounds, and with no rounding between the members' shared values."""
        variables, table = self.problem.variables, self.table(params + step)
        table[:, variables.is_shared] = table[0, variables.is_shared]
        return np.clip(table, *variables.bounds).ravel()


class JointSteps:
    """The `Steps` of IRLS. With `held`, those values and the shared ones stay where they are."""

    def __init__(self, model: JoinedModel, held: Flags | None) -> None:
        self._model, self._problem, self._held = model, model.problem, held
        deadline = model.problem.first.control.deadline
        self._control = Control(deadline, _STEP_ITERATIONS, _STEP_TOLERANCE)

    def residuals(self, params: Floats, scale: float) -> Rows:
        return self._problem.data.rows.derive(with_residuals, self._model, params)

    def improve(self, residuals: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        weights = residuals.sample(residuals.count).weights
        weighted = self._problem.whole._replace(weights=weights)
        return self.towards(self._problem.as_rows(weighted), params)

    def towards(self, rows: Rows, params: Floats) -> tuple[Floats, ActiveSet]:
        arrow, starts = self._problem.arrow(rows.sample(rows.count)), self._model.table(params)
        if self._held is None:
            return arrow.minimise_from(starts[:, None], self._control)[1].table.ravel(), {}
        return arrow.settle(starts[:, None], self._control, self._held).table.ravel(), {}


class _Joint(Weighting):
    """What differs where the Jacobian is an arrow: the outset has a design for each member."""

    def effect(self, step: Floats) -> Floats:
        designs = self.outset.design
        return np.einsum("mrk,mk->mr", designs, step.reshape(len(designs), -1)).ravel()

    def rounding(self, params: Floats) -> float:
        designs = self.outset.design
        return rounding_of(designs, params.reshape(len(designs), -1)) + TINY**0.5


class JointNoiseWeighting(NoiseWeighting, _Joint):
    """A noise model's weights, on the joined rows."""


class JointRobustWeighting(_Joint, RobustWeighting):
    """An M-estimator's weights, with one scale for all the members."""


@dataclass(frozen=True)
class _ErrorsInXByMember(ErrorsInX):
    """Each row's nearest point is on its own member's curve."""

    def locate(self, block: Block, model: Curve, params: Floats) -> Block:
        assert isinstance(model, JoinedModel)
        problem, table, parts = model.problem, model.table(params), []
        for k, member in enumerate(problem.members):
            own = problem.part(block, k), member.model, problem.params(k, table[k])
            parts.append(super().locate(*own))
        return join(parts)


def joint_noise(problem: JointProblem) -> NoiseModel | None:
    """How the noise of the joined rows depends on the curves, if it does."""
    loss = problem.first.spec.loss
    noise = noise_model(loss, problem.data)
    if noise and loss.resists_outliers:
        raise FitError(
            f"With shared parameters, weights that name fitted are for the l2 loss, not "
            f"{loss.name}. Write them with y or the columns, or use l2.",
            "/loss",
        )
    return _ErrorsInXByMember(**vars(noise)) if isinstance(noise, ErrorsInX) else noise


def locate(problem: JointProblem, noise: NoiseModel, table: Floats) -> Block:
    """All the rows, as the noise model locates them at this table."""
    rows = noise.observed_rows(problem.data)
    return noise.locate(rows.sample(rows.count), JoinedModel(problem), table.ravel())


def noise_weighting(
    problem: JointProblem, start: Settled, noise: NoiseModel, held: Flags | None = None
) -> JointNoiseWeighting:
    """From a least-squares start."""
    return JointNoiseWeighting(*_parts_of_weighting(problem, start, held), noise)


def robust_weighting(problem: JointProblem, start: Settled) -> JointRobustWeighting:
    """From a least-squares start."""
    curves = None if problem.variables.is_shared.all() else problem.owners
    return JointRobustWeighting(*_parts_of_weighting(problem, start, None), curves)


def _parts_of_weighting(
    problem: JointProblem, start: Settled, held: Flags | None
) -> tuple[Problem, Outset, JointSteps]:
    model, first = JoinedModel(problem), problem.first
    spec = first.spec._replace(parameters={})  # The model keeps to the bounds by itself.
    joined = Problem(spec, problem.data, model, None, first.control)
    designs, squares = start.factors[:, :, :-1], float(start.costs.sum())
    outset = Outset(start.table.ravel(), designs, squares, free_parameters(problem))
    return joined, outset, JointSteps(model, held)


def check_domain(problem: JointProblem, noise: NoiseModel, located: Block) -> None:
    """Refuse a fit that has ended outside the noise model's domain, by its member and its row."""
    try:
        noise.check(problem.data, problem.as_rows(located))
    except FitError:
        for k, member in enumerate(problem.members):
            try:
                noise.check(member.data, problem.as_rows(problem.part(located, k)))
            except FitError as error:
                raise problem.refusal(k, error) from None
        raise

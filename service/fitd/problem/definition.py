"""One fit as a method sees it: minimise loss + penalty over a model's params, within bounds."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import HeldRows, Rows
from fitd.models.linear.polynomial import Polynomial
from fitd.models.model import Model, with_residuals
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.constraints import ActiveSet, Constraints, check_raw_powers, constrain
from fitd.problem.memory import SMALL_CELLS, model_bytes, working_bytes
from fitd.problem.own_bounds import with_own_bounds
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.arrays import Floats
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, listed, pointer_to, quoted
from fitd.runtime.record import Record
from fitd.solvers.solution import Control


class Problem(Record, frozen=True):
    """The objective of a settled model on some data."""

    spec: FitSpec
    data: Observations
    model: Model
    constraints: Constraints | None
    #: When to stop.
    control: Control

    @property
    def free_parameters(self) -> int:
        return len(self.model.names) - self.spec.fixed_count

    def without_limits(self) -> "Problem":
        """For a step on the way. The caller's limits are for the method that ends the fit."""
        return self._replace(control=Control(self.control.deadline))

    def with_model(self, model: Model) -> "Problem":
        """With the same model in other coordinates."""
        return self._replace(model=model, constraints=constrain(self.spec, self.data, model))

    def bounds(self) -> Floats:
        """[lower, upper] of the scaled parameters."""
        constraints = self.constraints or Constraints.none(len(self.model.names))
        return np.array([constraints.lower, constraints.upper])

    def is_within_bounds(self, params: Floats, active: ActiveSet) -> bool:
        """The `active` parameters are taken to be in their places."""
        if self.constraints is None:
            return True
        scaled = self.model.scaled(params)
        within = (scaled >= self.constraints.lower) & (scaled <= self.constraints.upper)
        within[list(active)] = True
        return bool(within.all())

    def residual_rows(self, params: Floats) -> Rows:
        """Rows whose y are the residuals, worked out anew in each pass."""
        return self.data.rows.view(with_residuals, self.model, params)

    def loss_at(self, params: Floats) -> float:
        """The loss by which fits are compared, in scaled units."""
        return self.spec.loss.yardstick.total(self.data, self.residual_rows(params))

    def penalty_at(self, params: Floats, active: ActiveSet) -> float:
        if self.constraints is None:
            return 0.0
        scaled = self.model.scaled(params).copy()
        scaled[list(active)] = list(active.values())
        return self.constraints.penalty(scaled)

    def values_at(self, params: Floats, active: ActiveSet) -> list[float]:
        """The caller's parameters, with the active ones exactly in their places."""
        scaled = self.model.scaled(params)
        if self.constraints is not None:
            scaled = np.clip(scaled, self.constraints.lower, self.constraints.upper)
            scaled[list(active)] = list(active.values())
            scaled = self.model.reported(scaled)
        return in_callers_units(scaled.tolist(), self.model.exponents)


def pose(spec: FitSpec, data: Observations, budget: Budget) -> Problem:
    """The problem of fitting a settled model to these data."""
    return poser(spec, budget)(data)


def poser(spec: FitSpec, budget: Budget) -> Callable[[Observations], Problem]:
    """`pose` for many data sets, with all that follows from the spec alone worked out once."""
    method, keep_history = spec.method, "history" in spec.include
    control = Control(budget.deadline, method.max_iterations, method.tolerance, keep_history)
    is_penalised, is_constrained = spec.is_penalised, spec.is_constrained
    known: dict[tuple[int, ...], Constraints | None] = {}

    def constraints_for(own: FitSpec, data: Observations, model: Model) -> Constraints | None:
        """The caller's bounds alone depend on the data only through the parameters' units."""
        if is_penalised or own is not spec:
            return constrain(own, data, model)
        units = tuple(model.exponents)
        if units not in known:
            known[units] = constrain(spec, data, model)
        return known[units]

    def pose_one(data: Observations) -> Problem:
        if len(data.names) > 1:  # Only then can a model be large.
            claims.need(model_bytes(spec.model.width(len(data.names))), "solving")
        model = spec.model.build(data, budget.limits)
        if is_penalised and isinstance(model, Polynomial):
            check_raw_powers(spec, data, model.degree)
        if spec.parameters:
            _check_names(spec, model)
        own_bounds = spec.model.own_bounds(data)
        own = with_own_bounds(spec, own_bounds) if own_bounds else spec
        rows, width = data.rows.count, len(model.names) + 1
        if rows < width:
            _check_enough_rows(own, rows, len(model.names))
        if (rows + width) * width > SMALL_CELLS and isinstance(data.rows, HeldRows):
            has_noise_model = data.weights.follow_fit or data.with_x_sigma is not None
            has_noise_model |= isinstance(spec.loss, Likelihood)
            blocks = len(data.rows.blocks)
            claims.need(working_bytes(own, rows, blocks, width, has_noise_model), "solving")
        constraints = constraints_for(own, data, model) if is_constrained or own_bounds else None
        return Problem(own, data, model, constraints, control)

    return pose_one


def in_callers_units(scaled: list[float], exponents: Sequence[int]) -> list[float]:
    """scaled · 2**exponents, which is infinite where it overflows."""
    try:
        return list(map(math.ldexp, scaled, exponents))
    except OverflowError:
        return np.ldexp(scaled, exponents).tolist()


def _check_names(spec: FitSpec, model: Model) -> None:
    for name in spec.parameters:
        if name not in model.names:
            raise FitError(
                f"parameters has {quoted(name)}, which the model has not. Its parameters are "
                f"{listed(model.names)}.",
                pointer_to("parameters", name),
                "unknown parameter",
            )


def _check_enough_rows(spec: FitSpec, rows: int, parameters: int) -> None:
    free = parameters - spec.fixed_count
    # The members of a joint fit need enough rows only between them.
    if rows < free and not spec.is_penalised and spec.shared is None:
        raise FitError(
            f"The model has {free} parameters to fit, but there {'is' if rows == 1 else 'are'} "
            f"only {rows} usable row{'' if rows == 1 else 's'}. Send more rows, choose a simpler "
            'model, or add a "penalty".',
            "/y",
            "fewer rows than parameters",
        )

"""A piecewise-linear loss on a model's tangent at one point: a linear program, and its answer."""

import math
from typing import NamedTuple

import numpy as np

from fitd.data.quantiles import typical_size
from fitd.estimation.whitening import whitened_axes, within_reach
from fitd.models.model import tangent_rows
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.constraints import ActiveSet
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.runtime.arrays import TINY, Floats, lengths
from fitd.solvers.lp.piecewise import Piecewise, after_step
from fitd.solvers.lp.working_set import Solver
from fitd.solvers.solution import Control, Solution

#: A coordinate within this share of the step's size from a bound or from zero is put exactly there.
#: A vertex is exact to rounding; with a ridge there is none, and the interior point stops short.
_VERTEX_ERROR, _INTERIOR_ERROR = 1e-12, 1e-9
#: The same for the rounding of the coordinate itself.
_COORDINATE_ERROR = 1e-14
#: Enough rows to tell the residuals' order of magnitude.
_SAMPLE_ROWS = 50


class Step(NamedTuple):
    """Where one linear program leads."""

    solution: Solution
    active: ActiveSet
    #: The longest move of a coordinate, which is about how far it moves the fit.
    length: float
    #: Along whitened axes, the loss that the program expects there.
    promised_loss: float | None = None


class Subproblem(NamedTuple):
    """In coordinates whose columns have a mean square of 1. Params move along `directions`."""

    problem: Problem
    directions: Floats
    #: If the coordinates are a frame's movable ones, scaled: that frame, and the scales.
    frame: Frame | None = None
    scales: Floats = np.empty(0)
    #: If they are whitened combinations of those: a step changes the frame's coordinates by
    #: `scales * (normals @ step)`. Each row has length 1.
    normals: Floats | None = None
    #: As in `Axes`.
    free: int = 0
    may_hide_minimum: bool = False

    @classmethod
    def in_frame(cls, problem: Problem, frame: Frame, design: Floats) -> "Subproblem":
        """`design` has the Jacobian's Gram matrix. For a curve, only the diagonal matters."""
        directions = frame.directions[:, frame.movable]
        norms = lengths((design @ directions).T)
        visible = norms > np.maximum(frame.rounding[frame.movable], math.sqrt(TINY))
        scales = np.where(visible, math.sqrt(problem.data.survey.weight) / norms, 1.0)
        axes = whitened_axes(problem, frame, design, scales) if problem.model.is_linear else None
        if axes is None:
            return cls(problem, directions * scales, frame, scales)
        scales = lengths(axes.moves)
        normals = axes.moves / scales[:, None]
        return cls(
            problem, axes.directions, frame, scales, normals, axes.free, axes.may_hide_minimum
        )

    @property
    def loss(self) -> PiecewiseLinear:
        loss = self.problem.spec.loss
        assert isinstance(loss, PiecewiseLinear)
        return loss

    def solve(self, params: Floats, radius: float, solver: Solver, control: Control) -> Step:
        """The best params within the radius."""
        data, model, frame = self.problem.data, self.problem.model, self.frame
        # A free axis moves the curve only by rounding, which the solver must not fit.
        along = self.directions * (np.arange(self.directions.shape[1]) >= self.free)
        rows = self.loss.weigh(data, data.rows).derive(tangent_rows, model, params, along)
        if frame is None:
            extra = Piecewise.empty(self.directions.shape[1])
        else:
            extra = self._constraint_terms(frame, model.scaled(params), radius)
        found = self.loss.minimise(rows, extra, solver, control)
        step, length = found.params, float(np.abs(found.params).max())
        found = found._replace(history=np.multiply(found.history, self.loss.multiple))
        if frame is None:
            moved = model.moved(params, self.directions @ step)
            return Step(found._replace(params=moved), {}, length)

        size = length + min(radius, typical_size(rows.sample(_SAMPLE_ROWS).y))
        error = (_INTERIOR_ERROR if frame.has_ridge else _VERTEX_ERROR) * size
        moved, active = self._land(frame, params, step, error)
        promised = None
        if self.normals is not None:
            promised = float(
                rows.view(after_step, step).reduce(self.loss.of_block, self.loss.merge)
            )
        return Step(found._replace(params=moved), active, length, promised)

    def _land(
        self, frame: Frame, params: Floats, step: Floats, error: float
    ) -> tuple[Floats, ActiveSet]:
        """The params after the step, put exactly on the kinks that are within its error."""
        model, scales, normals = self.problem.model, self.scales, self.normals

        def point_at(params: Floats) -> Floats:
            return frame.origin(model.scaled(params))[frame.movable]

        origin = point_at(params)
        point = origin + scales * (step if normals is None else normals @ step)
        reaches = error + _COORDINATE_ERROR * abs(origin) / scales
        if normals is not None:  # Each axis mixes the coordinates, so they share their errors.
            has_kink = frame.lasso[frame.movable] > 0
            reaches += _VERTEX_ERROR * (abs(origin) / scales).max(where=has_kink, initial=0.0)
        kinks = np.full(len(point), np.nan)
        for kink in (np.where(frame.lasso > 0, 0.0, np.nan), frame.lower, frame.upper):
            own = kink[frame.movable]
            kinks = np.where(np.abs(point - own) <= reaches * scales, own, kinks)
        met = ~np.isnan(kinks)
        if normals is not None:
            # Rounding one raw coefficient alone would move the curve, so the rest move with it.
            met = within_reach(normals, (kinks - point) / scales, reaches)
            params = model.moved(params, self.directions @ step)
            if met.any():
                missed = (kinks - point_at(params)) / scales
                nudge = np.linalg.lstsq(normals[met], missed[met])[0]
                params = model.moved(params, self.directions @ nudge)
            point = point_at(params)
        coordinates = np.clip(frame.expand(np.where(met, kinks, point)), frame.lower, frame.upper)
        return frame.move(model, params, coordinates), frame.active_set(coordinates)

    def _constraint_terms(self, frame: Frame, scaled: Floats, radius: float) -> Piecewise:
        """The ridge, and rows for the bounds, the radius and the lasso."""
        movable, scales, count = frame.movable, self.scales, self.problem.data.rows.count
        origin = frame.origin(scaled)[movable]
        lasso = frame.lasso[movable] * scales / self.loss.multiple
        no_rows = np.zeros((0, len(scaled) + 1))
        ridge_rows = frame.with_ridge(no_rows, scaled, movable) / math.sqrt(self.loss.multiple)
        ridge, ridge_target = ridge_rows[:, :-1] * scales, ridge_rows[:, -1]
        normals, lasso_slopes = np.eye(len(scales)), lasso
        if self.normals is not None:
            normals = self.normals
            ridge, lasso_slopes = ridge @ normals, lasso @ abs(normals)
        lower = np.maximum((frame.lower[movable] - origin) / scales, -radius)
        upper = np.minimum((frame.upper[movable] - origin) / scales, radius)
        # An exact penalty: no slope of the rest can exceed this, so such a row is a hard bound.
        ridge_slopes = 2 * lengths(ridge.T) * (np.linalg.norm(ridge_target) + count)
        steep = 4 * count + 2 * lasso_slopes + 2 * ridge_slopes
        zero = np.zeros(len(scales))
        target = np.concatenate([lower, upper, -origin / scales])
        above, below = np.concatenate([steep, zero, lasso]), np.concatenate([zero, steep, lasso])
        used = np.flatnonzero(np.isfinite(target) & (above + below > 0))
        columns = normals.T[:, used % len(scales)]
        return Piecewise(columns, target[used], above[used], below[used], zero, ridge, ridge_target)

"""What the solvers of linear least squares need of a model, whatever its basis."""

from abc import ABC, abstractmethod
from typing import NamedTuple, cast

import numpy as np

from fitd.data.rows import Block, Rows
from fitd.data.survey import Sums
from fitd.models.factoring import best_factor
from fitd.models.model import Model
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg import exact


class SmallFit(NamedTuple):
    """The normal equations' solution, after one step of refinement."""

    params: Floats
    scaled: Floats
    factor: Floats
    unit_root: Floats
    sums: Sums
    condition: float


class LinearModel(Model, ABC):
    """A sum of basis functions, each times a parameter.

    Its params are double-double, (2, terms), so that no digit is lost when they are turned into
    the caller's coefficients.
    """

    is_linear = True
    positive = ()
    nonlinear = ()
    x_origin = 0.0

    y_scale: float
    #: Some rows, and their factor at the origin.
    _factored: tuple[Rows, Floats] | None = None

    def __getstate__(self) -> dict[str, object]:
        """A cluster's workers are sent the model, but not the rows."""
        return {**vars(self), "_factored": None}

    @abstractmethod
    def origin(self) -> Floats:
        """The params from which a fit sets out: those of the best constant, or else zero."""

    @abstractmethod
    def columns_at_origin(self, block: Block) -> Floats:
        """√w · [basis; residuals at the origin], shaped (terms + 1, rows)."""

    @abstractmethod
    def exact_pass(
        self, block: Block, params: Floats, with_gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The residuals r, their `Sums`, and if wanted XᵀWr, all worked out in double-double."""

    def reported(self, scaled: Floats) -> Floats:
        return scaled

    def solve_small(self, block: Block) -> SmallFit | None:
        """Plain least squares in one compiled call, if the basis has one and that is enough."""
        return None

    def factor_at_origin(self, rows: Rows) -> Floats:
        """It is kept, since standardising, choosing λ and fitting all need it."""
        if self._factored is None or self._factored[0] is not rows:
            self._factored = rows, best_factor(self, rows, self.columns_at_origin)
        return self._factored[1].copy()

    @property
    def is_factored(self) -> bool:
        return self._factored is not None

    def at(self, x: Floats, params: Floats) -> Floats:
        at_zero = Block(x, np.zeros(len(x)), np.ones(len(x)))
        return self.residuals(at_zero, params) / -self.y_scale

    def residuals(self, block: Block, params: Floats) -> Floats:
        return self.exact_pass(block, params, False)[0]

    def moved(self, params: Floats, step: Floats) -> Floats:
        return exact.add(params, step)

    def params_for(self, scaled: Floats) -> Floats:
        """The inverse of `scaled`."""
        params = np.zeros((2, len(scaled)))
        params[0] = np.linalg.solve(self.transform, scaled)
        return params

    def curve_covariance_root(self, root: Floats) -> Floats:
        return root / self.y_scale


def as_linear(model: Model) -> LinearModel:
    """For a model that is known to be one."""
    assert model.is_linear  # `isinstance` is slow on a protocol's subclass.
    return cast(LinearModel, model)

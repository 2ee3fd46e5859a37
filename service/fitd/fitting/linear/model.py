"""A polynomial on one data set, in a basis that is centred and scaled to the data."""

import math

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import Block, Rows
from fitd.fitting.linear.terms import factor_text, spelt_terms, term_names, terms_of
from fitd.fitting.results import FittedModel, Notice
from fitd.fitting.task import Outcome, Task
from fitd.formula.syntax import spell_name, spell_numbers
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.errors import listed
from fitd.solvers.linalg import exact
from fitd.solvers.linear import basis
from fitd.solvers.linear.polynomials import solve_polynomial


class PolynomialModel:
    """A `Model` whose params are double-double, (2, terms), so that no digit is lost when they
    are turned into the caller's coefficients."""

    is_linear = True
    #: Some rows, and their factor at the origin.
    factored: tuple[Rows, Floats] | None = None

    def __init__(self, data: Observations, degree: int, intercept: bool) -> None:
        found, terms = data.survey, terms_of(len(data.names), degree, intercept)
        self.names = term_names(data.names, degree, intercept)
        self.degree, self.has_intercept = degree, intercept
        self.y_scale, self.y_mean = data.y_scale, found.y_mean
        self._y_shift = found.y_mean * data.y_scale if intercept else 0.0
        extents = np.array((found.low, found.high, found.mean))
        affine, self._exact_transform, facts = basis.place(
            terms.links, terms.nodes, terms.raised, extents, found.weight
        )
        self.basis, self.noise = (terms.links, affine), facts[0]
        self.transform = self._exact_transform[0]
        _, self._reach, powers = facts.tolist()
        y_exponent = 1 - math.frexp(data.y_scale)[1]
        self.exponents = [y_exponent + int(power) for power in powers]

    def __getstate__(self) -> dict[str, object]:
        """A cluster's workers are sent the model, but not the rows."""
        return {**vars(self), "factored": None}

    def origin(self) -> Floats:
        """The params of the best constant, or zero without an intercept."""
        params = np.zeros((2, len(self.names)))
        params[0, 0] = self._y_shift
        return params

    def columns_at_origin(self, block: Block) -> Floats:
        return basis.expand(
            *self.basis, block.x, block.y, block.weights, self.y_scale, self._y_shift
        )

    def design(self, block: Block, params: Floats) -> Floats:
        return basis.expand(*self.basis, *block[:3], 1.0, 0.0)

    def exact_pass(
        self, block: Block, params: Floats, with_gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        return basis.exact_residuals(
            *self.basis, params, *block[:3], self.y_scale, self.y_mean, with_gradient
        )

    def solve(self, block: Block) -> tuple[Floats, Floats, Floats, Floats, Floats, float]:
        return solve_polynomial(
            *self.basis, self._exact_transform, self.noise, *block[:3], self.y_scale, self.y_mean
        )

    def residuals(self, block: Block, params: Floats) -> Floats:
        return self.exact_pass(block, params, False)[0]

    def scaled(self, params: Floats) -> Floats:
        return basis.change_basis(self._exact_transform, params)

    def moved(self, params: Floats, step: Floats) -> Floats:
        return exact.add(params, step)

    def store(self, params: Floats, root: Floats | None, stored: FittedModel) -> None:
        links, affine = (table.tolist() for table in self.basis)
        stored["terms"] = [
            {"parent": parent, "column": column, "scale": scale, "shift": shift}
            for (parent, column), (scale, shift) in zip(links, affine, strict=True)
        ]
        stored["values"] = (params[0] / self.y_scale).tolist()
        stored["covariance_root"] = None if root is None else (root / self.y_scale).tolist()

    def equation(self, task: Task, outcome: Outcome, warnings: list[Notice]) -> str:
        """In the raw coefficients if they carry the curve in doubles, and otherwise centred."""
        error, found = 0.0, task.data.survey
        for value, exponent, reach in zip(outcome.values, self.exponents, self._reach, strict=True):
            # Beyond this, a coefficient may have underflowed, or a power of x may overflow.
            usable = abs(exponent) < 960 and abs(exponent - self.exponents[0]) < 900
            error += EPSILON * reach * math.ldexp(abs(value), -exponent) if usable else math.inf
        spread = (found.y_high / 2 - found.y_low / 2) * self.y_scale
        if error <= 1e-9 * spread + 64 * EPSILON:
            terms = spelt_terms(task.data.names, self.degree, self.has_intercept)
            return sum_of_terms(outcome.values, terms)
        if not error <= 2e-6 * spread + 64 * EPSILON:
            message = (
                f"The raw coefficients of {listed(task.data.names, 5)} cancel or overflow, so "
                "evaluating them loses the curve. Use `equation`, which is centred, or `predict`."
            )
            warnings.append({"code": "coefficients_imprecise", "message": message})
        columns, factors = [spell_name(name) for name in task.data.names], list[list[str]]()
        links, affine = (table.tolist() for table in self.basis)
        for (parent, column), (scale, shift) in zip(links, affine, strict=True):
            centred = f"({columns[column]} {'+' if shift < 0 else '-'} {abs(shift / scale)!r})"
            own = [f"({centred if shift else columns[column]}/{1 / scale!r})"] * (column >= 0)
            factors.append((factors[parent] if parent >= 0 else []) + own)
        values = (outcome.solution.params[0] / self.y_scale).tolist()
        return sum_of_terms(values, [factor_text(own) for own in factors])


def sum_of_terms(values: list[float], terms: list[str]) -> str:
    text = ""
    for number, term in zip(spell_numbers(values), terms, strict=True):
        sign = "" if not text else " - " if number[0] == "-" else " + "
        text += f"{sign}{number.lstrip('-') if text else number}{term}"
    return text

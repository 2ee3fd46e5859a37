"""A polynomial on one data set, in a basis that is centred and scaled to the data."""

import math

import numpy as np

from fitd.arrays import EPSILON, Floats
from fitd.errors import listed
from fitd.fitting.curves.syntax import spell_name
from fitd.fitting.linear.terms import product, term_names, terms_of
from fitd.fitting.observations import Observations, power_of_two
from fitd.fitting.results import FittedModel, Notice
from fitd.fitting.task import Outcome, Task
from fitd.solvers import basis, exact
from fitd.solvers.rows import Block


class PolynomialModel:
    """A `Model` whose params are double-double, (2, terms), so that no digit is lost when they
    are turned into the caller's coefficients."""

    is_linear = True

    def __init__(self, data: Observations, degree: int, intercept: bool) -> None:
        found = data.survey
        self.terms = terms = terms_of(len(data.names), degree, intercept)
        self.names = term_names(data.names, terms)
        self.has_intercept, self.y_scale = intercept, data.y_scale
        self.y_mean = found.y_mean

        scales, ranges, blurs = [], [], []
        for low, high, mean in zip(found.low, found.high, found.mean, strict=True):
            size, half = max(high, -low), high / 2 - low / 2
            constant = half <= 4 * EPSILON * size
            scale = power_of_two(size if constant or not (intercept or degree > 1) else half / 2)
            scales.append(scale)
            centre = low * scale if constant else round(mean * scale * 1024) / 1024
            ranges.append((centre, (low / 2 + high / 2) * scale, half * scale))
            # Rounding can hide that columns depend on each other, but powers of one never do.
            blurred = constant or len(data.names) > 1
            blurs.append(blurred * (1 + 8 * constant) * EPSILON * size * scale * found.weight**0.5)

        affine, noise, self.exponents = [], [], []
        y_exponent = 1 - math.frexp(data.y_scale)[1]
        for monomial, node in zip(terms.monomials, terms.nodes, strict=True):
            column = monomial[-1] if monomial else 0
            centre, middle, half = ranges[column]
            if node is not None:
                centre = 0.0 if math.isnan(node) else middle + round(node * half * 1024) / 1024
            affine.append((scales[column], centre))
            noise.append(blurs[column] if monomial else 0.0)
            self.exponents.append(
                y_exponent + sum([math.frexp(scales[c])[1] - 1 for c in monomial])
            )
        self.reach = [max(b, -a) * s for a, b, s in zip(found.low, found.high, scales, strict=True)]
        self.basis, self.noise = (terms.links, np.array(affine)), np.array(noise)
        self._exact_transform = basis.monomial_matrix(*self.basis, terms.raised)
        self.transform = self._exact_transform[0]

    def origin(self) -> Floats:
        """The params of the best constant, or zero without an intercept."""
        params = np.zeros((2, len(self.names)))
        params[0, 0] = self._y_shift
        return params

    @property
    def _y_shift(self) -> float:
        return self.y_mean * self.y_scale if self.has_intercept else 0.0

    def columns_at_origin(self, block: Block) -> Floats:
        return basis.expand(*self.basis, *block[:3], self.y_scale, self._y_shift)

    def design(self, block: Block, params: Floats) -> Floats:
        return basis.expand(*self.basis, *block[:3], 1.0, 0.0)

    def exact_pass(
        self, block: Block, params: Floats, with_gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        return basis.exact_residuals(
            *self.basis, params, *block[:3], self.y_scale, self.y_mean, with_gradient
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
        columns, found = [spell_name(name) for name in task.data.names], task.data.survey
        error, params = 0.0, outcome.solution.params
        for monomial, value, scaled in zip(
            self.terms.monomials, outcome.values, self.scaled(params).tolist(), strict=True
        ):
            size = math.prod([self.reach[column] for column in monomial], start=abs(scaled))
            error += size * (EPSILON if 1e-290 < abs(value) < 1e290 else 1.0)
        spread = (found.y_high / 2 - found.y_low / 2) * self.y_scale
        if error <= 1e-9 * spread + 64 * EPSILON:
            factors = [[columns[column] for column in m] for m in self.terms.monomials]
            return _sum_of_terms(outcome.values, factors)
        if not error <= 2e-6 * spread + 64 * EPSILON:
            message = (
                f"The raw coefficients of {listed(task.data.names, 5)} cancel or overflow, so "
                "evaluating them loses the curve. Use `equation`, which is centred, or `predict`."
            )
            warnings.append({"code": "coefficients_imprecise", "message": message})
        factors = []
        links, affine = (table.tolist() for table in self.basis)
        for (parent, column), (scale, shift) in zip(links, affine, strict=True):
            centred = f"({columns[column]} {'+' if shift < 0 else '-'} {abs(shift / scale)!r})"
            own = [f"({centred if shift else columns[column]}/{1 / scale!r})"] * (column >= 0)
            factors.append((factors[parent] if parent >= 0 else []) + own)
        return _sum_of_terms((params[0] / self.y_scale).tolist(), factors)


def _sum_of_terms(values: list[float], factors: list[list[str]]) -> str:
    text = ""
    for value, names in zip(values, factors, strict=True):
        text += f" {'-' if value < 0 else '+'} {abs(value)!r}" if text else repr(value)
        if names:
            text += "*" + (names[0] if len(names) == 1 else product(names, "**"))
    return text

"""Lines, planes and polynomials, in a basis that is centred and scaled to the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fitd.data.observations import Observations
from fitd.data.rows import STACK_ROWS, Block
from fitd.data.survey import Sums
from fitd.formula.syntax import spell_name
from fitd.models.linear.model import LinearModel, SmallFit
from fitd.models.linear.terms import (
    count_terms,
    factor_text,
    spelt_terms,
    sum_of_terms,
    term_names,
    terms_of,
)
from fitd.models.model import ModelSpec, check_size
from fitd.runtime.arrays import EPSILON, Floats, Ints, lengths
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError
from fitd.runtime.memory_limits import source_of
from fitd.runtime.record import Record
from fitd.solvers.linalg.factors import NARROW
from fitd.solvers.linear import basis
from fitd.solvers.linear.polynomials import solve_polynomial

DEFAULT_MAX_DEGREE = 10
#: Caps on the guess at a row's width. A model beyond them is refused before it is solved.
_WIDEST_DEGREE, _MOST_TERMS = 60, 2_000
#: Rounding the raw coefficients moves the curve. Beyond the first share of y's half-range the
#: equation is written in centred form, and beyond the second the fit gets a warning.
_UNSEEN_ERROR, _HARMLESS_ERROR = 1e-9, 2e-6
#: Doubles reach 2^±1022. Past these powers of two a coefficient may have underflowed, or a power of
#: x may overflow.
_COEFFICIENT_EXPONENT, _MONOMIAL_EXPONENT = 960, 900
#: Some tens of roundings of a y that is scaled to near 1.
_Y_ROUNDING = 64 * EPSILON
#: A column that varies by less than this is constant, and has no variance to divide by.
_LEAST_DEVIATION = 1e-290


@dataclass(frozen=True)
class PolynomialSpec(ModelSpec):
    """All terms up to a total degree. The linear model has degree 1; `None` asks for a choice."""

    is_linear = True

    degree: int | None = 1
    intercept: bool = True
    max_degree: int | None = None

    @property
    def label(self) -> str:
        return "linear" if self.degree == 1 else f"polynomial, degree {self.degree}"

    @property
    def is_settled(self) -> bool:
        return self.degree is not None

    @property
    def may_be_line(self) -> bool:
        return self.degree == 1

    def of_degree(self, degree: int) -> "PolynomialSpec":
        return replace(self, degree=degree, max_degree=None)

    def check(self, limits: Limits) -> None:
        for key, degree in (("degree", self.degree), ("max_degree", self.max_degree)):
            if degree is not None and degree > limits.max_degree:
                raise FitError(
                    f"model.{key} is above the limit of {limits.max_degree} "
                    f"({source_of(limits, 'FITD_MAX_DEGREE')}). Lower it.",
                    f"/model/{key}",
                    "too high",
                )

    def width(self, columns: int) -> int:
        degree = (self.max_degree or DEFAULT_MAX_DEGREE) if self.degree is None else self.degree
        return min(count_terms(columns, min(degree, _WIDEST_DEGREE), True), _MOST_TERMS) + 1

    def build(self, data: Observations, limits: Limits) -> "Polynomial":
        assert self.degree is not None
        terms = count_terms(len(data.names), self.degree, self.intercept)
        check_size(terms, data.rows.count, limits)
        return Polynomial(data, self.degree, self.intercept)


class PolynomialCurve(Record, frozen=True):
    """Σ values[k] · term k, where term k is term `parent` times (x[column] · scale − shift)."""

    #: (terms, [parent, column]), with −1 for none.
    links: Ints
    #: (terms, [scale, shift]).
    affine: Floats
    values: Floats
    is_periodic: bool = False
    has_free_power: bool = False

    def evaluate(self, x: Floats, with_jacobian: bool) -> tuple[Floats, Floats]:
        ones = np.ones(len(x))
        terms = basis.expand(self.links, self.affine, x, ones, ones, 0.0, 0.0)[:-1]
        return np.einsum("k,kr->r", self.values, terms), terms


class Polynomial(LinearModel):
    """Its params multiply products of centred columns, and its scaled parameters plain powers."""

    names: tuple[str, ...] = ()
    has_intercept = True
    exponents: tuple[int, ...] = ()

    def __init__(self, data: Observations, degree: int, intercept: bool) -> None:
        survey, terms = data.survey, terms_of(len(data.names), degree, intercept)
        self.names = term_names(data.names, degree, intercept)
        self.columns, self.degree, self.has_intercept = data.names, degree, intercept
        self.y_scale, self._y_mean = data.y_scale, survey.y_mean
        self._y_shift = survey.y_mean * data.y_scale if intercept else 0.0
        self._y_half_range = (survey.y_high / 2 - survey.y_low / 2) * data.y_scale

        extents = np.array((survey.low, survey.high, survey.mean))
        affine, self._exact_transform, self._transform, facts = basis.place(
            terms.links, terms.nodes, terms.raised, extents, survey.weight
        )
        self._basis, self._rounding = (terms.links, affine), facts[0]
        _, self._largest_monomials, powers = facts.tolist()
        y_exponent = 1 - math.frexp(data.y_scale)[1]
        self.exponents = tuple([y_exponent + int(power) for power in powers])

    @property
    def transform(self) -> Floats:
        return self._transform

    @property
    def rounding(self) -> Floats:
        return self._rounding

    def scaled(self, params: Floats) -> Floats:
        return basis.change_basis(self._exact_transform, params)

    def origin(self) -> Floats:
        params = np.zeros((2, len(self.names)))
        params[0, 0] = self._y_shift
        return params

    def columns_at_origin(self, block: Block) -> Floats:
        return basis.expand(
            *self._basis, block.x, block.y, block.weights, self.y_scale, self._y_shift
        )

    def design(self, block: Block, params: Floats) -> Floats:
        return basis.expand(*self._basis, block.x, block.y, block.weights, 1.0, 0.0)

    def exact_pass(
        self, block: Block, params: Floats, with_gradient: bool
    ) -> tuple[Floats, Floats, Floats]:
        rows = block.x, block.y, block.weights
        return basis.exact_residuals(
            *self._basis, params, *rows, self.y_scale, self._y_mean, with_gradient
        )

    def with_slope(self, x: Floats, params: Floats) -> tuple[Floats, Floats]:
        """By Horner's rule: on one column, each term is the one before it times a factor."""
        links, affine = (table.tolist() for table in self._basis)
        value = slope = np.zeros(len(x))
        terms = zip((params[0] / self.y_scale).tolist(), links, affine, strict=True)
        for coefficient, (_, column), (scale, shift) in reversed([*terms]):
            value = value + coefficient
            if column >= 0:
                factor = x[:, 0] * scale - shift
                value, slope = value * factor, slope * factor + value * scale
        return value, slope

    def solve_small(self, block: Block) -> SmallFit | None:
        terms, count = len(self.names), len(block.y)
        if not (self.has_intercept and terms < NARROW and terms < count <= STACK_ROWS):
            return None
        rows = block.x, block.y, block.weights
        params, scaled, factor, root, sums, condition = solve_polynomial(
            *self._basis, self._exact_transform, self.rounding, *rows, self.y_scale, self._y_mean
        )
        if condition == math.inf:
            return None
        return SmallFit(params, scaled, factor, root, Sums(*sums.tolist()), condition)

    def standardised_sizes(self, data: Observations) -> Floats:
        """What turns each scaled parameter but the intercept into the coefficient of its column at
        unit variance."""
        centred = self if self.has_intercept else Polynomial(data, self.degree, True)
        # Below the intercept's row, the factor is that of the centred columns.
        columns = centred.factor_at_origin(data.rows)[1:, 1:-1]
        if self.degree > 1:
            columns = columns @ np.linalg.inv(centred.transform[1:, 1:])
        norms = lengths(columns.T)
        varies = norms > np.maximum(centred.rounding[1:], _LEAST_DEVIATION)
        own_exponents = self.exponents[int(self.has_intercept) :]
        norms = np.ldexp(
            np.where(varies, norms, 1.0), np.subtract(own_exponents, centred.exponents[1:])
        )
        return norms / math.sqrt(data.survey.weight) / data.y_scale

    def fitted_curve(self, params: Floats) -> PolynomialCurve:
        return PolynomialCurve(*self._basis, params[0] / self.y_scale)

    def values_lose_curve(self, values: list[float]) -> bool:
        return not self._rounding_is_within(_HARMLESS_ERROR, values)

    def terms_exceed(self, times: float, values: list[float]) -> bool:
        """Whether Σ |coefficient · monomial| is over so many times y's half-range, or over so
        many times the size of a constant y."""
        most = times * EPSILON * (self._y_half_range or 1.0) + _Y_ROUNDING
        return self._terms_rounding(values) > most

    def equation(self, params: Floats, values: list[float]) -> str:
        """In the raw coefficients if they carry the curve in doubles, and otherwise centred."""
        if self._rounding_is_within(_UNSEEN_ERROR, values):
            return sum_of_terms(values, spelt_terms(self.columns, self.degree, self.has_intercept))
        columns = [spell_name(name) for name in self.columns]
        links, affine = (table.tolist() for table in self._basis)
        factors: list[list[str]] = []
        for (parent, column), (scale, shift) in zip(links, affine, strict=True):
            inherited = factors[parent] if parent >= 0 else []
            own = [_centred_text(columns[column], scale, shift)] if column >= 0 else []
            factors.append(inherited + own)
        centred_values = (params[0] / self.y_scale).tolist()
        return sum_of_terms(centred_values, [factor_text(own) for own in factors])

    def _rounding_is_within(self, share: float, values: list[float]) -> bool:
        """Whether ε · Σ |coefficient · monomial| stays within this share of y's half-range."""
        for exponent in self.exponents:
            if abs(exponent) >= _COEFFICIENT_EXPONENT:
                return False
            if abs(exponent - self.exponents[0]) >= _MONOMIAL_EXPONENT:
                return False
        # Where y hardly varies, its own rounding is the measure.
        return self._terms_rounding(values) <= share * self._y_half_range + _Y_ROUNDING

    def _terms_rounding(self, values: list[float]) -> float:
        """ε · Σ |coefficient · monomial|, in scaled units."""
        error = 0.0
        terms = zip(values, self.exponents, self._largest_monomials, strict=True)
        for value, exponent, monomial in terms:
            error += EPSILON * monomial * math.ldexp(abs(value), -exponent)
        return error


def _centred_text(column: str, scale: float, shift: float) -> str:
    """column · scale − shift, written as ((column − centre) / width)."""
    if shift:
        column = f"({column} {'+' if shift < 0 else '-'} {abs(shift / scale)!r})"
    return f"({column}/{1 / scale!r})"

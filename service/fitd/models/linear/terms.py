"""Which terms a polynomial has, and what they are called."""

import functools
import itertools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from fitd.formula.syntax import spell_name, spell_numbers
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.errors import FitError, pointer_to, quoted
from fitd.runtime.memo import memoised
from fitd.solvers.linear.basis import AT_MEAN, AT_ZERO

#: Up to this degree, powers of a centred column are well conditioned.
_PLAIN_DEGREE = 5


class Terms(NamedTuple):
    """Term k is an earlier term times (x[column] − node), so it leads with one monomial."""

    #: Each monomial's columns, with repeats: (0, 0, 1) is x1²·x2.
    monomials: tuple[tuple[int, ...], ...]
    links: Ints
    #: Where each term is centred, as `basis.place` takes it.
    nodes: Floats
    #: The index of each monomial below the top degree, times each column.
    raised: Ints


def count_terms(columns: int, degree: int, intercept: bool) -> int:
    """How many monomials there are, up to this total degree."""
    return math.comb(columns + degree, degree) - (not intercept)


def _leja_nodes(count: int) -> list[float]:
    """Points of [−1, 1], each as far as can be from those before. Newton's basis on them stays
    well conditioned at any degree (Reichel, 1990)."""
    grid, nodes, distance = np.cos(np.linspace(0, np.pi, 1025)), [0.0], np.ones(1025)
    while len(nodes) < count:
        distance *= np.abs(grid - nodes[-1])
        nodes.append(float(grid[distance.argmax()]))
    return nodes


@functools.lru_cache(64)
def terms_of(columns: int, degree: int, intercept: bool) -> Terms:
    """By total degree, and within that by column."""
    monomials = tuple(
        monomial
        for total in range(not intercept, degree + 1)
        for monomial in itertools.combinations_with_replacement(range(columns), total)
    )
    index = {monomial: k for k, monomial in enumerate(monomials)}
    links = [(index[m[:-1]] if len(m) > 1 else -1, m[-1] if m else -1) for m in monomials]
    leja = _leja_nodes(degree) if degree > _PLAIN_DEGREE else [AT_MEAN] * degree
    nodes = []
    for monomial in monomials:
        # Without an intercept every term must vanish at zero, so its first factor is x itself.
        centred = monomial if intercept else monomial[1:]
        nodes.append(leja[centred.count(monomial[-1]) - 1] if centred else AT_ZERO)
    raised = [
        [index[tuple(sorted((*monomial, column)))] for column in range(columns)]
        for monomial in monomials
        if len(monomial) < degree
    ]
    table = np.array(raised, np.int64).reshape(-1, columns)
    return Terms(monomials, np.array(links, np.int64), np.array(nodes), table)


def _product(factors: list[str], power: str) -> str:
    counted = Counter(factors).items()
    return "*".join(name if times == 1 else f"{name}{power}{times}" for name, times in counted)


@memoised
def term_names(columns: tuple[str, ...], degree: int, intercept: bool) -> tuple[str, ...]:
    """Such as x1^2*x2. A column that is named like another term is refused."""
    terms = terms_of(len(columns), degree, intercept)
    names = tuple(
        _product([columns[c] for c in m], "^") if m else "intercept" for m in terms.monomials
    )
    repeated = [name for name, times in Counter(names).items() if times > 1]
    for name in ["intercept"] * ("intercept" in columns) + repeated:
        raise FitError(
            f"The name {quoted(name)} is also that of a term which the model makes. Rename the "
            "column.",
            pointer_to("x", name),
            "named like a generated term",
        )
    return names


@memoised
def spelt_terms(columns: tuple[str, ...], degree: int, intercept: bool) -> list[str]:
    """Each term as a formula writes it after its coefficient."""
    monomials = terms_of(len(columns), degree, intercept).monomials
    return [factor_text([spell_name(columns[column]) for column in m]) for m in monomials]


def factor_text(factors: list[str]) -> str:
    """The product as it follows a coefficient, such as *x**2."""
    return "*" + _product(factors, "**") if factors else ""


def sum_of_terms(values: list[float], terms: list[str]) -> str:
    """The formula of these coefficients times these spelt terms."""
    numbers = spell_numbers(values)
    text = numbers[0] + terms[0]
    for number, term in zip(numbers[1:], terms[1:], strict=True):
        sign = "-" if number[0] == "-" else "+"
        text += f" {sign} {number.lstrip('-')}{term}"
    return text

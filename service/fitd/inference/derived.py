"""Derived quantities: named formulas of a model's parameters, such as a half-life."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from fitd.formula.expression import build, parse_expression
from fitd.formula.graph import Graph
from fitd.formula.quantity import Quantity
from fitd.formula.syntax import parse, spell_name
from fitd.formula.tokens import Token, tokenize
from fitd.problem.definition import Problem
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, pointer_to, quoted
from fitd.runtime.memo import memoised

#: The most steps in a quantity, with those of the quantities that it names; and in all of them.
#: Compiling cannot watch the deadline, and so many take under a second.
_MOST_STEPS, _MOST_STEPS_IN_ALL = 5_000, 20_000
#: What a step holds, with its derivatives, while it is compiled and after; and further, for each
#: parameter that its quantity uses.
_STEP_BYTES, _USE_BYTES = 500, 7


def check_formulas(spec: FitSpec, limits: Limits) -> None:
    """Refuse a formula that no model's names could make right."""
    for name, text in spec.derived.items():
        if len(text) > limits.max_formula_length:
            raise FitError(
                f"The formula of {quoted(name)} has {len(text)} characters, and the limit is "
                f"{limits.max_formula_length} (FITD_MAX_FORMULA_LENGTH). Shorten it.",
                pointer_to("derived", name),
                "too long",
            )
        with _refused_as(name):
            parse(text)


def with_known_names(problem: Problem) -> Problem:
    """Refuse a formula that names no parameter before the fit, which may be long."""
    quantities_for(problem.spec, problem.model.names)
    return problem


def refuse_if_none_fits(results: Sequence[object]) -> None:
    """A formula that suits no member of a batch is a fault of the request."""
    errors = [own for own in results if isinstance(own, FitError)]
    if len(errors) == len(results):
        for error in errors:
            if (error.pointer or "").startswith("/derived/"):
                raise error


@contextlib.contextmanager
def _refused_as(name: str) -> Iterator[None]:
    try:
        yield
    except FitError as error:
        detail = f"In derived {quoted(name)}: {error.detail}"
        raise FitError(detail, pointer_to("derived", name), error.message) from None


def quantities_for(spec: FitSpec, parameters: tuple[str, ...]) -> tuple[Quantity, ...]:
    """The model's own quantities and then the caller's. Each may name those before it."""
    own = spec.model.derived
    if not (own or spec.derived):
        return ()
    return compile_quantities((*own.items(), *spec.derived.items()), parameters)


@memoised
def compile_quantities(
    formulas: tuple[tuple[str, str], ...], parameters: tuple[str, ...]
) -> tuple[Quantity, ...]:
    """From pairs of a name and a formula."""
    indexes = {name: index for index, name in enumerate(parameters)}
    compound = _compound_names(parameters)
    quantities: dict[str, Quantity] = {}
    for name, text in formulas:
        if name in indexes or name in quantities:
            raise FitError(
                f"derived has {quoted(name)}, which the model gives already. Choose another name.",
                pointer_to("derived", name),
                "name is taken",
            )
        with _refused_as(name):
            _check_unambiguous(text, compound)
            quantities[name] = made = _compile(name, text, indexes, quantities)
            claims.keep(made.steps * (_STEP_BYTES + _USE_BYTES * len(made.used)))
            if sum(own.steps for own in quantities.values()) > _MOST_STEPS_IN_ALL:
                raise FitError("With those before it, the formulas are too long. Ask for fewer.")
    return tuple(quantities.values())


def _compile(
    name: str, text: str, indexes: Mapping[str, int], earlier: Mapping[str, Quantity]
) -> Quantity:
    tree = parse_expression(text, {**indexes, **earlier})
    direct = [own for own in tree.names if own in indexes]
    nested = [earlier[own] for own in tree.names if own in earlier]
    used = sorted({indexes[own] for own in direct}.union(*(own.used for own in nested)))
    graph, vertices = Graph(0, len(used)), {index: k for k, index in enumerate(used)}
    leaves = {own: vertices[indexes[own]] for own in direct}
    leaves |= {own.name: own.add_to(graph, vertices) for own in nested}
    result = build(graph, tree, leaves)[-1]
    if len(graph.vertices) > _MOST_STEPS:
        raise FitError("With the quantities that it names, the formula is too long. Shorten it.")
    return Quantity(name, used, graph, result)


def _spelling(tokens: Sequence[Token]) -> tuple[str, ...]:
    """The same for x^2, x**2 and x²."""
    parts = (("**", own.text) if own.kind == "superscript" else (own.text,) for own in tokens)
    return tuple(text for part in parts for text in part if text)


def _compound_names(parameters: Sequence[str]) -> dict[tuple[str, ...], str]:
    """A polynomial's parameters that read as arithmetic, such as x^2, by their tokens."""
    compound = (name for name in parameters if "^" in name or "*" in name)
    parts = {name: re.split(r"([*^])", name) for name in compound}
    return {tuple(part.replace("^", "**") for part in own): name for name, own in parts.items()}


def _check_unambiguous(text: str, compound: Mapping[tuple[str, ...], str]) -> None:
    """A bare x^2 would be the square of the coefficient x, which is seldom what was meant."""
    if not compound:
        return
    spelling = _spelling(tokenize(text, ()))
    for length in sorted({len(own) for own in compound}, reverse=True):
        for first in range(len(spelling)):
            if name := compound.get(spelling[first : first + length]):
                raise FitError(
                    f"{quoted(name)} could be a parameter or arithmetic on others. Write "
                    f"{spell_name(name)}, in backticks, for the parameter; or put brackets around "
                    f"{quoted(spelling[first])} for the arithmetic.",
                    message="ambiguous name",
                )

"""What each name in a model's formula stands for, and the slips that would pass as parameters."""

import re
from collections.abc import Collection

from fitd.formula.expression import PI_NAMES
from fitd.formula.syntax import Node, Tree, formula_error
from fitd.runtime.errors import listed, quoted

#: The solver's work for each step grows as the cube of this.
MAX_PARAMETERS = 100

_OR_LIST_IT = 'If it is a parameter, list it in "parameters".'


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A key that sorts names ignoring case, with digits compared as numbers."""
    parts = re.split(r"([0-9]+)", name.casefold())
    key = []
    for place, part in enumerate(parts):
        digits = part.lstrip("0")
        key.append((len(digits), digits) if place % 2 else (0, part))
    return key, name


def resolve(
    tree: Tree, columns: tuple[str, ...], declared: Collection[str]
) -> tuple[dict[str, int], tuple[str, ...]]:
    """The index of each column that the formula names, by its spelling there; and the parameters,
    in order of appearance. A name that is a column, or is `declared`, is always that."""
    positions = {name: index for index, name in enumerate(columns)}
    used = {name: positions[name] for name in tree.names if name in positions}
    if not used and "x" in positions and "X" in tree.names and "X" not in declared:
        used = {"X": positions["x"]}
    others = [name for name in tree.names if name not in used]
    parameters = tuple(name for name in others if name in declared or name not in PI_NAMES)

    for node in tree.nodes:
        if node.operation == "quoted" and node.token.text not in used:
            raise formula_error(
                f"The formula names the column {_place(node)}, but the columns are "
                f"{listed(columns)}."
            )
    _refuse_slips(tree, set(parameters).difference(declared), {*columns, *used})
    if not used:
        raise formula_error(
            f"The formula uses no column, so each of its names would be a parameter. The columns "
            f"are {listed(columns)}; put backticks around any that is not a plain word."
        )
    if not parameters:
        raise formula_error("The formula has no parameter to fit. Name one, such as a in a*x.")
    if len(parameters) > MAX_PARAMETERS:
        raise formula_error(
            f"The formula has {len(parameters)} parameters, and the limit is {MAX_PARAMETERS}."
        )
    return used, parameters


def _place(node: Node) -> str:
    return f"{quoted(node.token.text)} at position {node.token.start + 1}"


def _refuse_slips(tree: Tree, undeclared: set[str], columns: set[str]) -> None:
    """Refuse names that would be fitted as parameters, though they seldom are meant as such."""
    nodes = tree.nodes
    bases = {node.operands[0] for node in nodes if node.operation in ("**", "pow")}
    terms = _outermost_terms(nodes)
    for index, node in enumerate(nodes):
        name = node.token.text
        if not node.is_name or name not in undeclared:
            continue
        if name in ("y", tree.response):
            fault = "is the response, which cannot be on the right-hand side. Solve for it."
        elif name in ("Pi", "PI"):
            fault = "could be the constant or a parameter. For the constant, write pi."
        elif name == "e" and index in bases:
            fault = "is the base of a power. For the exponential, write exp(...)."
        elif index in terms and name[0].isalpha() and name[1:] in columns:
            fault = f"would be a constant term. For a product, write {name[0]}*{name[1:80]}."
        else:
            continue
        raise formula_error(f"In the formula, {_place(node)} {fault} {_OR_LIST_IT}")


def _outermost_terms(nodes: list[Node]) -> set[int]:
    """The nodes that the whole reaches through sums and signs alone."""
    reached = {len(nodes) - 1}
    for index in reversed(range(len(nodes))):
        if index in reached and nodes[index].operation in ("+", "-", "negate"):
            reached.update(nodes[index].operands)
    return reached

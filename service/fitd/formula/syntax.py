"""The formula language's grammar. A formula is parsed into arithmetic, and never executed."""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple, NoReturn

import orjson

from fitd.formula.functions import COMPARISONS, FUNCTION_NAMES, FUNCTIONS
from fitd.formula.tokens import WORD, Token, tokenize
from fitd.runtime import claims
from fitd.runtime.errors import FitError, quoted

#: Far more than a formula needs, and far less than would exhaust Python's stack.
MAX_NESTING = 50

#: Columns that an equation puts in backticks, because a reader would take them for something else.
_RESERVED = {
    *("exp", "log", "ln", "log10", "log2", "sqrt", "abs", "erf", "min", "max", "pi"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("arcsin", "arccos", "arctan", "asin", "acos", "atan"),
}
#: After a prefix, as in np.pi and Math.E.
_CONSTANTS = {"pi": math.pi, "e": math.e}
_HINTS = {
    "=": " Only one name may stand before the =.",
    "~": " Only one name may stand before the ~.",
    "`": " Close the backticks.",
}
_COUNTS = {1: "one argument", 2: "two arguments", 3: "three arguments"}
#: So many trees are kept, each with about so many bytes for a token and its node.
_MOST_KEPT, _TOKEN_BYTES = 256, 300


class Node(NamedTuple):
    """An operator or a function of earlier nodes; or a `number`, a `name` or a `quoted` name."""

    operation: str
    operands: tuple[int, ...]
    token: Token

    @property
    def is_name(self) -> bool:
        return self.operation in ("name", "quoted")


class Tree(NamedTuple):
    """A parsed formula. Callers share it, and must not change it."""

    #: Each comes after its operands, and the last is the whole.
    nodes: list[Node]
    #: The right-hand side's tokens, spelt as Python would.
    tokens: list[Token]
    #: The name before = or ~, if there is one.
    response: str | None

    @property
    def names(self) -> tuple[str, ...]:
        """Those on the right-hand side, in order of appearance."""
        return tuple(dict.fromkeys(node.token.text for node in self.nodes if node.is_name))


class TypedFormula(NamedTuple):
    """A model's formula as the caller gave it, before the columns are known."""

    text: str
    #: The names that the caller has listed as parameters.
    declared: tuple[str, ...] = ()

    def parse(self, columns: Collection[str]) -> Tree:
        return parse(self.text, {*columns, *self.declared})


def spell_name(name: str) -> str:
    """A column's name as a formula writes it."""
    if name.isidentifier() and WORD.fullmatch(name) and name not in _RESERVED:
        return name
    return "`" + name.replace("`", "``") + "`"


def spell_numbers(values: list[float]) -> list[str]:
    """Finite numbers, with just the digits that tell them apart. `repr` is six times slower."""
    return orjson.dumps(values).decode()[1:-1].split(",")


def formula_error(detail: str) -> FitError:
    return FitError(detail, "/model/formula", "invalid formula")


def parse(formula: str, known: Collection[str] = ()) -> Tree:
    """`known` are names that stand for themselves, whatever they look like."""
    return _parse(formula, frozenset(name for name in known if name in formula))


@functools.lru_cache(_MOST_KEPT)
def _parse(formula: str, known: frozenset[str]) -> Tree:
    response, tokens = _split_sides(tokenize(formula, known))
    claims.cached(_TOKEN_BYTES * len(tokens), "tree", _MOST_KEPT)
    parser = _Parser(tokens)
    parser.comparison()
    if parser.next.kind != "end":
        parser.unexpected("an operator (a product needs its *)")
    _check_comparisons(parser.nodes)
    return Tree(parser.nodes, parser.spelt, response)


def _split_sides(tokens: list[Token]) -> tuple[str | None, list[Token]]:
    """The response's name and the right-hand side, from `y = …`, `y ~ …`, `f(x) = …` or `= …`."""
    shape = [token.text if token.kind == "symbol" else token.kind for token in tokens[:5]]
    if shape[0] == "=":
        return None, tokens[1:]
    if shape[0] in ("name", "quoted") and shape[1] in ("=", "~"):
        return tokens[0].text, tokens[2:]
    is_definition = shape == ["name", "(", "name", ")", "="]
    if is_definition and tokens[0].text.lower() not in FUNCTION_NAMES and tokens[2].text != "y":
        return tokens[0].text, tokens[5:]
    return None, tokens


def _check_comparisons(nodes: list[Node]) -> None:
    """A comparison is the first argument of `where`, and nothing else is."""
    conditions = {node.operands[0]: node.token for node in nodes if node.operation == "where"}
    for index, (operation, _, token) in enumerate(nodes):
        if (operation in COMPARISONS) == (index in conditions):
            continue
        if index in conditions:
            fault = f"where at position {conditions[index].start + 1} starts with no comparison"
        else:
            fault = f"the comparison at position {token.start + 1} is not where's first argument"
        raise formula_error(f"In the formula, {fault}. Write where(a < b, then, else).")


class _Parser:
    """Recursive descent, with Python's precedence. Each rule gives the index of its node."""

    def __init__(self, tokens: list[Token]) -> None:
        self.pending = tokens[::-1]
        self.spelt: list[Token] = []
        self.nodes: list[Node] = []
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.pending[-1]

    def advance(self) -> Token:
        self.spelt.append(self.pending.pop())
        return self.spelt[-1]

    def take(self, *symbols: str) -> Token | None:
        is_wanted = self.next.kind == "symbol" and self.next.text in symbols
        return self.advance() if is_wanted else None

    def add(self, operation: str, token: Token, *operands: int) -> int:
        self.nodes.append(Node(operation, operands, token))
        return len(self.nodes) - 1

    def unexpected(self, wanted: str) -> NoReturn:
        found = "ends" if self.next.kind == "end" else f"has {quoted(self.next.text)}"
        raise formula_error(
            f"The formula {found} at position {self.next.start + 1}, where it needs {wanted}."
            + _HINTS.get(self.next.text, "")
        )

    def comparison(self) -> int:
        left = self.sum()
        token = self.take(*COMPARISONS)
        return self.add(token.text, token, left, self.sum()) if token else left

    def sum(self) -> int:
        left = self.product()
        while token := self.take("+", "-"):
            left = self.add(token.text, token, left, self.product())
        return left

    def product(self) -> int:
        left = self.signed()
        while token := self.take("*", "/"):
            left = self.add(token.text, token, left, self.signed())
        return left

    def signed(self) -> int:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise formula_error(
                f"The formula nests more than {MAX_NESTING} deep at position "
                f"{self.next.start + 1}. Write it with fewer levels."
            )
        if token := self.take("-"):
            result = self.add("negate", token, self.signed())
        else:
            result = self.signed() if self.take("+") else self.power()
        self.depth -= 1
        return result

    def power(self) -> int:
        base = self.atom()
        if token := self.take("**"):
            return self.add("**", token, base, self.signed())
        if self.next.kind != "superscript":
            return base
        token = self.advance()
        self.spelt[-1] = token._replace(text=f"**{token.text}")
        return self.add("**", token, base, self.number(token))

    def atom(self) -> int:
        if self.take("("):
            inside = self.comparison()
            self.close()
            return inside
        if self.next.kind not in ("number", "name", "quoted", "prefixed"):
            self.unexpected("a number, a name or a bracket")
        token = self.advance()
        if token.kind == "number":
            return self.number(token)
        if token.kind != "quoted" and self.take("("):
            return self.call(token)
        return self.constant(token) if token.kind == "prefixed" else self.add(token.kind, token)

    def number(self, token: Token) -> int:
        if math.isinf(float(token.text)):
            raise formula_error(f"The number at position {token.start + 1} is too large.")
        return self.add("number", token)

    def constant(self, token: Token) -> int:
        """Such as np.pi or PI(), whose token is the last that was spelt."""
        if token.text.lower() not in _CONSTANTS:
            raise formula_error(
                f"The formula has {quoted(token.text)} after a prefix at position "
                f"{token.start + 1}, where it needs pi, e, or a function with its brackets."
            )
        self.spelt[-1] = token._replace(kind="number", text=repr(_CONSTANTS[token.text.lower()]))
        return self.add("number", self.spelt[-1])

    def close(self) -> None:
        if not self.take(")"):
            self.unexpected('an operator or ")"')

    def call(self, token: Token) -> int:
        """A function's arguments, after its name and its opening bracket."""
        if token.text.lower() == "pi" and (bracket := self.take(")")):
            del self.spelt[-2:]
            return self.constant(token._replace(end=bracket.end))
        name = FUNCTION_NAMES.get(token.text.lower())
        place = f"{quoted(token.text)} at position {token.start + 1}"
        if name is None:
            raise formula_error(
                f"The formula calls {place}, which is not a function. For a product, write *. "
                f"The functions are: {', '.join(FUNCTIONS)}."
            )
        self.spelt[-2] = token._replace(kind="symbol", text=token.text.lower())
        arguments = [self.comparison()]
        while self.take(","):
            arguments.append(self.comparison())
        self.close()

        wanted = FUNCTIONS[name].arguments
        if wanted[-1] != "…":
            if len(arguments) != len(wanted):
                raise formula_error(f"In the formula, {place} takes {_COUNTS[len(wanted)]}.")
            return self.add(name, token, *arguments)
        if len(arguments) == 1:
            raise formula_error(f"In the formula, {place} takes two or more arguments.")
        result = arguments[0]
        for argument in arguments[1:]:
            result = self.add(name, token, result, argument)
        return result

"""The formula language. A formula is parsed into a graph of arithmetic, and never executed."""

import functools
import math
import re
from typing import NamedTuple, NoReturn

import orjson

from fitd.runtime.errors import FitError, quoted

FUNCTIONS = (
    *("exp", "log", "log10", "log2", "sqrt", "abs", "sin", "cos", "tan"),
    *("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "erf", "min", "max"),
)
_ALIASES = {"ln": "log", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
_RESERVED = {*FUNCTIONS, *_ALIASES, "pi"}
MAX_NESTING = 50

_WORD = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(
    r"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{_WORD.pattern})|(?P<column>`([^`]|``)*`)|(?P<symbol>\*\*|[-+*/^(),])|(?P<other>\S)"
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Node(NamedTuple):
    """An operator or function of earlier nodes, a `number`, a `name` or a backticked `column`."""

    operation: str
    operands: tuple[int, ...]
    token: Token


def spell_name(name: str) -> str:
    """A column's name as a formula writes it."""
    if name.isidentifier() and _WORD.fullmatch(name) and name not in _RESERVED:
        return name
    return "`" + name.replace("`", "``") + "`"


def formula_error(detail: str) -> FitError:
    return FitError(detail, "/model/formula", "invalid formula")


@functools.lru_cache(256)
def names_in(formula: str) -> tuple[str, ...]:
    """The columns and parameters that a formula names, in order of appearance."""
    leaves = (node for node in parse(formula) if node.operation in ("name", "column"))
    return tuple(dict.fromkeys(node.token.text for node in leaves))


def parse(formula: str) -> list[Node]:
    """The formula's nodes. Each comes after its operands, and the last is the whole."""
    parser = _Parser(formula)
    parser.sum()
    if parser.next.kind != "end":
        parser.unexpected("an operator (a product needs its *)")
    return parser.nodes


class _Parser:
    """Recursive descent, with Python's precedence."""

    def __init__(self, formula: str) -> None:
        self.tokens = [Token("end", "", len(formula), len(formula))]
        for match in reversed(list(_TOKEN.finditer(formula))):
            kind, text = match.lastgroup or "other", match.group()
            text = text[1:-1].replace("``", "`") if kind == "column" else text
            self.tokens.append(Token(kind, text, *match.span()))
        self.nodes: list[Node] = []
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[-1]

    def take(self, *symbols: str) -> Token | None:
        if self.next.kind == "symbol" and self.next.text in symbols:
            return self.tokens.pop()
        return None

    def add(self, operation: str, token: Token, *operands: int) -> int:
        self.nodes.append(Node(operation, operands, token))
        return len(self.nodes) - 1

    def unexpected(self, wanted: str) -> NoReturn:
        found = "ends" if self.next.kind == "end" else f"has {quoted(self.next.text)}"
        hint = {"=": " Write only the right-hand side.", "`": " Close the backticks."}
        raise formula_error(
            f"The formula {found} at position {self.next.start + 1}, where it needs {wanted}."
            + hint.get(self.next.text, "")
        )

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
        if token := self.take("+", "-"):
            result = self.signed()
            result = self.add("negate", token, result) if token.text == "-" else result
        else:
            result = self.atom()
            if token := self.take("**", "^"):
                result = self.add("**", token, result, self.signed())
        self.depth -= 1
        return result

    def atom(self) -> int:
        if self.take("("):
            inside = self.sum()
            self.close()
            return inside
        if self.next.kind not in ("number", "name", "column"):
            self.unexpected("a number, a name or a bracket")
        token = self.tokens.pop()
        if token.kind == "name" and self.take("("):
            return self.call(token)
        if token.kind == "number" and math.isinf(float(token.text)):
            raise formula_error(f"The number at position {token.start + 1} is too large.")
        return self.add(token.kind, token)

    def close(self) -> None:
        if not self.take(")"):
            self.unexpected('an operator or ")"')

    def call(self, token: Token) -> int:
        function = _ALIASES.get(token.text, token.text)
        place = f"{quoted(token.text)} at position {token.start + 1}"
        if function not in FUNCTIONS:
            raise formula_error(
                f"The formula calls {place}, which is not a function. For a product, write *. "
                f"The functions are: {', '.join(FUNCTIONS)}."
            )
        arguments = [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        self.close()
        pairwise = function in ("min", "max")
        if pairwise == (len(arguments) == 1):
            wanted = "two or more arguments" if pairwise else "one argument"
            raise formula_error(f"In the formula, {place} takes {wanted}.")
        result = arguments[0]
        for argument in arguments[1:]:
            result = self.add(function, token, result, argument)
        return result if pairwise else self.add(function, token, result)


def spell_numbers(values: list[float]) -> list[str]:
    """Finite numbers, with just the digits that tell them apart. `repr` is six times slower."""
    return orjson.dumps(values).decode()[1:-1].split(",")

"""Random formulas, and a check that the parser reads one as Python does, or refuses it."""

import ast
import unicodedata
import warnings

from fitd.formula.functions import FUNCTION_NAMES, FUNCTIONS
from fitd.formula.syntax import parse
from fitd.runtime.errors import FitError

LEAVES = ["x", "x", "x", "a", "b", "c2", "pi", "0", "1", "2", ".5", "3.", "1e-3", "1E300", "µ"]
SCRAPS = [*"+-*/^(),.`e0x =_[\n\0²٣\ud800温", "**", "``", "`x`", "exp", "min(", "1e999", "(" * 60]
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def sound(random, depth=0):
    if random.random() < 0.2 * depth:
        return random.choice(LEAVES)
    first, second = sound(random, depth + 1), sound(random, depth + 1)
    match random.randrange(8):
        case 0:
            return f"({first})"
        case 1:
            return random.choice("+--") + first
        case 2:
            name = random.choice([*FUNCTION_NAMES])
            if name == "where":
                return f"where(x {random.choice([*_COMPARISONS.values()])} a, {first}, {second})"
            count = len(FUNCTIONS[FUNCTION_NAMES[name]].arguments)
            return f"{name}({', '.join([first, second, 'b'][:count])})"
    return first + random.choice(["+", " - ", "*", "*", "/", "**", "^"]) + second


def mutated(random, text):
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice(["", *SCRAPS]) + text[at + random.randrange(3) :]
    return text


def _ours(nodes, index=-1):
    operation, operands, token = nodes[index]
    if operation == "number":
        return float(token.text)
    if not operands:
        return unicodedata.normalize("NFKC", token.text)  # As Python does to names.
    return operation, *(_ours(nodes, operand) for operand in operands)


def _pythons(node):
    match node:
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)], _pythons(left), _pythons(right)
        case ast.UnaryOp(ast.USub(), operand):
            return "negate", _pythons(operand)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _pythons(operand)
        case ast.Compare(left, [operator], [right]):
            return _COMPARISONS[type(operator)], _pythons(left), _pythons(right)
        case ast.Call(ast.Name(name), [*rest, last]):
            name = FUNCTION_NAMES[name.lower()]
            if name in ("min", "max") and len(rest) > 1:
                rest = [ast.Call(node.func, rest, [])]
            return name, *map(_pythons, [*rest, last])
        case ast.Name(name):
            return name
    return float(node.value)


def check(text):
    """Whether the parser took it."""
    try:
        nodes = parse(text).nodes
    except FitError as error:
        assert "position" in error.detail and len(error.detail) < 1000, text
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({text.replace('^', '**')})", mode="eval").body
    except (SyntaxError, ValueError):
        return True  # Backticks, superscripts, leading zeros and Python's keywords are ours alone.
    assert _ours(nodes) == _pythons(tree), text
    return True

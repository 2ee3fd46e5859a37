"""A formula's text as tokens, with the spellings of other languages and of print made plain."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

Kind = Literal["number", "name", "quoted", "prefixed", "symbol", "superscript", "other", "end"]

#: To Python's `re`, a superscript digit is a letter, so this takes x² whole.
WORD = re.compile(r"[^\W\d]\w*")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN = str.maketrans(f"{_SUPERSCRIPTS}⁻−–×·⋅∗÷", "0123456789---****/")
_LONGER_SYMBOLS = {"^": "**", "≤": "<=", "≥": ">="}

_TOKEN = re.compile(
    r"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+−]?[0-9]+)?)"
    rf"|(?P<superscript>⁻?[{_SUPERSCRIPTS}]+)"
    r"|(?P<prefixed>(np|numpy|math|Math|scipy\.special|special)\.[A-Za-z][A-Za-z0-9_]*)"
    # A name in backticks, or with a subscript as in ec50[A].
    rf"|(?P<quoted>`([^`]|``)*`|{WORD.pattern}\[[^\]]*\])"
    rf"|(?P<name>[^\W\d][^\W{_SUPERSCRIPTS}]*)"
    r"|(?P<symbol>\*\*|[<>]=?|[-+*/^(),=~−–×·⋅∗÷≤≥])"
    r"|(?P<other>\S)"
)


class Token(NamedTuple):
    kind: Kind
    #: In its plain spelling, without backticks or a prefix.
    text: str
    start: int
    end: int


def tokenize(formula: str, known: Collection[str]) -> list[Token]:
    """The tokens, and then one of kind "end". A `known` name stays whole, even one such as m²."""
    tokens, position = [], 0
    while match := _TOKEN.search(formula, position):
        token = _token(match)
        word = WORD.match(formula, token.start)
        if word and token.kind in ("name", "superscript") and word.group() in known:
            token = Token("name", word.group(), *word.span())
        tokens.append(token)
        position = token.end
    return [*tokens, Token("end", "", len(formula), len(formula))]


def words_in(formula: str) -> set[str]:
    """Every word that could be a known name."""
    return {word for word in WORD.findall(formula) if word.strip(_SUPERSCRIPTS)}


def _token(match: re.Match[str]) -> Token:
    kind: Kind = match.lastgroup  # type: ignore[assignment]
    text = match.group()
    if kind == "prefixed":
        text = text.rpartition(".")[2]
    elif kind == "quoted" and text.startswith("`"):
        text = text[1:-1].replace("``", "`")
    elif kind in ("number", "superscript", "symbol"):
        text = _LONGER_SYMBOLS.get(text) or text.translate(_PLAIN)
    return Token(kind, text, *match.span())

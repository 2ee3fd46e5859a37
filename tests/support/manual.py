"""The pages of the manual, and the examples and links in them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
_NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"
_OMISSION = "..."


def blocks(page, *languages):
    """The text of each fenced block in these languages."""
    found = _BLOCK.findall(page.read_text("utf-8"))
    return [text for language, text in found if language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """Those that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_excerpt(shown, printed):
    """Whether they agree but for white space and rounding, with any text for each `...`."""
    first, *others = (_tokens(piece, _rounded) for piece in shown.split(_OMISSION))
    rest = _tokens(printed, float)
    if rest[: len(first)] != first:
        return False
    rest = rest[len(first) :]
    if not others:
        return not rest
    *middle, last = others
    for piece in middle:
        places = (k for k in range(len(rest)) if rest[k : k + len(piece)] == piece)
        if (place := next(places, None)) is None:
            return False
        rest = rest[place + len(piece) :]
    return rest[len(rest) - len(last) :] == last


def _rounded(number):
    return pytest.approx(float(number), rel=1e-9, abs=0)


def _tokens(text, read_number):
    found = re.findall(rf"({_NUMBER})|(\w+|\S)", text)
    return [read_number(number) if number else word for number, word in found]

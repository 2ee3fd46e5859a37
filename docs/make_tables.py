"""Renew the tables of curves, functions and methods in the docs, from the service's own."""

import re
from pathlib import Path

from fitd.formula.functions import FUNCTIONS
from fitd.operations import list_models

_DOCS = Path(__file__).parent


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def pages():
    """Each page that has such a table, and the text that it should have."""
    listed = list_models()
    curves = [
        [f"`{m['name']}`", f"`{m['formula']}`", ", ".join(m["parameters"]), m["description"]]
        for m in listed["models"]
    ]
    solvers = {}
    for method in listed["methods"]:
        for problem in method["solves"]:
            solvers.setdefault(problem, []).append(f"`{method['name']}`")
    functions = [
        [
            f"`{name}({', '.join(f.arguments)})`",
            ", ".join(f"`{a}`" for a in f.aliases),
            f.description,
        ]
        for name, f in FUNCTIONS.items()
    ]
    tables = {
        "curves": _table(["Name", "Formula", "Coefficients", "What it is"], curves),
        "functions": _table(["Function", "Also", "What it is"], functions),
        "methods": _table(
            ["Problem", "Methods"], [[p.capitalize(), ", ".join(m)] for p, m in solvers.items()]
        )
        + "\n"
        + _table(
            ["Method", "What it is for"],
            [[f"`{m['name']}`", m["description"]] for m in listed["methods"]],
        ),
    }
    for path in sorted(_DOCS.glob("*.md")):
        text = path.read_text("utf-8")
        marked = [name for name in tables if f"<!-- {name} -->" in text]
        for name in marked:
            between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
            text = re.sub(between, f"\n{tables[name]}\n", text)
        if marked:
            yield path, text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")

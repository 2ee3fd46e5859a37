"""A fit checks itself: the reply's `tests`, and the warnings that its residuals give.

    Estimate → Residuals → Measures → Finding
        linearisation.py   measures.py   verdict.py, findings.py

Small fits of one shape are measured together. A large one is measured on an excerpt (`large.py`).
"""

from collections.abc import Sequence
from typing import Any

from fitd.data.excerpt import is_large
from fitd.inference.checks.examination import Examined, examine, examine_alone, is_stackable
from fitd.inference.checks.findings import Finding
from fitd.inference.checks.hypotheses import Tests, tests_of
from fitd.inference.checks.large import examine_large
from fitd.problem.estimate import Estimate, alike


def check_all(estimates: Sequence[Estimate]) -> list[tuple[Tests, Finding | None]]:
    """The tests of fits that share a spec and columns, and what is wrong with each, if anything."""
    checked: list[Any] = [None] * len(estimates)
    for indexes in alike(estimates):
        group = [estimates[k] for k in indexes]
        totals, findings = zip(*_examine_alike(group), strict=True)
        for k, tests, finding in zip(indexes, tests_of(group, totals), findings, strict=True):
            checked[k] = tests, finding
    return checked


def _examine_alike(estimates: list[Estimate]) -> list[Examined]:
    if is_large(estimates[0].problem.data.rows.count):
        return list(map(examine_large, estimates))
    return examine(estimates) if is_stackable(estimates[0]) else list(map(examine_alone, estimates))

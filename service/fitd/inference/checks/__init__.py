"""A fit checks itself: the reply's `tests`, and the warnings that its residuals give.

    Estimate → Residuals → Measures → Finding
        linearisation.py   measures.py   verdict.py, findings.py

Small fits of one shape are measured together. A large one is measured on an excerpt (`large.py`).
"""

from collections import defaultdict
from collections.abc import Sequence

from fitd.data.excerpt import is_large
from fitd.inference.checks.examination import Examined, examine, examine_alone, is_stackable
from fitd.inference.checks.findings import Finding
from fitd.inference.checks.hypotheses import Tests, tests_of
from fitd.inference.checks.large import examine_large
from fitd.problem.estimate import Estimate


def check_all(estimates: Sequence[Estimate]) -> list[tuple[Tests, Finding | None]]:
    """The tests of fits that share a spec and columns, and what is wrong with each, if anything."""
    examined: dict[int, Examined] = {}
    stacks: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, estimate in enumerate(estimates):
        rows = estimate.problem.data.rows.count
        if is_large(rows):
            examined[index] = examine_large(estimate)
        elif not is_stackable(estimate):
            examined[index] = examine_alone(estimate)
        else:
            stacks[rows, len(estimate.values)].append(index)
    for indexes in stacks.values():
        examined.update(zip(indexes, examine([estimates[k] for k in indexes]), strict=True))
    all_totals, findings = zip(*(examined[k] for k in range(len(estimates))), strict=True)
    return list(zip(tests_of(estimates, all_totals), findings, strict=True))

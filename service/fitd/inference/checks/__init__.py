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
from fitd.models.curves.model import CurveModel
from fitd.problem.estimate import Estimate


def check_all(estimates: Sequence[Estimate]) -> list[tuple[Tests, Finding | None]]:
    """The tests of fits that share a spec and columns, and what is wrong with each, if anything."""
    alike: dict[object, list[int]] = defaultdict(list)
    for index, estimate in enumerate(estimates):
        problem, model = estimate.problem, estimate.problem.model
        terms = model.formula if isinstance(model, CurveModel) else model.names
        alike[problem.data.rows.count, terms].append(index)
    examined: dict[int, Examined] = {}
    for indexes in alike.values():
        examined.update(zip(indexes, _examine_alike([estimates[k] for k in indexes]), strict=True))
    totals, findings = zip(*(examined[k] for k in range(len(estimates))), strict=True)
    return list(zip(tests_of(estimates, totals), findings, strict=True))


def _examine_alike(estimates: list[Estimate]) -> list[Examined]:
    if is_large(estimates[0].problem.data.rows.count):
        return list(map(examine_large, estimates))
    return examine(estimates) if is_stackable(estimates[0]) else list(map(examine_alone, estimates))

"""A fit checks itself: the reply's `tests`, and the warnings that its residuals give.

    Estimate → Residuals → Measures → Finding
        linearisation.py   measures.py   verdict.py, findings.py

A lot of small fits is measured and tested together, and only those that show some sign are judged.
A large fit is measured on an excerpt (`large.py`).

Checks have no partial answer. Those that outlast the deadline's `overtime` raise `OutOfTimeError`.
"""

import numpy as np

from fitd.data.excerpt import is_large
from fitd.estimation.lot import Lot
from fitd.inference.checks.examination import examine, examine_alone, is_stackable
from fitd.inference.checks.findings import Finding
from fitd.inference.checks.hypotheses import Tests, run_tests, written_tests
from fitd.inference.checks.large import examine_large


def check_all(lot: Lot) -> tuple[list[Tests], dict[int, Finding]]:
    """Each fit's tests; and by their indexes, what is wrong with some."""
    are_large = is_large(lot.first.data.rows.count)
    if not are_large and is_stackable(lot.estimates[0]):
        tests, findings = examine(lot)
    else:
        examined = list(map(examine_large if are_large else examine_alone, lot.estimates))
        replicates = np.array([(own.levels, own.pure_error) for own, _ in examined], np.float64)
        tests = run_tests(lot, *replicates.T)
        findings = {fit: finding for fit, (_, finding) in enumerate(examined) if finding}
    return written_tests(lot, tests), findings

"""Many data sets with one spec, by the same steps as a single fit."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fitd.budget import Budget
from fitd.errors import FitError
from fitd.fitting.curves.fit import fit_curves
from fitd.fitting.curves.stacks import STACK_ROWS
from fitd.fitting.curves.tasks import curve_task
from fitd.fitting.data import Dataset
from fitd.fitting.fit import attempt, check, control_for, fit_observed, observed
from fitd.fitting.report import report
from fitd.fitting.results import FitReply
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.task import Task
from fitd.solvers.threads import spread

#: The rows in one share of the work. Each share must be worth its set-up.
_SHARE_ROWS = 12_000


@np.errstate(all="ignore")
def fit_many(
    spec: FitSpec, datasets: Sequence[Dataset | FitError], budget: Budget
) -> list[FitReply | FitError]:
    """In the order given. An error among the data sets is passed through as its result."""
    check(spec, budget)
    batch = _Batch(spec, datasets, budget)
    alike = defaultdict(list)
    for index, data in enumerate(datasets):
        if isinstance(data, FitError):
            batch.replies[index] = data
        else:
            alike[len(data.y)].append(index)
    shares = []
    for rows, indexes in alike.items():
        size = _SHARE_ROWS // max(rows, 10) + 1
        shares += [(rows, indexes[first : first + size]) for first in range(0, len(indexes), size)]
    spread(lambda share: batch.fit_share(*share), shares)
    return [batch.replies[index] for index in range(len(datasets))]


class _Batch:
    def __init__(
        self, spec: FitSpec, datasets: Sequence[Dataset | FitError], budget: Budget
    ) -> None:
        self.spec, self.budget, self.control = spec, budget, control_for(spec, budget)
        self.datasets = {k: data for k, data in enumerate(datasets) if isinstance(data, Dataset)}
        self.replies: dict[int, FitReply | FitError] = {}
        # Threads that both run Python only fight over the GIL, so they take turns at that.
        self.turn = threading.Lock()

    def fit_share(self, rows: int, indexes: list[int]) -> None:
        spec, small = self.spec, rows <= STACK_ROWS
        if small and isinstance(spec.model, Curve) and not spec.chooses:
            indexes = self._fit_stacks(spec.model, indexes)
        with self.turn if small else contextlib.nullcontext():
            for index in indexes:
                self.replies[index] = attempt(self._fit_alone, self.datasets[index])

    def _fit_alone(self, data: Dataset) -> FitReply:
        self.budget.deadline.check()
        return fit_observed(self.spec, observed(self.spec, data, self.budget), self.budget)

    def _task(self, curve: Curve, data: Dataset) -> Task:
        self.budget.deadline.check()
        return curve_task(
            self.spec, curve, observed(self.spec, data, self.budget), self.budget, self.control
        )

    def _fit_stacks(self, curve: Curve, indexes: list[int]) -> list[int]:
        """Gives the members of any stack that raised. Solved alone, only the bad one will fail."""
        stacks: dict[object, dict[int, Task]] = defaultdict(dict)
        with self.turn:
            for index in indexes:
                task = attempt(self._task, curve, self.datasets[index])
                if isinstance(task, FitError):
                    self.replies[index] = task
                else:
                    stacks[task.data.names, task.data.rows.count][index] = task
        left, limits = list[int](), self.budget.limits
        for stack in stacks.values():
            fits = attempt(fit_curves, list(stack.values()))
            if isinstance(fits, FitError):
                left += stack
                continue
            with self.turn:
                for index, found in zip(stack, fits, strict=True):
                    self.replies[index] = (
                        found
                        if isinstance(found, FitError)
                        else attempt(report, *found, None, limits)
                    )
        return left

"""Many data sets with one spec: first the ordinary ones, and then the others."""

import contextlib
import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.rows import STACK_ROWS
from fitd.fitting.curves.fit import fit_curves
from fitd.fitting.fit import check, fit_observed, observed, task_for
from fitd.fitting.ordinary import fit_ordinary, may_be_ordinary
from fitd.fitting.report import report
from fitd.fitting.results import FitReply
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.task import Task
from fitd.runtime.budget import Budget
from fitd.runtime.errors import FitError, attempt
from fitd.runtime.threads import locked, parallel_map

#: The rows in one share of the work. Each share must be worth its set-up.
_SHARE_ROWS = 12_000
#: Setting up a stack takes as long as this many small fits.
_FEW = 4


Fit = TypeVar("Fit")
Members = list[tuple[int, Dataset]]
Results = Iterator[tuple[int, FitReply | FitError]]


@np.errstate(all="ignore")
def fit_many(
    spec: FitSpec,
    datasets: Sequence[Dataset | FitError],
    budget: Budget,
    pack: Callable[[FitReply], Fit],
) -> list[Fit | FitError]:
    """Each fit as `pack` makes it, in the order given. An error among the data sets is passed
    through as its result."""
    check(spec, budget)
    results: list[Any] = list(datasets)
    turn = threading.Lock()

    def fit_share(way: Callable[[FitSpec, Members, Budget], Results], share: Members) -> None:
        with locked(turn) if _is_small(share) else contextlib.nullcontext():
            for index, found in way(spec, share, budget):
                results[index] = found if isinstance(found, FitError) else pack(found)

    if may_be_ordinary(spec):
        parallel_map(functools.partial(fit_share, _ordinary), _shares(results))
    parallel_map(functools.partial(fit_share, _others), _shares(results))
    return results


def _shares(items: list[Any]) -> list[Members]:
    """The data sets among these, in lots of one shape."""
    alike: dict[object, Members] = defaultdict(list)
    for index, data in enumerate(items):
        if isinstance(data, Dataset):
            alike[data.x.names, len(data.y)].append((index, data))
    shares = []
    for members in alike.values():
        # An even number of them keeps two threads busy to the end.
        pairs = len(members) * max(len(members[0][1].y), 10) // (2 * _SHARE_ROWS) + 1
        size = max(-(-len(members) // (2 * pairs)), _FEW if _is_small(members) else 1)
        shares += [members[first : first + size] for first in range(0, len(members), size)]
    return shares


def _is_small(members: Members) -> bool:
    """Whether these, which have one shape, cost mostly Python when fitted one by one."""
    data = members[0][1]
    return len(data.y) <= STACK_ROWS and len(data.y) * len(data.x.names) <= 8 * STACK_ROWS


def _task(spec: FitSpec, data: Dataset, budget: Budget) -> Task:
    budget.deadline.check()
    return task_for(spec, observed(spec, data, budget), budget)


def _ordinary(spec: FitSpec, members: Members, budget: Budget) -> Results:
    if len(members) < _FEW or not _is_small(members):
        return
    for _, data in members:
        example = attempt(_task, spec, data, budget)
        if isinstance(example, Task) and example.data.kept is None:
            with contextlib.suppress(ArithmeticError):  # The usual steps find whose it is.
                yield from fit_ordinary(example, members)
            return


def _others(spec: FitSpec, members: Members, budget: Budget) -> Results:
    stacks = isinstance(spec.model, Curve) and not spec.chooses and _is_small(members)
    return (_in_stacks if stacks else _one_by_one)(spec, members, budget)


def _one_by_one(spec: FitSpec, members: Members, budget: Budget) -> Results:
    def fit(data: Dataset) -> FitReply:
        budget.deadline.check()
        return fit_observed(spec, observed(spec, data, budget), budget)

    return ((index, attempt(fit, data)) for index, data in members)


def _in_stacks(spec: FitSpec, members: Members, budget: Budget) -> Results:
    datasets, stacks = dict(members), defaultdict[int, dict[int, Task]](dict)
    for index, data in members:
        task = attempt(_task, spec, data, budget)
        if isinstance(task, FitError):
            yield index, task
        else:
            stacks[task.data.rows.count][index] = task
    for stack in stacks.values():
        fits = attempt(fit_curves, list(stack.values()))
        if isinstance(fits, FitError):  # Solved alone, only the bad one will fail.
            yield from _one_by_one(spec, [(index, datasets[index]) for index in stack], budget)
            continue
        for index, found in zip(stack, fits, strict=True):
            if isinstance(found, FitError):
                yield index, found
            else:
                yield index, attempt(report, *found, None, budget.limits)

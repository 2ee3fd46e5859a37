"""Measuring x from its smallest value, where an exponential would overflow from zero."""

from collections.abc import Callable, Sequence

from fitd.fitting.constraints import constrain
from fitd.fitting.curves.tasks import curve_of
from fitd.fitting.task import Outcome, Task
from fitd.runtime.errors import FitError


def _is_far(low: float, high: float) -> bool:
    return max(low, -high) > 3 * (high - low)


def _overflows(low: float, high: float, rates: list[float]) -> bool:
    """Whether an exponential changes by more than e³⁰ before the data begin."""
    return max(map(abs, rates)) * max(low, -high) > 30


def needs_no_origin(low: float, high: float, rates: list[float]) -> bool:
    return not (_is_far(low, high) or _overflows(low, high, rates))


def _from_smallest(task: Task) -> Task:
    return task._replace(model=curve_of(task)._replace(x_origin=task.data.survey.low[0]))


def fit_with_origins(
    tasks: Sequence[Task],
    rates: tuple[str, ...],
    fit: Callable[[list[Task]], list[Outcome | FitError]],
) -> tuple[list[Task], list[Outcome | FitError]]:
    """Fit from the origin that looks right, and again wherever the rates show that it was not."""
    spec, indexes = tasks[0].spec, [tasks[0].model.names.index(rate) for rate in rates]
    ranges = [(task.data.survey.low[0], task.data.survey.high[0]) for task in tasks]
    far = [_is_far(*own) for own in ranges]
    probes = [_from_smallest(t) if is_far else t for t, is_far in zip(tasks, far, strict=True)]
    # What the caller says of an amplitude or a phase holds for one origin only.
    uncertain = [k for k in range(len(tasks)) if far[k] and (spec.parameters or spec.penalty)]
    rules = {name: rule for name, rule in spec.parameters.items() if name in rates}
    loose = spec._replace(parameters=rules, penalty=None)
    for k in uncertain:
        constraints = constrain(loose, probes[k].data, probes[k].model)
        probes[k] = probes[k]._replace(spec=loose, constraints=constraints)
    found: dict[int, Outcome | FitError] = {}
    for group in (uncertain, [k for k, probe in enumerate(probes) if probe.spec is not loose]):
        if group:
            found.update(zip(group, fit([probes[k] for k in group]), strict=True))
    outcomes, placed, again = [found[k] for k in range(len(tasks))], [], []
    for index, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True)):
        wanted = far[index]
        if isinstance(outcome, Outcome):
            wanted = _overflows(*ranges[index], [outcome.values[rate] for rate in indexes])
        placed.append(_from_smallest(task) if wanted else task)
        if probes[index].spec is loose or wanted != far[index]:
            again.append(index)
    if again:
        for index, outcome in zip(again, fit([placed[index] for index in again]), strict=True):
            outcomes[index] = outcome
    return placed, outcomes

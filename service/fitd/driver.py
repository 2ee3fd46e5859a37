"""The one path from a spec and data to fits. A single fit is a batch of one.

    Dataset → Observations → Problem → Estimate → Fit

Each step takes a list. Whatever fails for one member becomes that member's result.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.observations import Observations, observe_all, shape_of
from fitd.data.rows import STACK_ROWS
from fitd.estimation import methods
from fitd.estimation.joint.solving import check_joint, solve_jointly
from fitd.inference.derived import refuse_if_none_fits, with_known_names
from fitd.inference.fit import Fit
from fitd.inference.joint.formulas import sort_formulas
from fitd.inference.joint.summary import JointFit, check_joint_formulas, summarise_jointly
from fitd.inference.summary import check_requested, summarise
from fitd.problem.definition import Problem, poser
from fitd.problem.estimate import Estimate
from fitd.problem.joining import pose_jointly, with_one_spec
from fitd.problem.joint import Id, member_error
from fitd.problem.memory import SMALL_CELLS, joint_member_bytes
from fitd.problem.noise import noise_model
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.attempts import attempt, attempt_each, attempt_together, in_groups, only
from fitd.runtime.budget import Budget, Limits
from fitd.runtime.collector import collector_paused
from fitd.runtime.errors import FitError
from fitd.runtime.threads import locked, parallel_map
from fitd.runtime.wording import form_field
from fitd.selection.choose import choose

Kept = TypeVar("Kept")

#: The values in the rows and factors of one lot of a batch: enough to be worth a stack's set-up,
#: and few enough that the lot's fits take little memory.
_LOT_CELLS = 50_000
#: However few its rows and columns, a member costs as much as with these.
_OVERHEAD_ROWS, _NARROW = 20, 4
#: Setting up a stack takes as long as this many small fits.
_SMALLEST_STACK = 4
#: Up to this many values of x, a fit costs mostly Python.
_PYTHON_CELLS = 8 * STACK_ROWS


@np.errstate(all="ignore")
def fit_one(spec: FitSpec, data: Dataset | Observations, budget: Budget) -> Fit:
    """`Observations` are for rows that are not in memory, or that are checked already."""
    if spec.shared is not None:
        raise FitError(
            f"{form_field('shared')} is for several data sets, and this is one. Name a column to "
            "group by, or several y; or leave it out.",
            "/shared",
            "needs several data sets",
        )
    check(spec, budget.limits)
    observations = _observe_alike(spec, budget, [data]) if isinstance(data, Dataset) else [data]
    return only(_fit_all(spec, observations, budget))


@np.errstate(all="ignore")
def fit_many(
    spec: FitSpec,
    datasets: Sequence[Dataset | FitError],
    budget: Budget,
    keep: Callable[[Fit], Kept],
) -> list[Kept | FitError]:
    """What `keep` makes of each fit, in the order given. An error stays its member's result.

    Threads share the members in lots of one shape, and a lot's fits are freed once they are kept.
    """
    check(spec, budget.limits)
    results: list[Any] = list(datasets)
    python_turn = threading.Lock()

    def fit_members(members: list[Dataset]) -> Sequence[Kept | FitError]:
        if late := attempt(budget.deadline.check):
            return [late] * len(members)
        observations = attempt_together(partial(_observe_alike, spec, budget), members)
        return attempt_each(keep, _fit_all(spec, observations, budget))

    def fit_lot(lot: dict[int, Dataset]) -> None:
        members = list(lot.values())
        if _is_small(members[0]):
            with collector_paused(), locked(python_turn):
                found = fit_members(members)
        else:
            found = fit_members(members)
        for index, result in zip(lot, found, strict=True):
            results[index] = result

    parallel_map(fit_lot, _lots(spec, datasets))
    if spec.derived:
        refuse_if_none_fits(results)
    return results


@np.errstate(all="ignore")
def fit_jointly(
    spec: FitSpec,
    members: Sequence[tuple[Id, Dataset | FitError]],
    budget: Budget,
    keep: Callable[[Fit], Kept],
) -> tuple[list[Kept], JointFit]:
    """One fit to data sets that share the parameters in `spec.shared`, and what `keep` makes of
    each member's. A bad one refuses it."""
    check_joint(spec)
    check(spec, budget.limits)
    # The members' records are made and freed within the pause, so the collector never sees them.
    with collector_paused():
        return only([attempt(_fit_jointly, spec, members, budget, keep)])


def _fit_jointly(
    spec: FitSpec,
    members: Sequence[tuple[Id, Dataset | FitError]],
    budget: Budget,
    keep: Callable[[Fit], Kept],
) -> tuple[list[Kept], JointFit]:
    ids = [name for name, _ in members]
    problems = _pose_members(spec, ids, [data for _, data in members], budget)
    spec, names = problems[0].spec, problems[0].model.names
    formulas = sort_formulas(spec, ids, names)
    # Profiles hold the caller's parameters, which a polynomial's centred basis does not show.
    is_bent = spec.has_bounds or noise_model(spec.loss, problems[0].data)
    raw = range(len(names)) if is_bent else formulas.used
    problem = pose_jointly(ids, with_one_spec(problems, formulas.each), raw)
    problem = problem._replace(compared=[parameter for _, parameter in formulas.places])
    with_known_names(problem.first)
    check_joint_formulas(problem, formulas)
    return summarise_jointly(budget, solve_jointly(problem), formulas, keep)


def _pose_members(
    spec: FitSpec, ids: Sequence[Id], datasets: Sequence[Dataset | FitError], budget: Budget
) -> list[Problem]:
    pose = poser(spec, budget)

    def pose_member(data: Observations) -> Problem:
        problem = pose(data)
        claims.keep(joint_member_bytes(problem.data.rows.count, len(problem.model.names) + 1))
        return problem

    observations = attempt_together(partial(_observe_all, spec, budget), datasets)
    problems = []
    for index, found in enumerate(attempt_each(pose_member, observations, budget.deadline)):
        if isinstance(found, FitError):
            raise member_error(ids, index, found, datasets[index])
        problems.append(found)
    return problems


@np.errstate(all="ignore")
def parameter_names(spec: FitSpec, data: Dataset, budget: Budget) -> list[str]:
    """Of a model whose size is stated."""
    spec.model.check(budget.limits)
    return list(spec.model.build(observed(spec, budget, data), budget.limits).names)


def check(spec: FitSpec, limits: Limits) -> None:
    """Refuse what no data could make right, before any are read."""
    methods.check(spec, limits)
    check_requested(spec, limits)


@np.errstate(all="ignore")
def observed(spec: FitSpec, budget: Budget, data: Dataset) -> Observations:
    """The rows that count, in blocks of a size that suits the spec's model."""
    return only(_observe_alike(spec, budget, [data]))


def _observe_all(
    spec: FitSpec, budget: Budget, datasets: Sequence[Dataset]
) -> list[Observations | FitError]:
    """For data sets of any shapes."""
    return in_groups(partial(_observe_alike, spec, budget), datasets, list(map(shape_of, datasets)))


def _observe_alike(
    spec: FitSpec, budget: Budget, datasets: Sequence[Dataset]
) -> list[Observations | FitError]:
    """For data sets of one `shape_of`."""
    width = spec.model.width(len(datasets[0].x.names))
    return observe_all(datasets, spec.intake, width, budget.deadline)


def _fit_all(
    spec: FitSpec, observations: Sequence[Observations | FitError], budget: Budget
) -> list[Fit | FitError]:
    """For data sets with the same columns."""
    estimates: list[Estimate | FitError]
    if spec.is_settled:
        problems = attempt_each(poser(spec, budget), observations)
        if spec.derived:
            problems = attempt_each(with_known_names, problems)
        estimates = attempt_together(methods.solve_all, problems)
    else:
        chosen = partial(choose, spec, budget=budget)
        estimates = attempt_each(chosen, observations, budget.deadline)
    return attempt_together(partial(summarise, budget), estimates)


def _lots(spec: FitSpec, datasets: Sequence[Dataset | FitError]) -> list[dict[int, Dataset]]:
    """The data sets by their indexes, in lots of one `shape_of`."""
    alike: dict[object, list[tuple[int, Dataset]]] = defaultdict(list)
    for index, data in enumerate(datasets):
        if isinstance(data, Dataset):
            alike[shape_of(data)].append((index, data))
    lots = []
    for members in alike.values():
        example = members[0][1]
        rows, width = max(len(example.y), _OVERHEAD_ROWS), spec.model.width(len(example.x.names))
        cells = (rows + width) * max(width, _NARROW)
        if not spec.model.is_linear:  # A curve's factor is wider than its rows.
            cells = max(cells, spec.model.expected_parameters(rows, len(example.x.names)) ** 2)
        # An even number of lots keeps two threads busy to the end.
        pairs = len(members) * cells // (2 * _LOT_CELLS) + 1
        size = max(-(-len(members) // (2 * pairs)), _SMALLEST_STACK if cells <= SMALL_CELLS else 1)
        lots += [dict(members[first : first + size]) for first in range(0, len(members), size)]
    return lots


def _is_small(data: Dataset) -> bool:
    return len(data.y) <= STACK_ROWS and data.x.values.size <= _PYTHON_CELLS

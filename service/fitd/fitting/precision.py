"""What the Jacobian at a fit says of its parameters: rank, covariance and which are identified."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.fitting.frame import Frame
from fitd.fitting.task import Held, Precision, Task
from fitd.runtime.arrays import Floats
from fitd.solvers.linalg.direct import Inverse, rank_tolerance, solve_any_rank
from fitd.solvers.linalg.factors import squared, triangle

Invert = Callable[[Floats, Floats, float, int], Inverse]


def invert_free(
    task: Task,
    frame: Frame | None,
    factor: Floats,
    params: Floats,
    held: Held,
    invert: Invert = solve_any_rank,
) -> Inverse:
    """Solve the linearised problem with the `held` parameters left where they are.

    The answer is a step from `params`, and all of it is in the model's coordinates.
    """
    model = task.model
    tolerance = rank_tolerance(task.data.rows.count, len(model.names))
    if not model.is_linear:
        tolerance *= 10  # A derivative gathers the rounding of a whole formula.
    if frame is None:
        return invert(squared(factor), model.noise, tolerance, int(model.has_intercept))
    free = np.array([index not in held for index in frame.pinned.tolist()])
    stacked = frame.with_ridge(factor, model.scaled(params))[:, np.append(free, True)]
    directions = frame.directions[:, free]
    exempt = model.has_intercept and free[0] and frame.pinned[0] < 0
    found = invert(squared(triangle(stacked)), frame.noise[free], tolerance, int(exempt))
    null = None if found.null is None else directions @ found.null
    return Inverse(directions @ found.params, directions @ found.root, found.condition, null)


def lengths(rows: NDArray[np.floating[Any]]) -> Floats:
    """The length of each row, without overflow."""
    largest = np.abs(rows).max(axis=1, initial=1e-300)
    return largest * np.sqrt(((rows / largest[:, None]) ** 2).sum(axis=1))


def in_callers_units(scaled: list[float], exponents: Sequence[int]) -> list[float]:
    try:
        return list(map(math.ldexp, scaled, exponents))
    except OverflowError:
        return np.ldexp(scaled, exponents).tolist()


def unit_errors_of(transform: Floats, root: Floats, exponents: Sequence[int]) -> list[float]:
    """The standard errors of the caller's parameters, from a root of the params' covariance."""
    rows = np.dot(transform, root).tolist()
    return in_callers_units(list(itertools.starmap(math.hypot, rows)), exponents)


def assess(task: Task, factor: Floats, inverse: Inverse, held: Held) -> Precision:
    model, root = task.model, inverse.root
    if task.spec.is_penalised:
        effective = min(
            round(float(((factor[:, :-1] @ root) ** 2).sum()), 12), task.data.rows.count
        )
        return Precision(
            factor, root, [math.nan] * len(model.names), root.shape[1], effective, inverse.condition
        )
    unit_errors = unit_errors_of(model.transform, root, model.exponents)
    unidentified: list[int] = []
    if inverse.null is not None:
        # A parameter is identified if no direction that the data cannot see changes it.
        sizes = lengths(factor[:, :-1].T)
        sizes = np.where(sizes > np.maximum(model.noise, 1e-300), sizes, 1.0)
        null = inverse.null / lengths((inverse.null * sizes[:, None]).T)
        changed = lengths(model.transform @ null) > 1e-7 * lengths(model.transform / sizes)
        unidentified = [int(index) for index in np.flatnonzero(changed) if index not in held]
    condition = inverse.condition if inverse.null is None else math.inf
    for index in (*held, *unidentified):
        unit_errors[index] = math.nan
    return Precision(
        factor, root, unit_errors, root.shape[1], root.shape[1], condition, unidentified
    )


def reported_values(task: Task, params: Floats, held: Held) -> list[float]:
    scaled = task.model.scaled(params)
    if task.constraints is not None:
        scaled = np.clip(scaled, task.constraints.lower, task.constraints.upper)
        scaled[list(held)] = list(held.values())
    return in_callers_units(scaled.tolist(), task.model.exponents)


def penalty_at(task: Task, params: Floats, held: Held) -> float:
    if task.constraints is None:
        return 0.0
    scaled = task.model.scaled(params).copy()
    scaled[list(held)] = list(held.values())
    return task.constraints.penalty(scaled)

"""A joint minimum as each member sees it: an `Estimate` with the joint fit's information."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from fitd.data.rows import HeldRows
from fitd.data.survey import VARIATION, WEIGHTED_SQUARES, Sums
from fitd.estimation.facts import facts_of_data
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.estimation.noise import held_estimate
from fitd.models.model import linearised
from fitd.objectives.m_estimators import MEstimator, residual_sizes
from fitd.objectives.noise import variation_of
from fitd.problem.estimate import Estimate
from fitd.problem.information import FORMULA_ROUNDING, Information, allow_for_boundaries, assess
from fitd.problem.noise import noise_model
from fitd.runtime.arrays import Floats, Ints, Records
from fitd.solvers.linalg.direct import Inverse, rank_tolerance, solve_any_rank
from fitd.solvers.linalg.factors import squared, triangle
from fitd.solvers.nonlinear.elimination import eliminate
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.solution import Solution, Stop


class JointInformation:
    """The inverse of the joint JᵀWJ, by blocks. It is in the variables and the joint units.

    The covariance for unit noise is K Kᵀ. Member m's rows of K are `roots[m]`, whose own columns
    belong to that member alone, and whose shared columns are common to all.
    """

    def __init__(self, minimum: JointMinimum) -> None:
        is_shared = minimum.problem.variables.is_shared
        self.factors = np.where(np.isfinite(minimum.settled.factors), minimum.settled.factors, 0.0)
        self.are_free = minimum.arrow.are_free(minimum.table)
        elimination = eliminate(self.factors, self.are_free & ~is_shared)
        directions, removed = elimination.directions(), elimination.removed

        shared = np.flatnonzero(self.are_free[0] & is_shared)
        #: (members, variables): the length of each column.
        self.norms = np.sqrt(np.einsum("mrk,mrk->mk", self.factors, self.factors)[:, :-1])
        self.roots = directions * removed[:, None]
        #: (members, variables): the columns of `roots` that are not zero.
        self.columns = removed.copy()
        self.rank = int(removed.sum())
        #: (members, variables, directions): those that the data cannot see, or zeros.
        self.unseen = directions * (self.are_free & ~is_shared & ~removed)[:, None]
        if not len(shared):
            return
        tolerance = FORMULA_ROUNDING * rank_tolerance(len(minimum.held.y), len(is_shared))
        rounding = tolerance * np.linalg.norm(self.norms[:, shared], axis=0)
        inverse = solve_any_rank(elimination.merged(shared), rounding, tolerance)
        seen, unseen = shared[: inverse.root.shape[1]], shared[inverse.root.shape[1] :]
        self.roots[:, :, seen] = directions[:, :, shared] @ inverse.root
        self.columns[:, seen] = True
        self.rank += len(seen)
        if inverse.null is not None:
            self.unseen[:, :, unseen] = directions[:, :, shared] @ inverse.null


def member_roots(minimum: JointMinimum, information: JointInformation) -> Floats:
    """Each member's rows of K, in its own params and units."""
    bases, roots = minimum.problem.variables.bases, information.roots
    return (roots if bases is None else bases @ roots) / minimum.problem.ratios[:, None, None]


def member_estimates(minimum: JointMinimum, information: JointInformation) -> Lot:
    """A member's effective parameters are the sum of its rows' leverages, so that the members'
    degrees of freedom add up to the joint fit's."""
    problem, lot = minimum.problem, _as_least_squares(minimum, information)
    estimates = lot.estimates
    if minimum.noise is not None:
        estimates = list(map(_with_held_rows, estimates))
    elif isinstance(loss := problem.first.spec.loss, MEstimator):
        scales = zip(estimates, (minimum.scale * problem.ratios).tolist(), strict=True)
        estimates = [_with_scale(estimate, loss, scale) for estimate, scale in scales]
    is_plain = information.columns.all(axis=1) & (problem.variables.bases is None)
    if others := np.flatnonzero(~is_plain).tolist():
        estimates = list(estimates)
        for k in others:
            estimates[k] = _assessed(estimates[k], minimum, information, k)
    return lot if estimates is lot.estimates else Lot.of(estimates)


def _as_least_squares(minimum: JointMinimum, information: JointInformation) -> Lot:
    """The estimates as they are if the variables are the params, and all are free and seen."""
    problem, table, exponents = minimum.problem, minimum.table, minimum.problem.variables.exponents
    ratios, roots, size = problem.ratios, member_roots(minimum, information), table.shape[1]
    factors = information.factors * ratios[:, None, None]
    basis = information.factors[:, :, :-1] @ information.roots
    effective = np.einsum("mrk,mrk->m", basis, basis).round(9)
    unit_errors = np.sqrt(np.einsum("mkd,mkd->mk", information.roots, information.roots))
    conditions = (unit_errors * information.norms).max(axis=1, initial=1.0)
    unit_errors = np.ldexp(unit_errors / ratios[:, None], exponents)
    facts = facts_of_data(problem.members)
    values, sums = np.ldexp(table, exponents), _sums(minimum, facts)
    facts["squares"], facts["variation"] = sums[WEIGHTED_SQUARES], sums[VARIATION]
    facts["effective_parameters"], facts["spare"] = effective, problem.sizes - effective
    facts["condition"] = conditions
    facts["stop"] = np.maximum(minimum.settled.stops, minimum.solution.stop)

    numbers = unit_errors.tolist(), itertools.repeat(size), effective.tolist(), conditions.tolist()
    informations = map(Information, factors, roots, *numbers)
    parts = _solutions(minimum, facts["stop"]), values.tolist(), map(Sums, *sums.tolist())
    method, none_active = minimum.method, dict[int, float]()
    estimates = [
        Estimate(member, solution, row, none_active, own, found, own.weighted_squares, method)
        for member, solution, row, own, found in zip(
            problem.members, *parts, informations, strict=True
        )
    ]
    return Lot(estimates, values, facts, unit_errors, roots, _curves(minimum, facts))


def _curves(minimum: JointMinimum, facts: Records) -> tuple[Stack, Floats] | None:
    """`Lot.curves`, if the members are curves on one number of rows: the joined rows, folded."""
    problem, whole, variables = minimum.problem, minimum.problem.whole, minimum.problem.variables
    if variables.bases is not None or np.ptp(problem.sizes):
        return None
    count, size = minimum.table.shape
    x = np.ascontiguousarray(problem.inputs(whole.x)).reshape(count, -1, whole.x.shape[1])
    own_roots = facts["unit"] * facts["y_scale"]
    weights = (
        whole.weights.reshape(count, -1) * (problem.data.weights.root / own_roots[:, None]) ** 2
    )
    units = np.column_stack([facts["y_scale"], facts["y_mean"]])
    arrays = x, whole.y.reshape(count, -1), weights, units, unconstrained(size, count)
    return Stack(variables.formula.program, *arrays), np.ascontiguousarray(minimum.table)


def _solutions(minimum: JointMinimum, stops: Ints) -> list[Solution]:
    """Each member's, with the joint fit's steps in its own units."""
    problem, joint = minimum.problem, minimum.solution
    params: Iterable[Floats] = minimum.table
    if problem.variables.bases is not None:
        params = itertools.starmap(problem.params, enumerate(minimum.table))
    named = map(list(Stop).__getitem__, stops.tolist())
    histories: Iterable[Sequence[float] | Floats] = itertools.repeat(())
    if problem.first.control.keep_history:
        histories = np.outer(problem.ratios**2, joint.history)
    return list(map(Solution, params, named, itertools.repeat(joint.iterations), histories))


def joint_sums(minimum: JointMinimum) -> Sums:
    """Of all the rows, with the variation about their one mean."""
    problem, data = minimum.problem, minimum.data
    residuals, weighted = _residuals(minimum)
    sizes = np.abs(residuals) * data.y_scale
    noise = minimum.noise
    variation = variation_of(data) if noise is None else noise.variation(problem.data, data)
    totals = sizes.sum(), sizes @ sizes, weighted @ weighted, variation, sizes.max()
    return Sums(*map(float, totals))


def _residuals(minimum: JointMinimum) -> tuple[Floats, Floats]:
    """y − model in the caller's units; and √w r of the held rows, in the joint units."""
    problem, whole, held = minimum.problem, minimum.problem.whole, minimum.held
    residuals = own = minimum.held_residuals
    if minimum.noise is not None:
        residuals = whole.y - problem.at(whole.x, minimum.table)
    return residuals, own * problem.data.y_scale * np.sqrt(held.weights)


def _sums(minimum: JointMinimum, facts: Records) -> Floats:
    """Each member's, in its own units: (the fields of `Sums`, members)."""
    problem, held, ratios = minimum.problem, minimum.held, minimum.problem.ratios
    residuals, weighted = _residuals(minimum)
    sizes = np.abs(residuals) * facts["y_scale"].repeat(problem.sizes)
    deviations = (held.y - facts["y_mean"].repeat(problem.sizes)) * problem.data.y_scale
    columns = (
        problem.totals(sizes),
        problem.totals(sizes**2),
        problem.totals(weighted**2) * ratios**2,
        problem.totals(deviations**2 * held.weights) * ratios**2,
        np.maximum.reduceat(sizes, problem.edges[:-1]),
    )
    return np.array(columns)


def _with_held_rows(estimate: Estimate) -> Estimate:
    """With the last weights of its noise model, and that model's objective."""
    problem = estimate.problem
    noise = noise_model(problem.spec.loss, problem.data)
    assert noise is not None
    located = noise.observed_rows(problem.data).derive(noise.locate, problem.model, estimate.params)
    held = held_estimate(problem, noise, located, estimate.solution, {})
    return held._replace(
        values=estimate.values, active={}, information=estimate.information, method=estimate.method
    )


def _with_scale(estimate: Estimate, loss: MEstimator, scale: float) -> Estimate:
    rows = estimate.residual_rows()
    residuals = rows.sample(rows.count)
    sizes = residual_sizes(residuals, estimate.problem.data.weights.are_given)
    kept = HeldRows([residuals], rows.count, estimate.problem.control.deadline)
    return estimate._replace(
        scale=scale, objective=loss.of_sizes(sizes, scale), kept_residuals=kept
    )


def _assessed(
    estimate: Estimate, minimum: JointMinimum, joint: JointInformation, k: int
) -> Estimate:
    """For a polynomial, whose variables are not its params; or where some are not free or seen."""
    problem, plain, variables = estimate.problem, estimate.information, minimum.problem.variables
    model, params, factor = problem.model, estimate.params, plain.factor
    unseen = joint.unseen[k][:, joint.unseen[k].any(axis=0)]
    if variables.bases is not None:
        assert problem.data.whole is not None
        factor = squared(triangle(linearised(problem.data.whole, model, params).T))
        unseen = variables.bases[k] @ unseen
    scaled = np.ldexp(minimum.table[k], variables.exponents - model.exponents).tolist()
    active = {index: scaled[index] for index in np.flatnonzero(~joint.are_free[k]).tolist()}
    root, null = plain.unit_root[:, joint.columns[k]], unseen if unseen.size else None
    found = assess(problem, factor, Inverse(params, root, plain.condition, null), active)
    found = found._replace(effective_parameters=plain.effective_parameters)
    # Every member gives a shared parameter the very same digits.
    values = np.where(variables.is_parameter, estimate.values, problem.values_at(params, active))
    information = allow_for_boundaries(problem, found, params)
    return estimate._replace(values=values.tolist(), active=active, information=information)

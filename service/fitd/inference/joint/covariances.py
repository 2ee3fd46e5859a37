"""The joint fit's covariance, as each member and as a section has it."""

import math
from collections.abc import Sequence

import numpy as np

from fitd.estimation.joint.members import JointInformation, member_roots
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.inference.covariance import Asymptotic, Classical, Covariance, jackknife_steps, with_root
from fitd.inference.joint.section import Section
from fitd.inference.levels import Covariances
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Flags, Floats
from fitd.solvers.linalg.factors import cholesky


def joint_covariances(
    minimum: JointMinimum,
    information: JointInformation,
    members: Lot,
    section: Section,
    whole: Estimate,
) -> tuple[Covariances, Covariance]:
    """Those of the members' estimates, and that of the section's, `whole`."""
    spec, ratios = whole.problem.spec, minimum.problem.ratios
    if isinstance(spec.loss, MEstimator):
        joint, deviation = Asymptotic().covariance(whole), Asymptotic().factors(whole)[0]
    else:
        joint = Classical().covariance(whole)
        deviation = joint.noise
    if spec.errors.allows_unequal_variance:
        if whole.degrees_of_freedom > 0:
            parts = minimum, information, members.estimates, section, whole
            each, joint = _sandwiches(*parts, joint.noise)
            return Covariances.of(each, spec.confidence), joint
        joint, deviation = with_root(whole, None, joint.noise, 0.0), math.nan
    is_known = joint.unit_root is not None and math.isfinite(deviation)
    noise, degrees = joint.noise, joint.degrees_of_freedom
    if is_known:
        return Covariances.pooled(members, noise * ratios, deviation * ratios, degrees), joint
    unknown = [math.nan] * minimum.table.shape[1]
    each = [Covariance(None, unknown, own, degrees) for own in (noise * ratios).tolist()]
    return Covariances.of(each, spec.confidence), joint


def _sandwiches(
    minimum: JointMinimum,
    information: JointInformation,
    members: Sequence[Estimate],
    section: Section,
    whole: Estimate,
    noise: float,
) -> tuple[list[Covariance], Covariance]:
    """HC3. Along the columns of K, its meat is an arrow too: only the shared corner is a sum over
    all the members."""
    is_shared, degrees = minimum.problem.variables.is_shared, float(whole.degrees_of_freedom)
    roots, ratios = member_roots(minimum, information), minimum.problem.ratios
    meats = np.empty(roots.shape)
    for k, own in enumerate(members):
        assert own.problem.data.whole is not None
        arguments = own.problem.model, own.params, roots[k], noise * ratios[k]
        steps = jackknife_steps(own.problem.data.whole, *arguments) / ratios[k]
        meats[k] = steps @ steps.T
    meats = np.where(np.outer(is_shared, is_shared), meats.sum(axis=0), meats)

    covariances = [
        with_root(own, root @ cholesky(meat).T * ratio, noise * ratio, degrees)
        for own, root, meat, ratio in zip(members, roots, meats, ratios.tolist(), strict=True)
    ]
    root = whole.information.unit_root @ cholesky(_section_meat(meats, section, is_shared)).T
    return covariances, with_root(whole, root, noise, degrees)


def _section_meat(meats: Floats, section: Section, is_shared: Flags) -> Floats:
    """Along the columns of `Section.root`."""
    own, shared = np.flatnonzero(~is_shared), np.flatnonzero(is_shared)
    size = len(section.named) * len(own) + len(shared)
    meat, last = np.zeros((size, size)), np.arange(size - len(shared), size)
    meat[np.ix_(last, last)] = meats[0][np.ix_(shared, shared)]
    for place, member in enumerate(section.named):
        columns = [*(place * len(own) + np.arange(len(own))), *last]
        meat[np.ix_(columns, columns)] = meats[member][np.ix_([*own, *shared], [*own, *shared])]
    return meat

"""The bias that the members' own parameters leave in the shared ones.

A curve bends, so each member's fit is off by an amount that only its own rows can reduce. Those
amounts do not average out over the members, while the shared parameters' errors shrink. With
covariance V and the Hessian Hᵢ of the curve at row i, the leading term is Box's (1971):

    bias = (JᵀWJ)⁻¹ JᵀW d,  where dᵢ = −½ trace(Hᵢ V).

With the last weights of IRLS it holds for counts too.
"""

from typing import NamedTuple

import numpy as np

from fitd.estimation.joint.members import JointInformation
from fitd.estimation.joint.solving import JointMinimum
from fitd.runtime.arrays import Floats, Ints
from fitd.solvers.nonlinear.tangent import costs_of

#: Fewer members cannot add up to a bias that matters, unless each is poorly determined.
_MANY_MEMBERS = 10
#: So many stand for all. They give the bias to about a tenth.
_SAMPLE_MEMBERS = 40
#: The step of the second differences, in standard errors.
_STEP = 0.1
#: A member's d is no small correction once it is this many times the noise, and says nothing.
_LARGEST_BEND = 2.0


class Bias(NamedTuple):
    """The estimate's mean, less the true value."""

    size: float
    in_errors: float


def shared_biases(
    minimum: JointMinimum, information: JointInformation, noise: float
) -> dict[str, Bias]:
    """By name, where the formula applies. `noise` is the standard deviation, in the joint units."""
    problem, count = minimum.problem, len(minimum.table)
    is_shared = problem.variables.is_shared & information.columns[0]
    is_curve = problem.variables.bases is None and problem.data.with_x_sigma is None
    if not (is_curve and is_shared.any() and count >= _MANY_MEMBERS and noise > 0):
        return {}
    chosen = np.linspace(0, count - 1, min(count, _SAMPLE_MEMBERS)).astype(int)
    roots = information.roots[chosen]
    gradients = _gradients(minimum, chosen, roots, noise) * count / len(chosen)
    # (JᵀWJ)⁻¹ is K Kᵀ, and the shared parameters' rows of K are zero but in its shared columns.
    root = roots[0][np.ix_(is_shared, is_shared)]
    biases = root @ np.einsum("mkd,mk->d", roots, gradients)[is_shared]
    in_errors = biases / (noise * np.linalg.norm(root, axis=1))
    names = np.array(problem.first.model.names)[is_shared].tolist()
    return dict(zip(names, map(Bias, biases.tolist(), in_errors.tolist()), strict=True))


def _gradients(minimum: JointMinimum, chosen: Ints, roots: Floats, noise: float) -> Floats:
    """JᵀW d for each chosen member, by second differences along the columns of its rows of K."""
    sample, table = minimum.problem.of_members(chosen), minimum.table[chosen]
    rows = minimum.held.take(minimum.problem.rows_of(chosen))
    fitted, differences = sample.at(rows.x, table), np.zeros(len(rows.y))
    for step in _STEP * noise * roots.transpose(2, 0, 1):
        sample.first.control.deadline.overtime.check()
        above, below = sample.at(rows.x, table + step), sample.at(rows.x, table - step)
        differences += above - 2 * fitted + below
    bent = rows._replace(y=fitted - differences / (2 * _STEP**2))
    factors = sample.arrow(bent).factors(table)
    is_slight = costs_of(factors) <= (_LARGEST_BEND * noise) ** 2
    gradients = np.einsum("mrk,mr->mk", factors[:, :, :-1], factors[:, :, -1])
    return np.where(is_slight[:, None], gradients, 0.0)

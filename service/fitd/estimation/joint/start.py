"""The joint least-squares minimum of a curve, with no start.

The medians of the members' own fits are the start, and their costs are a floor: a joint fit that
rises above it by no more than noise leaves no room for a better one. Otherwise other shared values
are tried, and members that lie far above their floors are searched again with the shared values
held. The curve's mirror image, where it has one, is always tried.
"""

import itertools

import numpy as np

from fitd.data.rows import STACK_ROWS, Block
from fitd.estimation.families import fit_curves
from fitd.estimation.joint.apart import (
    Apart,
    OwnFit,
    are_close,
    noise_limit,
    noise_variance,
    own_fits,
    table_of,
    trusts_close_fits,
)
from fitd.estimation.joint.mirrors import mirror_images
from fitd.estimation.joint.origins import keeping_origin
from fitd.models.curves.model import as_curve
from fitd.problem.constraints import constrain
from fitd.problem.estimate import Estimate
from fitd.problem.spec import ParameterRule
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError
from fitd.solvers.nonlinear.arrow import Arrow, rough_control
from fitd.solvers.nonlinear.tangent import Settled
from fitd.solvers.solution import Control

#: Enough to tell minima apart. The caller polishes the winner.
_ROUGH_ITERATIONS, _ROUGH_TOLERANCE = 30, 1e-4
#: A smaller fall in cost is the same minimum, reached more exactly.
_LEAST_GAIN = 1e-6
#: With so few members, a median is no better than a guess.
_FEW_MEMBERS = 8
#: Rival starts are compared on this many members. So many of them lend their values, and so many
#: pairs of parameters trade places.
_SAMPLE_MEMBERS, _LENDERS, _SWAPS = 32, 4, 6
#: The worst members are searched first, and the rest only if that mends some.
_FIRST_SUSPECTS, _MOST_ROUNDS = 64, 4


class JointSearch:
    """On the `block` of a problem's rows."""

    def __init__(self, apart: Apart, block: Block) -> None:
        self._own_fits = apart
        self._problem = problem = apart.problem
        self._block, self._arrow = block, problem.arrow(block)
        self._is_shared = problem.variables.is_shared
        self._deadline = problem.first.control.deadline
        self._control = Control(self._deadline, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE)

        self._is_sure, self._lent = apart.is_sure, apart.lent
        self._has_own = np.isfinite(apart.table.sum(axis=1))
        known = apart.table[self._has_own]
        typical = np.median(known, axis=0) if len(known) else self._pooled()
        assert typical is not None
        self._typical: Floats = typical
        self._apart = np.where(self._has_own[:, None], apart.table, typical)
        self._floors = np.where(np.isnan(apart.costs), 0.0, apart.costs)
        self._variance = noise_variance(apart)

    def run(self) -> Settled:
        """The members near the lowest minimum."""
        everyone = np.arange(len(self._apart))
        best = self._mended(self._first_descent(everyone))
        is_explained = self._is_noise(
            (best.costs - self._floors).sum(), self._is_shared.sum() * (len(everyone) - 1)
        )
        is_settled = is_explained and (len(everyone) > _FEW_MEMBERS or self._is_sharp(best))
        has_choice = self._is_shared.any() and self._problem.variables.formula.nonlinear
        if has_choice and (rival := self._rival(best, bool(is_settled))) is not None:
            other = self._mended(self._descend(self._arrow, everyone, rival))
            best = min(best, other, key=lambda own: own.costs.sum())
        self._check_finite(best)
        return best

    def _is_sharp(self, best: Settled) -> bool:
        """Whether each member fits so closely there that a single fit would need no search."""
        if self._may_swap() or not (self._has_own.all() and trusts_close_fits(self._problem)):
            return False
        return bool(are_close(self._problem, self._arrow, best).all())

    def _may_swap(self) -> bool:
        """Whether parameters may trade places, as the rates of two exponentials do."""
        named = as_curve(self._problem.first.model).named
        return named is None or len(named.rates) > 1

    def _is_noise(self, rise: Floats | float, degrees: float) -> Flags:
        limit = noise_limit(degrees) * self._variance
        return np.less_equal(rise, limit + _LEAST_GAIN * self._floors.mean())

    def _first_descent(self, everyone: Ints) -> Settled:
        """From the medians, or else from where the sample's have led."""
        if self._lent is None:
            return self._descend(self._arrow, everyone, self._typical)
        unsure = np.flatnonzero(~self._is_sure)
        starts, rough = self._starts(unsure, self._typical), rough_control(self._control)
        settled = self._arrow.revisit(self._lent, unsure, starts, rough)
        return self._arrow.minimise(settled, self._control)[1]

    def _descend(self, arrow: Arrow, members: Ints, lent: Floats) -> Settled:
        return arrow.minimise_from(self._starts(members, lent), self._control)[1]

    def _starts(self, members: Ints, lent: Floats) -> Floats:
        """With the shared values of this row. Each member takes its own others, or the row's."""
        own = np.where(self._is_shared, lent, self._apart[members])
        return np.stack([own, np.broadcast_to(lent, own.shape)], axis=1)

    def _rival(self, best: Settled, is_settled: bool) -> Floats | None:
        """A row of values that leads lower than the best table does, on a sample of the members."""
        rows = mirror_images(self._own_fits, self._arrow, best.table, self._control)
        if not is_settled:
            rows += self._candidates()
        if not rows:
            return None
        chosen = np.unique(np.linspace(0, len(best.costs) - 1, _SAMPLE_MEMBERS).astype(int))
        arrow = self._arrow.of_members(chosen)
        to_beat = arrow.minimise_from(best.table[chosen, None], self._control)[1].costs.sum()
        winner = None
        for row in rows:
            if self._deadline.expired():
                break
            found = self._descend(arrow, chosen, row)
            if found.costs.sum() < to_beat * (1 - _LEAST_GAIN):
                to_beat, winner = found.costs.sum(), np.median(found.table, axis=0)
        return winner

    def _candidates(self) -> list[Floats]:
        """Some members' own values, those of all the rows as one curve, and the medians with a
        shared parameter in the place of another."""
        lenders = self._apart[self._has_own]
        rows = [*lenders[:: -(-len(lenders) // _LENDERS) or 1]]
        if (pooled := self._pooled()) is not None:
            rows.append(pooled)
        if self._may_swap():
            nonlinear = self._problem.variables.formula.nonlinear
            pairs = itertools.product(nonlinear, repeat=2)
            swaps = [(j, k) for j, k in pairs if self._is_shared[j] and not self._is_shared[k]]
            for j, k in swaps[:_SWAPS]:
                for lent in (self._typical, *lenders[:2]):
                    rows.append(np.array(lent))
                    rows[-1][[j, k]] = rows[-1][[k, j]]
        return [np.clip(row, *self._arrow.bounds) for row in rows]

    def _pooled(self) -> Floats | None:
        """The fit of one curve to a sample of all the rows. With no other start, it must exist."""
        problem = self._problem
        aligned = problem.inputs(self._block.x) + problem.first.model.x_origin
        sample = problem.as_rows(self._block._replace(x=aligned)).sample(STACK_ROWS // 2)
        data = problem.data._replace(rows=problem.as_rows(sample), whole=sample, with_x_sigma=None)
        model = as_curve(problem.first.model)._replace(y_scale=data.y_scale)
        pooled = problem.first._replace(data=data, model=model).without_limits()
        (found,) = fit_curves([keeping_origin(pooled)])
        if isinstance(found, Estimate):
            return np.array(found.values)
        if not self._has_own.any():
            own = own_fits(problem.members[:1])[0]
            raise problem.refusal(0, own if isinstance(own, FitError) else found)
        return None

    def _mended(self, best: Settled) -> Settled:
        """With each member in its lowest minimum at the shared values."""
        is_sought = ~self._is_shared & ~self._problem.variables.formula.linear
        most = _FIRST_SUSPECTS
        for _ in range(_MOST_ROUNDS if is_sought.any() else 0):
            rises = best.costs - self._floors
            is_noise = self._is_noise(rises, max(self._is_shared.sum(), 1))
            suspects = np.flatnonzero(~is_noise & ~self._is_sure)
            suspects = np.sort(suspects[np.argsort(-rises[suspects])[:most]])
            if not len(suspects) or self._deadline.expired():
                break
            searched = table_of(self._search(suspects, best.table[0]), len(is_sought))
            starts = np.where(np.isfinite(searched), searched, best.table[suspects])
            found = self._arrow.revisit(best, suspects, starts[:, None], self._control)
            if not (found.costs < best.costs * (1 - _ROUGH_TOLERANCE)).any():
                break
            best, most = self._arrow.minimise(found, self._control)[1], len(rises)
        return best

    def _search(self, chosen: Ints, row: Floats) -> list[OwnFit]:
        """These members' fits, with the shared values of the row held."""
        first = self._problem.first
        named = zip(first.model.names, row.tolist(), self._is_shared, strict=True)
        held = {name: ParameterRule(fixed=value) for name, value, is_held in named if is_held}
        spec = first.spec._replace(parameters={**first.spec.parameters, **held})
        constraints = constrain(spec, first.data, first.model)
        members = [keeping_origin(self._problem.members[k]) for k in chosen]
        return own_fits([own._replace(spec=spec, constraints=constraints) for own in members])

    def _check_finite(self, best: Settled) -> None:
        bad = np.flatnonzero(~np.isfinite(best.costs))[:1]
        if not len(bad):
            return
        self._deadline.check()
        (found,) = self._search(bad, best.table[0])
        if not isinstance(found, FitError):
            found = FitError(
                "The curve overflows or leaves its domain at the shared values that were tried. "
                "Give starts, or share fewer parameters."
            )
        raise self._problem.refusal(int(bad[0]), found)

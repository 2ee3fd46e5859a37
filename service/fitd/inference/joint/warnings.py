"""The reasons to doubt a joint fit as a whole."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from fitd.estimation.lot import Lot
from fitd.inference.checks.examination import are_judged, is_judged
from fitd.inference.checks.findings import ExcessOverSigma
from fitd.inference.checks.measures import LEVEL
from fitd.inference.checks.verdict import LEAST_EXCESS
from fitd.inference.covariance import Covariance
from fitd.inference.fit import Fit
from fitd.inference.identifiability import midpoint_outside
from fitd.inference.joint.bias import Bias
from fitd.inference.levels import Covariances
from fitd.inference.notice import Notice, notice
from fitd.inference.warnings import warnings_for
from fitd.models.curves.model import CurveModel
from fitd.objectives.least_squares import SquaredError
from fitd.problem.estimate import Estimate
from fitd.problem.joint import Id
from fitd.runtime.errors import Remedy, listed, quoted
from fitd.runtime.wording import option

#: Noise alone raises each of these in up to `_FALSE_ALARMS` of fits, by docs/accuracy.md. Among
#: many members some will have one, so the joint fit has it only if the chance of so many is
#: `_TOO_MANY` or less, as that of one member in five is.
_BY_CHANCE = ("outliers", "lack_of_fit", "correlated_residuals", "unequal_variance")
_FALSE_ALARMS, _TOO_MANY = 0.005, 0.025
#: These are a member's own affair.
_OWN = ("no_effect", "constant_response")
#: Bartlett's statistic, for each degree of freedom, of two members whose scatters differ 1.5-fold:
#: the same effect that counts within one fit.
_UNEQUAL = 0.08
#: A member with fewer degrees of freedom says too little of its scatter.
_LEAST_FREEDOM = 2
#: A bias of so many standard errors leaves a 95% interval to cover 89%.
_LARGE_BIAS = 0.7
_MOST_NAMED = 5


def joint_warnings(
    whole: Estimate,
    covariance: Covariance,
    ids: Sequence[Id],
    members: Lot,
    fits: Sequence[Fit],
    biases: Mapping[str, Bias],
) -> list[Notice]:
    """Those of a section's estimate; one for each kind that members have; and what only the rows
    of all the members show."""
    # A section has no curve to take to the observed rows, so an edge shows in the members alone.
    problem = whole.problem._replace(data=whole.problem.data._replace(original=None))
    lot = Lot.of([whole._replace(problem=problem)])
    (found,) = warnings_for(lot, Covariances.of([covariance], problem.spec.confidence))
    messages = {own["code"]: own["message"] for own in found}
    having: dict[str, dict[str, str]] = defaultdict(dict)
    for name, fit in zip(ids, fits, strict=True):
        for warning in fit.warnings:
            having[warning["code"]][str(name)] = warning["message"]
    for code, warned in having.items():
        chance = special.bdtrc(len(warned) - 1, len(fits), _FALSE_ALARMS)
        if code in _OWN or (code in _BY_CHANCE and chance > _TOO_MANY):
            continue
        if code not in messages or (code == "not_converged" and len(warned) < len(fits)):
            (first, message), *others = warned.items()
            also = f" (and in {listed([name for name, _ in others], _MOST_NAMED)})" * bool(others)
            messages[code] = f"In data set {quoted(first)}{also}: {message}"
    if outside := _shared_midpoint_outside(fits):
        messages.setdefault("poorly_determined", outside)
    if biased := _biased(biases, fits):
        messages.setdefault("intervals_approximate", biased)
    if is_judged(whole) and messages.keys().isdisjoint(_BY_CHANCE):
        if excess := _excess(whole):
            messages["lack_of_fit"] = excess
        elif unequal := _unequal_members(whole, ids, members):
            messages["unequal_variance"] = unequal
    # A member's remedy goes with its message, which the joint fit's ends with.
    given = [*found, *(warning for fit in fits for warning in fit.warnings)]
    return [notice(code, message, _remedy(message, given)) for code, message in messages.items()]


def _remedy(message: str, given: list[Notice]) -> Remedy | None:
    return next((own.get("remedy") for own in given if message.endswith(own["message"])), None)


def _shared_midpoint_outside(fits: Sequence[Fit]) -> str | None:
    model, shared = fits[0].problem.model, fits[0].problem.spec.shared or ()
    if not (isinstance(model, CurveModel) and model.named and model.named.midpoint in shared):
        return None
    return midpoint_outside([fit.estimate for fit in fits], model)


def _biased(biases: Mapping[str, Bias], fits: Sequence[Fit]) -> str | None:
    """Names the shared parameter that is worst off."""
    name = max(biases, key=lambda name: abs(biases[name].in_errors), default=None)
    if name is None or abs(biases[name].in_errors) <= _LARGE_BIAS:
        return None
    bias = biases[name]
    return (
        f"Each of the {len(fits):,} data sets has few rows for its own parameters. That makes the "
        f"shared {name} too {'high' if bias.size > 0 else 'low'} by about {abs(bias.size):.2g}, or "
        f"{abs(bias.in_errors):.1f} standard errors, so its interval may miss and its test is too "
        "ready to find a difference. More rows in each data set would help, and more data sets "
        "would not."
    )


def _excess(whole: Estimate) -> str | None:
    """An excess over the known noise that is too slight to show in any one member."""
    data, spare = whole.problem.data, whole.degrees_of_freedom
    if not data.weights.are_absolute or whole.problem.spec.loss.resists_outliers or spare < 1:
        return None
    chi_square = min(whole.sums.weighted_squares, whole.objective) * data.unit * data.unit
    if chi_square <= LEAST_EXCESS * spare or special.chdtrc(spare, chi_square) >= LEVEL:
        return None
    return ExcessOverSigma(chi_square, spare, False).message(whole.problem)


def _unequal_members(whole: Estimate, ids: Sequence[Id], members: Lot) -> str | None:
    """Bartlett's test of the one variance that the members are taken to have."""
    spec, data = whole.problem.spec, whole.problem.data
    is_pooled = isinstance(spec.loss, SquaredError) and not data.weights.are_absolute
    if not is_pooled or spec.errors.allows_unequal_variance:
        return None
    judged = np.flatnonzero((members.facts["spare"] >= _LEAST_FREEDOM) & are_judged(members))
    if len(judged) < 2:
        return None
    degrees, squares, units = (members.facts[name][judged] for name in ("spare", "squares", "unit"))
    variances = squares * (units / data.unit) ** 2 / degrees
    total, added = degrees.sum(), len(judged) - 1
    statistic = total * np.log(degrees @ variances / total) - degrees @ np.log(variances)
    statistic /= 1 + ((1 / degrees).sum() - 1 / total) / (3 * added)
    if not (statistic - added > _UNEQUAL * total and special.chdtrc(added, statistic) < LEVEL):
        return None
    noisy, quiet = (quoted(str(ids[judged[k]])) for k in (variances.argmax(), variances.argmin()))
    return (
        f"The scatter is {np.sqrt(variances.max() / variances.min()):.3g} times as large in data "
        f"set {noisy} as in {quiet}, but a joint fit has one variance, so the intervals may be "
        f"wrong. Send weights or sigma, or set {option('standard_errors', 'hc3')}."
    )

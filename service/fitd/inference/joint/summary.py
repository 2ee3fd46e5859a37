"""From a joint minimum to each member's `Fit`, and to what holds for them all."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from fitd.estimation.joint.members import JointInformation, member_estimates
from fitd.estimation.joint.solving import JointMinimum
from fitd.estimation.lot import Lot
from fitd.inference.checks.hypotheses import HypothesisTest
from fitd.inference.derived import compile_quantities
from fitd.inference.fit import Fit
from fitd.inference.intervals import Tables, tables_for
from fitd.inference.joint.bias import shared_biases
from fitd.inference.joint.covariances import joint_covariances
from fitd.inference.joint.formulas import Formulas
from fitd.inference.joint.profiles import JointSurfaces
from fitd.inference.joint.section import Section, section_estimate
from fitd.inference.joint.sharing import sharing_tests
from fitd.inference.joint.warnings import joint_warnings
from fitd.inference.levels import Covariances
from fitd.inference.parameters import Parameter
from fitd.inference.statistics import statistics_of
from fitd.inference.summary import check_values, fits_from
from fitd.problem.joint import JointProblem, own_name
from fitd.runtime.attempts import in_groups
from fitd.runtime.budget import Budget
from fitd.runtime.record import Record
from fitd.runtime.threads import alongside

Kept = TypeVar("Kept")


class JointFit(Record, frozen=True):
    """What holds for all the members of a finished joint fit."""

    #: Of a section's estimate, with every member's parameters, and the joint `derived`.
    whole: Fit
    #: For each shared parameter.
    tests: dict[str, HypothesisTest]


def check_joint_formulas(problem: JointProblem, formulas: Formulas) -> None:
    """Refuse a formula that names no parameter before the fit, which may be long."""
    names = (*problem.first.model.names, *Section.of(problem, formulas.places).names(problem))
    compile_quantities(tuple(formulas.joint.items()), tuple(dict.fromkeys(names)))


def summarise_jointly(
    budget: Budget, minimum: JointMinimum, formulas: Formulas, keep: Callable[[Fit], Kept]
) -> tuple[list[Kept], JointFit]:
    """What `keep` makes of every member's fit, which has the joint errors and intervals; and the
    fit of them all, with the tests of sharing."""
    problem, information = minimum.problem, JointInformation(minimum)
    members = member_estimates(minimum, information)
    check_values(members)
    section = Section.of(problem, formulas.places)
    whole = section_estimate(minimum, information, members, section, formulas.joint)
    covariances, covariance = joint_covariances(minimum, information, members, section, whole)
    surfaces = JointSurfaces(minimum, information, members.estimates, section)

    def summaries() -> tuple[list[Kept], Fit]:
        lot, tables = Lot.of([whole]), Tables([{}], [{}], {})
        if whole.values or formulas.joint:
            own = Covariances.of([covariance], problem.first.spec.confidence)
            tables = tables_for(lot, own, surfaces.of_section)
        shared = {name: tables.parameters[0][name] for name in _shared_names(problem)}
        fits = _members_fits(budget, problem.sizes.tolist(), members, covariances, surfaces, shared)
        for name in formulas.joint:
            for fit in fits:
                fit.derived.pop(name, None)

        biases = shared_biases(minimum, information, covariance.noise)
        warnings = joint_warnings(whole, covariance, problem.ids, members, fits, biases)
        codes = {warning["code"] for warning in warnings}
        warnings += [own for own in tables.warnings.values() if own["code"] not in codes]
        parameters, (statistics,) = _all_parameters(problem, shared, fits), statistics_of(lot)
        summary = Fit(whole, covariance, parameters, statistics, {}, warnings, tables.derived[0])
        return list(map(keep, fits)), summary

    # The tests' time is in kernels, and much of the summaries' in Python. On one thread the tests
    # come first, so that it is the profiles which give way to a deadline.
    tests, summarised = alongside(lambda: sharing_tests(minimum, whole), summaries)
    kept, summary = summarised
    return kept, JointFit(summary, tests)


def _members_fits(
    budget: Budget,
    sizes: list[int],
    members: Lot,
    covariances: Covariances,
    surfaces: JointSurfaces,
    shared: dict[str, Parameter],
) -> list[Fit]:
    """`sizes` are their numbers of rows. Those that have the same are summarised together."""

    def of_alike(indexes: Sequence[int]) -> list[Fit]:
        lot, own = members.take(indexes), covariances.take(indexes)
        return fits_from(budget, lot, own, tables_for(lot, own, surfaces.of_members, shared))

    fits = in_groups(of_alike, list(range(len(sizes))), sizes)
    return _with_common_alternatives(fits, list(shared)) if shared else fits


def _shared_names(problem: JointProblem) -> list[str]:
    flags = zip(problem.first.model.names, problem.variables.is_shared, strict=True)
    return [name for name, is_shared in flags if is_shared]


def _all_parameters(
    problem: JointProblem, shared: Mapping[str, Parameter], fits: Sequence[Fit]
) -> dict[str, Parameter]:
    """The shared ones, and then each other one for every member."""
    own = [name for name in problem.first.model.names if name not in shared]
    members = list(zip(problem.ids, fits, strict=True))
    return {
        **shared,
        **{own_name(name, key): fit.parameters[name] for name in own for key, fit in members},
    }


def _with_common_alternatives(fits: list[Fit], shared: list[str]) -> list[Fit]:
    """Other shared values fit as well only if they do so for every member."""
    if not any(fit.alternatives for fit in fits):
        return fits

    def key(values: Mapping[str, float]) -> tuple[str, ...]:
        return tuple(f"{values[name]:.6g}" for name in shared)

    common = set.intersection(*({key(own) for own in fit.alternatives or ()} for fit in fits))
    common.add(key({name: fits[0].parameters[name]["value"] for name in shared}))
    members = []
    for fit in fits:
        kept = [own for own in fit.alternatives or () if key(own) in common]
        warnings = [own for own in fit.warnings if kept or own["code"] != "ambiguous"]
        members.append(fit._replace(alternatives=kept, warnings=warnings))
    return members

"""From the members' problems to their `JointProblem`, and the refusal of those that do not join."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fitd.data.observations import Observations, y_scale_for
from fitd.data.rows import Block, HeldRows, join
from fitd.data.survey import survey
from fitd.formula.binding import Formula, bind
from fitd.formula.names import MAX_PARAMETERS
from fitd.models.curves.model import CurveModel
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.problem.joint import Id, JointProblem, Variables, free_parameters, member_error
from fitd.problem.memory import text_bytes
from fitd.problem.spec import FitSpec
from fitd.runtime import claims
from fitd.runtime.arrays import TINY, Flags, Floats
from fitd.runtime.errors import FitError, listed, pointer_to, quoted


def pose_jointly(
    ids: Sequence[Id], members: Sequence[Problem], raw: Sequence[int] = ()
) -> JointProblem:
    """`raw` are the indexes of further parameters that must be variables themselves."""
    _check_alike(ids, members)
    first = members[0]
    is_shared = _shared_flags(first.spec, first.model.names)
    _claim_own_names(ids, first.model.names, is_shared)
    if isinstance(first.model, CurveModel):
        everything, exponents = np.ones(len(is_shared), bool), np.array(first.model.exponents)
        variables = Variables(first.model.formula, is_shared, everything, exponents, first.bounds())
    else:
        variables = _polynomial_variables(members, is_shared, raw)
    edges = np.cumsum([0, *(member.data.rows.count for member in members)])
    problem = JointProblem(ids, members, _joined(members), edges, variables)
    own_count = int(((variables.bounds[0] < variables.bounds[1]) & ~is_shared).sum())
    for index in np.flatnonzero(np.diff(edges) < own_count)[:1].tolist():
        detail = (
            f"It has {own_count} parameters of its own, but only {members[index].data.rows.count} "
            "usable rows. Send more rows, or share more parameters."
        )
        raise problem.refusal(index, FitError(detail, "/y", "fewer rows than parameters"))
    if edges[-1] < free_parameters(problem):
        raise FitError(
            f"The data sets have {free_parameters(problem)} parameters to fit between them, but "
            f"only {edges[-1]} usable rows. Send more rows, or share more parameters.",
            "/shared",
            "fewer rows than parameters",
        )
    return problem


def with_one_spec(members: Sequence[Problem], derived: Mapping[str, str]) -> Sequence[Problem]:
    """With these derived quantities. Bounds that a model takes from its data become the widest."""
    spec = members[0].spec
    if spec.derived == derived and all(member.spec is spec for member in members):
        return members
    spec = spec._replace(derived=derived)
    if all(member.spec.parameters == spec.parameters for member in members):
        return [member._replace(spec=spec) for member in members]
    rules = {}
    for name, rule in spec.parameters.items():
        each = [member.spec.parameters[name] for member in members]
        lows = [own.min for own in each if own.min is not None]
        highs = [own.max for own in each if own.max is not None]
        rules[name] = rule._replace(
            min=min(lows) if len(lows) == len(each) else None,
            max=max(highs) if len(highs) == len(each) else None,
        )
    spec = spec._replace(parameters=rules)
    return [member._replace(spec=spec).with_model(member.model) for member in members]


def _shared_flags(spec: FitSpec, names: tuple[str, ...]) -> Flags:
    shared = spec.shared or ()
    for index, name in enumerate(shared):
        if name not in names:
            raise FitError(
                f"shared has {quoted(name)}, which the model has not. Its parameters are "
                f"{listed(names)}.",
                pointer_to("shared", index),
                "unknown parameter",
            )
    return np.array([name in shared for name in names])


def _claim_own_names(ids: Sequence[Id], names: tuple[str, ...], is_shared: Flags) -> None:
    """The reply has a name such as ec50[A] for each pair of an own parameter and an id."""
    own = list(itertools.compress(names, ~is_shared))
    claims.keep(len(own) * text_bytes("".join(map(str, ids))) + len(ids) * text_bytes("".join(own)))


def _check_alike(ids: Sequence[Id], members: Sequence[Problem]) -> None:
    """Refuse members that cannot be one fit with one kind of noise."""
    (name, times), *_ = Counter(map(str, ids)).most_common(1)
    if times > 1:
        index = max(k for k, own in enumerate(ids) if str(own) == name)
        fault = "Another data set has the same id, and ids name the parameters. Give each its own."
        raise member_error(
            ids, index, FitError(fault, "/id", "repeated id"), members[index].data.sent
        )

    def traits(data: Observations) -> tuple[object, ...]:
        weights = data.weights
        rule = weights.rule if weights.follow_fit else None
        return data.names, weights.are_absolute, data.with_x_sigma is not None, rule

    # What each of the traits asks, by its field.
    needs = {
        "x": "have the same columns, in the same order",
        "sigma": "all have sigma, or none",
        "x_sigma": "all have x_sigma, or none",
        "weights": "all have the same rule, if their weights name fitted",
    }
    usual = traits(members[0].data)
    for index, member in enumerate(members):
        if (own := traits(member.data)) != usual:
            field = next(key for key, a, b in zip(needs, own, usual, strict=True) if a != b)
            detail = (
                f"{field} differs from that of {quoted(str(ids[0]))}. Data sets that share "
                f"parameters must {needs[field]}."
            )
            raise member_error(
                ids,
                index,
                FitError(detail, f"/{field}", "differs from the first"),
                member.data.sent,
            )


def _joined(members: Sequence[Problem]) -> Observations:
    """All the rows, with their weights in one unit."""
    parts = [member.data for member in members]
    root, deadline = max(data.weights.root for data in parts), members[0].control.deadline
    shares = np.array([data.weights.root / root for data in parts]) ** 2
    shares = shares.repeat([data.rows.count for data in parts])

    def joined(blocks: list[Block]) -> Block:
        block = join(blocks)
        return Block(block.x, block.y, np.maximum(block.weights * shares, TINY))

    whole = joined([data.whole for data in parts if data.whole])
    with_x_sigma = None
    if errors := [data.with_x_sigma for data in parts if data.with_x_sigma]:
        block = joined([rows.sample(rows.count) for rows in errors])
        with_x_sigma = HeldRows([block], len(block.y), deadline)
    weighted = next((data for data in parts if data.weights.are_given), parts[0])
    weights = weighted.weights._replace(
        root=root,
        log_sum=sum(data.weights.log_sum for data in parts),
        saturated=sum(data.weights.saturated for data in parts),
    )
    found, dropped = survey(whole), sum(data.dropped for data in parts)
    rows = HeldRows([whole], len(whole.y), deadline)
    data = Observations(parts[0].names, rows, found, y_scale_for(found), weights, dropped)
    return data._replace(whole=whole, with_x_sigma=with_x_sigma)


def _polynomial_variables(
    members: Sequence[Problem], is_shared: Flags, raw: Sequence[int]
) -> Variables:
    """In the first member's scaled units."""
    first, size = members[0], len(is_shared)
    if size > MAX_PARAMETERS:
        raise FitError(
            f"The model has {size} coefficients, and with shared parameters the limit is "
            f"{MAX_PARAMETERS}. Use fewer columns or a lower degree, or fit the data sets apart.",
            "/shared",
            "too many coefficients",
        )
    bounds, exponents = first.bounds(), np.array(first.model.exponents)
    is_parameter = is_shared | np.isfinite(bounds).any(axis=0)
    is_parameter[list(raw)] = True
    known: dict[bytes, Floats] = {}
    for member in members:
        if (key := member.model.transform.tobytes()) not in known:
            frame = Frame.build(member.model, None, is_parameter if is_parameter.any() else None)
            # Each parameter's coordinate goes to its own place, and the others fill the gaps.
            places = frame.pinned.copy()
            places[places < 0] = np.flatnonzero(~is_parameter)
            known[key] = frame.directions[:, np.argsort(places)]
    bases = np.array([known[member.model.transform.tobytes()] for member in members])
    shifts = (exponents - [member.model.exponents for member in members]) * is_parameter
    bases = np.ldexp(bases, shifts[:, None])
    return Variables(_sum_of_terms(size), is_shared, is_parameter, exponents, bounds, bases)


def _sum_of_terms(size: int) -> Formula:
    columns, names = (tuple(f"{letter}_{k}" for k in range(size)) for letter in "tb")
    text = "+".join(f"{name}*{column}" for name, column in zip(names, columns, strict=True))
    return bind(text, columns, names)

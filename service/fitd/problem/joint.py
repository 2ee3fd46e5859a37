"""Data sets that share parameters, as one problem: their rows joined, and one table of variables.

The table has a row for each member and a column for each parameter, and every member's curve is
the same formula of its row. For a curve, the variables are its parameters. A polynomial keeps its
centred basis, in which only the coefficients that must be told apart are made raw.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.observations import Observations, y_scale_for
from fitd.data.rows import Block, HeldRows, Rows, join
from fitd.data.survey import survey
from fitd.formula.binding import Formula, bind
from fitd.formula.graph import Graph
from fitd.formula.program import Program, evaluate
from fitd.models.curves.model import CurveModel, as_curve
from fitd.problem.definition import Problem
from fitd.problem.frame import Frame
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.errors import FitError, OutOfTimeError, listed, pointer_to, quoted
from fitd.runtime.record import Record
from fitd.solvers.nonlinear.arrow import Arrow
from fitd.solvers.nonlinear.jacobian import Stack

#: What the caller calls a member.
Id = str | int | None

_ROW_FIELDS = ("x", "y", "weights", "sigma", "x_sigma", "trials")


class Variables(Record, frozen=True):
    """What the table's columns stand for."""

    #: Of a member's variables, on `JointProblem.inputs`.
    formula: Formula
    is_shared: Flags
    #: The variables that are parameters: each times 2**exponent is the caller's value.
    is_parameter: Flags
    exponents: Ints
    #: [lower, upper].
    bounds: Floats
    #: For a polynomial, (members, params, variables): each member's params from its variables.
    bases: Floats | None = None


class JointProblem(Record, frozen=True, dict=True):
    """Minimise the sum of the members' losses. All its rows are one block, in the joint units."""

    ids: Sequence[Id]
    members: Sequence[Problem]
    data: Observations
    #: Member k has the rows from edges[k] up to edges[k + 1].
    edges: Ints
    variables: Variables

    @property
    def first(self) -> Problem:
        """It has the spec, the control and the names of all."""
        return self.members[0]

    @property
    def whole(self) -> Block:
        assert self.data.whole is not None
        return self.data.whole

    @functools.cached_property
    def owners(self) -> Ints:
        """Each row's member."""
        return np.repeat(np.arange(len(self.members)), np.diff(self.edges))

    def sharing(self, is_shared: Flags) -> "JointProblem":
        return self._replace(variables=self.variables._replace(is_shared=is_shared))

    def refusal(self, member: int, error: FitError) -> FitError:
        return member_error(self.ids, member, error, self.members[member].data.sent)

    def as_rows(self, block: Block) -> Rows:
        return HeldRows([block], len(block.y), self.first.control.deadline)

    def part(self, block: Block, member: int) -> Block:
        """One member's rows of a block that holds them all."""
        own = slice(self.edges[member], self.edges[member + 1])
        return Block(block.x[own], block.y[own], block.weights[own])

    def totals(self, values: Floats) -> Floats:
        """Each member's sum, of a value for each row."""
        return np.add.reduceat(values, self.edges[:-1])

    def rows_of(self, chosen: Ints) -> Ints:
        """The indexes of these members' rows."""
        sizes = self.edges[chosen + 1] - self.edges[chosen]
        return np.arange(sizes.sum()) + (self.edges[chosen] + sizes - sizes.cumsum()).repeat(sizes)

    def of_members(self, chosen: Ints) -> "JointProblem":
        """With only some members, but in the same units."""

        def taken(rows: Rows) -> Rows:
            return self.as_rows(rows.sample(rows.count).take(self.rows_of(chosen)))

        data, bases = self.data, self.variables.bases
        rows = taken(data.rows)
        with_x_sigma = data.with_x_sigma and taken(data.with_x_sigma)
        return JointProblem(
            [self.ids[k] for k in chosen],
            [self.members[k] for k in chosen],
            data._replace(rows=rows, whole=rows.sample(rows.count), with_x_sigma=with_x_sigma),
            np.cumsum([0, *self.edges[chosen + 1] - self.edges[chosen]]),
            self.variables._replace(bases=None if bases is None else bases[chosen]),
        )

    def params(self, member: int, variables: Floats) -> Floats:
        """A member's params, as its own model takes them."""
        if self.variables.bases is None:
            return variables
        return np.array([self.variables.bases[member] @ variables, np.zeros(len(variables))])

    def inputs(self, x: Floats) -> Floats:
        """The formula's columns, for an x that has a row for each of the problem's."""
        return self._own_inputs if x is self.whole.x else self._inputs(x)

    @functools.cached_property
    def _own_inputs(self) -> Floats:
        return self._inputs(self.whole.x)

    def _inputs(self, x: Floats) -> Floats:
        if self.variables.bases is None:
            origins = np.array([member.model.x_origin for member in self.members])
            return x - origins[self.owners, None]
        ones, parts = np.ones(len(x)), []
        for k, (member, basis) in enumerate(zip(self.members, self.variables.bases, strict=True)):
            terms = member.model.design(self.part(Block(x, ones, ones), k), np.empty(0))[:-1]
            parts.append(terms.T @ basis / member.data.y_scale)
        return np.concatenate(parts)

    def at(self, x: Floats, table: Floats) -> Floats:
        """Each row's own member's curve, in the caller's units."""
        columns = np.hstack([self.inputs(x), table[self.owners]])
        return evaluate(_row_by_row(self.variables.formula), columns, np.empty(0), False)[0]

    def arrow(self, block: Block) -> Arrow:
        """Least squares on a block that stands row for row in place of the problem's own."""
        variables, inputs, sizes = self.variables, self.inputs(block.x), np.diff(self.edges)
        means = self.totals(block.y * block.weights) / self.totals(block.weights).clip(TINY)
        units = np.column_stack([np.full(len(means), self.data.y_scale), means])
        constraints = np.vstack([variables.bounds, np.zeros(len(variables.exponents))])
        stacks = []
        for size in np.unique(sizes).tolist():
            chosen = np.flatnonzero(sizes == size)
            rows = self.edges[chosen, None] + np.arange(size)
            arrays = inputs[rows], block.y[rows], block.weights[rows], units[chosen]
            each = np.tile(constraints, (len(chosen), 1, 1))
            stacks.append((chosen, Stack(variables.formula.program, *arrays, each)))
        return Arrow(stacks, variables.is_shared, variables.formula.linear)


@functools.lru_cache(256)
def _row_by_row(formula: Formula) -> Program:
    """For the value, with the parameters as further columns."""
    graph = Graph(formula.graph.inputs, 0)
    return graph.program([graph.include(formula.graph, formula.result, range(graph.inputs))])


def pose_jointly(
    ids: Sequence[Id], members: Sequence[Problem], raw: Sequence[int] = ()
) -> JointProblem:
    """`raw` are the indexes of further parameters that must be variables themselves."""
    _check_alike(ids, members)
    first = members[0]
    is_shared = _shared_flags(first.spec, first.model.names)
    if isinstance(first.model, CurveModel):
        everything, exponents = np.ones(len(is_shared), bool), np.array(first.model.exponents)
        formula = as_curve(first.model).formula
        variables = Variables(formula, is_shared, everything, exponents, first.bounds())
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


def with_one_spec(members: Sequence[Problem], derived: Mapping[str, str]) -> list[Problem]:
    """With these derived quantities. Bounds that a model takes from its data become the widest."""
    spec = members[0].spec._replace(derived=derived)
    if all(member.spec.parameters == spec.parameters for member in members):
        return [member._replace(spec=spec) for member in members]
    rules = {}
    for name, rule in spec.parameters.items():
        each = [member.spec.parameters[name] for member in members]
        lows, highs = [own.min for own in each], [own.max for own in each]
        rules[name] = rule._replace(
            min=None if None in lows else min(cast(list[float], lows)),
            max=None if None in highs else max(cast(list[float], highs)),
        )
    spec = spec._replace(parameters=rules)
    return [member._replace(spec=spec).with_model(member.model) for member in members]


def own_name(parameter: str, member: Id) -> str:
    """What a joint fit calls one member's own parameter."""
    return f"{parameter}[{member}]"


def free_parameters(problem: JointProblem) -> int:
    """How many are not fixed, with each member's own counted apart."""
    (lower, upper), is_shared = problem.variables.bounds, problem.variables.is_shared
    return int((lower < upper) @ np.where(is_shared, 1, len(problem.members)))


def member_error(ids: Sequence[Id], index: int, error: FitError, sent: object) -> FitError:
    """One member's fault, as the refusal of the whole request. `sent` is its `Dataset`, if it has
    one; that of a file has no place in a request to point at."""
    pointer = error.pointer
    if isinstance(error, OutOfTimeError):
        return error
    if pointer and pointer.split("/")[1] not in (*_ROW_FIELDS, "id", "range"):
        return error  # It is the options' fault.
    error.detail = f"In data set {quoted(str(ids[index]))}: {error.detail}"
    if not (isinstance(sent, Dataset) and sent.place) and pointer != "/range":
        error.pointer = pointer_to("datasets", index) + (pointer or "")
    error.args = error.detail, error.pointer, error.message
    return error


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


def _check_alike(ids: Sequence[Id], members: Sequence[Problem]) -> None:
    """Refuse members that cannot be one fit with one kind of noise."""
    (name, times), *_ = Counter(map(str, ids)).most_common(1)
    if times > 1:
        index = max(k for k, own in enumerate(ids) if str(own) == name)
        fault = "Another data set has the same id, and ids name the parameters. Give each its own."
        raise member_error(
            ids, index, FitError(fault, "/id", "repeated id"), members[index].data.sent
        )

    def traits(data: Observations) -> dict[str, object]:
        return {
            "x": data.names,
            "sigma": data.weights.are_absolute,
            "x_sigma": data.with_x_sigma is not None,
            "weights": data.weights.rule if data.weights.follow_fit else None,
        }

    needs = {
        "x": "have the same columns, in the same order",
        "sigma": "all have sigma, or none",
        "x_sigma": "all have x_sigma, or none",
        "weights": "all have the same rule, if their weights name fitted",
    }
    usual = traits(members[0].data)
    for index, member in enumerate(members):
        if (own := traits(member.data)) != usual:
            field = next(key for key in usual if own[key] != usual[key])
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

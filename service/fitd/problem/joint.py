"""Data sets that share parameters, as one problem: their rows joined, and one table of variables.

The table has a row for each member and a column for each parameter, and every member's curve is
the same formula of its row. For a curve, the variables are its parameters. A polynomial keeps its
centred basis, in which only the coefficients that must be told apart are made raw.
"""

import functools
from collections.abc import Sequence

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.observations import Observations
from fitd.data.rows import Block, HeldRows, Rows
from fitd.formula.binding import Formula
from fitd.formula.graph import Graph
from fitd.formula.program import Program, evaluate
from fitd.problem.definition import Problem
from fitd.runtime.arrays import TINY, Flags, Floats, Ints
from fitd.runtime.errors import FitError, OutOfTimeError, pointer_to, quoted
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
    #: The parameters that a derived formula names for one member, as `a` in a[B]/a[A].
    compared: Sequence[int] = ()

    @property
    def first(self) -> Problem:
        """It has the spec, the control and the names of all."""
        return self.members[0]

    @property
    def whole(self) -> Block:
        assert self.data.whole is not None
        return self.data.whole

    @functools.cached_property
    def sizes(self) -> Ints:
        """Each member's number of rows."""
        return np.diff(self.edges)

    @functools.cached_property
    def owners(self) -> Ints:
        """Each row's member."""
        return np.repeat(np.arange(len(self.members)), self.sizes)

    @functools.cached_property
    def ratios(self) -> Floats:
        """What a weighted residual of 1 in the joint units is in each member's."""
        return self.data.unit / np.array([member.data.unit for member in self.members])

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
        sizes = self.sizes[chosen]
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
            np.cumsum([0, *self.sizes[chosen]]),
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
        return self._own_arrow if block is self.whole else self._arrow(block)

    @functools.cached_property
    def _own_arrow(self) -> Arrow:
        return self._arrow(self.whole)

    def _arrow(self, block: Block) -> Arrow:
        variables, inputs, sizes = self.variables, self.inputs(block.x), self.sizes
        means = self.totals(block.y * block.weights) / self.totals(block.weights).clip(TINY)
        units = np.column_stack([np.full(len(means), self.data.y_scale), means])
        constraints = np.vstack([variables.bounds, np.zeros(len(variables.exponents))])
        stacks = []
        for size in np.unique(sizes).tolist():
            chosen = np.flatnonzero(sizes == size)
            rows = self.edges[chosen, None] + np.arange(size)
            arrays = inputs.take(rows, axis=0), block.y[rows], block.weights[rows], units[chosen]
            each = np.tile(constraints, (len(chosen), 1, 1))
            stacks.append((chosen, Stack(variables.formula.program, *arrays, each)))
        return Arrow(stacks, variables.is_shared, variables.formula.linear, variables.bounds)


@functools.lru_cache(256)
def _row_by_row(formula: Formula) -> Program:
    """For the value, with the parameters as further columns."""
    graph = Graph(formula.graph.inputs, 0)
    return graph.program([graph.include(formula.graph, formula.result, range(graph.inputs))])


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

"""A formula and its derivatives as a list of instructions, and the loop that runs them.

Registers are rows of values: first the columns of x, then the parameters, then the constants,
then one for each instruction. Nothing that a caller typed is ever executed as code.
"""

import itertools
import math
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.formula import elementary, special, voigt
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import INT, inner, kernel, read, write

#: Rows run at a time: few enough that the registers stay in the processor's cache.
CHUNK = 256
#: The doubles in a line of the cache, and in the widest vector instruction.
_LINE = 8
#: The rows that a compiled loop takes in one turn, at the most: four such vectors.
_TURN = 4 * _LINE


class Op(IntEnum):
    """An instruction, on up to three operands a, b and c.

    `run` tells their kinds by their order: those that compare follow `ERF`, and SciPy's follow
    `WHERE`.
    """

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    #: A product in the chain rule. Where it is not finite though the curve is, as for 0 · log 0
    #: or ∞/∞ on a plateau, the limit is zero.
    CHAIN = 4
    #: a to the power b, where c is log a.
    POWER = 5
    EXP = 6
    LOG = 7
    SQRT = 8
    ABS = 9
    SIN = 10
    COS = 11
    TAN = 12
    ARCSIN = 13
    ARCCOS = 14
    ARCTAN = 15
    SINH = 16
    COSH = 17
    TANH = 18
    ERF = 19
    MIN = 20
    MAX = 21
    #: 1 where a > b, ½ where they are equal, and otherwise 0.
    ABOVE = 22
    SIGN = 23
    #: 1 where a > 0, and otherwise 0.
    IS_POSITIVE = 24
    #: 1 where a ≥ 0, and otherwise 0.
    IS_NOT_NEGATIVE = 25
    #: b where a is 1, and c where it is 0.
    WHERE = 26
    ERFC = 27
    ERFCX = 28
    ERFCX_SLOPE = 29
    #: exp(a) · erfc(b).
    EXP_ERFC = 30
    GAMMA = 31
    DIGAMMA = 32
    J0 = 33
    J1 = 34
    J1_SLOPE = 35
    LAMBERTW = 36
    VOIGT = 37
    VOIGT_BY_X = 38
    VOIGT_BY_SIGMA = 39
    VOIGT_BY_GAMMA = 40


class Needs(IntEnum):
    """What an instruction's result changes with. Each includes those before it."""

    X = 0
    NONLINEAR_PARAMETERS = 1
    LINEAR_PARAMETERS = 2


class Serves(IntEnum):
    """The first of these that an instruction's result is used for."""

    VALUE = 0
    LINEAR_DERIVATIVES = 1
    NONLINEAR_DERIVATIVES = 2


def stage(needs: Needs, serves: Serves) -> int:
    """An instruction's bit in a mask of what to run, so that a solver can skip what it has."""
    return 1 << (len(Serves) * needs + serves)


def _mask(needs: Iterable[Needs], serves: Iterable[Serves]) -> int:
    return sum(itertools.starmap(stage, itertools.product(needs, serves)))


_FOR_LINEAR_SOLVE = (Serves.VALUE, Serves.LINEAR_DERIVATIVES)
EVERYTHING = _mask(Needs, Serves)
VALUE = _mask(Needs, [Serves.VALUE])
ON_X_ALONE = _mask([Needs.X], Serves)
LINEAR_PART = _mask(Needs, _FOR_LINEAR_SOLVE)
#: What is left to run after `LINEAR_PART`, once only the linear parameters have changed.
AFTER_LINEAR_PART = _mask([Needs.LINEAR_PARAMETERS], _FOR_LINEAR_SOLVE) | (EVERYTHING ^ LINEAR_PART)

#: The columns of `Program.code`: the `Op`, the registers of its operands, its `stage`, and whether
#: its result is the same in every row.
_OP, _A, _B, _C, _STAGE, _IS_UNIFORM = range(6)


class Program(NamedTuple):
    #: One row for each instruction.
    code: Ints
    constants: Floats
    #: The registers of the derivative by each parameter, and then of the value.
    outputs: Ints


PROGRAM = types.NamedTuple([write(2, INT), write(1), write(1, INT)], Program)


@inner(inline=True)
def padded(rows: int) -> int:
    """Rounded up to whole turns of a loop, which takes any rows that are left over one by one. So
    24 rows would take twice as long as 32."""
    return (rows + _TURN - 1) & -_TURN


@inner(allocates=True)
def new_chunks(count: int, rows: int) -> Floats:
    """Zeros for so many `padded` chunks of the rows. Each begins at a line of the cache, since a
    vector that straddles two lines takes twice as long to move."""
    width = padded(min(rows, CHUNK))
    space = np.zeros(count * width + _LINE)
    first = -np.int64(space.ctypes.data // space.itemsize) % _LINE
    return space[first : first + count * width].reshape(count, width)


@inner(allocates=True)
def new_registers(program: Program, columns: int, rows: int) -> Floats:
    """Room for a chunk of rows, with the constants in place."""
    inputs = columns + len(program.outputs) - 1
    registers = new_chunks(inputs + len(program.constants) + len(program.code), rows)
    for k in range(len(program.constants)):
        _fill(registers[inputs + k], registers.shape[1], program.constants[k])
    return registers


@inner(inline=True)
def _fill(register: Floats, size: int, value: float) -> None:
    for i in range(size):
        register[i] = value


@inner()
def load(registers: Floats, x: Floats, params: Floats) -> None:
    """Put a chunk of rows and the parameters in their registers. The last row fills the padding."""
    rows, columns = x.shape
    for j in range(columns):
        for i in range(rows):
            registers[j, i] = x[i, j]
        for i in range(rows, padded(rows)):
            registers[j, i] = x[rows - 1, j]
    load_params(registers, columns, rows, params)


@inner(inline=True)
def load_params(registers: Floats, columns: int, rows: int, params: Floats) -> None:
    """The same where the rows are in place already."""
    for k in range(len(params)):
        _fill(registers[columns + k], padded(rows), params[k])


@inner()
def _special(op: int, a: float, b: float, c: float) -> float:
    if op == Op.ERFC:
        return special.erfc(a)
    if op == Op.ERFCX:
        return special.erfcx(a)
    if op == Op.ERFCX_SLOPE:
        return special.erfcx_slope(a)
    if op == Op.EXP_ERFC:
        return special.exp_erfc(a, b)
    if op == Op.GAMMA:
        return special.gamma(a)
    if op == Op.DIGAMMA:
        return special.digamma(a)
    if op == Op.J0:
        return special.j0(a)
    if op == Op.J1:
        return special.j1(a)
    if op == Op.J1_SLOPE:
        return special.j1_slope(a)
    if op == Op.LAMBERTW:
        return special.lambertw(a)
    if op == Op.VOIGT:
        return special.voigt(a, b, c)
    by_x, by_sigma, by_gamma = voigt.voigt_slopes(a, b, c)
    return by_x if op == Op.VOIGT_BY_X else by_sigma if op == Op.VOIGT_BY_SIGMA else by_gamma


@inner(inline=True)
def _switch(op: int, a: float, b: float, c: float) -> float:
    """The instructions that compare. A comparison with NaN gives NaN."""
    if math.isnan(a):
        return math.nan
    if op == Op.WHERE:
        return b if a else c
    if op == Op.IS_POSITIVE:
        return 1.0 * (a > 0)
    if op == Op.IS_NOT_NEGATIVE:
        return 1.0 * (a >= 0)
    if op == Op.SIGN:
        return 1.0 * (a > 0) - 1.0 * (a < 0)
    if math.isnan(b):
        return math.nan
    if op == Op.ABOVE:
        return 0.5 if a == b else 1.0 * (a > b)
    return min(a, b) if op == Op.MIN else max(a, b)


@inner()
def _from_c_library(op: int, a: float) -> float:
    if op == Op.ABS:
        return abs(a)
    if op == Op.TAN:
        return math.tan(a)
    if op == Op.ARCSIN:
        return math.asin(a)
    if op == Op.ARCCOS:
        return math.acos(a)
    if op == Op.ARCTAN:
        return math.atan(a)
    if op == Op.SINH:
        return math.sinh(a)
    if op == Op.COSH:
        return math.cosh(a)
    if op == Op.TANH:
        return math.tanh(a)
    return math.erf(a)


@inner()
def run(code: Ints, registers: Floats, rows: int, mask: int) -> None:
    """Run the instructions whose stage is in the mask."""
    first, width = len(registers) - len(code), padded(rows)
    for line in range(len(code)):
        if not code[line, _STAGE] & mask:
            continue
        op, out = code[line, _OP], registers[first + line]
        a, b, c = registers[code[line, _A]], registers[code[line, _B]], registers[code[line, _C]]
        size = 1 if code[line, _IS_UNIFORM] else width
        if op == Op.ADD:
            for i in range(size):
                out[i] = a[i] + b[i]
        elif op == Op.SUBTRACT:
            for i in range(size):
                out[i] = a[i] - b[i]
        elif op == Op.MULTIPLY:
            for i in range(size):
                out[i] = a[i] * b[i]
        elif op == Op.DIVIDE:
            for i in range(size):
                out[i] = a[i] / b[i]
        elif op == Op.CHAIN:
            for i in range(size):
                product = a[i] * b[i]
                out[i] = product if abs(product) < math.inf else 0.0
        elif op == Op.POWER:
            elementary.powers(a, b, c, out, size)
        elif op == Op.EXP:
            elementary.exponentials(a, out, size)
        elif op == Op.LOG:
            elementary.logarithms(a, out, size)
        elif op == Op.SQRT:
            for i in range(size):
                out[i] = math.sqrt(a[i])
        elif op == Op.SIN or op == Op.COS:
            elementary.sines(a, out, size, 0.5 * (op == Op.COS))
        elif Op.ERF < op <= Op.WHERE:
            for i in range(size):
                out[i] = _switch(op, a[i], b[i], c[i])
        else:
            # A library takes one row at a time, so the padding gets a copy of the last.
            for i in range(min(size, rows)):
                out[i] = (
                    _from_c_library(op, a[i]) if op <= Op.ERF else _special(op, a[i], b[i], c[i])
                )
            for i in range(rows, size):
                out[i] = out[rows - 1]
        if size < width:
            _fill(out, width, out[0])


def evaluate(program: Program, x: Floats, params: Floats, with_derivatives: bool) -> Floats:
    """The derivatives, if wanted, and then the value: (outputs, rows)."""
    return last_outputs(program, x, params, len(program.outputs) if with_derivatives else 1)


@kernel(PROGRAM, read(2, layout="A"), read(1), INT)
def last_outputs(program: Program, x: Floats, params: Floats, count: int) -> Floats:
    """So many of the outputs, which end with the value: (count, rows)."""
    rows, columns = x.shape
    outputs = program.outputs[-count:]
    registers, out = new_registers(program, columns, rows), np.empty((len(outputs), rows))
    for first in range(0, rows, CHUNK):
        size = min(CHUNK, rows - first)
        load(registers, x[first : first + size], params)
        run(program.code, registers, size, EVERYTHING if count > 1 else VALUE)
        for k in range(len(outputs)):
            source, result = registers[outputs[k]], out[k, first:]
            for i in range(size):
                result[i] = source[i]
    return out

"""A formula and its derivatives as a list of instructions, and the loop that runs them.

Registers are rows of values: first the columns of x, then the parameters, then the constants,
then one for each instruction. Nothing that a caller typed is ever executed as code.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import types

from fitd.formula import elementary
from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import BOOL, INT, inner, kernel, read, write

CHUNK = 256


class Op(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    #: A product in the chain rule. Where it is not finite though the curve is, as for 0 · log 0
    #: or ∞/∞ on a plateau, the limit is zero.
    CHAIN = 4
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


def stage(depends: int, serves: int) -> int:
    """An instruction's bit in a mask of what to run.

    It depends on 0: x alone, 1: other parameters too, 2: the linear ones too.
    It serves 0: the value, 1: only derivatives by linear parameters, 2: only the other ones.
    """
    return 1 << (3 * depends + serves)


def _mask(depends: tuple[int, ...], serves: tuple[int, ...]) -> int:
    return sum(stage(d, s) for d in depends for s in serves)


EVERYTHING = _mask((0, 1, 2), (0, 1, 2))
VALUE = _mask((0, 1, 2), (0,))
ON_X_ALONE = _mask((0,), (0, 1, 2))
LINEAR_PART = _mask((0, 1, 2), (0, 1))
#: What is left to run after `LINEAR_PART`, once only the linear parameters have changed.
AFTER_LINEAR_PART = _mask((2,), (0, 1)) | _mask((0, 1, 2), (2,))


class Program(NamedTuple):
    #: (instructions, [op, a, b, stage, whether it is the same for every row, log a for a power]).
    code: Ints
    constants: Floats
    #: The registers of the derivative by each parameter, and then of the value.
    outputs: Ints


PROGRAM = types.NamedTuple([write(2, INT), write(1), write(1, INT)], Program)


@inner(allocates=True)
def new_registers(program: Program, columns: int, rows: int) -> Floats:
    inputs = columns + len(program.outputs) - 1
    registers = np.empty((inputs + len(program.constants) + len(program.code), min(rows, CHUNK)))
    for k in range(len(program.constants)):
        for i in range(registers.shape[1]):
            registers[inputs + k, i] = program.constants[k]
    return registers


@inner()
def load(registers: Floats, x: Floats, params: Floats) -> None:
    """Put a chunk of rows and the parameters in their registers."""
    rows, columns = x.shape
    for j in range(columns):
        for i in range(rows):
            registers[j, i] = x[i, j]
    for k in range(len(params)):
        value = params[k]
        for i in range(rows):
            registers[columns + k, i] = value


@inner()
def _rare(op: int, a: float, b: float) -> float:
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
    if op == Op.ERF:
        return math.erf(a)
    if math.isnan(a) or math.isnan(b):
        return math.nan
    if op == Op.ABOVE:
        return 0.5 if a == b else 1.0 * (a > b)
    return min(a, b) if op == Op.MIN else max(a, b)


@inner()
def run(code: Ints, registers: Floats, rows: int, mask: int) -> None:
    """Run the instructions whose stage is in the mask."""
    first = len(registers) - len(code)
    for line in range(len(code)):
        if not code[line, 3] & mask:
            continue
        op, out = code[line, 0], registers[first + line]
        a, b = registers[code[line, 1]], registers[code[line, 2]]
        size = 1 if code[line, 4] else rows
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
            elementary.powers(a, b, registers[code[line, 5]], out, size)
        elif op == Op.EXP:
            elementary.exponentials(a, out, size)
        elif op == Op.LOG:
            elementary.logarithms(a, out, size)
        elif op == Op.SQRT:
            for i in range(size):
                out[i] = math.sqrt(a[i])
        elif op == Op.SIN or op == Op.COS:
            elementary.sines(a, out, size, 0.5 * (op == Op.COS))
        else:
            for i in range(size):
                out[i] = _rare(op, a[i], b[i])
        if size < rows:
            value = out[0]
            for i in range(rows):
                out[i] = value


@kernel(PROGRAM, read(2, layout="A"), read(1), BOOL)
def evaluate(program: Program, x: Floats, params: Floats, with_derivatives: bool) -> Floats:
    """The derivatives, if wanted, and then the value: (outputs, rows)."""
    rows, columns = x.shape
    outputs = program.outputs[0 if with_derivatives else len(params) :]
    registers, out = new_registers(program, columns, rows), np.empty((len(outputs), rows))
    for first in range(0, rows, CHUNK):
        size = min(CHUNK, rows - first)
        load(registers, x[first : first + size], params)
        run(program.code, registers, size, EVERYTHING if with_derivatives else VALUE)
        for k in range(len(outputs)):
            source, result = registers[outputs[k]], out[k, first:]
            for i in range(size):
                result[i] = source[i]
    return out

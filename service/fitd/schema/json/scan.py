"""One compiled pass over JSON text, which reads the data arrays and measures what is left.

Python's JSON parsers hold the GIL and make an object of every number. So the arrays under the keys
that hold data ("tables") are read here, straight into doubles. The rest is copied to a short
"skeleton", with `NaN` in place of each table, for `json` to parse and to judge.
"""

from typing import TypeAlias

import numpy as np
from numba import types
from numpy.typing import NDArray

from fitd.runtime.arrays import Floats, Ints
from fitd.runtime.jit import INT, fma, inner, kernel, read, write

Text: TypeAlias = NDArray[np.uint8]

MAX_DEPTH = 200
#: A cell that is neither null nor an ordinary number is "odd", and is left for Python. It is stored
#: as a NaN whose bits are ODD + (its start << LENGTH_BITS) + its length.
ODD, LENGTH_BITS = 0x7FFC << 48, 10
#: What `scan` notes of each table: the range of its values; its rows (-1 if it is flat); how many
#: cells are odd; and the first row whose length is not row 0's (or 0), with both lengths.
_FIRST_VALUE, _END_VALUE, _ROWS, _ODD_CELLS, _RAGGED_ROW, _RAGGED_LENGTH, _WIDTH = range(7)
FACTS = 7
#: A list at the top that has text in it, and fewer cells than this, may be the names of columns.
_MOST_NAMES = 4096
#: The skeleton's "weight" stands for the time and memory that Python will spend on it. It is the
#: length, plus this much for each token, by the token's first byte.
_TOKEN_WEIGHT = np.array([48 * (byte in b'[{"N') + 12 * (byte in b",") for byte in range(256)])

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _LINE, _RETURN = b'"\\,: \t\n\r'
_OPEN, _CLOSE, _OPEN_OBJECT, _CLOSE_OBJECT = _BRACKETS = tuple(b"[]{}")
_NAN = tuple(b"NaN")
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _CAPITAL_N, _CAPITAL_I = b"-+.09eNI"
_X, _Y, _WEIGHTS, _SIGMA, _X_SIGMA, _TRIALS, _NULL, _TRUE, _FALSE = (
    int.from_bytes(word) for word in b"x y weights sigma x_sigma trials null true false".split()
)
_READ, _NO_TABLE, _BROKEN, _FULL = range(4)


def _power_of_ten(power: int) -> tuple[float, float]:
    """As a sum of two doubles. Python rounds a quotient of integers correctly."""
    above, below = 10 ** max(power, 0), 10 ** max(-power, 0)
    top, bottom = (above / below).as_integer_ratio()
    return above / below, (above * bottom - top * below) / (below * bottom)


#: As far as neither part under- or overflows.
_MOST_POWER = 289
_POWERS = np.array([_power_of_ten(power) for power in range(-_MOST_POWER, _MOST_POWER + 1)])

#: Below these, a 64-bit integer has room for one more digit, or for eight.
_ROOM_FOR_ONE, _ROOM_FOR_EIGHT = 9 * 10**17, 9 * 10**10
#: An exponent is counted up to this, which is far outside the doubles and cannot overflow.
_HUGE_EXPONENT = 1_000_000
#: A bound on the relative error of a product that is good to about 100 bits.
_PRODUCT_ERROR = 2.0**-96

#: These functions are so short that calls, and counting references to the text, cost a third.
_inlined = inner(inline=True)


@_inlined
def _byte(text: Text, at: int) -> int:
    return int(np.int64(text[np.uint64(at)])) if at < len(text) else 0


@_inlined
def _skip_space(text: Text, at: int) -> int:
    while True:
        c = _byte(text, at)
        if c > _SPACE or c not in (_SPACE, _LINE, _TAB, _RETURN):
            return at
        at += 1


@_inlined
def _string_end(text: Text, at: int) -> int:
    escaped = True
    for end in range(at, len(text)):
        c = _byte(text, end)
        if c == _QUOTE and not escaped:
            return end + 1
        escaped = c == _BACKSLASH and not escaped
    return len(text)


@_inlined
def _plain(text: Text, start: int, end: int) -> bool:
    """Whether this is ASCII with no escapes, as a date is. `json` judges other strings."""
    for at in range(start, end):
        c = _byte(text, at)
        if c < _SPACE or c > 126 or c == _BACKSLASH:
            return False
    return True


@_inlined
def _word(text: Text, start: int, end: int) -> int:
    """Up to seven bytes as one integer, to compare with the words above."""
    word = 0
    if end - start < 8:
        for at in range(start, end):
            word = word << 8 | _byte(text, at)
    return word


@_inlined
def _eight_digits(text: Text, at: int) -> int:
    """The value of eight digits, or -1. They are taken together, as in Lemire's fast_float."""
    packed = 0
    for offset in range(8):
        packed |= int(np.int64(text[np.uint64(at + offset)])) << (8 * offset)
    digits = packed - 0x3030303030303030
    if ((packed + 0x4646464646464646) | digits) & ~0x7F7F7F7F7F7F7F7F:
        return -1
    digits = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (100 * digits + (digits >> 16)) & 0x0000FFFF0000FFFF
    return (10_000 * digits + (digits >> 32)) & 0xFFFFFFFF


@_inlined
def _number(text: Text, start: int) -> tuple[int, float]:
    """Where the JSON number at `start` ends, and its nearest double, or NaN if that is in doubt.

    The digits and the power of ten are multiplied to about 100 bits. That settles the rounding
    unless the product lies almost exactly half-way between two doubles.
    """
    negative = _byte(text, start) == _MINUS
    at = first = start + negative
    digits, power, point = 0, 0, -1
    tail, tail_unit = 0.0, 1.0  # The digits that do not fit, as a fraction of the last that does.
    while True:
        c = _byte(text, at)
        if _ZERO <= c <= _NINE and digits < _ROOM_FOR_ONE:
            digits = 10 * digits + (c - _ZERO)
        elif _ZERO <= c <= _NINE:
            tail_unit, power = tail_unit / 10, power + 1
            tail += (c - _ZERO) * tail_unit
        elif c == _POINT and point < 0:
            point = at
            while digits < _ROOM_FOR_EIGHT and at + 8 < len(text):
                eight = _eight_digits(text, at + 1)
                if eight < 0:
                    break
                digits, at = 100_000_000 * digits + eight, at + 8
        else:
            break
        at += 1
    whole = (at if point < 0 else point) - first
    if whole == 0 or point == at - 1 or (whole > 1 and text[first] == _ZERO):
        return start, 0.0
    if point >= 0:
        power -= at - point - 1
    if c | 32 == _E:
        sign = _byte(text, at + 1)
        at = first = at + 1 + (sign in (_MINUS, _PLUS))
        exponent = 0
        while _ZERO <= _byte(text, at) <= _NINE:
            exponent = min(10 * exponent + (_byte(text, at) - _ZERO), _HUGE_EXPONENT)
            at += 1
        if at == first:
            return start, 0.0
        power += -exponent if sign == _MINUS else exponent
    value = float(digits)
    if abs(power) > _MOST_POWER:
        value = np.nan
    elif power != 0 or tail != 0:
        high, low = _POWERS[power + _MOST_POWER, 0], _POWERS[power + _MOST_POWER, 1]
        product = value * high
        rest = fma(value, high, -product) + (value * low + (digits - int(value) + tail) * high)
        error = product * _PRODUCT_ERROR
        value = product + (rest + error)
        if value != product + (rest - error):
            value = np.nan
    return at, -value if negative else value


@_inlined
def _table(text: Text, at: int, values: Floats, count: int, facts: Ints) -> tuple[int, int]:
    """Read the list, or list of rows, that opens at `at`. Gives the outcome, and how far it got."""
    first, rows, odd, width, ragged_row, ragged_length = count, 0, 0, 0, 0, 0
    inside = _skip_space(text, at + 1)
    nested = _byte(text, inside) == _OPEN
    at = inside if nested else at
    while True:
        if _byte(text, at) != _OPEN:
            return _BROKEN if at == len(text) or text[at] == _CLOSE else _NO_TABLE, at
        row_start = count
        at = _skip_space(text, at + 1)
        more = _byte(text, at) != _CLOSE
        while more:
            end, value = _number(text, at)
            is_odd = np.isnan(value)
            if end == at:
                c, is_odd = _byte(text, at), True
                end = _string_end(text, at) if c == _QUOTE else at + 4 + (c == _FALSE >> 32)
                if c in (_OPEN, _OPEN_OBJECT) or (c == _QUOTE and not _plain(text, at, end)):
                    return _NO_TABLE, at
                word = _word(text, at, end)
                if c != _QUOTE and word != _NULL and word != _TRUE and word != _FALSE:
                    return _BROKEN, at
                if word == _NULL:
                    value, is_odd = np.nan, False
            if is_odd:
                value = np.int64(ODD + (at << LENGTH_BITS) + end - at).view(np.float64)
                odd += 1
            if (end - at) >> LENGTH_BITS:
                return _NO_TABLE, at
            if count == len(values):
                return _FULL, at
            values[count] = value
            count += 1
            at = _skip_space(text, end)
            more = _byte(text, at) == _COMMA
            if more:
                at = _skip_space(text, at + 1)
        if nested and _byte(text, at) == _CLOSE:
            if rows == 0:
                width = count - row_start
            elif count - row_start != width and ragged_row == 0:
                ragged_row, ragged_length = rows, count - row_start
            rows += 1
            at = _skip_space(text, at + 1)
            if _byte(text, at) == _COMMA:
                at = _skip_space(text, at + 1)
                continue
        if _byte(text, at) != _CLOSE:
            return _BROKEN, at
        facts[_FIRST_VALUE], facts[_END_VALUE] = first, count
        facts[_ROWS], facts[_WIDTH] = rows if nested else -1, width
        facts[_ODD_CELLS] = odd
        facts[_RAGGED_ROW], facts[_RAGGED_LENGTH] = ragged_row, ragged_length
        return _READ, at + 1


@kernel(read(1, types.uint8), write(1, types.uint8), write(1), write(2, INT), INT)
def scan(
    text: Text, skeleton: Text, values: Floats, tables: Ints, most_weight: int
) -> tuple[int, int, int, int, int, int]:
    """Go through the text until it ends, is plainly broken, or passes a limit.

    The limits are `MAX_DEPTH`, `most_weight` and the lengths of the arrays. Gives the position and
    depth reached, the skeleton's length and weight, and the counts of tables and of values.
    """
    at = stored = depth = length = weight = table_count = listed = 0
    key = previous = 0  # The last string, and the first byte of the last token.
    columns_depth = -1  # That of the object of named columns, while it is open.
    while at < len(text) and depth <= MAX_DEPTH and weight <= most_weight:
        c, end, size, outcome = _byte(text, at), at + 1, 1, _NO_TABLE
        holds_data = key in (_X, _Y, _WEIGHTS, _SIGMA, _X_SIGMA, _TRIALS) or depth == columns_depth
        if c == _OPEN and previous == _COLON and holds_data and table_count < len(tables):
            facts = tables[table_count]
            outcome, reached = _table(text, at, values, stored, facts)
            if outcome in (_BROKEN, _FULL):
                at, stored = reached, len(values) + 1 if outcome == _FULL else stored
                break
            may_be_names = facts[_ODD_CELLS] > 0 and facts[_END_VALUE] - stored < _MOST_NAMES
            if outcome == _READ and depth == 1 and may_be_names:
                outcome = _NO_TABLE
        if outcome == _READ:
            c, end, size, stored = _CAPITAL_N, reached, len(_NAN), facts[_END_VALUE]
            table_count += 1
        elif c in (_CAPITAL_N, _CAPITAL_I):
            break  # Python's parser would take NaN and Infinity.
        elif c == _QUOTE:
            end = _string_end(text, at)
            key, size = _word(text, at + 1, end - 1), end - at
        elif c in (_OPEN, _OPEN_OBJECT):
            depth += 1
            if c == _OPEN_OBJECT and previous == _COLON and key == _X:
                columns_depth = depth
        elif c in (_CLOSE, _CLOSE_OBJECT):
            columns_depth = -1 if depth == columns_depth else columns_depth
            depth -= 1
        elif c in (_SPACE, _LINE, _TAB, _RETURN):
            end = _skip_space(text, at)  # A run of them shrinks to one.
        if length + size > len(skeleton):
            break
        for offset in range(size):
            skeleton[length + offset] = _NAN[offset] if outcome == _READ else text[at + offset]
        at, length, weight = end, length + size, weight + size + _TOKEN_WEIGHT[c]
        if c > _SPACE:
            # Count what begins an item of a list or an object, unless it proves to be a key.
            is_item = previous in (_OPEN, _COMMA, _OPEN_OBJECT) and c not in _BRACKETS
            listed, previous = listed + is_item - (c == _COLON), c
    return at, depth, length, weight, table_count, stored + listed

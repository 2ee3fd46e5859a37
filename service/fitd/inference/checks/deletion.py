"""Finding outliers by deleting the worst row again and again, so that none can hide another.

This is Rosner's (1983) procedure, on the linear model that is tangent to the fit. It is compiled
into the kernel of `measures.py`.
"""

import math

from fitd.inference.checks.projection import EXACT_ROW, delete_row, dot, log_f_tail
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.jit import inner

#: Bonferroni's level for the worst row, and for each later one, of which there are several.
_FIRST_LEVEL, _LATER_LEVEL = 0.001, 0.0002
#: One row may go for this many degrees of freedom.
_DEGREES_PER_ROW = 5
#: Where m of n rows are equally far out, each has a t² near n/m. The search goes on while t² is
#: enough for this many such rows, but it asks for no less and no more than these. So small data may
#: have a fifth of outliers, and large data a ninth.
_HIDDEN_ROWS, _LEAST_SQUARE, _MOST_SQUARE = 15, 4.0, 8.0
#: Deleting a row leaves rounding errors of this share of its square in the other squares.
_CANCELLED = 1e-26


@inner()
def delete_in_turn(
    basis: Floats,
    size: int,
    residuals: Floats,
    rest: Floats,
    spare: float,
    least_variance: float,
    deleted: Ints,
    work: Floats,
    halt: Flags,
) -> tuple[int, float, float, float, float]:
    """The basis, the residuals and `rest` are used up, and `deleted` gets the rows in turn.

    Gives how many are outliers; the largest t among them; the variance without them; the largest
    gap, as a ratio of deleted residuals, between one of them and the next row; and how many
    standard errors they move the fit. After a `halt`, these mean nothing.
    """
    rows, squares = len(residuals), dot(residuals, residuals)
    least_variance = max(least_variance, _CANCELLED * squares)
    most = max(1, int(spare / _DEGREES_PER_ROW)) if spare >= 2 else 0
    least_square = min(max(spare / _HIDDEN_ROWS, _LEAST_SQUARE), _MOST_SQUARE)
    count, variance, gap, shift = 0, squares / spare, 0.0, 0.0
    first_fall = last_fall = moved = 0.0
    for turn in range(most + 1):
        worst, fall = 0, 0.0
        for i in range(rows):
            if residuals[i] ** 2 > fall * rest[i] and rest[i] > EXACT_ROW:
                worst, fall = i, residuals[i] ** 2 / rest[i]
        if turn == 0:
            first_fall = fall
        elif count == turn:
            gap = max(gap, math.sqrt(last_fall / max(fall, least_variance)))
        spare_left = spare - turn - 1
        if halt[0] or turn == most or not fall * spare_left > least_square * (squares - fall):
            break
        deleted[turn], last_fall = worst, fall
        moved += fall * (1 - rest[worst]) / rest[worst]
        delete_row(worst, basis, size, residuals, rest, work)
        squares = dot(residuals, residuals)
        left = max(squares, least_variance * spare_left)
        level = _LATER_LEVEL if turn else _FIRST_LEVEL
        if log_f_tail(left / (left + fall), 1, spare_left) < math.log(level / (rows - turn)):
            count, variance = turn + 1, left / spare_left
            shift = math.sqrt(moved / variance)
    return count, math.sqrt(first_fall / variance), variance, gap, shift

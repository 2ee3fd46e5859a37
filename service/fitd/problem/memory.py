"""The memory that solving a problem takes, beyond its data and its reply.

A step whose size the problem does not show, such as a periodogram, claims its own: see
`runtime/claims.py`. The factors are upper bounds on the peaks that
`python -m benchmarks.fuzz memory` measures.
"""

import json
import math
import sys

from fitd.data.rows import BLOCK_CELLS
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.spec import FitSpec
from fitd.runtime.claims import LARGEST_IN_HEAP
from fitd.runtime.threads import most_threads

_DOUBLE = 8
#: What every request that fits anything claims: for a small problem, and the search for a start.
BASE_BYTES = 7 * 2**20
#: Up to this many values in the rows and in a factor, that is enough.
SMALL_CELLS = 2**13
#: Copies of a block, of the whole design and of the factor, that are held at once.
_BLOCK_COPIES, _DESIGN_COPIES, _FACTOR_COPIES = 3, 2, 12
#: A curve's Jacobian is reduced as it is made, and is laid out by blocks only for its summary.
#: But a sandwich, or a robust fit's QR, makes as many copies of it as a linear model does.
_CURVE_BLOCK_COPIES = 2
#: Copies of the rows that a linear program is solved on.
_PROGRAM_COPIES = 6
#: Further copies of the factor under constraints, and for each fold of a cross-validation.
_CONSTRAINED_COPIES, _FOLD_COPIES = 10, 4
#: Of those, the copies that remain if every parameter is fixed.
_UNSOLVED_COPIES = 9
#: The square arrays of a fit to wide data: its change of basis and its frame.
_WIDE_COPIES = 5
#: Values for each row, such as residuals and weights, where the loss is not least squares.
_ROW_VALUES = 6
#: A joint fit holds all its rows at once: so many values for each, and copies of its design. It
#: also keeps every member's records to the end.
_JOINED_VALUES, _JOINED_COPIES, _MEMBER_BYTES = 16, 4, 8_000
#: Further values where the noise follows the curve: for the located rows of two trials and the
#: working rows, and for each row of the blocks that are being located.
_NOISE_VALUES, _NOISE_BLOCK_VALUES = 7, 7
#: The square arrays of the last round of reweighting, which are held during the next.
_NOISE_FACTOR_COPIES = 3
#: Copies of the factor and of a block that a spline holds at once.
_SPLINE_FACTOR_COPIES, _SPLINE_BLOCK_COPIES = 18, 4
#: A text in a reply: as a string, as JSON, and as that again while pieces are cut and joined.
_TEXT_COPIES = 4


def text_bytes(text: str) -> float:
    """What a caller's text takes each time that a reply repeats it. A character may take four
    bytes in a string, and six in JSON."""
    encoded = json.dumps(text, ensure_ascii=False).encode(errors="replace")
    return _TEXT_COPIES * max(len(encoded), sys.getsizeof(text))


def model_bytes(width: int) -> float:
    """To build a model of this many columns: its change of basis, in double-double."""
    return _DOUBLE * 2 * width**2


def joint_member_bytes(rows: int, width: int) -> float:
    """What each of the data sets that share parameters adds, since all are held at once."""
    cells = rows * (_JOINED_VALUES + _JOINED_COPIES * width) + _FACTOR_COPIES * width**2
    return _DOUBLE * cells + _MEMBER_BYTES


def outgrown_bytes(rows: int, width: int) -> float:
    """Each degree's blocks are a little wider than the last's, so they cannot reuse that room."""
    return _BLOCK_COPIES * min(_DOUBLE * rows * width, LARGEST_IN_HEAP)


def further_start_bytes(rows: int) -> float:
    """What a fit whose noise follows the curve keeps, while it is tried from another start."""
    return _DOUBLE * rows * 2 * _NOISE_VALUES


def working_bytes(
    spec: FitSpec, rows: int, blocks: int, width: int, has_noise_model: bool = False
) -> float:
    """To solve and summarise one problem whose rows are in memory, in so many blocks, and whose
    design has this width."""
    if spec.model.is_smoother:
        return _DOUBLE * _spline_cells(spec, rows, width, has_noise_model)
    is_linear, is_program = spec.model.is_linear, isinstance(spec.loss, PiecewiseLinear)
    # A pass holds a block in each thread, and a factor for each block.
    rows_at_once = rows * min(most_threads() / blocks, 1.0)
    is_laid_out = is_linear or spec.errors.is_sandwich or spec.loss.resists_outliers
    cells = (_BLOCK_COPIES if is_laid_out else _CURVE_BLOCK_COPIES) * rows_at_once * width
    cells += (blocks + _factor_copies(spec, rows, width)) * width**2
    if not isinstance(spec.loss, SquaredError) or not spec.is_settled or spec.method.batch_size:
        cells += rows * (_ROW_VALUES + _DESIGN_COPIES * width * (is_linear or is_program))
    if is_program:
        cells += _program_cells(rows + width * spec.is_penalised, width)
    if has_noise_model:
        cells += rows * (_NOISE_VALUES + width * is_linear) + _NOISE_BLOCK_VALUES * rows_at_once
        cells += _NOISE_FACTOR_COPIES * width**2
    return _DOUBLE * cells


def _factor_copies(spec: FitSpec, rows: int, width: int) -> float:
    """How many arrays of width² values are held at once."""
    copies: float = _FACTOR_COPIES + _CONSTRAINED_COPIES * spec.is_constrained
    # Fixed parameters are taken out before the solver makes its copies.
    copies = _UNSOLVED_COPIES + (copies - _UNSOLVED_COPIES) * (1 - spec.fixed_count / width)
    if spec.penalty and not spec.is_settled:
        copies += _FOLD_COPIES * min(spec.penalty.folds, rows) * min(1.0, rows / width)
    has_ridge = spec.l1_ratio == 0  # An elastic net claims its rows once it knows which are free.
    has_penalty_rows = has_ridge or (spec.is_penalised and isinstance(spec.loss, PiecewiseLinear))
    if rows < width and not has_penalty_rows:
        # With no penalty to fill it out, a wide factor has only as many rows as the data.
        return _WIDE_COPIES + copies * rows / width
    return copies


def _program_cells(rows: int, width: int) -> float:
    """A linear program is solved on about (rows · width)^⅔ of the rows, or on all of them. A
    penalty adds a row for each term."""
    return _PROGRAM_COPIES * min(rows, math.cbrt(rows * width) ** 2) * width


def _spline_cells(spec: FitSpec, rows: int, width: int, has_noise_model: bool) -> float:
    """Its columns are laid out for a block at a time, to find leverages, and whole only for a
    linear program. Other losses hold pseudo-data beside their residuals."""
    block_rows = min(rows, BLOCK_CELLS // spec.model.width(1))
    cells: float = _SPLINE_BLOCK_COPIES * block_rows * width + _SPLINE_FACTOR_COPIES * width**2
    if isinstance(spec.loss, PiecewiseLinear):
        cells += _CONSTRAINED_COPIES * width**2 + (_DESIGN_COPIES + 1) * rows * width
        cells += _program_cells(rows, width)
    if has_noise_model or not isinstance(spec.loss, SquaredError):
        cells += 2 * _ROW_VALUES * rows
    return cells

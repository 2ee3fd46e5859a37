"""How coarsely readings were rounded. Rounding leaves patterns that are no fault of the model."""

import numpy as np

from fitd.runtime.arrays import EPSILON, Floats

#: Readings with fewer significant digits than this are round numbers, not rounded ones.
_FEWEST_DIGITS = 3
#: Rounding to more digits than this is too fine to be looked for.
_MOST_DIGITS = 12
#: A grid's step is found from rounded readings, so they may miss it by this share of a step.
_OFF_GRID = 1e-3
_DIGITS = 10.0 ** np.arange(_FEWEST_DIGITS, _MOST_DIGITS + 1)[:, None]


def rounding_steps(y: Floats) -> Floats:
    """For each reading, the coarsest step that it may have been rounded to: by a grid, a number of
    decimals or of significant digits, or single precision. It is 0 where there is none."""
    sizes = np.abs(y)
    largest = float(sizes.max())
    steps = np.full(len(y), _grid_step(y))
    for decimals in (True, False):
        # The power of ten above each reading, or above them all.
        decades = 10 ** (np.floor(np.log10(largest if decimals else sizes)) + 1)
        counts = np.where(sizes > 0, sizes / decades, 0.0) * _DIGITS
        are_whole = (np.abs(counts - counts.round()) <= 8 * EPSILON * counts).all(axis=1)
        if are_whole.any():
            steps = np.maximum(steps, decades / _DIGITS[are_whole.argmax()])
    single = sizes.astype(np.float32)
    return np.maximum(steps, np.spacing(single)) if (single == sizes).all() else steps


def _grid_step(y: Floats) -> float:
    """The smallest gap between readings, if every gap is a multiple of it."""
    gaps = np.diff(np.sort(y))
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return 0.0
    multiples = gaps / gaps.min()
    return float(gaps.min()) if np.abs(multiples - multiples.round()).max() < _OFF_GRID else 0.0

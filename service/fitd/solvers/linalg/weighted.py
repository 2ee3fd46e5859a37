"""The normal equations of a design that is kept while its weights change."""

import math

import numpy as np

from fitd.data.rows import Block
from fitd.runtime.arrays import Floats
from fitd.runtime.jit import check_shapes, inner, kernel, read
from fitd.solvers.linalg.factors import narrow_gram

#: This many weighted rows stay in the nearest cache until their products are summed.
_CHUNK = 256


def weighted_gram(block: Block) -> Floats:
    """MᵀM for M = √w · [x | y], of a narrow block. M is never laid out, which would take longer."""
    return _weighted_gram(np.ascontiguousarray(block.x.T), block.y, block.weights)


@inner()
def _scale(values: Floats, roots: Floats, out: Floats) -> None:
    """Zeros fill the rest of a short chunk."""
    for i in range(len(roots)):
        out[i] = roots[i] * values[i]
    for i in range(len(roots), len(out)):
        out[i] = 0.0


@kernel(read(2), read(1), read(1))
def _weighted_gram(design: Floats, target: Floats, weights: Floats) -> Floats:
    size, rows = design.shape
    check_shapes(len(target) == len(weights) == rows)
    moments, chunk = np.zeros((size + 1, size + 1)), np.empty((size + 1, min(rows, _CHUNK)))
    space = np.empty(_CHUNK)
    for first in range(0, rows, _CHUNK):
        roots, own = space[: min(_CHUNK, rows - first)], weights[first:]
        for i in range(len(roots)):
            roots[i] = math.sqrt(own[i])
        for k in range(size):
            _scale(design[k, first:], roots, chunk[k])
        _scale(target[first:], roots, chunk[size])
        products = narrow_gram(chunk)
        for k in range(size + 1):
            for j in range(size + 1):
                moments[k, j] += products[k, j]
    return moments

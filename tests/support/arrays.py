"""Random problems for the solvers, as arrays."""

import numpy as np

from fitd.data.rows import Block, HeldRows
from fitd.runtime.budget import Deadline
from fitd.solvers.solution import Control


def control(**settings):
    return Control(Deadline(), **settings)


def cancelled():
    deadline = Deadline()
    deadline.cancel()
    return Control(deadline)


def regression(random, rows, columns, correlation=0.0):
    """A design whose columns share a part, and a target with noise."""
    design = random.normal(size=(rows, columns)) + correlation * random.normal(size=(rows, 1))
    return design, design @ random.normal(size=columns) + random.normal(size=rows)


def in_blocks(x, y, weights, blocks=3):
    parts = np.array_split(np.arange(len(y)), blocks)
    held = [Block(x[part], y[part], weights[part], int(part[0])) for part in parts]
    return HeldRows(held, len(y), Deadline())


def some_bounds(random, size):
    """Each side of each parameter is free, or bounded where it will often bind."""
    lower = np.where(random.random(size) < 0.4, -random.random(size), -np.inf)
    upper = np.where(random.random(size) < 0.4, random.random(size), np.inf)
    return lower, upper

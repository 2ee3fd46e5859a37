"""Rows in blocks. Solvers see data only this way, so the same code serves memory and files."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.budget import GRACE_SECONDS, Deadline
from fitd.runtime.memo import memoised
from fitd.runtime.threads import parallel_map

Summary = TypeVar("Summary")

#: Large enough to hide the cost of a call, and small enough to stay in the cache.
BLOCK_CELLS = 2**18
#: Data of up to this many rows are solved whole by one kernel, and larger data by passes.
STACK_ROWS = 1_024


class Block(NamedTuple):
    """Consecutive rows, all finite. Shapes: x (rows, columns), y and weights (rows)."""

    x: Floats
    y: Floats
    weights: Floats
    #: How many rows come before these.
    start: int = 0

    def take(self, chosen: Ints | Flags) -> "Block":
        return Block(self.x[chosen], self.y[chosen], self.weights[chosen])


def block_rows(width: int) -> int:
    """The most rows in a block, for work on `width` values a row."""
    # A block's factor has width² cells, so a block must be taller than that is.
    return max(BLOCK_CELLS // max(width, 4), 4 * width)


class Rows(ABC):
    """Data that can be passed over, block by block."""

    count: int

    @abstractmethod
    def reduce(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        """Merge `function(block, *arguments)` over the blocks, in order. All of it must pickle."""

    def recall(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        """The same, for a summary that may have been made during an earlier pass."""
        return self.reduce(function, merge, *arguments)

    def view(self, function: Callable[..., Block], *arguments: Any) -> "Rows":
        """The rows whose blocks are `function(block, *arguments)`, worked out in each pass."""
        return _ViewedRows(self, function, arguments)

    def derive(self, function: Callable[..., Block], *arguments: Any) -> "Rows":
        """The same, but worked out once and kept, if the rows are in memory."""
        return self.view(function, *arguments)

    def sample(self, size: int) -> Block:
        """About `size` rows, spread evenly, and the same ones however the rows are split."""
        return join(self.reduce(_pick, concatenate, max(1, self.count // size)))


class HeldRows(Rows):
    """Rows in memory."""

    def __init__(self, blocks: list[Block], count: int, deadline: Deadline) -> None:
        self.blocks, self.count, self.deadline = blocks, count, deadline

    @classmethod
    def split(cls, whole: Block, width: int, deadline: Deadline) -> "HeldRows":
        """Split for work on `width` values a row."""
        x, y, weights, start = whole
        size = block_rows(width)
        if len(y) <= size:
            return cls([whole], len(y), deadline)
        # An even number of equal blocks keeps two threads busy to the end.
        size = -(-len(y) // (2 * -(-len(y) // (2 * size))))
        parts = [slice(first, first + size) for first in range(0, len(y), size)]
        blocks = [Block(x[part], y[part], weights[part], start + part.start) for part in parts]
        return cls(blocks, len(y), deadline)

    def _map(self, function: Callable[..., Summary], arguments: tuple[Any, ...]) -> list[Summary]:
        def one(block: Block) -> Summary:
            self.deadline.check(GRACE_SECONDS)
            return function(block, *arguments)

        return parallel_map(one, self.blocks)

    def reduce(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        if len(self.blocks) == 1:
            self.deadline.check(GRACE_SECONDS)
            return function(self.blocks[0], *arguments)
        return functools.reduce(merge, self._map(function, arguments))

    def derive(self, function: Callable[..., Block], *arguments: Any) -> Rows:
        return HeldRows(self._map(function, arguments), self.count, self.deadline)

    def sample(self, size: int) -> Block:
        stride = max(1, self.count // size)
        return join([part for block in self.blocks for part in _pick(block, stride)])


class _ViewedRows(Rows):
    def __init__(self, parent: Rows, function: Callable[..., Block], arguments: tuple[Any, ...]):
        self.parent, self.count = parent, parent.count
        self.convert = functools.partial(_call, function, arguments)

    def reduce(
        self,
        function: Callable[..., Summary],
        merge: Callable[[Summary, Summary], Summary],
        *arguments: Any,
    ) -> Summary:
        return self.parent.reduce(_converted, merge, self.convert, function, arguments)

    def sample(self, size: int) -> Block:
        return self.convert(self.parent.sample(size))


def _call(function: Callable[..., Block], arguments: tuple[Any, ...], block: Block) -> Block:
    return function(block, *arguments)


def _converted(
    block: Block,
    convert: Callable[[Block], Block],
    function: Callable[..., Summary],
    arguments: tuple[Any, ...],
) -> Summary:
    return function(convert(block), *arguments)


def concatenate(first: list[Summary], second: list[Summary]) -> list[Summary]:
    return first + second


def join(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    x, y, weights, _ = zip(*blocks, strict=True)
    return Block(np.concatenate(x), np.concatenate(y), np.concatenate(weights))


def stacked(blocks: Sequence[Block]) -> tuple[Floats, Floats, Floats]:
    """The x, y and weights of blocks that have one shape, along a first axis. A single block is
    not copied."""
    if len(blocks) == 1:
        x, y, weights, _ = blocks[0]
        return x[None], y[None], weights[None]
    xs, ys, all_weights, _ = zip(*blocks, strict=True)
    return _one_after_another(xs), np.array(ys), _one_after_another(all_weights)


def _one_after_another(arrays: Sequence[Floats]) -> Floats:
    """The members of a batch mostly have the very same x and weights, which are quick to repeat."""
    if len(set(map(id, arrays))) == 1:
        return arrays[0][None].repeat(len(arrays), axis=0)
    return np.array(arrays)


def scramble(numbers: Ints, seed: int = 0) -> Ints:
    """A pseudo-random non-negative integer for each number (the SplitMix64 finaliser)."""
    mixed = (numbers + seed * 2**30 + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (mixed >> np.uint64(33)).astype(np.int64)


def _pick(block: Block, stride: int) -> list[Block]:
    """One row at random from each run of `stride`. A regular pick would alias periodic data."""
    if stride == 1:
        return [block]
    return [block.take(sampled_rows(block.start, len(block.y), stride))]


@memoised
def sampled_rows(start: int, size: int, stride: int) -> Ints:
    """The indexes, in a block of `size` rows after `start` others, of those that a sample takes."""
    runs = np.arange(start // stride, (start + size) // stride + 1)
    chosen = runs * stride + scramble(runs) % stride - start
    return chosen[(chosen >= 0) & (chosen < size)]

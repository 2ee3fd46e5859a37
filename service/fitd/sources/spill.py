"""Rows of interleaved groups, sorted into shares by way of a temporary file."""

import functools
import itertools
import os
import pickle
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from fitd.runtime.arrays import Ints
from fitd.sources.parquet import Span, plain
from fitd.sources.reading import FileRows, Reading
from fitd.sources.workers import Clock
from fitd.tables.arrow import arrow_indexes, as_numpy

#: Batches are sorted this many at a time, so that each share's pieces are few and large.
_BATCHES = 4


class Spill:
    """`labels` are the different cells of the group column, and `owners` their shares, or −1."""

    def __init__(self, file: IO[bytes], reading: Reading, labels: pa.Array, owners: Ints) -> None:
        self._file, self._reading, self._labels, self._owners = file, reading, labels, owners
        self._writing = threading.Lock()
        #: By share, file and span, the offset and the size of each piece.
        self._pieces: dict[tuple[int, str, int], list[tuple[int, int]]] = defaultdict(list)

    def add(self, span: Span, clock: Clock) -> None:
        import pyarrow.compute as pc

        parts = self._reading.parts(span)
        while some := list(itertools.islice(parts, _BATCHES)):
            clock.check()
            cells = [plain(column).combine_chunks() for column in self._reading.table(some).cells]
            owners = self._owners[as_numpy(pc.index_in(cells[-1], self._labels)).astype(np.intp)]
            order = np.argsort(owners, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
                chosen = arrow_indexes(rows)
                own = [pa.chunked_array([column.take(chosen)]) for column in cells]
                piece = pickle.dumps(FileRows(span.file, some[0].rows[0] + rows, own))
                key = int(owners[rows[0]]), span.file.place.name, span.rows.start
                with self._writing:
                    self._pieces[key].append((self._file.tell(), len(piece)))
                    self._file.write(piece)
                    self._file.flush()

    def reading(self, share: int) -> Reading:
        return self._reading._replace(spilled=functools.partial(self._parts, share))

    def _parts(self, share: int, span: Span) -> Iterator[FileRows]:
        for offset, size in self._pieces.get((share, span.file.place.name, span.rows.start), ()):
            yield pickle.loads(os.pread(self._file.fileno(), size, offset))

"""Time fitd beside its peers, once their answers agree."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import fitd

BLAS_THREADS = (1, 2)


class Run(NamedTuple):
    """What every row is given."""

    seed: int = 0
    scale: float = 1.0

    def random(self):
        return np.random.default_rng(self.seed)

    def size(self, usual):
        return max(1, round(usual * self.scale))


class Result(NamedTuple):
    """One line of the table. `ours` and `theirs` are costs: seconds, or bytes."""

    work: str
    ours: float
    theirs: float
    peer: str
    target: float
    #: "s", "bytes", or "requests/s" to show seconds per request as a rate.
    unit: str = "s"


class AbsentError(Exception):
    """A peer or its data is not here. The message says how to get it."""


class PeerError(Exception):
    """A peer gives no answer on these data."""


class DisagreementError(Exception):
    """The answers differ, so their times mean nothing."""


def agree(ours, theirs, tolerance, scale=None):
    """Require a largest difference within `tolerance` of `scale`, by default the answer's size."""
    scale = np.max(np.abs(theirs)) if scale is None else scale
    gap = np.max(np.abs(np.subtract(ours, theirs)) / scale)
    if not gap <= tolerance:
        raise DisagreementError(f"the answers differ by {gap:.2g}, over {tolerance:.2g}")


def in_process(x, y, **options):
    """A function that fits these arrays through the public interface. Its `Fit` holds the whole
    reply, which the checks read off the clock."""
    return partial(fitd.fit, x, y, **options)


class Side(NamedTuple):
    name: str
    call: Callable
    blas_threads: int = 1

    def turn(self, seconds=0.0):
        """The answer, and the shortest time of as many calls as begin within `seconds`."""
        _wait_until_idle()
        with threadpool_limits(self.blas_threads, "blas"):
            times = []
            while not times or sum(times) < seconds:
                start = time.perf_counter()
                answer = self.call()
                times.append(time.perf_counter() - start)
        return answer, min(times)


def _wait_until_idle():
    """BLAS threads spin for a while after a call, which would rob the next side of a core."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def named(name, threads):
    return f"{name}, {threads} thread{'s' * (threads > 1)}"


def blas_environment(threads):
    """For a peer's process. Its idle BLAS threads sleep soon, not spinning into the next turn."""
    return {**os.environ, "OPENBLAS_NUM_THREADS": str(threads), "OPENBLAS_THREAD_TIMEOUT": "24"}


def threaded(peers):
    """Each of these functions, by name, under each number of BLAS threads."""
    return [Side(named(name, n), call, n) for name, call in peers.items() for n in BLAS_THREADS]


def race(work, target, ours, peers, check, seconds=2.0):
    """The best times of `ours` and of the fastest `Side` in `peers`, from alternating turns.

    `check(our answer, a peer's answer)` runs first for every peer. One that gives no answer is left
    out, and the result's name says so.
    """
    own = Side("fitd", ours)
    answer, first = own.turn()
    best = {own: first}
    failed = []
    for peer in peers:
        try:
            theirs, best[peer] = peer.turn()
            check(answer, theirs)
        except PeerError:
            failed.append(peer.name)
        except DisagreementError as error:
            raise DisagreementError(f"{peer.name}: {error}") from None
    if not (peers := [peer for peer in peers if peer in best]):
        raise AbsentError("data that a peer can fit: try another seed")
    end = time.monotonic() + seconds
    for lap in range(7):
        # The margin allows for a first call that had libraries to load.
        limit = min(best[peer] for peer in peers) * 1.2 + 0.2 * (lap == 0)
        rivals = [peer for peer in peers if best[peer] <= limit]
        if lap and time.monotonic() > end:
            rivals = []
        for side in [own, *rivals]:
            best[side] = min(best[side], side.turn(0.08)[1])
        if lap >= 2 and not rivals:
            break
    winner = min(peers, key=best.get)
    name = f"{winner.name} (no answer from {'; '.join(failed)})" if failed else winner.name
    return Result(work, best[own], best[winner], name, target)

"""Fit everything in every way, changing one thing at a time, and list what is slow or wrong.

A case is named family/subject/rows/way, as in loss/huber/2000/batch.
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import warnings
from functools import partial
from typing import NamedTuple, get_args

import orjson
import pyarrow as pa
import pyarrow.csv

import fitd
from benchmarks.clients import dumps, fitd_service, output_of, poster, uploader
from benchmarks.race import BLAS_THREADS, Run, Side, in_process
from benchmarks.samples import as_table
from benchmarks.sweep_subjects import FEATURES, Subject, subjects
from benchmarks.tables import cost, figure, heading, line
from fitd.data.roles import ROLES
from fitd.estimation.methods import BY_NAME
from fitd.schema.requests import Extra

#: By rows: the columns when tall and when wide, and the data sets in a batch.
_SIZES = {20: (3, 12, 100), 2000: (10, 200, 10), 200_000: (10, 100, 2)}
#: The first two run through Python, beside the peer. The last four are JSON with one thing added.
_WAYS = (
    "tall",
    "wide",
    "json",
    "batch",
    "upload",
    "cli",
    "weights",
    "bounds",
    "predict",
    "include",
)
_SECONDS = 5


class Case(NamedTuple):
    subject: Subject
    rows: int
    way: str

    def __str__(self):
        return f"{self.subject.family}/{self.subject.name}/{self.rows}/{self.way}"

    def applies(self, random):
        if self.subject.is_joint:
            return self.way in ("tall", "batch", "upload", "cli")
        if self.subject in FEATURES:  # These have their own weights, parameters or points.
            return self.way not in ("wide", "weights", "bounds", "predict")
        if self.way == "wide":
            return self.subject.draw(random, 20, 2).x.ndim == 2
        method = BY_NAME.get(self.subject.options.get("method"))
        return self.way != "bounds" or not method or method.iterative


class Timing(NamedTuple):
    case: Case
    seconds: float
    peer: float | None


def _out_of_time(*_):
    raise TimeoutError(f"No answer in {_SECONDS} s")


def _limited(call):
    """In Python a fit has no time limit, but a signal stops it, as Ctrl-C does."""
    signal.alarm(_SECONDS)
    try:
        return call()
    finally:
        signal.alarm(0)


def _addition(way, sample, options, random):
    if way == "bounds":
        # The bound is active, which is the harder case.
        parameters = _limited(in_process(sample.x, sample.y, **options)).parameters
        name = list(parameters)[1]
        value = parameters[name].value
        return {"parameters": {name: {"max": value - 0.05 * abs(value)}}}
    return {
        "weights": {"weights": random.uniform(0.5, 2, len(sample.y))},
        "predict": {"predict": {"x": sample.x}},
        "include": {"include": get_args(Extra)},
    }.get(way, {})


def _batch(samples, options):
    """What describes the rows stands in each member."""
    noise = {role.name: options[role.name] for role in ROLES if role.name in options}
    rest = {key: value for key, value in options.items() if key not in noise}
    return {**rest, "datasets": [{"x": sample.x, "y": sample.y, **noise} for sample in samples]}


def _table(samples):
    """The table, and the columns to name: several data sets are told apart by a label."""
    tables = [as_table(sample.x, sample.y) for sample in samples]
    if len(tables) == 1:
        return tables[0], {}
    labelled = [
        table.append_column("set", pa.repeat(f"set {index}", len(table)))
        for index, table in enumerate(tables)
    ]
    return pa.concat_tables(labelled), {"group_by": "set"}


def _caller(case, samples, random, server, path):
    (x, y, _), options = samples[0], case.subject.options
    if case.way == "tall" and case.subject.is_joint:
        return partial(_limited, partial(fitd.fit_batch, **_batch(samples, options)))
    if case.way in ("tall", "wide"):
        return partial(_limited, in_process(x, y, **options))
    if case.way == "batch":
        return poster(server, "/v1/fit/batch", dumps(_batch(samples, options)))
    if case.way == "upload":
        return uploader(server, *_table(samples), **options)
    if case.way == "cli":
        table, columns = _table(samples)
        pyarrow.csv.write_csv(table, path)
        flags = [f"--{field.replace('_', '-')}={name}" for field, name in columns.items()]
        command = ("-m", "fitd", "fit", path, *flags, "--json", "--options", dumps(options))
        return partial(output_of, *command, env={**os.environ, "FITD_MAX_SECONDS": str(_SECONDS)})
    added = _addition(case.way, samples[0], options, random)
    return poster(server, "/v1/fit", dumps({"x": x, "y": y, **options, **added}))


def _faults(case, reply, samples):
    reply = orjson.loads(reply) if isinstance(reply, bytes) else reply.to_dict()
    comparable = case.subject.family == "curve" and case.way not in ("weights", "bounds")
    for result, sample in zip(reply.get("results", [{"fit": reply}]), samples, strict=True):
        if "error" in result:
            yield f"Refused: {result['error']['detail']}"
        elif not result["fit"]["converged"]:
            yield f"Not converged: {result['fit']['stop_reason']}"
        elif comparable and result["fit"]["statistics"]["rss"] > sample.refit() * (1 + 1e-6):
            yield "A higher minimum than SciPy reaches from the true values"


def _measure(case, run, server, path):
    """The case's `Timing`, per data set, and what was wrong with its reply."""
    random, (tall, wide, members) = run.random(), _SIZES[case.rows]
    draw = partial(case.subject.draw, random, case.rows, wide if case.way == "wide" else tall)
    is_batch = case.way == "batch" or case.subject.is_joint
    samples = [draw() for _ in range(members if is_batch else 1)]
    ours = Side("fitd", _caller(case, samples, random, server, path))
    reply, seconds = ours.turn()
    if seconds < 0.3:  # A first call may have had kernels or libraries to load.
        seconds = min(seconds, ours.turn(0.03)[1])
    peer = case.way in ("tall", "wide") and case.subject.peer and case.subject.peer(samples[0])
    theirs = min(Side("peer", peer, n).turn(0.02)[1] for n in BLAS_THREADS) if peer else None
    return Timing(case, seconds / len(samples), theirs), list(_faults(case, reply, samples))


def _neighbour(timing, timings):
    """The longer of its family's median in this way, and its own time as plain JSON."""
    subject, rows, way = timing.case
    alike = [t for t in timings if t.case.rows == rows and t.case.subject.family == subject.family]
    plain = [t.seconds for t in alike if t.case.subject is subject and t.case.way == "json"]
    usual = statistics.median(t.seconds for t in alike if t.case.way == way)
    return usual if way in ("tall", "json") else max([usual, *plain])


def _print_worst(title, pairs, count):
    heading(f"Over 1 ms behind its {title}", "Case", "fitd", title.capitalize(), "Slower by")
    pairs = [(timing, other) for timing, other in pairs if timing.seconds > other + 0.001]
    for timing, other in sorted(pairs, key=lambda pair: pair[1] / pair[0].seconds)[:count]:
        line(timing.case, cost(timing.seconds), cost(other), f"{figure(timing.seconds / other)}×")


def _is_chosen(case, filters):
    return all(set(either.split(",")) & set(str(case).split("/")) for either in filters)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument(
        "filters", nargs="*", help="parts that a name must have, as in: loss 20,2000 json,batch"
    )
    parser.add_argument("--seed", type=int, default=0, help="decides the simulated data")
    parser.add_argument("--top", type=int, default=25, help="how many lines each ranking has")
    arguments = parser.parse_args()
    run = Run(arguments.seed)
    cases = [Case(one, rows, way) for one in subjects() for rows in _SIZES for way in _WAYS]
    cases = [c for c in cases if _is_chosen(c, arguments.filters) and c.applies(run.random())]
    if not cases:
        parser.error(f"no case has all of these parts. The ways are: {' '.join(_WAYS)}")
    signal.signal(signal.SIGALRM, _out_of_time)
    warnings.simplefilter("ignore")  # The peers have many.
    timings, faults = [], []
    service = fitd_service(FITD_MAX_SECONDS=_SECONDS)
    with service as server, tempfile.NamedTemporaryFile(suffix=".csv") as file:
        for index, case in enumerate(cases):
            if sys.stderr.isatty():
                print(f"\r\033[K{index} of {len(cases)}: {case}", end="", file=sys.stderr)
            try:
                timing, found = _measure(case, run, server, file.name)
                timings.append(timing)
            except KeyboardInterrupt:
                faults.append((case, 0, "Interrupted here, and the rest were not run"))
                break
            except Exception as error:
                found = [f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"]
            faults += [(case, found.count(fault), fault) for fault in dict.fromkeys(found)]
    _print_worst("peer", [(t, t.peer) for t in timings if t.peer], arguments.top)
    _print_worst("neighbours", [(t, _neighbour(t, timings)) for t in timings], arguments.top)
    heading(f"{len(faults)} faults in {len(cases)} cases", "Case", "Data sets", "Fault")
    for fault in faults:
        line(*fault)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

"""Long fuzzing runs. The tests make short ones with the same code.

python -m benchmarks.fuzz json|formula|api|shapes|memory SECONDS [FIRST_SEED]

Run `shapes` with NUMBA_BOUNDSCHECK=1.
"""

import functools
import itertools
import sys
import time
from collections import Counter
from random import Random

from benchmarks import claims
from tests.support import api_fuzzing, formula_fuzzing, json_fuzzing, shape_fuzzing

TIME_LIMIT = 2.0
#: After its deadline a fit may take three seconds to summarise its answer, and is then encoded.
OVERRUN = 4.0


def json_path(seed):
    outcome = json_fuzzing.check(json_fuzzing.body(Random(seed)))
    return ["malformed" if outcome == "malformed" else "JSON"]


def formula(seed):
    random = Random(seed)
    text = formula_fuzzing.sound(random)
    assert formula_fuzzing.check(text), text
    return ["taken" if formula_fuzzing.check(formula_fuzzing.mutated(random, text)) else "refused"]


def api(seed):
    return api_fuzzing.run(seed, cases=50, datasets=25)


@functools.cache
def _service():
    return shape_fuzzing.Service(TIME_LIMIT)


def _label(outcome):
    return "complete" if outcome.is_complete else "refused in whole or part, or cut short"


def shapes(seed):
    outcome = shape_fuzzing.check(_service(), seed)
    assert outcome.seconds < TIME_LIMIT + OVERRUN, outcome
    return [_label(outcome)]


def memory(seed):
    return [_label(claims.check(_service(), seed))]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    targets = {
        "json": json_path,
        "formula": formula,
        "api": api,
        "shapes": shapes,
        "memory": memory,
    }
    target = targets[sys.argv[1]]
    if target is memory:
        claims.count_only_touched_pages()
        _service()
        claims.warm_up()
    end, outcomes = time.monotonic() + float(sys.argv[2]), Counter()
    for seed in itertools.count(int(sys.argv[3]) if sys.argv[3:] else 0):
        try:
            outcomes.update(target(seed))
        except BaseException as error:
            error.add_note(f"Seed {seed}, after {dict(outcomes)}")
            raise
        if time.monotonic() > end:
            break
    print(f"No fault in {outcomes.total():,} cases: {dict(outcomes)}")

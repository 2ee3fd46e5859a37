"""Long fuzzing runs. The tests make short ones with the same code.

python -m benchmarks.fuzz json|formula|api SECONDS [FIRST_SEED]
"""

import itertools
import sys
import time
from collections import Counter
from random import Random

from tests.support import api_fuzzing, formula_fuzzing, json_fuzzing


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


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    target = {"json": json_path, "formula": formula, "api": api}[sys.argv[1]]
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

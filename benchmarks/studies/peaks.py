"""How often the peaks of a spectrum are found with no start, and counted rightly."""

import numpy as np

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict
from tests.support.spectra import SHAPES, spectrum, starts_at

_SETS_PER_SHAPE = 125


def _outcome(case):
    """Whether the fit with the true count is as good as one from the true values, and whether the
    automatic count is the true one."""

    def fitted(model, **options):
        return fit(case.x, case.y, model=model, intervals="wald", **options)

    found, best = fitted(case.model), fitted(case.model, parameters=starts_at(case.truth))
    counted = fitted({**case.model, "count": "auto"})["selection"]["count"]
    is_as_good = found["statistics"]["rss"] <= best["statistics"]["rss"] * (1 + 1e-6)
    return is_as_good, counted == case.model["count"]


def peaks(seed):
    heading("Peaks", "Shape", "Spectra", "As good as from the true values", "True count")
    outcomes = []
    for index, shape in enumerate(SHAPES):
        random = np.random.default_rng([seed, index])
        counts = random.integers(2, 13, _SETS_PER_SHAPE).tolist()
        own = [_outcome(spectrum(random, shape, count)) for count in counts]
        line(f"`{shape}`", str(len(own)), *(f"{share:.1%}" for share in np.mean(own, axis=0)))
        outcomes += own
    as_good, counted = np.mean(outcomes, axis=0)
    line("All", str(len(outcomes)), f"{as_good:.1%}", f"{counted:.1%}")
    met = bool(as_good >= 0.98 and counted >= 0.95)
    print(f"\nAt least 98% and 95%: {verdict(met)}.")
    return met

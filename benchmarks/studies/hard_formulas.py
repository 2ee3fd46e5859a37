"""How often a hard formula with no start is fitted as well as from the true values."""

import numpy as np

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict
from tests.support.hard_formulas import HINTS, cooling, is_found, spectrum

_COOLING_SETS = 100
#: A shape, the number of peaks, and the number of spectra.
_SPECTRA = [
    ("Gaussians", 2, 100),
    ("Gaussians", 8, 100),
    ("Lorentzians", 8, 25),
    ("Lorentzians", 10, 25),
]


def hard_formulas(seed):
    heading("Hard formulas", "Formula", "Data sets", *HINTS)
    shares = []
    for shape, count, sets in _SPECTRA:
        random = np.random.default_rng(seed)
        cases = [spectrum(random, shape, count) for _ in range(sets)]
        own = [np.mean([is_found(fit, c, hint(c)) for c in cases]) for hint in HINTS.values()]
        line(f"{count} {shape}", str(sets), *(f"{share:.0%}" for share in own))
        shares += own
    random = np.random.default_rng(seed)
    shares.append(np.mean([is_found(fit, cooling(random), {}) for _ in range(_COOLING_SETS)]))
    line(
        "Cooling of unknown order",
        str(_COOLING_SETS),
        f"{shares[-1]:.0%}",
        *[""] * (len(HINTS) - 1),
    )
    met = bool(min(shares) >= 0.95)
    print(f"\nAt least 95% in each: {verdict(met)}.")
    return met

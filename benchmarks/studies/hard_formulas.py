"""How often a hard formula with no start is fitted as well as from the true values."""

import numpy as np

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict
from tests.support.hard_formulas import HINTS, cooling, is_found, spectrum

_SETS = 100
_SPECTRA = [
    ("Gaussians", 2),
    ("Gaussians", 8),
    ("Lorentzians", 8),
    ("Lorentzians", 10),
]


def hard_formulas(seed):
    heading("Hard formulas", "Formula", *HINTS)
    shares = []
    for shape, count in _SPECTRA:
        random = np.random.default_rng(seed)
        cases = [spectrum(random, shape, count) for _ in range(_SETS)]
        own = [np.mean([is_found(fit, c, hint(c)) for c in cases]) for hint in HINTS.values()]
        line(f"{count} {shape}", *(f"{share:.0%}" for share in own))
        shares += own
    random = np.random.default_rng(seed)
    shares.append(np.mean([is_found(fit, cooling(random), {}) for _ in range(_SETS)]))
    line("Cooling of unknown order", f"{shares[-1]:.0%}", *[""] * (len(HINTS) - 1))
    met = bool(min(shares) >= 0.95)
    print(f"\nAt least 95% in each: {verdict(met)}.")
    return met

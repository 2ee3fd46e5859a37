"""How near the default intervals come to the profile's."""

import numpy as np

import fitd
from benchmarks.tables import heading, line, verdict
from tests.support.truths import FUNCTIONS

_REPEATS = 500
_EVEN, _DOSES = np.linspace(0.5, 10, 12), np.geomspace(0.3, 300, 8)
#: x, the true parameters, and derived quantities.
PROBLEMS = {
    "exponential": (_EVEN, [5, -0.4, 1], {"half_life": "-log(2)/b"}),
    "biexponential": (np.geomspace(0.1, 24, 13), [11, -1.6, 5, -0.14], {"auc": "-a1/b1-a2/b2"}),
    "power": (_EVEN, [2, 1.5], {"at_20": "a*20^b"}),
    "gaussian": (np.linspace(0, 10, 30), [5, 4, 1.2, 1], {"area": "a*sigma*sqrt(2*pi)"}),
    "logistic": (np.linspace(0, 10, 16), [5, 1.2, 5, 1], {"slope": "a*k/4"}),
    "four_pl": (_DOSES.repeat(3), [5, 105, 10, 1.2], {"ec90": "ec50*9^(1/hill)"}),
    "michaelis_menten": (np.linspace(1, 10, 8), [6, 5], {"efficiency": "vmax/km"}),
    "damped_sine": (np.linspace(0, 10, 30), [5, 0.2, 1.5, 0.4, 1], {"q": "omega/(2*k)"}),
}
#: The noise, as shares of the curve's range.
_NOISES = (0.01, 0.03, 0.1)
#: An end may be off by this share of the profile interval's width.
_ALLOWED = 0.1


def intervals(x, readings, **options):
    """(data sets, quantities, [low, high]), with infinities for open ends and NaN for none."""
    batch = fitd.fit_batch(x, readings, **options).to_dict()
    fits = [result["fit"] for result in batch["results"]]
    entries = [[*fit["parameters"].values(), *fit["derived"].values()] for fit in fits]
    return np.array([[_ends(entry["interval"]) for entry in own] for own in entries])


def _ends(interval):
    if interval is None:
        return [np.nan, np.nan]
    return [
        sign * np.inf if end is None else end for sign, end in zip((-1, 1), interval, strict=True)
    ]


def misses(found, profile):
    """For each data set, whether any end is further from the profile's than is allowed."""
    with np.errstate(invalid="ignore"):
        is_off = np.abs(found - profile) > _ALLOWED * np.diff(profile)
    return (is_off | (np.isinf(found) != np.isinf(profile))).any(axis=(1, 2))


def profiles(seed):
    heading("Default intervals", "Curve", "Noise", "Wald's miss", "Changed", "Default misses")
    met = True
    for name, (x, truth, derived) in PROBLEMS.items():
        curve, random = FUNCTIONS[name](x, *truth), np.random.default_rng(seed)
        for noise in _NOISES:
            readings = curve + noise * np.ptp(curve) * random.standard_normal((_REPEATS, len(x)))
            wald, auto, profile = (
                intervals(x, readings, model=name, derived=derived, intervals=kind)
                for kind in ("wald", "auto", "profile")
            )
            changed = (auto != wald)[:, : len(truth)].any(axis=(1, 2))
            missed = misses(auto, profile).mean()
            met &= bool(missed <= 0.005)
            shares = misses(wald, profile).mean(), changed.mean(), missed
            line(f"`{name}`", f"{noise:.0%}", *(f"{share:.1%}" for share in shares))
    print(f"\nThe default misses at most 0.5% in each: {verdict(met)}.")
    return met

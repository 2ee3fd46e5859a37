"""Automatic splines on smooth curves, against SciPy's and mgcv's, and how their bands cover."""

import io
import subprocess

import numpy as np
from scipy.interpolate import make_smoothing_spline

from benchmarks.studies.calls import fit
from benchmarks.tables import heading, line, verdict
from tests.support.smooth_curves import sample

_CURVES = 200
#: SciPy seeks λ between 0 and n, so its answer depends on the units of x. It gets each of these.
_SPANS = (10, 100)
#: mgcv's default of 10 basis functions is too few for some of the curves, so it also gets 40.
_MGCV = """
suppressMessages(library(mgcv))
for (own in split(rows <- read.table(file("stdin"), col.names = c("id", "x", "y")), rows$id)) {
  one <- function(k, method) fitted(gam(y ~ s(x, k = k, bs = "cr"), data = own, method = method))
  k <- min(40, nrow(own) - 5)
  write(t(cbind(one(10, "GCV.Cp"), one(k, "GCV.Cp"), one(k, "REML"))), "", 3)
}"""
_MGCV_NAMES = ("mgcv, k = 10, GCV", "mgcv, k = 40, GCV", "mgcv, k = 40, REML")


def peers(samples):
    """By name, each peer's curves at the samples' x."""
    table = "".join(
        f"{index} {x} {y}\n"
        for index, own in enumerate(samples)
        for x, y in zip(own.x, own.y, strict=True)
    )
    found = subprocess.run(
        ["Rscript", "-e", _MGCV], input=table, capture_output=True, text=True, check=True
    )
    ends = np.cumsum([len(own.x) for own in samples])[:-1]
    columns = np.loadtxt(io.StringIO(found.stdout)).T
    curves = {name: np.split(own, ends) for name, own in zip(_MGCV_NAMES, columns, strict=True)}
    for span in _SPANS:
        name = f"SciPy's `make_smoothing_spline`, x from 0 to {span}"
        curves[name] = [_scipy(own.x * span, own.y) for own in samples]
    return curves


def _scipy(x, y):
    try:
        return make_smoothing_spline(x, y)(x)
    except ValueError:  # It gives up where some x nearly coincide.
        return np.full(len(x), np.inf)


def errors(samples, curves):
    """Root mean squares, in standard deviations of the noise."""
    pairs = zip(samples, curves, strict=True)
    return np.array([np.sqrt(np.mean((own - s.truth) ** 2)) / s.noise for s, own in pairs])


def splines(seed):
    random = np.random.default_rng(seed)
    samples = [sample(random, turn) for turn in range(_CURVES)]
    replies = [fit(own.x, own.y, model="spline", predict={"x": own.x}) for own in samples]
    ours = errors(samples, [reply["predictions"]["y"] for reply in replies])

    heading("Splines", "Peer", "fitd's error", "Peer's error", "Ratio", "Result")
    met = True
    for name, curves in peers(samples).items():
        theirs = np.median(errors(samples, curves))
        ratio = np.median(ours) / theirs
        met &= bool(ratio <= 1.05)
        line(
            name, f"{np.median(ours):.4f}", f"{theirs:.4f}", f"{ratio:.3f}", verdict(ratio <= 1.05)
        )

    bands = (reply["predictions"]["confidence"].T for reply in replies)
    coverage = np.mean(
        [
            np.mean((low <= own.truth) & (own.truth <= high))
            for own, (low, high) in zip(samples, bands, strict=True)
        ]
    )
    warned = sum(bool(reply["warnings"]) for reply in replies)
    print(f"\n95% bands cover {coverage:.1%} on average: {verdict(coverage >= 0.9)}.")
    print(f"{warned} of {_CURVES} fits have a warning.")
    return met and coverage >= 0.9

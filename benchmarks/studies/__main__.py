"""Print the studies' tables of docs/accuracy.md."""

import argparse
import sys
import warnings

from benchmarks.studies.checks import checks
from benchmarks.studies.coverage import coverage, hard_coverage
from benchmarks.studies.hard_formulas import hard_formulas
from benchmarks.studies.peaks import peaks
from benchmarks.studies.profiles import profiles
from benchmarks.studies.shared_starts import shared_starts
from benchmarks.studies.sines import sines
from benchmarks.studies.splines import splines
from benchmarks.studies.starts import starts

#: Each takes a seed, prints a table, and gives whether it met its target.
STUDIES = {
    "starts": starts,
    "shared_starts": shared_starts,
    "hard_formulas": hard_formulas,
    "peaks": peaks,
    "coverage": coverage,
    "hard_coverage": hard_coverage,
    "profiles": profiles,
    "checks": checks,
    "sines": sines,
    "splines": splines,
}

parser = argparse.ArgumentParser("python -m benchmarks.studies", description=__doc__)
parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of: {' '.join(STUDIES)}")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
# The peers warn of every overflow on their way.
warnings.simplefilter("ignore")
met = [STUDIES[name](arguments.seed) for name in arguments.studies or STUDIES]
sys.exit(not all(met))

"""The table of automatic choices, by the kind of model."""

from collections.abc import Callable

from fitd.data.observations import Observations
from fitd.models.curves.spec import CurveSpec
from fitd.models.linear.polynomial import PolynomialSpec
from fitd.models.linear.spline import SplineSpec
from fitd.models.peaks.spec import PeaksSpec
from fitd.problem.estimate import Estimate
from fitd.problem.spec import FitSpec
from fitd.runtime.budget import Budget
from fitd.selection import curves, peaks, polynomials, splines

_CHOOSERS: dict[type, Callable[[FitSpec, Observations, Budget], Estimate]] = {
    PolynomialSpec: polynomials.choose,
    PeaksSpec: peaks.choose,
    SplineSpec: splines.choose,
    CurveSpec: curves.choose,
}


def choose(spec: FitSpec, data: Observations, budget: Budget) -> Estimate:
    """Settle what the spec leaves open, and give the estimate with that choice."""
    chooser = next(own for kind, own in _CHOOSERS.items() if isinstance(spec.model, kind))
    return chooser(spec, data, budget)

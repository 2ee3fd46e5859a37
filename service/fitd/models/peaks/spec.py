"""Peaks as they are asked for, and the bounds that keep each of them a peak."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fitd.data.observations import Observations
from fitd.formula.names import MAX_PARAMETERS
from fitd.models.curves.spec import CurveSpec, check_one_column, check_units
from fitd.models.model import OwnBounds, check_size
from fitd.models.peaks.model import PeakModel
from fitd.models.peaks.shapes import Shape, spectrum_formula
from fitd.runtime.arrays import TINY
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError

#: A polynomial of a higher degree would take the peaks for its own.
MAX_BACKGROUND = 10
#: A centre may lie outside the data by this share of their span, as that of a peak that is cut off.
CENTRE_MARGIN = 0.05
#: A peak wider than this many spans of the data could not be told from the background.
WIDEST = 1.0
#: A peak narrower than this many gaps between rows could hide between two of them.
NARROWEST_IN_GAPS = 1.0
#: The search sees at most so many rows, and averages more into so many bins of x.
MOST_ROWS = 16_384
#: The background's raw powers of x may be this many times larger than their sum. Ten digits are
#: then left, and the solver does not take them for terms that fit rounding.
_MOST_CANCELLATION = 1e6
#: Where the count is open, a guess at the cost takes it to be this, if the rows allow.
_USUAL_COUNT = 16


@dataclass(frozen=True)
class PeaksSpec(CurveSpec):
    """A sum of peaks of one shape, on a polynomial."""

    shape: Shape
    #: `None` asks for a choice.
    count: int | None
    #: The background's degree, or `None` for no background.
    background: int | None
    #: The sign of the heights.
    sign: float

    @property
    def label(self) -> str:
        if self.count is None:
            return f"{self.shape.name} peaks"
        return f"{self.count} {self.shape.name} peak{'s' * (self.count > 1)}"

    @property
    def is_settled(self) -> bool:
        return self.count is not None

    @property
    def derived(self) -> Mapping[str, str]:
        area = f"height#*{self.shape.area}"
        return {f"area{k}": area.replace("#", str(k)) for k in range(1, (self.count or 0) + 1)}

    @property
    def background_terms(self) -> int:
        return 0 if self.background is None else self.background + 1

    @property
    def most_peaks(self) -> int:
        return (MAX_PARAMETERS - self.background_terms) // len(self.shape.parameters)

    def expected_parameters(self, rows: int, columns: int) -> int:
        each = len(self.shape.parameters)
        count = self.count or min(_USUAL_COUNT, rows // each + 1)
        return count * each + self.background_terms

    def highest_number(self, names: Iterable[str]) -> int:
        """Of the peaks that these names belong to, such as 3 for center3; or 0."""
        pattern = rf"(?:area|{'|'.join(self.shape.parameters)})([1-9][0-9]{{0,2}})"
        found = (re.fullmatch(pattern, name) for name in names)
        return max((int(match[1]) for match in found if match), default=0)

    def check(self, limits: Limits) -> None:
        if self.count is not None and self.count > self.most_peaks:
            raise FitError(
                f"A curve has at most {MAX_PARAMETERS} parameters, which allows {self.most_peaks} "
                f'{self.shape.name} peaks on this background. Lower "count", or fit the spectrum '
                'in parts with "range".',
                "/model/count",
                "too many peaks",
            )

    def build(self, data: Observations, limits: Limits) -> PeakModel:
        assert self.count is not None
        check_one_column("peaks", data)
        check_units(data)
        if data.survey.low[0] == data.survey.high[0]:
            raise FitError("Every x is the same, so there is no peak. Check the column.", "/x")
        origin = self._origin(data)
        formula = spectrum_formula(self.shape, self.count, self.background_terms, origin)
        check_size(len(formula.names), data.rows.count, limits)
        common = formula.names, formula, None, data.names, data.y_scale, origin
        return PeakModel(*common, shape=self.shape, count=self.count, sign=self.sign)

    def _origin(self, data: Observations) -> float:
        """The smallest x, if the background's powers would cancel when measured from zero."""
        low, high = data.survey.low[0], data.survey.high[0]
        distance = max(abs(high + low) / (high - low), 1.0)
        cancels = (self.background or 0) * math.log(distance) > math.log(_MOST_CANCELLATION)
        return low if cancels else 0.0

    def own_bounds(self, data: Observations) -> Mapping[str, OwnBounds]:
        low, high = data.survey.low[0], data.survey.high[0]
        span, margin = high - low, CENTRE_MARGIN * (high - low)
        sample = data.rows.sample(MOST_ROWS).x[:, 0]
        gap = np.diff(np.unique(sample)).min(initial=span) * len(sample) / data.rows.count
        heights = (0.0, math.inf) if self.sign > 0 else (-math.inf, 0.0)
        width = OwnBounds((0.0, math.inf), (0.0, WIDEST * span), "cannot be negative")
        if len(self.shape.widths) == 1:  # Of two widths, either may be zero.
            usual = NARROWEST_IN_GAPS * float(gap), WIDEST * span
            width = OwnBounds((TINY, math.inf), usual, "must be above 0")
        of_one = {
            "height": OwnBounds(heights, heights, 'must have the sign of "direction"'),
            "center": OwnBounds((-math.inf, math.inf), (low - margin, high + margin)),
            **dict.fromkeys(self.shape.widths, width),
            **dict.fromkeys(
                self.shape.shares, OwnBounds((0.0, 1.0), (0.0, 1.0), "must be from 0 to 1")
            ),
        }
        numbers = range(1, (self.count or 0) + 1)
        return {f"{name}{number}": own for number in numbers for name, own in of_one.items()}

"""From the data as sent to the rows that count, checked, surveyed and scaled."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fitd.data.dataset import Dataset, cell_error
from fitd.data.intake import Counting, Intake, rule_of, saturated_misfit, usable_rows
from fitd.data.rows import Block, HeldRows, Rows, block_rows
from fitd.data.survey import Survey, merge_surveys, survey, surveys
from fitd.data.weights import UNWEIGHTED, WeightKind, Weights, power_of_two, unit_weights, weigh
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.attempts import attempt
from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError, quoted
from fitd.runtime.record import Record

#: Leaves a thousandfold room below the largest double.
_LARGEST_UNIT = 1e305


class Observations(Record, frozen=True):
    """Inside a fit, y is multiplied by `y_scale`, so that no square can overflow."""

    names: tuple[str, ...]
    rows: Rows
    survey: Survey
    y_scale: float
    weights: Weights
    #: How many rows were dropped for a missing value.
    dropped: int = 0
    #: For data in memory: the data as sent, the rows that count, and which of the sent those are.
    sent: Dataset | None = None
    whole: Block | None = None
    kept: Ints | None = None
    #: Where x has errors: the same rows, with σₓ as a second column of x.
    with_x_sigma: Rows | None = None
    #: If these rows hold the last weights of a fit whose noise follows the curve: the rows as
    #: they were observed.
    original: "Observations | None" = None
    #: For rows in files: words the place of each of these rows' y, given their ascending indexes.
    locate: Callable[[list[int]], list[str]] | None = None

    @property
    def unit(self) -> float:
        """What a weighted residual of 1 is in the caller's units."""
        return self.weights.root / self.y_scale

    @property
    def y_is_constant(self) -> bool:
        return self.survey.y_low == self.survey.y_high

    def with_rows(self, rows: Rows) -> "Observations":
        """With these rows in place of its own, which they match one for one but weigh otherwise."""
        found = rows.reduce(_survey_of_y, merge_surveys)
        return self._replace(
            rows=rows,
            survey=self.survey._replace(y_mean=found.y_mean, weight=found.weight),
            whole=None if self.whole is None else rows.sample(rows.count),
            with_x_sigma=None,
            original=self.original or self,
        )


def _survey_of_y(block: Block) -> Survey:
    return survey(block._replace(x=block.x[:, :0]))


def y_scale_for(found: Survey) -> float:
    """The power of two that brings the largest |y| into [½, 1)."""
    return power_of_two(found.y_high if found.y_high > -found.y_low else -found.y_low)


def shape_of(data: Dataset) -> tuple[object, ...]:
    """What the data sets that are observed and fitted together have in common: their columns, their
    number of rows, and the kind of their noise."""
    kind = _plain_kind(data) or (data.x_sigma is None, rule_of(data))
    return data.x.names, len(data.y), kind


def observe_all(
    datasets: Sequence[Dataset], intake: Intake, width: int, deadline: Deadline
) -> list[Observations | FitError]:
    """For data sets of one `shape_of`. `width` is about how many values a row becomes in a fit."""
    kind, counting = _plain_kind(datasets[0]), intake.counting
    if kind is None or intake.x_range is not None or (counting and kind == "sigma"):
        return [attempt(_row_by_row, data, intake, width, deadline) for data in datasets]
    # Most data have no gaps, and the survey shows that without a further pass.
    wholes, units = _weighed(datasets, kind)
    rows, found = _surveyed(wholes, width, deadline)
    observations: list[Observations | FitError] = []
    for k, data in enumerate(datasets):
        if not math.isfinite(sum(found[k].mean, found[k].y_mean + units[k].log_sum)):
            observations.append(attempt(_row_by_row, data, intake, width, deadline))
            continue
        seen = _scaled(data, wholes[k], rows[k], found[k], units[k])
        observations.append(attempt(_as_counts, seen, data, counting) if counting else seen)
    return observations


def _as_counts(seen: Observations, data: Dataset, counting: Counting) -> Observations:
    """For data with no trials, in which every row counts."""
    counting.check(data, np.ones(len(data.y), bool))
    weights = data.weights if isinstance(data.weights, np.ndarray) else None
    saturated = saturated_misfit(counting, data.y, None, weights)
    return seen._replace(weights=seen.weights._replace(saturated=saturated))


def _plain_kind(data: Dataset) -> WeightKind | None:
    """Of its weights, if its fields go together and their values are all that is left to check."""
    rows, weights, sigma = len(data.y), data.weights, data.sigma
    if not (0 < rows == len(data.x.values) and data.x_sigma is None and data.trials is None):
        return None
    if weights is None:
        if sigma is None:
            return "none"
        return "sigma" if isinstance(sigma, float) or len(sigma) == rows else None
    is_listed = isinstance(weights, np.ndarray) and len(weights) == rows
    return "weights" if is_listed and sigma is None else None


def _weighed(datasets: Sequence[Dataset], kind: WeightKind) -> tuple[list[Block], list[Weights]]:
    """All the rows of each data set with their scaled weights, and the units of those."""
    count, rows = len(datasets), len(datasets[0].y)
    if kind == "none":
        ones = unit_weights(rows)
        return [Block(data.x.values, data.y, ones) for data in datasets], [UNWEIGHTED] * count
    noise = np.empty((count, rows))
    for k, data in enumerate(datasets):
        noise[k] = getattr(data, kind)
    scaled, units = weigh(noise, kind)
    for k, data in enumerate(datasets):
        if isinstance(data.sigma, float):
            units[k] = units[k]._replace(sigma=data.sigma)
    return [Block(data.x.values, data.y, scaled[k]) for k, data in enumerate(datasets)], units


def _row_by_row(data: Dataset, intake: Intake, width: int, deadline: Deadline) -> Observations:
    usable = usable_rows(data, intake)
    if not len(usable.whole.y):
        raise no_rows(intake, len(data.y))
    rows = HeldRows.split(usable.whole, width, deadline)
    found = rows.reduce(survey, merge_surveys)
    seen = _scaled(data, usable.whole, rows, found, usable.weights)
    if usable.x_sigma is not None:
        seen = seen._replace(with_x_sigma=HeldRows.split(usable.with_x_sigma(), width, deadline))
    return seen._replace(dropped=usable.dropped, kept=usable.kept)


def _surveyed(
    wholes: list[Block], width: int, deadline: Deadline
) -> tuple[list[HeldRows], list[Survey]]:
    """The rows in blocks, and their surveys. They all have one shape."""
    count = len(wholes[0].y)
    if count <= block_rows(width):
        return [HeldRows([whole], count, deadline) for whole in wholes], surveys(wholes)
    split = [HeldRows.split(whole, width, deadline) for whole in wholes]
    return split, [rows.reduce(survey, merge_surveys) for rows in split]


def no_rows(intake: Intake, sent: int) -> FitError:
    """The refusal of data in which no row counts."""
    if sent and intake.x_range:
        return FitError("No complete row lies within range. Widen it.", "/range", "no rows")
    cause = "Every row is missing a value or has weight 0" if sent else "There are no rows"
    return FitError(f"{cause}. Send at least as many rows as parameters.", "/y", "no rows")


def _scaled(
    data: Dataset, whole: Block, rows: Rows, found: Survey, weights: Weights
) -> Observations:
    scale = y_scale_for(found)
    if not 1 / _LARGEST_UNIT < weights.root / scale < _LARGEST_UNIT:
        raise FitError(
            f"y and {weights.kind} are too far apart in size for a double. Check their units.", "/y"
        )
    return Observations(data.x.names, rows, found, scale, weights, 0, data, whole)


def row_error(
    data: Observations,
    bad: Flags | None,
    fault: str,
    remedy: str,
    field: str = "x",
    column: int = 0,
) -> FitError:
    """An error about the first row marked in `bad`, which lines up with `data.whole`."""
    if data.sent is None or bad is None or not bad.any():
        name = quoted(data.names[column]) if field == "x" else field
        return FitError(f"A value of {name} {fault}. {remedy}")
    row = int(bad.argmax() if data.kept is None else data.kept[bad.argmax()])
    return cell_error(data.sent, field, row, column, fault, remedy)


def for_each_sent_row(data: Observations, values: Floats | Flags) -> Floats:
    """One value for each row that was sent, with NaN for those that did not count."""
    if data.kept is None or data.sent is None:
        return np.asarray(values, np.float64)
    full = np.full(len(data.sent.y), np.nan)
    full[data.kept] = values
    return full

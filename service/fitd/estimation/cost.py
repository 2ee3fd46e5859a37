"""A guess at what a fit will take, before it runs.

The seconds are rough and pessimistic: they only choose where the work runs. The bytes are what the
fit keeps until its reply is sent. What solving takes is claimed later, once the model's size is
known; see `problem/memory.py`.
"""

from fitd.data.dataset import Dataset, NewPoints, Readings
from fitd.data.rows import STACK_ROWS
from fitd.estimation.methods import BY_NAME
from fitd.models.curves.spec import NamedSpec
from fitd.models.peaks.spec import MOST_ROWS, PeaksSpec
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.piecewise import PiecewiseLinear
from fitd.problem.spec import PER_ROW, FitSpec
from fitd.runtime.record import Record

#: A number in a reply: as a double, as text, and as that text again while pieces are joined.
_NUMBER_BYTES = 8 + 2 * 24
#: The fields that every reply has, and those of each parameter, in such numbers.
_REPLY_NUMBERS, _PARAMETER_NUMBERS = 40, 10
#: A parameter in a stored model: its value, and the records of its term and its column.
_STORED_NUMBERS = 12
#: A new point's value and its two bands, and one more for the brackets around them.
_POINT_NUMBERS = 6
#: The candidates for a degree and for a λ, and a long history.
_DEGREE_NUMBERS, _STRENGTH_NUMBERS, _HISTORY_NUMBERS = 25, 200, 100
#: A reading's status and its lists. Its solutions are claimed once they are counted.
_READING_BYTES = 600.0
#: A row's checked copies and its weight, in doubles beside its x.
_ROW_DOUBLES = 4
#: Where the noise follows the curve, a fit also keeps its working rows and their residuals.
_HELD_DOUBLES = 8
#: An iterative method that the caller names may take any number of steps, however few the data.
#: This much keeps it off the event loop, and in Python off the thread that must hear Ctrl-C.
_CHOSEN_STEPS_SECONDS = 0.5


class Cost(Record, frozen=True):
    """The time of a fit, and the memory that it keeps."""

    seconds: float
    bytes: float


def dataset_cost(spec: FitSpec, data: Dataset) -> Cost:
    """`expected_cost`, for data in memory."""
    rows, columns = data.x.values.shape
    return expected_cost(spec, rows, columns, data.may_be_reweighted)


def expected_cost(spec: FitSpec, rows: int, columns: int, is_reweighted: bool = False) -> Cost:
    """For one data set, beyond holding the data as they were sent. Those can make a fit one that
    `is_reweighted`, whatever its loss."""
    width = _width(spec, rows, columns)
    points = len(spec.predict.x.values) if isinstance(spec.predict, NewPoints) else 0
    seconds = _seconds(spec, rows, width, points, is_reweighted)
    size = _reply_bytes(spec, rows, columns, width, points)
    size += rows_bytes(spec, rows, columns, is_reweighted)
    if not isinstance(spec.predict, Readings):
        return Cost(seconds, size)
    inversion = inversion_cost(len(spec.predict.y), width)
    return Cost(seconds + inversion.seconds, size + inversion.bytes)


def rows_bytes(spec: FitSpec, rows: int, columns: int, is_reweighted: bool) -> float:
    """The part of a cost that is the fit's own copies of the rows, and not its reply."""
    doubles = _ROW_DOUBLES + columns * spec.drop_missing
    if is_reweighted or isinstance(spec.loss, Likelihood):
        doubles += _HELD_DOUBLES + columns
    return 8.0 * rows * doubles


def inversion_cost(readings: int, steps: int) -> Cost:
    """For a curve of so many terms or operations."""
    return Cost(0.05 + 1e-6 * readings * steps, _READING_BYTES * readings)


def spline_reply_bytes(spec: FitSpec, coefficients: int, is_chosen: bool) -> float:
    """What a spline's knots, coefficients and matrices add to its reply, once they are counted; and
    the candidates, if its smoothing `is_chosen`."""
    matrices = len(spec.include & {"covariance", "fitted_model"})
    numbers = (_PARAMETER_NUMBERS + 1) * coefficients + _STRENGTH_NUMBERS * is_chosen
    return _NUMBER_BYTES * (numbers + matrices * coefficients**2)


def _width(spec: FitSpec, rows: int, columns: int) -> int:
    """About the number of parameters, and one."""
    parameters = spec.model.expected_parameters(rows, columns)
    if spec.model.is_linear and not spec.is_penalised:  # With too few rows, it will be refused.
        parameters = min(parameters, rows + spec.fixed_count)
    return parameters + 1


def _seconds(spec: FitSpec, rows: int, width: int, points: int, is_reweighted: bool) -> float:
    if spec.model.is_smoother:  # Its rows are short, but its summary is dense.
        seconds = 1e-3 + 5e-7 * rows + 1e-9 * width**3
        if spec.model.has_bounds:
            seconds *= 4
        if isinstance(spec.loss, PiecewiseLinear) or spec.method.name:
            seconds += 2e-10 * rows * width**2
    elif spec.model.is_linear:
        seconds = 1e-4 + 1e-8 * rows * width + 2e-10 * (rows + 4 * width) * width**2
        if not spec.model.is_settled:
            seconds *= 20
        if spec.is_constrained:
            seconds = 3 * seconds + 2e-3
    elif isinstance(spec.model, PeaksSpec):
        # The search takes most of the time, and the rows beyond its own need only a few passes.
        cells = (min(rows, MOST_ROWS) + 1_000 + rows / 100) * width
        seconds = cells * (5e-7 if spec.model.shape.quicker is None else 1e-5)
    else:
        has_guesses = isinstance(spec.model, NamedSpec) and not spec.is_constrained
        searched = min(rows, STACK_ROWS) + 20
        seconds = searched * width * (2e-6 if has_guesses else 2e-5 * width) + 3e-8 * rows * width
    if is_reweighted or not isinstance(spec.loss, SquaredError):
        seconds = 20 * seconds + 2e-3
    if spec.shared is not None:  # It is fitted alone, jointly, and again for each test.
        seconds = (3 + len(spec.shared)) * seconds + 5e-3
    if is_reweighted or isinstance(spec.loss, Likelihood):  # Even a line then needs profiles.
        seconds += 5e-3 * width
    if spec.chooses_strength:
        seconds = 20 * seconds + 0.05
    if spec.method.name and BY_NAME[spec.method.name].iterative:
        seconds += _CHOSEN_STEPS_SECONDS
    return seconds + 1e-8 * points * (width + 30) + 1e-7 * rows * len(spec.include & PER_ROW)


def _reply_bytes(spec: FitSpec, rows: int, columns: int, width: int, points: int) -> float:
    if spec.model.is_linear and not spec.model.is_settled:
        # It seldom grows far, and claims more if it does.
        width = min(width, 4 * (columns + 2))
    numbers = _REPLY_NUMBERS + _PARAMETER_NUMBERS * width + _POINT_NUMBERS * points
    numbers += _PARAMETER_NUMBERS * width * (spec.shared is not None)  # They stand in `joint` too.
    numbers += _PARAMETER_NUMBERS * len(spec.derived)
    numbers += _DEGREE_NUMBERS * (not spec.model.is_settled)
    numbers += _STRENGTH_NUMBERS * spec.chooses_strength * (1 if spec.model.is_settled else 4)
    if include := spec.include:
        numbers += rows * (len(include & PER_ROW) + 4 * ("diagnostics" in include))
        numbers += width**2 * ("covariance" in include)
        # A stored root of the covariance has a column for each free parameter.
        root_columns = 0 if spec.is_penalised else max(width - spec.fixed_count, 0)
        numbers += width * (_STORED_NUMBERS + root_columns) * ("fitted_model" in include)
        numbers += _HISTORY_NUMBERS * ("history" in include)
    return _NUMBER_BYTES * numbers

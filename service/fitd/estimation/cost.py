"""A rough, pessimistic guess at what a fit will take, before it runs."""

from fitd.data.dataset import NewPoints, Readings
from fitd.data.rows import STACK_ROWS
from fitd.estimation.methods import BY_NAME
from fitd.models.curves.spec import FormulaSpec, NamedSpec
from fitd.objectives.least_squares import SquaredError
from fitd.problem.spec import PER_ROW, FitSpec
from fitd.runtime.record import Record


class Cost(Record, frozen=True):
    seconds: float
    bytes: float


def expected_cost(spec: FitSpec, rows: int, columns: int) -> Cost:
    """For one data set, beyond holding the data themselves."""
    model, method = spec.model, BY_NAME.get(spec.method.name or "")
    width, plain = model.width(columns), method is None or not method.iterative
    is_least_squares = isinstance(spec.loss, SquaredError)
    if isinstance(model, NamedSpec | FormulaSpec):
        named = isinstance(model, NamedSpec)
        # A formula of this length has at most about so many parameters.
        width = (
            len(model.curve.names) + 1
            if isinstance(model, NamedSpec)
            else min(100, len(model.text) // 4 + 2)
        )
        searched = min(rows, STACK_ROWS) + 20
        seconds = searched * width * (2e-6 if named and not spec.is_constrained else 2e-5 * width)
        seconds += 3e-8 * rows * width
    else:
        seconds = 1e-4 + 1e-8 * rows * width + 2e-10 * (rows + 4 * width) * width**2
        if not model.is_settled:
            seconds *= 20
        if spec.is_constrained:
            seconds = 3 * seconds + 2e-3
    if not is_least_squares:
        seconds = 20 * seconds + 2e-3
    if spec.chooses_strength:
        seconds = 20 * seconds + 0.05
    if not plain:
        seconds += 0.1
    points = len(spec.predict.x.values) if isinstance(spec.predict, NewPoints) else 0
    seconds += 1e-8 * points * (width + 30) + 1e-7 * rows * len(spec.include & PER_ROW)

    # Passes hold a block at a time. Other losses and choices keep a copy of the design.
    copies = 3 * (
        not is_least_squares or spec.chooses_strength or spec.method.batch_size is not None
    )
    cells = (
        rows * (3 + copies * width) + 3 * width * min(rows, max(4 * width, 2**14)) + 16 * width**2
    )
    cells += 30 * rows * len(spec.include & PER_ROW) + 20 * points
    if isinstance(spec.predict, Readings):
        inversion = inversion_cost(len(spec.predict.y), width)
        return Cost(seconds + inversion.seconds, 8.0 * cells + inversion.bytes)
    return Cost(seconds, 8.0 * cells)


def inversion_cost(readings: int, steps: int) -> Cost:
    """For a curve of so many terms or operations, beyond the table of it that is made and dropped.
    Only solving shows how many solutions a wave has, so this allows for a few each."""
    return Cost(0.05 + 1e-6 * readings * steps, 1500.0 * readings)

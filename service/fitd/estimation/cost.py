"""A rough, pessimistic guess at what a fit will take, before it runs."""

from fitd.data.rows import STACK_ROWS
from fitd.fitting.extras import PER_ROW
from fitd.fitting.fit import width_of
from fitd.fitting.spec import Curve, FitSpec
from fitd.models.curves.named import NAMED_CURVES
from fitd.runtime.record import Record


class Cost(Record, frozen=True):
    seconds: float
    bytes: float


def expected_cost(spec: FitSpec, rows: int, columns: int) -> Cost:
    """For one data set, beyond holding the data themselves."""
    width, plain = width_of(spec, columns), spec.method.name == "auto"
    if isinstance(spec.model, Curve):
        named = NAMED_CURVES.get(spec.model.name)
        # A formula of this length has at most about so many parameters.
        width = len(named.names) + 1 if named else min(100, len(spec.model.formula or "") // 4 + 2)
        searched = min(rows, STACK_ROWS) + 20
        seconds = searched * width * (2e-6 if named and not spec.is_constrained else 2e-5 * width)
        seconds += 3e-8 * rows * width
    else:
        seconds = 1e-4 + 1e-8 * rows * width + 2e-10 * (rows + 4 * width) * width**2
        plain = plain or spec.method.name in ("closed_form", "normal_equations", "qr", "svd")
        if spec.model.degree is None:
            seconds *= 20
        if spec.is_constrained:
            seconds = 3 * seconds + 2e-3
    if spec.loss.name != "l2":
        seconds = 20 * seconds + 2e-3
    if spec.chooses:
        seconds = 20 * seconds + 0.05
    if not plain:
        seconds += 0.1
    points = len(spec.predict.x.values) if spec.predict else 0
    seconds += 1e-8 * points * (width + 30) + 1e-7 * rows * len(spec.include & PER_ROW)

    # Passes hold a block at a time. Other losses and choices keep a copy of the design.
    copies = 3 * (spec.loss.name != "l2" or spec.chooses or spec.method.batch_size is not None)
    cells = (
        rows * (3 + copies * width) + 3 * width * min(rows, max(4 * width, 2**14)) + 16 * width**2
    )
    cells += 30 * rows * len(spec.include & PER_ROW) + 20 * points
    return Cost(seconds, 8.0 * cells)

"""The warnings that any fit can have."""

from fitd.fitting.results import Notice
from fitd.fitting.statistics import is_constant
from fitd.fitting.task import Outcome, Task
from fitd.runtime.errors import listed
from fitd.solvers.solution import Stop

_STOPPED = {
    Stop.ITERATION_LIMIT: 'reached its limit of iterations. Raise "max_iterations", or use auto',
    Stop.TIME_LIMIT: "ran out of time, so this is its best so far. Send less data, or use auto",
    Stop.STALLED: "stopped making progress short of a minimum",
}


def notices_for(task: Task, outcome: Outcome) -> list[Notice]:
    notices: list[Notice] = []
    data, names, precision = task.data, task.model.names, outcome.precision

    def warn(code: str, message: str) -> None:
        notices.append({"code": code, "message": message})

    if outcome.solution.stop > Stop.CONVERGED:
        message = f"{outcome.method} {_STOPPED[outcome.solution.stop]}."
        if outcome.solution.stop == Stop.STALLED:
            message += (
                ' Raise "learning_rate" or lower "tolerance", or leave both out, or use auto.'
                if outcome.method == "gradient_descent"
                else " The best fit may lie at infinity: bound or fix a parameter."
            )
        warn("not_converged", message)
    if precision.unidentified:
        warn(
            "rank_deficient",
            f"The data cannot tell apart {listed(names[k] for k in precision.unidentified)}. "
            "Fitted values are still right. Remove or fix one of them, or send more varied x.",
        )
    if precision.estimated >= data.rows.count and data.weights.kind != "sigma":
        warn(
            "no_degrees_of_freedom",
            f"The model has as many parameters as there are rows ({data.rows.count}), so errors "
            "and intervals do not exist. Send more rows, or choose a simpler model.",
        )
    if is_constant(data):
        warn("constant_response", "Every y is the same, so R² does not exist. Check the column.")
    if outcome.held and task.constraints is not None:
        lower, upper = task.constraints[:2]
        bound = [
            k
            for k, at in outcome.held.items()
            if lower[k] < upper[k] and at in (lower[k], upper[k])
        ]
        if bound:
            warn(
                "at_bound",
                f"The fit presses {listed(names[k] for k in sorted(bound))} against a bound, so "
                "it has no standard error. Widen the bound if it is not a hard limit.",
            )
    if data.dropped:
        warn(
            "rows_dropped",
            f"{data.dropped} row{'s' * (data.dropped > 1)} with a missing value "
            f"{'were' if data.dropped > 1 else 'was'} left out. Fill in the values to use them.",
        )
    return notices

"""The warnings that any fit can have."""

from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.results import Notice
from fitd.fitting.statistics import is_constant
from fitd.fitting.task import Outcome, Task
from fitd.runtime.errors import listed
from fitd.solvers.solution import Stop

_STOPPED = {
    Stop.ITERATION_LIMIT: "reached its limit of iterations",
    Stop.TIME_LIMIT: "ran out of time, so this is its best so far",
    Stop.STALLED: "stopped making progress short of a minimum",
}


def _remedy(task: Task, outcome: Outcome) -> str:
    """What would let an unfinished fit converge. Only what the caller can change is named."""
    stop, choice, model = outcome.solution.stop, task.spec.method, task.model
    if stop == Stop.ITERATION_LIMIT:
        remedy = 'Raise "max_iterations"'
    elif stop == Stop.TIME_LIMIT:
        remedy = "Send less data, or choose a simpler model"
    elif outcome.method != "gradient_descent":
        return "The best fit may lie at infinity: bound or fix a parameter."
    elif choice.learning_rate is not None and model.is_linear:
        remedy = 'Raise "learning_rate" or lower "tolerance", or leave both out'
    elif choice.learning_rate is not None:
        remedy = 'Give other starts, or leave out "learning_rate" and "initial"'
    else:
        remedy = "Give other starts" if choice.tolerance is None else 'Lower "tolerance"'
    size = len(model.names)
    automatic = methods_for(formulate(task.spec, size - model.has_intercept), "auto", size)[0]
    auto_differs = choice.name not in ("auto", automatic.name)
    return remedy + (", or use auto." if auto_differs else ".")


def is_stranded(task: Task, outcome: Outcome) -> bool:
    """Whether gradient descent left a curve short of a minimum. Its slopes there, which may all be
    zero, then say nothing of what the data can determine."""
    unfinished = outcome.solution.stop > Stop.CONVERGED
    return unfinished and outcome.method == "gradient_descent" and not task.model.is_linear


def notices_for(task: Task, outcome: Outcome) -> list[Notice]:
    notices: list[Notice] = []
    data, names, precision = task.data, task.model.names, outcome.precision

    def warn(code: str, message: str) -> None:
        notices.append({"code": code, "message": message})

    converged = outcome.solution.stop <= Stop.CONVERGED
    if not converged:
        stopped = _STOPPED[outcome.solution.stop]
        warn("not_converged", f"{outcome.method} {stopped}. {_remedy(task, outcome)}")
    if precision.unidentified and not is_stranded(task, outcome):
        warn(
            "rank_deficient",
            f"The data cannot tell apart {listed(names[k] for k in precision.unidentified)}. "
            + ("Fitted values are still right. " if converged else "")
            + "Remove or fix one of them, or send more varied x.",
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

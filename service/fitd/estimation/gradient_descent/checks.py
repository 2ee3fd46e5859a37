"""What a descent cannot tell by itself: whether it really arrived, and which rate would."""

from collections.abc import Callable

from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.errors import FitError, Remedy
from fitd.solvers.solution import Stop

#: At the largest stable rate, the error in the stiffest direction flips sign for ever. At this
#: share of it, that error falls by 4% an update, and the softest directions lose little speed.
_STABLE_SHARE = 0.98
#: How many rates are tried for a refusal's advice. Each is at most half the one before.
_RATE_TRIALS = 12
#: A gap to the minimum of this share of y's variation is only rounding.
_EXACT_GAP = 1e-9
#: A caller who sets the rate or the tolerance accepts a rough answer, but not one this far off.
_ROUGH_GAP = 0.01
#: The square of a residual at the level of the solvers' tolerance, where y is near 1.
_NOISE_FLOOR = 1e-22


class DivergenceError(Exception):
    """A descent ran away. `stable_rate` is 2 / curvature, in the caller's units."""

    def __init__(self, problem: Problem, scaled_stable_rate: float) -> None:
        self.stable_rate = scaled_stable_rate / problem.data.unit / problem.data.unit


def scaled_rate(problem: Problem) -> float | None:
    """The caller's learning rate, for the objective in scaled units."""
    rate = problem.spec.method.learning_rate
    return None if rate is None else rate * problem.data.unit * problem.data.unit


def judged(estimate: Estimate, gap: float, from_guess: bool = False) -> Estimate:
    """Short steps do not prove a minimum. `gap` is the objective's excess over the real one.

    A guess from the data is close before any step, so from there the gap must also be under the
    residuals' variance, which puts each parameter within a standard error of its best value.
    """
    data, choice = estimate.problem.data, estimate.problem.spec.method
    variation = estimate.sums.variation
    share = _EXACT_GAP if choice.learning_rate is None and choice.tolerance is None else _ROUGH_GAP
    allowed = share * variation
    if from_guess:
        allowed = min(allowed, estimate.objective / data.rows.count + _EXACT_GAP * variation)
    allowed += (_NOISE_FLOOR if variation else share**2) * data.survey.weight
    if estimate.solution.stop == Stop.CONVERGED and gap > allowed:
        return estimate._replace(solution=estimate.solution._replace(stop=Stop.STALLED))
    return estimate


def stall_remedy(problem: Problem) -> str:
    """What would let a stalled descent converge. Only what the caller can change is named."""
    choice = problem.spec.method
    if choice.learning_rate is None:
        return "Give other starts" if choice.tolerance is None else 'Lower "tolerance"'
    if problem.model.is_linear:
        return 'Raise "learning_rate" or lower "tolerance", or leave both out'
    return 'Give other starts, or leave out "learning_rate" and "initial"'


def or_better_rate(descend: Callable[[Problem], Estimate], problem: Problem) -> Estimate:
    """The descent's estimate or, where it diverges, a refusal that names a rate which does not."""
    try:
        return descend(problem)
    except DivergenceError as error:
        limit = error.stable_rate
    advice, rate = _advice(descend, problem, limit)
    remedy: Remedy = {"learning_rate": rate}
    # On a curve, a random start is only for a stated rate.
    if problem.spec.method.initial == "random" and not problem.model.is_linear:
        advice += ' together with "initial"'
        remedy |= {} if rate else {"initial": None}
    advice += ", and the method finds its own."
    if problem.model.is_linear:  # A curve's limit moves with its parameters.
        advice += f" Rates are stable below {limit:.6g}."
    raise FitError(
        f"Gradient descent diverges at this learning_rate. {advice}",
        "/method/learning_rate",
        "diverges",
    ).with_remedy({"method": remedy})


def _advice(
    descend: Callable[[Problem], Estimate], problem: Problem, limit: float
) -> tuple[str, float | None]:
    """The words, and any rate that they name. It has been tried, with the caller's own options."""
    spec = problem.spec
    rate = _STABLE_SHARE * min(limit, spec.method.learning_rate or limit)
    for _ in range(_RATE_TRIALS):
        rate = float(f"{rate:.3g}")  # What is tried is what the message shows.
        if not rate > 0 or problem.control.deadline.expired():
            break
        slower = spec._replace(method=spec.method._replace(learning_rate=rate))
        try:
            found = descend(problem._replace(spec=slower))
        except DivergenceError as error:
            rate = min(_STABLE_SHARE * error.stable_rate, rate / 2)
            continue
        if found.solution.stop == Stop.CONVERGED:
            return f"It converges at {rate}. Use that, or leave it out", rate
        return (
            "Even the largest stable rate does not converge here, with this start and these "
            "limits. Leave it out"
        ), None
    return "No smaller rate was found that is stable. Leave it out", None

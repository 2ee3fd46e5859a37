"""The warning that a fit is held by the edge of its noise's domain."""

from fitd.estimation.edge import is_held_by_edge, is_swamped_by_pole
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.weight_rule import FLOOR
from fitd.problem.estimate import Estimate


def held_by_edge(estimate: Estimate) -> str | None:
    """The warning's message, if it is due."""
    loss = estimate.problem.spec.loss
    if is_swamped_by_pole(estimate):
        return (
            "The curve runs so near to 0, where the weights become infinite, that a reading on the "
            f"other side makes the standard errors far too large. To mend that, {FLOOR}"
        )
    if not is_held_by_edge(estimate):
        return None
    if not isinstance(loss, Likelihood):
        return (
            "The fit presses the curve against a reading at which the weights become infinite, so "
            f"the standard errors are too small. To mend that, {FLOOR}"
        )
    return (
        f"The fit presses the {loss.mean_name} against {'0 or 1' if loss.takes_trials else '0'}, "
        "so the standard errors are too small, though profile intervals hold. Fix any parameter "
        "that is known to lie there, or choose a curve that cannot cross it."
    )

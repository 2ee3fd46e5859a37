"""The warning that a fit is held by the edge of its noise's domain."""

from fitd.estimation.edge import is_held_by_edge
from fitd.objectives.likelihoods import Likelihood
from fitd.problem.estimate import Estimate


def held_by_edge(estimate: Estimate) -> str | None:
    """The warning's message, if it is due."""
    loss = estimate.problem.spec.loss
    if not is_held_by_edge(estimate):
        return None
    if not isinstance(loss, Likelihood):
        return (
            "The fit presses the curve against a reading at which the weights become infinite, so "
            "the standard errors are too small. Keep the weights finite, as 1/(fitted + c) does."
        )
    return (
        f"The fit presses the {loss.mean_name} against {'0 or 1' if loss.takes_trials else '0'}, "
        "so the standard errors are too small, though profile intervals hold. Fix any parameter "
        "that is known to lie there, or choose a curve that cannot cross it."
    )

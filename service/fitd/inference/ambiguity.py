"""Other values that fit exactly as well, as when the two rates of an oral dose trade places."""

from fitd.estimation.curves.stacks import stack_of
from fitd.estimation.curves.symmetry import alternatives, may_have_alternatives
from fitd.inference.fit import Fit
from fitd.inference.notice import Notice
from fitd.models.curves.model import CurveModel
from fitd.runtime.errors import quoted

#: Two curves of one formula that agree on so many rows are the same curve.
_SAMPLE_ROWS = 256
#: The message shows at most so many of the other values.
_MOST_SHOWN = 6


def with_alternatives(fit: Fit) -> Fit:
    """The fit with its `alternatives` and the warning `ambiguous`, if there are any."""
    estimate, problem, model = fit.estimate, fit.problem, fit.problem.model
    # A named curve has one usual form. Unidentified values have a whole ridge of equals, and their
    # own warning.
    if not (isinstance(model, CurveModel) and model.is_typed) or estimate.information.unidentified:
        return fit
    if not may_have_alternatives(model.formula, problem.bounds()):
        return fit
    stack = stack_of([problem], [problem.data.rows.sample(_SAMPLE_ROWS)])
    found = alternatives(model.formula, stack, estimate.params, problem.control.deadline)
    if not found:
        return fit
    others = [dict(zip(model.names, problem.values_at(own, {}), strict=True)) for own in found]
    changed = [
        f"{quoted(name)} = {value:.6g}"
        for (name, value), own in zip(others[0].items(), estimate.values, strict=True)
        if value != own
    ]
    message = (
        f"Other values fit exactly as well, such as {', '.join(changed[:_MOST_SHOWN])}. They are "
        "in `alternatives`. Give starts to choose among them, or a bound that rules the others out."
    )
    warning = Notice(code="ambiguous", message=message)
    return fit._replace(alternatives=others, warnings=[*fit.warnings, warning])

"""Other values that fit exactly as well, as when the two rates of an oral dose trade places."""

from fitd.estimation.curves.stacks import stack_of
from fitd.estimation.curves.symmetry import alternatives, may_have_alternatives
from fitd.inference.fit import Fit
from fitd.inference.notice import Notice
from fitd.models.curves.model import CurveModel, as_curve
from fitd.problem.definition import Problem
from fitd.runtime.errors import quoted

#: Two curves of one formula that agree on so many rows are the same curve.
_SAMPLE_ROWS = 256
#: The message shows at most so many of the other values.
_MOST_SHOWN = 6


def may_be_ambiguous(problem: Problem) -> bool:
    """Whether its formula has a symmetry that means something. A named curve has one usual form."""
    model = problem.model
    if not (isinstance(model, CurveModel) and model.is_typed):
        return False
    return may_have_alternatives(model.formula, problem.bounds(), problem.control.deadline)


def with_alternatives(fit: Fit) -> Fit:
    """A fit that `may_be_ambiguous`, with any `alternatives` and their warning."""
    estimate, problem, model = fit.estimate, fit.problem, as_curve(fit.problem.model)
    if estimate.information.unidentified:  # They have a whole ridge of equals, and their warning.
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

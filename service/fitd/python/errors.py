"""A problem document as the exception that the same refusal raises in this process."""

from fitd.python.engine import Reply
from fitd.runtime.errors import FitError


def error_from(problem: Reply) -> FitError:
    fault: Reply = next(iter(problem.get("errors", ())), {})
    error = FitError(problem["detail"], fault.get("pointer"), fault.get("message"))
    error.code = problem["code"]
    return error.with_remedy(problem.get("remedy"))

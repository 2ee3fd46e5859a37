"""A warning, as a reply gives it."""

from typing import NotRequired

from typing_extensions import TypedDict

from fitd.runtime.errors import Remedy
from fitd.runtime.shapes import described


@described
class Notice(TypedDict):
    """A reason to doubt the fit."""

    code: str
    """`rank_deficient`, `poorly_determined`, `ambiguous`, `no_degrees_of_freedom`,
    `constant_response`, `intervals_approximate`, `coefficients_imprecise`, `unused_column`,
    `not_converged`, `zero_scale`, `at_bound`, `rows_dropped`, `extrapolation`, `noise_unknown`,
    `lack_of_fit`, `correlated_residuals`, `unequal_variance`, `outliers`, `no_effect`,
    `doubtful_peaks` or `max_degree_reached`."""
    message: str
    """The parameter or column concerned, and the remedy."""
    remedy: NotRequired[Remedy]
    """Where options are a remedy: those to merge into the request (RFC 7396)."""


def notice(code: str, message: str, remedy: Remedy | None) -> Notice:
    """A warning, which has the key `remedy` only if there is one."""
    warning = Notice(code=code, message=message)
    if remedy:
        warning["remedy"] = remedy
    return warning

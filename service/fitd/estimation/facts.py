"""What kernels know of estimates: one record of numbers for each."""

from collections.abc import Sequence

import numpy as np
from numba import from_dtype

from fitd.data.observations import Observations
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Records
from fitd.runtime.jit import read

#: Of a fit's `Observations`.
_OF_DATA = np.dtype(
    [
        ("unit", np.float64),
        ("y_scale", np.float64),
        ("y_mean", np.float64),
        # The extent of the first column.
        ("low", np.float64),
        ("high", np.float64),
        # Σ w of the scaled weights, and Σ log w of the caller's.
        ("weight", np.float64),
        ("log_weights", np.float64),
        ("y_is_constant", np.bool_),
        ("has_known_noise", np.bool_),
        ("has_dropped_rows", np.bool_),
        # Whether the rows hold the last weights of a noise model.
        ("is_reweighted", np.bool_),
    ]
)
#: And of the rest of its `Estimate`.
_OF_ESTIMATE = np.dtype(
    [
        # Σ w r², and its degrees of freedom.
        ("squares", np.float64),
        ("spare", np.float64),
        # Σ w (y − ȳ)².
        ("variation", np.float64),
        # As its `Information` has them.
        ("effective_parameters", np.float64),
        ("condition", np.float64),
        # How many parameters are so.
        ("unidentified", np.int64),
        ("active", np.int64),
        ("stop", np.int64),
    ]
)
_FACTS = np.dtype(_OF_DATA.descr + _OF_ESTIMATE.descr, align=True)
FACTS = read(1, from_dtype(_FACTS))


def facts_of(estimates: Sequence[Estimate]) -> Records:
    """The `FACTS` of each."""
    return np.fromiter(map(_of_estimate, estimates), _FACTS, len(estimates))


def facts_of_data(problems: Sequence[Problem]) -> Records:
    """For estimates that are made from arrays: `FACTS` in which all but the data's are zero."""
    facts = np.zeros(len(problems), _FACTS)
    of_data = [_of_data(problem.data) for problem in problems]
    facts[list(_OF_DATA.names or ())] = np.array(of_data, _OF_DATA)
    return facts


def _of_data(data: Observations) -> tuple[float, ...]:
    survey, weights = data.survey, data.weights
    return (
        data.unit,
        data.y_scale,
        survey.y_mean,
        survey.low[0],
        survey.high[0],
        survey.weight,
        weights.log_sum,
        data.y_is_constant,
        weights.are_absolute,
        data.dropped > 0,
        data.original is not None,
    )


def _of_estimate(estimate: Estimate) -> tuple[float, ...]:
    sums, information = estimate.sums, estimate.information
    return _of_data(estimate.problem.data) + (  # noqa: RUF005 (unpacking makes a list first)
        sums.weighted_squares,
        estimate.degrees_of_freedom,
        sums.variation,
        information.effective_parameters,
        information.condition,
        len(information.unidentified),
        len(estimate.active),
        estimate.solution.stop,
    )

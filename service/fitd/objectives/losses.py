"""Every loss, for the lists that the command line and the page show."""

from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import LIKELIHOODS
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import M_ESTIMATORS
from fitd.objectives.piecewise import AbsoluteError, MaximumError, Quantile

#: The default comes first.
LOSSES: tuple[type[Loss], ...] = (
    SquaredError,
    *M_ESTIMATORS.values(),
    AbsoluteError,
    MaximumError,
    Quantile,
    *map(type, LIKELIHOODS.values()),
)

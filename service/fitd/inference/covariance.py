"""The covariance of an estimate. Each estimator suits some losses, and this is the one table."""

import functools
import math
import operator
from abc import ABC, abstractmethod

import numpy as np

from fitd.data.rows import Block
from fitd.estimation.pseudo_data import information_of, pseudo_data, robust_noise
from fitd.inference.autocorrelation import serial_noise
from fitd.inference.sandwich import kernel_sandwich
from fitd.models.linear.spline import as_spline
from fitd.models.model import Model, linearised
from fitd.objectives.least_squares import SquaredError
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.loss import Loss
from fitd.objectives.m_estimators import MEstimator, residual_sizes
from fitd.objectives.piecewise import Quantile
from fitd.problem.estimate import NO_FREEDOM, Estimate
from fitd.problem.information import standard_errors
from fitd.problem.spec import FitSpec
from fitd.runtime.arrays import Floats, lengths
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record
from fitd.runtime.wording import form_field
from fitd.solvers.linalg.factors import by_householder, cholesky

#: A row whose leverage is this close to 1 decides a parameter alone, so its residual is rounding.
EXACT_ROW = 1e-10
#: A spline that nearly passes through its rows has next to no degrees of freedom, though its bends
#: still show how uncertain it is between them. Student's t then takes this many.
_LEAST_FREEDOM = 2.0


class Covariance(Record, frozen=True):
    """What errors, intervals and bands are all made from: deviation² · K Kᵀ, for the params."""

    #: K, or `None` where there is no covariance.
    unit_root: Floats | None
    #: The errors of the caller's parameters that K alone gives, with NaN for one that has none.
    unit_errors: list[float]
    #: The standard deviation of a reading of weight 1, in scaled units, or NaN.
    noise: float
    #: Of Student's t for intervals. They are infinite where the noise is known.
    degrees_of_freedom: float
    #: It stands apart so that the usual K can be that of the `Information`, with no copy.
    deviation: float = 1.0

    @property
    def root(self) -> Floats | None:
        return None if self.unit_root is None else self.unit_root * self.deviation


class CovarianceEstimator(ABC):
    """A way from an estimate to its `Covariance`."""

    @abstractmethod
    def covariance(self, estimate: Estimate) -> Covariance: ...


class Classical(CovarianceEstimator):
    """s² (JᵀWJ)⁻¹, where s² is Σ w r² over its degrees of freedom, or is known from `sigma`."""

    def covariance(self, estimate: Estimate) -> Covariance:
        noise, degrees_of_freedom = _noise(estimate)
        information = estimate.information
        if estimate.problem.spec.is_penalised or math.isnan(noise):
            return _unknown(estimate, noise, degrees_of_freedom)
        unit_root, unit_errors = information.unit_root, information.unit_errors
        return Covariance(unit_root, unit_errors, noise, degrees_of_freedom, noise)


class HC3(CovarianceEstimator):
    """For unequal scatter: (JᵀWJ)⁻¹ JᵀW diag(w r²/(1 − h)²) J (JᵀWJ)⁻¹, where h is each row's
    leverage (MacKinnon and White, 1985). It takes nothing from `sigma` but the weights."""

    def covariance(self, estimate: Estimate) -> Covariance:
        problem, unit_root = estimate.problem, estimate.information.unit_root
        noise, spare_rows = _noise(estimate)[0], float(estimate.degrees_of_freedom)
        if not spare_rows > NO_FREEDOM:
            return _unknown(estimate, noise, spare_rows)
        columns = functools.partial(
            jackknife_steps,
            model=problem.model,
            params=estimate.params,
            unit_root=unit_root,
            noise=noise,
        )
        root = unit_root @ by_householder(problem.data.rows, columns).T
        return with_root(estimate, root, noise, spare_rows)


class AR1(CovarianceEstimator):
    """For noise that is correlated by ρ from each row to the next along x.

    The variance is Σ w r² / (n − tr HΣ), or is known from `sigma`. Student's t has as many degrees
    of freedom as there are effective rows, but no more than for independent noise.
    """

    def covariance(self, estimate: Estimate) -> Covariance:
        data, spare_rows = estimate.problem.data, float(estimate.degrees_of_freedom)
        serial, noise = serial_noise(estimate), _noise(estimate)[0]
        if not spare_rows > NO_FREEDOM:
            return _unknown(estimate, noise, spare_rows)
        if not data.weights.are_absolute:
            share_left = data.rows.count - float(np.trace(serial.meat))
            noise = math.sqrt(estimate.sums.weighted_squares / share_left)
        root = estimate.information.unit_root @ cholesky(serial.meat).T * noise
        degrees_of_freedom = min(serial.effective_rows(data.rows.count), spare_rows)
        return with_root(estimate, root, noise, degrees_of_freedom)


class Asymptotic(CovarianceEstimator):
    """For M-estimates: κ² · Σ (s ψ)² / (n − p) / mean(ψ′)² · (JᵀWJ)⁻¹, as R's `summary.rlm`.

    κ = 1 + (p/n) · var(ψ′) / mean(ψ′)² is Huber's (1981) correction for small samples.
    """

    def covariance(self, estimate: Estimate) -> Covariance:
        root = estimate.information.unit_root * self.factors(estimate)[0]
        return _from_root(estimate, root, estimate.scale)

    def factors(self, estimate: Estimate) -> tuple[float, float]:
        """What multiplies the errors for unit noise; and the dispersion Σ (s ψ)² / (n − p) /
        mean(ψ′), which is the expected fall in the loss for each needless parameter."""
        data, information = estimate.problem.data, estimate.information
        sizes = estimate.residual_rows().view(residual_sizes, data.weights.are_given)
        sums = sizes.reduce(_psi_sums, operator.add, estimate.problem.spec.loss, estimate.scale)
        count, rank = data.rows.count, information.rank
        psi_squares, mean_slope, mean_square_slope = sums[0], sums[1] / count, sums[2] / count
        kappa = 1 + rank * (mean_square_slope - mean_slope**2) / ((count - 1) * mean_slope**2)
        if not mean_slope > 0:
            return math.nan, math.nan
        variance = psi_squares / (count - rank)
        return float(np.sqrt(variance) * kappa / mean_slope), float(variance / mean_slope)


class Kernel(CovarianceEstimator):
    """For quantiles: Powell's sandwich, with the residuals' density estimated by a kernel."""

    def covariance(self, estimate: Estimate) -> Covariance:
        if estimate.problem.spec.is_penalised:
            return _unknown(estimate, *_noise(estimate))
        return _from_root(estimate, *kernel_sandwich(estimate))


class Posterior(CovarianceEstimator):
    """For a spline: s² (XᵀWX + λS)⁻¹, which takes its penalty as a prior. So the bands allow for
    what smoothing hides, and cover at their level on average along the curve (Wahba, 1983).

    A monotone spline gets the free one's, since its level stretches are no better known.
    """

    def covariance(self, estimate: Estimate) -> Covariance:
        problem, information = estimate.problem, estimate.information
        noise, degrees_of_freedom = _noise(estimate)
        if math.isnan(noise):
            return _unknown(estimate, noise, degrees_of_freedom)
        pseudo, hidden = pseudo_data(estimate, problem.spec.loss), _hidden_noise(estimate)
        if degrees_of_freedom < math.inf:
            noise = hidden * (robust_noise(estimate) if pseudo.deviation else noise)
        if estimate.active:
            information = information_of(estimate, pseudo, {})
        root = as_spline(problem.model).with_straight_ends(information.unit_root)
        root = root * (hidden * pseudo.deviation if pseudo.deviation else noise)
        errors = lengths(root) / problem.data.y_scale
        return Covariance(root, errors.tolist(), noise, max(degrees_of_freedom, _LEAST_FREEDOM))


class Unknown(CovarianceEstimator):
    """For a loss, such as the minimax, that a few rows decide."""

    def covariance(self, estimate: Estimate) -> Covariance:
        return _unknown(estimate, *_noise(estimate))


#: Each loss takes the estimator of the first kind that it belongs to.
_USUAL: dict[type, CovarianceEstimator] = {
    SquaredError: Classical(),
    Likelihood: Classical(),
    MEstimator: Asymptotic(),
    Quantile: Kernel(),
    Loss: Unknown(),
}


#: What least squares can ask for by name, in place of the usual one.
_SANDWICHES: dict[str, CovarianceEstimator] = {"hc3": HC3(), "ar1": AR1()}


@functools.cache
def _usual_for(loss: type) -> CovarianceEstimator:
    return next(usual for kind, usual in _USUAL.items() if issubclass(loss, kind))


def estimator_for(spec: FitSpec) -> CovarianceEstimator:
    """The estimator that a spec asks for, or a refusal if it does not suit the loss."""
    name = spec.standard_errors
    if name not in _SANDWICHES and spec.model.is_smoother:
        return Posterior()
    if name not in _SANDWICHES:
        kind: type = type(spec.loss)
        return _usual_for(kind)
    if spec.model.is_smoother:
        fault = "do not exist for a spline, whose bands allow for its smoothing"
        remedy = f"Leave out {form_field('standard_errors')}."
    elif not isinstance(spec.loss, SquaredError):
        fault = f"are for the l2 loss, and {spec.loss.name} has errors of its own"
        remedy = f"Leave out {form_field('standard_errors')}, or use l2."
    elif spec.is_penalised:
        fault = "do not exist under a penalty, which biases the coefficients"
        remedy = f"Leave out {form_field('standard_errors')} or the penalty."
    else:
        return _SANDWICHES[name]
    raise FitError(f'"{name}" standard errors {fault}. {remedy}', "/standard_errors", fault)


def _noise(estimate: Estimate) -> tuple[float, float]:
    """The noise as least squares has it, and its degrees of freedom."""
    data, spare_rows = estimate.problem.data, estimate.degrees_of_freedom
    if data.weights.are_absolute:
        return data.y_scale / data.weights.root, math.inf
    if not spare_rows > NO_FREEDOM:
        return math.nan, float(spare_rows)
    return math.sqrt(estimate.sums.weighted_squares / spare_rows), float(spare_rows)


def _hidden_noise(estimate: Estimate) -> float:
    """How many times a smoother's noise exceeds the usual estimate. For the hat matrix H, noise
    leaves squares of tr (I − H)², which falls well below n − tr H where the curve is flexible."""
    basis = estimate.information.design @ estimate.information.unit_root
    unexplained = np.eye(basis.shape[1]) - basis.T @ basis
    left = estimate.problem.data.rows.count - basis.shape[1] + np.vdot(unexplained, unexplained)
    return math.sqrt(estimate.degrees_of_freedom / left) if left > NO_FREEDOM else 1.0


def _unknown(estimate: Estimate, noise: float, degrees_of_freedom: float) -> Covariance:
    return Covariance(None, [math.nan] * len(estimate.values), noise, degrees_of_freedom)


def _from_root(estimate: Estimate, root: Floats | None, robust_noise: float) -> Covariance:
    """Outliers would swell Σ w r², so where the noise must be estimated, it is `robust_noise`."""
    noise, degrees_of_freedom = _noise(estimate)
    if NO_FREEDOM < degrees_of_freedom < math.inf:
        noise = robust_noise
    return with_root(estimate, root, noise, degrees_of_freedom)


def with_root(
    estimate: Estimate, root: Floats | None, noise: float, degrees_of_freedom: float
) -> Covariance:
    """The covariance that has this root, or none if the root or the noise is unknown."""
    is_penalised = estimate.problem.spec.is_penalised
    if root is None or is_penalised or math.isnan(noise) or not np.isfinite(root).all():
        return _unknown(estimate, noise, degrees_of_freedom)
    errors = standard_errors(estimate.problem.model, root)
    for index, unit_error in enumerate(estimate.information.unit_errors):
        if math.isnan(unit_error):
            errors[index] = math.nan
    return Covariance(root, errors, noise, degrees_of_freedom)


def jackknife_steps(
    block: Block, model: Model, params: Floats, unit_root: Floats, noise: float
) -> Floats:
    """How far leaving out each row would move the fit, along the columns of `unit_root`.

    A row that alone decides a parameter shows nothing of its own scatter, so it takes the `noise`.
    """
    columns = linearised(block, model, params)
    basis = unit_root.T @ columns[:-1]
    rest = 1 - np.einsum("kr,kr->r", basis, basis)
    return basis * np.where(rest > EXACT_ROW, columns[-1] / rest, noise)


def _psi_sums(sizes: Block, loss: MEstimator, scale: float) -> Floats:
    """Σ (s ψ)², Σ ψ′ and Σ ψ′²."""
    u = loss.relative(sizes.y, scale)
    slope = loss.psi_slope(u)
    return np.array([(sizes.y * loss.weight(u)) ** 2, slope, slope**2]) @ sizes.weights

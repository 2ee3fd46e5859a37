"""A finished fit. Replies, plots, predictions and comparisons are all made from it."""

import math

import numpy as np

from fitd.data.observations import for_each_sent_row
from fitd.data.rows import Block
from fitd.inference.checks.hypotheses import Tests
from fitd.inference.covariance import Covariance
from fitd.inference.diagnostics import Diagnostics, diagnose
from fitd.inference.doses import lowest_dose
from fitd.inference.notice import Notice
from fitd.inference.parameters import Derived, Parameter
from fitd.inference.predictions import Predictions
from fitd.inference.predictor import Predictor
from fitd.inference.scatter import Scatter
from fitd.inference.statistics import Statistics
from fitd.objectives.likelihoods import Likelihood
from fitd.objectives.m_estimators import MEstimator
from fitd.problem.definition import Problem
from fitd.problem.estimate import Estimate
from fitd.runtime.arrays import Floats
from fitd.runtime.errors import FitError
from fitd.runtime.record import Record

#: A longer history is thinned to this many entries.
_LONGEST_HISTORY = 1_000


class Fit(Record, frozen=True):
    """Its fields are worked out for every fit, and its methods on demand, in the caller's units."""

    estimate: Estimate
    covariance: Covariance
    parameters: dict[str, Parameter]
    statistics: Statistics
    tests: Tests
    warnings: list[Notice]
    derived: dict[str, Derived]
    #: At the points that the spec asks for, if it does.
    predictions: Predictions | None = None
    #: Other values of the parameters that fit exactly as well.
    alternatives: list[dict[str, float]] | None = None

    @property
    def problem(self) -> Problem:
        return self.estimate.problem

    def objective(self) -> float:
        """The loss plus the penalty."""
        problem = self.estimate.problem
        root_unit = problem.spec.loss.root_unit(problem.data)
        return self.estimate.objective * root_unit * root_unit

    @np.errstate(all="ignore")
    def history(self) -> Floats:
        """The objective after each iteration."""
        problem, history = self.problem, np.array(self.estimate.solution.history, float)
        if problem.constraints is not None and not isinstance(problem.spec.loss, MEstimator):
            # Solvers leave out the lasso's share of fixed parameters, which never changes.
            lower, upper, _, lasso, _ = problem.constraints
            history += lasso[lower == upper] @ np.abs(lower[lower == upper])
        chosen = np.linspace(0, len(history) - 1, min(len(history), _LONGEST_HISTORY))
        root_unit = problem.spec.loss.root_unit(problem.data)
        return history[chosen.round().astype(int)] * root_unit * root_unit

    @np.errstate(all="ignore")
    def residuals(self) -> Floats:
        """y − model at each row that was sent, with NaN for one that did not count."""
        return for_each_sent_row(self.problem.data, self._residuals(self._observed()))

    @np.errstate(all="ignore")
    def fitted(self) -> Floats:
        """The curve at each row that was sent, with NaN for one that did not count."""
        whole = self._observed()
        # y − residual would lose the curve in the rounding of a wild y.
        at_zero = whole._replace(y=np.zeros(len(whole.y)))
        return for_each_sent_row(self.problem.data, 0.0 - self._residuals(at_zero))

    @np.errstate(all="ignore")
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.estimate, self._whole())

    @np.errstate(all="ignore")
    def covariance_matrix(self) -> Floats:
        """Of the parameters, with NaN for those that have no standard error."""
        model, root = self.problem.model, self.covariance.root
        known = np.isfinite(self.covariance.unit_errors)
        if root is None:
            return np.full((len(known), len(known)), math.nan)
        rows = np.ldexp(model.reported(model.transform @ root), np.array(model.exponents)[:, None])
        return np.where(np.outer(known, known), rows @ rows.T, math.nan)

    @np.errstate(all="ignore")
    def predictor(self) -> Predictor:
        spec, data, model = self.problem.spec, self.problem.data, self.problem.model
        root = self.covariance.root
        if root is not None:
            root = model.curve_covariance_root(root)
        return Predictor(
            model.fitted_curve(self.estimate.params),
            data.names,
            data.survey.low,
            data.survey.high,
            root if root is not None and np.isfinite(root).all() else None,
            self._scatter(),
            self.covariance.degrees_of_freedom,
            spec.confidence,
            lowest_dose(self.problem),
        )

    def _scatter(self) -> Scatter:
        loss, data = self.problem.spec.loss, self.problem.data
        weights, noise = data.weights, self.covariance.noise * data.unit
        if isinstance(loss, Likelihood):
            return Scatter(1.0, rule=weights.rule, trials=weights.trials, likelihood=loss)
        is_known = loss.is_central and math.isfinite(noise)
        return Scatter(noise if is_known else None, weights.kind, weights.rule, weights.sigma)

    def _whole(self) -> Block:
        whole = self.problem.data.whole
        if whole is None:
            raise FitError(
                "A source gives no output for each row. Remove it from include.", "/include"
            )
        return whole

    def _observed(self) -> Block:
        """The same as they were observed, where the fit holds working rows in their place."""
        original = self.problem.data.original
        return original.whole if original and original.whole else self._whole()

    def _residuals(self, block: Block) -> Floats:
        scaled = self.problem.model.residuals(block, self.estimate.params)
        return scaled / self.problem.data.y_scale

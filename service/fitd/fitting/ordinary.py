"""A batch's ordinary members: complete data, plain least squares, and nothing to warn of.

A `Task` and an `Outcome` for each would cost more than its arithmetic. So these stay in arrays from
their data to their replies, through the kernels and the statistics of any other fit. The tests here
are stricter than those for a refusal or a warning, and a member that fails one is left to the usual
steps. Either way, its reply is the same to the last digit.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fitd.data.dataset import Dataset
from fitd.data.observations import Weights, plain_weights, power_of_two
from fitd.data.survey import Sums, extents
from fitd.fitting.curves.doubts import audible, is_suspect
from fitd.fitting.curves.model import CurveModel, spelt
from fitd.fitting.curves.origin import needs_no_origin
from fitd.fitting.curves.stacks import multistart_for
from fitd.fitting.linear.least_squares import polynomial_of
from fitd.fitting.linear.model import sum_of_terms
from fitd.fitting.linear.terms import spelt_terms, terms_of
from fitd.fitting.methods import formulate, methods_for
from fitd.fitting.precision import unit_errors_of
from fitd.fitting.report import STOP_REASONS
from fitd.fitting.results import FitReply
from fitd.fitting.spec import Curve, FitSpec
from fitd.fitting.statistics import goodness_of, norms_of, parameters_of, plain_noise
from fitd.fitting.task import Task
from fitd.runtime.arrays import EPSILON, Floats
from fitd.runtime.record import Record
from fitd.runtime.threads import unlocked
from fitd.solvers.linalg.factors import NARROW
from fitd.solvers.linear.polynomials import solve_polynomials
from fitd.solvers.nonlinear.jacobian import Stack, unconstrained
from fitd.solvers.solution import Stop


class _Data(Record, frozen=True):
    """Each has a leading axis of fits. `units` are [y_scale, mean of y]."""

    keys: list[int]
    x: Floats
    y: Floats
    weights: Floats
    extents: Floats
    units: Floats
    #: For each fit, its y_scale and its weights' units.
    scales: list[tuple[float, Weights]]


#: A fit's place in the stack, its values, its standard errors for unit noise, its sums, its
#: iterations and its equation.
_Found = tuple[int, list[float], list[float], Sums, int, str]


def may_be_ordinary(spec: FitSpec) -> bool:
    model = spec.model
    if spec.loss.name != "l2" or spec.method.name != "auto" or spec.penalty or spec.is_constrained:
        return False
    is_settled = isinstance(model, Curve) or (model.degree is not None and model.intercept)
    return is_settled and not (spec.include or spec.predict)


def fit_ordinary(
    example: Task, members: list[tuple[int, Dataset]]
) -> Iterator[tuple[int, FitReply]]:
    """The replies of the ordinary ones among data sets that have the example's columns and rows."""
    spec, model, count = example.spec, example.model, example.data.rows.count
    names, size = model.names, len(model.names)
    if size >= min(count, NARROW) or not (data := _stacked(members)):
        return
    if isinstance(model, CurveModel):
        found, stop_reason = _curves(example, model, data), STOP_REASONS[Stop.CONVERGED]
        positive = model.named.positive if model.named else ()
    else:
        found, stop_reason, positive = _polynomials(example, data), STOP_REASONS[Stop.SOLVED], ()
    method = methods_for(formulate(spec, size - model.has_intercept), "auto", size)[0].name
    for k, values, unit_errors, sums, iterations, equation in found:
        y_scale, weights = data.scales[k]
        noise, freedom = plain_noise(sums, count - size, y_scale, weights)
        errors = [spread * noise for spread in unit_errors]
        statistics = goodness_of(count, size, size, sums, y_scale, weights)
        reply: FitReply = {
            "coefficients": values,
            "residual_norms": norms_of(sums, y_scale),
            "iterations": iterations,
            "converged": True,
            "stop_reason": stop_reason,
            "method": method,
            "objective": statistics["rss"],
            "equation": equation,
            "parameters": parameters_of(names, values, errors, positive, freedom, spec.confidence),
            "statistics": statistics,
            "warnings": [],
        }
        yield data.keys[k], reply


def _stacked(members: list[tuple[int, Dataset]]) -> _Data | None:
    """Those with no gap, no constant column, and nothing huge or tiny."""
    plain = [(key, d.x.values, d.y, *own) for key, d in members if (own := plain_weights(d))]
    if not plain:
        return None
    keys, *arrays, units = zip(*plain, strict=True)
    x, y, weights = map(np.array, arrays)
    found = extents(x, y, weights)
    low, high, mean = found[:, :, :-1].transpose(1, 0, 2)
    sizes = np.column_stack([[own.root for own in units], np.maximum(-low, high)])
    tame = ((sizes > 1e-50) & (sizes < 1e50)).all(axis=1) & (low < high).all(axis=1)
    kept = np.flatnonzero(tame & np.isfinite(mean).all(axis=1))
    scales = list(map(power_of_two, sizes[kept, -1].tolist()))
    if not scales:
        return None
    return _Data(
        [keys[k] for k in kept.tolist()],
        x[kept],
        y[kept],
        weights[kept],
        found[kept],
        np.column_stack([scales, mean[kept, -1]]),
        list(zip(scales, [units[k] for k in kept.tolist()], strict=True)),
    )


def _curves(example: Task, model: CurveModel, data: _Data) -> Iterator[_Found]:
    formula, named, size = model.formula, model.named, len(model.names)
    constraints = unconstrained(size, len(data.y))
    stack = Stack(formula.program, data.x, data.y, data.weights, data.units, constraints)
    multistart = multistart_for([example])._replace(stack=stack)
    if formula.unused_columns or (found := multistart.without_search()) is None:
        return
    values, (low, high) = found.minima.params[:, 0], data.extents[:, :2, 0].T
    good = (found.minima.stop[:, 0] == Stop.CONVERGED) & np.isfinite(values).all(axis=1)
    good[multistart.in_doubt(found)] = False
    if named and named.domain != "any":
        good &= low >= 0
    if named and named.midpoint:
        midpoint = values[:, model.names.index(named.midpoint)]
        good &= (low <= midpoint) & (midpoint <= high)
    if named and named.rates:
        rates = values[:, [model.names.index(rate) for rate in named.rates]]
        good &= list(map(needs_no_origin, low.tolist(), high.tolist(), rates.tolist()))
    iterations, columns = found.minima.iterations.ravel().tolist(), spelt(example.data.names)
    spare_rows = data.y.shape[1] - size
    for k in np.flatnonzero(good).tolist():
        own, unit_errors, sums = found.values[k], found.unit_errors[k], found.sums[k]
        y_scale, weights = data.scales[k]
        noise = audible(plain_noise(sums, spare_rows, y_scale, weights)[0])
        if not is_suspect(formula, own, unit_errors, noise, found.conditions[k], sums.variation):
            yield k, own, unit_errors, sums, iterations[k], formula.spell(columns, own)


def _polynomials(example: Task, data: _Data) -> Iterator[_Found]:
    names, degree = example.data.names, polynomial_of(example).degree
    terms, spelling = terms_of(len(names), degree, True), spelt_terms(names, degree, True)
    rows, matrices, sums, good = unlocked(
        solve_polynomials, *terms[1:], data.x, data.y, data.weights, data.extents, data.units
    )
    scaled, reach, powers = rows.transpose(1, 0, 2)
    # The raw coefficients must carry the curve.
    low, high = data.extents[:, :2, -2].T * data.units[:, 0]
    good &= np.abs(powers).max(axis=1) < 500
    good &= EPSILON * (reach * np.abs(scaled)).sum(axis=1) < 1e-10 * (high - low)
    exponents = (powers - np.log2(data.units[:, :1])).astype(int)
    fits = zip(np.ldexp(scaled, exponents).tolist(), exponents.tolist(), sums.tolist(), strict=True)
    for k, (values, own, totals) in itertools.compress(enumerate(fits), good.tolist()):
        unit_errors = unit_errors_of(matrices[k, 0], matrices[k, 1], own)
        yield k, values, unit_errors, Sums(*totals), 0, sum_of_terms(values, spelling)

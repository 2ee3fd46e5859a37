"""The `fitted_model` that callers store: a `Predictor` as JSON, and back."""

import math
from typing import Annotated, Any, Literal, NotRequired, TypeVar, cast

import numpy as np
from typing_extensions import TypedDict

from fitd.formula.binding import bind
from fitd.formula.names import MAX_PARAMETERS
from fitd.formula.syntax import spell_name
from fitd.inference.predictor import Predictor
from fitd.inference.scatter import Scatter
from fitd.models.curves.model import FormulaCurve
from fitd.models.linear.polynomial import PolynomialCurve
from fitd.models.linear.spline import SplineCurve
from fitd.models.model import FittedCurve, check_size
from fitd.objectives.likelihoods import LIKELIHOODS
from fitd.objectives.weight_rule import WeightRule
from fitd.problem.estimate import NO_FREEDOM
from fitd.runtime.arrays import Floats
from fitd.runtime.attempts import attempt
from fitd.runtime.budget import Limits
from fitd.runtime.errors import FitError, pointer_to
from fitd.runtime.shapes import described
from fitd.solvers.linear.bsplines import DEGREE, with_ends

Shape = TypeVar("Shape")

#: One of fitd's own curves is stored with its column's name in place of x: at most this many times
#: over, or once for each parameter. A parameter of a sum of peaks takes up to so many characters.
_NAMES_IN_CURVE, _CHARACTERS_PER_PARAMETER = 6, 50


def _stored(shape: Shape) -> Shape:
    """Describes what callers send back, which is validated like any other input."""
    return described(shape, strict=True, allow_inf_nan=False, extra="forbid")


class _FailFast:
    """Stops the validation of a list at its first bad item, since a caller can make it long."""

    def __get_pydantic_core_schema__(self, source: Any, generate: Any) -> Any:
        return {**generate(source), "fail_fast": True}


_Items = Annotated[list[Shape], _FailFast()]


@_stored
class Term(TypedDict):
    """A polynomial's term: terms[parent] · (x[column] · scale − shift)."""

    parent: int
    """An earlier term, or −1 for none."""
    column: int
    """A column's index, or −1 for the constant term."""
    scale: float
    """Multiplies the column."""
    shift: float
    """Is taken from the scaled column."""


@_stored
class StoredColumn(TypedDict):
    """A column that the model was fitted on."""

    name: str
    """Its name."""
    min: float
    """Its smallest value in the data."""
    max: float
    """Its largest value in the data."""


@_stored
class FittedModel(TypedDict):
    """All that is needed to use a fit later. Store it as it is."""

    format_version: Literal[1, 2]
    """Later releases read every earlier version."""
    columns: _Items[StoredColumn]
    """The columns of `x`."""
    terms: NotRequired[_Items[Term]]
    """The terms of a linear or polynomial model, in centred and scaled form."""
    knots: NotRequired[_Items[float]]
    """The knots of a cubic spline, with each end four times over."""
    formula: NotRequired[str]
    """The formula of a curve."""
    parameters: NotRequired[_Items[str]]
    """The formula's parameters, in the order of `values`."""
    x_origin: NotRequired[float]
    """What is taken from x before the formula is evaluated."""
    lowest_dose: NotRequired[float]
    """For doses with a blank: the smallest above zero, at which their range starts."""
    values: _Items[float]
    """The coefficients of `terms` or of the B-splines on `knots`, or the values of `parameters`."""
    covariance_root: _Items[_Items[float]] | None
    """A matrix K for which K Kᵀ is the covariance of `values`."""
    noise: float | None
    """The standard deviation of a reading of weight 1."""
    degrees_of_freedom: float | None
    """Of Student's t for intervals. Null means the normal distribution."""
    weighting: Literal["none", "weights", "sigma"]
    """How the fit was weighted."""
    weights: NotRequired[str]
    """The formula that gave the weights, and gives new points theirs."""
    sigma: NotRequired[float]
    """The standard deviation of every reading, where it was one number."""
    counts: NotRequired[Literal["poisson", "binomial"]]
    """The distribution of readings that are counts."""
    trials: NotRequired[float]
    """The trials of every reading, where all had the same."""
    confidence: float
    """The level of the fit's intervals."""


def store(predictor: Predictor) -> FittedModel:
    curve, root, degrees = predictor.fitted, predictor.root, predictor.degrees_of_freedom
    ranges = zip(predictor.names, predictor.low, predictor.high, strict=True)
    stored: FittedModel = {
        "format_version": 2,
        "columns": [{"name": name, "min": low, "max": high} for name, low, high in ranges],
        "values": curve.values.tolist(),
        "covariance_root": None if root is None else root.tolist(),
        "noise": predictor.scatter.noise,
        "degrees_of_freedom": degrees if NO_FREEDOM < degrees < math.inf else None,
        "weighting": predictor.scatter.weighting,
        "confidence": predictor.confidence,
    }
    if predictor.lowest_dose is not None:
        stored["lowest_dose"] = predictor.lowest_dose
    _store_scatter(predictor.scatter, stored)
    match curve:
        case PolynomialCurve(links, affine):
            stored["terms"] = [
                {"parent": parent, "column": column, "scale": scale, "shift": shift}
                for (parent, column), (scale, shift) in zip(
                    links.tolist(), affine.tolist(), strict=True
                )
            ]
        case SplineCurve(knots):
            stored["knots"] = knots.tolist()
        case FormulaCurve(formula, _, x_origin):
            stored["formula"], stored["parameters"] = formula.text, list(formula.names)
            stored["x_origin"] = x_origin
    return stored


def _store_scatter(scatter: Scatter, stored: FittedModel) -> None:
    if scatter.rule:
        stored["weights"] = scatter.rule.text
    if scatter.sigma:
        stored["sigma"] = scatter.sigma
    if scatter.likelihood:
        stored["counts"] = cast(Literal["poisson", "binomial"], scatter.likelihood.name)
    if scatter.trials:
        stored["trials"] = scatter.trials


def _scatter(stored: FittedModel, names: tuple[str, ...]) -> Scatter:
    rule = WeightRule(stored["weights"]) if "weights" in stored else None
    if rule and isinstance(error := attempt(rule.uses_fitted, names), FitError):
        raise _damaged("weights", f"cannot be read: {error.detail.rstrip('.')}")
    for key, value in (("sigma", stored.get("sigma")), ("trials", stored.get("trials"))):
        if value is not None and value <= 0:
            raise _damaged(key, "is not above 0")
    return Scatter(
        stored["noise"],
        stored["weighting"],
        rule,
        stored.get("sigma"),
        stored.get("trials"),
        LIKELIHOODS.get(stored.get("counts", "")),
    )


def restore(stored: FittedModel, limits: Limits) -> Predictor:
    """The predictor in a stored model, whose types have been validated."""
    columns, root = stored["columns"], stored["covariance_root"]
    check_size(max(len(stored["values"]), len(columns)), 0, limits)
    _check(stored)
    names = tuple(column["name"] for column in columns)
    return Predictor(
        _curve(stored, names, np.array(stored["values"], np.float64), limits),
        names,
        [column["min"] for column in columns],
        [column["max"] for column in columns],
        None if root is None else np.array(root, np.float64),
        _scatter(stored, names),
        float(stored["degrees_of_freedom"] or math.inf),
        stored["confidence"],
        stored.get("lowest_dose"),
    )


def _curve(
    stored: FittedModel, names: tuple[str, ...], values: Floats, limits: Limits
) -> FittedCurve:
    if "terms" in stored:
        links = np.array([(term["parent"], term["column"]) for term in stored["terms"]], np.int64)
        affine = np.array([(term["scale"], term["shift"]) for term in stored["terms"]], np.float64)
        return PolynomialCurve(links, affine, values)
    if "knots" in stored:
        return SplineCurve(_knots(stored), values)
    size = min(len(values), MAX_PARAMETERS)
    longest = max(limits.max_formula_length, _CHARACTERS_PER_PARAMETER * size)
    if len(stored["formula"]) > longest + max(_NAMES_IN_CURVE, size) * len(spell_name(names[0])):
        raise _damaged("formula", "is too long")
    try:
        formula = bind(stored["formula"], names, tuple(stored["parameters"]))
    except FitError as error:
        raise _damaged("formula", f"cannot be read: {error.detail.rstrip('.')}") from None
    return FormulaCurve(formula, values, stored.get("x_origin", 0.0))


def _knots(stored: FittedModel) -> Floats:
    knots = np.array(stored["knots"], np.float64)
    breaks = knots[DEGREE:-DEGREE]
    if len(stored["columns"]) > 1:
        raise _damaged("columns", "has more than the one column of a spline")
    if not (len(breaks) > 1 and (np.diff(breaks) > 0).all() and (with_ends(breaks) == knots).all()):
        raise _damaged("knots", "does not ascend, with each end four times over")
    return knots


def _damaged(key: str, fault: str) -> FitError:
    detail = f"fitted_model.{key} {fault}. Send the fitted_model just as a fit gave it."
    return FitError(detail, pointer_to("fitted_model", key), fault)


def _check(stored: FittedModel) -> None:
    """What the schema cannot say of a stored model."""
    columns, size, root = stored["columns"], len(stored["values"]), stored["covariance_root"]
    if not columns or len({column["name"] for column in columns}) < len(columns):
        raise _damaged("columns", "is empty or repeats a name")
    if any(column["min"] > column["max"] for column in columns):
        raise _damaged("columns", "has a min above its max")
    if (dose := stored.get("lowest_dose")) is not None and not (
        len(columns) == 1 and 0 < dose <= columns[0]["max"]
    ):
        raise _damaged("lowest_dose", "is not above 0 and within the one column's range")
    if ("terms" in stored) + ("knots" in stored) + ("formula" in stored) != 1:
        raise _damaged("terms", "or knots or formula is needed, but only one of them")
    expected = len(stored.get("terms", stored.get("parameters", ())))
    if "knots" in stored:
        expected = len(stored["knots"]) - DEGREE - 1
    if not size or size != expected:
        raise _damaged("values", "does not match the terms, knots or parameters")
    for index, term in enumerate(stored.get("terms", ())):
        if not (-1 <= term["parent"] < index and -1 <= term["column"] < len(columns)):
            raise _damaged("terms", "refers to a later term or to no column")
    widths = {len(row) for row in root or ()}
    if root is not None and (len(root) != size or len(widths) > 1 or max(widths) > size):
        raise _damaged("covariance_root", "has the wrong shape")
    if (stored["noise"] or 0) < 0:
        raise _damaged("noise", "is negative")
    if stored["degrees_of_freedom"] is not None and stored["degrees_of_freedom"] <= NO_FREEDOM:
        raise _damaged("degrees_of_freedom", "is not above 1e-9")
    if not 0 < stored["confidence"] < 1:
        raise _damaged("confidence", "is not between 0 and 1")

"""Which of the rows that were sent count, with what y and weight; and the refusal of bad ones."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from fitd.data.dataset import Dataset, Rule, cell_error
from fitd.data.roles import ROLES, Role
from fitd.data.rows import Block
from fitd.data.weights import UNWEIGHTED, WeightKind, Weights, unit_weights, weigh
from fitd.runtime.arrays import Flags, Floats, Ints
from fitd.runtime.errors import FitError, listed, pointer_to, quoted
from fitd.runtime.record import Record
from fitd.runtime.wording import option


class Counting(Protocol):
    """What a likelihood of counts asks of the data."""

    @property
    def name(self) -> str: ...

    @property
    def takes_trials(self) -> bool: ...

    def check(self, data: Dataset, counted: Flags) -> None:
        """Refuse a y that cannot be a count, among the rows that are `counted`."""

    def log_saturated(self, counts: Floats, trials: Floats | None) -> Floats:
        """The log of each count's chance, if the mean were that very count."""


class Intake(Record, frozen=True):
    """The options that bear on how rows are read."""

    drop_missing: bool = False
    #: Only rows whose one column lies in [low, high] count.
    x_range: tuple[float, float] | None = None
    counting: Counting | None = None


class Usable(NamedTuple):
    """The rows that count. Successes have become shares of their trials, weighted by those."""

    whole: Block
    weights: Weights
    #: Their indexes among the rows that were sent, unless they are all of them.
    kept: Ints | None
    #: How many rows were dropped for a missing value.
    dropped: int
    x_sigma: Floats | None = None

    def with_x_sigma(self) -> Block:
        """The rows with σₓ as a second column of x."""
        assert self.x_sigma is not None
        return self.whole._replace(x=np.array([self.whole.x[:, 0], self.x_sigma]).T)


def usable_rows(data: Dataset, intake: Intake, weight_root: float | None = None) -> Usable:
    """Parts of one data set must share a `weight_root`."""
    _check_shapes(data, intake)
    counted = _in_range(data, intake.x_range)
    check_noise(data, len(data.y), "y", counted=counted)
    if isinstance(data.weights, np.ndarray):
        counted &= data.weights != 0
    gaps = counted & ~_are_complete(data)
    # On a few rows, counting is several times quicker than `any`, `all` or `sum`.
    if dropped := int(np.count_nonzero(gaps)):
        _refuse_gaps(data, gaps, intake.drop_missing)
        counted &= ~gaps
    if intake.counting:
        intake.counting.check(data, counted)
    weights, rule = data.weights, rule_of(data)
    if rule:
        weights = _weights_by_rule(data, rule, counted)
        counted &= weights != 0
    kept = None if np.count_nonzero(counted) == len(counted) else counted.nonzero()[0]
    x, y = (data.x.values, data.y) if kept is None else (data.x.values[kept], data.y[kept])

    def column(values: Floats | float | Rule | None) -> Floats | None:
        if isinstance(values, np.ndarray):
            return values if kept is None else values[kept]
        return np.full(len(y), values) if isinstance(values, float) else None

    noise = column(weights if data.sigma is None else data.sigma)
    trials = column(data.trials)
    saturated = saturated_misfit(intake.counting, y, trials, noise) if intake.counting else 0.0
    if trials is not None:
        y, noise = y / trials, trials if noise is None else noise * trials
    if noise is None or not len(y):
        scaled, units = unit_weights(len(y)), UNWEIGHTED
    else:
        kind: WeightKind = "weights" if data.sigma is None else "sigma"
        (scaled,), (units,) = weigh(noise[None], kind, weight_root)
    units = units._replace(
        rule=rule,
        follow_fit=follows_fit(data),
        sigma=data.sigma if isinstance(data.sigma, float) else None,
        trials=data.trials if isinstance(data.trials, float) else _common_value(trials),
        saturated=saturated,
    )
    return Usable(Block(x, y, scaled), units, kept, dropped, column(data.x_sigma))


def _common_value(values: Floats | None) -> float | None:
    if values is None or not len(values) or np.count_nonzero(values != values[0]):
        return None
    return float(values[0])


def saturated_misfit(
    counting: Counting, counts: Floats, trials: Floats | None, weights: Floats | None
) -> float:
    """−2 log L of a curve through every count."""
    chances = counting.log_saturated(counts, trials)
    return -2 * float(chances.sum() if weights is None else chances @ weights)


def rule_of(data: Dataset) -> Rule | None:
    """The formula for the weights, if they are given as one."""
    return None if isinstance(data.weights, np.ndarray) else data.weights


def follows_fit(data: Dataset) -> bool:
    """Whether the weights are a formula of `fitted`."""
    rule = rule_of(data)
    return rule is not None and rule.uses_fitted(data.x.names)


def _check_shapes(data: Dataset, intake: Intake) -> None:
    """Refuse fields that do not go together, whatever their values."""
    x, counting = data.x, intake.counting
    if len(x.values) != len(data.y):
        raise FitError(
            f"x has {len(x.values)} rows, but y has {len(data.y)}. Send one y for each row of x.",
            "/y",
            "length differs from x",
        )
    for field, value in (("range", intake.x_range), ("x_sigma", data.x_sigma)):
        if value is not None and len(x.names) > 1:
            raise FitError(
                f"{field} is for a fit to one column, and x has {listed(x.names)}. Leave it out.",
                f"/{field}",
                "needs one column",
            )
    if data.trials is not None and not (counting and counting.takes_trials):
        raise FitError(
            f"trials are for successes out of so many. Set {option('loss', 'binomial')}, or leave "
            "them out.",
            "/trials",
            "needs the binomial loss",
        ).with_remedy({"loss": "binomial"})
    for field in ("sigma", "x_sigma"):
        if counting and getattr(data, field) is not None:
            raise FitError(
                f"Under {counting.name}, the noise is that of counting. Leave out {field}, or use "
                "the l2 loss.",
                f"/{field}",
                f"not under {counting.name}",
            )
    if data.x_sigma is not None and data.sigma is None:
        raise FitError(
            "x_sigma is weighed against the standard deviations of y. Send those as sigma.",
            "/x_sigma",
            "needs sigma",
        )


def _in_range(data: Dataset, x_range: tuple[float, float] | None) -> Flags:
    """A row with no x is not known to be outside, so it is missing like any other."""
    if x_range is None:
        return np.ones(len(data.y), bool)
    x = data.x.values[:, 0]
    return ~((x < x_range[0]) | (x > x_range[1]))


def _are_complete(data: Dataset) -> Flags:
    complete, finite_x = np.isfinite(data.y), np.isfinite(data.x.values)
    if np.count_nonzero(finite_x) < finite_x.size:
        complete &= finite_x.all(axis=1)
    for role in ROLES:
        if isinstance(values := getattr(data, role.name), np.ndarray):
            complete &= np.isfinite(values)
    return complete


def _weights_by_rule(data: Dataset, rule: Rule, counted: Flags) -> Floats:
    """Until there is a fit, y stands for `fitted`. Where that fails, a row starts lightest."""
    weights = rule.at(data.x.names, data.x.values, data.y, data.y)
    if rule.uses_fitted(data.x.names):
        usable = counted & (weights > 0) & (weights < math.inf)
        return np.where(usable, weights, weights[usable].min() if usable.any() else 1.0)
    bad = counted & ~((weights >= 0) & (weights < math.inf))
    if np.count_nonzero(bad):
        row = int(bad.argmax())
        remedy = "Remove the row, or change the formula"
        if data.y[row] <= 0:
            remedy += ": fitted in place of y does not fail where one reading is 0 or less"
        field = "y" if data.y[row] <= 0 else "x"
        raise cell_error(data, field, row, 0, weight_fault(rule, weights[row]), f"{remedy}.")
    return weights


def weight_fault(rule: Rule, weight: float) -> str:
    """What a refusal says of a row to which the rule gives this weight."""
    kind = (
        "a negative weight" if weight < 0 else "an infinite weight" if weight > 0 else "no weight"
    )
    return f"gets {kind} from weights = {quoted(rule.text)}"


def check_noise(
    data: Dataset, rows: int, beside: str, within: str = "", counted: Flags | None = None
) -> None:
    """Check the roles, which stand under the key `within`, in the rows that are `counted`."""
    path = [within] if within else []
    if data.weights is not None and data.sigma is not None:
        raise FitError(
            'Send either "weights" (relative) or "sigma" (absolute standard deviations), not both.',
            pointer_to(*path, "sigma"),
            "not together with weights",
        )
    for role in ROLES:
        values = getattr(data, role.name)
        if isinstance(values, float):
            _check_single(role, values, path)
        if not isinstance(values, np.ndarray):
            continue
        if len(values) != rows:
            raise FitError(
                f"{'.'.join([*path, role.name])} has {len(values)} values, but {beside} has "
                f"{rows}. Send one for each row.",
                pointer_to(*path, role.name),
                f"length differs from {beside}",
            )
        invalid = role.is_invalid(values) if counted is None else role.is_invalid(values) & counted
        if np.count_nonzero(invalid):
            row = int(invalid.argmax())
            raise cell_error(data, role.name, row, 0, role.fault, role.remedy, within)


def _check_single(role: Role, value: float, path: list[str]) -> None:
    if not math.isfinite(value) or role.is_invalid(np.array([value]))[0]:
        fault = role.fault if math.isfinite(value) else "is not finite"
        place = [*path, role.name]
        raise FitError(f"{'.'.join(place)} {fault}. {role.remedy}", pointer_to(*place), fault)


def _refuse_gaps(data: Dataset, gaps: Flags, drop_missing: bool) -> None:
    rows = gaps.nonzero()[0]
    fields = {"x": data.x.values, "y": data.y}
    fields |= {role.name: getattr(data, role.name) for role in ROLES}
    faults = []
    for order, (field, values) in enumerate(fields.items()):
        if isinstance(values, np.ndarray):
            cells = values[rows].reshape(len(rows), -1)
            bad = np.isinf(cells) if drop_missing else ~np.isfinite(cells)
            if np.count_nonzero(bad):
                index, column = divmod(int(bad.argmax()), cells.shape[1])
                faults.append((int(rows[index]), order, field, column, cells[index, column]))
    if not faults:
        return
    row, _, field, column, value = min(faults)
    if math.isinf(value):
        raise cell_error(data, field, row, column, "is infinite", "Correct it, or remove the row.")
    fault = "is missing" if data.place else "is missing (null)"
    remedy = f"Set {option('missing', 'drop')} to skip such rows."
    error = cell_error(data, field, row, column, fault, remedy)
    error.message = "missing value"
    raise error.with_remedy({"missing": "drop"})

"""A formula on one data set."""

import functools

import numpy as np

from fitd.data.rows import Block
from fitd.fitting.results import FittedModel, Notice
from fitd.fitting.task import Outcome, Task
from fitd.formula.binding import Formula
from fitd.formula.program import evaluate
from fitd.formula.syntax import spell_name
from fitd.models.curves.named import NamedCurve
from fitd.runtime.arrays import Floats
from fitd.runtime.record import Record


@functools.lru_cache(256)
def spelt(names: tuple[str, ...]) -> list[str]:
    return [spell_name(name) for name in names]


class CurveModel(Record, frozen=True):
    """A `Model` whose params are the scaled parameters themselves."""

    names: tuple[str, ...]
    formula: Formula
    named: NamedCurve | None
    y_scale: float
    x_origin: float = 0.0
    is_linear: bool = False
    has_intercept: bool = False

    @property
    def transform(self) -> Floats:
        return np.eye(len(self.names))

    @property
    def exponents(self) -> tuple[int, ...]:
        return self.formula.exponents

    @property
    def noise(self) -> Floats:
        return np.zeros(len(self.names))

    def scaled(self, params: Floats) -> Floats:
        return params

    def moved(self, params: Floats, step: Floats) -> Floats:
        return params + step

    def shifted(self, x: Floats) -> Floats:
        return x - self.x_origin if self.x_origin else x

    def values(self, x: Floats, params: Floats) -> Floats:
        return evaluate(self.formula.program, self.shifted(x), params, False)[0]

    def residuals(self, block: Block, params: Floats) -> Floats:
        return (block.y - self.values(block.x, params)) * self.y_scale

    def design(self, block: Block, params: Floats) -> Floats:
        columns = evaluate(self.formula.program, self.shifted(block.x), params, True)
        columns[-1] = block.y / self.y_scale
        columns *= np.sqrt(block.weights) * self.y_scale
        return columns

    def equation(self, task: Task, outcome: Outcome, warnings: list[Notice]) -> str:
        columns = spelt(task.data.names)
        if self.x_origin:
            columns = [f"({columns[0]} {'+' if self.x_origin < 0 else '-'} {abs(self.x_origin)!r})"]
        return self.formula.spell(columns, outcome.values)

    def store(self, params: Floats, root: Floats | None, stored: FittedModel) -> None:
        # A named curve calls its column x, whatever the caller does.
        columns = [spell_name(column["name"]) for column in stored["columns"]]
        taken = {column["name"] for column in stored["columns"]}
        names = [name + "_" * (name in taken) for name in self.names]
        stored["formula"] = (
            self.formula.written(columns, names) if self.named else self.formula.text
        )
        stored["parameters"], stored["x_origin"] = names, self.x_origin
        stored["values"] = np.ldexp(params, self.exponents).tolist()
        stored["covariance_root"] = (
            None if root is None else np.ldexp(root.T, self.exponents).T.tolist()
        )

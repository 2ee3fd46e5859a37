"""The rows from which a joint fit with errors in x starts again, as `noise_starts` has for one."""

from collections.abc import Iterator

import numpy as np

from fitd.data.rows import STACK_ROWS, Block, join
from fitd.estimation.noise_starts import on_line
from fitd.objectives.errors_in_x import ErrorsInX
from fitd.objectives.york import best_lines
from fitd.problem.joint import JointProblem

#: A slope that the members share may belong to any of them, so the first few lend theirs.
_LENDERS = 2


def rows_on_lines(problem: JointProblem) -> Iterator[Block]:
    """As each member's own best line would shift and weigh them; as parallel lines would, with the
    slopes of some of those; and as the best line through all the rows would."""
    noise = ErrorsInX(problem.data.weights.root, problem.data.y_scale)
    rows, model = noise.observed_rows(problem.data), problem.first.model
    whole, has_intercept = rows.sample(rows.count), model.has_intercept or not model.is_linear
    parts = [problem.part(whole, k) for k in range(len(problem.members))]
    common = [line for _, line in best_lines(rows.sample(STACK_ROWS), noise.root, has_intercept)]
    if not common:
        return
    own = []
    for part in parts:
        if problem.first.control.deadline.expired():
            return
        found = best_lines(problem.as_rows(part).sample(STACK_ROWS), noise.root, has_intercept)
        own.append(found[0][1] if found else common[0])
    yield join([on_line(part, noise, line) for part, line in zip(parts, own, strict=True)])
    if problem.variables.is_shared.any():
        for slope in np.unique([line.slope for line in own[:_LENDERS]]).tolist():
            parallel = (line._replace(slope=slope) for line in own)
            yield join([on_line(p, noise, line) for p, line in zip(parts, parallel, strict=True)])
        yield on_line(whole, noise, common[0])

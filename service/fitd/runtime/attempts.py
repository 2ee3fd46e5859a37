"""Steps over many items, in which a failure is an item's result and harms no other item."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from numpy.linalg import LinAlgError

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import AbortError, FitError, InternalError, NumericalError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_LOG = logging.getLogger("fitd")


def attempt(function: Callable[..., Answer], *arguments: Any) -> Answer | FitError:
    """The answer, or why there is none."""
    try:
        return function(*arguments)
    except FitError as error:
        # A traceback would keep the arrays of every frame alive.
        return error.with_traceback(None)
    except (ArithmeticError, LinAlgError):
        return NumericalError()
    except (AbortError, MemoryError):
        raise
    except Exception:
        _LOG.exception("A fit failed unexpectedly.")
        return InternalError()


def attempt_each(
    function: Callable[[Item], Answer],
    items: Sequence[Item | FitError],
    deadline: Deadline | None = None,
) -> list[Answer | FitError]:
    """`function` of each item in turn. An item that is already an error stays one.

    Once the `deadline` has passed, no item but the first is begun.
    """
    answers: list[Answer | FitError] = []
    for item in items:
        if isinstance(item, FitError):
            answers.append(item)
        elif deadline and answers and (late := attempt(deadline.check)):
            answers.append(late)
        else:
            answers.append(attempt(function, item))
    return answers


def attempt_together(
    function: Callable[[list[Item]], Sequence[Answer | FitError]],
    items: Sequence[Item | FitError],
) -> list[Answer | FitError]:
    """The same for a `function` that takes all the items in one call.

    If that call fails, each item is tried alone, so that only the one at fault gets the error.
    """
    usable = [item for item in items if not isinstance(item, FitError)]
    found = attempt(function, usable) if usable else []
    if isinstance(found, FitError):
        if len(usable) == 1:
            found = [found]
        else:
            found = [attempt_together(function, [item])[0] for item in usable]
    if len(usable) == len(items):
        return list(found)
    answers = iter(found)
    return [item if isinstance(item, FitError) else next(answers) for item in items]


def in_groups(
    function: Callable[[Sequence[Item]], Sequence[Answer]],
    items: Sequence[Item],
    keys: Sequence[Hashable],
) -> list[Answer]:
    """A `function` of many items, called once for each group whose keys are equal. The answers
    are in the order of the items."""
    if len(set(keys)) == 1:
        return list(function(items))
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for key, item in zip(keys, items, strict=True):
        groups[key].append(item)
    answers = {key: iter(function(group)) for key, group in groups.items()}
    return [next(answers[key]) for key in keys]


def only(results: Sequence[Answer | FitError]) -> Answer:
    """The answer for a single item, whose error is raised."""
    (result,) = results
    if isinstance(result, FitError):
        raise result
    return result

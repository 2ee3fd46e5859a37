"""Parameters whose names state an order, such as `top` and `bottom`, or `kfast` and `kslow`."""

import functools
from typing import NamedTuple

import numpy as np

from fitd.formula.binding import Formula
from fitd.formula.components import components_of
from fitd.formula.structure import structure_of
from fitd.runtime.arrays import Floats, Ints

#: A power of x in a parameter's units that is nearer zero than this is none.
_LEAST_POWER = 0.25


class _Order(NamedTuple):
    smaller: int
    larger: int
    #: Rates are compared by size, since those of a decay may be written as negative.
    by_size: bool = False


def names_contradicted(formula: Formula, params: Floats) -> Ints:
    """How many of the stated orders the params break. The last axis is the parameters'."""
    count = np.zeros(params.shape[:-1], int)
    for smaller, larger, by_size in _stated_orders(formula):
        values = np.abs(params) if by_size else params
        count += values[..., smaller] > values[..., larger]
    return count


@functools.lru_cache(256)
def _stated_orders(formula: Formula) -> list[_Order]:
    levels = [*_pairs(formula.names, "bottom", "top"), *_pairs(formula.names, "min", "max")]
    orders = [_Order(low, high) for low, high in levels]
    speeds = _pairs(formula.names, "slow", "fast")
    rates = [(slow, fast) for slow, fast in speeds if not formula.linear[[slow, fast]].any()]
    # Where only the amplitudes are named, the rates of their terms must follow them.
    rate_of = {k: own.shaping[0] for own in components_of(formula) for k in own.amplitudes}
    rates = rates or [(rate_of[a], rate_of[b]) for a, b in speeds if {a, b} <= rate_of.keys()]
    for slow, fast in rates:
        power_of_x = structure_of(formula).dimensions[fast, :-2].sum()
        if power_of_x > _LEAST_POWER:  # They are times.
            orders.append(_Order(fast, slow, by_size=True))
        else:  # They are rates; or, with no units, their logarithms.
            orders.append(_Order(slow, fast, by_size=power_of_x < -_LEAST_POWER))
    return orders


def _pairs(names: tuple[str, ...], first: str, second: str) -> list[tuple[int, int]]:
    """Parameters whose names hold these words and are otherwise alike, or the only two that do."""

    def holding(word: str) -> dict[str, int]:
        lowered = enumerate(name.casefold() for name in names)
        return {name.replace(word, "", 1): k for k, name in lowered if word in name}

    firsts, seconds = holding(first), holding(second)
    if len(firsts) == len(seconds) == 1:
        return list(zip(firsts.values(), seconds.values(), strict=True))
    return [(k, seconds[rest]) for rest, k in firsts.items() if rest in seconds]

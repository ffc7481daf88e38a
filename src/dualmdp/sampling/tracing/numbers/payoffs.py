"""Replaces the stand-ins in a step's reward and side costs by their means in the box."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dualmdp.sampling.tracing.numbers import escapes
from dualmdp.sampling.tracing.numbers.arrays import StandInArray
from dualmdp.sampling.tracing.numbers.escapes import Escape
from dualmdp.sampling.tracing.numbers.forms import bounds
from dualmdp.sampling.tracing.numbers.means import mean, mean_of_draw
from dualmdp.sampling.tracing.numbers.scalar import STAND_INS, form_of, is_live, plain
from dualmdp.sampling.tracing.path import Draw, Path


@dataclass(frozen=True)
class Payoffs:
    """The side cost that is the duration, and any discount by duration."""

    duration: str | None = None
    discount: float | None = None


def settle(answer: Any, path: Path, payoffs: Payoffs) -> tuple[Any, float]:
    """The answer with means for its stand-ins, and the mean of discount**duration.

    The latter is NaN unless the duration is a stand-in and there is a discount by duration.
    """
    next_state, reward, *rest = answer
    factor = math.nan
    if rest:
        rest[0] = plain(_scalar(rest[0]), escapes.NOT_A_FLAG)
    if len(rest) == 2 and isinstance(rest[1], Mapping):
        costs = {name: _scalar(cost) for name, cost in rest[1].items()}
        duration: Any = costs.get(payoffs.duration)
        if type(duration) in STAND_INS:
            # This may narrow the box, so it comes before any mean.
            if _can_be_negative(duration):
                plain(duration, escapes.NEGATIVE_DURATION)
            elif payoffs.discount is not None:
                factor = _mean(payoffs.discount**duration, path)
        rest[1] = {name: _mean(cost, path) for name, cost in costs.items()}
    return (next_state, _mean(_scalar(reward), path), *rest), factor


def restore(answer: Any, path: Path) -> Any:
    """The answer with stand-ins again for the placeholders that ``float()`` gave as it returned."""
    converted = {id(placeholder): x for placeholder, x in path.converted if is_live(x._draw)}
    items = list(answer) if converted else []
    if len(items) > 1:
        items[1] = converted.pop(id(items[1]), items[1])
    if len(items) == 4 and type(items[3]) is dict:
        items[3] = {name: converted.pop(id(cost), cost) for name, cost in items[3].items()}
    for x in converted.values():
        plain(x, escapes.HASHED)
    path.converted.clear()
    return tuple(items) or answer


def _can_be_negative(duration: Any) -> bool:
    return is_live(duration._draw) and bounds(form_of(duration))[0] < 0 and bool(duration < 0)


def _scalar(x: Any) -> Any:
    """The number in an array without axes. Any other array is no valid answer."""
    if type(x) is not StandInArray:
        return x
    return x.__array__() if x.ndim else x[()]


def _mean(x: Any, path: Path) -> Any:
    if type(x) not in STAND_INS:
        return x
    draw = x._draw
    if draw.path is not path or not is_live(draw):
        path.escape(*escapes.KEPT)
        return plain(x, escapes.KEPT)
    try:
        if x._form is None and type(draw) is Draw and math.isfinite(middle := mean_of_draw(draw)):
            return x._shift + x._scale * middle
        return mean(form_of(x))
    except Escape as escaped:
        return plain(x, escaped.cause)

"""A stand-in for the float ``shift + scale * X``, where X is a continuous draw."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualmdp.sampling.tracing.path import Draw, Path

_NUMBERS = frozenset({int, float, bool, np.float64, np.int64, np.bool_})
_ADVICE = "compare it, round it, or add it to the reward"


@dataclass(frozen=True)
class Payoffs:
    """The side costs that must be known, the duration among them, and any discount by duration."""

    limited: tuple[str, ...] = ()
    duration: str | None = None
    discount: float | None = None


class StandIn:
    __slots__ = ("_draw", "_scale", "_shift")

    def __init__(self, draw: Draw, shift: float, scale: float) -> None:
        self._draw = draw
        self._shift = shift
        self._scale = scale

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        x = self._draw.escape("the exact value of a continuous draw was used", _ADVICE)
        return self._shift + self._scale * x

    def __lt__(self, other: Any) -> Any:
        if type(other) not in _NUMBERS or other != other:
            return float(self) < other
        return self._draw.below((float(other) - self._shift) / self._scale) == (self._scale > 0)

    def __gt__(self, other: Any) -> Any:
        if type(other) not in _NUMBERS or other != other:
            return float(self) > other
        return self._draw.below((float(other) - self._shift) / self._scale) != (self._scale > 0)

    __le__, __ge__ = __lt__, __gt__

    def __add__(self, other: Any) -> Any:
        if type(other) not in _NUMBERS or not math.isfinite(other):
            return float(self) + other
        return StandIn(self._draw, self._shift + float(other), self._scale)

    def __mul__(self, other: Any) -> Any:
        if type(other) not in _NUMBERS or not math.isfinite(other):
            return float(self) * other
        scale = self._scale * float(other)
        return StandIn(self._draw, self._shift * float(other), scale) if scale else 0.0

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -1 * other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __floor__(self) -> int:
        draw, shift, scale = self._draw, self._shift, self._scale
        whole = math.floor(shift + scale * draw.point())
        draw.keep(*sorted(((whole - shift) / scale, (whole + 1 - shift) / scale)))
        return whole

    def __ceil__(self) -> int:
        return self.__floor__() + 1

    def __int__(self) -> int:
        return self.__ceil__() if self < 0 else self.__floor__()

    def __round__(self, digits: int | None = None) -> Any:
        return math.floor(self + 0.5) if digits is None else round(float(self), digits)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return float, (float(self),)

    def __getattr__(self, name: str) -> Any:
        getattr(0.0, name)
        return getattr(float(self), name)


def _escaping(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: function(other, float(self))
    return lambda self, *others: function(float(self), *others)


for _name in ("eq", "ne", "pow", "mod", "floordiv", "abs"):
    setattr(StandIn, f"__{_name}__", _escaping(getattr(operator, _name)))
for _name in ("pow", "mod", "floordiv", "truediv"):
    setattr(StandIn, f"__r{_name}__", _escaping(getattr(operator, _name), reflected=True))
for _function in (hash, bool, repr, format):
    setattr(StandIn, f"__{_function.__name__}__", _escaping(_function))

stand_in = StandIn


def array_of(numbers: list[Any], shape: tuple[int, ...]) -> Any:
    """What stands in for an array of floats. Some of the numbers may be plain."""
    return np.fromiter(numbers, object, len(numbers)).reshape(shape)


def settle(answer: Any, path: Path, payoffs: Payoffs) -> tuple[Any, float]:
    """The answer with means for its stand-ins, and the mean of discount**duration.

    The latter is NaN unless the duration is a stand-in and there is a discount by duration.
    """
    factor = math.nan
    if not isinstance(answer, (tuple, list)) or len(answer) < 2:
        return answer, factor
    items = [answer[0], _mean(answer[1]), *answer[2:]]
    if len(items) == 4 and isinstance(items[3], Mapping):
        duration, discount = items[3].get(payoffs.duration), payoffs.discount
        if discount is not None and type(duration) is StandIn:
            shift, scale = duration._shift, duration._scale
            factor = duration._draw.expect(lambda x: discount ** (shift + scale * x))
        items[3] = {name: _mean(cost) for name, cost in items[3].items()}
    return tuple(items), factor


def _mean(number: Any) -> Any:
    if type(number) is not StandIn:
        return number
    return number._shift + number._scale * number._draw.mean()

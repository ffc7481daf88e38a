"""The monotone functions that a continuous draw may pass through."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import inf

from scipy.special import cython_special as special


@dataclass(frozen=True, eq=False, slots=True)
class Curve:
    """A strictly monotone function on (start, inf), whose values fill (lowest, highest)."""

    function: Callable[[float], float]
    inverse: Callable[[float], float]
    start: float = -inf
    lowest: float = -inf
    highest: float = inf
    increasing: bool = True

    def at(self, x: float) -> float:
        """The function's value, or its limit where it has none."""
        if self is SQUARE:
            return x * x
        if x <= self.start:
            return self.lowest if self.increasing else self.highest
        try:
            return self.function(x)
        except OverflowError:
            return inf

    def back(self, y: float) -> float:
        """The same for the inverse."""
        if not self.lowest < y < self.highest:
            return self.start if (y <= self.lowest) == self.increasing else inf
        try:
            return self.inverse(y)
        except OverflowError:
            return inf


EXP = Curve(math.exp, math.log, lowest=0.0)
LOG = Curve(math.log, math.exp, start=0.0)
SQUARE = Curve(lambda x: x * x, math.sqrt, start=0.0, lowest=0.0)
"""The one curve whose argument may be below `start`, so that a squared cost needs no cut."""

BY_NAME = {
    "exp": EXP,
    "log": LOG,
    "expm1": Curve(math.expm1, math.log1p, lowest=-1.0),
    "log1p": Curve(math.log1p, math.expm1, start=-1.0),
    "log2": Curve(math.log2, math.exp2, start=0.0),
    "log10": Curve(math.log10, lambda y: math.pow(10, y), start=0.0),
    "cbrt": Curve(math.cbrt, lambda y: y * y * y),
    "tanh": Curve(math.tanh, math.atanh, lowest=-1.0, highest=1.0),
    "arctan": Curve(math.atan, math.tan, lowest=-math.pi / 2, highest=math.pi / 2),
    "expit": Curve(special.expit, special.logit, lowest=0.0, highest=1.0),
    "ndtr": Curve(special.ndtr, special.ndtri, lowest=0.0, highest=1.0),
}
"""By the name of the ufunc of NumPy or SciPy."""


@lru_cache(1 << 8)
def power(exponent: float) -> Curve:
    return Curve(
        lambda x: math.pow(x, exponent),
        lambda y: math.pow(y, 1 / exponent),
        start=0.0,
        lowest=0.0,
        increasing=exponent > 0,
    )

"""A number that the state leaves out, in a form that notices each use of it.

Arithmetic and comparisons give another such number, so a count of the steps can grow and set
`truncated` freely. It can bear on an outcome only once it is *used*: in an ``if``, as an index, or
as a plain number. Play collects the lines that do so, and a run allows no others.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Line = tuple[str, int]
"""A function's name, and the number of a line within it."""

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_UNARY = (operator.neg, operator.pos, operator.abs, operator.invert, round, math.floor, math.ceil)


class LeftOut:
    """`lines` is a set while they are collected. Once it is a tuple, a use on any other line
    raises `AttributeError`, as if the attribute `name` were missing."""

    __slots__ = ("lines", "name", "value")
    __array_priority__ = 1000  # NumPy's numbers then leave an operator to this class.

    def __init__(self, value: Any, name: str, lines: set[Line] | tuple[Line, ...]) -> None:
        self.value, self.name, self.lines = value, name, lines

    def use(self, depth: int = 1) -> Any:
        frame = sys._getframe(depth)
        line = frame.f_code.co_name, frame.f_lineno - frame.f_code.co_firstlineno
        if isinstance(self.lines, set):
            self.lines.add(line)
        elif line not in self.lines:
            raise self.missed()
        return self.value

    def missed(self) -> AttributeError:
        return AttributeError(f"{self.name!r} is not in the state", name=self.name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.use(2), dtype)

    def __repr__(self) -> str:
        return str(self.value)

    def __format__(self, specification: str) -> str:
        return format(self.value, specification)


def _derived(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: LeftOut, *others: Any) -> LeftOut:
        if others and type(others[0]) is LeftOut:
            # The result answers for one attribute only, so the other counts as used.
            other = others[0]
            others = (other.value if other.lines is self.lines else other.use(2),)
        operands = (*others, self.value) if is_reflected else (self.value, *others)
        return LeftOut(function(*operands), self.name, self.lines)

    return method


def _used(function: Callable[[Any], Any]) -> Callable[[LeftOut], Any]:
    return lambda self: function(self.use(2))


def _add_operators() -> None:
    for name in (*_BINARY, *_COMPARISONS):
        setattr(LeftOut, f"__{name}__", _derived(getattr(operator, f"__{name}__")))
    for name in _BINARY:
        setattr(LeftOut, f"__r{name}__", _derived(getattr(operator, f"__{name}__"), True))
    for unary in _UNARY:
        setattr(LeftOut, f"__{unary.__name__}__", _derived(unary))
    for conversion in (bool, int, float, hash, operator.index):
        setattr(LeftOut, f"__{conversion.__name__}__", _used(conversion))


_add_operators()

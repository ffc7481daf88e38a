"""What a step is handed in place of a float that depends on continuous draws.

It is no subclass of float, whose value compiled code could read unseen. Every operation either has
the same result in the whole box, or gives another stand-in, or *escapes*: the call is no longer
traced, and goes on with plain numbers.
"""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from dualmdp.sampling.tracing.continuous import UNIFORM
from dualmdp.sampling.tracing.numbers import callers, cuts, escapes, operations
from dualmdp.sampling.tracing.numbers.cuts import is_spread
from dualmdp.sampling.tracing.numbers.escapes import Cause, Escape
from dualmdp.sampling.tracing.numbers.forms import (
    LARGEST,
    MOST_CANCELLED,
    Form,
    value,
)
from dualmdp.sampling.tracing.obstacles import Obstacle
from dualmdp.sampling.tracing.path import GOLDEN, Draw

_Function = Callable[..., Any]

_PYTHON_NUMBERS = frozenset({float, int, bool})
_NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?d" + np.typecodes["AllInteger"])
NUMBERS = _PYTHON_NUMBERS | _NUMPY_NUMBERS
_COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide"})
_SMALLEST = 1 / LARGEST
_SHARES = [k * GOLDEN % 1 for k in range(1, 41)]
"""Where draws have cancelled, the step's own arithmetic is repeated at these quantiles."""
_FALSE, _TRUE = np.False_, np.True_
_TRACING = str(__package__).rpartition(".")[0]
_DRAWING = frozenset({f"{_TRACING}.generator", f"{_TRACING}.samples"})
_OWN_PACKAGES = frozenset({__package__, _TRACING})
_new = object.__new__


class StandIn:
    """Stands in for a Python float.

    Attributes
    ----------
    _form, _draw, _shift, _scale
        The formula, and one of its draws. Most are ``_shift + _scale * _draw`` with a law that
        `is_spread`. Those have None for `_form`, and short cuts for the commonest operations.
    _made : tuple or None
        The function and the operands that it came from, unless it came from the generator.
    """

    __slots__ = ("_draw", "_form", "_made", "_scale", "_shift")
    _draw: Draw
    _form: Form | None
    _made: tuple[Any, ...] | None
    _scale: float
    _shift: float
    _kind: type = float

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __float__(self) -> float:
        if is_live(self._draw) and callers.returns_float(sys._getframe(1)):
            placeholder = float("nan")  # A new object, by which `restore` finds the stand-in again.
            self._draw.path.converted.append((placeholder, self))
            return placeholder
        return float(plain(self, cause_in(sys._getframe(1), escapes.CONVERTED)))

    def __hash__(self) -> int:
        return hash(plain(self, cause_in(sys._getframe(1), escapes.HASHED)))

    def __repr__(self) -> str:
        return repr(plain(self, escapes.PRINTED))

    def __str__(self) -> str:
        return str(plain(self, escapes.PRINTED))

    def __format__(self, specification: str) -> str:
        return format(plain(self, escapes.PRINTED), specification)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self._kind, (float(plain(self, escapes.COPIED)),)

    def __copy__(self) -> "StandIn":
        return self

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __neg__(self) -> Any:
        return self * -1.0

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __floor__(self) -> int:
        return _whole(self, "floor", math.floor, 0.0)

    def __ceil__(self) -> int:
        return _whole(self, "ceil", math.ceil, 1.0)

    def __int__(self) -> int:
        is_positive = self._form is None and self._shift >= 0 <= self._draw.law.lowest
        if is_positive and self._scale > 0:
            return _whole(self, "trunc", int, 0.0)
        return _whole(self, "trunc", int, 1.0 if self < 0 else 0.0)

    __trunc__ = __int__

    def __round__(self, digits: Any = None) -> Any:
        if digits is None:
            return _whole(self, "rint", round, 0.5)
        digits = operator.index(digits)
        return apply("round", lambda x, _: round(x, digits), self, digits)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # NumPy is to ask `__array__`, and not read any memory.
            raise AttributeError(name)
        example = getattr(self._kind(0), name)
        if name in ("real", "imag", "dtype", "ndim", "shape", "size"):
            return self if name == "real" else example
        return getattr(plain(self, escapes.unknown_function(name)), name)

    __lt__: _Function
    __mul__: _Function


class NumpyStandIn(StandIn):
    """Stands in for a np.float64, whose comparisons give np.bool_, which add up differently."""

    __slots__ = ()
    _kind = np.float64


STAND_INS = frozenset({StandIn, NumpyStandIn})


def stand_in(draw: Draw, shift: float, scale: float) -> StandIn:
    """For ``shift + scale * draw``, as it comes from the generator."""
    new = _new(StandIn)
    new._draw = draw
    new._shift = shift
    new._scale = scale
    new._made = new._form = draw.origin = None
    if shift or scale != 1 or draw.law is not UNIFORM:  # rng.random() is too common to be slowed.
        frame = sys._getframe(3)
        while frame.f_globals.get("__package__") in _OWN_PACKAGES and frame.f_back:
            frame = frame.f_back
        draw.origin = frame.f_code, frame.f_lasti
    else:
        return new
    if not (is_spread(draw.law) and abs(shift) + _SMALLEST < MOST_CANCELLED * abs(scale)):
        new._form = Form(shift, ((draw, scale),))
    return new


def is_live(draw: Draw) -> bool:
    """Whether the call that made it is still being traced."""
    return draw.sides is draw.path.sides and not draw.path.ended


def form_of(x: StandIn) -> Form:
    return x._form or Form(x._shift, ((x._draw, x._scale),))


def as_kind(x: Any, numpy: bool) -> Any:
    """A number or a stand-in as a np.float64, or as a Python float."""
    if type(x) not in STAND_INS:
        return np.float64(x) if numpy else float(x)
    kind = NumpyStandIn if numpy else StandIn
    if type(x) is kind:
        return x
    new = _new(kind)
    new._draw, new._form, new._made = x._draw, x._form, x._made
    new._shift, new._scale = x._shift, x._scale
    return new


def escape(draw: Draw, cause: Cause) -> None:
    """Once the step has returned, the line at fault is taken to be that of the draw."""
    if draw.path.ended:
        return
    obstacle = Obstacle.here(*(cause if is_live(draw) else escapes.KEPT))
    if draw.origin and not obstacle.file:
        code, offset = draw.origin
        line = next(line for start, end, line in code.co_lines() if start <= offset < end)
        obstacle = replace(obstacle, file=code.co_filename, line=line or code.co_firstlineno)
    draw.path.stop(obstacle)


def cause_in(frame: FrameType, cause: Cause) -> Cause:
    """Why this frame needs a plain number: the given cause, unless it is one of the generator's."""
    return escapes.PARAMETER if frame.f_globals.get("__name__") in _DRAWING else cause


def plain(x: Any, cause: Cause) -> Any:
    """Stop tracing, and give the number that a stand-in is from now on."""
    if type(x) not in STAND_INS:
        return x
    escape(x._draw, cause)
    return x._kind(value(form_of(x), lambda draw: draw.escape(*cause)))


def apply(name: str, function: _Function, *operands: Any, numpy: bool = False) -> Any:
    """The operation that NumPy calls `name`, which `function` does for plain numbers."""
    cause = escapes.KEPT
    try:
        for x in operands:
            if type(x) in STAND_INS:
                if not is_live(x._draw):
                    raise Escape(cause)
            elif type(x) not in NUMBERS and not isinstance(x, int):
                raise Escape(escapes.unknown_operand(type(x).__name__))
            numpy = numpy or type(x) is NumpyStandIn or type(x) in _NUMPY_NUMBERS
        result = _exactly(name, function, operands, numpy)
        if all(is_live(x._draw) for x in operands if type(x) in STAND_INS):
            return result
    except Escape as escaped:
        cause = escaped.cause
    except (OverflowError, RecursionError):
        cause = escapes.ROUNDING
    return function(*[plain(x, cause) for x in operands])


def _exactly(name: str, function: _Function, operands: tuple[Any, ...], numpy: bool) -> Any:
    if name in _COMPARISONS:
        holds = _compare(function, *operands)
        return np.bool_(holds) if numpy else bool(holds)
    numbers = [form_of(x) if type(x) in STAND_INS else float(x) for x in operands]
    is_special = any(type(x) is float and not math.isfinite(x) for x in numbers)
    if is_special or (name in ("divide", "floor_divide", "remainder") and numbers[1] == 0):
        if name not in _ARITHMETIC:
            raise Escape(escapes.unknown_function(f"{name} with 0, inf or NaN"))
        signs = [x._kind(-1 if x < 0 else 1) if type(x) in STAND_INS else x for x in operands]
        return function(*signs)
    if name not in operations.BY_NAME:
        raise Escape(escapes.unknown_function(name))
    result = operations.BY_NAME[name](*numbers)
    if type(result) is bool:
        return np.bool_(result)
    if type(result) is not Form:
        return as_kind(result, numpy)
    new = _new(NumpyStandIn if numpy else StandIn)
    new._draw = next(x._draw for x in operands if type(x) in STAND_INS)
    new._form, new._made = result, (function, *operands)
    new._shift, new._scale = result.shift, 0.0
    if len(result.terms) == 1:
        ((draw, scale),) = result.terms
        if type(draw) is Draw and is_spread(draw.law) and result.size < MOST_CANCELLED * abs(scale):
            new._draw, new._scale, new._form = draw, scale, None
    return new if result.terms else _cancelled(new, operands)


def _compare(function: _Function, x: Any, y: Any) -> Any:
    if type(x) in STAND_INS and type(y) in STAND_INS:
        x, y = x - y, 0.0
    for sign, (first, second) in (1.0, (x, y)), (-1.0, (y, x)):
        if type(first) in STAND_INS:
            level = float(second)
            if math.isnan(level):
                return function(0.0, level)
            if function(0.0, 1.0) == function(1.0, 0.0) and cuts.never_at(form_of(first), level):
                return function(0.0, 1.0)
            return function(-sign if cuts.below(form_of(first), level) else sign, 0.0)
    return function(x, y)


def _cancelled(x: StandIn, operands: tuple[Any, ...]) -> Any:
    """A formula whose draws have cancelled is a plain number only if it is one in floats too.

    ``x - min(x, 5)`` is, but ``(x + 0.1) - x`` is not: it stays a stand-in for a rounding error.
    """
    forms = [form_of(y) for y in operands if type(y) in STAND_INS]
    is_twice = len(forms) == 2 and forms[0] == forms[1] and operands[0]._made is operands[1]._made
    if is_twice and forms[0].terms:
        return x._kind(0)
    results = set()
    for share in _SHARES:
        results.add(_repeat(x, share, {}))
        if len(results) > 1:
            sizes = [form.size + abs(value(form, Draw.point)) for form in forms]
            x._form = Form(x._shift, (), len(_SHARES) * max(abs(x._shift), *sizes))
            return x
    return x._kind(results.pop())


def _repeat(x: Any, share: float, known: dict[int, Any]) -> Any:
    """The step's own arithmetic, on floats."""
    if type(x) not in STAND_INS:
        return x
    if id(x) not in known:
        if x._made:
            function, *operands = x._made
            known[id(x)] = function(*[_repeat(operand, share, known) for operand in operands])
        else:
            known[id(x)] = value(form_of(x), lambda draw: draw.law.point(*draw.interval, share))
    return known[id(x)]


def _whole(x: StandIn, name: str, function: _Function, offset: float) -> int:
    """``floor(x + offset)``, which is `function` of x except on the edges of its cells."""
    draw = x._draw
    path = draw.path
    if x._form is None and type(draw) is Draw and draw.sides is path.sides and not path.ended:
        shift, scale = x._shift + offset, x._scale
        if -MOST_CANCELLED < scale < MOST_CANCELLED:
            whole = math.floor(shift + scale * draw.point())
            low, high = (whole - shift) / scale, (whole + 1 - shift) / scale
            if scale > 0:
                draw.keep(low, high)
            else:
                draw.keep(high, low)
            if not path.ended:
                return whole
    return int(apply(name, function, x))


def _operator(name: str, function: _Function, reflected: bool = False) -> _Function:
    def method(self: StandIn, other: Any) -> Any:
        if other is None or isinstance(other, (np.ndarray, str)):
            return NotImplemented
        return apply(name, function, *((other, self) if reflected else (self, other)))

    return method


def _inequality(name: str, function: _Function) -> _Function:
    """With a short cut for a multiple of one draw against a number."""
    general, is_less = _operator(name, function), function(0, 1)

    def method(self: StandIn, other: Any) -> Any:
        draw, kind = self._draw, type(other)
        path = draw.path
        if kind in NUMBERS and self._form is None and type(draw) is Draw:
            level = other if kind is float else _float(other)
            if level == level and draw.sides is path.sides and not path.ended:
                scale = self._scale
                holds = draw.below((level - self._shift) / scale) == (is_less == (scale > 0))
                if kind in _PYTHON_NUMBERS and type(self) is StandIn:
                    return holds
                return _TRUE if holds else _FALSE
        return general(self, other)

    return method


def _linear(name: str, function: _Function, reflected: bool = False) -> _Function:
    """With a short cut for adding a number to a multiple of one draw, or multiplying it by one."""
    general = _operator(name, function, reflected)
    is_sum = name in ("add", "subtract")
    sign = -1.0 if name == "subtract" and reflected else 1.0

    def method(self: StandIn, other: Any) -> Any:
        draw, kind = self._draw, type(other)
        path = draw.path
        if kind in NUMBERS and self._form is None and draw.sides is path.sides and not path.ended:
            number = other if kind is float else _float(other)
            if number or is_sum:
                shift = (
                    function(number, self._shift) if reflected else function(self._shift, number)
                )
                scale = sign * self._scale if is_sum else function(self._scale, number)
                if abs(shift) + _SMALLEST < MOST_CANCELLED * abs(scale) < LARGEST:
                    new = _new(type(self) if kind in _PYTHON_NUMBERS else NumpyStandIn)
                    new._draw = draw
                    new._shift = shift
                    new._scale = scale
                    new._form = None
                    new._made = (function, other, self) if reflected else (function, self, other)
                    return new
        return general(self, other)

    return method


def _float(number: Any) -> float:
    """NaN, which no short cut takes, for an integer that is too large."""
    try:
        return float(number)
    except OverflowError:
        return math.nan


def _add_operators() -> None:
    for short, name, make in (
        ("lt", "less", _inequality),
        ("le", "less_equal", _inequality),
        ("gt", "greater", _inequality),
        ("ge", "greater_equal", _inequality),
        ("eq", "equal", _operator),
        ("ne", "not_equal", _operator),
    ):
        setattr(StandIn, f"__{short}__", make(name, getattr(operator, short)))
    for short, name, forward, backward in (
        ("add", "add", _linear, _linear),
        ("sub", "subtract", _linear, _linear),
        ("mul", "multiply", _linear, _linear),
        ("truediv", "divide", _linear, _operator),
        ("floordiv", "floor_divide", _operator, _operator),
        ("mod", "remainder", _operator, _operator),
        ("pow", "power", _operator, _operator),
    ):
        setattr(StandIn, f"__{short}__", forward(name, getattr(operator, short)))
        setattr(StandIn, f"__r{short}__", backward(name, getattr(operator, short), True))


_add_operators()

"""Stand-ins in NumPy: its functions on them, and what stands in for an array of floats."""

import operator
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dualmdp.sampling.tracing.numbers import callers, escapes
from dualmdp.sampling.tracing.numbers.escapes import Cause, Escape
from dualmdp.sampling.tracing.numbers.scalar import (
    NUMBERS,
    STAND_INS,
    NumpyStandIn,
    StandIn,
    apply,
    as_kind,
    cause_in,
    escape,
    is_live,
    plain,
)
from dualmdp.sampling.tracing.path import Draw

_Function = Callable[..., Any]


class StandInArray(NDArrayOperatorsMixin):
    """Its `_items` are stand-ins and floats in an array of objects, and floats after an escape."""

    __slots__ = ("_draw", "_items")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, items: Any, draw: Draw) -> None:
        self._items = items
        self._draw = draw

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __array_ufunc__(self, ufunc: Any, method: Any, *operands: Any, **keywords: Any) -> Any:
        is_inequality = ufunc.__name__ in _INEQUALITIES and method == "__call__" and not keywords
        if is_inequality and type(self) is StandInArray and type(operands[1]) is float:
            return ufunc(self._items, operands[1])  # A short cut for ``rng.random(4) < p``.
        exact = partial(_ufunc, ufunc) if method == "__call__" else None
        return _attempt(exact, getattr(ufunc, method), operands, keywords, ufunc.__name__)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        name = function.__name__
        return _attempt(_FUNCTIONS.get(function), function, arguments, keywords, name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(_plain(self, escapes.PUT_IN_ARRAY), dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, x: Any) -> bool:
        return bool(np.any(self == x))

    def __getitem__(self, index: Any) -> Any:
        return _wrap(self._items[index], self._draw)

    def __setitem__(self, index: Any, x: Any) -> None:
        def assign(array: Any, x: Any) -> None:
            items = _floats(_objects(x))
            array._items[index] = items if items.ndim or not _is_cell(array, index) else items[()]

        _attempt(assign, lambda array, x: array.__setitem__(index, x), (self, x), {}, "assignment")

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self[()] if not self._items.ndim else _plain(self, escapes.CONVERTED))

    def __float__(self) -> float:
        return float(_plain(self, escapes.CONVERTED))

    def __repr__(self) -> str:
        return repr(_plain(self, escapes.PRINTED))

    def __str__(self) -> str:
        return str(_plain(self, escapes.PRINTED))

    def __format__(self, specification: str) -> str:
        return format(_plain(self, escapes.PRINTED), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self, escapes.COPIED).__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return StandInArray(self._items.copy(), self._draw)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        example = getattr(np.empty(self._items.shape), name)
        if name in ("dtype", "ndim", "shape", "size"):
            return example
        if name == "T":
            return np.transpose(self)
        if name in _METHODS:
            return partial(_method, self, name)
        return getattr(_plain(self, escapes.unknown_function(name)), name)


_OURS = STAND_INS | {StandInArray}


def array_of(numbers: list[Any], shape: tuple[int, ...]) -> Any:
    """What stands in for an array of floats. Some of the numbers may be plain."""
    draws = [x._draw for x in numbers if type(x) in STAND_INS]
    if not draws:
        return np.array(numbers).reshape(shape)
    return StandInArray(np.fromiter(numbers, object, len(numbers)).reshape(shape), draws[0])


def _is_cell(array: StandInArray, index: Any) -> bool:
    return type(array._items[index]) is not np.ndarray


def _wrap(items: Any, draw: Draw) -> Any:
    """What NumPy made of an array of objects, as what it would have made of floats."""
    return StandInArray(items, draw) if type(items) is np.ndarray else as_kind(items, True)


def _floats(items: Any) -> Any:
    """An array of objects, with floats for any integers."""
    floats = (x if type(x) in STAND_INS else float(x) for x in items.flat)
    return np.fromiter(floats, object, items.size).reshape(items.shape)


def _objects(x: Any) -> Any:
    if type(x) is StandInArray:
        return x._items
    if type(x) in STAND_INS:
        return np.fromiter([x], object, 1).reshape(())
    if type(x) in (list, tuple) and _draws(x):
        return np.stack([_objects(item) for item in x])
    if type(x) not in NUMBERS and type(x) not in (np.ndarray, list, tuple, range):
        raise Escape(escapes.unknown_operand(type(x).__name__))
    array = np.asarray(x)
    if array.dtype.type not in NUMBERS:
        raise Escape(escapes.unknown_operand(array.dtype))
    return array.astype(float).astype(object)


def _draws(x: Any) -> list[Draw]:
    """A draw for each stand-in among nested arguments."""
    if type(x) in (list, tuple):
        return [draw for item in x for draw in _draws(item)]
    return [x._draw] if type(x) in _OURS else []


def _plain(x: Any, cause: Cause) -> Any:
    """Stop tracing, and give nested arguments without their stand-ins."""
    if type(x) in (list, tuple):
        return type(x)(_plain(item, cause) for item in x)
    if type(x) is not StandInArray:
        return plain(x, cause)
    escape(x._draw, cause)
    if x._items.dtype == object:
        numbers = [plain(item, cause) for item in x._items.flat]
        x._items = np.array(numbers, float).reshape(x._items.shape)
    return x._items


def _attempt(
    exact: _Function | None, function: _Function, arguments: Any, keywords: Any, name: str
) -> Any:
    """Call `exact`, or if that cannot be done, escape and call `function` with plain numbers."""
    draws = _draws([arguments, list(keywords.values())])
    cause = escapes.unknown_function(name)
    if exact and all(map(is_live, draws)):
        try:
            return exact(*arguments, **keywords)
        except Escape as escaped:
            cause = escaped.cause
        except (TypeError, ValueError):
            pass  # It has arguments that `exact` lacks, or NumPy will raise its own error.
    if not draws:  # They are in some other container, on which NumPy would call back for ever.
        raise TypeError(f"{name} cannot be traced with these arguments")
    for draw in draws:
        escape(draw, cause)
    keywords = {key: _plain(x, cause) for key, x in keywords.items()}
    return function(*_plain(arguments, cause), **keywords)


def _each(function: _Function, *operands: Any) -> Any:
    """A function of numbers for each cell, as a ufunc would do it."""
    if all(type(x) in STAND_INS or type(x) in NUMBERS for x in operands):
        return function(*operands)
    cells = np.broadcast(*map(_objects, operands))
    if not cells.size:
        raise Escape(escapes.unknown_function("an empty array"))
    results = [function(*cell) for cell in cells]
    return array_of(results, cells.shape) if cells.shape else results[0]


_INEQUALITIES = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_SELECTIONS = {"minimum": operator.lt, "maximum": operator.gt}
_SUMS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def _on_numbers(ufunc: np.ufunc, *numbers: Any) -> Any:
    """Python's operators are used where they mean the same, as they have short cuts."""
    name = ufunc.__name__
    if STAND_INS.isdisjoint(map(type, numbers)):
        return ufunc(*map(np.float64, numbers))
    numbers = tuple(x if type(x) in STAND_INS else float(x) for x in numbers)
    if name in _INEQUALITIES:
        return np.bool_(_INEQUALITIES[name](*numbers))
    if name in _SUMS:
        return as_kind(_SUMS[name](*numbers), True)
    if name in _SELECTIONS:
        x, y = numbers
        return as_kind(x if _is_nan(x) or _SELECTIONS[name](x, y) else y, True)
    return apply(name, ufunc, *numbers, numpy=True)


def _is_nan(x: Any) -> bool:
    return type(x) not in STAND_INS and bool(x != x)


def _ufunc(ufunc: np.ufunc, *operands: Any, out: Any = None) -> Any:
    if ufunc is np.matmul:
        result = _on_objects(np.matmul, 2, *operands)
    elif ufunc is np.divmod and out is None:
        return np.floor_divide(*operands), np.remainder(*operands)
    elif ufunc.nout > 1 or ufunc.signature:
        raise Escape(escapes.unknown_function(ufunc.__name__))
    else:
        result = _each(partial(_on_numbers, ufunc), *operands)
    if out is None:
        return result
    if type(out[0]) is StandInArray:
        out[0][...] = result
    elif type(result) in _OURS:
        raise Escape(escapes.PUT_IN_ARRAY)
    else:
        np.copyto(out[0], result)
    return out[0]


def _on_objects(function: _Function, count: int, *arguments: Any, **keywords: Any) -> Any:
    """For a function that does with objects what it does with floats, given `count` arrays."""
    arrays, rest = [_objects(x) for x in arguments[:count]], arguments[count:]
    if len(rest) > 1 or not keywords.keys() <= {"axis", "keepdims"} or _draws(rest):
        raise Escape(escapes.unknown_function(function.__name__))
    if any(not array.size or any(map(_is_nan, array.flat)) for array in arrays):
        raise Escape(escapes.unknown_function(f"{function.__name__} with NaN or no numbers"))
    result = function(*arrays, *rest, **keywords)
    if function in (np.argmin, np.argmax, np.argsort):
        return result
    return _wrap(result, _draws(arguments)[0])


def _joined(function: _Function, arrays: Any, axis: Any = 0) -> Any:
    return _wrap(function([_objects(x) for x in arrays], axis), _draws(arrays)[0])


def _broadcast(*arrays: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(
        _wrap(np.broadcast_to(_objects(x), shape), _draws(x)[0])
        if _draws(x)
        else np.broadcast_to(x, shape)
        for x in arrays
    )


def _mean(a: Any, axis: Any = None) -> Any:
    total = np.sum(a, axis)
    return total / (np.size(a) // np.size(total))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    a = np.positive(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if _draws(condition):
        return np.where(np.not_equal(condition, 0), x, y)
    chosen = np.where(condition, _objects(x), _objects(y))
    return array_of(list(chosen.flat), chosen.shape)


def _round(a: Any, decimals: Any = 0) -> Any:
    def rounded(x: Any) -> Any:
        return round(as_kind(x, True), decimals)

    return _each(rounded, a)


def _table(a: Any) -> list[float]:
    table = np.asarray(a)
    if table.ndim != 1 or table.dtype.kind not in "fiub" or not (table[:-1] <= table[1:]).all():
        raise Escape(escapes.unknown_function("a table that is not sorted"))
    numbers: list[float] = table.tolist()
    if any(map(_is_nan, numbers[:1])):
        raise Escape(escapes.unknown_function("a table with NaN"))
    return numbers


def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    np.searchsorted((), 0.0, side)
    table = _table(a)

    def search(x: Any) -> Any:
        if type(x) in STAND_INS:
            return np.intp(bisect_right(table, x))
        return np.searchsorted(a, x, side)

    return _each(search, v)


def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    side, bins = "left" if right else "right", np.asarray(bins)
    if len(bins) and bins[0] > bins[-1]:
        return len(bins) - _searchsorted(bins[::-1], x, side)
    return _searchsorted(bins, x, side)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    knots, heights = _table(xp), np.asarray(fp, float).tolist()
    if not np.isfinite(np.interp(0.0, xp, fp) + sum(knots) + sum(heights)):
        raise Escape(escapes.unknown_function("interp with inf or NaN"))

    def interpolate(x: Any) -> Any:
        if type(x) not in STAND_INS:
            return np.interp(x, xp, fp)
        end = bisect_right(knots, x)
        if end in (0, len(knots)):
            return np.float64(heights[-1 if end else 0])
        slope = (heights[end] - heights[end - 1]) / (knots[end] - knots[end - 1])
        return as_kind(slope * (x - knots[end - 1]) + heights[end - 1], True)

    return _each(interpolate, x)


def _astype(a: Any, dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    if dtype == np.float64:
        return a.__copy__()
    if dtype.kind not in "iub":
        raise Escape(escapes.unknown_function(f"astype({dtype})"))
    return np.asarray(np.not_equal(a, 0) if dtype.kind == "b" else np.trunc(a)).astype(dtype)[
        ... if type(a) is StandInArray else ()
    ]


def _tolist(a: Any) -> Any:
    items = _objects(a)
    return [_tolist(row) for row in a] if items.ndim else as_kind(items[()], False)


def _of_shape(function: _Function, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(np.zeros(_objects(a).shape), *arguments, **keywords)


def _of_nonzero(function: _Function, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(np.not_equal(a, 0), *arguments, **keywords)


_ON_OBJECTS = (
    *(np.sum, np.prod, np.cumsum, np.diff, np.min, np.max, np.amin, np.amax, np.argmin, np.argmax),
    *(np.sort, np.argsort, np.reshape, np.ravel, np.transpose, np.flip, np.roll, np.copy),
)
_FUNCTIONS: dict[Any, _Function] = {
    np.dot: partial(_on_objects, np.dot, 2),
    np.broadcast_arrays: _broadcast,
    np.mean: _mean,
    np.clip: _clip,
    np.where: _where,
    np.round: _round,
    np.around: _round,
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.interp: _interp,
    **{f: partial(_on_objects, f, 1) for f in _ON_OBJECTS},
    **{f: partial(_joined, f) for f in (np.concatenate, np.stack)},
    **{f: partial(_of_shape, f) for f in (np.shape, np.ndim, np.size, np.zeros_like, np.ones_like)},
    **{f: partial(_of_nonzero, f) for f in (np.any, np.all, np.count_nonzero)},
}
_METHODS: dict[str, _Function] = {
    f.__name__: exact for f, exact in _FUNCTIONS.items() if f not in (np.sort, np.searchsorted)
} | {
    "astype": _astype,
    "tolist": _tolist,
    "item": lambda a: as_kind(_objects(a).item(), False),
    "flatten": lambda a: np.copy(np.ravel(a)),
    "reshape": lambda a, *shape: _wrap(_objects(a).reshape(*shape), a._draw),
    "sort": lambda a: a.__setitem__(..., np.sort(a)),
}


def _method(self: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
    def function(array: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(array, name)(*arguments, **keywords)

    return _attempt(_METHODS[name], function, (self, *arguments), keywords, name)


def _array(self: StandIn, dtype: Any = None, copy: Any = None) -> Any:
    """An array of objects would mislead the step, but ``table.searchsorted(x)`` only compares."""
    frame = sys._getframe(1)
    if callers.calls_searchsorted(frame):
        return _objects(self)
    return np.array(plain(self, cause_in(frame, escapes.PUT_IN_ARRAY)), dtype)


def _add_hooks() -> None:
    for name in "__array_ufunc__", "__array_function__":
        setattr(StandIn, name, getattr(StandInArray, name))
    StandIn.__array__ = _array  # type: ignore[attr-defined]
    for name in "astype", "clip", "item", "round", "tolist", "sum":
        setattr(NumpyStandIn, name, property(lambda x, name=name: partial(_method, x, name)))  # type: ignore[misc]


_add_hooks()

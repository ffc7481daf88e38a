"""How a compiled loop gets each state out of an array, and puts the next one back.

A state is an index, or else the state itself: a number or a tuple, which has a row of floats.
"""

from collections.abc import Iterator
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

from dualmdp.runtime.jit import inlined

_NUMBERS = types.Boolean, types.Integer, types.Float


@inlined
def read_index(states: Any, call: int) -> Any:
    return states[call]


@inlined
def write_index(states: Any, call: int, state: Any) -> None:
    states[call] = state


def widened(kind: Any, other: Any) -> Any:
    """The Numba type that holds states of both types, or None if they differ in shape."""
    if isinstance(kind, types.BaseTuple):
        if not (isinstance(other, types.BaseTuple) and len(other) == len(kind)):
            return None
        parts = list(map(widened, kind, other))
        named = getattr(kind, "instance_class", None)
        return None if None in parts else types.BaseTuple.from_types(parts, named)
    if not isinstance(other, _NUMBERS):
        return None
    if isinstance(kind, types.Float) or isinstance(other, types.Float):
        return types.float64
    return kind if kind == other else types.int64


def row_access(kind: Any) -> tuple[Any, Any]:
    """``read(states, call)`` and ``write(states, call, state)`` for states of this Numba type."""
    parts = _count(kind)
    row = types.UniTuple(types.float64, parts)

    @intrinsic  # type: ignore[untyped-decorator]
    def as_state(typing: Any, numbers: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _built(context, builder, kind, iter(cgutils.unpack_tuple(builder, arguments[0])))

        return kind(row), code

    @intrinsic  # type: ignore[untyped-decorator]
    def as_row(typing: Any, state: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.make_tuple(builder, row, [*_flat(context, builder, state, arguments[0])])

        return row(state), code

    def read(states: Any, call: int) -> Any:
        return as_state(to_fixed_tuple(states[call], parts))

    def write(states: Any, call: int, state: Any) -> None:
        for place, number in enumerate(as_row(state)):
            states[call, place] = number

    return numba.njit(read), numba.njit(write)


def _count(kind: Any) -> int:
    return sum(map(_count, kind)) if isinstance(kind, types.BaseTuple) else 1


def _built(context: Any, builder: Any, kind: Any, numbers: Iterator[Any]) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return context.cast(builder, next(numbers), types.float64, kind)
    parts = [_built(context, builder, part, numbers) for part in kind]
    return context.make_tuple(builder, kind, parts)


def _flat(context: Any, builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if not isinstance(kind, types.BaseTuple):
        yield context.cast(builder, value, kind, types.float64)
        return
    for part, item in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
        yield from _flat(context, builder, part, item)

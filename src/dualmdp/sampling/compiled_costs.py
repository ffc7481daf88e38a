"""The side costs of a compiled step, whose names may be known only when it runs.

The loop appends an entry, ``(call, name, amount)``, to one list for each item of each dict. So a
new name needs no new code.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from dualmdp.core.arrays import Floats, Ints
from dualmdp.runtime.jit import allocating_kernel, inlined

_ENTRY = types.Tuple((types.int64, types.unicode_type, types.float64))
_NUMBERS = (types.Float, types.Integer, types.Boolean)


class Entries(NamedTuple):
    """A block's entries as arrays. `numbers` numbers the names in the order in which they came."""

    numbers: dict[str, int]
    call: Ints
    number: Ints
    amount: Floats

    def amounts_of(self, name: str, count: int, left_out: float) -> Floats:
        """One side cost in each of the first `count` calls."""
        chosen = (self.number == self.numbers[name]) & (self.call < count)
        amounts = np.full(count, left_out)
        amounts[self.call[chosen]] = self.amount[chosen]
        return amounts


def recorder(kind: Any) -> Any:
    """``record(entries, call, costs)`` for costs of this Numba type. None if it has no names."""
    if isinstance(kind, types.Optional) and isinstance(kind.type, types.DictType):
        record = recorder(kind.type)
        return record and _unless_none(record, kind.type)
    if isinstance(kind, types.LiteralStrKeyDict):
        return _each_field(kind)
    if isinstance(kind, types.DictType) and kind.key_type == types.unicode_type:
        return _each_item(isinstance(kind.value_type, _NUMBERS))
    return None


def _each_item(is_number: bool) -> Any:
    def record(entries: Any, call: int, costs: Any) -> None:
        for name, amount in costs.items():
            entries.append((call, name, np.float64(amount) if is_number else np.nan))

    return numba.njit(record)


def _each_field(kind: Any) -> Any:
    """For a dict whose values differ in type. Numba passes it to no function, unless inlined."""
    record_values = _nothing
    for place, name in enumerate(kind.fields):
        is_number = isinstance(kind.types[place], _NUMBERS)
        record_values = _then_value(record_values, place, name, is_number)

    def record(entries: Any, call: int, costs: Any) -> None:
        record_values(entries, call, costs.values())

    return inlined(record)


def _then_value(before: Any, place: int, name: str, is_number: bool) -> Any:
    def record(entries: Any, call: int, values: Any) -> None:
        before(entries, call, values)
        entries.append((call, str(name), np.float64(values[place]) if is_number else np.nan))

    return numba.njit(record)


def _unless_none(inner: Any, kind: Any) -> Any:
    # With a signature, Numba takes the dict out of the optional value.
    typed = numba.njit((types.ListType(_ENTRY), types.int64, kind))(inner.py_func)

    def record(entries: Any, call: int, costs: Any) -> None:
        if costs is not None:
            typed(entries, call, costs)

    return numba.njit(record)


@allocating_kernel
def _nothing(entries: Any, call: int, costs: Any) -> None:
    pass


@allocating_kernel
def new_entries() -> Any:
    return numba.typed.List.empty_list(_ENTRY)


def tabulate(entries: Any) -> Entries:
    names, call, number, amount = _columns(entries)
    return Entries({name: i for i, name in enumerate(names)}, call, number, amount)


@allocating_kernel
def _columns(entries: Any) -> tuple[list[str], Ints, Ints, Floats]:
    size = len(entries)
    call, number, amount = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    numbers = numba.typed.Dict.empty(types.unicode_type, types.int64)
    for i in range(size):
        call[i], name, amount[i] = entries[i]
        number[i] = numbers.get(name, len(numbers))
        if number[i] == len(numbers):
            numbers[name] = number[i]
    return list(numbers.keys()), call, number, amount

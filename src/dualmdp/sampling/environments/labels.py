"""From the values of attributes to labels, and back to values of the same types."""

import copy
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from dualmdp.core.errors import InputError
from dualmdp.core.labels import in_order
from dualmdp.sampling.environments.graph import Kind, fields_of, kind_of
from dualmdp.sampling.environments.left_out import LeftOut
from dualmdp.sampling.reads.parts import SCALARS
from dualmdp.sampling.rules.variables import is_immutable

Restorer = Callable[[Any], Any]
_COLLECTIONS = (list, tuple, deque, set, bytearray, dict)
_NUMPY_NUMBERS = {np.float64: float, np.float32: float, np.int64: int}
"""The commonest, for which this is quicker than their method `item`."""


def label_of(value: Any) -> Any:
    """Arrays and lists become tuples, a dict its sorted items, and an object its attributes."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind in _NUMPY_NUMBERS:
        return _NUMPY_NUMBERS[kind](value)
    if kind is np.ndarray:
        is_flat = value.ndim == 1 and not value.dtype.hasobject
        return tuple(value.tolist()) if is_flat else label_of(value.tolist())
    if kind is tuple or issubclass(kind, (list, deque)):
        return tuple([x if type(x) in SCALARS else label_of(x) for x in value])
    if issubclass(kind, np.generic):
        return value.item()
    if issubclass(kind, tuple):
        return tuple.__new__(kind, map(label_of, value))
    if issubclass(kind, dict):
        return tuple([(label_of(key), label_of(value[key])) for key in in_order(value)])
    if issubclass(kind, set | bytearray):
        return (frozenset if issubclass(kind, set) else tuple)(map(label_of, value))
    if kind is LeftOut:
        return label_of(value.use())
    if kind_of(value) is Kind.GENERATOR:
        raise InputError("it holds a random generator, which is no part of a state")
    if _is_record(value):
        return tuple(map(label_of, fields_of(value).values()))
    return value


def observed_label(observation: Any) -> Any:
    """None if the observation cannot be a label."""
    try:
        hash(label := label_of(observation))
    except (TypeError, RecursionError, InputError):
        return None
    return label


def numbers_in(label: Any) -> list[Any]:
    if isinstance(label, tuple):
        return [number for part in label for number in numbers_in(part)]
    return [label] if isinstance(label, Real) else []


def _is_record(value: Any) -> bool:
    return kind_of(value) is Kind.OBJECT and not is_immutable(value)


def restorer(examples: Sequence[Any]) -> Restorer | None:
    """What turns a label into a value like these. None if the label itself is one."""
    examples = [example for example in examples if example is not None]
    if arrays := [example for example in examples if type(example) is np.ndarray]:
        # An array of whole numbers from reset may give way to fractions, which must not be cut.
        others = [np.asarray(x) for x in examples if isinstance(x, list | tuple)]
        dtype = np.result_type(*{array.dtype for array in arrays + others})
        return partial(_array, dtype, arrays[0].shape[1:])
    kinds = set(map(type, examples))
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), np.number | np.bool_):
        return partial(_scalar, kind, type(examples[0].item()))
    whole = [x for x in examples if isinstance(x, _COLLECTIONS) or _is_record(x)]
    if not whole:
        return None
    first = whole[0]
    whole = [example for example in whole if isinstance(example, type(first))]
    if isinstance(first, dict):
        keys = dict.fromkeys(chain.from_iterable(whole))
        each = {key: restorer([x[key] for x in whole if key in x]) for key in keys}
        any_value = restorer([item for x in whole for item in x.values()])
        return partial(_dict, _emptied(first), each, any_value)
    if _is_record(first):
        fields = [fields_of(example) for example in whole]
        each = {name: restorer([x.get(name) for x in fields]) for name in fields[0]}
        return partial(_record, type(first), each)
    if len(set(map(len, whole))) == 1 and not isinstance(first, set):
        by_position = tuple(map(restorer, zip(*whole, strict=True)))
    else:
        by_position = ()
    any_item = restorer(list(chain.from_iterable(whole)))
    if type(first) is tuple and not (any_item or any(by_position)):
        return None
    make: Any = type(first)
    if isinstance(first, tuple):
        make = partial(tuple.__new__, make)
    elif isinstance(first, deque):
        make = partial(make, maxlen=first.maxlen)
    return partial(_sequence, make, by_position, any_item)


def _emptied(mapping: dict[Any, Any]) -> dict[Any, Any]:
    empty = copy.copy(mapping)
    empty.clear()
    return empty


def _array(dtype: np.dtype[Any], inner: tuple[int, ...], label: Any) -> Any:
    if label is None:
        return None
    if dtype.kind in "fcO":
        array = np.array(label, dtype)
    else:
        array = np.array(label)
        is_kept = array.dtype == dtype or array.dtype.kind in "US"
        if not is_kept and ((cast := array.astype(dtype)) == array).all():
            array = cast
    return array if array.size else array.reshape(0, *inner)


def _scalar(kind: type, plain: type, label: Any) -> Any:
    return kind(label) if type(label) is plain else label


def _sequence(
    make: Restorer, by_position: tuple[Restorer | None, ...], any_item: Restorer | None, label: Any
) -> Any:
    if not isinstance(label, (tuple, frozenset)):
        return label
    if len(by_position) == len(label):
        return make([f(x) if f else x for f, x in zip(by_position, label, strict=True)])
    return make(map(any_item, label) if any_item else label)


def _dict(
    empty: dict[Any, Any], each: dict[Hashable, Restorer | None], other: Restorer | None, label: Any
) -> Any:
    if not isinstance(label, tuple):
        return label
    items, made = dict(label), copy.copy(empty)
    for key in [*filter(items.__contains__, each), *(key for key in items if key not in each)]:
        restore = each.get(key, other)
        made[key] = restore(items[key]) if restore else items[key]
    return made


def _record(kind: type, each: dict[str, Restorer | None], label: Any) -> Any:
    if not isinstance(label, tuple):
        return label
    made: Any = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for (name, restore), item in zip(each.items(), label, strict=True):
        object.__setattr__(made, name, restore(item) if restore else item)
    return made

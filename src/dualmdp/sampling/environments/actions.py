"""The labels of an action space, and the actions that they stand for."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from dualmdp.core.errors import InputError, show
from dualmdp.sampling.environments.labels import label_of

_MOST_ACTIONS = 100_000
"""More are not listed, as no method could try them all in each state."""


def listed(space: Any) -> Sequence[Any]:
    """Spaces are told by their attributes, which are the same in Gymnasium and in Gym."""
    if hasattr(space, "spaces"):
        inner = space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces
        return list(_combinations(space, list(map(listed, inner))))
    if hasattr(space, "nvec") or (hasattr(space, "n") and bool(getattr(space, "shape", None))):
        counts = np.asarray(getattr(space, "nvec", np.full(space.shape, 2)))
        starts = np.broadcast_to(getattr(space, "start", 0), counts.shape)
        each = [range(a, a + n) for a, n in zip(starts.flat, counts.flat, strict=True)]
        return [label_of(np.reshape(x, counts.shape)) for x in _combinations(space, each)]
    if hasattr(space, "n"):
        start = int(getattr(space, "start", 0))
        return range(start, start + int(space.n))
    if hasattr(space, "low"):
        ends = (space.low, (space.low + space.high) / 2, space.high)
        example = [label_of(np.squeeze(end)) for end in ends]
        raise InputError(
            f"action_space is {show(space)}, but the actions must be finitely many; list those to "
            f"choose from, as in actions={show(example)}"
        )
    if isinstance(space, Integral):
        return range(int(space))
    if isinstance(space, Collection) and not isinstance(space, str):
        return list(space)
    has = "has no action_space" if space is None else f"has the action_space {show(space)}"
    raise InputError(f"env {has}; list its actions, as in actions=[0, 1]")


def _combinations(space: Any, each: Sequence[Sequence[Any]]) -> Any:
    if (count := math.prod(map(len, each))) > _MOST_ACTIONS:
        raise InputError(
            f"action_space is {show(space)}, with {count:,} actions; give actions, a list of at "
            f"most {_MOST_ACTIONS:,} or a function from a state to those that make sense there"
        )
    return product(*each)


def converter(space: Any) -> Callable[[Any], Any] | None:
    """What turns a label into a member of the space. None if the label is one."""
    if hasattr(space, "spaces"):
        keys = tuple(space.spaces) if isinstance(space.spaces, Mapping) else None
        inner = space.spaces.values() if keys else space.spaces
        return partial(_composite, keys, tuple(map(converter, inner)))
    is_array = hasattr(space, "low") or bool(getattr(space, "shape", None))
    if is_array and hasattr(space, "sample"):
        return partial(_array, np.dtype(space.dtype), tuple(space.shape))
    return None


def _array(dtype: np.dtype[Any], shape: tuple[int, ...], label: Any) -> Any:
    return np.array(label, dtype).reshape(shape)


def _composite(keys: tuple[str, ...] | None, converters: tuple[Any, ...], label: Any) -> Any:
    parts = tuple(f(x) if f else x for f, x in zip(converters, label, strict=True))
    return dict(zip(keys, parts, strict=True)) if keys else parts

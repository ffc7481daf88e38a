"""A location is a variable, attribute or container. Its value can be saved and put back."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from operator import is_
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from dualmdp.sampling.reads.parts import SCALARS

CONTAINERS = (list, dict, set, deque, bytearray, np.ndarray)
_UNSET = object()
_LIBRARIES = frozenset({"numpy", "scipy", "pandas", "numba", "dualmdp", "rich", "tqdm", "_pytest"})
_OPAQUE = (sys.stdlib_module_names | _LIBRARIES) - {"types", "argparse"}
"""Packages whose objects are not looked into: what changes in them is a cache or a handle."""


class Location(NamedTuple):
    """An attribute of `holder`, or its contents, of which `get` gives a copy."""

    name: str
    holder: Any
    get: Callable[[], Any]
    set: Callable[[Any], None]
    is_contents: bool = False
    is_cache: bool = True
    """Whether the entries that a dict gains are taken to change no outcome."""

    def differs(self, saved: Any) -> bool:
        """Whether the value was overwritten. Filling a cache, or a value that was None, is not."""
        if not self.is_contents:
            return saved is not None and not _same(saved, self.get())
        if isinstance(self.holder, np.ndarray):
            return bool(saved.tobytes() != self.holder.tobytes())
        now = self.get()  # A copy, as another thread may be changing the container.
        if isinstance(now, set):
            return bool(saved != now)
        if isinstance(now, dict):
            keys = saved if self.is_cache else saved | now
            saved, now = saved.values(), [now.get(key, _UNSET) for key in keys]
        if len(saved) != len(now):
            return True
        return not all(map(is_, saved, now)) and not all(
            old is None or _same(old, new) for old, new in zip(saved, now, strict=True)
        )

    def restore(self, saved: Any) -> None:
        if saved is not _UNSET and (self.is_contents or saved is not self.get()):
            with suppress(AttributeError, TypeError, ValueError):  # It cannot be written to.
                self.set(saved)


def _same(old: Any, new: Any) -> bool:
    plain = type(old) is type(new) and (type(old) in SCALARS or isinstance(old, np.generic))
    return old is new or (plain and bool(old == new))


def attribute(name: str, holder: Any, key: str) -> Location:
    def get() -> Any:
        try:
            return getattr(holder, key)
        except (AttributeError, ValueError):
            return _UNSET

    return Location(name, holder, get, partial(setattr, holder, key))


def entry(holder: Any, namespace: dict[str, Any], name: str) -> Location:
    get, put = partial(namespace.get, name, _UNSET), partial(namespace.__setitem__, name)
    return Location(name, holder, get, put)


def contents(name: str, container: Any, is_cache: bool = True) -> Location:
    def put(saved: Any) -> None:
        if isinstance(container, np.ndarray):
            container[...] = saved
        else:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(saved)

    kinds = (kind for kind in (dict, set) if isinstance(container, kind))
    copy = np.array if isinstance(container, np.ndarray) else next(kinds, list)
    return Location(
        name, container, partial(copy, container), put, is_contents=True, is_cache=is_cache
    )


def is_opaque(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in _OPAQUE


def attributes(value: Any) -> Iterator[Location]:
    """Those that an object holds itself, in its dictionary or its slots."""
    kind = type(value)
    is_local = issubclass(kind, threading.local)
    if (is_opaque(kind) and not is_local) or issubclass(kind, Enum | type):
        return
    if kind.__dictoffset__ or is_local:
        yield from (entry(value, vars(value), name) for name in list(vars(value)))
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                yield attribute(name, value, name)


def is_immutable(label: Any) -> bool:
    kind = type(label)
    if kind in SCALARS or issubclass(kind, np.generic | Enum):
        return True
    if issubclass(kind, tuple | frozenset):
        return all(map(is_immutable, label))
    is_frozen = is_dataclass(kind) and label.__dataclass_params__.frozen
    return is_frozen and all(is_immutable(field.get()) for field in attributes(label))


def compares_by_value(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is not object.__eq__


def locations_of_labels(labels: list[Any]) -> list[Location]:
    """What makes up these labels. An object that they only refer to is not part of them."""
    found: list[Location] = []
    pending, seen = [("", label) for label in labels], set()
    while pending:
        name, value = pending.pop()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, tuple | frozenset):
            pending += [(name, item) for item in value]
        elif isinstance(value, CONTAINERS):
            found.append(contents(name, value))
        else:
            own = list(attributes(value))
            found += own
            pending += [(part.name, part.get()) for part in own if compares_by_value(part.get())]
    return found


class Saved:
    """The values that some locations have now."""

    def __init__(self, locations: list[Location]) -> None:
        self._values = [(location, location.get()) for location in locations]

    def changed(self) -> list[Location]:
        return [location for location, value in self._values if location.differs(value)]

    def reordered(self) -> list[Location]:
        """The lists and arrays that hold the same items as before, in another order."""
        sequences = [pair for pair in self._values if isinstance(pair[0].holder, list | np.ndarray)]
        return [
            place
            for place, old in sequences
            if place.differs(old) and sorted(map(repr, old)) == sorted(map(repr, place.holder))
        ]

    def with_moved_keys(self) -> list[Location]:
        """The dicts whose keys of that time are no longer the first, in the same order."""
        dicts = [pair for pair in self._values if pair[0].is_contents and type(pair[1]) is dict]
        return [place for place, old in dicts if list(old) != list(place.holder)[: len(old)]]

    def restore(self, keep_filled: bool = False) -> None:
        """With `keep_filled`, caches and values that were None stay as they are."""
        for location, value in self._values:
            if not keep_filled or location.differs(value):
                location.restore(value)

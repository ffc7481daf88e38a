"""Makes copies of an environment quickly, by sharing all that its calls leave alone."""

import copy
from collections.abc import Callable, Collection
from functools import cache, partial
from operator import setitem
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from dualmdp.sampling.environments.graph import CACHED, REBOUND, Graph, Kind, slots_of
from dualmdp.sampling.environments.lending import lender_for
from dualmdp.sampling.reads.code import uses


class Template:
    """An environment at one moment. Calling it with `rng` gives a copy that draws from that.

    Only the `private` values of the graph are copied, by default all. It keeps them as they were,
    so the original may go on changing. The pairs of an object's identity and an attribute's name in
    `omitted` are left out.
    """

    def __init__(
        self,
        graph: Graph,
        private: Collection[int] | None = None,
        omitted: Collection[tuple[int, str]] = (),
    ) -> None:
        if private is None:
            private = graph.with_referrers(graph.values.keys() - graph.of_kind(Kind.BUILT))
        order = _order(graph, private, omitted)
        position = {key: number for number, key in enumerate(order)}
        lenders, shells, built, links = [], [], [], []
        for key in order:
            value, kind = graph.values[key], graph.kinds[key]
            parts = {name: x for name, x in graph.parts[key].items() if (key, name) not in omitted}
            own = tuple((name, position[id(x)]) for name, x in parts.items() if id(x) in position)
            parts |= dict.fromkeys([name for name, _ in own])
            if lender := lender_for(value):
                lenders.append(lender)
            elif kind is Kind.BUILT:
                built.append((_builder(value), parts, own))
            else:
                shells.append(_shell(value, kind, parts))
                put = setitem if kind is Kind.CONTAINER else object.__setattr__
                links += [(put, position[key], name, part) for name, part in own]
        self._lenders, self._shells = tuple(lenders), tuple(shells)
        self._built, self._links = tuple(built), tuple(links)
        self._root = position[id(graph.root)]

    def __call__(self, rng: np.random.Generator) -> Any:
        made = []
        for lender in self._lenders:
            made.append(lender(rng))
        for make, source in self._shells:
            made.append(make(source))
        for build, parts, own in self._built:
            made.append(build(parts | {name: made[part] for name, part in own}))
        for put, holder, name, part in self._links:
            put(made[holder], name, made[part])
        return made[self._root]


def _order(graph: Graph, private: Collection[int], omitted: Collection[Any]) -> list[int]:
    """Generators, then what can be linked afterwards, then what is built, each after its parts."""
    found: dict[int, None] = {}
    seen, pending = set(), [(id(graph.root), False)]
    while pending:
        key, is_done = pending.pop()
        if is_done:
            found[key] = None
        elif key in private and key not in seen:
            seen.add(key)
            parts = (x for name, x in graph.parts[key].items() if (key, name) not in omitted)
            pending += [(key, True), *((id(part), False) for part in parts)]
    built: dict[int, None] = {}

    def add(key: int) -> None:
        if key in found and graph.kinds[key] is Kind.BUILT and key not in built:
            for part in graph.parts[key].values():
                add(id(part))
            built[key] = None

    for key in found:
        add(key)
    others = [key for key in found if key not in built]
    return [*sorted(others, key=lambda key: graph.kinds[key] is not Kind.GENERATOR), *built]


def _shell(value: Any, kind: Kind, parts: dict[Any, Any]) -> tuple[Callable[[Any], Any], Any]:
    """A function and its argument, which give a copy whose private parts are still None."""
    if kind is Kind.OBJECT:
        cls: type = type(value)
        if cls is SimpleNamespace:
            return _new_namespace, parts
        return _new_with_slots if slots_of(cls) else _new_object, (_without_finalizer(cls), parts)
    if kind is Kind.CELL:
        return _new_cell, tuple(parts.values())
    if kind is Kind.CONTAINER:
        source = copy.copy(value)
        for key, part in parts.items():
            source[key] = part
        return (type(value).copy if type(value) in (list, dict) else copy.copy), source
    if type(value) in (np.ndarray, set):
        return type(value).copy, value.copy()
    return (copy.deepcopy, copy.deepcopy(value)) if can_copy(value) else (_same, value)


def can_copy(value: Any) -> bool:
    try:
        copy.deepcopy(value)
    except Exception:  # A file, a lock or a paused function.
        return False
    return True


def _new_object(source: tuple[Any, dict[str, Any]]) -> Any:
    new = object.__new__(source[0])
    object.__setattr__(new, "__dict__", source[1].copy())
    return new


def _new_namespace(fields: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**fields)


def _new_with_slots(source: tuple[type, dict[str, Any]]) -> Any:
    new: Any = object.__new__(source[0])
    for name, value in source[1].items():
        object.__setattr__(new, name, value)
    return new


def _new_cell(contents: tuple[Any, ...]) -> CellType:
    return CellType(*contents)


def _same(value: Any) -> Any:
    return value


@cache
def _without_finalizer(kind: type) -> type:
    """A copy that is dropped must not close what it shares with the others."""
    if getattr(kind, "__del__", _same) is _same:
        return kind
    members = {"__del__": _same, "__slots__": (), "__module__": kind.__module__}
    return type(kind)(kind.__name__, (kind,), members)


def _builder(value: Any) -> Callable[[dict[Any, Any]], Any]:
    """What makes one like this from its parts."""
    if isinstance(value, tuple):
        return partial(_new_tuple, type(value))
    if isinstance(value, np.ndarray):
        base: Any = value.base
        offset = value.ctypes.data - base.ctypes.data
        return partial(_new_view, value.shape, value.dtype, offset, value.strides)
    if isinstance(value, partial):
        return _new_partial
    if isinstance(value, FunctionType):
        return partial(_new_function, value)
    if type(value) is CACHED:
        return _new_cached
    if isinstance(value, MethodType) and not lender_for(value.__self__):
        return partial(_new_method, value.__func__)
    return partial(_method_named, value.__name__)


def _new_tuple(kind: type, parts: dict[int, Any]) -> Any:
    return tuple.__new__(kind, parts.values())


def _new_view(shape: Any, dtype: Any, offset: int, strides: Any, parts: dict[str, Any]) -> Any:
    return np.ndarray(shape, dtype, parts["base"], offset, strides)


def _new_partial(parts: dict[str, Any]) -> Any:
    return partial(parts["func"], *parts["args"], **parts["keywords"])


def _new_function(old: FunctionType, parts: dict[Any, Any]) -> FunctionType:
    namespace = old.__globals__
    if replaced := {key[1]: value for key, value in parts.items() if type(key) is tuple}:
        names = (uses(old.__code__).globals | {"__name__", "__builtins__"}) & namespace.keys()
        namespace = {name: namespace[name] for name in names} | replaced | {REBOUND: (*replaced,)}
    new = FunctionType(old.__code__, namespace, old.__name__, parts["defaults"], parts["closure"])
    new.__kwdefaults__ = old.__kwdefaults__
    vars(new).update(vars(old))
    return new


def _new_cached(parts: dict[str, Any]) -> Any:
    return cache(parts["function"])


def _new_method(function: Any, parts: dict[str, Any]) -> MethodType:
    return MethodType(function, parts["self"])


def _method_named(name: str, parts: dict[str, Any]) -> Any:
    return getattr(parts["self"], name)

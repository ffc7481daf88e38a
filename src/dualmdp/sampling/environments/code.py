"""What the code that a method can run does with attributes, whether it is the user's or not."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

from dualmdp.sampling.environments.graph import Graph, Kind
from dualmdp.sampling.reads.code import uses
from dualmdp.sampling.reads.parts import closure
from dualmdp.sampling.rules.bookkeeping import names_in

_NEVER_RUN = frozenset({"render", "close"})
_SEEDED_AT_FIRST_USE = frozenset({"_np_random", "_np_random_seed"})
_REFLECTION = frozenset({"hasattr", "getattr", "vars", "__dict__"})


class Code:
    """A walk by names from the methods called `names` and from `functions`.

    It only says where to look closely. What an environment remembers is decided by its outcomes.

    Attributes
    ----------
    read : set of str
        The attributes that it reads other than to count or to log.
    tallied : set of str
        Those that it only counts in or logs to.
    assigned, changed : set of str
        Those that it gives a new value, and those within which it may change something.
    caches : set of str
        Those that it looks up, and never overwrites or takes from.
    constants : list
        The whole numbers in its text, and the values of its globals.
    is_reflective : bool
        It may ask whether an attribute is there.
    """

    def __init__(self, graph: Graph, names: Iterable[str], functions: Iterable[Any] = ()) -> None:
        members: dict[str, list[Any]] = {}
        classes = {type(graph.values[key]) for key in graph.of_kind(Kind.OBJECT)}
        for base in {base for kind in classes for base in kind.__mro__}:
            for name, member in vars(base).items():
                members.setdefault(name, []).append(member)
        for _, name, value in graph.attributes():
            members.setdefault(name, []).append(value)
        found: dict[int, FunctionType] = {}
        pending = [*functions, *(member for name in names for member in members.pop(name, ()))]
        while pending:
            for function in _functions_in(pending.pop()):
                if id(function) not in found:
                    found[id(function)] = function
                    used = uses(function.__code__)
                    pending += [m for n in used.attributes - _NEVER_RUN for m in members.pop(n, ())]
                    pending += _helpers(function)
        codes = [function.__code__ for function in found.values()]
        seen = names_in(codes)
        self.loaded = {name for code in codes for name in uses(code).attributes}
        self.read = self.loaded & seen.read
        self.tallied = self.loaded - seen.read
        self.assigned = seen.overwritten - _SEEDED_AT_FIRST_USE
        self.changed: set[Any] = set()
        for target in (target for code in codes for target in uses(code).targets):
            self.changed.update(target.keys if target.contents else target.keys[:-1])
        self.constants: list[Any] = [x for code in codes for x in code.co_consts if type(x) is int]
        self.constants += [
            function.__globals__.get(name)
            for function in found.values()
            for name in uses(function.__code__).globals
        ]
        self.caches = seen.looked_up - seen.overwritten
        self.is_reflective = not _REFLECTION.isdisjoint(seen.mentioned)


def _functions_in(value: Any) -> Iterator[FunctionType]:
    if type(value) is FunctionType:
        yield value
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield from _functions_in(value.__func__)
    elif isinstance(value, partial | cached_property):
        yield from _functions_in(value.func)
    elif isinstance(value, property):
        yield from _functions_in(value.fget)


def _helpers(function: FunctionType) -> list[Any]:
    """The functions in its closure, and those of its own package that it names."""
    package = str(function.__module__).partition(".")[0]
    named = map(function.__globals__.get, uses(function.__code__).globals)
    own = [f for f in named if type(f) is FunctionType and str(f.__module__).startswith(package)]
    return [*own, *closure(function).values()]

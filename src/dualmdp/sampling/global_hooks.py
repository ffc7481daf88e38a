"""Sends one thread's use of ``np.random`` and ``random`` to other generators.

Code holds their functions under any name: after ``from random import random``, in a closure, in a
library. So no name is replaced. Each function stays the same object, with the same hash (by which
Numba knows it), and for as long as some thread is diverted, a pointer inside it leads to a *hook*.
A hook asks which thread calls. In any other thread it calls the original, so the global generators
themselves are never touched.

The pointers are fields of CPython's objects, so nothing is diverted on an interpreter that this was
not tested on. Each object's layout is checked as well, before it is changed.
"""

import _random
import ctypes
import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial, update_wrapper
from itertools import chain, repeat
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple, Self

import numba
import numpy as np

from dualmdp.runtime.jit import callback

NUMPY, PYTHON = "np.random", "random"
_MODULES = {NUMPY: np.random, PYTHON: random}
NUMPY_METHODS = frozenset(np.random.__all__).intersection(dir(np.random.RandomState))

_TESTED_VERSIONS = (3, 11), (3, 12), (3, 13), (3, 14)
"""Add one only after tests/test_globals.py has passed on it."""

# The places of fields, in words: of any object, a bound method, a built-in one, and the definition
# (`PyMethodDef`) of a built-in one. `_HOOK` is a word that is added to a copy of the definition.
_TYPE = 1
_FUNCTION, _SELF = 2, 3
_DEFINITION, _VECTORCALL = 2, 6
_FLAGS, _HOOK = 2, 4
_WORD_BYTES = ctypes.sizeof(ctypes.c_size_t)


def global_generators() -> dict[str, Any]:
    """The generators behind ``np.random.random()`` and ``random.random()``."""
    return {NUMPY: np.random.mtrand._rand, PYTHON: vars(random)["_inst"]}


def global_functions(name: str) -> dict[str, Any]:
    """The methods of a global generator that its module offers as functions."""
    generator, members = global_generators()[name], vars(_MODULES[name])
    return {
        key: member
        for key, member in list(members.items())
        if type(member) in (MethodType, BuiltinMethodType) and member.__self__ is generator
        if member.__name__ == key
    }


class _Thread(threading.local):
    targets: Mapping[str, Any] | None = None


_thread = _Thread()
_lock = threading.RLock()
_open: set["Diversion"] = set()


def current_targets() -> Mapping[str, Any] | None:
    return _thread.targets


class Diversion:
    """Within ``with``, this thread uses ``targets[name]`` in place of each global generator.

    With None for `targets`, it uses the real ones again.
    """

    def __init__(self, targets: Mapping[str, Any] | None) -> None:
        self._targets = targets

    def __enter__(self) -> Self:
        self._outer = _thread.targets
        try:
            with _lock:
                hooks = _hooks()
                if hooks and not _open:
                    hooks.find_functions()
                _open.add(self)
                if hooks:
                    hooks.put_in()
                    _thread.targets = self._targets
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """It may be called again, and then finishes what Ctrl-C has cut short."""
        with _lock:
            if self in _open:
                _thread.targets = self._outer
                if len(_open) == 1 and (hooks := _hooks()):
                    hooks.take_out()
                _open.discard(self)


class Hook(partial[Any]):
    """Takes the place of the function in a bound method, and passes for that function."""

    __wrapped__: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.__wrapped__,)


def _diverting(name: str, generator: Any, method: str) -> Callable[..., Any]:
    original = getattr(type(generator), method)

    def draw(self: Any, /, *arguments: Any, **options: Any) -> Any:
        targets = _thread.targets
        # A deep copy of a hooked method has a generator of its own.
        if targets is None or self is not generator:
            return original(self, *arguments, **options)
        fed = getattr(targets[name], method)
        return fed(*arguments, **options) if options else fed(*arguments)

    return draw


class _Change(NamedTuple):
    word: ctypes.c_size_t
    own: int
    ours: int


class _Hooks:
    """The words to change in the generators and their functions."""

    def __init__(self) -> None:
        self._changes: dict[int, list[_Change]] = {}
        self._columns: list[tuple[Any, ...]] = [(), (), ()]
        self._attributes: list[tuple[dict[str, Any], str, Any]] = []
        self._offered: list[int] = []

    def find_functions(self) -> None:
        """Only while the hooks are out. A mock may have hidden some, or a reload made new ones."""
        generators = global_generators()
        members = (list(vars(module).values()) for module in _MODULES.values())
        offered = list(map(id, chain(generators.values(), *members)))
        if offered == self._offered:
            return
        for name, generator in generators.items():
            if not issubclass(type(generator), np.random.RandomState | _random.Random):
                continue
            for key, method in global_functions(name).items():
                if id(method) not in self._changes and hasattr(type(generator), key):
                    hooked = _in_method if type(method) is MethodType else _in_builtin
                    self._changes[id(method)] = hooked(method, _diverting(name, generator, key))
                    if name == PYTHON:
                        self._attributes.append((vars(generator), key, method))
        held = generators[NUMPY]
        if type(held) is np.random.RandomState and id(held) not in self._changes:
            self._changes[id(held)] = _in_class(held)
        self._columns = list(zip(*chain(*self._changes.values()), strict=True)) or self._columns
        self._offered = offered

    def put_in(self) -> None:
        """Some code holds Python's generator itself. What the user has set on it stays."""
        words, _, ours = self._columns
        _write(words, ours)
        for attributes, key, method in self._attributes:
            attributes.setdefault(key, method)

    def take_out(self) -> None:
        words, own, _ = self._columns
        _write(words, own)
        for attributes, key, method in self._attributes:
            if attributes.get(key) is method:
                del attributes[key]


@cache
def _hooks() -> _Hooks | None:
    return _Hooks() if _is_tested_interpreter() else None


def _is_tested_interpreter() -> bool:
    """Not a debug or free-threaded build, nor one whose JIT may keep a pointer that it has read."""
    has_jit = hasattr(sys, "_jit") and sys._jit.is_enabled()
    return (
        sys.implementation.name == "cpython"
        and sys.version_info[:2] in _TESTED_VERSIONS
        and _WORD_BYTES == 8
        and object.__basicsize__ == 2 * _WORD_BYTES  # A free-threaded build has a longer header.
        and not (hasattr(sys, "gettotalrefcount") or has_jit)
    )


def _write(words: tuple[Any, ...], values: tuple[int, ...]) -> None:
    """No bytecode runs in between, so no other thread and no Ctrl-C finds it half done."""
    deque(map(setattr, words, repeat("value"), values), 0)


def _in_method(method: Any, draw: Callable[..., Any]) -> list[_Change]:
    if not _holds(method, {_FUNCTION: method.__func__, _SELF: method.__self__}):
        return []
    hook = update_wrapper(Hook(draw), method.__func__)
    return [_change(method, _FUNCTION, id(_immortal(hook)))]


def _in_builtin(method: Any, draw: Callable[..., Any]) -> list[_Change]:
    """Without flags in its definition, every call of it goes through its vectorcall field."""
    is_usual = type(method).__basicsize__ == (_VECTORCALL + 1) * _WORD_BYTES
    if not (is_usual and _holds(method, {_SELF: method.__self__})):
        return []
    own = (ctypes.c_size_t * _HOOK).from_address(_word(method, _DEFINITION).value)
    copy = (ctypes.c_size_t * (_HOOK + 1))(*own)
    copy[_FLAGS], copy[_HOOK] = 0, id(_immortal(partial(draw, method.__self__)))
    return [
        _change(method, _DEFINITION, ctypes.addressof(_immortal(copy))),
        _change(method, _VECTORCALL, _forwarder()),
    ]


def _in_class(generator: Any) -> list[_Change]:
    """SciPy and others hold NumPy's generator itself, so it gets a class with hooks."""
    kind: Any = np.random.RandomState
    members: dict[str, Any] = {
        key: update_wrapper(Hook(_diverting(NUMPY, generator, key)), getattr(kind, key))
        for key in NUMPY_METHODS
    }

    def is_diverted(self: Any) -> bool:
        return self is generator and _thread.targets is not None

    def bit_generator(self: Any) -> Any:
        """``np.random.seed`` calls the method `seed` only if this is a Mersenne twister."""
        real = kind._bit_generator.__get__(self)
        return _twister() if is_diverted(self) and type(real) is not np.random.MT19937 else real

    def reduce(self: Any) -> Any:
        """A shallow copy would otherwise write the target's state into the real generator."""
        make, arguments, state = kind.__reduce__(self)
        if is_diverted(self) and (targets := _thread.targets):
            arguments = (targets[NUMPY]._bit_generator,)
        return make, arguments, state

    members |= {"_bit_generator": property(bit_generator), "__reduce__": reduce}
    subclass = type(kind.__name__, (kind,), {"__slots__": (), "__class__": kind, **members})
    if subclass.__basicsize__ != kind.__basicsize__ or not _holds(generator, {}):
        return []
    return [_change(generator, _TYPE, id(_immortal(subclass)))]


@cache
def _twister() -> np.random.MT19937:
    return np.random.MT19937()


def _change(holder: Any, place: int, ours: int) -> _Change:
    word = _word(_immortal(holder), place)
    return _Change(word, word.value, ours)


def _word(holder: Any, place: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(holder) + place * _WORD_BYTES)


def _holds(holder: Any, fields: dict[int, Any]) -> bool:
    fields = {_TYPE: type(holder), **fields}
    return all(_word(holder, place).value == id(value) for place, value in fields.items())


def _immortal(value: Any) -> Any:
    """Add a reference that is never given up. It stands for the one in a word that is changed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


_WORD = numba.types.intp
_vectorcall = numba.types.ExternalFunction("PyObject_Vectorcall", _WORD(*[_WORD] * 4))


def _forward(builtin: Any, arguments: Any, count: Any, keywords: Any) -> Any:
    """In C, as a ctypes callback would swallow the hook's exceptions."""
    return _vectorcall(builtin[_DEFINITION][_HOOK], arguments, count, keywords)


@cache
def _forwarder() -> int:
    pointers = numba.types.CPointer(numba.types.CPointer(_WORD))
    return callback(_forward, _WORD(pointers, _WORD, _WORD, _WORD))


def _after_fork() -> None:
    """A forked process goes on from NumPy's state, and Python reseeds its own generator."""
    global _lock
    _lock = threading.RLock()  # Another thread may have held it.
    if _thread.targets is not None:
        random.seed(os.urandom(16))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

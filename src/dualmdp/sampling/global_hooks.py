"""Sends one thread's use of ``np.random`` and ``random`` to other generators.

Code holds their functions under any name: after ``from random import random``, in a closure, in a
library. So no name is replaced. Each function stays the same object, with the same hash (by which
Numba knows it), and for as long as some thread is diverted, a pointer inside it leads to a *hook*.
A hook asks which thread calls. In any other thread it calls the original, so the global generators
themselves are never touched.

The pointers are fields of CPython's objects. Each is checked before the first is changed, and on an
interpreter with another layout nothing is diverted.
"""

import ctypes
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial, update_wrapper
from itertools import repeat
from types import BuiltinMethodType, MethodType
from typing import Any, Self

import numba
import numpy as np

from dualmdp.runtime.jit import callback

NUMPY, PYTHON = "np.random", "random"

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
    generator, members = global_generators()[name], vars(np.random if name == NUMPY else random)
    return {
        key: member
        for key, member in members.items()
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
                _open.add(self)
                if hooks := _hooks():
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
        return getattr(targets[name], method)(*arguments, **options)

    return draw


class _OtherLayout(Exception):
    pass


class _Hooks:
    """The words to change, each with its own value and with ours."""

    def __init__(self) -> None:
        self._words: list[ctypes.c_size_t] = []
        self._own: list[int] = []
        self._ours: list[int] = []
        generators = global_generators()
        methods = {name: global_functions(name) for name in generators}
        # ``np.random.seed`` is a plain function, which looks this method up.
        methods[NUMPY]["seed"] = generators[NUMPY].seed
        for name, generator in generators.items():
            for key, method in methods[name].items():
                hook = self._hook_method if type(method) is MethodType else self._hook_builtin
                hook(method, _diverting(name, generator, key))
        # SciPy and others hold the generators themselves, and are given the same hooked methods.
        self._hook_class(generators[NUMPY], methods[NUMPY])
        self._attributes, self._methods = vars(generators[PYTHON]), methods[PYTHON]

    def put_in(self) -> None:
        self._write(self._ours)
        self._attributes.update(self._methods)

    def take_out(self) -> None:
        self._write(self._own)
        deque(map(self._attributes.pop, self._methods, repeat(None)), 0)

    def _write(self, values: list[int]) -> None:
        """No bytecode runs in between, so no other thread and no Ctrl-C finds it half done."""
        deque(map(setattr, self._words, repeat("value"), values), 0)

    def _hook_method(self, method: Any, draw: Callable[..., Any]) -> None:
        _expect(method, {_FUNCTION: method.__func__, _SELF: method.__self__})
        hook = update_wrapper(Hook(draw), method.__func__)
        self._add(method, _FUNCTION, id(_immortal(hook)))

    def _hook_builtin(self, method: Any, draw: Callable[..., Any]) -> None:
        """Without flags in its definition, every call of it goes through its vectorcall field."""
        _expect(method, {_SELF: method.__self__})
        if type(method).__basicsize__ != (_VECTORCALL + 1) * _WORD_BYTES:
            raise _OtherLayout
        own = (ctypes.c_size_t * _HOOK).from_address(_word(method, _DEFINITION).value)
        copy = (ctypes.c_size_t * (_HOOK + 1))(*own)
        copy[_FLAGS], copy[_HOOK] = 0, id(_immortal(partial(draw, method.__self__)))
        self._add(method, _DEFINITION, ctypes.addressof(_immortal(copy)))
        self._add(method, _VECTORCALL, _forwarder())

    def _hook_class(self, generator: Any, methods: dict[str, Any]) -> None:
        kind = type(generator)
        members = {name: staticmethod(method) for name, method in methods.items()}
        subclass = type(kind.__name__, (kind,), {"__slots__": (), "__class__": kind, **members})
        if subclass.__basicsize__ != kind.__basicsize__:
            raise _OtherLayout
        _expect(generator, {})
        self._add(generator, _TYPE, id(_immortal(subclass)))

    def _add(self, holder: Any, place: int, ours: int) -> None:
        word = _word(_immortal(holder), place)
        self._words.append(word)
        self._own.append(word.value)
        self._ours.append(ours)


@cache
def _hooks() -> _Hooks | None:
    try:
        return _Hooks()
    except _OtherLayout:
        return None


def _word(holder: Any, place: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(holder) + place * _WORD_BYTES)


def _expect(holder: Any, fields: dict[int, Any]) -> None:
    for place, value in {_TYPE: type(holder), **fields}.items():
        if _word(holder, place).value != id(value):
            raise _OtherLayout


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

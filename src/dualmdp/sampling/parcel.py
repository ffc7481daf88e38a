"""A step as it is sent to workers, with the caller's settings and generators of their own."""

import io
import math
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType
from typing import Any

import cloudpickle

from dualmdp.core.errors import InputError
from dualmdp.sampling.global_hooks import global_functions, global_generators
from dualmdp.sampling.reads.fingerprint import describe
from dualmdp.sampling.reads.generators import position, reseed, reseed_numba
from dualmdp.sampling.reads.parts import is_cached
from dualmdp.sampling.reads.variables import Expected, Variable
from dualmdp.sampling.reads.walk import Reads
from dualmdp.sampling.source import Answers

Differences = dict[Variable, dict[str, str]]

_GENERATOR_MAKERS = {"default_rng", "Generator", "RandomState", "Random", "random_state"}
_QUICK_SEARCH_SECONDS = 0.02
"""A search for generators that takes less follows every task. It is under half of a usual task."""
_WORK_PER_SEARCH = 10
"""The time that a search takes beyond that is kept to one part in this many."""

_IMPORT = uuid.uuid4()
_REPLACED: list[tuple[Variable, Any]] = []
"""In a worker, its own values of the variables that now have a caller's."""


def _this_process() -> tuple[uuid.UUID, int]:
    """Forked processes share the first, and processes on two machines may share the second."""
    return _IMPORT, os.getpid()


@dataclass
class Parcel:
    """It is pickled in one piece, so that what is one object for the caller is one for a worker.

    Attributes
    ----------
    values : dict
        The caller's values of the variables in which some worker has differed.
    settled : set
        Those variables, and the ones in which a worker may differ.
    """

    call: Callable[..., Answers]
    roots: dict[str, Any]
    expected: Expected
    values: dict[Variable, Any]
    settled: set[Variable]
    sender: tuple[uuid.UUID, int]

    def install(self) -> Differences:
        """In a worker, take the caller's values. Gives the variables that still differ."""
        self._reseeded: dict[int, Any] = {}
        self.next_search = math.inf
        if self.sender == _this_process():
            return {}
        changed = bool(_REPLACED or self.values)
        self.set_variables()
        if differences := self.expected.differences(self.settled):
            return differences
        reached = Reads(self.roots).reached
        for function in filter(is_cached, reached if changed else ()):
            function.cache_clear()
        reseed_numba(reached)
        self.reseed_generators()
        return {}

    def set_variables(self) -> None:
        """Undo what was set for another run, and set what this one needs."""
        if self.sender == _this_process():
            return
        while _REPLACED:
            variable, value = _REPLACED.pop()
            variable.set(value)
        self.expected.import_modules()
        for variable, value in self.values.items():
            if variable.holder() is None:
                continue
            own = variable.get()
            try:
                variable.set(value)
            except (AttributeError, TypeError, ValueError):
                raise InputError(
                    f"{variable} is not the same in a worker, and cannot be set there. If the "
                    "file was edited, reload it; otherwise make the change in the file itself"
                ) from None
            _REPLACED.append((variable, own))

    def reseed_generators(self) -> bool:
        """Give this worker's generators their own streams. True if the step has gained one."""
        if self.sender == _this_process():
            return False
        began = time.monotonic()
        reads, known = Reads(self.roots), self._reseeded
        self._reseeded = {id(found): found for found in reads.generators if position(found)}
        new = [found for key, found in self._reseeded.items() if key not in known]
        reseed([*new, *global_generators().values()])
        if _GENERATOR_MAKERS & reads.names.union(name for _, name in reads.globals):
            excess = time.monotonic() - began - _QUICK_SEARCH_SECONDS
            self.next_search = began + _WORK_PER_SEARCH * excess
        return len(self._reseeded) > len(known)


class Packer:
    """Makes the parcel, and adds to it what workers turn out to lack.

    What the `initializer` of an executor assigns to is left to each worker.
    """

    def __init__(
        self, call: Callable[..., Answers], roots: dict[str, Any], initializer: Any
    ) -> None:
        self._reads = Reads(roots)
        expected = Expected.of(self._reads, Reads({"step": initializer}).written)
        self._parcel = Parcel(call, roots, expected, {}, set(), _this_process())
        self.packed = pickled(self._parcel)

    def add(self, differences: Differences) -> None:
        parcel = self._parcel
        new = [variable for variable in differences if variable not in parcel.settled]
        for variable in new:
            parcel.settled.add(variable)
            try:
                cloudpickle.dumps(variable.get())
            except Exception as error:
                self._leave_to_workers(variable, differences[variable], error)
            else:
                parcel.values[variable] = variable.get()
        if new:
            self.packed = pickled(parcel)

    def _leave_to_workers(self, variable: Variable, theirs: dict[str, str], error: Any) -> None:
        """That is sound only if it differs in what the step changes itself, such as a counter."""
        ours = self._parcel.expected.fingerprint(variable, self._reads)
        if edits := ours.edits(theirs, set()):
            raise InputError(
                f"{describe(edits)} is not the same in a worker, and {variable} cannot be sent "
                f"there ({error}). Set it in the file itself, keep it apart from files, locks and "
                "connections, or pass executor=ThreadPoolExecutor(n)"
            ) from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the global generators and their functions by name, as a copy would not be fed."""

    def reducer_override(self, value: Any) -> Any:
        is_method = type(value) in (MethodType, BuiltinMethodType)
        for name, generator in global_generators().items():
            if value is generator:
                return _global, (name,)
            if is_method and value.__self__ is generator:
                return _global, (name, value.__name__)
        return super().reducer_override(value)


def _global(name: str, method: str | None = None) -> Any:
    generator = global_generators()[name]
    if method is None:
        return generator
    return global_functions(name).get(method) or getattr(generator, method)


def pickled(value: Any) -> bytes:
    try:
        file = io.BytesIO()
        _Pickler(file).dump(value)
        return file.getvalue()
    except Exception as error:
        raise InputError(
            f"the step or its labels cannot be sent to a worker ({error}); open files, locks and "
            "connections inside the step, or pass executor=ThreadPoolExecutor(n)"
        ) from None

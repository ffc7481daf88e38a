"""Feeds the global generators from a call's own noise."""

import random
import threading
from functools import partial
from typing import Any

import numpy as np

from dualmdp.sampling.global_hooks import (
    NUMPY,
    PYTHON,
    Diversion,
    current_targets,
    global_generators,
)
from dualmdp.sampling.global_laws import FedRandom, FedRandomState

_FED = {NUMPY: FedRandomState, PYTHON: FedRandom}


def _ordinary_generators(seed: int) -> dict[str, Any]:
    return {NUMPY: np.random.RandomState(seed), PYTHON: random.Random(seed)}


class _Spares(threading.local):
    """A thread's generators for a call that seeds a global one. They are slow to make."""

    def __init__(self) -> None:
        self.generators = _ordinary_generators(0)


_spares = _Spares()


class _Targets(dict[str, Any]):
    """Each is made when a step first uses it, so a step that uses neither pays nothing."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.fed: dict[str, Any] = {}
        self.seeded: set[str] = set()

    def __missing__(self, name: str) -> Any:
        hand_over = partial(self._hand_over, name)
        self[name] = self.fed[name] = _FED[name](self.rng, _spares.generators[name], hand_over)
        return self[name]

    def _hand_over(self, name: str) -> None:
        self[name] = _spares.generators[name]
        self.seeded.add(name)


class Feed(Diversion):
    """Within ``with``, what this thread draws from a global generator comes from `rng`.

    A call that seeds one, or handles its state, goes on with an ordinary generator as it asked.

    Attributes
    ----------
    seeded : set of str
        The names of those generators. If there are any, call `unseed` before the next call.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._own, outer = _Targets(rng), current_targets()
        self.seeded = self._own.seeded
        super().__init__(outer if type(outer) is _Substituted else self._own)

    @property
    def used(self) -> frozenset[str]:
        """The names of the global generators that have been used."""
        return frozenset(self._own)

    def unseed(self) -> None:
        self._own.update(self._own.fed)
        self.seeded.clear()


class _Substituted(dict[str, Any]):
    """Targets that a `Feed` leaves in place."""


class Substitutes(Diversion):
    """Within ``with``, two ordinary generators stand in for the global ones, and nothing is fed.

    The checks on a step need to see its use of these apart from its use of `rng`. With
    substitutes they come out the same each time, and leave the user's generators alone.
    """

    def __init__(self) -> None:
        targets = _Substituted(_ordinary_generators(0))
        super().__init__(targets)
        self.generators = list(targets.values())


def is_fed() -> bool:
    """Whether this thread is within a `Feed` that has taken effect."""
    return type(current_targets()) is _Targets


def seedable_generator() -> Any:
    """The generator that ``np.random.seed`` would seed in this thread."""
    targets = current_targets()
    if type(targets) is _Targets:
        targets = _spares.generators
    return (targets or global_generators())[NUMPY]

"""The call's `rng`, in the form of each kind of generator that an environment may hold."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from dualmdp.sampling.global_hooks import (
    NUMPY,
    PYTHON,
    Diversion,
    global_generators,
)
from dualmdp.sampling.global_laws import FedRandom

_LARGEST_INTEGER = 2**62
_ALIKE = frozenset(
    {"beta", "binomial", "chisquare", "choice", "exponential", "gamma", "geometric", "lognormal"}
    | {"multinomial", "negative_binomial", "normal", "permutation", "poisson", "random", "shuffle"}
    | {"standard_normal", "triangular", "weibull"}
)
"""The methods that a `Generator` has with the arguments and the law that a `RandomState` has."""


class LentState:
    """Passes for a `RandomState`. It is none, as making one takes longer than most steps."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.random.RandomState

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return LentState, (self._rng,)

    def __getattr__(self, name: str) -> Any:
        if name in _ALIKE:
            return getattr(self._rng, name)
        if name in ("seed", "set_state"):
            return _ignore
        return getattr(np.random.RandomState(self._rng.bit_generator), name)

    def rand(self, *shape: int) -> Any:
        return self._rng.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self._rng.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self._rng.random(size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._rng.uniform(low, high, size)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        drawn = self._rng.integers(low, high, size, np.int64 if dtype is int else dtype)
        return int(drawn) if dtype is int and not np.ndim(drawn) else drawn


class LentRandom(FedRandom):
    """A `random.Random`. Its commonest methods go straight to `rng`, where they can be traced."""

    gauss_next = None

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def __reduce__(self) -> tuple[Any, ...]:
        return LentRandom, (self.rng,)

    def seed(self, a: Any = None, version: int = 2) -> None:
        """Whatever the seed, each call is to have random numbers of its own."""

    def randrange(self, start: int, stop: int | None = None, step: int = 1) -> int:
        values = range(start) if stop is None else range(start, stop, step)
        if values[_LARGEST_INTEGER:]:
            return super().randrange(start, stop, step)
        return self.choice(values)  # type: ignore[no-any-return]

    def randint(self, a: int, b: int) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[int(self.rng.integers(len(seq)))]

    def choices(
        self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
    ) -> list[Any]:
        if weights is None and cum_weights is None:
            return [self.choice(population) for _ in range(k)]
        given = np.array([] if weights is None else list(weights), float)
        is_usual = cum_weights is None and len(given) == len(population) and (given >= 0).all()
        if not (is_usual and 0 < given.sum() < np.inf):
            listed = given.tolist() or weights
            return super().choices(population, listed, cum_weights=cum_weights, k=k)
        chances = given / given.sum()
        return [population[self.rng.choice(len(chances), p=chances)] for _ in range(k)]

    def uniform(self, a: float, b: float) -> float:
        return a + (b - a) * self.rng.random()


def lent_as_globals(rng: np.random.Generator) -> Diversion:
    """Lets tracing follow ``np.random`` and ``random``. A sampled call has them fed already."""
    return Diversion({NUMPY: LentState(rng), PYTHON: LentRandom(rng)})


def lender_for(value: Any) -> Callable[[Any], Any] | None:
    """What makes its replacement from `rng`, if the value is a generator other than the globals."""
    kind = type(value)
    if issubclass(kind, np.random.Generator):
        return _itself
    if not issubclass(kind, LentState | np.random.RandomState | random.Random):
        return None
    if any(value is each for each in global_generators().values()):
        return None
    return LentRandom if issubclass(kind, random.Random) else LentState


def is_lent(generator: Any, rng: np.random.Generator) -> bool:
    return generator is rng or type(generator) in (LentState, LentRandom)


def _itself(rng: np.random.Generator) -> np.random.Generator:
    return rng


def _ignore(*arguments: Any, **keywords: Any) -> None:
    """Whatever the seed, each call is to have random numbers of its own."""

"""Random generators that a step draws from in place of the one that it is handed."""

import pickle
import random
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np

from dualmdp.runtime.jit import kernel
from dualmdp.sampling.reads.parts import digest


def position(generator: Any) -> str:
    """Text that changes whenever the generator is drawn from or spawns another."""
    if isinstance(generator, random.Random):
        return digest(repr(random.Random.getstate(generator)))
    if isinstance(generator, np.random.SeedSequence):
        return str(generator.n_children_spawned)
    bits = _bits(generator)
    return "" if bits is None else digest(pickle.dumps((bits.state, bits.seed_seq)))


def reseed(generators: Iterable[Any], seed: list[int] | None = None) -> None:
    """Move each generator, in place, to a stream of its own. Without `seed`, a fresh one."""
    seeds = np.random.default_rng(seed)
    for generator in generators:
        entropy = int.from_bytes(seeds.bytes(16))
        if isinstance(generator, random.Random):
            generator.seed(entropy)
        elif isinstance(generator, np.random.SeedSequence):
            np.random.SeedSequence.__init__(generator, entropy)
        elif (bits := _bits(generator)) is not None:
            bits.state = type(bits)(entropy).state
            if isinstance(bits.seed_seq, np.random.SeedSequence):
                np.random.SeedSequence.__init__(bits.seed_seq, entropy)
            if isinstance(generator, np.random.RandomState):
                # It keeps the second of each pair of normal numbers.
                generator.set_state(bits.state | {"has_gauss": 0, "gauss": 0.0})


def reseed_numba(reached: Iterable[Any]) -> None:
    """Compiled functions have global generators of their own, one for each thread."""
    if any(map(numba.extending.is_jitted, reached)):
        _seed_numba(*np.random.SeedSequence().generate_state(2).tolist())


@kernel
def _seed_numba(first: int, second: int) -> None:
    np.random.seed(first)  # noqa: NPY002
    random.seed(second)


def is_private(generator: Any) -> bool:
    """Whether it has a state, and is not an `rng` that the step has kept."""
    has_no_state = isinstance(generator, np.random.SeedSequence | random.SystemRandom)
    return not has_no_state and _bits(generator) is not None


def _bits(generator: Any) -> Any:
    """The bit generator, or None for one of ours, which a step may have kept from a call."""
    bits = getattr(generator, "_bit_generator", generator)
    is_ours = any(type(each).__module__.startswith("dualmdp.") for each in (generator, bits))
    return None if is_ours else bits

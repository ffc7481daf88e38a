"""Sets a step's other generators back, so that a call can be repeated with the same numbers."""

import ctypes
import pickle
from typing import Any

from dualmdp.sampling.global_hooks import Diversion, global_generators
from dualmdp.sampling.rules.seeds import numba_twisters
from dualmdp.sampling.rules.variables import Location, Saved

_NUMBA_STATE_BYTES = 2516
"""From a twister's position to its flag for a spare normal number, in Numba's ``rnd_state_t``."""


class GeneratorStates:
    """The present states of the global generators, Numba's, and these `private` ones.

    The order of a list that the step has `shuffled` in place is a source of randomness too.
    """

    def __init__(self, private: list[Any], shuffled: list[Location]) -> None:
        self._orders = Saved(shuffled)
        generators = [*global_generators().values(), *private]
        self._generators = [getattr(each, "bit_generator", each) for each in generators]
        self._addresses = [twister.position for twister in numba_twisters().values()]
        self._states = self.now()

    def now(self) -> tuple[list[bytes], list[bytes]]:
        compiled = [ctypes.string_at(address, _NUMBA_STATE_BYTES) for address in self._addresses]
        with Diversion(None):
            return [pickle.dumps(each.__getstate__()) for each in self._generators], compiled

    def moved(self) -> bool:
        return self.now() != self._states or bool(self._orders.changed())

    def restore(self) -> None:
        self._orders.restore()
        with Diversion(None):
            for generator, state in zip(self._generators, self._states[0], strict=True):
                generator.__setstate__(pickle.loads(state))
        for address, state in zip(self._addresses, self._states[1], strict=True):
            ctypes.memmove(address, state, len(state))

"""Observes the calls that a run makes anyway, in whichever process makes them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from dualmdp.sampling.bits import TicketBits, has_drawn
from dualmdp.sampling.rules.memory import Memory
from dualmdp.sampling.rules.seeds import Seeding, Watch
from dualmdp.sampling.rules.variables import Saved, locations_of_labels

_REMAPPED_AFTER = (1, 2, 4, 8)
"""After these blocks, a step's memory is mapped again, as its first calls may have added to it."""


@dataclass
class Signs:
    """What was seen of one block.

    Attributes
    ----------
    remembers : bool
        The step changed something that it may read in a later call.
    may_seed : bool
        Its code names a way to seed a generator.
    mutated : (int, str) or None
        A call whose state or action the step changed, and the attribute.
    reused : (int, str) or None
        A call whose next state the step changed afterwards, and the attribute.
    drew : dict
        For each watched call, whether it drew from `rng`.
    draws : dict or None
        For a batch, how many numbers each kind of draw gave.
    batches : list
        For a block that was made in several batches, the size and the `draws` of each.
    """

    seedings: list[Seeding] = field(default_factory=list)
    remembers: bool = False
    may_seed: bool = False
    mutated: tuple[int, str] | None = None
    reused: tuple[int, str] | None = None
    drew: dict[int, bool] = field(default_factory=dict)
    draws: dict[Hashable, int] | None = None
    batches: list[tuple[int, dict[Hashable, int]]] = field(default_factory=list)


class Observer:
    """Each process has its own. `blocks` counts those that it has seen."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self.step = step
        self._memory: Memory | None = None
        self.blocks = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.step,)

    def memory(self) -> Memory:
        return self._memory or self._map_memory()

    def watched(self, signs: Signs, call: int, state: Any, action: Any, rng: Any) -> Any:
        """Make a call, and note what it seeds and whether it draws."""
        # To read the state of our own bit generator would change the call's streams.
        bits = rng.bit_generator
        before = None if isinstance(bits, TicketBits) else bits.state
        with Watch(signs.seedings, call, self.memory().generators):
            answer = self.step(state, action, rng)
        signs.drew[call] = bits.state != before if before else has_drawn(bits.registers)
        return answer

    def end_block(self, signs: Signs, refilled: set[int] | None = None) -> None:
        """`refilled` has the identities of containers that only carried answers."""
        memory = self.memory()
        signs.remembers = memory.is_overwritten or any(
            id(location.holder) not in (refilled or ()) for location in self._saved.changed()
        )
        signs.may_seed = memory.may_seed
        self.blocks += 1
        if self.blocks in _REMAPPED_AFTER and memory.may_grow and not memory.is_large:
            self._map_memory()

    def _map_memory(self) -> Memory:
        memory = Memory(self.step)
        self._saved, self._memory = Saved(memory.locations), memory
        return memory


class LabelGuard:
    """Within ``with``, notes a change to the labels of the calls from `first` on, and undoes it."""

    def __init__(self, signs: Signs, first: int, states: list[Any], actions: list[Any]) -> None:
        self._signs, self._first = signs, first
        self._calls = states, actions
        distinct = {id(label): label for label in (*states, *actions)}
        self._saved = Saved(locations_of_labels(list(distinct.values())))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: object) -> None:
        changed = self._saved.changed()
        if not changed:
            return
        self._saved.restore()
        for call, labels in enumerate(zip(*self._calls, strict=True), self._first):
            if any(part.holder is changed[0].holder for part in locations_of_labels([*labels])):
                self._signs.mutated = self._signs.mutated or (call, changed[0].name)
                return

"""Chooses the calls to watch, and turns what was seen of them into a refusal."""

import numpy as np

from dualmdp.core.errors import UnsoundError
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests, Transitions
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.rules.batches import DrawRecord, OutcomeRecord
from dualmdp.sampling.rules.observer import Signs
from dualmdp.sampling.rules.seeds import Seeding, SeedRecord

_STRIDE, _CLOSE_STRIDE = 509, 7
"""One draw of a pair in this many is watched, at about 10 µs each: more if the step may seed."""
_MOST_PAIRS, _SPREAD = 2048, (5**0.5 - 1) / 2
"""Of more pairs, this many are watched. Multiples of the golden ratio spread them evenly."""
_EARLY_PAIRS, _EARLY_DRAWS = 16, 3
"""So is each pair's first draw, and a few more of these, so that any run sees a pair twice."""
_MOST_ROUTINE, _MOST_ALERTED = 4096, 16_384
"""Bounds on the time spent: calls watched in all, and while some seeding is not yet understood."""
_REPEATED_CALLS, REPEATED_BATCHES = 12, 4
"""How often a seed must recur. One of ten that is drawn from `rng` does so once in 10,000 runs."""
_CLOSELY_WATCHED_CALLS, _BATCH_STRIDE = 1 << 19, 16
"""Each batch is watched until there have been this many calls, and then one in this many."""

_SHARED = "draw a number for each call, as in rng.random(len(states))"


class Judge:
    """For a step that is called one transition at a time.

    Attributes
    ----------
    remembers : bool
        The step was seen to change something that it may read in a later call.
    stopped_drawing : int or None
        A pair that drew from `rng` in one call and not in a later one, as if from a cache.
    """

    def __init__(self, space: Space, noise: Noise, repeats: int = _REPEATED_CALLS) -> None:
        self._space, self._noise = space, noise
        self.seeds = SeedRecord(repeats)
        self.remembers = False
        self.stopped_drawing: int | None = None
        self._drawing: set[int] = set()
        self._routine = self._alerted = 0
        self._stride = _STRIDE

    def watched(self, requests: Requests, routinely: bool = True) -> list[int]:
        """The positions of the calls to watch."""
        if self.seeds.undecided and self._alerted < _MOST_ALERTED:
            count = min(len(requests), _MOST_ALERTED - self._alerted, 2 * _STRIDE)
            self._alerted += count
            return list(range(count))
        if not routinely or self._routine > _MOST_ROUTINE:
            return []
        is_early = requests.draw < np.where(requests.pair < _EARLY_PAIRS, _EARLY_DRAWS, 1)
        # The actions of a state share their random numbers, so each is watched at other draws.
        due = np.flatnonzero(is_early | ((requests.draw + requests.pair) % self._stride == 0))
        is_chosen = requests.pair[due] * _SPREAD % 1 < _MOST_PAIRS / self._space.pairs
        positions: list[int] = due[is_chosen].tolist()
        self._routine += len(positions)
        return positions

    def verdict(self, requests: Requests, signs: Signs, block: Transitions) -> UnsoundError | None:
        self.remembers |= signs.remembers
        self._stride = _CLOSE_STRIDE if signs.may_seed and not self.seeds.any_seen else _STRIDE
        for call, drew in signs.drew.items():
            pair = int(requests.pair[call])
            if drew:
                self._drawing.add(pair)
            elif pair in self._drawing:
                self.stopped_drawing = pair
        problem = self._problem(requests, signs, block)
        return UnsoundError(problem) if problem else None

    def _problem(self, requests: Requests, signs: Signs, block: Transitions) -> str | None:
        def where(call: int) -> str:
            return f"for {self._space.describe(requests.pair[call])}"

        if signs.mutated:
            call, name = signs.mutated
            return (
                f"{where(call)}, step changed {name!r} in the state or the action that it was "
                "given, which later calls are given too; change a copy, as from "
                "dataclasses.replace or copy.deepcopy"
            )
        if signs.reused:
            call, name = signs.reused
            return (
                f"{where(call)}, step returned a next state whose {name!r} it changed in another "
                "call; return a new object each time, or a tuple"
            )
        if not signs.seedings:
            return None
        tickets = self._noise.tickets(requests, self._space.state_of(requests.pair))
        fixed = self.seeds.fixed(signs.seedings, requests.pair, tickets)
        return fixed and f"{where(fixed.call or 0)}, {describe_fixed_seed(fixed)}"


def describe_fixed_seed(seeding: Seeding) -> str:
    return (
        f"step draws from a generator with the same seed at each call ({seeding.site}), so all "
        "its calls get the same numbers; draw from rng, or seed with rng.integers(2**32). To "
        "repeat a run, give it seed=..., and build a fixed table outside the step"
    )


def shared_draw(method: str, calls: int) -> str:
    return (
        f"step draws as few numbers from rng.{method} for a batch of {calls:,} calls as for any "
        f"other, so the calls share them; {_SHARED}"
    )


class BatchJudge(Judge):
    def __init__(self, space: Space, noise: Noise) -> None:
        super().__init__(space, noise, REPEATED_BATCHES)
        self._draws, self._outcomes = DrawRecord(), OutcomeRecord(space.pairs)
        self._batches = self._calls = 0
        self._is_due = True

    def watched(self, requests: Requests, routinely: bool = True) -> list[int]:
        """A batch is watched as a whole, under its first position."""
        return [0] if self._is_due or self.seeds.undecided else []

    def _problem(self, requests: Requests, signs: Signs, block: Transitions) -> str | None:
        is_due = self._is_due
        self._batches += 1
        self._calls += len(requests)
        self._is_due = self._calls < _CLOSELY_WATCHED_CALLS or not self._batches % _BATCH_STRIDE
        if problem := super()._problem(requests, signs, block):
            return problem
        if len(block) < len(requests):
            return None
        if method := self._draws.shared(len(block), signs.draws or {}, self.seeds.any_seen):
            return shared_draw(method, len(block))
        pair = self._outcomes.unlike(block) if is_due else None
        if pair is None:
            return None
        return (
            f"for {self._space.describe(pair)}, the outcomes of two batches differ far more than "
            f"chance allows; {_SHARED}, and keep nothing from one batch to the next"
        )

"""What an allocator is, the simplest one, and the survey that comes before any."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dualmdp.allocation.rounds import top_up
from dualmdp.certificates.bound import Bound
from dualmdp.core.arrays import Bools, Floats, Ints, first_largest, owners
from dualmdp.evidence.estimate import PolicyEstimate

_SURVEY_GROWTH = 4
"""A larger factor needs fewer rounds, and leaves a survey that is cut short more uneven."""


@dataclass(frozen=True)
class AllocationRule:
    """What the noise and the stopping rule ask of an allocator.

    Attributes
    ----------
    doubling : bool
        Counts are to be powers of two, at which Sobol' points are balanced.
    coupled : bool
        The actions of a state share their noise.
    for_bound : bool
        Only the certificate matters, because the run stops when it is tight enough.
    """

    doubling: bool
    coupled: bool
    for_bound: bool
    seed: int

    @property
    def floor(self) -> float:
        """No pair falls below this fraction of the mean count, rounded down to a power of two.

        It insures against errors that the shares cannot see. A bound sees all, and so needs less.
        """
        return 1 / 16 if self.for_bound else 1 / 4


@dataclass(frozen=True)
class Situation:
    """What is known when a round is planned.

    Attributes
    ----------
    requested : (pairs,) array
        The calls asked for so far.
    wanted, allowance : int
        About how many calls the round should have, and the most that it may.
    pairs : (pairs,) array
        The numbers of the pairs that are in play, which nearly always are all.
    """

    requested: Ints
    wanted: int
    allowance: int
    estimate: PolicyEstimate
    bound: Bound | None
    pairs: Ints

    def by_pair(self, amounts: Floats) -> Floats:
        """Amounts for the estimate's pairs, summed over a horizon's stages, for those in play."""
        return self.estimate.model.pooled(amounts)[self.pairs]

    @property
    def sizes(self) -> Ints:
        return self.estimate.model.successors.sizes[self.pairs]

    @property
    def leaders(self) -> Ints:
        """For each pair, the one of its state that the policy takes most."""
        first_pair = self.pairs.searchsorted(self.estimate.model.successors.space.first_pair)
        return first_largest(self.by_pair(self.estimate.weight), first_pair)[owners(first_pair)]


class Allocator(Protocol):
    def extra_calls(self, situation: Situation) -> Ints:
        """The calls of each pair in the next round: at least one in all."""


@dataclass(frozen=True)
class Uniform:
    """Every pair gets equally many calls."""

    rule: AllocationRule

    def extra_calls(self, situation: Situation) -> Ints:
        calls = situation.requested
        more = calls.min() if self.rule.doubling else situation.wanted // len(calls) + 1
        return top_up(calls, calls.min() + more, situation.allowance)


@dataclass
class Survey:
    """The first `size` calls of every pair, also of those that are found late.

    The level to which pairs are brought rises to `size` in steps, so that a run which is cut short
    has tried them all. Pairs numbered below `covered` have reached `level`.
    """

    size: int
    level: int = 1
    covered: int = 0

    def finished(self, pairs: int) -> bool:
        return self.covered >= pairs and self.level >= self.size

    def reopen(self, untried: Bools) -> None:
        """Go back to pairs that were passed over, and are now wanted."""
        if untried[: self.covered].any():
            self.covered = int(untried.argmax())

    def next_calls(self, requested: Ints, allowance: int, wanted: Bools) -> tuple[Ints, Ints]:
        """Some of the `wanted` pairs, and the calls of each."""
        if self.covered == len(requested):
            self.level = min(_SURVEY_GROWTH * self.level, self.size)
            self.covered = 0
        pairs = self.covered + np.flatnonzero(wanted[self.covered :])
        self.covered = len(requested)
        return pairs, top_up(requested[pairs], self.level, allowance)

"""Which of the states that tracing discovers are worth exploring, and which worth sampling.

Tracing meets outcomes that no sampler would, and they may lead ever further from the start. Two
measures decide where to stop. A state's *likelihood* is that of the best path to it, in which only
rare moves count, as sampling follows any chain of common ones. It is cheap, but a rare move that is
tried often enough does happen. So a result is exact only if the *exposure* of the start is
negligible too: the greatest chance, under any policy, of meeting a pair that was left out.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.allocation.reach import Reach
from dualmdp.core.arrays import Bools, Floats, by_group, owners, sparse
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import MDP
from dualmdp.core.solution import Solution
from dualmdp.core.traces import NEGLIGIBLE, TINY
from dualmdp.evidence.blend import Blend
from dualmdp.evidence.traced import Standing
from dualmdp.planning.criteria import Discounted

_NEGLIGIBLE_EXPOSURE = 1e-10
"""A probability of `NEGLIGIBLE` at each of `_LONG_RUN` steps."""

_LONG_RUN = 100_000
"""The steps for which a run is taken to last, if neither a discount nor a horizon says."""

_UNKNOWN_EXPOSURE = 1e-5
"""A state with more is left without advice, as its value rests on what was not explored."""

_RARE = 0.01
"""Of a pair's likeliest move. The default 256 calls miss an outcome this likely 8% of the time."""

_ALWAYS_EXPLORED = 1000
"""So many states are explored however unlikely they are, or twice the likely ones if that is more.
A small problem is then discovered completely."""

_WIDENING, _MOST_ROOM = 8, 250_000
"""While the pairs that are left out matter, so many times more states are explored, or this many in
all if they are few moves from the start. A tail without end then costs seconds, and not hours."""


@dataclass
class _Measured:
    """What has been worked out from the evidence as it stood at `version`."""

    version: tuple[int, int] | None = None
    likelihood: Floats | None = None
    exposure: Floats | None = None


class TracedReach(Reach):
    """`room` is the number of states, in the order found, that are explored however unlikely."""

    def __init__(self, goal: Goal, counts: Blend) -> None:
        super().__init__(goal, counts)
        self._traced = counts.traced
        self._measured = _Measured()
        self.room = _ALWAYS_EXPLORED

    @property
    def changes(self) -> bool:
        return True

    def pairs(self) -> Bools:
        """Those to be sampled. The step may never have been meant for a very unlikely state."""
        wanted = self._traced.are(Standing.GIVEN_UP)
        if not wanted.any():
            return wanted
        if self._goes_far:
            wanted &= self._by_pair(self._likelihood() >= TINY)
        return wanted & self._within_horizon()

    def to_trace(self) -> Bools:
        untried = self._traced.are(Standing.UNTRIED)
        if not untried.any():
            return untried
        untried &= self._within_horizon()
        if not (self._beyond_room(untried).any() and self._goes_far):
            return untried
        likely = self._likelihood() >= NEGLIGIBLE
        least = max(_ALWAYS_EXPLORED, 2 * int(likely.sum()))
        self.room = max(self.room, least)
        while True:
            wanted = untried & (self._by_pair(likely) | ~self._beyond_room(untried))
            if wanted.any() or not self._is_worth_widening(untried, least):
                return wanted
            self.room *= 2

    def is_complete(self) -> bool:
        """Whether no run would meet a pair that is not traced, within its horizon or at all."""
        left = ~self._traced.are(Standing.TRACED)
        if not (left.any() and self._goes_far):
            return not left.any()
        if not (left & self._within_horizon()).any():
            return True
        return not self._counts.sizes.any() and self._rest_is_remote()

    def is_nearly_complete(self) -> bool:
        """Whether so little is left out that the range of the known outcomes may stand in."""
        if not self._goes_far:
            return True
        return not self._goal.objective.average and self.start_exposure() <= _UNKNOWN_EXPOSURE

    def start_exposure(self) -> float:
        if not (self._goes_far and self._left_out().any()):
            return 0.0
        return float(self._counts.space.distribution(self._goal.start) @ self._exposure())

    def reported(self, solution: Solution) -> Solution:
        """Also without the states whose values rest on unlikely ones that were left unexplored."""
        solution = super().reported(solution)
        if not (solution.untried and self._goes_far):
            return solution
        left = self._left_out() & self._by_pair(self._likelihood() < TINY)
        if not left.any():
            return solution
        unlikely = by_group(np.add, 1.0 * left, self._counts.space.first_pair) > 0
        if self.start_exposure() <= _NEGLIGIBLE_EXPOSURE:
            unlikely |= self._exposure() > _UNKNOWN_EXPOSURE
        stages = self._goal.objective.horizon or 0
        unknown = np.tile(unlikely, stages + 1), np.tile(self._by_pair(unlikely), stages or 1)
        skipped = solution.skipped + int(left.sum())
        return replace(solution.without(*unknown), skipped=skipped, unlikely=int(unlikely.sum()))

    @property
    def _goes_far(self) -> bool:
        return self._goal.discovering and bool(self._traced.are(Standing.TRACED).any())

    def _by_pair(self, states: Bools) -> Bools:
        return states[owners(self._counts.space.first_pair)]

    def _beyond_room(self, pairs: Bools) -> Bools:
        first_pair, beyond = self._counts.space.first_pair, pairs.copy()
        beyond[: first_pair[min(self.room, len(first_pair) - 1)]] = False
        return beyond

    def _is_worth_widening(self, untried: Bools, least: int) -> bool:
        if (self.pairs() & (self._counts.sizes == 0)).any():
            return False  # Until these are sampled, they would count as left out.
        if self.room < _WIDENING * least:
            return not self._rest_is_remote()
        # A likelihood underflows after about a hundred rare moves, each of which takes a round.
        near = bool((untried & self._by_pair(self._likelihood() > 0)).any())
        return near and self.room < _MOST_ROOM and self.start_exposure() > _NEGLIGIBLE_EXPOSURE

    def _left_out(self) -> Bools:
        known = self._traced.are(Standing.TRACED) | (self._counts.sizes > 0)
        return ~known & self._within_horizon()

    def _rest_is_remote(self) -> bool:
        """Never under the average, where a state could hold the run for ever, however remote."""
        return not self._goal.objective.average and self.start_exposure() <= _NEGLIGIBLE_EXPOSURE

    def _current(self) -> _Measured:
        version = self._traced.version, int(self._counts.sizes.sum())
        if self._measured.version != version:
            self._measured = _Measured(version)
        return self._measured

    def _likelihood(self) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        measured, space = self._current(), self._counts.space
        if self._traced.least_probability >= _RARE:  # This spares a search in each of many rounds.
            return np.ones(len(space.states))
        if measured.likelihood is None:
            matrix = self._counts.successors().frequencies
            pair = owners(matrix.indptr)
            relative = matrix.data / by_group(np.maximum, matrix.data, matrix.indptr)[pair]
            rare = self._traced.are(Standing.TRACED)[pair] & (relative < _RARE)
            # A length of 0 would be no edge. Of several edges to a state, the shortest counts.
            lengths = np.where(rare, -np.log(matrix.data), NEGLIGIBLE)
            starts, states = matrix.indptr[space.first_pair], matrix.shape[1]
            moves = sparse(starts, matrix.indices, lengths, states)
            origins = np.flatnonzero(space.distribution(self._goal.start))
            measured.likelihood = np.exp(-dijkstra(moves, indices=origins, min_only=True))
        return measured.likelihood

    def _exposure(self) -> Floats:
        """The optimal values if only the pairs that are left out pay, and those end the run.

        For a run of T steps, a discount of T/(T + 1) loses at most a factor of e.
        """
        measured, goal = self._current(), self._goal
        if measured.exposure is None:
            discount, payment = goal.objective.discount, 1.0
            if goal.discounts_by_duration or not goal.objective.discounted:
                steps = goal.objective.horizon or _LONG_RUN
                discount, payment = steps / (steps + 1), np.e
            matrix, first_pair = (
                self._counts.successors().frequencies,
                self._counts.space.first_pair,
            )
            mdp = MDP(first_pair, matrix, payment * self._left_out(), ends=True)
            measured.exposure = Discounted(discount).optimise(mdp, 0.0).value
        return measured.exposure

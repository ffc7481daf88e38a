"""Which of the states that tracing discovers are worth exploring, and which worth sampling.

Tracing meets outcomes that no sampler would, and they may lead ever further from the start. A
state's *likelihood* is that of the best path to it, in which only rare moves count: sampling
follows any chain of common ones, however long.
"""

from dataclasses import replace

import numpy as np

from dualmdp.allocation.reach import Reach
from dualmdp.core.arrays import Bools, Floats, owners, sparse
from dualmdp.core.goal import Goal
from dualmdp.core.solution import Solution
from dualmdp.core.traces import NEGLIGIBLE, TINY
from dualmdp.evidence.blend import Blend
from dualmdp.evidence.traced import Standing

_RARE = 0.01
"""The default 256 calls of a pair miss an outcome this likely 8% of the time."""

_ALWAYS_EXPLORED = 1000
"""So many states are explored however unlikely they are, or twice the likely ones if that is more.
A small problem is then discovered completely."""


class TracedReach(Reach):
    def __init__(self, goal: Goal, counts: Blend) -> None:
        super().__init__(goal, counts)
        self._traced = counts.traced

    @property
    def changes(self) -> bool:
        return True

    def pairs(self) -> Bools:
        """Those to be sampled. The step may never have been meant for a very unlikely state."""
        wanted = self._traced.are(Standing.GIVEN_UP) & self._within_horizon()
        if wanted.any() and self._goes_far:
            wanted &= self._by_pair(self._likelihood() >= TINY)
        return wanted

    def to_trace(self) -> Bools:
        wanted, states = self._traced.are(Standing.UNTRIED), len(self._counts.space.states)
        if not wanted.any():
            return wanted
        if states > _ALWAYS_EXPLORED and self._goes_far:
            likely = self._likelihood() >= NEGLIGIBLE
            early = np.arange(states) < max(_ALWAYS_EXPLORED, 2 * likely.sum())
            wanted &= self._by_pair(likely | early)
        return wanted & self._within_horizon()

    def only_negligible(self, left: Bools) -> bool:
        """Whether no run would ever meet these pairs, within its horizon or at all."""
        if not (left.any() and self._goal.discovering):
            return not left.any()
        left = left & self._within_horizon()
        return not (left.any() and (left & self._by_pair(self._likelihood() >= NEGLIGIBLE)).any())

    def reported(self, solution: Solution) -> Solution:
        """Also without the unlikely states, if any of them was left unexplored."""
        solution = super().reported(solution)
        if not (solution.untried and self._goes_far):
            return solution
        likelihood = self._likelihood()
        left = self._by_pair(likelihood < TINY) & self._within_horizon() & (solution.spent == 0)
        if not left.any():
            return solution
        unlikely = likelihood < (NEGLIGIBLE if self.only_negligible(left) else TINY)
        stages = self._goal.objective.horizon or 0
        unknown = np.tile(unlikely, stages + 1), np.tile(self._by_pair(unlikely), stages or 1)
        skipped = solution.skipped + int(left.sum())
        return replace(solution.without(*unknown), skipped=skipped, unlikely=int(unlikely.sum()))

    @property
    def _goes_far(self) -> bool:
        return self._goal.discovering and bool(self._traced.are(Standing.TRACED).any())

    def _by_pair(self, states: Bools) -> Bools:
        return states[owners(self._counts.space.first_pair)]

    def _likelihood(self) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        space, matrix = self._counts.space, self._counts.successors().frequencies
        rare = self._traced.are(Standing.TRACED)[owners(matrix.indptr)] & (matrix.data < _RARE)
        # A length of exactly 0 would be no edge. Of several edges to a state, the shortest counts.
        lengths = np.where(rare, -np.log(matrix.data), NEGLIGIBLE)
        moves = sparse(matrix.indptr[space.first_pair], matrix.indices, lengths, matrix.shape[1])
        origins = np.flatnonzero(space.distribution(self._goal.start))
        return np.asarray(np.exp(-dijkstra(moves, indices=origins, min_only=True)))

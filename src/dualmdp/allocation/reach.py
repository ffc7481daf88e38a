"""Which of the discovered states a run can be in before its horizon ends.

States may have no end, as with a balance that can always grow, and yet only so many can be reached
in T decisions. One that takes T or more is never decided in, so its pairs are not called.
"""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Sparse, owners, sparse
from dualmdp.core.goal import Goal
from dualmdp.core.solution import Solution
from dualmdp.evidence.counts import Counts


class Reach:
    """All pairs are within reach, unless states are discovered under a horizon."""

    def __init__(self, goal: Goal, counts: Counts) -> None:
        self._goal, self._counts = goal, counts
        self._stages = goal.objective.horizon if goal.discovering else None

    @property
    def changes(self) -> bool:
        """Whether a pair that was passed over may be wanted later."""
        return self._stages is not None

    def pairs(self) -> Bools:
        """Those that are to be sampled."""
        return self._within_horizon()

    def _within_horizon(self) -> Bools:
        space = self._counts.space
        if self._stages is None or len(space.states) <= self._stages:
            return np.ones(space.pairs, bool)
        steps = _steps(self._moves(), space.distribution(self._goal.start) > 0)
        # A learner may have been told of a state, and not yet of the way there.
        return np.asarray(((steps < self._stages) | np.isinf(steps))[owners(space.first_pair)])

    def reported(self, solution: Solution) -> Solution:
        """Without the stages and states from which a pair that was left untried could be met."""
        if self._stages is None or not solution.untried:
            return solution
        space = self._counts.space
        skipped = ~self._within_horizon() & (solution.spent == 0)
        if not skipped.any():
            return solution
        edge = np.zeros(len(space.states), bool)
        edge[owners(space.first_pair)[skipped]] = True
        left = np.arange(self._stages, -1, -1)[:, None]
        unknown = _steps(self._moves().T.tocsr(), edge) < left
        pairs = unknown[:-1, owners(space.first_pair)]
        return replace(solution.without(unknown.ravel(), pairs.ravel()), skipped=int(skipped.sum()))

    def _moves(self) -> Sparse:
        """From each state to those that have followed it."""
        matrix, first_pair = self._counts.successors().frequencies, self._counts.space.first_pair
        return sparse(matrix.indptr[first_pair], matrix.indices, matrix.data, matrix.shape[1])


def _steps(moves: Sparse, origins: Bools) -> Floats:
    """The fewest moves from any of the `origins` to each state."""
    from scipy.sparse.csgraph import dijkstra

    found = dijkstra(moves, indices=np.flatnonzero(origins), unweighted=True, min_only=True)
    return np.asarray(found)

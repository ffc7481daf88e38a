"""The linear system of one policy, ``(I − αP)x = b``, by whichever method suits P."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.banded import BandedFactors, bandwidths
from dualmdp.planning.krylov import Krylov


class Chain:
    """A discounted Markov chain.

    With rewards on the right the solution is the value; transposed, with a start distribution
    on the right, it is the expected discounted visits to each state.
    """

    def __init__(self, matrix: Sparse, discount: float) -> None:
        self._matrix = matrix
        self._discount = discount
        self._krylov: dict[bool, Krylov] = {}
        self._stalled = False

    @classmethod
    def of(cls, mdp: MDP, policy: Sparse, discount: float) -> "Chain":
        return cls(policy @ mdp.transitions, discount)

    def solve(self, right: Floats, *, transposed: bool = False, accuracy: float = 1e-12) -> Floats:
        """Solve for a vector, or for each column of a matrix.

        The residual is at most `accuracy` times the largest entry on the right, or as small as
        rounding allows.
        """
        if self._banded:
            return self._banded.solve(right, transposed)
        if right.ndim == 2:
            solutions = [self.solve(b, transposed=transposed, accuracy=accuracy) for b in right.T]
            return np.column_stack(solutions)
        if not self._stalled:
            if transposed not in self._krylov:
                matrix = self._matrix.T.tocsr() if transposed else self._matrix
                self._krylov[transposed] = Krylov(matrix, self._discount)
            solution = self._krylov[transposed].solve(right, accuracy * np.abs(right).max())
            if solution is not None:
                return solution
            self._stalled = True
        return np.asarray(self._sparse_factors.solve(right, "T" if transposed else "N"))

    @cached_property
    def _banded(self) -> BandedFactors | None:
        below, above = bandwidths(self._matrix)
        size = self._matrix.shape[0]
        if size * (below + 8) * (above + 8) > 300 * (self._matrix.nnz + size) + 2e6:
            return None
        return BandedFactors(self._matrix, self._discount, below, above)

    @cached_property
    def _sparse_factors(self) -> Any:
        """The last resort: it cannot stall, but on a well-connected graph it fills in."""
        from scipy.sparse.linalg import splu

        return splu((eye_array(self._matrix.shape[0]) - self._discount * self._matrix).tocsc())


def occupancy(mdp: MDP, policy: Sparse, discount: float, start: Floats) -> Floats:
    """Expected discounted visits to each pair."""
    visits = Chain.of(mdp, policy, discount).solve(start, transposed=True)
    return np.asarray(np.maximum(visits, 0.0) @ policy)


def policy_value(mdp: MDP, policy: Sparse, discount: float) -> Floats:
    return Chain.of(mdp, policy, discount).solve(policy @ mdp.reward)

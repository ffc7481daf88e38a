"""The linear system of one policy, ``(I − αP)x = b``, by whichever method suits P."""

from typing import Any

import numpy as np
from scipy.sparse import eye_array

from dualmdp.core import threads
from dualmdp.core.arrays import Floats, Sparse, offsets, sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning import banded
from dualmdp.planning.krylov import Krylov
from dualmdp.planning.sweeps import Rows, follow


class Chain:
    """A discounted Markov chain.

    With rewards on the right the solution is the value; transposed, with a start distribution
    on the right, it is the expected discounted visits to each state.

    Parameters
    ----------
    ends : bool
        Some rows may sum to less than 1.
    """

    def __init__(self, rows: Rows, discount: float, ends: bool) -> None:
        self._rows, self._discount, self._ends = rows, discount, ends
        self._size = len(rows.begin)
        self.tiny = self._size <= 32
        self._slow = self.tiny
        self._krylov: dict[bool, Krylov] = {}
        self._band: banded.Factors | None = None
        self._band_cost = 0.0
        self._factors: Any = None

    def rows_changed(self) -> None:
        """Forget the factors, but not which methods suit. Only plain solves may follow."""
        self._band = self._factors = None
        for solver in self._krylov.values():
            solver.factor()

    @classmethod
    def of(cls, mdp: MDP, policy: Sparse, discount: float) -> "Chain":
        return cls(Rows.of(policy @ mdp.transitions), discount, mdp.ends)

    def solve(self, right: Floats, *, transposed: bool = False, accuracy: float = 1e-12) -> Floats:
        """Solve for a vector, or for each column of a matrix.

        The residual is at most `accuracy` times the largest entry on the right, or as small as
        rounding allows.
        """
        if right.ndim == 1:
            return self.solve_within(right, accuracy * np.abs(right).max(), transposed)
        if band := self._banded(right.shape[1]):
            return band.solve(right, transposed)
        columns = np.ascontiguousarray(right.T)
        for column in columns:
            column[:] = self.solve(column, transposed=transposed, accuracy=accuracy)
        return np.ascontiguousarray(columns.T)

    def solve_within(self, right: Floats, allowed: float, transposed: bool = False) -> Floats:
        """Solve for a vector, leaving a residual of at most `allowed`."""
        if not transposed and (solution := self.iterate(right, allowed)) is not None:
            return solution
        if band := self._banded(1):
            return band.solve(right, transposed)
        if not self._factors:
            if transposed not in self._krylov:
                rows = Rows.of(self._matrix().T.tocsr()) if transposed else self._rows
                self._krylov[transposed] = Krylov(rows, self._discount)
            solution = self._krylov[transposed].solve(right, allowed)
            if solution is not None:
                return solution
            self._factors = self._factor()
        return np.asarray(self._factors.solve(right, "T" if transposed else "N"))

    def iterate(self, right: Floats, allowed: float) -> Floats | None:
        """Plain iteration, or None if the chain mixes too slowly for that.

        If the rows sum to 1, a constant residual is removed at once, so only its span must shrink.
        """
        if self._slow or self._band:
            return None
        discount, rows = self._discount, self._rows
        parts = threads.stretches(rows.begin)
        parts[-1] = parts[-1][0], self._size
        x, result, sizes = right.copy(), np.empty(self._size), []
        while True:
            extremes = threads.over(parts, follow, *rows, discount, right, x, result)
            low, high = min(part[0] for part in extremes), max(part[1] for part in extremes)
            middle = 0.0 if self._ends else (low + high) / 2
            size = max(high - middle, middle - low)
            if discount * size <= allowed:
                result += discount / (1 - discount) * middle
                return result
            sizes.append(size)
            if len(sizes) > 4 and size > 0.5 * sizes[-5]:
                self._slow = True
                return None
            x, result = result, x

    def _banded(self, solves: int) -> banded.Factors | None:
        """The factors of the band, if they cost less than that many iterative solves."""
        if self._band is None and self._band_cost <= solves:
            below, above, entries = banded.extent(*self._rows[:3])
            work = self._size * (below + 1) * (above + 24)
            self._band_cost = work / (100 * (entries + self._size) + 3e5)
            if self._band_cost <= min(solves, 16):
                self._band = banded.Factors(self._rows, self._discount, below, above)
        return self._band

    def _matrix(self) -> Sparse:
        begin, end, columns, entries, _ = self._rows
        starts = offsets(end - begin)
        kept = np.repeat(begin - starts[:-1], end - begin) + np.arange(starts[-1])
        return sparse(starts, columns[kept], entries[kept], self._size)

    def _factor(self) -> Any:
        """The last resort: it cannot stall, but on a well-connected graph it fills in."""
        from scipy.sparse.linalg import splu

        return splu((eye_array(self._size) - self._discount * self._matrix()).tocsc())


def occupancy(mdp: MDP, policy: Sparse, discount: float, start: Floats) -> Floats:
    """Expected discounted visits to each pair."""
    visits = Chain.of(mdp, policy, discount).solve(start, transposed=True)
    return np.asarray(np.maximum(visits, 0.0) @ policy)


def policy_value(mdp: MDP, policy: Sparse, discount: float) -> Floats:
    return Chain.of(mdp, policy, discount).solve(policy @ mdp.reward)

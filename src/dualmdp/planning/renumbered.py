"""Krylov's method for a chain that nearly always moves one way, in a numbering that hides it.

Time may be in the state, with only a rare event leading back. In the order of a
depth-first search the matrix is then nearly triangular, so its incomplete factors are nearly exact.
"""

import numpy as np

from dualmdp.core.arrays import Floats, Ints, offsets
from dualmdp.planning.acyclic import depth_first_order
from dualmdp.planning.bellman import ChainRows, RowArrays
from dualmdp.planning.krylov import Krylov
from dualmdp.runtime.jit import kernel

_SAMPLED_ROWS = 256

_SCATTERED, _AGAINST = 0.1, 0.1
"""A numbering is changed if this share of the moves go far up and as many far down, and if in the
new order no more than this share go up. On a grid, whose own order is good, no move goes far."""

_FAR = 0.1
"""A move is far if it passes over this share of all states."""


class Renumbered:
    """As `Krylov`, with the states in the order in which a depth-first search finishes them."""

    def __init__(
        self, rows: ChainRows, order: Ints, discount: float, transposed: bool, centred: bool
    ) -> None:
        self._rows, self._given, self._centred = rows, (discount, transposed), centred
        self._use(order)

    def factor(self) -> None:
        self._use(depth_first_order(*self._rows[:3]))

    def solve(self, right: Floats, allowed: float) -> Floats | None:
        solution = self._krylov.solve(right[self._order], allowed)
        return None if solution is None else solution[self._number]

    def _use(self, order: Ints) -> None:
        self._order, self._number = order, _numbers(order)
        begin, end, columns, entries, _ = self._rows
        sizes = (end - begin)[order]
        starts = offsets(sizes)
        kept = np.repeat(begin[order] - starts[:-1], sizes) + np.arange(starts[-1])
        starts = starts.astype(np.uint32)
        rows = ChainRows(starts[:-1], starts[1:], self._number[columns[kept]], entries[kept], False)
        self._krylov = Krylov(rows, *self._given, centred=self._centred)


def krylov_for(
    rows: ChainRows, discount: float, transposed: bool, *, centred: bool
) -> Krylov | Renumbered:
    """A solver in the chain's own numbering, unless another is far better."""
    if scattered(rows[:]):
        order = depth_first_order(*rows[:3])
        if _shares_of_moves(rows[:], _numbers(order), 0)[0] <= _AGAINST:
            return Renumbered(rows, order, discount, transposed, centred)
    return Krylov(rows, discount, transposed, centred=centred)


def scattered(rows: RowArrays) -> bool:
    """Whether many moves go far up in the numbering, and many far down."""
    own = np.arange(len(rows[0]), dtype=np.uint32)
    return min(_shares_of_moves(rows, own, int(_FAR * len(own)))) >= _SCATTERED


def _numbers(order: Ints) -> Ints:
    number = np.empty_like(order)
    number[order] = np.arange(len(order))
    return number


@kernel
def _shares_of_moves(rows: RowArrays, number: Ints, distance: int) -> tuple[float, float]:
    """In a sample of rows, the shares of probability that go further than that up, and down."""
    begin, end, columns, entries, _ = rows
    up, down, total = 0.0, 0.0, 1e-300
    for row in range(0, len(begin), len(begin) // _SAMPLED_ROWS + 1):
        for place in range(begin[row], end[row]):
            step = np.int64(number[columns[place]]) - np.int64(number[row])
            up += entries[place] if step > distance else 0.0
            down += entries[place] if -step > distance else 0.0
            total += entries[place] if step else 0.0
    return up / total, down / total

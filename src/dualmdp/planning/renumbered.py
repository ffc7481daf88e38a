"""Better numberings for states, where the user's hides the shape of the model.

A chain may nearly always move one way, as when time is in the state and only a rare event leads
back. In the order of a depth-first search its matrix is nearly triangular, so its incomplete
factors are nearly exact. A corridor or a grid is solved fastest with neighbours side by side.
"""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, offsets, sparse, unpack
from dualmdp.core.mdp import MDP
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

_LEAST_STATES = 5000
"""A smaller model is solved soon enough in any numbering."""

_SEEDS, _NEARBY, _MANY_STEPS = 4, 1000, 12
"""A model is wide if, from one of a few states, the nearest so many take more than so many steps.

A random model with two successors for each state needs 10, and a square grid over 20.
"""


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
    if _scattered(rows[:]):
        order = depth_first_order(*rows[:3])
        if _shares_of_moves(rows[:], _numbers(order), 0)[0] <= _AGAINST:
            return Renumbered(rows, order, discount, transposed, centred)
    return Krylov(rows, discount, transposed, centred=centred)


def neighbours_together(mdp: MDP) -> tuple[MDP, Ints, Ints] | None:
    """A wide model with a scattered numbering, in the order of Cuthill and McKee. Else None.

    Also gives the former number of each state and of each pair.
    """
    if mdp.states < _LEAST_STATES:
        return None
    starts, columns, entries = unpack(mdp.transitions)
    starts = starts[mdp.first_pair]
    rows = starts[:-1], starts[1:], columns, entries, False
    seen, queue = np.zeros(mdp.states, np.bool_), np.empty(_NEARBY, np.uint32)
    if _steps_to_fill(rows, seen, queue) <= _MANY_STEPS or not _scattered(rows):
        return None
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    states = reverse_cuthill_mckee(sparse(starts, columns, entries, mdp.states).copy())
    number = _numbers(states)
    pairs = np.argsort(number[mdp.pair_state], kind="stable")
    moves = mdp.transitions[pairs]
    renumbered = replace(
        mdp,
        first_pair=offsets(np.diff(mdp.first_pair)[states]),
        transitions=sparse(moves.indptr, number[moves.indices], moves.data, mdp.states),
        reward=mdp.reward[pairs],
        duration=None if mdp.duration is None else mdp.duration[pairs],
    )
    return renumbered, states, pairs


def _scattered(rows: RowArrays) -> bool:
    own = np.arange(len(rows[0]), dtype=np.uint32)
    return min(_shares_of_moves(rows, own, int(_FAR * len(own)))) >= _SCATTERED


@kernel
def _steps_to_fill(rows: RowArrays, seen: Bools, queue: Ints) -> int:
    """The most levels that a breadth-first search from a seed has before it fills the queue."""
    begin, end, columns, _, _ = rows
    most = 0
    for seed in range(0, len(begin), len(begin) // _SEEDS + 1):
        queue[0], seen[seed] = seed, True
        done, size, steps = 0, 1, 0
        while done < size < len(queue):
            level, done, steps = queue[done:size], size, steps + 1
            for state in level:
                for column in columns[begin[state] : end[state]]:
                    if not seen[column] and size < len(queue):
                        queue[size], seen[column] = column, True
                        size += 1
        for state in queue[:size]:
            seen[state] = False
        most = max(most, steps)
    return most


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

"""Passes over a model without a discount. They never take a chance of leaving as ``1 − stay``."""

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.planning.bellman import RowArrays
from dualmdp.runtime.jit import Unpacked, kernel

Rows = tuple[Unpacked, Floats, Floats]
"""The pairs of a model: their transitions, their rewards and their leaks."""

REST = -1
"""The pair of a state that rests: it ends the run, and pays nothing."""


@kernel
def merge(
    members: Ints,
    node: Ints,
    offered: tuple[Ints, Bools, Bools],
    given: Rows,
    merged: Rows,
    numbering: tuple[Ints, Ints],
) -> int:
    """Write the rows of `members`, which are sorted by node. Gives the number of rows.

    Each pair is repeated until it leaves its node, and is left out if it never does. A move to a
    state whose `node` is -1 ends the run.
    """
    first_pair, allowed, resting = offered
    (starts, columns, entries), reward, leak = given
    (new_starts, new_columns, new_entries), new_reward, new_leak = merged
    new_first_pair, origin = numbering
    rows, end, previous = 0, np.uint64(0), -1
    for state in members:
        here = node[state]
        if resting[state] and here != previous:
            new_reward[rows], new_leak[rows], origin[rows] = 0.0, 1.0, REST
            rows += 1
            new_starts[rows] = end
        for pair in range(np.uint64(first_pair[state]), np.uint64(first_pair[state + 1])):
            if not allowed[pair]:
                continue
            begin, ending, onward, stays = end, leak[pair], 0.0, False
            for place in range(starts[pair], starts[pair + np.uint64(1)]):
                there = node[columns[place]]
                if there < 0:
                    ending += entries[place]
                elif there == here:
                    stays = True
                else:
                    new_columns[end], new_entries[end] = there, entries[place]
                    onward += entries[place]
                    end += np.uint64(1)
            new_reward[rows], new_leak[rows], origin[rows] = reward[pair], ending, pair
            if stays:
                leaving = ending + onward
                if leaving == 0:
                    continue
                new_reward[rows] /= leaving
                new_leak[rows] /= leaving
                for written in range(begin, end):
                    new_entries[written] /= leaving
            rows += 1
            new_starts[rows] = end
        new_first_pair[here + 1], previous = rows, here
    return rows


@kernel
def lingers(first_pair: Ints, matrix: Unpacked, reward: Floats, chance: float) -> bool:
    """Whether a pair stays in its state with more than this chance, other than by resting."""
    starts, columns, entries = matrix
    for state in range(len(first_pair) - 1):
        for pair in range(np.uint64(first_pair[state]), np.uint64(first_pair[state + 1])):
            begin, end, stay = starts[pair], starts[pair + np.uint64(1)], 0.0
            for place in range(begin, end):
                stay += entries[place] if columns[place] == state else 0.0
            if stay > chance and (reward[pair] != 0 or begin + 1 < end):
                return True
    return False


@kernel
def first_estimate(first_pair: Ints, rows: Rows, value: Floats, choice: Ints) -> None:
    """Solve the model in which a move to a later state is a move to where the run already is.

    Only pairs that can end the run or lead to an earlier state count, so the policy ends the run.
    """
    (starts, columns, entries), reward, leak = rows
    for state in range(len(value)):
        best = -np.inf
        for pair in range(np.uint64(first_pair[state]), np.uint64(first_pair[state + 1])):
            total, leaving = reward[pair], leak[pair]
            for place in range(starts[pair], starts[pair + np.uint64(1)]):
                weight = entries[place] if columns[place] < state else 0.0
                total += weight * value[columns[place]]
                leaving += weight
            if leaving > 0 and total / leaving > best:
                best, choice[state] = total / leaving, pair
        value[state] = best if choice[state] >= 0 else 0.0


@kernel
def mark_arrivals(rows: RowArrays, arrives: Bools, passes: int) -> bool:
    """Mark the states that lead to a marked one, to and fro. Gives whether all are then marked."""
    begin, end, columns, _, _ = rows
    for number in range(passes):
        left = False
        for i in range(len(arrives)):
            state = np.uint64(len(arrives) - 1 - i if number % 2 else i)
            if not arrives[state]:
                found = False
                for place in range(begin[state], end[state]):
                    found |= arrives[columns[place]]
                arrives[state] = found
                left |= not found
        if not left:
            return True
    return False


@kernel
def advantages(
    first_pair: Ints, rows: Rows, value: Floats, advantage: Floats, magnitude: Floats
) -> None:
    """Each pair's ``r + Σ p·(V' − V) − leak·V``, and the sum of its terms' sizes.

    This equals ``r + PV − V``, but rounds on the scale of the differences between values.
    """
    (starts, columns, entries), reward, leak = rows
    for state in range(len(value)):
        here = value[state]
        for pair in range(np.uint64(first_pair[state]), np.uint64(first_pair[state + 1])):
            total = -leak[pair] * here
            size = abs(total)
            for place in range(starts[pair], starts[pair + np.uint64(1)]):
                term = entries[place] * (value[columns[place]] - here)
                total += term
                size += abs(term)
            advantage[pair], magnitude[pair] = reward[pair] + total, abs(reward[pair]) + size

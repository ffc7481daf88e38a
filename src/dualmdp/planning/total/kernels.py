"""Passes over a model that keep each row's small chance of leaving accurate."""

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.runtime.jit import Unpacked, kernel

Rows = tuple[Unpacked, Floats, Floats]
"""The pairs of a model: their transitions, their rewards and their leaks."""


@kernel
def merge(pairs: Ints, nodes: Ints, node: Ints, given: Rows, merged: Rows, kept: Ints) -> int:
    """Write the row of each of `pairs`, repeated until it leaves its own node, in `nodes`.

    A move to a state whose `node` is -1 ends the run, and so does the pair -1. A pair that never
    leaves is left out. Gives the number of rows, and their positions among `pairs` in `kept`.
    """
    (starts, columns, entries), reward, leak = given
    (new_starts, new_columns, new_entries), new_reward, new_leak = merged
    rows = end = 0
    for i in range(len(pairs)):
        pair, begin = pairs[i], end
        ending, onward, paid, stays = 1.0, 0.0, 0.0, False
        if pair >= 0:
            ending, paid = leak[pair], reward[pair]
            for place in range(starts[pair], starts[pair + 1]):
                there = node[columns[place]]
                if there < 0:
                    ending += entries[place]
                elif there == nodes[i]:
                    stays = True
                else:
                    new_columns[end], new_entries[end] = there, entries[place]
                    onward += entries[place]
                    end += 1
        leaving = ending + onward if stays else 1.0
        if leaving > 0:
            for j in range(begin, end if stays else begin):
                new_entries[j] /= leaving
            new_reward[rows], new_leak[rows], kept[rows] = paid / leaving, ending / leaving, i
            rows += 1
            new_starts[rows] = end
    return rows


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

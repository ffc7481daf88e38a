"""What an estimated model says of a pair that was never tried: that it is worse than any other."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Ints, offsets, sparse
from dualmdp.core.errors import StateError
from dualmdp.core.mdp import MDP
from dualmdp.evidence.ranges import Ranges
from dualmdp.planning.criterion import Criterion

_TIE_BREAK = 1e-3


def restarting(mdp: MDP, sizes: Ints) -> MDP:
    """Under the average no run ends, so untried pairs lead to the state with the most outcomes.

    They take as long as a step usually does.
    """
    untried = sizes == 0
    usual = np.bincount(mdp.pair_state, sizes).argmax()
    count = int(untried.sum())
    moves = sparse(offsets(untried), np.full(count, usual), np.ones(count), mdp.states)
    duration = mdp.duration
    if duration is not None:
        duration = np.where(
            untried, duration[~untried].sum() / max(len(sizes) - count, 1), duration
        )
        duration[untried & (duration == 0)] = 1.0
    return replace(mdp, transitions=mdp.transitions + moves, duration=duration, ends=False)


def penalised(mdp: MDP, untried: Bools, ranges: Ranges, criterion: Criterion) -> MDP:
    """An untried pair is worth the lowest value that there can be.

    Where values have no floor, it pays the lowest reward, and is then as badly off as the worst
    state that is known.
    """
    if np.isfinite(ranges.relative[0]):
        return replace(mdp, reward=np.where(untried, ranges.untried, mdp.reward))
    lowest = min(ranges.low, 0.0)
    loss = max(-lowest, ranges.high) * mdp.states  # If the model has no optimum to go by.
    with suppress(StateError):
        best = criterion.optimise(replace(mdp, reward=np.where(untried, lowest, mdp.reward)))
        known = best.relative[np.isfinite(best.relative)]
        loss = -known.min(initial=0.0) if best.bias is None else float(np.ptp(known))
    worth = lowest - loss - _TIE_BREAK * (max(loss, -lowest, ranges.high) or 1.0)
    return replace(mdp, reward=np.where(untried, worth, mdp.reward))

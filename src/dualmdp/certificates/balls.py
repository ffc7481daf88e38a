"""The most that a next state can be worth when transitions lie in a Kullback-Leibler ball."""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse, sparse, unpack
from dualmdp.core.mdp import MDP
from dualmdp.runtime.jit import Unpacked, kernel

# These only trade time against tightness: the result is an upper bound wherever iteration stops.
_NEWTON_STEPS, _NEWTON_ACCURACY, _LONGEST_LOG_STEP = 20, 1e-3, 4.0

_UNBOUNDED_RADIUS = 30
"""A wider ball can move all but exp(−30), about 1e-13, of its mass, so it is taken to move all."""


@dataclass(frozen=True)
class Balls:
    """For each pair, the distributions q with ``KL(centre ‖ q) ≤ radius``.

    They may put mass on any state, on the end of the run if `can_end`, and on states not yet known.
    In an unrolled model, only the states of the next stage can follow.

    Attributes
    ----------
    centre : MDP
        Its rewards and terminal values are not used.
    ending : (pairs,) array
        The centre's probability that the run ends.
    durations : two (pairs,) arrays, or None
        The least and the most that each pair's mean duration can be, if the average goes by it.
    """

    centre: MDP
    ending: Floats
    radius: Floats
    can_end: bool
    durations: tuple[Floats, Floats] | None = None

    def best_future(self, value: Floats, beyond: float, needed: Floats | None = None) -> "Tilt":
        """Bound ``max q·value`` for each pair, where an unknown state has the value `beyond`.

        Where a cheaper bound is already below `needed`, that one is given.
        """
        starts, _, entries = matrix = unpack(self.centre.transitions)
        pairs = self.centre.pairs
        stages = self.centre.stages
        following = value.reshape(stages + 1, -1)[1:] if stages else value[None]
        best_state = following.argmax(axis=1)
        if stages:
            best_state += following.shape[1] * np.arange(1, stages + 1)
        top = np.maximum(value[best_state], max(beyond, 0.0 if self.can_end else -np.inf))
        tops = top, best_state, top == value[best_state]
        needed = np.full(pairs, -np.inf) if needed is None else needed
        bound, tilted = np.empty(pairs), np.zeros(len(entries) + pairs)
        successors = np.empty(len(tilted), np.int32)
        work = np.empty((2, np.diff(starts).max(initial=0) + 1))
        out = bound, successors, tilted
        _tilt(matrix, self.ending, self.radius, value, tops, needed, work, out)
        return Tilt(bound, sparse(starts + np.arange(pairs + 1), successors, tilted, len(value)))


@dataclass(frozen=True)
class Tilt:
    """An upper bound on each pair's expected next value, and transitions that about reach it."""

    bound: Floats
    transitions: Sparse


@kernel
def _tilt(
    matrix: Unpacked,
    ending: Floats,
    radius: Floats,
    value: Floats,
    tops: tuple[Floats, Ints, Bools],
    needed: Floats,
    work: Floats,
    out: tuple[Floats, Ints, Floats],
) -> None:
    """Row p of the result has one more entry than the centre's, for mass moved to the top.

    `tops` has, for each stage, the highest next value, the best state, and whether that has it.
    """
    top, best_state, top_is_state = tops
    starts, columns, entries = matrix
    bound, successors, tilted = out
    chance, returns = work[0], work[1]
    for pair in range(len(bound)):
        stage = pair // (len(bound) // len(top))
        begin, size = np.int64(starts[pair]), np.int64(starts[pair + 1] - starts[pair])
        for j in range(size):
            chance[j], returns[j] = entries[begin + j], value[columns[begin + j]]
            successors[begin + pair + j] = columns[begin + j]
        chance[size], returns[size] = ending[pair], 0.0
        outcomes = size + (ending[pair] > 0)
        bound[pair], moved = _maximise(
            chance, returns, outcomes, radius[pair], top[stage], needed[pair]
        )
        for j in range(size):
            tilted[begin + pair + j] = chance[j]
        successors[begin + pair + size] = best_state[stage]
        tilted[begin + pair + size] = moved if top_is_state[stage] else 0.0


@kernel
def _maximise(
    chance: Floats, returns: Floats, size: int, radius: float, top: float, needed: float
) -> tuple[float, float]:
    """Bound ``max q·returns``, overwrite `chance` with q, and give the mass that q moves to `top`.

    By duality the maximum is at most ``ν − exp(Σ p log(ν − f) − c)`` for every ν ≥ top, where p
    is `chance`, f is `returns` and c is `radius`.
    """
    mean, low, high = 0.0, np.inf, -np.inf
    for j in range(size):
        mean += chance[j] * returns[j]
        low, high = min(low, returns[j]), max(high, returns[j])
    if size == 0 or radius > _UNBOUNDED_RADIUS:
        for j in range(size):
            chance[j] = 0.0
        return top, 1.0
    top = max(top, high)
    cheap = min(mean + np.sqrt(radius / 2) * (high - low) + radius * (top - high), top)
    if cheap <= needed or top - mean <= 1e-12 * abs(top) or radius <= 0:
        return cheap, 0.0
    variance = 0.0
    for j in range(size):
        variance += chance[j] * (returns[j] - mean) ** 2
    # Newton's method on log(ν − high), for the ν at which the divergence of q equals the radius.
    rise = max(high - mean, 0.0)
    least = max(top - high, 1e-9 * (top - mean))
    gap = max(np.sqrt(variance / (2 * radius)) - rise, 0.1 * rise, least)
    for attempt in range(_NEWTON_STEPS):
        scale = gap + rise
        logs = first = second = 0.0
        for j in range(size):
            ratio = (mean - returns[j]) / scale
            logs += chance[j] * np.log1p(ratio)
            first -= chance[j] * ratio / (1 + ratio)
            second += chance[j] * (ratio / (1 + ratio)) ** 2
        divergence = logs + np.log1p(first)
        slope = (second - first * first) / (1 + first) * gap / scale
        if attempt == _NEWTON_STEPS - 1 or not (slope > 0 and divergence > 0):
            break
        step = np.log(divergence / radius) * divergence / slope
        moved = max(gap * np.exp(min(max(step, -_LONGEST_LOG_STEP), _LONGEST_LOG_STEP)), least)
        if abs(moved - gap) <= _NEWTON_ACCURACY * gap:
            break
        gap = moved
    kept = min(np.exp(divergence - radius), 1.0) if gap == least else 1.0
    for j in range(size):
        chance[j] *= kept / ((1 + (mean - returns[j]) / scale) * (1 + first))
    return min(mean - scale * np.expm1(logs - radius), cheap), 1 - kept

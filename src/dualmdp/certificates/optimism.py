"""The best value there can be when each pair's transitions lie in a Kullback-Leibler ball."""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, sparse, unpack
from dualmdp.core.mdp import MDP
from dualmdp.planning.criterion import Criterion
from dualmdp.runtime.jit import Unpacked, kernel

# These only trade time against tightness: the result is an upper bound wherever iteration stops.
_MOST_MODELS = 30
_SLACK_OF_RISE, _SLACK_OF_VALUE = 1e-4, 1e-6
_NEWTON_STEPS, _NEWTON_ACCURACY, _LONGEST_LOG_STEP = 20, 1e-3, 4.0
_VISITS_ACCURACY = 1e-4

_UNBOUNDED_RADIUS = 30
"""A wider ball can move all but exp(−30), about 1e-13, of its mass, so it is taken to move all."""


@dataclass(frozen=True)
class Balls:
    """For each pair, the distributions q with ``KL(centre ‖ q) ≤ radius``.

    They may put mass on any state, on the end of the run if `can_end`, and on states not yet known.

    Attributes
    ----------
    centre : MDP
        Its rewards and terminal values are not used.
    ending : (pairs,) array
        The centre's probability that the run ends.
    """

    centre: MDP
    ending: Floats
    radius: Floats
    can_end: bool

    def best_future(self, value: Floats, beyond: float, needed: Floats | None = None) -> "Tilt":
        """Bound ``max q·value`` for each pair, where an unknown state has the value `beyond`.

        Where a cheaper bound is already below `needed`, that one is given.
        """
        starts, _, entries = matrix = unpack(self.centre.transitions)
        pairs = self.centre.pairs
        best_state = int(value.argmax())
        top = max(value[best_state], beyond, 0.0 if self.can_end else -np.inf)
        top_is_state = top == value[best_state]
        needed = np.full(pairs, -np.inf) if needed is None else needed
        bound, tilted = np.empty(pairs), np.zeros(len(entries) + pairs)
        successors = np.full(len(tilted), best_state, np.int32)
        work = np.empty((2, np.diff(starts).max(initial=0) + 1))
        out = bound, successors, tilted
        _tilt(matrix, self.ending, self.radius, value, top, top_is_state, needed, work, out)
        return Tilt(bound, sparse(starts + np.arange(pairs + 1), successors, tilted, len(value)))


@dataclass(frozen=True)
class Tilt:
    """An upper bound on each pair's expected next value, and transitions that about reach it."""

    bound: Floats
    transitions: Sparse


@dataclass(frozen=True)
class Optimism:
    """An upper bound on a value.

    Attributes
    ----------
    value : (states,) array
    future : (pairs,) array
        An upper bound on each pair's expected next value.
    model, policy
        The most favourable model that was found, and the policy on it.
    """

    value: Floats
    future: Floats
    model: MDP
    policy: Sparse

    def visits(self, criterion: Criterion, start: Floats) -> Floats:
        chain = criterion.chain(self.model, self.policy)
        accuracy = criterion.per_step(_VISITS_ACCURACY)
        return np.maximum(chain.solve(start, transposed=True, accuracy=accuracy), 0.0)


def optimism(
    balls: Balls,
    reward: Floats,
    criterion: Criterion,
    beyond: float,
    fixed: Sparse | None = None,
    terminal_values: Floats | None = None,
) -> Optimism:
    """Bound the value of the best policy, or of a fixed one, over all models in the balls.

    Policy iteration runs over the models. Its result is then raised by the Bellman residual over
    1 − α, which makes it an upper bound however far the iteration got.
    """
    model = replace(balls.centre, reward=reward, ends=True, terminal_values=terminal_values)
    state = model.pair_state
    first = None
    live = np.diff(model.first_pair) > 0
    value: Floats = np.zeros(model.states)
    for _ in range(_MOST_MODELS):
        if fixed is None:
            optimum = criterion.optimise(model, guess=value)
            value, policy = optimum.value, optimum.policy
            needed = criterion.next_value(value[state] - reward)
        else:
            value, policy = criterion.policy_values(model, fixed).value, fixed
            needed = np.full(model.pairs, np.inf)
            needed[fixed.indices] = -np.inf
        tilt = balls.best_future(value, beyond, needed)
        returns = reward + criterion.present(tilt.bound)
        residual = returns - value[state] if fixed is None else (fixed @ returns - value)[live]
        slack = criterion.total(max(float(residual.max()), 0.0))
        first = value if first is None else first
        if slack <= _SLACK_OF_RISE * (value - first).mean() + _SLACK_OF_VALUE * np.abs(value).max():
            break
        # Rewards take up what the transitions leave out, such as mass sent to an unknown state.
        adjusted = returns - criterion.present(tilt.transitions @ value)
        model = replace(model, transitions=tilt.transitions, reward=adjusted)
    return Optimism(value + slack * live, tilt.bound + slack, model, policy)


@kernel
def _tilt(
    matrix: Unpacked,
    ending: Floats,
    radius: Floats,
    value: Floats,
    top: float,
    top_is_state: bool,
    needed: Floats,
    work: Floats,
    out: tuple[Floats, Ints, Floats],
) -> None:
    """Row p of the result has one more entry than the centre's, for mass moved to the top."""
    starts, columns, entries = matrix
    bound, successors, tilted = out
    chance, returns = work[0], work[1]
    for pair in range(len(bound)):
        begin, size = np.int64(starts[pair]), np.int64(starts[pair + 1] - starts[pair])
        for j in range(size):
            chance[j], returns[j] = entries[begin + j], value[columns[begin + j]]
            successors[begin + pair + j] = columns[begin + j]
        chance[size], returns[size] = ending[pair], 0.0
        outcomes = size + (ending[pair] > 0)
        bound[pair], moved = _maximise(chance, returns, outcomes, radius[pair], top, needed[pair])
        for j in range(size):
            tilted[begin + pair + j] = chance[j]
        tilted[begin + pair + size] = moved if top_is_state else 0.0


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

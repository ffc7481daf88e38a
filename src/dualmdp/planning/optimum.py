"""The optimal value and policy of a known model, with a checked bound."""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, offsets, unpack
from dualmdp.core.jit import vector_kernel
from dualmdp.core.mdp import MDP, deterministic
from dualmdp.planning.chain import Chain

RELATIVE_TOLERANCE = 1e-7
"""The default bound, as a fraction of the largest absolute value."""


@dataclass(frozen=True)
class Optimum:
    """A solved model.

    Attributes
    ----------
    value : (states,) array
    choice : (states,) array
        The best pair of each state, or -1 for a terminal state.
    error : float
        In no state is `value` further than this from the optimal value or from the policy's,
        and in none is the policy's regret larger.
    """

    value: Floats
    choice: Ints
    policy: Sparse
    error: float


def optimise(
    mdp: MDP, discount: float, tolerance: float | None = None, guess: Floats | None = None
) -> Optimum:
    """Policy iteration with inexact evaluation, until the bound meets `tolerance`.

    For any V, with d = TV − V, both the optimal value and the greedy policy's value lie between
    ``TV + α/(1 − α)·min d`` and ``TV + α/(1 − α)·max d``. The bound rests on that alone. There
    is no cap on iterations: only rounding can leave `error` above the tolerance.
    """
    value = np.zeros(mdp.states) if guess is None else guess.copy()
    choice = np.where(np.diff(mdp.first_pair) > 0, mdp.first_pair[:-1], -1)
    gain = np.empty(mdp.states)
    longest = np.diff(mdp.transitions.indptr).max(initial=0)
    rounding = (4 + np.sqrt(longest)) * 2.0**-53
    typical = _typical_size(mdp.reward) / (1 - discount)
    allowed, least, idle = np.inf, np.inf, 0
    while True:
        noise = rounding * np.abs(value).max()
        changed = _improve(
            mdp.first_pair,
            *unpack(mdp.transitions),
            mdp.reward,
            discount,
            value,
            noise,
            choice,
            gain,
        )
        low, high = gain.min(), gain.max()
        if mdp.ends:
            low, high = min(low, 0.0), max(high, 0.0)
        shift = 0.0 if mdp.ends else discount / (1 - discount) * (low + high) / 2
        estimate = value + gain + shift
        largest = np.abs(estimate).max()
        noise = max(noise, rounding * largest)
        error = (discount * (high - low) + 3 * noise) / (1 - discount)
        # One ruinous state must not make the default tolerance useless for the others.
        default = min(RELATIVE_TOLERANCE * (largest - error), 1e-4 * typical)
        target = default if tolerance is None else tolerance
        least, idle = (error, 0) if changed or error < least / 2 else (least, idle + 1)
        policy = deterministic(choice, mdp.pairs)
        if error <= target or high - low <= 4 * noise or idle > 8:
            return Optimum(estimate, choice, policy, float(error))
        allowed = min(0.8 * allowed, 0.05 * (high - low)) if changed else 0.0
        allowed = max(allowed, target * (1 - discount) / 4, noise)
        # Solving for rounding noise would magnify it by 1/(1 − α), and ties would never settle.
        gain[np.abs(gain) <= noise] = 0.0
        chain = Chain.of(mdp, policy, discount)
        value += chain.solve(gain, accuracy=min(allowed / max(high, -low), 0.1))


def value_with_bound(mdp: MDP, policy: Sparse, discount: float, tolerance: float | None) -> Optimum:
    """A policy's value, as the optimum of the model in which it is the only choice."""
    acts = np.diff(policy.indptr) > 0
    rule = policy[acts]
    only = MDP(offsets(acts), rule @ mdp.transitions, rule @ mdp.reward, mdp.ends)
    return optimise(only, discount, tolerance)


def _typical_size(rewards: Floats) -> float:
    sizes = np.sort(np.abs(rewards[:: len(rewards) // 1000 + 1]))
    sizes = sizes[sizes > 0]
    return float(sizes[len(sizes) // 2]) if len(sizes) else np.inf


@vector_kernel
def _improve(
    first_pair: Ints,
    starts: Ints,
    columns: Ints,
    entries: Floats,
    reward: Floats,
    discount: float,
    value: Floats,
    noise: float,
    choice: Ints,
    gain: Floats,
) -> int:
    changed = 0
    for state in range(len(value)):
        best, best_pair, kept = -np.inf, -1, 0.0
        for pair in range(first_pair[state], first_pair[state + 1]):
            total = 0.0
            for place in range(starts[pair], starts[pair + 1]):
                total += entries[place] * value[columns[place]]
            worth = reward[pair] + discount * total
            if worth > best:
                best, best_pair = worth, pair
            if pair == choice[state]:
                kept = worth
        if best > kept + noise:
            choice[state], kept = best_pair, best
            changed += 1
        gain[state] = kept - value[state]
    return changed

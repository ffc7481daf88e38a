"""The optimal value and policy of a known model, with a checked bound."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, offsets
from dualmdp.core.mdp import MDP, deterministic
from dualmdp.planning.chain import Chain
from dualmdp.planning.greedy import Greedy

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
    pairs: int
    error: float

    @cached_property
    def policy(self) -> Sparse:
        return deterministic(self.choice, self.pairs)


def optimise(
    mdp: MDP, discount: float, tolerance: float | None = None, guess: Floats | None = None
) -> Optimum:
    """Policy iteration with inexact evaluation, until the bound meets `tolerance`.

    For any V, with d = TV − V, both the optimal value and the greedy policy's value lie between
    ``TV + α/(1 − α)·min d`` and ``TV + α/(1 − α)·max d``. The bound rests on that alone. There
    is no cap on iterations: only rounding can leave `error` above the tolerance.
    """
    greedy, horizon = Greedy(mdp, discount), 1 / (1 - discount)
    if guess is not None:
        greedy.move(guess)
    chain, cold = Chain(greedy.rows, discount, mdp.ends), guess is None
    # One ruinous state must not blur all the others, so the residual must also be small beside
    # an ordinary reward, unless the user's own tolerance is met.
    sharp = 1e-4 * typical_size(mdp.reward)
    allowed, least_span, idle = math.inf, math.inf, 0.0
    while True:
        changed, low, high, least, most = greedy.improve()
        if mdp.ends:
            low, high = min(low, 0.0), max(high, 0.0)
        span, shift = high - low, 0.0 if mdp.ends else discount * horizon * (low + high) / 2
        largest = max(most + shift, -least - shift)
        noise = greedy.rounding * max(largest, greedy.largest)
        error = (discount * span + 5 * noise) * horizon
        wanted = RELATIVE_TOLERANCE * (largest - error) if tolerance is None else tolerance
        if error <= wanted:
            done = tolerance is not None or span <= sharp
        else:
            # Rounding at the scale of a far-off guess is no reason to stop.
            done = span <= min(4 * noise, sharp) and greedy.largest <= 4 * largest
        if span < least_span / 2:
            least_span, idle = span, 0.0
        elif not changed or span <= max(4 * noise, 1e-300):  # Rounding is coarser near underflow.
            idle += 0.05 if changed else 1.0
        if done or idle > 8:
            return Optimum(greedy.value + greedy.gain + shift, greedy.choice, mdp.pairs, error)

        # Evaluations get ever more exact, so that in the end this is plain policy iteration.
        if changed:
            chain.rows_changed()
        allowed = min(0.8 * allowed, 0.05 * span) if changed or allowed == math.inf else 0.0
        enough = min(max(wanted / horizon / 4, noise), sharp / 4)
        allowed = min(max(allowed, enough), span / 8)
        step = chain.iterate(greedy.gain, allowed)
        if step is not None:
            greedy.move(step)
        elif greedy.few_actions and cold and not chain.tiny:
            # In a maze, policy iteration spreads the news of a goal only a few cells at a time.
            greedy.relax(24, afresh=True)
            cold, allowed, least_span = False, math.inf, math.inf
        else:
            greedy.move(chain.solve_within(greedy.gain, allowed))
            if greedy.few_actions and changed > 0.003 * mdp.states and not chain.tiny:
                greedy.relax(6, afresh=False)


def value_with_bound(mdp: MDP, policy: Sparse, discount: float, tolerance: float | None) -> Optimum:
    """A policy's value, as the optimum of the model in which it is the only choice."""
    acts = np.diff(policy.indptr) > 0
    rule = policy[acts]
    only = MDP(offsets(acts), rule @ mdp.transitions, rule @ mdp.reward, mdp.ends)
    return optimise(only, discount, tolerance)


def typical_size(rewards: Floats) -> float:
    """The median size of those that are not zero, which no huge penalty disturbs."""
    sizes = np.sort(np.abs(rewards[:: len(rewards) // 1000 + 1]))
    sizes = sizes[sizes > 0]
    return float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else np.inf

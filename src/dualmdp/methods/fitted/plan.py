"""How the budget is divided, as tuned on the problems of `benchmarks.fitted`."""

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

from dualmdp.core.objective import Objective

ROUNDS = 12
"""Those that choose new states. The first walks at random, or on the baseline."""

POLISHES = 2
"""Rounds after those, which only try the policy's actions at the states already stored."""

_GROWTH = 1.25
"""Each round's calls beside the last one's."""
_FIRST_SHARE = 3.0
"""The first round's calls in those terms, in place of 1."""

_RACE, _RACE_WITHOUT_NOISE, _TEST = 0.05, 0.15, 0.08
"""Shares of the budget. That of the final test is for each policy in it."""

_LEAST_LEARNING, _LEAST_RUNS = 2000, 40
"""The fewest calls for the rounds and, under a horizon, the fewest whole runs that they equal."""

_INERTIA = 0.2, 0.002
_EXPLORING = 0.4, 0.08
"""In the first round and in the last. They fall geometrically."""

_CALLS_PER_DRAW_SQUARED = 625
_WALK = 2, 16
"""The least and the most steps of a walk for each state that is chosen from it."""
_NEWTON = 3
_ADAM = 500


@dataclass(frozen=True)
class Design:
    """What is spent on each chosen state.

    Attributes
    ----------
    tried : int
        The actions that are tried there: the policy's favourites, and some others.
    draws : int
        The calls for each. A power of two, as Sobol' points are most even in such blocks.
    """

    tried: int
    draws: int

    @classmethod
    def of(cls, budget: int, actions: int, is_random: bool) -> "Design":
        tried = min(actions, max(4, round(2 * math.sqrt(actions))))
        draws = math.sqrt(budget / max(tried, 6) / _CALLS_PER_DRAW_SQUARED)
        return cls(tried, 2 ** max(round(math.log2(draws)), 2) if is_random else 1)

    @property
    def walk(self) -> int:
        return min(max(self.tried * self.draws // 4, _WALK[0]), _WALK[1])

    @property
    def calls(self) -> int:
        return self.tried * self.draws + self.walk


def share_of_rest(number: int) -> float:
    """A round's share of the calls that are left for learning."""
    sizes = [_FIRST_SHARE, *(_GROWTH**k for k in range(1, ROUNDS)), *[0.5] * POLISHES]
    return sizes[number] / sum(sizes[number:])


def round_at(spent: float) -> int:
    """The round, after the first, before which about this share of all calls is spent."""
    left = accumulate((1 - share_of_rest(number) for number in range(ROUNDS)), mul)
    return max(sum(1 - share < spent for share in left) - 1, 1)


def trial_calls(total: int, least: int, has_baseline: bool, is_random: bool) -> tuple[int, int]:
    """The calls for the race and for the final test. A policy's trial takes at `least` so many."""
    policies = 2 if has_baseline else 1
    race = int(total * (_RACE if is_random else _RACE_WITHOUT_NOISE))
    return race if race >= 2 * least else 0, policies * max(int(total * _TEST), least)


def least_budget(least_trial: int, has_baseline: bool, objective: Objective) -> int:
    learning = max(_LEAST_LEARNING, _LEAST_RUNS * (objective.horizon or 0))
    return learning + least_trial * (2 if has_baseline else 1)


def inertia(number: int, objective: Objective) -> float:
    """A step need not look further ahead than half of what the criterion does."""
    least = max(_INERTIA[1], 2 * (1 - objective.discount), 2 / (objective.horizon or math.inf))
    return _falling((_INERTIA[0], min(least, _INERTIA[0])), number)


def exploring(number: int) -> float:
    return _falling(_EXPLORING, number)


def _falling(ends: tuple[float, float], number: int) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** min(number / (ROUNDS - 1), 1.0))


def walk_length(number: int, calls: int, objective: Objective) -> int:
    """Walks grow longer as the policy improves, so that they reach where it settles."""
    if objective.horizon:
        return min(objective.horizon, calls)
    return max(min(int(40 * 1.5**number), calls // 8), 1)


def newton_steps(number: int, states: int) -> int:
    """They are cheap while there are few states, and that is when the value changes most."""
    return _NEWTON * (2 if states < 2000 else 1)


def adam_steps(number: int, states: int) -> int:
    steps = min(_ADAM, 40 + states // 4)
    return steps * {ROUNDS: 2, ROUNDS + 1: 8}.get(number, 1)


def value_width(states: int) -> int:
    """For a run that will store so many states."""
    return 24 if states >= 2000 else 16 if states >= 500 else 8

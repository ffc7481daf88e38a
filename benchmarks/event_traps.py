"""Event simulations that are built to make a certificate wrong."""

from functools import cache

import numpy as np

from benchmarks.event_models import endings, over_time
from benchmarks.event_problems import ward
from benchmarks.traps import Trap
from benchmarks.yardstick import Yardstick
from dualmdp.problems import Problem

JOBS = 25.0
"""The mean number in a shift. Each takes two draws."""


def _accident_in_shift(chance, rng):
    """Whether any job goes wrong, which has this chance in all."""
    now, each, happened = 0.0, -np.log1p(-chance) / JOBS, False
    while (now := now + rng.exponential(1 / JOBS)) < 1:
        happened |= rng.random() < each
    return happened


def rare_accident(chance=0.0005):
    """Haste earns 0.02 a shift, and an accident in any one of its jobs more than cancels that."""
    loss = 0.03 / chance

    def step(state, hasty, rng):
        return 0, hasty * (0.02 - loss * _accident_in_shift(chance, rng))

    def outcomes(state, hasty):
        return [(1.0, 0, hasty * (0.02 - loss * chance))]

    options = {"states": 1, "actions": 2, "can_end": False, "reward_range": (-loss, 0.02)}
    return Trap(Problem(step, outcomes, discount=0.5, **options), 4000, 0.015)


def rare_shutdown(chance=0.002):
    """The same where the accident shuts the plant, which then seldom opens again."""

    def step(shut, hasty, rng):
        if shut:
            return int(rng.random() < 0.98), 0.0
        return int(hasty and _accident_in_shift(chance, rng)), 0.97 + 0.03 * hasty

    def outcomes(shut, hasty):
        after, reward = (0.98, 0.0) if shut else (hasty * chance, 0.97 + 0.03 * hasty)
        return [(after, 1, reward), (1 - after, 0, reward)]

    options = {"states": 2, "actions": 2, "start": 0, "can_end": False, "reward_range": (0, 1)}
    return Trap(Problem(step, outcomes, discount=0.99, **options), 2000, 2.0)


def rare_overflow():
    """A slower server is cheaper. Its queue overflows only if dozens of draws conspire."""
    room, paces = 14, (40.0, 70.0)
    states = range(room + 1)

    @cache
    def chance(pace):
        def events(queue):
            yield JOBS * (queue < room), queue + 1, 0, 0
            yield pace * (0 < queue < room), queue - 1, 0, 0

        shift = over_time(states, events, lambda queue: 0, 1)
        return sum(p for p, queue, _ in endings(states, shift, 0) if queue == room)

    loss = 0.03 / (chance(paces[0]) - chance(paces[1]))

    def step(state, pace, rng):
        now, finishes = 0.0, [0.0] * room
        while (now := now + rng.exponential(1 / JOBS)) < 1:
            finishes.append(max(now, finishes[-1]) + rng.exponential(1 / pace))
            if finishes[-room] > now:
                return 0, 0.02 * (pace == paces[0]) - loss
        return 0, 0.02 * (pace == paces[0])

    def outcomes(state, pace):
        return [(1.0, 0, 0.02 * (pace == paces[0]) - loss * chance(pace))]

    options = {"states": 1, "actions": paces, "can_end": False, "reward_range": (-loss, 0.02)}
    return Trap(Problem(step, outcomes, discount=0.5, **options), 1000, 0.015)


def near_ties():
    """An ordinary ward, whose best action changes with the beds that are taken."""
    problem = ward()
    return Trap(problem, 64 * 60, Yardstick(problem).unit)


EVENT_TRAPS = {
    "rare accident in a shift": rare_accident,
    "rare shutdown": rare_shutdown,
    "rare overflow": rare_overflow,
    "near ties on a ward": near_ties,
}

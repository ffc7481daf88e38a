"""Tells whether the cost rises steeply away from the start, as a quadratic one does in control.

A poor policy then reaches states whose residuals dwarf all others, and the fit must weight them
down by their cost. A cost that rises in proportion, as a queue's does, needs no such help.
"""

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.methods.fitted.samples import Samples

EARLY_STEPS = 4
"""So many steps of the pilot set the units of distance and of cost."""

# These were tuned on linear plants with quadratic costs, beside queues and inventories.
_FAR, _COSTLY, _LEAST_STATES = 1.5, 10.0, 8
_STEEP_POWER = 1.6


def are_steep(samples: Samples, early: Floats) -> bool:
    """`early` has a row for each of the pilot's first calls: its state, and then its reward."""
    states, rewards = early[:, :-1], early[:, -1]
    sides = np.ptp(states, axis=0)
    offsets = np.abs(samples.points[:, : len(sides)] - np.median(states, axis=0))
    distance = (offsets / np.where(sides > 0, sides, np.inf)).max(axis=1)
    cost = rewards.max() - samples.best_rewards()
    far = (distance > _FAR) & (cost > np.ptp(rewards))
    if far.sum() < _LEAST_STATES or cost[far].max() <= _COSTLY * np.ptp(rewards):
        return False
    x, y = np.log(distance[far]), np.log(cost[far])
    return bool(np.ptp(x) >= 1 and np.polyfit(x, y, 1)[0] >= _STEEP_POWER)

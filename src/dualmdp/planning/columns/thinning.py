"""Makes a policy randomise in no more states than there are constraints."""

import numpy as np

from dualmdp.core.arrays import Bools, Floats, by_group
from dualmdp.planning.columns.base import Columns


def thinned(columns: Columns, weight: Floats, limits: Floats, needed: float) -> Floats:
    """Drop rarer actions, in ever smaller groups, for as long as the value reaches `needed`."""
    group = len(weight)
    while True:
        mixed = np.flatnonzero((weight > 0) & (weight < 1))
        states = len(np.unique(columns.pair_state[mixed]))
        if len(mixed) - states <= len(limits):
            return weight
        rarer = mixed[weight[mixed] < 0.5] if (weight[mixed] < 0.5).any() else mixed[::2]
        group = max(min(group, len(rarer)) // 2, 1)
        for dropped in [rarer[:group]] if group > 1 else mixed[weight[mixed].argsort(), None]:
            allowed = weight > 0
            allowed[dropped] = False
            if (thinner := _within(columns, allowed, weight, limits, needed)) is not None:
                weight, group = thinner, 2 * group + 1
                break
        else:
            if group == 1:
                return weight


def _within(
    columns: Columns, allowed: Bools, weight: Floats, limits: Floats, needed: float
) -> Floats | None:
    """A policy on the allowed pairs alone whose value reaches `needed`, if there is one."""
    without_action = by_group(np.add, 1.0 * allowed, columns.first_pair) == 0
    allowed = allowed | (without_action[columns.pair_state] & (weight > 0))
    fewer = columns.restricted(allowed)
    mix = fewer.generate(limits)
    if not mix.feasible or mix.totals[0] < needed:
        return None
    found = fewer.policy(mix, mix.totals[0] - needed)
    if found.value < needed or found.rare:
        return None
    thinner = np.zeros(len(weight))
    thinner[allowed] = found.weight
    return thinner if np.count_nonzero(thinner) < np.count_nonzero(weight) else None

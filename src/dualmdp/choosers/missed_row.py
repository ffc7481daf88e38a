"""What a policy would lose by one row, as bad as the user's ranges allow, that a log missed."""

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.evidence.estimate import PolicyEstimate

_TINY = np.finfo(float).tiny


def missed_loss(estimate: PolicyEstimate, added: Floats) -> float:
    """How far the mean return of the favoured pairs would fall with one more row.

    That row has the lowest reward, the worst duration and the lowest terminal worth. `added` is the
    occupancy that the policy gives each pair where the behaviour would not. The rows of those pairs
    are pooled: n rows often miss an event whose probability is 1 / (n + 1).
    """
    model = estimate.model
    if model.goal.reward_range is None or not added.any():
        return 0.0
    loss = model.staged(np.maximum(model.payoff.mean - model.ranges.low, 0.0))
    loss = loss + _loss_by_duration(estimate) - min(model.goal.end_values, default=0.0)
    rows = model.successors.sizes[model.pooled(added) > 0].sum()
    return float(np.average(loss, weights=added) / (rows + 1))


def _loss_by_duration(estimate: PolicyEstimate) -> Floats | float:
    """For each pair, how far its return falls if a step takes the worst time in the range."""
    model, mdp = estimate.model, estimate.mdp
    if model.goal.duration_range is None:
        return 0.0
    if mdp.duration is not None:  # The average is per unit of it.
        gain = estimate.value[mdp.pair_state]
        at_ends = [gain * (end - mdp.duration) for end in model.ranges.duration]
    elif model.goal.discounts_by_duration:
        weighted, plain = model.successors.transitions, model.successors.frequencies
        usual = model.staged(weighted.sum(axis=1) / plain.sum(axis=1).clip(min=_TINY))
        future = mdp.transitions @ estimate.value
        undiscounted = future / usual.clip(min=_TINY)
        at_ends = [future - end * undiscounted for end in model.ranges.weight]
    else:
        return 0.0
    return np.asarray(np.max(at_ends, axis=0).clip(min=0.0))

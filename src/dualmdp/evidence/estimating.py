"""Makes an `Estimate`: from counts, or as a weighted sum of others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dualmdp.core.goal import Goal
from dualmdp.core.mdp import MDP
from dualmdp.core.space import Space
from dualmdp.evidence.counts import Counts, PayoffSums
from dualmdp.evidence.estimate import Estimate
from dualmdp.evidence.ranges import Range, Ranges, ranges_of
from dualmdp.evidence.untried import penalised, restarting
from dualmdp.planning.criteria import criterion_of
from dualmdp.planning.horizon.room import require_room
from dualmdp.planning.horizon.unrolling import unrolled

_STAGE_BYTES = 60, 500, 800
"""What a look needs at each stage of a horizon: for a distinct transition, a pair and a state."""


def estimates_of(counts: Counts, goal: Goal, ranges: Sequence[Ranges] = ()) -> list[Estimate]:
    """An estimate for each payoff. Without `ranges`, the declared ones are widened to hold all."""
    successors, space, stages = counts.successors(), counts.space, goal.objective.horizon
    matrix, tried = successors.transitions, successors.sizes > 0
    ends = bool(successors.endings.any() or not tried.all() or not np.diff(space.first_pair).all())
    duration = counts.duration() if goal.averages_by_duration else None
    moves = MDP(
        space.first_pair,
        matrix,
        np.zeros(space.pairs),
        ends or goal.discounts_by_duration,
        duration=duration.mean if duration else None,
    )
    if goal.objective.average and not tried.all():
        moves = restarting(moves, successors.sizes)
    require_room_for_stages(goal, space, matrix.nnz)
    estimates = []
    for number, own_goal in enumerate(goal.by_payoff()):
        payoff = counts.payoff(number)
        worths, final = own_goal.terminal_values(space), own_goal.final_values(space)
        mdp = replace(moves, reward=payoff.mean, terminal_values=worths, final_values=final)
        own = ranges[number] if ranges else ranges_of(*_widened(own_goal, payoff), own_goal, final)
        if not tried.all():
            mdp = penalised(mdp, ~tried, own, criterion_of(goal))
        mdp = unrolled(mdp, stages) if stages else mdp
        estimates.append(Estimate(own_goal, own, mdp, successors, payoff, duration))
    return estimates


def require_room_for_stages(goal: Goal, space: Space, transitions: int = 0) -> None:
    if stages := goal.objective.horizon:
        size = np.dot(_STAGE_BYTES, [transitions, space.pairs, len(space.states)])
        require_room(stages, int(size), f"the estimates of {space.pairs:,} pairs")


def _widened(goal: Goal, payoff: PayoffSums) -> Range:
    tried = payoff.sizes > 0
    low, high = goal.reward_range or ((np.inf, -np.inf) if tried.any() else (0.0, 0.0))
    lowest, highest = payoff.lowest[tried], payoff.highest[tried]
    return float(lowest.min(initial=low)), float(highest.max(initial=high))


def weighted_sum(weights: Sequence[float], estimates: Sequence[Estimate]) -> Estimate:
    """The estimate of a sum of payoffs, each with a weight of 0 or more and the first with 1."""
    first, parts = estimates[0], tuple(zip(weights, estimates, strict=True))
    low, high = np.sum([[w * e.ranges.low, w * e.ranges.high] for w, e in parts], axis=0).tolist()
    fair = [each.fair for each in estimates if each.fair]
    goal = first.goal
    if goal.value_range:  # That promise was of the first payoff alone.
        each = [(w * e.ranges.floor, w * e.ranges.ceiling) for w, e in parts if w]
        goal = replace(goal, value_range=tuple(np.sum(each, axis=0).tolist()))
    return replace(
        first,
        ranges=ranges_of(low, high, goal, first.mdp.terminal_values),
        mdp=replace(first.mdp, reward=np.sum([w * each.mdp.reward for w, each in parts], axis=0)),
        payoff=first.payoff.plus([(w, each.payoff) for w, each in parts[1:]]),
        fair=weighted_sum(weights, fair) if fair else None,
        parts=parts,
    )

"""What keeps a goal from having a certificate, however many samples there are."""

import math

from dualmdp.core.goal import Goal
from dualmdp.evidence.ranges import ranges_of

TO_BOUND_THE_TOTAL = (
    "give longest_run, the most steps that a run can take, or value_range=(lowest, highest), the "
    "limits of the total from any state under any policy"
)


def missing_promise(goal: Goal) -> str | None:
    """What a certificate needs beyond `reward_range`, as words that can follow "needs"."""
    if goal.averages_by_duration and goal.duration_range is None:
        return (
            f"side_cost_ranges={{{goal.duration!r}: (shortest, longest)}}: without them, a step "
            "that was never sampled could take any time"
        )
    if not goal.discovering:
        return None
    if goal.objective.average:
        return (
            "the states listed in states: a state that was never reached could hold the run for "
            "ever, and would then decide the average"
        )
    ranges = [ranges_of(*own.reward_range, own) for own in goal.by_payoff() if own.reward_range]
    if all(each.relative_span < math.inf for each in ranges):
        return None
    way = TO_BOUND_THE_TOTAL
    if goal.objective.horizon:
        way = "give final as a mapping, or value_range=(lowest, highest), the limits of any value"
    elif goal.discounts_by_duration:
        way = f"give a positive shortest time in side_cost_ranges={{{goal.duration!r}: (..., ...)}}"
    return f"a limit to what a state that was never reached is worth: list the states, or {way}"

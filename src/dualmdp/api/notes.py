"""Advice that goes with a result."""

import numpy as np

from dualmdp.core.goal import Goal, signed_range
from dualmdp.core.solution import Outcome, Status
from dualmdp.driver.run import Run
from dualmdp.driver.settings import COUNTING_METHODS


def run_notes(run: Run, outcome: Outcome) -> list[str]:
    given, notes = run.settings, []
    if given.method in COUNTING_METHODS:
        notes += range_notes(given.goal, outcome)
    else:
        notes.append(f"There is no certificate, because method {given.method!r} keeps no counts.")
    if given.method.startswith("spd"):
        notes.append("Its values are the mean primal, which settles long after the policy.")
    for name, constraint in outcome.solution.constraints.items():
        if constraint.use_interval[1] > constraint.limit:
            hopeless = (
                "It may be impossible"
                if constraint.use > constraint.limit
                else "More calls may show it"
            )
            notes.append(
                f"The samples show no policy that keeps {name!r} within its limit, and this one "
                f"comes nearest. {hopeless}."
            )
    if outcome.status == Status.BUDGET_EXHAUSTED:
        limit = "budget" if run.calls >= run.budget else "time_limit"
        notes.append(f"To reach the tolerance of {given.tolerance:g}, raise {limit}.")
        if given.tolerance == 0:
            notes.append("No amount of sampling separates two actions that are exactly tied.")
    return notes


def range_notes(goal: Goal, outcome: Outcome) -> list[str]:
    name = "cost" if goal.minimize else "reward"
    if goal.reward_range is None:
        return [
            "There is no certificate. To get one, give reward_range=(lowest, highest): "
            f"the limits of one step's {name}."
        ]
    if outcome.reward_range and len(goal.outside_range(np.array(outcome.reward_range))):
        low, high = signed_range(outcome.reward_range, goal.minimize)
        return [
            f"Some {name}s lay outside reward_range, so it was widened to ({low:.6g}, {high:.6g}). "
            "The certificate assumes that nothing lies beyond that."
        ]
    return []

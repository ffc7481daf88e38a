"""Runs policies from the start on the same luck, and gives intervals for what they are worth."""

from collections.abc import Sequence

import numpy as np

from dualmdp.core.goal import Goal
from dualmdp.core.stepping import Stepper
from dualmdp.evidence.rollouts.chains import Chains
from dualmdp.evidence.rollouts.episodes import Episodes, planned_length
from dualmdp.evidence.rollouts.intervals import LEAST_RUNS
from dualmdp.evidence.rollouts.runs import Rule, Runs
from dualmdp.evidence.rollouts.settling import LEAST_STEPS


def roll_out(
    stepper: Stepper, rules: Sequence[Rule], budget: int, rng: np.random.Generator
) -> Runs:
    """Spend at most `budget` calls on all the policies together. `rng` gives the luck.

    An error, Ctrl-C or the time limit ends the runs early, and is then their `stopped`.
    """
    kind = Chains if stepper.goal.objective.average else Episodes
    runs = kind(stepper, rules, budget, rng)
    runs.make()
    return runs


def least_calls(goal: Goal) -> int:
    """The calls that each policy needs for a finite interval, if no run ends early."""
    if goal.objective.average:
        return LEAST_RUNS * LEAST_STEPS
    return LEAST_RUNS * (planned_length(goal, calls=0) or 1)

"""What the range of one step's reward, and the user's other promises, say of values."""

import math
from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.core.goal import Goal, signed_range

Range = tuple[float, float]

_ANY: Range = -math.inf, math.inf


@dataclass(frozen=True)
class Ranges:
    """The range of rewards, widened to hold all those seen, and the range of values it allows.

    Attributes
    ----------
    low, high : float
        Of one step's reward.
    floor, ceiling : float
        Of any state's value. They are infinite where nothing limits the length of a run.
    relative : (float, float)
        Of `Values.relative`.
    duration : (float, float)
    weight : (float, float)
        Of the factor α^τ by which a duration τ discounts the next state's value.
    """

    low: float
    high: float
    floor: float
    ceiling: float
    can_end: bool
    relative: Range
    duration: Range = 1.0, 1.0
    weight: Range = 1.0, 1.0

    @property
    def relative_span(self) -> float:
        return self.relative[1] - self.relative[0]

    @property
    def untried(self) -> float:
        """What a pair never tried is taken to be worth: below the floor, so that it wins no tie."""
        size = max(abs(end) for end in (self.floor, self.ceiling, 0.0) if math.isfinite(end))
        return self.floor - 1e-3 * (size or 1.0)


def ranges_of(low: float, high: float, goal: Goal, worths: Floats | None = None) -> Ranges:
    """`worths` are the model's terminal values, among which are those after a horizon."""
    duration = goal.duration_range or ((0.0, math.inf) if goal.duration else (1.0, 1.0))
    objective, weight = goal.objective, (1.0, 1.0)
    if objective.average:
        floor, ceiling = min(_rate(low, t) for t in duration), max(_rate(high, t) for t in duration)
    else:
        discount, ends = objective.discount, goal.end_values
        if goal.discounts_by_duration:
            weight = discount ** duration[1], discount ** duration[0]
            discount, ends = weight[1], [0.0, *ends]  # A long step is like an end.
        if objective.horizon:
            ends = [*ends, *_final_values(goal, worths)]
        elif discount == 1:
            ends = [0.0, *ends]  # A run may rest.
        steps = min(objective.horizon or math.inf, goal.longest_run or math.inf)
        floor = _least(low, min(ends, default=math.inf), discount, steps)
        ceiling = 0.0 - _least(-high, -max(ends, default=-math.inf), discount, steps)
    promised = _promised(goal, worths)
    floor, ceiling = max(floor, promised[0]), min(ceiling, promised[1])
    relative = _ANY if objective.average else (floor, ceiling)
    return Ranges(low, high, floor, ceiling, goal.can_end, relative, duration, weight)


def _promised(goal: Goal, worths: Floats | None) -> Range:
    """`value_range`, widened to hold the worths that end a run.

    Users think of the first stage, but values near a horizon's end are near the final worths.
    """
    known = [*(goal.value_range or _ANY), *goal.end_values[1:]]
    if goal.objective.horizon:
        known += _extremes(worths)
    return min(known), max(known)


def _rate(reward: float, duration: float) -> float:
    if duration:
        return reward / duration
    return math.copysign(math.inf, reward) if reward else 0.0


def _least(reward: float, end: float, discount: float, steps: float) -> float:
    """The least value of at most so many steps that each pay `reward`, and then of an `end`.

    The value moves one way as the steps grow in number, so it is least at none or at all of them.
    """
    if discount == 1:
        return end + (steps * reward if reward < 0 else 0.0)
    endless = reward / (1 - discount)
    if steps == math.inf or not math.isfinite(end):
        return min(end, endless)
    return min(end, endless + discount**steps * (end - endless))


def _final_values(goal: Goal, worths: Floats | None) -> Range:
    final = goal.objective.final
    if goal.discovering and isinstance(final, dict):
        listed = [0.0, *final.values()]
        return signed_range((min(listed), max(listed)), goal.minimize)
    if goal.discovering and final is not None:
        return _ANY  # A function may give anything for a state that is not yet known.
    return _extremes(worths)


def _extremes(worths: Floats | None) -> Range:
    return (0.0, 0.0) if worths is None else (float(np.min(worths)), float(np.max(worths)))

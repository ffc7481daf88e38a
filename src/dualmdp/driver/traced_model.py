"""The model that a wholly traced step amounts to."""

import numpy as np

from dualmdp.core.arrays import Floats, offsets
from dualmdp.core.goal import Goal
from dualmdp.core.known_model import KnownModel
from dualmdp.core.mdp import END, MDP, Outcomes
from dualmdp.core.objective import Objective
from dualmdp.evidence.traced import Boxes, TracedOutcomes


class TracedModel:
    """What `Exact` needs of a model."""

    def __init__(self, traced: TracedOutcomes, goal: Goal) -> None:
        self.known = _known(traced, goal)
        self.faulty: dict[str, str] = {}

    def notes_for(self, objective: Objective) -> tuple[str, ...]:
        return ()


def _known(traced: TracedOutcomes, goal: Goal) -> KnownModel:
    """Pairs without a box are those that no run meets, so what they do is made up."""
    space, boxes = traced.space, _filled(traced.boxes(), goal)
    reward = boxes.payoffs[None]
    costs = {name: 0.0 - x for name, x in boxes.payoffs.items() if name is not None}
    costs = {name: x for name, x in costs.items() if np.isfinite(x).all()}
    side = {name: boxes.mean(x) for name, x in costs.items()}
    if boxes.factor is not None and goal.duration and goal.objective.discount:
        # A box whose duration varies is discounted as if it had this one.
        with np.errstate(divide="ignore"):
            costs[goal.duration] = np.log(boxes.factor) / np.log(goal.objective.discount)
    ends = bool((boxes.next_state == END).any() or not np.diff(space.first_pair).all())
    mdp = MDP(space.first_pair, boxes.transitions(len(space.states)), boxes.mean(reward), ends)
    detail = Outcomes(boxes.first, boxes.chance, boxes.next_state, reward, costs)
    return KnownModel(space, mdp, detail, side)


def _filled(boxes: Boxes, goal: Goal) -> Boxes:
    """A pair without a box gets the lowest payoffs, and ends the run or starts it afresh."""
    sizes = np.diff(boxes.first)
    if sizes.all():
        return boxes
    places = boxes.first[:-1][sizes == 0]

    def lowest(amounts: Floats) -> Floats:
        return np.insert(amounts, places, amounts.min())

    return Boxes(
        offsets(np.maximum(sizes, 1)),
        np.insert(boxes.probability, places, 1.0),
        np.insert(boxes.next_state, places, 0 if goal.objective.average else END),
        {name: lowest(amounts) for name, amounts in boxes.payoffs.items()},
        None if boxes.factor is None else lowest(boxes.factor),
    )

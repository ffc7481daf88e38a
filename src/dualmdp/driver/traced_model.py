"""The model that a wholly traced step amounts to, and its exact solution."""

from dataclasses import replace

import numpy as np

from dualmdp.choosers.base import Given
from dualmdp.core.arrays import Floats, offsets
from dualmdp.core.goal import Goal
from dualmdp.core.known_model import KnownModel
from dualmdp.core.mdp import END, MDP, Outcomes
from dualmdp.core.objective import Objective
from dualmdp.core.solution import Certificate, Conclusion, Round
from dualmdp.driver.exact import Exact
from dualmdp.driver.notes import on_the_horizon
from dualmdp.driver.options import Kind, Options
from dualmdp.driver.status import status_of
from dualmdp.evidence.traced import Boxes, TracedOutcomes
from dualmdp.methods.traced import Traced

_ROUNDING = 1e-11
"""The error of a traced value, as a share of the largest, from rounding in the probabilities."""


def solved(traced: Traced, options: Options, calls: int, history: list[Round]) -> Conclusion:
    """The conclusion of an exact solve, as that of a run with these `calls` and earlier looks."""
    finest, chooser = 0.0 if options.has_tolerance else None, traced.composed.chooser
    model = _TracedModel(traced.outcomes, options.goal)
    exact = Exact(model, Options(Kind.MODEL, options.goal, tolerance=finest))
    found = exact.evaluate(chooser.policy) if isinstance(chooser, Given) else exact.solve()
    solution = traced.reach.reported(replace(found.solution, spent=traced.blend.spent()))
    found = as_certain(replace(found, solution=solution), traced.reach.start_exposure())
    assert found.certificate
    regret, (low, high) = found.certificate.regret, found.certificate.value_interval
    met = None
    if options.has_tolerance:
        asked = max(options.tolerance or 0, (options.rtol or 0) * max(low, -high))
        met = regret <= max(asked, 2 * (high - low))  # The second is all that rounding allows.
    return replace(
        found,
        status=status_of(options.kind, met),
        calls=calls,
        seed=options.seed,
        notes=(*found.notes, *on_the_horizon(found)),
        history=(*history, Round(calls, (low + high) / 2, regret)),
    )


def as_certain(found: Conclusion, exposure: float = 0.0) -> Conclusion:
    """For a certificate that rests on no sample. It is widened for rounding.

    `exposure` is the chance of meeting a pair whose outcomes were made up.
    """
    if not found.certificate:
        return found
    value = found.solution.value
    slack = (_ROUNDING + 2 * max(exposure, 0.0)) * float(
        np.abs(value[np.isfinite(value)]).max(initial=0.0)
    )
    regret, (low, high) = found.certificate.regret, found.certificate.value_interval
    return replace(
        found, certificate=Certificate(regret + slack, (low - slack, high + slack), 1.0, "exact")
    )


class _TracedModel:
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

"""Refuses a model in which a run can go on for ever with rewards that have no finite total."""

import numpy as np

from dualmdp.core.arrays import Bools, Ints
from dualmdp.core.errors import StateError
from dualmdp.planning.components import Components, Graph
from dualmdp.planning.total.iteration import Iteration
from dualmdp.planning.total.quotient import Quotient

_CANCELS = 1e-12
"""A cycle's mean reward counts as 0 if it is within this fraction of the values along it."""

_UNDISCOUNTED = (
    "so at discount=1 there is no finite total. Use average=True for the rate per step, "
    "a discount below 1 or a horizon, or name the states that end the run in terminal"
)
_INSTANT = (
    "in steps of duration 0, so no discount makes its value finite. "
    "Give one of those steps a duration, or check their rewards or costs"
)


class EndlessGain(StateError):
    """Some policy gains for ever, or is paid for ever in amounts that cancel.

    Attributes
    ----------
    gains : bool
        False if the cycle through `state` cancels.
    """

    def __init__(self, state: int, gains: bool, *, timed: bool = False) -> None:
        cycle = "gains for ever" if gains else "goes on for ever with rewards that cancel out"
        advice = _INSTANT if timed else _UNDISCOUNTED
        super().__init__(f"state {{state}} is on a cycle that {cycle}, {advice}", state)
        self.gains = gains


def refuse_gains(graph: Graph, goes_on: Bools, free: Components) -> None:
    """Raise `EndlessGain` unless each cycle of the pairs `goes_on` loses, or lies within `free`."""
    reward, owner = graph.mdp.reward, graph.mdp.pair_state
    if not ((reward > 0) & goes_on).any():
        return
    whole = graph.end_components(goes_on)
    paying = whole.inside & (reward > 0)
    if not paying.any():
        return
    gaining = owner[graph.end_components(whole.inside & (reward >= 0)).inside & paying]
    if len(gaining):
        raise EndlessGain(int(gaining[0]), gains=True)
    mixed = whole.inside & np.isin(whole.label, whole.label[owner[paying]])[owner]
    states, gains = _cycles_without_loss(graph, mixed, free)
    if len(states):
        raise EndlessGain(int(states[gains.argmax()]), gains=bool(gains.any()))


def _cycles_without_loss(graph: Graph, pairs: Bools, free: Components) -> tuple[Ints, Bools]:
    """States on some cycles of `pairs` that do not lose, if there are any, and which of them gain.

    A cycle's mean reward is the mean of its advantages over any value. Here that is the value if
    the run may stop anywhere. Policy iteration either closes a cycle whose advantages are ≥ 0, or
    ends with all advantages ≤ 0, so that only a cycle of zeros does not lose.
    """
    model = Quotient(graph, pairs, free.label, resting=graph.owners(pairs))
    mdp = model.mdp
    stopping = Iteration(model, mdp.reward, mdp.first_pair[:-1])

    def cycles() -> tuple[Ints, Bools]:
        advantage, _ = model.advantages(mdp.reward, stopping.value)
        noise = _CANCELS * (np.abs(mdp.reward) + mdp.transitions @ np.abs(stopping.value))
        inside = model.graph.end_components(advantage >= -noise).inside
        return graph.mdp.pair_state[model.origin[inside]], (advantage > noise)[inside]

    for number in range(2 * mdp.states + 100):
        relaxed = number % 2 == 1
        if relaxed:  # Or news of a reward would go round a long cycle by one state in each round.
            stopping.relax()
        changed, closed = stopping.improve(_CANCELS)
        if closed and len((found := cycles())[0]):
            return found
        if not (changed or relaxed):
            break
        stopping.evaluate()
    return cycles()

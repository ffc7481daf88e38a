"""A known model as a goal poses it."""

from dataclasses import replace

from dualmdp.core.goal import Goal
from dualmdp.core.known_model import KnownModel
from dualmdp.core.mdp import MDP


def posed(known: KnownModel, goal: Goal) -> MDP:
    """The model with the goal's terminal and final worths."""
    worths, final = goal.terminal_values(known.space), goal.final_values(known.space)
    if worths is None and final is None:
        return known.mdp
    return replace(known.mdp, terminal_values=worths, final_values=final)

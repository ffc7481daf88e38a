"""Rewards that were given for terminal states, which pay none.

Some toolboxes pay such a reward once, and others never. A model leaves it out, and is refused at a
discount at which paying it once would change the policy.
"""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Floats, by_group
from dualmdp.core.errors import InputError, show
from dualmdp.core.goal import Goal
from dualmdp.core.known_model import KnownModel
from dualmdp.core.mdp import MDP
from dualmdp.planning.criteria import criterion_of

TIE = 1e-9
"""An action is among the best if it loses less than this share of its state's value."""

LOSS = 1e-6
"""It is worse if it loses more than this share. The gap to `TIE` keeps rounding from deciding."""

MOST_SHOWN = 5


def left_out_notes(tables: KnownModel, minimize: bool) -> tuple[str, ...]:
    if not tables.left_out:
        return ()
    return (
        f"The {'costs' if minimize else 'rewards'} of terminal states are left out, so those "
        f"states are worth 0. To count them once, give terminal={_as_argument(tables, minimize)}.",
    )


def refuse_if_policy_changes(tables: KnownModel, goal: Goal) -> None:
    if not tables.left_out:
        return
    space, mdp, minimize = tables.space, tables.mdp, goal.minimize
    unpaid = goal.terminal_values(space)
    paid = np.zeros(mdp.states) if unpaid is None else unpaid.copy()
    paid[list(tables.left_out)] = list(tables.left_out.values())
    changed = (_losses(mdp, unpaid, goal) <= TIE) & (_losses(mdp, paid, goal) > LOSS)
    if changed.any():
        state = space.states[mdp.pair_state[changed.argmax()]]
        raise InputError(
            f"terminal states have {'costs' if minimize else 'rewards'} of their own, and the best "
            f"action in state {show(state)} depends on whether those count. Say what each "
            f"terminal state is worth: terminal={_as_argument(tables, minimize)} counts them "
            "once, and a worth of 0 leaves them out"
        )


def _losses(mdp: MDP, worth: Floats | None, goal: Goal) -> Floats:
    """What each pair loses to the best of its state, as a share of the values at stake."""
    mdp, criterion = replace(mdp, terminal_values=worth), criterion_of(goal)
    value = criterion.optimise(mdp, tolerance=0.0).value
    pair_value = mdp.reward + criterion.present(mdp.transitions @ value)
    size = np.abs(mdp.reward) + criterion.present(mdp.transitions @ np.abs(value))
    best = by_group(np.maximum, pair_value, mdp.first_pair)[mdp.pair_state]
    size = np.maximum(size, np.abs(best))
    return np.divide(best - pair_value, size, out=np.zeros(mdp.pairs), where=size > 0)


def _as_argument(tables: KnownModel, minimize: bool) -> str:
    """The mapping to give as `terminal`, with the states that have rewards first."""
    ends = np.flatnonzero(np.diff(tables.space.first_pair) == 0).tolist()
    rewards = tables.left_out | {state: 0.0 for state in ends if state not in tables.left_out}
    shown = [
        f"{show(tables.space.states[state])}: {0.0 - reward if minimize else reward:.10g}"
        for state, reward in list(rewards.items())[:MOST_SHOWN]
    ]
    if len(rewards) > MOST_SHOWN:
        shown.append("...")
    return "{" + ", ".join(shown) + "}"

"""Models given as a function that lists what can follow a state and an action."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dualmdp.core.arrays import owners, totals
from dualmdp.core.errors import InputError, show
from dualmdp.core.known_model import TransitionRows
from dualmdp.core.labels import describe_pair, is_label
from dualmdp.core.mdp import END
from dualmdp.core.space import Space


def rows_of_outcomes(
    outcomes: Callable[[Any, Any], Any],
    space: Space,
    worths: dict[Hashable, float],
    duration: str | None = None,
) -> TransitionRows:
    state = owners(space.first_pair)
    found: list[tuple[float, int, float]] = []
    side: dict[str, dict[int, float]] = defaultdict(dict)
    first = np.zeros(space.pairs + 1, np.int64)
    for pair in range(space.pairs):
        here = space.states[state[pair]], space.action_of(pair)
        try:
            for outcome in list(outcomes(*here)):
                found.append(_outcome(space, outcome, worths))
                for key, cost in outcome[4].items() if len(outcome) > 4 else ():
                    side[key][len(found) - 1] = float(cost)
                if duration and found[-1][0] and len(found) - 1 not in side[duration]:
                    raise InputError(
                        f"{show(outcome)}, which has no duration; each must be like "
                        f"(probability, next_state, reward, done, {{{duration!r}: 1.5}})"
                    )
        except InputError as error:
            raise InputError(f"for {describe_pair(*here)}, outcomes gave {error}") from None
        except Exception as error:
            raise InputError(f"outcomes raised {error!r} for {describe_pair(*here)}") from error
        first[pair + 1] = len(found)
    probability, next_state, number = np.array(found, float).reshape(-1, 3).T
    size = len(found)
    return TransitionRows(
        space.states,
        space.actions,
        state,
        space.pair_action,
        first,
        next_state.astype(np.int64),
        probability,
        number,
        by_outcome=True,
        in_order=True,
        side={
            key: totals(np.array([*x]), np.array([*x.values()]), size) for key, x in side.items()
        },
        worths=worths,
    )


def _outcome(space: Space, outcome: Any, worths: dict[Hashable, float]) -> tuple[float, int, float]:
    if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4, 5):
        raise InputError(
            f"{show(outcome)}; each must be (probability, next_state, reward[, done[, side costs]])"
        )
    probability, state, reward, *done = outcome
    # Reaching a terminal state earns its worth, whether or not the outcome also says `done`.
    if any(done[:1]) and not (worths and is_label(state) and worths.get(state)):
        return float(probability), END, float(reward)
    if not is_label(state) or state not in space.state_index:
        raise InputError(f"the next state {show(state)}, which is not one of the states")
    return float(probability), space.state_index[state], float(reward)

"""A policy that the user brings, put into integers."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from dualmdp.core.arrays import Sparse, sparse
from dualmdp.core.console import encodable
from dualmdp.core.errors import InputError, show
from dualmdp.core.labels import ask, is_label, probabilities_of
from dualmdp.core.space import Space
from dualmdp.core.views import Policy


class GivenPolicy:
    """A `Policy`, or a mapping or a function from a state to an action or to probabilities.

    Each state is asked about once, when it becomes known. An `optional` state is not asked about,
    and takes its first action.
    """

    def __init__(
        self,
        policy: Any,
        space: Space,
        optional: Iterable[Hashable] = (),
        stages: int | None = None,
    ) -> None:
        self._stages = stages
        self._policy, self._space, self._optional = policy, space, set(optional)
        self._starts = [0]
        self._pairs: list[int] = []
        self._probabilities: list[float] = []
        self.failed = False
        self.matrix()

    def matrix(self) -> Sparse:
        space = self._space
        self.failed = True
        for index in range(len(self._starts) - 1, len(space.states)):
            state = space.states[index]
            own = space.pairs_of(index)
            if own and state in self._optional:
                taken = {space.action_of(own[0]): 1.0}
            else:
                taken = choices(self._policy, state) if own else {}
            for action, chance in taken.items():
                pair = space.find_pair(index, action)
                if pair is None:
                    # A policy that was read from text knows its actions only by how they print.
                    pair = _pair_by_text(space, own, action)
                if pair is None:
                    actions = [space.action_of(pair) for pair in own]
                    raise InputError(
                        f"the policy takes {show(action)} in state {show(state)}, "
                        f"whose actions are {show(actions)}"
                    )
                self._pairs.append(pair)
                self._probabilities.append(chance)
            self._starts.append(len(self._pairs))
        self.failed = False
        parts = np.array(self._starts), np.array(self._pairs), np.array(self._probabilities)
        return sparse(*parts, space.pairs)


def as_written(label: Hashable) -> str:
    """The text of a label after it was written to a table and read back."""
    return unicodedata.normalize("NFC", encodable(str(label)).strip())


def _pair_by_text(space: Space, pairs: range, action: Hashable) -> int | None:
    for text in (str, as_written):
        for pair in pairs:
            if text(space.action_of(pair)) == text(action):
                return pair
    return None


def choices(policy: Any, state: Hashable) -> dict[Hashable, float]:
    """The probability with which the user's policy takes each action in a state."""
    if not (isinstance(policy, Mapping) or callable(policy)):
        raise InputError(
            f"policy is {show(policy)}; it must be a result's .policy, or a mapping or a "
            "function from a state to an action"
        )
    if not isinstance(policy, Mapping):
        choice = ask(policy, "policy", state)
    else:
        try:
            choice = policy.probabilities(state) if isinstance(policy, Policy) else policy[state]
        except KeyError:
            raise InputError(f"the policy has no action for state {show(state)}") from None
    if isinstance(choice, Mapping):
        chances = probabilities_of(choice, f"the policy in state {show(state)}")
        return {action: chance for action, chance in chances.items() if chance > 0}
    if not is_label(choice):
        raise InputError(
            f"the policy gives {show(choice)} in state {show(state)}; it must give an action, "
            "or a mapping from actions to probabilities"
        )
    return {choice: 1.0}

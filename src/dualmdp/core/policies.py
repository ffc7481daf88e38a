"""A policy that the user brings, put into integers."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from dualmdp.core.arrays import Sparse, sparse
from dualmdp.core.errors import InputError, show
from dualmdp.core.space import Space, ask, is_label, probabilities_of
from dualmdp.core.views import Policy


class GivenPolicy:
    """A `Policy`, or a mapping or a function from a state to an action or to probabilities.

    Each state is asked about once, when it becomes known.
    """

    def __init__(self, policy: Any, space: Space) -> None:
        if not (isinstance(policy, Mapping) or callable(policy)):
            raise InputError(
                f"policy is {show(policy)}; it must be a result's .policy, or a mapping or a "
                "function from a state to an action"
            )
        self._policy, self._space = policy, space
        self._starts = [0]
        self._pairs: list[int] = []
        self._chances: list[float] = []
        self.failed = False
        self.matrix()

    def matrix(self) -> Sparse:
        space = self._space
        self.failed = True
        for index in range(len(self._starts) - 1, len(space.states)):
            state = space.states[index]
            for action, chance in self._choices(state).items() if space.pairs_of(index) else ():
                pair = space.find_pair(index, action)
                if pair is None:
                    actions = [space.action_of(pair) for pair in space.pairs_of(index)]
                    raise InputError(
                        f"the policy takes {show(action)} in state {show(state)}, "
                        f"whose actions are {show(actions)}"
                    )
                self._pairs.append(pair)
                self._chances.append(chance)
            self._starts.append(len(self._pairs))
        self.failed = False
        parts = np.array(self._starts), np.array(self._pairs), np.array(self._chances)
        return sparse(*parts, space.pairs)

    def _choices(self, state: Hashable) -> dict[Hashable, float]:
        policy = self._policy
        if not isinstance(policy, Mapping):
            choice = ask(policy, "policy", state)
        else:
            try:
                choice = (
                    policy.probabilities(state) if isinstance(policy, Policy) else policy[state]
                )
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

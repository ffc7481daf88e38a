"""The policy of a fitted run: a network's best feasible action, or the user's own rule."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np

from dualmdp.approximation.functions import StateFunction
from dualmdp.approximation.network import Network, inputs_of
from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.errors import InputError, show
from dualmdp.core.policies import choices
from dualmdp.core.policy_forms import stages_to_ask
from dualmdp.core.state_form import StateForm
from dualmdp.core.written_policy import place_among

ActionsOf = Callable[[Any], Sequence[Hashable]]
"""Gives the feasible actions of a state. A terminal state has none."""

_REMEMBERED_SETS = 4096
"""Sets of feasible actions whose outputs are kept at hand: some megabytes at 100 actions."""


class FittedPolicy(StateFunction):
    """The action for any state, from a neural network. It never calls the step.

    ``policy[state]`` gives one action, and ``policy[states]`` an array of them for an array or a
    list of states. Under a horizon, write ``policy[t, state]``. The action is always feasible.
    """

    _name = "policy"

    def __init__(
        self,
        network: Network,
        form: StateForm,
        actions: Sequence[Hashable] | None,
        actions_of: ActionsOf | None = None,
        horizon: int | None = None,
    ) -> None:
        """Output k scores ``actions[k]`` or, without `actions`, a state's own k-th action.

        `actions_of` is None if every state has them all.
        """
        super().__init__(form, horizon)
        if not (actions_of if actions is None else len(actions) == network.outputs):
            raise ValueError("the network does not have an output for each action")
        self.network, self.actions_of = network, actions_of
        self.actions = None if actions is None else tuple(actions)
        self._output_of = {action: k for k, action in enumerate(self.actions or ())}
        self._known_sets: dict[Hashable, tuple[Ints, list[Hashable]]] = {}

    def choose(self, stage: Any, states: Any) -> list[Any]:
        """The actions for a list or an array of states. Only a policy with stages uses `stage`."""
        points = self.form.points(states)
        stages = self._checked_stages(stage, len(points)) if self.takes_stage else self._stage
        return self._answers(stages, points)

    def probabilities(self, key: Any) -> dict[Any, float]:
        """As for a table's policy. A fitted one never randomises."""
        return {self[key]: 1.0}

    def _answers(self, stages: Any, points: Floats) -> list[Any]:
        scores = self.network.scores(inputs_of(points, stages, self.horizon))
        if self.actions_of is None:
            assert self.actions
            return list(map(self.actions.__getitem__, scores.argmax(axis=1).tolist()))
        chosen = []
        for state, row in zip(self.form.labels(points), scores, strict=True):
            feasible = _feasible(self.actions_of, state)
            outputs, actions = self._outputs_for(feasible)
            chosen.append(actions[row[outputs].argmax()] if actions else feasible[0])
        return chosen

    def _outputs_for(self, feasible: Sequence[Hashable]) -> tuple[Ints, list[Hashable]]:
        """The outputs that score feasible actions, and those actions."""
        if self.actions is None:
            scored = list(feasible[: self.network.outputs])
            return np.arange(len(scored)), scored
        key = feasible if isinstance(feasible, range) else tuple(feasible)
        if (found := self._known_sets.get(key)) is None:
            if len(self._known_sets) >= _REMEMBERED_SETS:
                self._known_sets.clear()
            scored = [action for action in feasible if action in self._output_of]
            found = np.array([self._output_of[action] for action in scored], int), scored
            self._known_sets[key] = found
        return found


class KeptBaseline(StateFunction):
    """The user's `baseline`, which no fitted policy was shown to beat.

    It answers as a `FittedPolicy` does. Where the rule randomises, ``policy[state]`` is its
    likeliest action, and ``policy(state)`` gives the probabilities.

    Attributes
    ----------
    rule : callable, mapping or None
        None if it was loaded from a file without its rule.
    labels : sequence
        Actions as the problem writes them, for a rule that writes them otherwise, as in text.
    """

    _name = "policy"

    def __init__(
        self,
        rule: Any,
        form: StateForm,
        actions_of: ActionsOf | None,
        horizon: int | None,
        labels: Sequence[Hashable] = (),
    ) -> None:
        super().__init__(form, horizon)
        self.rule, self.actions_of, self.labels = rule, actions_of, labels
        self._is_staged = rule is not None and stages_to_ask(rule, (), horizon)[0] is not None

    def __call__(self, *key: Any) -> Any:
        stages, points, is_many = self._read(key[0] if len(key) == 1 else key)
        if is_many:
            return super().__call__(*key)
        (chances,) = self.chances(stages, points)
        return chances if len(chances) > 1 else next(iter(chances))

    def probabilities(self, key: Any) -> dict[Any, float]:
        return self.chances(*self._read(key)[:2])[0]

    def chances(self, stages: Any, points: Floats) -> list[dict[Any, float]]:
        if self.rule is None:
            raise InputError(
                "this result kept its baseline, and a file holds no function; use that rule "
                "itself, or give it again, as in dualmdp.load(path, baseline=rule)"
            )
        when = np.full(len(points), stages if self._is_staged else None).tolist()
        return list(map(self._chances, self.form.labels(points), when))

    def _chances(self, state: Any, stage: int | None) -> dict[Any, float]:
        feasible = self.actions_of and _feasible(self.actions_of, state)
        labels, chances = feasible or self.labels, {}
        for action, chance in choices(self.rule, state, stage).items():
            place = place_among(action, labels)
            chances[action if place is None else labels[place]] = chance
            if feasible and place is None:
                raise InputError(
                    f"the baseline takes {show(action)} in state {show(state)}, whose actions are "
                    f"{show(feasible)}"
                )
        return chances

    def _answers(self, stages: Any, points: Floats) -> list[Any]:
        return [max(each, key=each.__getitem__) for each in self.chances(stages, points)]


def _feasible(actions_of: ActionsOf, state: Any) -> Sequence[Hashable]:
    if not (feasible := actions_of(state)):
        raise InputError(f"state {show(state)} is terminal, so it has no action")
    return feasible


def lost_actions(state: Any) -> Sequence[Hashable]:
    """Stands in for a function that a file could not hold."""
    raise InputError(
        "this policy's actions depend on the state, and a file holds no function; give it again, "
        "as in dualmdp.load(path, actions=simulator), or the simulator's own actions="
    )


def for_problem(policy: Any, actions_of: ActionsOf) -> Any:
    """A loaded policy that lacks its actions is given a problem's. Any other stays as it is."""
    if isinstance(policy, FittedPolicy) and policy.actions_of is lost_actions:
        policy = copy(policy)
        policy.actions_of = actions_of
    return policy

"""A stepper for a simulator whose states are listed. Its source works as in any other run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, owners
from dualmdp.core.errors import InputError, show
from dualmdp.core.goal import Goal
from dualmdp.core.labels import describe_pair, near
from dualmdp.core.stepping import States
from dualmdp.core.transitions import Requests, Transitions
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.model_source import ModelSource
from dualmdp.sampling.source import Source
from dualmdp.sampling.state_rules import StateRules
from dualmdp.sampling.stepping.base import AnyLabels, SourceStepper


@dataclass(frozen=True)
class GivenTickets(Noise):
    """Noise for requests whose `draw` is the whole ticket."""

    def tickets(self, requests: Requests, states: Ints) -> Ints:
        return requests.draw


class ListedStepper(SourceStepper):
    def __init__(
        self,
        make_source: Callable[[Noise], Source],
        rules: StateRules,
        goal: Goal,
        noise: Noise,
        numeric: bool,
    ) -> None:
        super().__init__(rules, goal, noise, numeric)
        source = make_source(GivenTickets(**vars(noise)))
        space = self._space = source.space
        self.actions, self.listed = space.actions, space.states
        self._use(source)
        counts = np.diff(space.first_pair)
        self.per_state = bool(((counts > 0) & (counts < len(space.actions))).any())
        goal.final_values(space)  # It refuses a state that is not listed.
        worths = goal.terminal_values(space)
        # Each has one more entry, at which `END` points.
        self._is_end = np.append(counts == 0, True)
        self._worth = np.append(np.zeros(len(counts)) if worths is None else worths, 0.0)
        self._labels = AnyLabels().points(space.states)
        keys = owners(space.first_pair) * len(space.actions) + space.pair_action
        self._pair_of_key = keys.argsort(kind="stable")
        self._keys = keys[self._pair_of_key]
        if isinstance(self.source, ModelSource):
            self.has_drawn = self.source.is_random

    def action_number(self, action: Hashable) -> int:
        return self._space.action_index[action]

    def actions_of(self, state: Hashable) -> Sequence[Hashable]:
        try:
            return self._space.actions_of(state)
        except KeyError:
            raise self._not_listed(state) from None

    def _not_listed(self, state: Hashable) -> InputError:
        return InputError(f"{show(state)} is not one of the states{near(state, self.listed)}")

    def ends(self, states: States) -> tuple[Bools, Floats]:
        numbers = self._numbers(states)
        return self._is_end[numbers], self._worth[numbers]

    def _numbers(self, states: States) -> Ints:
        number_of = self._space.state_index.__getitem__
        try:
            return np.fromiter(map(number_of, self.form.labels(states)), np.int64)
        except KeyError as error:
            raise self._not_listed(error.args[0]) from None

    def _requests(self, states: States, actions: Ints, tickets: Ints) -> Requests:
        numbers = self._numbers(states)
        keys = numbers * len(self.actions) + actions
        places = self._keys[:-1].searchsorted(keys)
        if (lacking := self._keys[places] != keys).any():
            call = lacking.argmax()
            pair = describe_pair(self._labels[numbers[call]], self.actions[actions[call]])
            raise InputError(f"the simulator has no {pair}")
        return Requests(self._pair_of_key[places], tickets)

    def _arrivals(self, block: Transitions, states: States) -> tuple[States, Bools, Floats]:
        numbers = block.next_state
        done = self._is_end[numbers]
        if done.any():
            arrived = self._labels[np.where(done, self._space.state_of(block.pair), numbers)]
        else:
            arrived = self._labels[numbers]
        if not isinstance(self.form, AnyLabels):
            arrived = self.form.points(arrived.tolist())
        return arrived, done, self._worth[numbers]

"""The problem as the method sees it: points, numbered actions, and a discount for each call.

A point is a state as a row of floats. Under a horizon the stage is one more column, the last.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dualmdp.approximation.network import Network, inputs_of
from dualmdp.approximation.policy import FittedPolicy
from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.core.errors import InputError, show
from dualmdp.core.state_form import StateForm
from dualmdp.core.stepping import Stepper, fresh_tickets
from dualmdp.methods.fitted.points import distinct

MOST_PARTS = 64
MOST_ACTIONS = 256
"""In one state."""

_MOST_LABELS = 1024
"""In all states together, if each has an output of its own."""

_BLOCK = 1 << 14
"""The most calls that are asked for at once, and so the most that a crash can lose."""

_START_TRIES = 1000


class Outcomes(NamedTuple):
    """Of some calls. The reward includes the worth of an ending, whose discount is 0."""

    points: Floats
    reward: Floats
    discount: Floats
    duration: Floats
    ended: Bools


class Task:
    """
    Attributes
    ----------
    positional : bool
        Action k is the k-th of a state's own list, because the labels move with the state.
        Otherwise it is the k-th of all labels met.
    introducers : (states, parts) array
        The states that brought new labels, in order. Asking them again numbers the labels again.
    """

    def __init__(self, stepper: Stepper) -> None:
        assert isinstance(stepper.form, StateForm)
        self.stepper, self.form, self.objective = stepper, stepper.form, stepper.goal.objective
        self.positional, self.introducers = False, np.zeros((0, self.form.parts))
        self.most_labels = np.inf  # Until `settle_labels`.
        self.longest_list = 0 if stepper.per_state else len(stepper.actions)
        if self.form.parts > MOST_PARTS:
            raise InputError(
                f"a state has {self.form.parts:,} parts, and method 'fitted' takes at most "
                f"{MOST_PARTS}; leave out or add up those that matter least"
            )
        self._check_count(self.longest_list, "there are")

    @property
    def labels(self) -> Sequence[Hashable]:
        return range(self.longest_list) if self.positional else self.stepper.actions

    def states(self, points: Floats) -> Floats:
        return points[:, : self.form.parts]

    def starts(self, count: int, rng: np.random.Generator) -> Floats:
        """Start states that are not terminal."""
        found = np.zeros((0, self.form.parts))
        for _ in range(_START_TRIES):
            drawn = self.stepper.starts(fresh_tickets(rng, count))
            found = np.concatenate([found, drawn[~self.stepper.ends(drawn)[0]]])
            if len(found) >= count:
                return inputs_of(found[:count], 0, self.objective.horizon)
        raise InputError("there is nothing to decide: runs start in a terminal state")

    def feasible(self, points: Floats) -> Bools:
        """(points, actions) array. It may be wider than the last one."""
        if not self.stepper.per_state:
            return np.ones((len(points), self.longest_list), bool)
        if self.positional:
            counts = np.array(list(map(len, self._lists(points))), int)
            self._note_counts(counts, points)
            return np.arange(self.longest_list) < counts[:, None]
        known = len(self.stepper.actions)
        allowed = self.stepper.allowed(self.states(points))
        if allowed.shape[1] > known:
            first = np.unique(allowed[:, known:].argmax(axis=0))
            self.introducers = np.concatenate([self.introducers, self.states(points[first])])
        self._note_counts(allowed.sum(axis=1), points)
        if allowed.shape[1] > self.most_labels:
            raise InputError(
                f"the states have more than {_MOST_LABELS:,} different actions between them, such "
                f"as {show(self.stepper.actions[-1])}; method 'fitted' needs labels that recur, "
                "such as an amount to add or a share of the stock"
            )
        return allowed

    def settle_labels(self, points: Floats) -> None:
        """Decide from the first few states, which `feasible` has seen, whether labels recur."""
        lists = self._lists(points[distinct(points)[0]]) if self.stepper.per_state else []
        spare = len(self.stepper.actions) - self.longest_list
        alike = len(set(map(len, lists))) == 1
        self.positional = spare > self.longest_list and (alike or spare > len(lists) / 2)
        self.most_labels = _MOST_LABELS

    def numbers_of(self, points: Floats, actions: Ints) -> Ints:
        """The stepper's numbers for these actions."""
        if not self.positional:
            return actions
        chosen = (own[k] for own, k in zip(self._lists(points), actions.tolist(), strict=True))
        return np.array(list(map(self.stepper.action_number, chosen)), np.int64)

    def actions_numbered(self, points: Floats, numbers: Ints) -> Ints:
        """The inverse of `numbers_of`."""
        if not self.positional:
            return numbers
        labels = map(self.stepper.actions.__getitem__, numbers.tolist())
        return np.array([own.index(a) for own, a in zip(self._lists(points), labels, strict=True)])

    def step(self, points: Floats, actions: Ints, tickets: Ints) -> Outcomes:
        actions = self.numbers_of(points, actions)
        if len(points) <= _BLOCK:
            return self._step(points, actions, tickets)
        cuts = [slice(begin, begin + _BLOCK) for begin in range(0, len(points), _BLOCK)]
        blocks = [self._step(points[cut], actions[cut], tickets[cut]) for cut in cuts]
        return Outcomes(*map(np.concatenate, zip(*blocks, strict=True)))

    def policy(self, network: Network) -> FittedPolicy:
        stepper = self.stepper
        return FittedPolicy(
            network,
            self.form,
            None if self.positional else stepper.actions[: network.outputs],
            stepper.actions_of if stepper.per_state else None,
            self.objective.horizon,
        )

    def _step(self, points: Floats, actions: Ints, tickets: Ints) -> Outcomes:
        steps = self.stepper.step(self.states(points), actions, tickets).whole()
        duration = np.ones(len(steps)) if steps.duration is None else steps.duration
        discount, horizon = self.objective.discount**duration, self.objective.horizon
        worth, ended, after = steps.worth, steps.done, steps.next_states
        if horizon:
            after = inputs_of(after, points[:, -1] + 1, horizon)
            if (last := (after[:, -1] == horizon) & ~ended).any():
                worth, ended = worth.copy(), ended | last
                worth[last] = self.stepper.final(steps.next_states[last])
        return Outcomes(after, steps.reward + discount * worth, discount * ~ended, duration, ended)

    def _lists(self, points: Floats) -> list[Sequence[Hashable]]:
        """Each state's actions. A run of equal states is asked once."""
        is_new = np.append(True, (points[1:] != points[:-1]).any(axis=1))[: len(points)]
        lists = list(map(self.stepper.actions_of, self.form.labels(self.states(points[is_new]))))
        return [lists[k] for k in (is_new.cumsum() - 1).tolist()]

    def _note_counts(self, counts: Ints, points: Floats) -> None:
        if counts.max(initial=0) > self.longest_list:
            self.longest_list = int(counts.max())
            (state,) = self.form.labels(self.states(points[[counts.argmax()]]))
            self._check_count(self.longest_list, f"state {show(state)} has")

    @staticmethod
    def _check_count(count: int, subject: str) -> None:
        if count > MOST_ACTIONS:
            raise InputError(
                f"{subject} {count:,} actions, and method 'fitted' takes at most {MOST_ACTIONS}; "
                "offer a coarser choice, or make the decision in several steps"
            )

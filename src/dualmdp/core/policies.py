"""A policy that the user brings, put into integers."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import vstack

from dualmdp.core.arrays import Sparse, offsets, owners, sparse
from dualmdp.core.errors import InputError, show
from dualmdp.core.labels import ask, is_label, probabilities_of
from dualmdp.core.policy_forms import stages_to_ask
from dualmdp.core.solution import Solution
from dualmdp.core.space import Space
from dualmdp.core.staged import StagedPolicy
from dualmdp.core.views import Policy
from dualmdp.core.written_policy import WrittenPolicy, as_written


class GivenPolicy:
    """A `Policy`, or a mapping or a function from a state to an action or to probabilities.

    Each state is asked about once, when it becomes known. An `optional` state is not asked about,
    and takes its first action. Under a horizon of `stages`, the policy may instead be one of
    ``(t, state)``, and `matrix` is staged as `MDP.stages` describes.

    A result's staged policy has gaps where its run could not be. The first action fills those, and
    `reported` checks that they are indeed never met.
    """

    def __init__(
        self,
        policy: Any,
        space: Space,
        optional: Iterable[Hashable] = (),
        stages: int | None = None,
    ) -> None:
        self._policy, self._space, self._optional = policy, space, set(optional)
        self._stages = stages
        self._asked = stages_to_ask(policy, space.states, stages)
        self._gaps: list[tuple[slice, int]] = []  # Stages, and a state.
        # The answers so far, in the pairs of one stage: for each state, a row per stage asked.
        self._answers = self._matrix = self._ask(range(0))
        self.failed = False
        self.matrix()

    def matrix(self) -> Sparse:
        new = range(self._answers.shape[0] // len(self._asked), len(self._space.states))
        if new:
            self.failed = True
            rows = self._ask(new)
            self.failed = False
            old = self._answers
            widened = sparse(old.indptr, old.indices, old.data, self._space.pairs)
            self._answers = vstack([widened, rows], format="csr")
            self._matrix = self._answers if self._stages is None else self._staged(self._stages)
        return self._matrix

    def reported(self, solution: Solution) -> Solution:
        """The solution for `matrix`, without what was filled in."""
        if not self._gaps:
            return solution
        space = self._space
        gaps = np.zeros((len(self._asked) + 1, len(space.states)), bool)
        for stages, index in self._gaps:
            gaps[stages, index] = True
        states = owners(space.first_pair)
        pairs = gaps[:-1, states].ravel()
        if len(met := np.flatnonzero(pairs & (solution.occupancy() > 0))):
            stage, pair = divmod(int(met[0]), space.pairs)
            raise _no_action(space.states[states[pair]], stage)
        return solution.without(gaps.ravel(), pairs)

    def _ask(self, states: range) -> Sparse:
        sizes: list[int] = []
        pairs: list[int] = []
        chances: list[float] = []
        lasting: list[int] = []
        for index in states:
            for stage, count in self._stretches(index):
                taken = self._choices(index, stage, count)
                sizes.append(len(taken))
                pairs += [self._pair(index, action, stage) for action in taken]
                chances += taken.values()
                lasting.append(count)
        starts = offsets(np.array(sizes, int))
        rows = sparse(starts, np.array(pairs), np.array(chances), self._space.pairs)
        return rows[np.arange(len(lasting)).repeat(lasting)] if lasting else rows

    def _stretches(self, index: int) -> Iterable[tuple[int | None, int]]:
        """The stages at which to ask about a state, and for how many stages each answer holds."""
        if not isinstance(self._policy, StagedPolicy):
            return ((stage, 1) for stage in self._asked)
        stages = len(self._asked)
        stretches = self._policy.stretches(self._space.states[index])
        return (
            (each.start, min(each.stop, stages) - each.start)
            for each in stretches
            if each.start < stages
        )

    def _choices(self, index: int, stage: int | None, count: int) -> dict[Hashable, float]:
        state, own = self._space.states[index], self._space.pairs_of(index)
        if own and state in self._optional:
            return {self._space.action_of(own[0]): 1.0}
        if own and isinstance(self._policy, StagedPolicy) and (stage, state) not in self._policy:
            assert stage is not None
            self._gaps.append((slice(stage, stage + count), index))
            return {self._space.action_of(own[0]): 1.0}
        return choices(self._policy, state, stage) if own else {}

    def _pair(self, index: int, action: Hashable, stage: int | None) -> int:
        space = self._space
        own, pair = space.pairs_of(index), space.find_pair(index, action)
        if pair is None:
            # A policy that was read from text knows its actions only by how they print.
            pair = _pair_by_text(space, own, action)
        if pair is None:
            raise InputError(
                f"the policy takes {show(action)}{_at(stage)} in state "
                f"{show(space.states[index])}, whose actions are "
                f"{show([space.action_of(pair) for pair in own])}"
            )
        return pair

    def _staged(self, stages: int) -> Sparse:
        rows, states, pairs = self._answers, len(self._space.states), self._space.pairs
        stage = np.arange(stages)[:, None]
        if len(self._asked) == 1:
            starts = np.append(0, stage * rows.nnz + rows.indptr[1:])
            columns, chances = (stage * pairs + rows.indices).ravel(), np.tile(rows.data, stages)
        else:
            rows = rows[(np.arange(states) * stages + stage).ravel()]
            starts, chances = rows.indptr, rows.data
            columns = rows.indices + np.repeat(stage * pairs, np.diff(starts[::states]))
        return sparse(np.pad(starts, (0, states), mode="edge"), columns, chances, stages * pairs)


def _pair_by_text(space: Space, pairs: range, action: Hashable) -> int | None:
    for text in (str, as_written):
        for pair in pairs:
            if text(space.action_of(pair)) == text(action):
                return pair
    return None


def choices(policy: Any, state: Hashable, stage: int | None = None) -> dict[Hashable, float]:
    """The probability with which the user's policy takes each action in a state.

    `stage` is one of those that `stages_to_ask` gives for the policy.
    """
    if not (isinstance(policy, Mapping) or callable(policy)):
        raise InputError(
            f"policy is {show(policy)}; it must be a result's .policy, or a mapping or a "
            "function from a state to an action"
        )
    choice = _answer(policy, state, stage)
    if isinstance(choice, Mapping):
        chances = probabilities_of(choice, f"the policy{_at(stage)} in state {show(state)}")
        return {action: chance for action, chance in chances.items() if chance > 0}
    if not is_label(choice):
        raise InputError(
            f"the policy gives {show(choice)}{_at(stage)} in state {show(state)}; it must give an "
            "action, or a mapping from actions to probabilities"
        )
    return {choice: 1.0}


def _answer(policy: Any, state: Hashable, stage: int | None) -> Any:
    if not isinstance(policy, Mapping):
        if stage is None:
            return ask(policy, "policy", state)
        try:
            return policy(stage, state)
        except Exception as error:
            raise InputError(f"policy({stage}, {show(state)}) raised {error!r}") from error
    key = state if stage is None else (stage, state)
    try:
        if stage is not None and isinstance(policy, WrittenPolicy):
            return policy.by_stage[stage][state]
        return policy.probabilities(key) if isinstance(policy, Policy) else policy[key]
    except KeyError:
        raise _no_action(state, stage) from None


def _no_action(state: Hashable, stage: int | None) -> InputError:
    return InputError(f"the policy has no action for state {show(state)}{_at(stage)}")


def _at(stage: int | None) -> str:
    return "" if stage is None else f" at stage {stage}"

"""Learning in memory that does not grow with the number of successors.

Each pair has room for a few successors. When that is full, the lighter half is dropped, and the
weight of each dropped one is split between the two kept ones nearest to it in value, so that the
pair's expected next value stays as it was. What is kept is thus always a true model that agrees
with all the samples on the values that held when they came. It is solved again after each round.
"""

from dataclasses import replace

import numpy as np

from dualmdp.allocation.rounds import top_up
from dualmdp.core.arrays import Floats, Ints, offsets, sparse
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import MDP
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.space import Space
from dualmdp.core.transitions import RepeatedRequests, Schedule, Transitions
from dualmdp.evidence.ranges import ranges_of
from dualmdp.methods.base import Look
from dualmdp.planning.criteria import criterion_of
from dualmdp.planning.estimated import solution_of
from dualmdp.planning.values import Optimum
from dualmdp.runtime.jit import kernel

ROOM = 16
"""Successors that a pair can hold. More would follow the model better, and take more memory."""

_STORED = "calls", "endings", "rewards", "held", "successors", "weights", "value"


class Streaming:
    """Samples all pairs equally, and keeps at most `ROOM` successors of each."""

    def __init__(self, space: Space, goal: Goal) -> None:
        self._space, self._goal = space, goal
        self._criterion = criterion_of(goal)
        self._calls, self._endings = np.zeros((2, space.pairs), np.int64)
        self._rewards = np.zeros(space.pairs)
        self._held = np.zeros(space.pairs, np.int32)
        self._successors = np.zeros((space.pairs, ROOM), np.int32)
        self._weights = np.zeros((space.pairs, ROOM))
        self._value: Floats = np.zeros(len(space.states))
        self._solved: tuple[MDP, Optimum] | None = None

    @property
    def surveying(self) -> bool:
        return bool(self._calls.min() < ROOM)

    def ask(self, allowance: int, growth: float) -> Schedule:
        least = int(self._calls.min())
        if self.surveying:
            level = ROOM if least else 1
        else:
            self._value = self._solve()[1].value.copy()
            # Halfway to each power of two, where Sobol' points are balanced, and then to it.
            half = 1 << (least.bit_length() - 2)
            level = (least // half + 1) * half
        extra = top_up(self._calls, level, allowance)
        return RepeatedRequests(np.arange(len(extra)), self._calls.copy(), extra)

    def tell(self, block: Transitions) -> None:
        self._solved = None
        outcomes = block.pair, block.next_state, block.reward
        sums = self._calls, self._endings, self._rewards
        kept = self._held, self._successors, self._weights
        _absorb(outcomes, self._value, sums, kept, np.empty(ROOM))

    def look(self, number: int) -> Look:
        mdp, best = self._solve()
        start = self._space.distribution(self._goal.start)
        return Look(solution_of(self._criterion, mdp, best.policy, best, start, self._calls))

    def snapshot(self) -> Snapshot:
        return {name: getattr(self, f"_{name}") for name in _STORED}

    def restore(self, stored: Snapshot, unanswered: int) -> None:
        most = dict.fromkeys(_STORED, np.inf) | {"held": ROOM, "successors": len(self._value) - 1}
        for name in _STORED:
            array = getattr(self, f"_{name}")
            least = -np.inf if name in ("rewards", "value") else 0
            array[:] = checked(stored[name], array.dtype, array.shape, least, most[name])

    def _solve(self) -> tuple[MDP, Optimum]:
        if self._solved is None:
            space = self._space
            calls = np.maximum(self._calls, 1)
            reward = self._rewards / calls
            may_end = replace(self._goal, can_end=True)
            ranges = ranges_of(reward.min(), reward.max(), may_end)
            reward[self._calls == 0] = ranges.untried
            used = np.arange(ROOM) < self._held[:, None]
            chances = self._weights[used]
            chances /= calls.repeat(self._held)
            matrix = sparse(offsets(self._held), self._successors[used], chances, len(space.states))
            all_go_on = self._calls.all() and np.diff(space.first_pair).all()
            ends = bool(self._endings.any() or not all_go_on)
            mdp = MDP(space.first_pair, matrix, reward, ends, self._goal.terminal_values(space))
            self._solved = mdp, self._criterion.optimise(mdp, guess=self._value)
        return self._solved


@kernel
def _absorb(
    outcomes: tuple[Ints, Ints, Floats],
    value: Floats,
    sums: tuple[Ints, Ints, Floats],
    kept: tuple[Ints, Ints, Floats],
    work: Floats,
) -> None:
    pairs, next_states, paid = outcomes
    calls, endings, rewards = sums
    held, successors, weights = kept
    for i in range(len(pairs)):
        pair, state = pairs[i], next_states[i]
        calls[pair] += 1
        rewards[pair] += paid[i]
        if state < 0:
            endings[pair] += 1
            continue
        slot = 0
        while slot < held[pair] and successors[pair, slot] != state:
            slot += 1
        if slot == ROOM:
            slot = held[pair] = _halve(successors[pair], weights[pair], value, work)
        if slot == held[pair]:
            held[pair] += 1
            successors[pair, slot], weights[pair, slot] = state, 0.0
        weights[pair, slot] += 1.0


@kernel
def _halve(states: Ints, weights: Floats, value: Floats, ranked: Floats) -> int:
    """Keep the lowest and the highest in value and the heaviest others. Gives how many are kept."""
    for i in range(ROOM):
        state, weight, own = states[i], weights[i], value[states[i]]
        j = i
        while j and ranked[j - 1] > own:
            states[j], weights[j], ranked[j] = states[j - 1], weights[j - 1], ranked[j - 1]
            j -= 1
        states[j], weights[j], ranked[j] = state, weight, own
    for size in range(ROOM, ROOM // 2, -1):
        lightest = 1
        for i in range(2, size - 1):
            lightest = i if weights[i] < weights[lightest] else lightest
        below, above = lightest - 1, lightest + 1
        gap = ranked[above] - ranked[below]
        upward = (ranked[lightest] - ranked[below]) / gap if gap > 0 else 0.5
        weights[below] += (1 - upward) * weights[lightest]
        weights[above] += upward * weights[lightest]
        for i in range(lightest, size - 1):
            states[i], weights[i], ranked[i] = states[i + 1], weights[i + 1], ranked[i + 1]
    return ROOM // 2

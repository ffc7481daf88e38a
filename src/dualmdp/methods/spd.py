"""Wang and Chen's stochastic primal-dual method. docs/paper.md lists the departures."""

from dataclasses import replace
from functools import partial

import numpy as np

from dualmdp.core.arrays import first_largest, totals
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import END, deterministic
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.solution import Solution
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests, Schedule, Transitions
from dualmdp.methods.base import Look
from dualmdp.methods.spd_steps import take_steps

_PILOT_CALLS = 16  # The most for each pair, to estimate σ. Small budgets give it a tenth.
_SCALED_SIGMA = 3.0  # σ, the largest root mean square cost of a pair, in the unit of the steps.
_ROUND_SIZES = 1 << 10, 1 << 18  # A round doubles the steps, within these. The cap bounds memory.
_ARRAYS = "calls", "squares", "primal", "dual", "primal_sum", "dual_sum"
_NUMBERS = "pilot", "told", "sigma", "scale", "lowest", "highest"


class StochasticPrimalDual:
    """The paper's algorithm on the states that are not terminal, with costs scaled by 3/σ.

    Every state gets as many *slots* as the largest action set has, by repeating its actions.
    """

    def __init__(
        self, space: Space, goal: Goal, budget: int, seed: int, printed_radius: bool
    ) -> None:
        self._space, self._discount, self._seed = space, goal.objective.discount, seed
        worths = goal.terminal_values(space)
        self._worths = None if worths is None else np.append(worths, 0.0)
        sizes = np.diff(space.first_pair)
        self._live = np.flatnonzero(sizes)
        states, slots = len(self._live), int(sizes.max())
        self._slot_pair = (
            space.first_pair[self._live] + np.arange(slots)[:, None] % sizes[self._live]
        )
        # One more entry at the end, which is where END points.
        self._position = np.full(len(sizes) + 1, END)
        self._position[self._live] = np.arange(states)
        self._dual_radius = (np.sqrt(states) if printed_radius else states) / (1 - self._discount)

        self._pilot = space.pairs * int(np.clip(budget // (10 * space.pairs), 1, _PILOT_CALLS))
        self._calls, self._squares = np.zeros(space.pairs), np.zeros(space.pairs)
        self._told = 0
        self._sigma = self._scale = self._lowest = self._highest = 0.0
        self._round_start, self._round_slots = 0, np.zeros(0, np.int64)
        self._primal, self._dual = np.zeros(states), np.full((slots, states), 1 / slots)
        self._primal_sum, self._dual_sum = np.zeros(states), np.zeros((slots, states))

    @property
    def surveying(self) -> bool:
        return self._told < self._pilot

    @property
    def _steps(self) -> int:
        return max(self._told - self._pilot, 0)

    def ask(self, allowance: int, growth: float) -> Schedule:
        if self.surveying:
            pairs = np.arange(self._told, self._pilot)[:allowance] % self._space.pairs
        else:
            self._adopt(float(np.sqrt((self._squares / self._calls).max())))
            rng = np.random.default_rng([self._seed, self._told])
            size = np.clip(self._steps, *_ROUND_SIZES)
            self._round_slots = rng.integers(self._slot_pair.size, size=size)[:allowance]
            self._round_start = self._told
            pairs = self._slot_pair.ravel()[self._round_slots]
        return Requests(pairs, self._told + np.arange(len(pairs)))

    def tell(self, block: Transitions) -> None:
        if self._worths is not None:
            arrival = self._discount * self._worths[block.next_state]
            block = replace(block, payoffs=block.payoffs[:1] + arrival)
        self._lowest = min(self._lowest, block.reward.min())
        self._highest = max(self._highest, block.reward.max())
        np.add.at(self._calls, block.pair, 1.0)
        np.add.at(self._squares, block.pair, block.reward**2)
        if not self.surveying:
            if not self._scale and block.reward.any():
                self._adopt(abs(float(block.reward[block.reward != 0][0])))
            size = len(self._live)
            slots = self._round_slots[self._told - self._round_start :][: len(block)]
            actions = slots // size
            sigma = self._sigma * self._scale or _SCALED_SIGMA
            take_steps(
                slots - actions * size,
                actions,
                self._position[block.next_state],
                -self._scale * block.reward,
                self._steps,
                self._discount,
                np.sqrt(size) * sigma / (1 - self._discount),
                self._dual_radius,
                (self._primal, self._dual, self._primal_sum, self._dual_sum),
                np.empty((3, size)),
            )
        self._told += len(block)

    def snapshot(self) -> Snapshot:
        slots = self._round_slots[self._told - self._round_start :]
        return {name: getattr(self, f"_{name}") for name in _ARRAYS + _NUMBERS} | {"slots": slots}

    def restore(self, stored: Snapshot, unanswered: int) -> None:
        for name in _ARRAYS:
            array = getattr(self, f"_{name}")
            array[:] = checked(stored[name], float, array.shape)
        for name in _NUMBERS:
            setattr(self, f"_{name}", type(getattr(self, f"_{name}"))(stored[name]))
        shape, last = (0 if self.surveying else unanswered,), self._slot_pair.size - 1
        self._round_slots = checked(stored["slots"], np.int64, shape, 0, last)
        self._round_start = self._told

    def _adopt(self, sigma: float) -> None:
        """Follow the largest σ seen, since the pilot may miss a rare cost or see none at all.

        The primal ball grows with it. The unit of cost changes only if it is off by more than 2.
        """
        self._sigma = max(self._sigma, sigma)
        if sigma and (not self._scale or sigma * self._scale > 2 * _SCALED_SIGMA):
            before, self._scale = self._scale, _SCALED_SIGMA / sigma
            if before:
                self._primal *= self._scale / before
                self._primal_sum *= self._scale / before

    def look(self, number: int) -> Look:
        space, steps = self._space, self._steps
        mean_dual = self._dual_sum / steps if steps else self._dual
        dual = totals(self._slot_pair.ravel(), mean_dual.ravel(), space.pairs)
        value = np.zeros(len(space.states))
        if steps and self._scale:
            value[self._live] = -self._primal_sum / steps / self._scale
        # The mean primal settles slowly, and may still lie where no value can.
        value = np.clip(value, *np.divide((self._lowest, self._highest), 1 - self._discount))
        if self._worths is not None:
            value += self._worths[:-1]
        policy = deterministic(first_largest(dual, space.first_pair), space.pairs)
        occupancy = (dual / len(value)).copy
        losses = partial(np.full, space.pairs, np.nan)
        return Look(Solution(value, policy, occupancy, losses, self._calls.astype(np.int64)))

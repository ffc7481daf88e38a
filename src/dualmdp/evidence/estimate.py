"""The model that counts suggest, and a policy's value on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse, by_group, totals
from dualmdp.core.goal import Goal, Ranges
from dualmdp.core.mdp import MDP
from dualmdp.core.solution import Solution
from dualmdp.evidence.counts import Counts, PayoffSums, Successors
from dualmdp.planning.criteria import criterion_of
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.estimated import solution_of
from dualmdp.planning.values import System, Values

_MARGIN_ACCURACY = 1e-3
"""The relative error allowed in a solve whose result is only a margin or a weight."""


class Selection(Enum):
    """Whether a policy was picked on the data that now value it, which biases that value."""

    NONE = auto()
    DIRECT = auto()
    """It was picked to make this payoff large."""
    INDIRECT = auto()
    """It was picked with other payoffs of the same outcomes in mind too."""


@dataclass(frozen=True)
class Estimate:
    """The estimated model of one payoff, and what is needed to judge its errors.

    Attributes
    ----------
    mdp : MDP
        A pair never tried ends the run with the worst value there can be.
    fair : Estimate or None
        If some outcomes may be a biased sample, the estimate without them. Certificates use that.
    parts : tuple of (weight, Estimate)
        If the payoff is a weighted sum of several that were counted apart, those.
    """

    goal: Goal
    ranges: Ranges
    mdp: MDP
    successors: Successors
    payoff: PayoffSums
    fair: "Estimate | None" = None
    parts: tuple[tuple[float, "Estimate"], ...] = ()

    @cached_property
    def criterion(self) -> Criterion:
        return criterion_of(self.goal)

    @cached_property
    def start(self) -> Floats:
        return self.successors.space.distribution(self.goal.start)

    @property
    def sizes(self) -> Ints:
        """The sample size of each pair."""
        return self.successors.sizes

    def of_policy(
        self, policy: Sparse, selection: Selection, values: Values | None = None
    ) -> "PolicyEstimate":
        values = values or self.criterion.policy_values(self.mdp, policy)
        return PolicyEstimate(self, policy, values, selection)


def estimates_of(counts: Counts, goal: Goal, ranges: Sequence[Ranges] = ()) -> list[Estimate]:
    """An estimate for each payoff. Without `ranges`, the declared ones are widened to hold all."""
    successors, first_pair = counts.successors(), counts.space.first_pair
    tried, estimates = successors.sizes > 0, []
    ends = bool(successors.endings.any() or not tried.all() or not np.diff(first_pair).all())
    for number, own_goal in enumerate(goal.by_payoff()):
        payoff = counts.payoff(number)
        own = ranges[number] if ranges else _widened(own_goal, payoff, tried)
        reward = np.where(tried, payoff.mean, own.untried)
        worths = own_goal.terminal_values(counts.space)
        mdp = MDP(first_pair, successors.transitions, reward, ends, worths)
        estimates.append(Estimate(own_goal, own, mdp, successors, payoff))
    return estimates


def _widened(goal: Goal, payoff: PayoffSums, tried: Bools) -> Ranges:
    low, high = goal.reward_range or ((np.inf, -np.inf) if tried.any() else (0.0, 0.0))
    low, high = payoff.lowest[tried].min(initial=low), payoff.highest[tried].max(initial=high)
    return criterion_of(goal).ranges(low, high, goal)


def weighted_sum(weights: Sequence[float], estimates: Sequence[Estimate]) -> Estimate:
    """The estimate of a sum of payoffs, each with a weight of 0 or more and the first with 1."""
    first, parts = estimates[0], tuple(zip(weights, estimates, strict=True))
    low, high = np.sum([[w * e.ranges.low, w * e.ranges.high] for w, e in parts], axis=0).tolist()
    fair = [each.fair for each in estimates if each.fair]
    return replace(
        first,
        ranges=first.criterion.ranges(low, high, first.goal),
        mdp=replace(first.mdp, reward=np.sum([w * each.mdp.reward for w, each in parts], axis=0)),
        payoff=first.payoff.plus([(w, each.payoff) for w, each in parts[1:]]),
        fair=weighted_sum(weights, fair) if fair else None,
        parts=parts,
    )


@dataclass(frozen=True)
class PolicyEstimate:
    """A policy and its value on an estimated model."""

    model: Estimate
    policy: Sparse
    values: Values
    selection: Selection

    @property
    def value(self) -> Floats:
        return self.values.value

    @property
    def mdp(self) -> MDP:
        return self.model.mdp

    @property
    def chosen(self) -> bool:
        return self.selection != Selection.NONE

    @property
    def fair(self) -> "PolicyEstimate":
        """The same policy on the outcomes that are a fair sample."""
        return self._on_fair_model or self

    @cached_property
    def _on_fair_model(self) -> "PolicyEstimate | None":
        """Caching `self` would make a cycle, and keep its arrays until the collector ran."""
        model = self.model.fair
        return model.of_policy(self.policy, self.selection) if model else None

    @cached_property
    def start_value(self) -> float:
        return float(self.model.start @ self.value)

    @cached_property
    def regret(self) -> float:
        """How much more the best policy of the estimated model is worth."""
        best = self.model.criterion.optimise(self.mdp, guess=self.value)
        return float(self.model.start @ best.value) - self.start_value

    @cached_property
    def ceiling(self) -> float:
        """The most that any policy can be worth from the start, by the range of rewards alone."""
        terminal = np.diff(self.mdp.first_pair) == 0
        return float(self.model.start @ np.where(terminal, self.value, self.model.ranges.ceiling))

    @cached_property
    def chain(self) -> System:
        return self.model.criterion.chain(self.mdp, self.policy)

    @cached_property
    def weight(self) -> Floats:
        """The probability with which the policy takes each pair."""
        return totals(self.policy.indices, self.policy.data, self.mdp.pairs)

    @cached_property
    def advantage(self) -> Floats:
        """Estimated advantages. That of a pair which the policy always takes is exactly zero."""
        advantage = self.model.criterion.advantage(self.mdp, self.values)
        advantage[self.weight == 1] = 0.0
        return advantage

    @cached_property
    def mean_return(self) -> Floats:
        """Each pair's mean *return*, ``r + αV`` of the next state."""
        return self.advantage + self.value[self.mdp.pair_state]

    @cached_property
    def return_extremes(self) -> tuple[Floats, Floats]:
        """Bounds on the lowest and the highest return among each pair's outcomes so far."""
        matrix, ended = self.mdp.transitions, self.model.successors.endings > 0
        future = self.model.criterion.present(self.value[matrix.indices])
        lowest = by_group(np.minimum, future, matrix.indptr)
        highest = by_group(np.maximum, future, matrix.indptr)
        lowest[ended] = np.minimum(lowest[ended], 0)
        highest[ended] = np.maximum(highest[ended], 0)
        return self.model.payoff.lowest + lowest, self.model.payoff.highest + highest

    def deviations(self, spare: int = 0) -> Floats:
        """Each group's part in the error of each pair's mean return, as `Successors` gives it."""
        future = self.model.criterion.present(self.value)
        return self.model.successors.deviations(self.model.payoff, future, spare)

    def solve_roughly(self, right: Floats, transposed: bool = False) -> Floats:
        accuracy = self.model.criterion.per_step(_MARGIN_ACCURACY)
        return self.chain.solve(right, transposed=transposed, accuracy=accuracy)

    def visits(self, start: Floats | None = None) -> Floats:
        """Roughly, the expected discounted visits to each state."""
        origin = self.model.start if start is None else start
        return np.maximum(self.solve_roughly(origin, transposed=True), 0.0)

    def solution(self) -> Solution:
        model = self.model
        return solution_of(
            model.criterion, self.mdp, self.policy, self.values, model.start, model.sizes
        )

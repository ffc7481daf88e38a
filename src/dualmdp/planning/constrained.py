"""The best policy whose expected discounted side costs stay within limits.

The occupancy program is solved by column generation. A column is a deterministic policy, a small
linear program mixes the columns found so far, and its multipliers price the side costs in an
ordinary solve that gives the next column, and a bound.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse, by_group, offsets
from dualmdp.core.errors import InputError
from dualmdp.core.mdp import MDP, randomised
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.values import Optimum

_HIGHS: Any = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}

_ACCURACY = 1e-9
"""The relative gain or excess that counts as none: 10 times the finest tolerance HiGHS takes."""

_ROUNDING = 1e-13
"""The relative error that rounding may leave in a column's totals."""

_SMALL = 0.01
"""A total below this fraction of its unit has lost 2 digits, and is worked out more finely."""

_VAST = 1e3
"""A side cost this many times its scale turns a price's error, 1e-10, into the tolerance, 1e-7."""

_WIDEST = 1e12
"""The largest reward, in units of the scale, that the linear program is given."""


@dataclass(frozen=True)
class ConstrainedPlan:
    """A solved constrained model.

    Attributes
    ----------
    policy : (states, pairs) sparse array
        If the limits cannot be met, the policy that comes nearest.
    use, prices : (constraints,) arrays
    priced : Optimum
        The optimum of the rewards less the priced side costs.
    ceiling : float
        No policy within the limits has a higher value from the start.
    scale : float
        The size of the rewards and priced side costs that make up the ceiling.
    """

    policy: Sparse
    feasible: bool
    use: Floats
    prices: Floats
    priced: Optimum
    ceiling: float
    scale: float


def _adjusted_prices(prices: Floats, totals: Floats, mix: Floats) -> Floats:
    """Adjust prices so that no column with a vast side cost seems to beat the mix.

    The linear program's prices are only good to its tolerance, which such a cost magnifies.
    """
    more = totals - (totals @ mix)[:, None]
    adjusted = prices.copy()
    for column in more.T[np.abs(more[1:]).max(axis=0) > _VAST]:
        vast = np.abs(column[1:]).argmax()
        gain = column[0] - adjusted @ column[1:] + _ROUNDING * abs(column[0])
        adjusted[vast] += 2 * max(gain, 0.0) / column[1 + vast]
    return np.maximum(adjusted, 0.0)


class ConstrainedPlanner:
    """Keeps its columns, so that further limits on the same model reuse them.

    `costs` has shape (constraints, pairs).
    """

    def __init__(self, mdp: MDP, costs: Floats, criterion: Criterion, start: Floats) -> None:
        self._terminal_values = mdp.terminal_values
        mdp = mdp.paid_on_arrival(criterion.discount)
        self._mdp, self._criterion, self._start = mdp, criterion, start
        self._numbers = np.vstack([mdp.reward, costs])
        self._columns: list[tuple[Ints, Floats]] = []  # Each one's choice, and visits to states.
        # A row for each column: the reward and then each side cost, from the start. Sizes are the
        # same totals with every number taken absolutely.
        self._totals = self._sizes = np.empty((0, len(self._numbers)))
        for weights in np.diag(np.append(1.0, -np.ones(len(costs)))):
            self._guess: Floats | None = None
            self._price(weights)
        self.least = self._totals[:, 1:].min(axis=0)

    def solve(self, limits: Floats) -> ConstrainedPlan:
        """The policy randomises in no more states than there are constraints."""
        feasible, mix, prices, priced = self._generate(limits)
        scale = self._scale(limits, mix)
        weight = self._weights(mix, priced.choice, scale)
        if feasible:
            needed = mix @ self._totals[:, 0] - 10 * _ACCURACY * scale[0]
            weight = self._thinned(weight, limits, needed)
        priced = priced.plus(self._terminal_values)
        ceiling = float(self._start @ priced.value + prices @ limits)
        return ConstrainedPlan(
            randomised(weight, self._mdp.first_pair),
            feasible,
            self._totals_of(weight)[1:],
            prices,
            priced,
            ceiling + priced.error_from(self._start),
            float(np.append(1.0, prices) @ scale),
        )

    def _generate(self, limits: Floats) -> tuple[bool, Floats, Floats, Optimum]:
        """First bring the largest excess over a limit to zero, and then maximise the reward."""
        mix: Floats = np.eye(len(self._columns))[0]
        feasible = False
        while True:
            scale = self._scale(limits, mix)
            if not feasible:
                mix, prices, excess = self._mix(limits, scale, excess=None)
                feasible = excess <= _ACCURACY
            if feasible:
                mix, prices = self._best_mix(limits, self._scale(limits, mix), excess)
                scale = mix @ self._sizes
            weights = np.append(float(feasible), -prices)
            priced = self._price(weights)
            added = len(self._columns) - len(mix)
            mix = np.pad(mix, (0, added))
            gain = weights @ (self._totals[-1] - mix @ self._totals)
            if not added or gain <= _ACCURACY * (np.abs(weights) @ scale):
                return feasible, mix, prices, priced

    def _best_mix(self, limits: Floats, scale: Floats, excess: float) -> tuple[Floats, Floats]:
        """The mix that earns most, and its prices.

        HiGHS's tolerances are absolute: it can fail if the optimum is far above 1, and cannot tell
        columns apart far below 1. So the unit of reward starts at what no mix can exceed, and is
        lowered towards the size of the mix found, until it fits or HiGHS fails.
        """
        scale = np.append(max(scale[0], self._totals[:, 0].max()), scale[1:])
        mix, prices, _ = self._mix(limits, scale, excess)
        with suppress(InputError):
            while (finer := self._scale(limits, mix))[0] < _SMALL * scale[0]:
                scale = np.append(max(finer[0], _SMALL**2 * scale[0]), finer[1:])
                mix, prices, _ = self._mix(limits, scale, excess)
        return mix, prices

    def _scale(self, limits: Floats, mix: Floats) -> Floats:
        """The size that matters in the reward and each side cost. Penalties may be far larger.

        For the reward that is its size in the mix. For a side cost it is the limit, unless the
        cost is larger both in the mix and in the column that uses least. Where that gives 0, or so
        little that a ratio could overflow, the smallest size in any column stands in.
        """
        sizes, totals = self._sizes, self._totals
        mixed = mix @ sizes
        least = sizes[totals.argmin(axis=0), np.arange(len(mixed))]
        reward = max(mixed[0], totals[:, 0].max() / _WIDEST)
        scale = np.append(reward, np.maximum(np.abs(limits), np.minimum(least, mixed)[1:]))
        smallest = np.nan_to_num(sizes.min(axis=0, where=sizes > 0, initial=np.inf), posinf=1.0)
        return np.where(scale > 1e-150 * sizes.max(axis=0), scale, smallest)

    def _mix(
        self, limits: Floats, scale: Floats, excess: float | None
    ) -> tuple[Floats, Floats, float]:
        """The best mix of columns, its prices, and its excess. None minimises the excess."""
        from scipy.optimize import linprog

        totals = self._totals.T / scale[:, None]
        size = np.maximum(np.abs(totals[1:]).max(axis=0), 1.0)
        objective = np.append(np.minimum(-totals[0] / size, 1e15), 0.0)
        # Rounding can make a limit infeasible if it equals the least that can be reached.
        excesses = [None] if excess is None else [excess, excess + _ACCURACY, 100 * _ACCURACY]
        for allowed in excesses:
            solution = linprog(
                np.append(0 * size, 1.0) if excess is None else objective,
                np.column_stack([totals[1:] / size, -np.ones(len(limits))]),
                limits / scale[1:],
                [np.append(1 / size, 0.0)],
                [1.0],
                bounds=[(0, None)] * len(size) + [(0, allowed)],
                options=_HIGHS,
            )
            if solution.x is not None:
                prices = np.maximum(-solution.ineqlin.marginals, 0.0)
                found = np.maximum(solution.x, 0.0)
                mix = found[:-1] / size
                if excess is not None:
                    prices = _adjusted_prices(prices, totals, mix) * scale[0]
                return mix, prices / scale[1:], float(found[-1])
        raise InputError(
            "the side costs differ too much in size to be weighed against each other; "
            "mark forbidden actions as unavailable, and not by a huge cost"
        )

    def _price(self, weights: Floats) -> Optimum:
        """Solve for a weighted sum of the reward and the side costs, and keep the policy."""
        mdp = replace(self._mdp, reward=weights @ self._numbers)
        best = self._criterion.optimise(mdp, 0.0, self._guess)
        self._guess = best.relative
        if not any(np.array_equal(best.choice, choice) for choice, _ in self._columns):
            visits = self._visits(best.policy)
            acts = best.choice >= 0
            numbers = self._numbers[:, best.choice[acts]]
            self._columns.append((best.choice, visits))
            self._totals = np.vstack([self._totals, numbers @ visits[acts]])
            self._sizes = np.vstack([self._sizes, np.abs(numbers) @ visits[acts]])
        return best

    def _visits(self, policy: Sparse) -> Floats:
        return self._criterion.chain(self._mdp, policy).visits(self._start)

    def _totals_of(self, weight: Floats) -> Floats:
        """The totals of the policy that takes each pair with probability `weight`."""
        policy = randomised(weight, self._mdp.first_pair)
        return np.asarray(self._numbers @ (self._visits(policy) @ policy))

    def _weights(self, mix: Floats, fallback: Ints, scale: Floats) -> Floats:
        """The mix as one stationary policy. A state that is never reached takes `fallback`."""
        mdp = self._mdp
        acts = fallback >= 0
        totals = mix @ self._totals
        visits = np.zeros(mdp.pairs)
        for share, (choice, state_visits) in zip(mix, self._columns, strict=True):
            visits[choice[acts]] += share * state_visits[acts]
        # A pair that is almost never taken is no choice, unless the totals depend on it.
        for negligible in 1e-14, 1e-28, 0.0:
            kept = np.where(visits < negligible * visits.sum(), 0.0, visits)
            whole = np.array_equal(kept, visits)
            kept[fallback[acts & (by_group(np.add, kept, mdp.first_pair) == 0)]] = 1.0
            weight = kept / by_group(np.add, kept, mdp.first_pair)[mdp.pair_state]
            if whole or (abs(self._totals_of(weight) - totals) <= _ACCURACY * scale).all():
                break
        return weight

    def _thinned(self, weight: Floats, limits: Floats, needed: float) -> Floats:
        """Drop rarer actions, in ever smaller groups, for as long as the value reaches `needed`."""
        group = self._mdp.pairs
        while True:
            mixed = np.flatnonzero((weight > 0) & (weight < 1))
            states = len(np.unique(self._mdp.pair_state[mixed]))
            if len(mixed) - states <= len(limits):
                return weight
            rarer = mixed[weight[mixed] < 0.5] if (weight[mixed] < 0.5).any() else mixed[::2]
            group = max(min(group, len(rarer)) // 2, 1)
            for dropped in [rarer[:group]] if group > 1 else mixed[weight[mixed].argsort(), None]:
                allowed = weight > 0
                allowed[dropped] = False
                if (thinner := self._within(allowed, weight, limits, needed)) is not None:
                    weight, group = thinner, 2 * group + 1
                    break
            else:
                if group == 1:
                    return weight

    def _within(
        self, allowed: Bools, weight: Floats, limits: Floats, needed: float
    ) -> Floats | None:
        """A policy on the allowed pairs alone whose value reaches `needed`, if there is one."""
        mdp = self._mdp
        without_action = by_group(np.add, 1.0 * allowed, mdp.first_pair) == 0
        allowed = allowed | (without_action[mdp.pair_state] & (weight > 0))
        first_pair = offsets(allowed)[mdp.first_pair]
        fewer = MDP(first_pair, mdp.transitions[allowed], mdp.reward[allowed], mdp.ends)
        costs = self._numbers[1:, allowed]
        planner = ConstrainedPlanner(fewer, costs, self._criterion, self._start)
        feasible, mix, _, priced = planner._generate(limits)
        if not feasible or mix @ planner._totals[:, 0] < needed:
            return None
        thinner = np.zeros(mdp.pairs)
        thinner[allowed] = planner._weights(mix, priced.choice, planner._scale(limits, mix))
        return thinner if np.count_nonzero(thinner) < np.count_nonzero(weight) else None

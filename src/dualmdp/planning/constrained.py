"""The best policy whose expected discounted side costs stay within limits.

The occupancy program is solved by column generation. A column is a deterministic policy, a small
linear program mixes the columns found so far, and its multipliers price the side costs in an
ordinary solve that gives the next column, and a bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse, by_group, offsets
from dualmdp.core.mdp import MDP, randomised
from dualmdp.planning.chain import Chain
from dualmdp.planning.optimum import Optimum, optimise

_ACCURACY = 1e-9


@dataclass(frozen=True)
class Budgeted:
    """A solved constrained model.

    Attributes
    ----------
    policy : (states, pairs) sparse array
        If the limits cannot be met, the policy that comes nearest.
    use, prices : (constraints,) arrays
    priced : Optimum
        The optimum of the rewards less the priced side costs.
    ceiling : float
        No policy within the limits is worth more from the start.
    """

    policy: Sparse
    feasible: bool
    use: Floats
    prices: Floats
    priced: Optimum
    ceiling: float


@dataclass(frozen=True)
class _Column:
    choice: Ints
    visits: Floats
    totals: Floats
    """The reward and then each side cost, from the start."""


class Planner:
    """Keeps its columns, so that further limits on the same model start warm.

    `costs` has shape (constraints, pairs).
    """

    def __init__(self, mdp: MDP, costs: Floats, discount: float, start: Floats) -> None:
        self._mdp, self._discount, self._start = mdp, discount, start
        self._numbers = np.vstack([mdp.reward, costs])
        self._columns: list[_Column] = []
        self._guess: Floats | None = None
        for weights in np.diag(np.append(1.0, -np.ones(len(costs)))):
            self._guess = None
            self._price(weights)
        found = np.array([column.totals for column in self._columns])
        self.least = found[:, 1:].min(axis=0)
        self._scale = np.maximum(np.abs(found).max(axis=0), 1e-300)
        self._scale[self._scale == 1e-300] = 1.0

    def solve(self, limits: Floats) -> Budgeted:
        """The policy randomises in no more states than there are constraints."""
        feasible, mix, prices, priced = self._generate(limits)
        weight = self._weights(mix, priced.choice)
        if feasible:
            weight = self._thinned(weight, limits, self._totals(mix)[0])
        policy = randomised(weight, self._mdp.first_pair)
        visits = Chain.of(self._mdp, policy, self._discount).solve(self._start, transposed=True)
        ceiling = float(self._start @ priced.value + prices @ limits + priced.error)
        return Budgeted(
            policy, feasible, self._numbers[1:] @ (visits @ policy), prices, priced, ceiling
        )

    def _generate(self, limits: Floats) -> tuple[bool, Floats, Floats, Optimum]:
        """First bring the largest excess over a limit to zero, and then maximise the reward."""
        excess = np.inf
        for maximising in (False, True):
            while True:
                mix, prices, least_excess = self._mix(limits, excess if maximising else None)
                if not maximising and (excess := least_excess) <= _ACCURACY:
                    break
                weights = np.append(float(maximising), -prices)
                reached, known = weights @ self._totals(mix), len(self._columns)
                priced = self._price(weights)
                gain = weights @ self._columns[-1].totals - reached
                if len(self._columns) == known or gain <= _ACCURACY * (
                    np.abs(weights) @ self._scale
                ):
                    return (
                        maximising,
                        np.append(mix, [0.0] * (len(self._columns) - known)),
                        prices,
                        priced,
                    )
        raise AssertionError("the second phase always returns")

    def _mix(self, limits: Floats, excess: float | None) -> tuple[Floats, Floats, float]:
        """The best mix of columns, its prices, and its excess. None minimises the excess."""
        from scipy.optimize import linprog

        totals = np.array([column.totals for column in self._columns]).T / self._scale[:, None]
        count = totals.shape[1]
        solution = linprog(
            np.append(np.zeros(count), 1.0) if excess is None else np.append(-totals[0], 0.0),
            np.column_stack([totals[1:], -np.ones(len(limits))]),
            np.minimum(limits / self._scale[1:], 1e15),
            [np.append(np.ones(count), 0.0)],
            [1.0],
            bounds=[(0, None)] * count + [(0, excess)],
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        if solution.x is None:
            raise ArithmeticError(f"the mix of policies could not be found: {solution.message}")
        prices = np.maximum(-solution.ineqlin.marginals, 0.0) / self._scale[1:]
        unit = 1.0 if excess is None else self._scale[0]
        return np.maximum(solution.x[:-1], 0.0), prices * unit, max(float(solution.x[-1]), 0.0)

    def _price(self, weights: Floats) -> Optimum:
        """Solve for a weighted sum of the reward and the side costs, and keep the policy."""
        mdp = replace(self._mdp, reward=weights @ self._numbers)
        size = np.abs(mdp.reward).max() if self._guess is None else np.abs(self._guess).max()
        best = optimise(
            mdp, self._discount, 0.0 if self._guess is None else 1e-11 * size, self._guess
        )
        self._guess = best.value
        if not any(np.array_equal(best.choice, column.choice) for column in self._columns):
            chain = Chain.of(mdp, best.policy, self._discount)
            visits = np.maximum(chain.solve(self._start, transposed=True), 0.0)
            acts = best.choice >= 0
            totals = self._numbers[:, best.choice[acts]] @ visits[acts]
            self._columns.append(_Column(best.choice, visits, totals))
        return best

    def _totals(self, mix: Floats) -> Floats:
        return np.asarray(mix @ np.array([column.totals for column in self._columns[: len(mix)]]))

    def _weights(self, mix: Floats, fallback: Ints) -> Floats:
        """The mix as one stationary policy. A state that is never reached takes `fallback`."""
        mdp, acts = self._mdp, fallback >= 0
        occupancy = np.zeros(mdp.pairs)
        for share, column in zip(mix, self._columns, strict=True):
            occupancy[column.choice[acts]] += share * column.visits[acts]
        occupancy[occupancy < 1e-14 * occupancy.sum()] = 0.0
        occupancy[fallback[acts & (by_group(np.add, occupancy, mdp.first_pair) == 0)]] = 1.0
        return occupancy / by_group(np.add, occupancy, mdp.first_pair)[mdp.pair_state]

    def _thinned(self, weight: Floats, limits: Floats, worth: float) -> Floats:
        """Drop rarer actions, in ever smaller groups, for as long as that costs nothing."""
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
                if (thinner := self._within(allowed, weight, limits, worth)) is not None:
                    weight, group = thinner, 2 * group + 1
                    break
            else:
                if group == 1:
                    return weight

    def _within(
        self, allowed: Bools, weight: Floats, limits: Floats, worth: float
    ) -> Floats | None:
        """A policy on the allowed pairs alone that is worth as much, if there is one."""
        mdp = self._mdp
        allowed = allowed | (
            (by_group(np.add, 1.0 * allowed, mdp.first_pair) == 0)[mdp.pair_state] & (weight > 0)
        )
        fewer = MDP(
            offsets(allowed)[mdp.first_pair],
            mdp.transitions[allowed],
            mdp.reward[allowed],
            mdp.ends,
        )
        planner = Planner(fewer, self._numbers[1:, allowed], self._discount, self._start)
        feasible, mix, _, priced = planner._generate(limits)
        if not feasible or planner._totals(mix)[0] < worth - 10 * _ACCURACY * self._scale[0]:
            return None
        thinner = np.zeros(mdp.pairs)
        thinner[allowed] = planner._weights(mix, priced.choice)
        return thinner if np.count_nonzero(thinner) < np.count_nonzero(weight) else None

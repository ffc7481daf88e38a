"""Random models with limits, their occupancy programs by HiGHS, and dense policy evaluation."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

import dualmdp as dm

ACTIONS = 3


@dataclass
class Case:
    """`P` is (pairs, states) and lacks what ends the run. `numbers` is the reward, then costs."""

    P: np.ndarray
    numbers: np.ndarray
    start: np.ndarray
    hours: np.ndarray | None = None
    worth: float = 0.0

    @property
    def states(self):
        return len(self.start)

    @property
    def leaves(self):
        return np.repeat(np.eye(self.states), ACTIONS, axis=0)

    @property
    def ending(self):
        return np.where(self.P.sum(axis=1) < 1 - 1e-9, 1 - self.P.sum(axis=1), 0.0)

    def model(self):
        def outcomes(state, action):
            pair = ACTIONS * state + action
            side = {f"c{k}": x for k, x in enumerate(self.numbers[1:, pair])}
            side |= {} if self.hours is None else {"hours": self.hours[pair]}
            row = [*enumerate(self.P[pair]), ("end", self.ending[pair])]
            return [(p, after, self.numbers[0, pair], False, side) for after, p in row if p > 0]

        ends = {"end": self.worth} if self.ending.any() else {}
        return dm.Model.from_outcomes(
            outcomes,
            states=[*range(self.states), *ends],
            actions=range(ACTIONS),
            terminal=ends or None,
            start={state: p for state, p in enumerate(self.start) if p},
            duration=None if self.hours is None else "hours",
        )

    def discounted(self, discount):
        """The transitions with the discount in them, and the numbers with the end's worth."""
        factor = np.full(len(self.P), discount) ** (1 if self.hours is None else self.hours)
        numbers = self.numbers.copy()
        numbers[0] += factor * self.ending * self.worth
        return factor[:, None] * self.P, numbers

    def matrix(self, policy, *stage):
        """The (states, pairs) probabilities of a result's policy."""
        chances = np.zeros((self.states, len(self.P)))
        for state in range(self.states):
            for action, p in policy.probabilities((*stage, state) if stage else state).items():
                chances[state, ACTIONS * state + action] = p
        return chances


def random_case(seed, ends):
    """Few successors and small whole numbers give ties, zero cycles, periods and many classes."""
    rng = np.random.default_rng(seed)
    states, whole = int(rng.integers(2, 8)), rng.random() < 0.6
    pairs, stay, end = ACTIONS * states, rng.choice([0, 0.3]), rng.choice([0.2, 0.5]) * ends
    P, forward = np.zeros((pairs, states + 1)), rng.random() < 0.3
    for pair in range(pairs):
        state = pair // ACTIONS
        targets = rng.integers(state * forward, states, size=rng.integers(1, 3))
        targets = np.where(rng.random(len(targets)) < end, states, targets)
        np.add.at(
            P[pair], [state] * len(targets) if rng.random() < stay else targets, 1 / len(targets)
        )
    shape = rng.integers(2, 4), pairs
    numbers = rng.integers(0, 4, shape) * 1.0 if whole else 3 * rng.random(shape)
    numbers[0] -= rng.choice([0, 1, 3])
    numbers[1:] -= rng.random() < 0.1
    numbers *= rng.random(shape) > rng.choice([0, 0.3])
    numbers[:, rng.random(pairs) < rng.choice([0, 0.3])] = 0.0
    start = np.eye(states)[0] if rng.random() < 0.6 else np.full(states, 1 / states)
    hours = rng.choice([0.5, 1, 3], pairs) if rng.random() < 0.3 else None
    return Case(P[:, :states], numbers, start, hours, rng.choice([0.0, 5.0]))


def _best(numbers, limits, flows, right):
    """The optimum, None if infeasible, and inf if unbounded. Later variables count for nothing."""
    numbers = np.pad(numbers, [(0, 0), (0, flows.shape[1] - numbers.shape[1])])
    solution = linprog(-numbers[0], numbers[1:], limits, flows, right, options={"presolve": False})
    return -solution.fun if solution.status == 0 else np.inf if solution.status == 3 else None


def horizon_optimum(case, limits, horizon, discount, final):
    P, numbers = case.discounted(discount)
    staged = np.tile(numbers, horizon)
    staged[0, -len(P) :] += P @ final
    flows = np.kron(np.eye(horizon), case.leaves.T) - np.kron(np.eye(horizon, k=-1), P.T)
    return _best(staged, limits, flows, np.pad(case.start, (0, (horizon - 1) * case.states)))


def horizon_totals(case, policy, horizon, discount, final):
    P, numbers = case.discounted(discount)
    where, totals = case.start, np.zeros(len(numbers))
    for stage in range(horizon):
        taken = where @ case.matrix(policy, stage)
        where, totals = taken @ P, totals + numbers @ taken
    return totals + np.eye(len(numbers))[0] * (where @ final)


def average_optimum(case, limits):
    """Hordijk and Kallenberg's program, in long-run rates and then transient visits."""
    balance = (case.leaves - case.P).T
    time = case.leaves.T * (1 if case.hours is None else case.hours)
    flows = np.block([[balance, 0 * balance], [time, balance]])
    return _best(case.numbers, limits, flows, np.append(0 * case.start, case.start))


def _limit(moves):
    """Where each state is in the long run. Squaring with rows kept at 1 subtracts nothing."""
    moves = (moves + np.eye(len(moves))) / 2
    for _ in range(100):
        moves = moves @ moves
        moves /= moves.sum(axis=1, keepdims=True)
    return moves


def average_totals(case, chances):
    limit = _limit(chances @ case.P)
    time = limit @ chances @ (np.ones(len(case.P)) if case.hours is None else case.hours)
    return case.start @ limit @ (limit @ chances @ case.numbers.T / time[:, None])


def _lasting(case, P, allowed):
    """The allowed pairs whose successors all keep an allowed pair."""
    for _ in range(case.states + 1):
        allowed = allowed & (P @ (allowed @ case.leaves == 0) == 0)
    return allowed


def _reach(moves):
    return np.linalg.matrix_power(1.0 * (moves + np.eye(len(moves)) > 0), len(moves)) > 0


def total_optimum(case, limits, discount=1.0):
    """Over the pairs that the start can reach, and after which the run can surely end or rest."""
    P, numbers = case.discounted(discount)
    ends = P.sum(axis=1) < 1 - 1e-9
    rests = _lasting(case, P, ~numbers.any(axis=0) & ~ends) @ case.leaves > 0
    usable = np.ones(len(P), bool)
    for _ in range(case.states + 1):
        reach = _reach(case.leaves.T * usable @ P)
        good = reach @ (rests | ((ends & usable) @ case.leaves > 0))
        usable &= (P @ ~good == 0) & (case.leaves @ good > 0)
    usable &= case.leaves @ ((case.start > 0) @ reach) > 0
    flows = np.hstack([(case.leaves - P).T * usable, np.diag(1.0 * rests)])
    return _best(numbers * usable, limits, flows, case.start)


def total_totals(case, chances, discount=1.0):
    """None if the policy can stay for ever where its numbers are not all 0."""
    P, numbers = case.discounted(discount)
    moves = chances @ P
    _, label = connected_components(moves > 0, connection="strong")
    leaks = (chances @ (P.sum(axis=1) < 1 - 1e-9) > 0) | (
        (moves > 0) & (label[:, None] != label)
    ).any(axis=1)
    closed = ~np.isin(label, label[leaks])
    reached = (case.start > 0) @ _reach(moves)
    if (np.abs(numbers) @ chances.T)[:, closed & reached].any():
        return None
    visits = np.linalg.solve(np.eye(case.states) - moves.T * ~closed, case.start)
    return numbers @ (visits * reached * ~closed @ chances)


def limits_for(case, seed, steps):
    """About what the mean pair uses in so many steps, rounded so that limits often tie."""
    share = np.random.default_rng(seed).choice([0, 0.3, 0.6, 1, 1.5], len(case.numbers) - 1)
    return np.round(share * steps * np.abs(case.numbers[1:]).mean(axis=1), 1)


def has_costless_cycle(case):
    """Whether the start can reach an endless flow that loses nothing, though not all of it is 0."""
    reached = case.leaves @ ((case.start > 0) @ _reach(case.leaves.T @ case.P)) > 0
    flows = np.vstack([(case.leaves - case.P).T, case.numbers.any(axis=0) & reached])
    zeros = np.zeros(len(case.numbers) - 1)
    best = _best(case.numbers * reached, zeros, flows, np.append(0 * case.start, 1))
    return best is not None and best > -1e-9

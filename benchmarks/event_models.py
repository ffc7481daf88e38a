"""Exact models of event simulations, with the mean and the variance of each transition's cost.

A stretch of time is a block matrix ``[[P, M, S/2], [0, P, M], [0, 0, P]]``. From each state to each
other, P is the probability, and M and S are the first two moments of the cost on the paths that end
there, times P. Those are the first terms of the cost's generating function, so one stretch after
another is the product of their matrices (Van Loan 1978).
"""

import numpy as np
from scipy import linalg

_NEGLIGIBLE = 1e-13


def at_once(states, outcomes):
    """One random change. ``outcomes(x)`` yields a probability, a state, a cost and its variance."""
    index = {state: number for number, state in enumerate(states)}
    terms = np.zeros((3, len(states), len(states)))
    for state in states:
        for weight, after, cost, variance in outcomes(state):
            if weight:
                moments = [1, cost, (cost**2 + variance) / 2]
                terms[:, index[state], index[after]] += weight * np.array(moments)
    return sum(np.kron(np.eye(3, k=power), term) for power, term in enumerate(terms))


def over_time(states, events, running_cost, time):
    """A Markov chain in continuous time. `events` is like `outcomes`, with rates."""
    rates = at_once(states, events)
    leaving = rates[: len(states), : len(states)].sum(axis=1)
    rates -= np.kron(np.eye(3), np.diag(leaving))
    rates += np.kron(np.eye(3, k=1), np.diag([running_cost(state) for state in states]))
    return linalg.expm(time * rates)


def endings(states, stretch, start):
    """The probability, state and cost at the end: the mean cost ± its standard deviation."""
    for after, (chance, first, half_second) in zip(
        states, stretch[states.index(start)].reshape(3, -1).T.tolist(), strict=True
    ):
        if chance > _NEGLIGIBLE:
            mean = first / chance
            deviation = max(2 * half_second / chance - mean**2, 0.0) ** 0.5
            yield chance / 2, after, mean - deviation
            yield chance / 2, after, mean + deviation


def lognormal_moments(mu, sigma):
    """The mean and the variance."""
    mean = np.exp(mu + sigma**2 / 2)
    return mean, mean**2 * np.expm1(sigma**2)

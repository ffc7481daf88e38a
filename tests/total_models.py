"""Small random models for the total reward, and their values in exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
from scipy.sparse import csr_array

from dualmdp.core.arrays import offsets
from dualmdp.core.mdp import MDP

REWARDS = [[0, 0, 0, 1], [0, 0, -1, -2], [-1, -2], [0, 0, 1, -1, -3], [0, 1, -1e9, -1, 2**-30, -4]]


def model(actions):
    """From each state's list of (reward, {next state: probability})."""
    pairs = [pair for state in actions for pair in state]
    rows = np.zeros((len(pairs), len(actions)))
    for row, (_, moves) in zip(rows, pairs, strict=True):
        row[list(moves)] = list(moves.values())
    first = offsets(np.array([len(state) for state in actions]))
    return MDP(first, csr_array(rows), np.array([float(pair[0]) for pair in pairs]), ends=True)


def random_model(rng, states, most_actions=3):
    """Probabilities are binary fractions, so that ties and sums of 1 are exact."""
    rewards = REWARDS[rng.integers(len(REWARDS))]
    splits = [[1], [1], [0.5, 0.5], [0.75, 0.25], [0.5, 0.25, 0.25], [1 - 2**-20, 2**-20]]
    splits += [[0.5]] if rng.random() < 0.5 else []

    def pair():
        moves = {}
        for chance in splits[rng.integers(len(splits))]:
            there = rng.integers(states)
            moves[there] = moves.get(there, 0) + chance
        return rng.choice(rewards), moves

    counts = np.where(rng.random(states) < 0.2, 0, rng.integers(1, most_actions + 1, states))
    return model([[pair() for _ in range(count)] for count in counts])


def _solved(matrix, right):
    rows = [[*row, entry] for row, entry in zip(matrix, right, strict=True)]
    for i in range(len(rows)):
        pivot = next(j for j in range(i, len(rows)) if rows[j][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for j, row in enumerate(rows):
            if j != i and row[i]:
                rows[j] = [a - row[i] * b for a, b in zip(row, rows[i], strict=True)]
    return [row[-1] for row in rows]


def exact_value(mdp, choice):
    """A policy's value, and the states on its cycles that gain or cancel, which leave none."""
    size, dense = mdp.states, mdp.transitions.toarray()
    P = np.array([dense[pair] if pair >= 0 else np.zeros(size) for pair in choice])
    reward = [Fraction(mdp.reward[pair] if pair >= 0 else 0) for pair in choice]
    reach = np.linalg.matrix_power(np.eye(size) + (P > 0), size) > 0
    closed = np.array([(reach[row, s] & (P[row].sum(1) == 1)).all() for s, row in enumerate(reach)])

    def system(states):
        return [[int(s == t) - Fraction(P[s, t]) for t in states] for s in states]

    losing, refused = np.zeros(size, bool), set()
    for state in np.flatnonzero(closed):
        if any(reward[s] for s in np.flatnonzero(reach[state])):
            others = [s for s in np.flatnonzero(reach[state]) if s != state]
            back = _solved(system(others), [reward[s] for s in others])
            lap = reward[state] + sum(
                Fraction(P[state, s]) * amount for s, amount in zip(others, back, strict=True)
            )
            losing[state] = True
            refused |= {state} if lap >= 0 else set()
    lost = reach[:, losing].any(axis=1)
    value = [-math.inf if each else Fraction(0) for each in lost]
    moving = np.flatnonzero(~lost & ~closed)
    for s, amount in zip(moving, _solved(system(moving), [reward[s] for s in moving]), strict=True):
        value[s] = amount
    return value, refused


def exact_optimum(mdp):
    """The best value over all deterministic policies, and the states that any of them refuses."""
    options = [range(a, b) or [-1] for a, b in itertools.pairwise(mdp.first_pair)]
    values, refused = zip(*(exact_value(mdp, c) for c in itertools.product(*options)), strict=True)
    return [max(column) for column in zip(*values, strict=True)], set().union(*refused)

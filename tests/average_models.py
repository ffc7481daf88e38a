"""Random models for the average, and their exact solution in fractions."""

from fractions import Fraction

import numpy as np
from scipy.sparse import csr_array

from dualmdp.core.arrays import offsets
from dualmdp.core.mdp import MDP

SHAPES = "any", "multichain", "deterministic", "periodic", "local"
REWARDS = "normal", "ties", "zero gain", "penalty"
DURATIONS = "equal", "positive", "some zero"


def random_model(seed, shape, rewards, durations, leak=0.0, states=6):
    """With a `leak`, some pairs have that chance of going anywhere."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, states)
    owner, everywhere = np.repeat(np.arange(states), counts), np.arange(states)
    P = np.zeros((len(owner), states))
    for row, state in zip(P, owner, strict=True):
        near = {
            "multichain": everywhere >= state - state % 2,
            "periodic": everywhere % 3 == (state + 1) % 3,
            "local": abs(everywhere - state) <= 1,
        }.get(shape, everywhere >= 0)
        width = 1 if shape == "deterministic" else rng.integers(1, 4)
        np.add.at(row, rng.choice(everywhere[near], width), rng.integers(1, 5, width))
        row[rng.integers(states)] += leak * (rng.random() < 0.3)
        row /= row.sum()
    normal, luck = rng.normal(size=len(P)), rng.random(len(P))
    reward = {
        "normal": normal,
        "ties": np.round(normal),
        "zero gain": -abs(normal) * (luck < 0.4),
        "penalty": np.where(luck < 0.25, -1e9, normal),
    }[rewards]
    first_pair, duration = offsets(counts), None
    if durations != "equal":
        duration = rng.integers(1, 5, len(P)) / 2
    if durations == "some zero":
        instant = rng.random(len(P)) < 0.5
        instant[first_pair[:-1]] = False
        duration[instant] = 0.0
        reward[instant] = np.minimum(reward[instant], 0.0)
    return MDP(first_pair, csr_array(P), reward, ends=False, duration=duration)


def _fractions(array):
    return np.vectorize(Fraction, [object])(array)


def _solve(matrix, right):
    rows = np.c_[matrix, right] + Fraction(0)
    for column in range(len(rows)):
        pivot = column + np.flatnonzero(rows[column:, column])[0]
        rows[[column, pivot]] = rows[[pivot, column]]
        unit = rows[column] / rows[column, column]
        rows = rows - np.outer(rows[:, column], unit)
        rows[column] = unit
    return rows[:, -1]


class Exactly:
    def __init__(self, mdp):
        self.mdp, P = mdp, _fractions(mdp.transitions.toarray())
        self.P, self.reward = P / P.sum(axis=1, keepdims=True), _fractions(mdp.reward)
        self.duration = _fractions(np.ones(mdp.pairs) if mdp.duration is None else mdp.duration)

    def values(self, choice):
        """A policy's gain and bias. A closed class in which no time passes divides by zero."""
        P, reward, duration = self.P[choice], self.reward[choice], self.duration[choice]
        eye = np.eye(len(P), dtype=int)
        reach = np.linalg.matrix_power((P + eye) > 0, len(P))
        classes = {tuple(np.flatnonzero(row)) for row in reach[(reach <= reach.T).all(axis=1)]}
        system, rates, anchors = eye - P, np.zeros(len(P), object), np.zeros(len(P), bool)
        for members in map(list, classes):
            balance = (eye - P)[np.ix_(members, members)].T
            balance[0] = duration[members]
            visits = _solve(balance, eye[0, : len(members)])
            anchor = members[0]
            system[anchor], anchors[anchor] = 0, True
            system[anchor, members] = visits * duration[members]
            rates[anchor] = visits @ reward[members]
        gain = _solve(system, rates)
        return gain, _solve(system, np.where(anchors, 0, reward - gain * duration))

    def best_gain(self, choice):
        """Multichain policy iteration from `choice`."""
        first, choice = self.mdp.first_pair, list(choice)
        while True:
            gain, bias = self.values(choice)
            onward = self.P @ gain
            worth = self.reward - gain[self.mdp.pair_state] * self.duration + self.P @ bias
            for score in onward, list(zip(onward, worth, strict=True)):
                better = [
                    max([held, *range(first[state], first[state + 1])], key=score.__getitem__)
                    for state, held in enumerate(choice)
                ]
                if better != choice:
                    break
            else:
                return gain
            choice = better

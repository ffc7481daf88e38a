"""Normalised regret, the uniform plug-in, and the saving over it."""

import numpy as np
from scipy.sparse import csr_array

import dualmdp as dm
from dualmdp.core.arrays import first_largest, owners
from dualmdp.core.mdp import MDP
from dualmdp.planning.chain import policy_value
from dualmdp.planning.criteria import Discounted
from dualmdp.planning.optimum import optimise
from dualmdp.planning.values import Values

REGRET_FLOOR, MOST_SAVING = 1e-5, 300


class Yardstick:
    """The truth about a problem, against which results are measured."""

    def __init__(self, problem):
        self.problem, self.discount = problem, problem.discount
        self.tables = problem.model.known
        self.mdp, self.pairs = self.tables.mdp, self.tables.mdp.pairs
        self.start = self.tables.space.distribution(problem.model.start)
        value = optimise(self.mdp, self.discount, 0.0).value
        self.best = self.start @ value
        self.worst = first_largest(
            Discounted(self.discount).losses(self.mdp, Values(value)), self.mdp.first_pair
        )
        state = self.mdp.pair_state
        chance = 1 / np.diff(self.mdp.first_pair)[state]
        shape = self.mdp.states, self.pairs
        self.unit = self.regret(csr_array((chance, (state, np.arange(self.pairs))), shape=shape))

    def regret(self, policy):
        return max(self.best - self.start @ policy_value(self.mdp, policy, self.discount), 0.0)

    def normalised(self, policy):
        return self.regret(policy) / self.unit

    def learn(self, simulator=None, **options):
        return dm.learn(simulator or self.problem.simulator, discount=self.discount, **options)

    def plug_in(self, calls_per_pair, seeds):
        """The plug-in's mean normalised regret. Its counts are drawn at once from the model."""
        outcomes, mdp = self.tables.outcomes(), self.mdp
        pair, sizes = owners(outcomes.first), np.diff(outcomes.first)
        place = np.arange(len(pair)) - outcomes.first[pair] + sizes.max() - sizes[pair]
        padded = np.zeros((self.pairs, sizes.max()))
        padded[pair, place] = outcomes.probability
        on, regrets = outcomes.next_state >= 0, []
        for seed in range(seeds):
            counts = np.random.default_rng([seed, calls_per_pair]).multinomial(
                calls_per_pair, padded
            )
            share = counts[pair, place] / calls_per_pair
            where = pair[on].astype(np.int32), outcomes.next_state[on].astype(np.int32)
            matrix = csr_array((share[on], where), shape=mdp.transitions.shape)
            estimate = MDP(
                mdp.first_pair, matrix, np.bincount(pair, share * outcomes.reward), mdp.ends
            )
            regrets.append(self.normalised(optimise(estimate, self.discount).policy))
        return float(np.mean(regrets))


def saving(regret, calls_per_pair, curve):
    """How many times more calls the plug-in needs for this mean regret.

    `curve` maps the plug-in's calls per pair to its mean regret.
    """
    calls = np.log(list(curve))
    regrets = np.log(np.minimum.accumulate(np.maximum(list(curve.values()), REGRET_FLOOR / 10)))
    needed = np.exp(np.interp(-np.log(max(regret, REGRET_FLOOR)), -regrets, calls))
    return float(min(needed / calls_per_pair, MOST_SAVING))


def geometric_mean(numbers):
    return float(np.exp(np.mean(np.log(list(numbers)))))

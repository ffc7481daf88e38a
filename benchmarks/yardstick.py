"""Normalised regret, the uniform plug-in, and the calls that a regret takes."""

import numpy as np
from scipy.sparse import csr_array

import dualmdp as dm
from benchmarks.uniform import OutcomeCounts
from dualmdp.core.arrays import first_largest
from dualmdp.core.mdp import MDP
from dualmdp.planning.chain import policy_value
from dualmdp.planning.criteria import Discounted
from dualmdp.planning.optimum import optimise
from dualmdp.planning.values import Values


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

    def mean_of_runs(self, per_pair, seeds, **options):
        """Mean calls per pair, mean normalised regret, and whether more budget would go unused."""
        budget = per_pair * self.pairs
        runs = [self.learn(budget=budget, seed=seed, **options) for seed in range(seeds)]
        exact = all(run.certificate and run.certificate.kind == "exact" for run in runs)
        return (
            np.mean([run.calls for run in runs]) / self.pairs,
            np.mean([self.normalised(run.policy.matrix) for run in runs]),
            exact and all(run.calls < budget for run in runs),
        )

    def plug_in(self, calls_per_pair, seeds):
        """The plug-in's mean normalised regret. Its counts are drawn at once from the model."""
        outcomes, mdp = self.tables.outcomes(), self.mdp
        sampler = OutcomeCounts(outcomes)
        pair, on, regrets = sampler.pair, outcomes.next_state >= 0, []
        for seed in range(seeds):
            rng = np.random.default_rng([seed, calls_per_pair])
            share = sampler.draw(calls_per_pair, rng) / calls_per_pair
            where = pair[on].astype(np.int32), outcomes.next_state[on].astype(np.int32)
            matrix = csr_array((share[on], where), shape=mdp.transitions.shape)
            estimate = MDP(
                mdp.first_pair, matrix, np.bincount(pair, share * outcomes.reward), mdp.ends
            )
            regrets.append(self.normalised(optimise(estimate, self.discount).policy))
        return float(np.mean(regrets))


def calls_to_stay_below(target, curve):
    """The calls from which on a curve of (calls, mean regret) stays at or below `target`.

    The last crossing counts, so that luck at one budget wins nothing. Between two budgets the
    regret is taken to be linear in the logarithm of the calls, which errs towards more calls.
    """
    above = [index for index, (_, regret) in enumerate(curve) if regret > target]
    if not above:
        return curve[0][0]
    (fewer, worse), (more, better) = curve[above[-1] : above[-1] + 2]
    return fewer * (more / fewer) ** ((worse - target) / (worse - better))


def geometric_mean(numbers):
    return float(np.exp(np.mean(np.log(list(numbers)))))

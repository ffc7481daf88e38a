"""Finite horizons and acyclic models, against backward induction written out in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from dualmdp.core.arrays import offsets
from dualmdp.core.mdp import MDP, randomised
from dualmdp.planning.bellman import ChainRows
from dualmdp.planning.chain import Chain
from dualmdp.planning.horizon.criterion import Horizon
from dualmdp.planning.horizon.unrolling import unrolled
from dualmdp.planning.optimum import optimise, optimise_acyclic


def random_mdp(seed, states=20):
    """By the seed: rewards of one sign or both, short or full rows, and runs that end or do not."""
    rng = np.random.default_rng(seed)
    ends = bool(seed % 2)
    first_pair = offsets(rng.integers(0 if ends else 1, 5, states))
    P = rng.random((first_pair[-1], states)) ** 4
    if seed % 5:
        P[np.sort(P, axis=1)[:, [-3]] > P] = 0
    P /= P.sum(axis=1, keepdims=True)
    if ends:
        P[::3] *= 0.9
    signed = (np.positive, np.abs, lambda x: -np.abs(x))[seed % 3]
    final = signed(rng.normal(size=states))
    worths = np.where(np.diff(first_pair) == 0, final, 0.0) if ends else None
    return MDP(first_pair, csr_array(P), signed(rng.normal(size=len(P))), ends, worths, final)


def backward_induction(mdp, discount, stages, dtype=float):
    P = mdp.transitions.toarray().astype(dtype)
    value = np.tile(mdp.final_values.astype(dtype), (stages + 1, 1))
    choice = np.full(value.shape, -1)
    for stage in reversed(range(stages)):
        worth = mdp.reward + discount * (P @ value[stage + 1])
        for state in np.unique(mdp.pair_state):
            first, last = mdp.first_pair[state : state + 2]
            value[stage, state] = worth[first:last].max()
            choice[stage, state] = stage * mdp.pairs + first + worth[first:last].argmax()
    return value.ravel(), choice.ravel()


@pytest.mark.parametrize("seed", range(30))
def test_plain_and_unrolled_models_match_backward_induction(seed):
    mdp, stages, discount = random_mdp(seed), 1 + 2 * seed, (1.0, 1.0, 0.9, 0.0)[seed % 4]
    value, choice = backward_induction(mdp, discount, stages, np.longdouble)
    for form in mdp, unrolled(mdp, stages):
        best = Horizon(discount, stages).optimise(form, 0.0)
        assert np.array_equal(best.choice, choice)
        assert (np.abs(best.value - value) <= best.errors).all()
        assert (best.errors <= best.allowed).all() and best.error < 1e-10


@pytest.mark.parametrize("seed", range(6))
def test_a_randomised_policy_has_the_same_figures_plain_and_unrolled(seed):
    mdp, horizon, rng = random_mdp(seed), Horizon(0.9, 7), np.random.default_rng(seed)
    long = unrolled(mdp, 7)
    weight = rng.random(long.pairs)
    weight /= np.bincount(long.pair_state, weight)[long.pair_state]
    policy, start = randomised(weight, long.first_pair), rng.dirichlet(np.ones(mdp.states))
    chain = (policy @ long.transitions).toarray()
    value = np.linalg.solve(np.eye(long.states) - 0.9 * chain, long.reward_of(policy))
    visits = np.linalg.solve(np.eye(long.states) - 0.9 * chain.T, np.pad(start, (0, 7 * 20)))
    losses = value[long.pair_state] - long.reward - 0.9 * (long.transitions @ value)
    for form in mdp, long:
        own = horizon.evaluate(form, policy, None)
        assert own.value == pytest.approx(value, abs=1e-12)
        assert horizon.policy_values(form, policy).value == pytest.approx(value, abs=1e-12)
        assert horizon.occupancy(form, policy, start) == pytest.approx(visits @ policy, abs=1e-12)
        assert horizon.losses(form, own) == pytest.approx(losses, abs=1e-12)


def shuffled_triangle(rng, rows):
    """Row i leads to state ``rows[i]`` itself and to states that are later in a hidden order."""
    rank = rng.permutation(rows.max() + 1)
    P = rng.random((len(rows), len(rank))) * (rank >= rank[rows, None])
    return 0.99 * P / P.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("discount", [0.5, 1.0])
@pytest.mark.parametrize("transposed", [False, True])
def test_an_acyclic_chain_is_solved_in_any_numbering(discount, transposed):
    rng = np.random.default_rng(0)
    P, right = shuffled_triangle(rng, np.arange(60)), rng.normal(size=(60, 3))
    chain = Chain(ChainRows.of(csr_array(P)), discount, ends=True)
    expected = np.linalg.solve(np.eye(60) - discount * (P.T if transposed else P), right)
    assert chain.solve(right, transposed=transposed) == pytest.approx(expected, rel=1e-11)
    assert chain.solve(right[:, 0], transposed=transposed) == pytest.approx(expected[:, 0])


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_an_acyclic_model_is_solved_in_one_sweep(discount):
    rng = np.random.default_rng(0)
    P = shuffled_triangle(rng, np.arange(40).repeat(3))
    mdp = MDP(np.arange(41) * 3, csr_array(P), rng.normal(size=120), ends=True)
    value = np.zeros(40)
    for _ in range(4000):
        value = (mdp.reward + discount * (P @ value)).reshape(40, 3).max(axis=1)
    best = optimise_acyclic(mdp, discount)
    assert best.value == pytest.approx(value, abs=1e-10)
    assert (best.errors <= best.allowed).all()
    if discount < 1:
        assert np.array_equal(optimise(mdp, discount).value, best.value)
    cyclic = replace(mdp, transitions=csr_array((P + P[::-1]) / 2))
    assert optimise_acyclic(cyclic, discount) is None

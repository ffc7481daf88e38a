"""The compiled pieces of the certificates, each against dense NumPy or SciPy."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.optimize import minimize

from dualmdp.certificates.balls import Balls
from dualmdp.certificates.optimism import optimism
from dualmdp.certificates.propagation import Guard, propagate
from dualmdp.choosers.base import Optimal
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import MDP
from dualmdp.core.objective import Objective
from dualmdp.core.space import Space
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.counts import Counts
from dualmdp.evidence.estimate import estimates_of
from dualmdp.planning.criteria import Discounted

GOAL = Goal(Objective(0.9), None, False, None, True, False)


def filled(groups, interleaved, calls=64):
    """Counts of 3 states with 2 actions each, told in a shuffled order, and the samples by pair."""
    rng = np.random.default_rng(0)
    counts = Counts(
        Space(range(3), range(2), np.arange(4) * 2, np.arange(6) % 2), groups, interleaved
    )
    pair = rng.permutation(np.arange(6).repeat(calls))
    after, reward = rng.integers(-1, 3, len(pair)), 1e6 + rng.normal(size=len(pair))
    for part in np.array_split(np.arange(len(pair)), 5):
        counts.add(Transitions(pair[part], after[part], reward[None, part]))
    order = pair.argsort(kind="stable")
    return counts, after[order].reshape(6, calls), reward[order].reshape(6, calls)


@pytest.mark.parametrize("interleaved", [True, False])
def test_counts_give_means_and_the_errors_between_groups(interleaved):
    counts, after, reward = filled(4, interleaved)
    estimate, future = estimates_of(counts, GOAL)[0], np.array([1.0, 5.0, -2.0, 0.0])
    frequencies = (after[:, :, None] == np.arange(3)).mean(axis=1)
    np.testing.assert_allclose(estimate.mdp.transitions.toarray(), frequencies)
    np.testing.assert_allclose(estimate.mdp.reward, reward.mean(axis=1), rtol=1e-14)
    np.testing.assert_allclose(estimate.payoff.variance, reward.var(axis=1))
    returns = reward - 1e6 + future[after]
    means = returns.reshape(6, 16, 4).mean(1) if interleaved else returns.reshape(6, 4, 16).mean(2)
    deviations = estimate.successors.deviations(estimate.payoff, future[:3], 0)
    np.testing.assert_allclose(deviations @ deviations.T, np.cov(means) / 4, atol=1e-9)


def test_margins_are_those_of_the_dense_influence_matrix():
    counts = filled(16, True)[0]
    fit = Optimal().choose(estimates_of(counts, GOAL), np.zeros(3), None).estimate
    P, policy = fit.mdp.transitions.toarray(), fit.policy.toarray()
    H = (0.9 * P - np.eye(3)[fit.mdp.pair_state]) @ np.linalg.inv(np.eye(3) - 0.9 * policy @ P)
    rng = np.random.default_rng(1)
    deviations, unseen, influence = (
        rng.normal(size=(6, 16)),
        rng.uniform(1, 2, 6),
        np.eye(6) + H @ policy,
    )
    carried = fit.carried(policy @ deviations)
    margin = propagate(fit, deviations, carried, Guard(0 * unseen, 0 * unseen), 0).sampled
    np.testing.assert_allclose(margin, np.linalg.norm(influence @ deviations, axis=1), atol=1e-9)
    errors = propagate(
        fit, 0 * deviations, fit.carried(0 * policy @ deviations), Guard(unseen, unseen), 0
    )
    np.testing.assert_allclose(errors.scattered**2, influence**2 @ unseen**2, atol=1e-9)
    # With equal counts, the pairs of one state can all be wrong together.
    by_state = np.abs(influence * unseen).reshape(6, 3, 2).sum(axis=2)
    np.testing.assert_allclose(errors.worst, by_state.max(axis=1), atol=1e-9)


def ball_maximum(centre, worth, radius):
    seen = centre > 0
    constraints = [
        {"type": "eq", "fun": lambda q: q.sum() - 1},
        {"type": "ineq", "fun": lambda q: radius - centre[seen] @ np.log(centre[seen] / q[seen])},
    ]
    bounds, options = [(1e-12, 1)] * len(centre), {"ftol": 1e-12, "maxiter": 500}
    start = np.maximum(centre, 1e-12)
    return -minimize(
        lambda q: -q @ worth, start, bounds=bounds, constraints=constraints, options=options
    ).fun


def random_balls(seed, radius):
    rng = np.random.default_rng(seed)
    centre = rng.dirichlet(np.ones(4), 6) * (rng.random((6, 4)) < 0.6) + 0.01 * np.eye(4)[[0] * 6]
    centre /= centre.sum(axis=1, keepdims=True)
    mdp = MDP(np.arange(4) * 2, sparse.csr_array(centre[:, :3]), np.zeros(6), True)
    return Balls(mdp, centre[:, 3].copy(), np.full(6, radius), True), centre, rng


@pytest.mark.parametrize("radius", [1e-4, 0.05, 1.0])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # From SciPy 1.14's SLSQP.
def test_the_best_distribution_in_a_ball(seed, radius):
    balls, centre, rng = random_balls(seed, radius)
    value = rng.normal(size=3)
    tilt = balls.best_future(value, -np.inf)
    expected = [ball_maximum(row, np.append(value, 0), radius) for row in centre]
    np.testing.assert_allclose(tilt.bound, expected, atol=1e-5)
    moved = tilt.transitions.toarray()
    moved = np.column_stack([moved, np.maximum(1 - moved.sum(axis=1), 0)])
    assert (stats.entropy(centre, moved, axis=1) <= 1.01 * radius).all()


@pytest.mark.parametrize("beyond", [-np.inf, 30.0])
@pytest.mark.parametrize("seed", range(4))
def test_optimism_is_just_above_robust_value_iteration(seed, beyond):
    balls, _, rng = random_balls(seed, 0.05)
    reward, value = rng.normal(size=6), np.zeros(3)
    for _ in range(400):
        value = (reward + 0.9 * balls.best_future(value, beyond).bound).reshape(3, 2).max(axis=1)
    excess = optimism(balls, reward, Discounted(0.9), beyond).value - value
    assert excess.min() > -1e-6 and excess.max() < 2e-3

from collections import Counter

import numpy as np
import pytest
from scipy import stats

import dualmdp as dm
from dualmdp import problems

PROBLEMS = {
    "taxi": lambda: problems.taxi(7),
    "even taxi": lambda: problems.taxi(6),
    "inventory": lambda: problems.inventory(8, largest_order=4),
    "lead time 1": lambda: problems.inventory(8, largest_order=4, lead_time=1),
    "lead time 3": lambda: problems.inventory(8, largest_order=3, lead_time=3),
    "queue": lambda: problems.queue(4),
    "riverswim": problems.riverswim,
    "forest": problems.forest,
    "garnet": lambda: problems.garnet(8, 3, 4),
    "car rental": lambda: problems.car_rental(5, most_moved=2),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_model_is_the_simulators_law(name):
    problem, rng, draws = PROBLEMS[name](), np.random.default_rng(0), 3000
    model, (low, high) = problem.model, problem.simulator.reward_range
    states, actions, P, means = model.to_pairs()
    for pair in rng.permutation(len(states))[:25]:
        given = model.states[states[pair]], model.actions[actions[pair]]
        after, rewards = zip(
            *(problem.simulator.step(*given, rng) for _ in range(draws)), strict=True
        )
        seen, chances = Counter(after), P[[pair]].toarray()[0]
        counts = np.array([seen[state] for state in model.states])
        assert counts.sum() == draws
        law = stats.binom(draws, np.minimum(chances, 1))
        assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-6
        assert abs(np.mean(rewards) - means[pair]) <= 5 * stats.sem(rewards) + 1e-9
        assert low <= min(rewards) and max(rewards) <= high


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_passes_the_check_and_is_learned(name):
    problem = PROBLEMS[name]()
    assert dm.check(problem.simulator).ok
    result = dm.learn(problem.simulator, discount=problem.discount, guarantee=None, seed=0)
    true = dm.evaluate(result.policy, problem.model, discount=problem.discount)
    assert true.certificate.regret <= 1e-3 * abs(true.start_value)


def test_car_rental_has_the_books_policy():
    problem = problems.car_rental()
    result = dm.solve(problem.model, discount=0.9)
    assert [result.policy[s] for s in [(20, 0), (0, 20), (10, 10)]] == [5, -4, 0]


def test_a_lead_time_delays_what_can_be_sold():
    step = problems.inventory(lead_time=2, demand=0).simulator.step
    assert step((3, 2), 5, np.random.default_rng(0))[0] == (5, 5)

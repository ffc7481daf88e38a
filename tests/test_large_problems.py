import numpy as np
import pytest

from benchmarks import large_problems
from benchmarks.large_problems import PROBLEMS


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_twin_takes_the_same_steps(name):
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    state = start = problem.start(rng) if callable(problem.start) else problem.start
    for seed in range(60):
        actions = problem.actions(state) if callable(problem.actions) else problem.actions
        action = actions[rng.integers(len(actions))]
        after, reward, *more = problem.step(state, action, np.random.default_rng(seed))
        twin = problem.steps(
            np.array([state], float), np.array([action]), np.random.default_rng(seed)
        )
        done = bool(more and more[0])
        assert reward == pytest.approx(twin[1][0]) and done == (len(twin) > 2 and twin[2][0])
        assert done or np.allclose(after, twin[0][0])
        state = start if done else after


@pytest.mark.parametrize("name", ["basket_put", "workshop"])
def test_a_gap_is_what_runs_of_the_policy_lose(name, tmp_path, monkeypatch):
    monkeypatch.setattr(large_problems, "CACHE", tmp_path)
    problem, rng = PROBLEMS[name], np.random.default_rng(1)
    states, total = np.array([problem.start] * problem.runs, float), np.zeros(problem.runs)
    live, discount = np.ones(problem.runs, bool), problem.criterion["discount"]
    for t in range(problem.length):
        actions = problem.decide(problem.baseline, t, states)
        states, rewards, *done = problem.steps(states, actions, rng)
        total += discount**t * rewards * live
        live &= ~done[0] if done else True
    if final := problem.criterion.get("final"):
        total += discount**problem.length * live * [final(state) for state in states]
    lost = problem.gap(problem.baseline) / 100 * problem.optimum
    error = total.std() / len(total) ** 0.5 + 0.01 * lost
    assert abs(total.mean() - problem.optimum) == pytest.approx(lost, abs=4 * error)

"""What the benchmarks measure against."""

import numpy as np
import pytest

import dualmdp as dm
from benchmarks.everyday import EVERYDAY
from benchmarks.ordinary import maintenance
from benchmarks.uniform import UniformRun
from benchmarks.yardstick import Yardstick, calls_to_stay_below


def test_luck_at_one_budget_does_not_count():
    curve = [(1, 0.1), (2, 0.0), (4, 0.002), (8, 0.0), (16, 0.0)]
    assert calls_to_stay_below(0.001, curve) == pytest.approx(4 * 2**0.5)


def test_counts_drawn_at_once_certify_when_single_calls_do():
    truth = Yardstick(maintenance())
    options = {"tolerance": 0.01 * truth.unit, "budget": 10**9}
    one_by_one = options | {"method": "uniform", "noise": "independent"}
    one_by_one["reward_range"] = truth.problem.simulator.reward_range
    simulator = truth.problem.model.simulator()
    drawn = [UniformRun(truth.problem, seed=seed, **options).finish().calls for seed in range(20)]
    called = [truth.learn(simulator, seed=seed, **one_by_one).calls for seed in range(20)]
    assert np.mean(drawn) == pytest.approx(np.mean(called), rel=0.2)


@pytest.mark.parametrize("name", ["ward", "repair shop", "irrigation", "auction"])
def test_a_step_follows_its_model(name):
    problem = EVERYDAY[name]()
    sampled = dm.learn(problem.simulator, **problem.criterion, noise="structured", seed=0)
    exact = dm.solve(problem.model, **problem.criterion)
    assert sampled.start_value == pytest.approx(exact.start_value, rel=0.01)

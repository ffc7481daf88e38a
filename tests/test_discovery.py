"""Discovery that would not end is refused early, and no other is."""

import contextlib
import random

import numpy as np
import pytest

import dualmdp as dm
from benchmarks.large_problems import PROBLEMS
from dualmdp.core.objective import Objective
from dualmdp.core.stepping import Exhausted
from dualmdp.sampling import growth
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.dispatch import Dispatcher
from tests.helpers import same_result


def counting(step, **options):
    def counted(state, action, rng):
        counted.calls += 1
        return step(state, action, rng)

    counted.calls = 0
    return dm.Simulator(counted, **options)


def tank(level, inflow, rng):
    return max(level + inflow - rng.exponential(3.0), 0.0), -level


def tank_after_a_coin(level, inflow, rng):
    return level * rng.integers(2) + float(rng.normal(inflow)), 0.0


@pytest.mark.parametrize("noise", ["traced", "structured"])
@pytest.mark.parametrize(
    ("step", "actions", "start", "most_calls", "sign"),
    [
        (tank, 100, 0.0, 300, "real-valued"),
        (lambda s, a, rng: (max(s + a - random.expovariate(0.3), 0), 0), 4, 0, 200, "real-valued"),
        (lambda s, a, rng: tank(s, a, np.random), 4, 0.0, 200, "real-valued"),
        (tank_after_a_coin, 2, 0, 100, "real-valued"),
        (PROBLEMS["mountain_car"].step, 3, (-0.5, 0.0), 3000, "never met"),
        (PROBLEMS["lost_sales_10"].step, 13, (0,) * 10, 3000, "never met"),
        (PROBLEMS["criss_cross_medium"].step, 2, (0, 0, 0), 15_000, "without a cap"),
    ],
)
def test_too_many_states_are_refused_in_few_calls(step, actions, start, most_calls, sign, noise):
    simulator = counting(step, actions=actions, start=start)
    with pytest.raises(dm.InputError, match=f'{sign}.*method="fitted"'):
        dm.learn(simulator, discount=0.9, noise=noise, seed=0)
    assert simulator.step.calls < most_calls


@pytest.mark.parametrize(
    ("step", "start"),
    [
        (lambda s, a, rng: (max(s + (rng.random() < 0.4) - (rng.random() < a / 2), 0), -s), 0),
        (lambda s, a, rng: ((s[0] + 1, "up" if random.random() < 0.5 else "down"), a), (0, "up")),
    ],
)
def test_a_count_without_a_cap_is_refused(step, start):
    simulator = dm.Simulator(step, actions=2, start=start, max_states=5000)
    with pytest.raises(dm.InputError, match=r'grew without a cap.*method="fitted"'):
        dm.learn(simulator, discount=0.9, seed=0)


def test_a_long_count_with_a_cap_passes_the_climb():
    def climbed(most):
        def call(state, action, rng):
            return min(state + (action == 2 and rng.random() < 0.5), 3000)

        return growth.climbs_past(call, lambda state: range(3), [0], most, 15 * most)

    assert (climbed(3001), climbed(2999)) == (None, 3000)


def test_model_check_and_a_learner_name_the_method():
    with pytest.raises(dm.InputError, match="fitted"):
        dm.Simulator(tank, actions=3, start=0.0).model()
    with pytest.raises(dm.InputError, match="fitted"):
        PROBLEMS["lost_sales_10"].simulator().model()
    diagnosis = dm.check(dm.Simulator(tank, actions=3, start=lambda rng: rng.random()))
    assert diagnosis.ok and "fitted" in diagnosis.notes[0]
    learner = dm.Learner(start=0.0, actions=2, discount=0.5, seed=0)
    for _ in range(500):
        (request,) = learner.ask()
        learner.tell(request.id, request.rng.random(), 0.0)
    assert "fitted" in learner.result().notes[0]


def clip(x, most):
    return min(max(x, 0), most)


GRID = np.geomspace(1, 50, 90_000).tolist()

# Each has 65,000 to 100,000 states: its step, actions and start.
FINITE = {
    "any to any": (lambda s, a, rng: (GRID[rng.integers(90_000)], 0), 2, 1.0),
    "chain": (lambda s, a, rng: (min(s + 1, 90_000), 0), 1, 0),
    "band": (lambda s, a, rng: ((min(s[0] + 1, 299), int(rng.integers(300))), 0), 2, (0, 0)),
    "history": (lambda s, a, rng: ((*s[1:], a), 0), 2, (0,) * 16),
    "tree": (lambda s, a, rng: (2 * s + a if s < 2**15 else s, 0), 2, 1),
    "plane": (
        lambda s, a, rng: ((clip(s[0] + a - 0.5, 150), clip(s[1] + rng.integers(-1, 2), 299)), 0),
        2,
        (0.0, 0),
    ),
    "diagonal": (lambda s, a, rng: ((x := clip(s[0] + a, 30_000), x, x + a), 0), 3, (0, 0, 0)),
    "a price for a month": (
        lambda s, a, rng: ((s[0] if s[1] else int(rng.integers(3000)), (s[1] + 1) % 30), 0),
        2,
        (0, 0),
    ),
}


def is_refused(simulator, test, seed=0):
    stepper = simulator.stepper(simulator.goal(Objective(0.9)), Noise(seed), False)
    stepper.budget, stepper.dispatcher = 6000, Dispatcher(stepper.source, None)
    with contextlib.suppress(Exhausted):
        return test(growth.Walker(stepper), 100_000)
    return False


@pytest.mark.parametrize("test", [growth.walks_never_meet, growth.box_is_full])
@pytest.mark.parametrize("name", FINITE)
def test_a_problem_just_within_the_limit_passes(name, test):
    step, actions, start = FINITE[name]
    assert not is_refused(dm.Simulator(step, actions=actions, start=start), test)


@pytest.mark.parametrize("unit", [0.5, 1 / 3])
def test_states_on_a_grid_of_floats_are_solved(unit, tmp_path):
    def step(level, action, rng):
        return unit * clip(round(level / unit) + action - rng.integers(3), 49), -abs(level - 5)

    options = {"discount": 0.9, "budget": 3000, "noise": "structured", "seed": 0}
    simulator = counting(step, actions=4, start=0.0)
    result = dm.learn(simulator, checkpoint=tmp_path / "run", **options)
    assert len(result.states) == 50 and result.calls == simulator.step.calls == 3000
    assert same_result(result, dm.learn(simulator, checkpoint=tmp_path / "run", **options))


def test_endless_states_within_a_horizon_are_solved():
    simulator = dm.Simulator(lambda s, a, rng: (3 * s + a + 1, a), actions=3, start=0)
    assert dm.learn(simulator, horizon=6).start_value == 12

"""Compiled and batched steps."""

import numba
import numpy as np
import pytest

import dualmdp as dm
from dualmdp.core.mdp import END
from dualmdp.core.objective import Objective
from dualmdp.core.transitions import Requests
from dualmdp.sampling.bits import Noise
from tests.helpers import same_result, sample

SPACES = {"states": range(5), "actions": ["rest", "climb"], "reward_range": (0, 4)}


def plain(state, action, rng):
    return min(state + 1, 4) if rng.random() < 0.3 + 0.4 * action else 0, state * (1 - 0.2 * action)


def batched(states, actions, rng):
    climbs = rng.random(len(states)) < 0.3 + 0.4 * actions
    return np.where(climbs, np.minimum(states + 1, 4), 0), states * (1 - 0.2 * actions)


@pytest.fixture(scope="module")
def compiled():
    return dm.Simulator.compiled(numba.njit(plain), **SPACES)


@pytest.mark.parametrize("method", ["guided", "streaming", "spd"])
def test_a_compiled_step_gets_the_same_noise_as_a_plain_one(compiled, method):
    twin = dm.Simulator(lambda s, a, rng: plain(s, int(a == "climb"), rng), **SPACES)
    options = {"discount": 0.9, "budget": 20_000, "seed": 0, "method": method}
    assert same_result(sample(compiled, **options), sample(twin, **options))


def test_a_batched_step_agrees_and_repeats(compiled):
    simulator = dm.Simulator.batched(batched, **SPACES)
    result = dm.learn(simulator, discount=0.9, tolerance=0, seed=0)
    assert result.policy == dm.learn(compiled, discount=0.9, tolerance=0, seed=0).policy
    assert same_result(result, dm.learn(simulator, discount=0.9, tolerance=0, seed=0))
    assert dm.check(simulator).ok and dm.check(compiled).ok


def test_done_terminal_states_and_actions_by_state():
    def one(state, action, rng):
        return 2, float(action), action == 5

    for build, step in (
        (dm.Simulator.compiled, one),
        (dm.Simulator.batched, lambda s, a, r: (2, a, a == 5)),
    ):
        simulator = build(step, states=3, actions=lambda s: [1, 5] if s else [3], terminal=[2])
        result = dm.learn(simulator, discount=0.5, budget=50)
        assert (result.policy, list(result.value.array)) == ({0: 3, 1: 5}, [3, 5, 0])


def test_an_exception_in_a_compiled_step_reaches_the_user():
    def step(state, action, rng):
        if state == 3 and action == 1 and rng.random() < 0.01:
            raise ValueError("too high")
        return 0, 1.0

    with pytest.raises(dm.SimulatorError, match=r"too high.*state 3, action 'climb'") as caught:
        dm.learn(dm.Simulator.compiled(step, **SPACES), discount=0.9, seed=0)
    assert isinstance(caught.value.__cause__, ValueError) and len(caught.value.result.policy) == 5


@pytest.mark.parametrize(
    "step, error, message",
    [
        (lambda s, a, rng: 1 / 0, dm.SimulatorError, "ZeroDivisionError.*batch of 10"),
        (lambda s, a, rng: s, dm.InputError, "must return the arrays"),
        (lambda s, a, rng: (s[1:], a), dm.InputError, r"next states of shape \(9,\)"),
        (lambda s, a, rng: (s + 1, a), dm.InputError, "state 4, action 'rest'.*next state 5"),
        (lambda s, a, rng: (s - 1, a), dm.InputError, "next state -1"),
        (lambda s, a, rng: (s / 2, a), dm.InputError, "next state 0.5"),
        (lambda s, a, rng: (s, np.where(s == 2, np.nan, 0)), dm.InputError, "state 2.*reward nan"),
        (lambda s, a, rng: (s, a, s), dm.InputError, "values of done"),
    ],
)
def test_bad_batches(step, error, message):
    with pytest.raises(error, match=message):
        dm.learn(dm.Simulator.batched(step, **SPACES), discount=0.9)


def test_a_batch_that_shares_one_draw_gets_no_certificate():
    simulator = dm.Simulator.batched(lambda s, a, rng: (s, a * rng.random()), **SPACES)
    with pytest.raises(dm.InputError, match="draw a number for each call") as caught:
        dm.learn(simulator, discount=0.9, seed=0)
    assert caught.value.result.certificate is None
    with pytest.warns(UserWarning, match="draw a number for each call"):
        dm.check(simulator)


@pytest.mark.parametrize(
    "step, spaces, message",
    [
        (lambda s, a, rng: (0.5, 1.0), {}, "an integer, a number and a boolean"),
        (lambda s, a, rng: (0, object()), {}, "Numba cannot compile"),
        (plain, {"actions": [-1, 1]}, r"use actions=range\(2\)"),
        (plain, {"states": range(1, 6)}, r"use states=range\(5\)"),
    ],
)
def test_bad_compiled_steps(step, spaces, message):
    with pytest.raises(dm.InputError, match=message):
        dm.Simulator.compiled(step, **(SPACES | spaces))


@pytest.mark.parametrize("build", [dm.Simulator, dm.Simulator.batched])
def test_a_call_that_is_done_still_arrives_at_a_terminal_state_with_a_worth(build):
    def step(state, action, rng):
        return 1 + action, 1.0, True

    simulator = build(step, states=3, actions=2, terminal={1: 0, 2: 10})
    goal = simulator.goal(Objective(0.5))
    source = simulator.source(goal, lambda pairs: Noise(0))
    block = source.replay(Requests(pair=np.array([0, 1]), draw=np.array([0, 0])))
    assert goal.worths == {2: 10} and block.next_state.tolist() == [END, 2]

from typing import NamedTuple

import numpy as np
import pytest

import dualmdp as dm
from dualmdp.approximation.network import SOFTNESS, forward, layers, parameter_count
from dualmdp.core.state_form import StateForm
from tests.fitted_tools import linear, nearest


class Shelf(NamedTuple):
    stock: int
    due: tuple


def test_the_forward_pass_is_that_of_numpy_whatever_the_batch():
    rng = np.random.default_rng(0)
    parameters = rng.normal(size=parameter_count(7, 10, 3)).astype(np.float32)
    x, net = rng.normal(size=(300, 7)).astype(np.float32), layers(parameters, 7, 10, 3)

    def squareplus(z):
        return (z + np.sqrt(z * z + SOFTNESS)) / 2

    hidden = squareplus(squareplus(x @ net.first + net.first_bias) @ net.second + net.second_bias)
    found = forward(parameters, x, 10, 3)
    assert np.allclose(found, hidden @ net.last + x @ net.skip + net.last_bias, atol=1e-3)
    assert all(
        np.array_equal(forward(parameters, x[i : i + 1], 10, 3)[0], found[i]) for i in (0, 299)
    )


@pytest.mark.parametrize("state", [3, 0.5, (1, 2.5), (4,), Shelf(2, (1, True)), ((1, 2), (3, 4))])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_state_comes_back_from_its_point_as_it_was(state, copies):
    form = StateForm(state)
    assert repr(form.labels(form.points([state] * copies))) == repr([state] * copies)


def test_a_part_that_began_whole_may_take_a_fraction():
    form = StateForm((0, 0))
    assert repr(form.labels(form.points([(0.25, 1), (2, 3)]))) == "[(0.25, 1), (2, 3)]"


def test_one_state_and_an_array_of_them_get_the_same_actions():
    policy = nearest([-1, -1], 8.0, (0, 0))
    states = np.random.default_rng(0).integers(7, size=(50, 2))
    expected = np.clip(8 - states.sum(axis=1), 0, 9).tolist()
    assert policy[states].tolist() == policy[states.tolist()].tolist() == expected
    assert [policy[tuple(s)] for s in states] == [policy(s) for s in states] == expected
    assert type(policy[1, 2]) is int and len(policy[[]]) == 0


def test_states_that_are_numbers_and_actions_that_are_not():
    policy = dm.FittedPolicy(linear([[-1, 1]], 0.0), StateForm(0.0), ["low", ("high", 2)])
    assert policy[-3] == "low" and policy[np.array([-1.0, 2.0])].tolist() == ["low", ("high", 2)]


def test_an_infeasible_action_is_never_given():
    policy = nearest([0, 0, 0], 8.0, Shelf(0, (0, 0)), actions_of=lambda s: range(10 - s.stock))
    assert policy[Shelf(6, (0, 0))] == policy[6, (0, 0)] == 3
    assert policy[np.array([[0, 0, 0], [9, 1, 1]])].tolist() == [8, 0]
    with pytest.raises(dm.InputError, match="is terminal"):
        policy[10, (0, 0)]
    assert nearest([0], 8.0, 0, actions_of=lambda s: ["unseen", 2][:s])[[1, 2]].tolist() == [
        "unseen",
        2,
    ]


def test_outputs_may_score_the_places_in_a_states_own_actions():
    network = linear([[0, 0, 0]], [0, 1, 2])
    policy = dm.FittedPolicy(network, StateForm(0), None, lambda s: range(10 * s, 11 * s))
    assert [policy[1], policy[2], policy[5]] == [10, 21, 52]


@pytest.mark.parametrize(
    "state",
    [3, (1,), (1, 2, 3), ("1", 2), (1, np.nan), None, "ab", [(1, 2), (1,)], np.ones((2, 3))],
)
def test_a_bad_state_is_named(state):
    policy = nearest([1, 1], 0.0, (0, 0))
    with pytest.raises(dm.InputError, match=r"not a state of this problem.*like \(0, 0\)"):
        policy[state]
    assert state not in policy and (1, 2) in policy


def test_under_a_horizon_the_stage_comes_first():
    policy = nearest([1, 0, 1], 0.0, (0, 0), horizon=4)
    assert policy[3, (2, 0)] == policy(3, (2, 0)) == policy.at(3)[2, 0] == 5
    assert policy[[0, 3], [(2, 0), (2, 0)]].tolist() == [2, 5]
    with pytest.raises(dm.InputError, match=r"write policy\[t, state\]"):
        policy[2, 0]
    with pytest.raises(dm.InputError, match="from 0 to 3"):
        policy[4, (2, 0)]


def test_it_cannot_be_listed():
    with pytest.raises(TypeError):
        list(nearest([1], 0.0, 0))


@pytest.mark.parametrize("horizon", [None, 3])
def test_evaluate_takes_it_as_any_rule(horizon):
    def outcomes(state, action):
        yield 1.0, (state + 1) % 4, state * action

    model = dm.Model.from_outcomes(outcomes, states=range(4), actions=range(10))
    policy = nearest([1, 1] if horizon else [1], 0.0, 0, horizon=horizon)
    rule = (lambda t, s: s + t) if horizon else (lambda s: s)
    found, wanted = (dm.evaluate(p, model, discount=0.5, horizon=horizon) for p in (policy, rule))
    assert found.policy == wanted.policy

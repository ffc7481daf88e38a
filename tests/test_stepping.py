"""Calls of a step at states that a run chooses, for every kind of simulator."""

from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import dualmdp as dm
from dualmdp.core.stepping import OutOfCalls, fresh_tickets, tickets
from dualmdp.driver.options import Kind, options_for
from dualmdp.driver.stepping import stepping

Level = namedtuple("Level", "count height")


def stepper_of(simulator, budget=10**6, numeric=True, **arguments):
    options = options_for(Kind.SIMULATOR, simulator, {"discount": 0.9, "seed": 1} | arguments)
    return stepping(simulator, options, budget, numeric=numeric)


def rising(state, action, rng):
    count, height = state
    u = rng.random()
    return (count + 1, height + action * u), u, u > 0.9, {"fuel": 2.0 * action}


def rising_in_batches(states, actions, rng):
    u = rng.random(len(states))
    return states + np.c_[np.ones(len(u)), actions * u], u, u > 0.9, {"fuel": 2.0 * actions}


RISING = {"actions": [-1, 3], "start": (0, 0), "minimize": True}
KINDS = {
    "plain": dm.Simulator(rising, **RISING),
    "compiled": dm.Simulator.compiled(rising, **RISING),
    "batched": dm.Simulator.batched(rising_in_batches, **RISING),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_steps_on_the_state_itself_with_its_tickets_luck(kind):
    luck = np.tile(tickets(np.arange(25).repeat(4), np.tile(np.arange(4), 25)), 2)
    actions, given = np.arange(2).repeat(100), np.array([-1, 3]).repeat(100)
    with stepper_of(KINDS[kind]) as stepper:
        steps = stepper.step(stepper.starts(luck), actions, luck).whole()
        u = stepper.uniforms(luck, 1)[:, 0]
    assert np.array_equal(steps.reward, -u) and np.array_equal(steps.done, u > 0.9)
    assert np.array_equal(steps.next_states, np.c_[u * 0 + 1, given * u] * (u <= 0.9)[:, None])
    assert np.array_equal(steps.side_costs["fuel"], 2 * given)
    assert (np.sort((4 * u).astype(int).reshape(-1, 4)) == np.arange(4)).all()
    assert stepper.calls == 200 and stepper.has_drawn


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_is_refused_without_states_or_with_a_drawn_start(kind):
    start = RISING["start"] if kind != "plain" else lambda rng: (0, rng.random())
    simulator = KINDS[kind] if kind != "plain" else dm.Simulator(rising, actions=2, start=start)
    with pytest.raises(dm.InputError, match="method='fitted'"):
        dm.learn(simulator, discount=0.9)


def test_the_budget_is_hard_and_an_error_keeps_the_calls_before_it():
    simulator = dm.Simulator(lambda x, a, rng: (x + 0.5, 1 / (x - 7)), actions=1, start=0)
    states, first = np.arange(10.0)[:, None], np.zeros(10, int)
    with stepper_of(simulator, budget=12) as stepper:
        steps = stepper.step(states, first, np.arange(10))
        assert len(steps) == 7 and "state 7, action 0" in str(steps.stopped)
        steps = stepper.step(states, first, np.arange(10))
    assert len(steps) == 4 and isinstance(steps.stopped, OutOfCalls) and stepper.calls == 12
    assert not stepper.has_drawn


@pytest.mark.parametrize("states", [None, range(5)])
@pytest.mark.parametrize("numeric", [False, True])
def test_terminal_states_and_the_actions_of_each_state(states, numeric):
    simulator = dm.Simulator(
        lambda x, a, rng: (x + a, 1.0, x == 2),
        states=states,
        actions=lambda x: [1, 2] if x < 2 else [1],
        terminal={3: 5.0, 4: 0.0},
        start={0: 0.25, 1: 0.75},
        minimize=True,
    )
    with stepper_of(simulator, numeric=numeric) as stepper:
        points = stepper.form.points([0, 1, 2])
        assert stepper.allowed(points).tolist() == [[True, True], [True, True], [True, False]]
        steps = stepper.step(points, np.array([1, 1, 0]), np.arange(3)).whole()
        starts = stepper.form.labels(stepper.starts(tickets(0, np.arange(64))))
    assert stepper.form.labels(steps.next_states) == [2, 1, 2]
    assert steps.done.tolist() == [False, True, True] and steps.worth.tolist() == [0, -5, -5]
    assert sum(starts) == 48


def test_a_compiled_step_keeps_named_parts_and_whole_numbers():
    def step(level, action, rng):
        return Level(level.count + 1, level.height + action), (10.0, 20.0)[level.count]

    simulator = dm.Simulator.compiled(step, actions=[0.5], start=lambda rng: Level(1, 0))
    with stepper_of(simulator) as stepper:
        steps = stepper.step(np.array([[1, 0.25]]), np.zeros(1, int), np.arange(1)).whole()
    assert stepper.form.labels(steps.next_states) == [Level(2, 0.75)] and steps.reward == [20]


def test_a_batched_step_that_pairs_rows_its_own_way_keeps_its_law():
    def step(states, actions, rng):
        draws = rng.normal(size=len(states))
        return states, draws - np.roll(draws, 1) if len(draws) > 1 else draws * 2**0.5

    luck = tickets(np.arange(1000).repeat(4), np.tile([0, 0, 1, 1], 1000))
    with stepper_of(dm.Simulator.batched(step, actions=2, start=0)) as stepper:
        steps = stepper.step(np.zeros((4000, 1)), np.tile([0, 1], 2000), luck).whole()
    assert stats.kstest(steps.reward[::4], stats.norm(0, 2**0.5).cdf).pvalue > 1e-5


@pytest.mark.parametrize(
    "draw, law",
    [
        (lambda rng, n: rng.poisson(np.full(n, 3.0)), stats.poisson(3)),
        (lambda rng, n: rng.exponential(2, (n, 2))[:, 0], stats.expon(0, 2)),
        (lambda rng, n: rng.uniform(1, 3, (5, n))[0], stats.uniform(1, 2)),
        (lambda rng, n: rng.integers(2, 7, n), stats.randint(2, 7)),
        (lambda rng, n: rng.choice([0, 1], n, p=[0.3, 0.7]), stats.bernoulli(0.7)),
    ],
)
def test_each_row_of_a_batch_is_the_quantile_of_its_ticket(draw, law):
    simulator = dm.Simulator.batched(lambda s, a, rng: (s, draw(rng, len(s))), states=1, actions=1)
    luck = fresh_tickets(np.random.default_rng(0), 2000)
    with stepper_of(simulator) as stepper:
        steps = stepper.step(np.zeros((2000, 1)), np.zeros(2000, int), luck).whole()
        assert np.allclose(steps.reward, law.ppf(stepper.uniforms(luck, 1)[:, 0]))


def test_one_draw_for_a_whole_batch_is_refused():
    simulator = dm.Simulator.batched(lambda s, a, rng: (s, rng.normal()), actions=1, start=0)
    luck = fresh_tickets(np.random.default_rng(0), 1000)
    with stepper_of(simulator) as stepper, pytest.raises(dm.InputError, match="calls share them"):
        stepper.step(np.zeros((1000, 1)), np.zeros(1000, int), luck).whole()


def test_workers_give_the_same_steps():
    luck, found = fresh_tickets(np.random.default_rng(0), 300), []
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            with stepper_of(KINDS["plain"], executor=executor) as stepper:
                found.append(stepper.step(stepper.starts(luck), luck % 2, luck).whole().next_states)
    assert np.array_equal(*found) and stepper.has_drawn

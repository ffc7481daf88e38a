import itertools
import json

import numpy as np
import pandas as pd
import pytest

import dualmdp as dm
from tests.helpers import shop
from tests.test_constraints import MODEL


def test_over_discounts_it_is_solve_for_each():
    model, discounts = dm.problems.queue(100).model, [0.9, 0.99, 0.999]
    found = dm.sweep(model, discount=np.array(discounts))
    alone = [dm.solve(model, discount=discount) for discount in discounts]
    assert [result.policy for result in found.results] == [result.policy for result in alone]
    assert found.to_frame()["start_cost"].tolist() == pytest.approx([r.start_value for r in alone])
    first = {s for s in range(100) if alone[0].policy[s] != alone[1].policy[s]}
    assert {change.state for change in found.changes if change.between == (0.9, 0.99)} == first
    assert found.to_frame()["states_changed"][1] == len(first) > 0


def test_a_warm_start_on_another_scale_does_no_harm():
    found = dm.sweep(
        lambda k: dm.Model.from_arrays(np.full((1, 2, 2), 0.5), rewards=[k, k]),
        discount=0.99,
        k=[1e12, 1.0],
    )
    assert found.results[1].status == "solved" and found.results[1].value[0] == pytest.approx(
        100, rel=1e-9
    )


def test_over_a_budget_the_slope_is_the_shadow_price():
    found = dm.sweep(MODEL, discount=0.8, constraints={"fuel": [-1, 1.0, 1.01, 99]})
    impossible, first, second, free = found.results
    assert impossible is None and "infeasible" in str(found)
    slope = (second.start_value - first.start_value) / 0.01
    assert slope == pytest.approx(first.constraints["fuel"].shadow_price)
    assert free.policy == dm.solve(MODEL, discount=0.8).policy


def test_over_a_parameter_that_changes_the_states():
    found = dm.sweep(dm.problems.inventory, capacity=range(4, 13, 4), largest_order=12)
    assert [len(result.states) for result in found.results] == [5, 9, 13]
    assert found.changes[0] == (0, 4, 8, (4, 8))


def test_a_swept_name_that_is_also_an_option_goes_to_the_function():
    found = dm.sweep(lambda budget: dm.problems.forest(wildlife=budget), budget=[1, 9])
    assert found.results[0].start_value < found.results[1].start_value


def test_discounts_share_one_set_of_samples_and_get_no_certificate():
    simulator = shop()
    found = dm.sweep(simulator, discount=[0.1, 0.9], budget=21_000, seed=0, noise="structured")
    assert simulator.step.calls == 21_000 and [r.certificate for r in found.results] == [None, None]
    for discount, result in zip(found.values, found.results, strict=True):
        assert result.start_value == pytest.approx(
            dm.learn(shop(), discount=discount).start_value, 0.01
        )


def test_simulators_that_are_built_share_their_seed(noise):
    found = dm.sweep(
        lambda top: shop(reward_range=(-6, top)),
        discount=0.9,
        budget=2000,
        top=[20, 30],
        noise=noise,
    )
    assert found.results[0].seed == found.results[1].seed


@pytest.mark.parametrize(
    "problem, arguments, message",
    [
        (MODEL, {"discount": 0.9}, "found none"),
        (MODEL, {"discount": [0.9], "constraints": {"fuel": [1]}}, "found discount and fuel"),
        (MODEL, {"discount": []}, "from 1 to"),
        (MODEL, {"discount": 0.9, "price": [1]}, "no function"),
        (dm.problems.forest, {"rain": [1]}, "rain"),
        (shop(), {"discount": [0.5], "tolerance": 1}, "leave out tolerance"),
        ("taxi", {"discount": [0.5]}, "not 'taxi'"),
    ],
)
def test_bad_sweeps(problem, arguments, message):
    with pytest.raises(dm.InputError, match=message):
        dm.sweep(problem, **arguments)


def test_a_log_keeps_the_seed_that_was_given():
    rows = np.random.default_rng(0).integers(3, size=(2000, 4))
    log = dm.read_log(pd.DataFrame(rows, columns=["state", "action", "reward", "next_state"]))
    last = dm.sweep(log, discount=[0.5, 0.9], reward_range=(0, 2), seed=7).results[-1]
    same, other = (dm.learn(log, discount=0.9, reward_range=(0, 2), seed=seed) for seed in (7, 0))
    assert last.certificate == same.certificate != other.certificate


def failing(error, after):
    """A simulator whose step raises `error` once it was called `after` times."""
    calls = itertools.count()

    def step(state, action, rng):
        if next(calls) >= after:
            raise error
        return state, action * rng.random()

    return dm.Simulator(step, states=1, actions=2)


def stopped(problem, error, **arguments):
    """The partial sweep, wherever that kind of stop leaves it."""
    if error is KeyboardInterrupt:
        return dm.sweep(problem, **arguments)
    with pytest.raises(dm.DualMDPError) as caught:
        dm.sweep(problem, **arguments)
    assert isinstance(caught.value.__cause__, error)
    return caught.value.result


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_stop_while_building_keeps_the_finished_values(error, tmp_path):
    def build(fire):
        if fire == 0.7:
            raise error
        return dm.problems.forest(fire=fire)

    found = stopped(build, error, fire=[0.1, 0.9, 0.7, 0.2])
    whole = dm.sweep(build, fire=[0.1, 0.9])
    assert (found.partial, found.not_run, whole.partial) == (True, (0.7, 0.2), False)
    assert found.columns() == whole.columns() | {"note": [None, found.partial_note]}
    assert found.changes == whole.changes
    assert "partial: it was interrupted before it reached 0.7, 0.2" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["partial"] is True
    (tmp_path / "s.csv").write_text("earlier")
    with pytest.warns(UserWarning, match="s.partial.csv"):
        found.to_csv(tmp_path / "s.csv")
    assert (tmp_path / "s.csv").read_text() == "earlier"
    assert len((tmp_path / "s.partial.csv").read_text("utf-8").splitlines()) == 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_stop_within_a_run_keeps_that_run_too(error):
    options = {
        "discount": 0.5,
        "budget": 5000,
        "noise": "structured",
        "after": [10**6, 3000, 10**7],
    }
    found = stopped(lambda after: failing(error, after), error, **options)
    assert [result.status for result in found.results] == ["completed", "interrupted"]
    assert (found.values, found.not_run, found.changes) == ((10**6, 3000), (10**7,), ())
    shared = stopped(
        failing(error, 3000), error, discount=[0.5, 0.9, 0.1], budget=5000, noise="structured"
    )
    assert shared.partial and {*shared.values, *shared.not_run} == {0.5, 0.9, 0.1}
    assert tuple(result.discount for result in shared.results) == shared.values


def test_a_slip_in_the_last_value_is_refused_before_any_call():
    simulator = shop()
    with pytest.raises(dm.InputError, match=r"discount is 1\.5"):
        dm.sweep(lambda: simulator, discount=[0.5, 1.5])
    assert simulator.step.calls == 0


def test_the_notes_of_the_runs_are_shown():
    found = dm.sweep(
        lambda top: shop(reward_range=top and (-6, top)),
        discount=0.9,
        budget=500,
        noise="structured",
        top=[None, 20],
    )
    assert "At top None: There is no certificate" in str(found)
    assert found.to_dict()["notes"] == found.notes


@pytest.mark.parametrize(
    "name, values, fixed",
    [
        ("horizon", [3, 1, 8], {}),
        ("horizon", [2, 5], {"discount": 0.5, "final": {1: 9}}),
        ("horizon", [2, 5], {"constraints": {"fuel": 1}}),
        ("discount", [0.5, 1, 0.9], {"horizon": 4}),
    ],
)
def test_under_a_horizon_it_is_solve_for_each(name, values, fixed):
    found = dm.sweep(MODEL, **{name: values}, **fixed)
    alone = [dm.solve(MODEL, **{name: value}, **fixed).start_value for value in values]
    assert found.to_frame()["start_value"].tolist() == pytest.approx(alone)


def toll(**options):
    """Fast costs fuel and ends the trip more often. A step takes 2 hours."""

    def outcomes(state, fast):
        side, chance = {"fuel": fast, "hours": 2}, 0.25 + 0.25 * fast
        return [(chance, 0, -1, True, side), (1 - chance, 0, -1, False, side)]

    return dm.Model.from_outcomes(outcomes, states=1, actions=2, **options)


@pytest.mark.parametrize("duration", [None, "hours"])
@pytest.mark.parametrize("limits", [None, {"fuel": 0.5}])
def test_discounts_may_include_1(duration, limits):
    model, discounts = toll(duration=duration), [0.5, 1, 0.9]
    found = dm.sweep(model, discount=discounts, constraints=limits)
    alone = [dm.solve(model, discount=d, constraints=limits).start_value for d in discounts]
    assert [result.start_value for result in found.results] == pytest.approx(alone)


@pytest.mark.parametrize("duration", [None, "hours"])
def test_samples_are_shared_by_discounts_unless_steps_take_time(duration):
    model, discounts = toll(duration=duration), [0.5, 1, 0.9]
    found = dm.sweep(model.simulator(), discount=discounts, budget=8000, seed=0)
    alone = [dm.solve(model, discount=discount).start_value for discount in discounts]
    assert [result.start_value for result in found.results] == pytest.approx(alone, rel=0.06)
    assert (found.results[0].certificate is None) == (duration is None)


def test_horizons_share_the_samples_of_the_longest(noise):
    def step(state, action, rng):
        step.calls += 1
        return state + 1, state * action

    step.calls = 0
    simulator = dm.Simulator(step, start=0, actions=2)
    found = dm.sweep(simulator, horizon=[2, 6, 4], budget=2000, seed=0, noise=noise)
    assert [result.start_value for result in found.results] == pytest.approx([1, 15, 6])
    assert step.calls <= 2000


def test_limits_and_parameters_under_the_average():
    limited = dm.sweep(MODEL, average=True, constraints={"fuel": [-1, 0.2, 0.6]})
    alone = dm.solve(MODEL, average=True, constraints={"fuel": 0.6})
    assert limited.results[0] is None and limited.results[2].policy == alone.policy
    built = dm.sweep(dm.problems.forest, average=True, fire=[0.1, 0.9])
    alone = dm.solve(dm.problems.forest(fire=0.9).model, average=True)
    assert built.results[1].start_value == pytest.approx(alone.start_value)


def test_a_ready_problem_has_its_own_criterion_unless_one_is_given():
    found = dm.sweep(dm.problems.airline, periods=[3, 5])
    assert [result.horizon for result in found.results] == [3, 5]
    assert dm.sweep(dm.problems.forest, horizon=2, fire=[0.1]).results[0].discount == 1


@pytest.mark.parametrize("name", ["horizon", "average", "final"])
def test_a_parameter_with_the_name_of_a_criterion_goes_to_the_function(name):
    def named(horizon=0, average=0, final=0):
        return dm.problems.forest(wildlife=horizon + average + final)

    expected = [dm.solve(named(size).model, discount=0.9).start_value for size in (1, 9)]
    for build in named, lambda **given: named(**given):
        found = dm.sweep(build, discount=0.9, **{name: [1, 9]})
        assert [result.start_value for result in found.results] == pytest.approx(expected)

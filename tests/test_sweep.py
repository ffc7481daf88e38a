import numpy as np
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
    found = dm.sweep(simulator, discount=[0.1, 0.9], budget=21_000, seed=0)
    assert simulator.step.calls == 21_000 and [r.certificate for r in found.results] == [None, None]
    for discount, result in zip(found.values, found.results, strict=True):
        assert result.start_value == pytest.approx(
            dm.learn(shop(), discount=discount).start_value, 0.01
        )


def test_simulators_that_are_built_share_their_seed():
    found = dm.sweep(
        lambda top: shop(reward_range=(-6, top)), discount=0.9, budget=2000, top=[20, 30]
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

"""A terminal state's worth counts in every verb as one last step that pays it and ends."""

import numpy as np
import pandas as pd
import pytest

import dualmdp as dm
from tests.helpers import sample

WORTHS = {"goal": 30.0, "pit": -20.0}
STATES = [0, 1, 2, "goal", "pit"]
START = {0: 0.5, 2: 0.3, "goal": 0.2}


def outcomes(state, action):
    ahead = "goal" if state == 2 else state + 1
    if action == "walk":
        return [(0.5, ahead, -1.0, False, {"wear": 0.0}), (0.5, state, -1.0, False, {"wear": 0.0})]
    return [(0.875, "goal", -2.0, True, {"wear": 1.0}), (0.125, "pit", 0.0, False, {"wear": 1.0})]


def step(state, action, rng):
    first, second = outcomes(state, action)
    return (first if rng.random() < first[0] else second)[1:]


def spaces(sign=1):
    terminal = {state: sign * worth for state, worth in WORTHS.items()}
    return {"states": STATES, "actions": ["walk", "leap"], "terminal": terminal, "start": START}


def spelled_out():
    def with_last_step(state, action):
        if state in WORTHS:
            return [(1.0, state, WORTHS[state], True, {"wear": 0.0})]
        return [(p, after, r, False, side) for p, after, r, _, side in outcomes(state, action)]

    return dm.Model.from_outcomes(with_last_step, **spaces() | {"terminal": None})


def log():
    rng = np.random.default_rng(0)
    rows = []
    for state in [0, 1, 2] * 4000:
        rows += [(state, a, *step(state, a, rng)[:3]) for a in ("walk", "leap")]
    frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "reward", "done"])
    return dm.read_log(frame.astype({"state": str, "next_state": str}), terminal=WORTHS)


@pytest.mark.parametrize("constraints", [None, {"wear": 0.2}])
def test_a_model_pays_worths(constraints):
    options = {"discount": 0.9, "constraints": constraints}
    model = dm.Model.from_outcomes(outcomes, **spaces())
    result, expected = dm.solve(model, **options), dm.solve(spelled_out(), **options)
    assert result.start_value == pytest.approx(expected.start_value)
    assert result.certificate.regret < 1e-5 and result.value["pit"] == -20
    assert dm.evaluate(result.policy, model, discount=0.9).value == pytest.approx(
        dict(result.value)
    )
    assert result.losses[2, "leap"] == pytest.approx(expected.losses[2, "leap"], abs=1e-5)


def test_worths_are_costs_under_minimize():
    def costs(state, action):
        return [(p, after, -r) for p, after, r, *_ in outcomes(state, action)]

    result = dm.solve(dm.Model.from_outcomes(costs, **spaces(-1), minimize=True), discount=0.9)
    assert -result.value.array == pytest.approx(dm.solve(spelled_out(), discount=0.9).value.array)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": "traced"},
        {"guarantee": "rigorous"},
        {"method": "streaming"},
        {"method": "spd"},
    ],
)
@pytest.mark.parametrize("source", ["step", "model"])
def test_a_simulator_pays_worths(source, options):
    simulator = dm.Simulator(step, **spaces(), reward_range=(-2, 0))
    if source == "model":
        simulator = dm.Model.from_outcomes(outcomes, **spaces()).simulator()
    result = sample(simulator, discount=0.9, budget=60_000, seed=0, **options)
    best = dm.solve(spelled_out(), discount=0.9)
    assert result.value["goal"] == 30 and result.reward_range in (None, (-2, 0))
    # Independent draws err by about 0.1, and spd's values settle slowly. Worths add about 18.
    error = {"rigorous": 0.5, "spd": 7}.get(next(iter(options.values()), None), 0.1)
    assert result.start_value == pytest.approx(best.start_value, abs=error)
    if result.certificate:
        low, high = result.certificate.value_interval
        assert low <= best.start_value <= high < low + 3 and result.certificate.regret < 1


def test_worths_under_discovery_in_a_sweep_in_a_log_and_in_a_stored_learner(tmp_path, noise):
    best = {d: dm.solve(spelled_out(), discount=d).value[0] for d in (0.5, 0.9)}
    discovering = dm.Simulator(step, **spaces() | {"states": None})
    found = dm.sweep(discovering, discount=list(best), budget=20_000, seed=0, noise=noise)
    assert [each.value[0] for each in found.results] == pytest.approx(list(best.values()), abs=0.05)
    assert dm.learn(log(), discount=0.9).value["0"] == pytest.approx(best[0.9], abs=1)
    dm.Learner(**spaces(), discount=0.9, seed=0).save(tmp_path / "learner")
    learner = dm.Learner.load(tmp_path / "learner")
    for request in learner.ask(6000):
        learner.tell(request.id, *step(request.state, request.action, request.rng)[:3])
    assert learner.result().value[0] == pytest.approx(best[0.9], abs=0.2)


def test_a_series_of_worths_names_its_index_under_discovery(noise):
    terminal = pd.Series({"goal": 30.0})
    simulator = dm.Simulator(lambda *_: ("goal", 1.0), start="home", actions=2, terminal=terminal)
    result = dm.learn(simulator, discount=0.5, seed=0, budget=500, noise=noise)
    assert result.start_value == pytest.approx(1 + 0.5 * 30)
    assert not any("No step reached" in note for note in result.notes)

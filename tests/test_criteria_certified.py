"""Where a certificate is hard to get without a discount: it must hold, or say why there is none."""

import json

import pytest

import dualmdp as dm
from tests.helpers import same_result, sample

AVERAGE, TOTAL = {"average": True}, {"discount": 1}


def table(outcomes, **options):
    """A model from {state: [each action's outcomes]}. It starts in the first state."""
    return dm.Model.from_outcomes(
        lambda state, action: outcomes[state][action],
        states=list(outcomes),
        actions=lambda state: len(outcomes[state]),
        start=next(iter(outcomes)),
        **options,
    )


def holds(result, model, objective):
    best = dm.solve(model, **objective).start_value
    true = dm.evaluate(result.policy, model, **objective).start_value
    (low, high), rounding = result.certificate.value_interval, 1e-9 * abs(best)
    covered = low - rounding <= true <= high + rounding
    return covered and best - true <= result.certificate.regret + rounding


def misses(model, objective, runs, **options):
    options |= objective | {"noise": "independent"}
    results = [dm.learn(model.simulator(), **options, seed=seed) for seed in range(runs)]
    certified = [result for result in results if result.certificate]
    assert len(certified) > runs / 2
    return sum(not holds(result, model, objective) for result in certified)


def test_one_long_step_seen_by_chance_does_not_decide_the_average():
    quick, slow = (1 - 1.2e-4, 0, 1, False, {"t": 1e-3}), (1.2e-4, 0, 1, False, {"t": 1e3})
    assert misses(table({0: [[quick, slow]]}, duration="t"), AVERAGE, 60, budget=1000) <= 1


def test_slow_mixing_under_the_average():
    rich = [[(0.997, "rich", 1), (0.003, "poor", 1)], [(0.999, "rich", 0.8), (0.001, "poor", 0.8)]]
    model = table({"rich": rich, "poor": [[(0.998, "poor", 0), (0.002, "rich", 0)]]})
    assert misses(model, AVERAGE, 20, budget=6000) <= 2


def test_a_rare_exit_under_the_total():
    model = table({0: [[(0.996, 0, -1), (0.004, 0, -1, True)]]})
    assert misses(model, TOTAL, 20, budget=1000) <= 2


def test_the_rigorous_bound_allows_for_a_state_whose_exit_was_never_seen():
    outcomes = {
        "fork": [[(1, "queue", 0)], [(0.75, "won", 0), (0.25, "lost", 0)]],
        "queue": [[(1 - 1e-6, "queue", 0), (1e-6, "won", 0)]],
    }
    model = table(outcomes | {"won": [], "lost": []}, terminal={"won": 1, "lost": -1})
    result = dm.learn(model.simulator(), **TOTAL, guarantee="rigorous", budget=5000, seed=0)
    assert result.policy["fork"] == 1 and holds(result, model, TOTAL)


def test_an_only_policy_has_no_regret():
    model = table({0: [[(0.99, 0, 1), (0.01, 1, 1)]], 1: [[(0.99, 1, 0), (0.01, 0, 0)]]})
    assert dm.learn(model.simulator(), **AVERAGE, budget=200, seed=0).certificate.regret == 0


def test_a_value_range_of_the_first_stage_is_widened_to_the_final_worths():
    model = table({0: [[(0.5, 0, 1), (0.5, 0, 0.8)], [(0.5, 0, 1), (0.5, 0, 0.79)]]})
    options = {"horizon": 20, "budget": 64, "seed": 0, "guarantee": "rigorous"}
    narrow = dm.learn(model.simulator(), **options, value_range=(17.99, 18.01))
    whole = dm.learn(model.simulator(), **options, value_range=(0, 18.01))
    assert narrow.certificate == whole.certificate


FREE_WAIT = {"bank": [[(1, "bank", 0)], [(0.5, "bank", 1, True), (0.5, "bank", 0, True)]]}
NEVER_LEFT = {"road": [[(1, "home", -1)], [(1, "road", -3, True)]], "home": [[(1, "home", 0)]]}
DEAD_END = {"road": [[(1, "ditch", -1)], [(1, "road", -3, True)]], "ditch": [[(1, "ditch", -1)]]}
FORK = {"fork": [[(1, "a", 0)], [(1, "b", 0)]], "a": [[(1, "a", 1)]], "b": [[(1, "b", 0)]]}


@pytest.mark.parametrize(
    ("outcomes", "options", "certified", "words"),
    [
        (FREE_WAIT, TOTAL, False, "From state 'bank' a run can go on for ever at no loss"),
        (FREE_WAIT, TOTAL | {"value_range": (0, 1)}, True, "at no loss"),
        (NEVER_LEFT, TOTAL, False, "seen from state 'home'"),
        (DEAD_END, TOTAL, False, "seen from state 'ditch'"),
        (FORK, AVERAGE, True, "2 sets of states that it was never seen to leave"),
    ],
)
def test_a_note_names_what_more_calls_cannot_mend(outcomes, options, certified, words):
    model = table(outcomes)
    result = dm.learn(model.simulator(), **options, tolerance=0.01, budget=2000, seed=0)
    assert result.status == "budget_exhausted" and bool(result.certificate) == certified
    assert words in result.notes[0] and "budget" not in " ".join(result.notes)
    if certified:
        assert holds(result, model, AVERAGE if "average" in options else TOTAL)


def test_a_value_that_contradicts_a_promise_has_no_certificate():
    model = table({0: [[(0.9, 0, -1), (0.1, 0, -1, True)]]})
    result = dm.learn(model.simulator(), **TOTAL, longest_run=3, seed=0)
    assert result.certificate is None and "contradicts longest_run" in result.notes[0]


def test_a_cycle_that_gains_is_refused_and_a_rare_exit_from_it_is_awaited():
    model = table({"well": [[(0.999, "well", 1), (0.001, "well", 1, True)]]})
    result = dm.learn(model.simulator(), **TOTAL, tolerance=1, seed=0)
    assert result.status == "certified" and holds(result, model, TOTAL)
    endless = table({"well": [[(1, "well", 1)], [(1, "well", 0, True)]]})
    with pytest.raises(dm.InputError, match="'well' is on a cycle that gains for ever"):
        dm.learn(endless.simulator(), **TOTAL, budget=500, seed=0)


def timed_step(state, action, rng):
    return rng.integers(2), -1.0, False, {"t": 1.0}


@pytest.mark.parametrize(
    ("spaces", "options", "words"),
    [
        ({"states": 2, "duration": "t"}, AVERAGE | {"rtol": 0.1}, "needs side_cost_ranges"),
        ({}, AVERAGE | {"rtol": 0.1}, "needs the states listed"),
        ({}, TOTAL | {"rtol": 0.1}, "give longest_run"),
        ({"duration": "t"}, {"discount": 0.9, "rtol": 0.1}, "positive shortest time"),
        ({"duration": "t"}, {"discount": 0.9, "guarantee": "rigorous"}, "weighted by its duration"),
        ({"states": 2}, AVERAGE | {"guarantee": "rigorous", "tolerance": 0}, "bounds the gain"),
    ],
)
def test_a_certificate_that_cannot_be_had_is_refused_at_once(spaces, options, words):
    simulator = dm.Simulator(timed_step, actions=2, start=0, reward_range=(-1, 0), **spaces)
    with pytest.raises(dm.InputError, match=words):
        sample(simulator, **options)


@pytest.mark.parametrize("objective", [AVERAGE, TOTAL, {"horizon": 3}], ids=str)
def test_an_interrupted_run_resumes_to_the_same_result(objective, tmp_path):
    ending, left = 0.0 if "average" in objective else 0.3, [10**6]

    def step(state, action, rng):
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return int(rng.random() < 0.3 + 0.4 * action), -1 - state * action, rng.random() < ending

    simulator = dm.Simulator(step, states=2, actions=2, start=0, reward_range=(-2, -1))
    options = objective | {"budget": 2000, "seed": 0}
    whole = sample(simulator, **options)
    options |= {"checkpoint": tmp_path / "c", "same_step": True}
    left[0] = 1200
    assert sample(simulator, **options).status == "interrupted"
    resumed = sample(simulator, **options)
    assert same_result(resumed, whole) and resumed.history == whole.history


def test_outside_cases_by_sampling(cases):
    for name, answer in json.loads((cases / "criteria/answers.json").read_text()).items():
        if name in ("total_unbounded", "total_taxi"):
            continue
        named = {key: answer.get(key) for key in ("duration", "terminal")}
        model, options = dm.read_model(cases / f"criteria/{name}.csv", **named), answer["options"]
        if "final" in answer:
            options["final"] = {int(state): worth for state, worth in answer["final"].items()}
        policy = dm.learn(model.simulator(), **options, seed=0).policy
        best, true = dm.solve(model, **options), dm.evaluate(policy, model, **options)
        assert dict(true.value) == pytest.approx(dict(best.value), rel=0.01), name

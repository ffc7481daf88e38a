"""Checkpoints and stored learners hold what is optimised."""

import pytest

import dualmdp as dm
from tests.helpers import same_result, sample

SHAPE = {"states": 3, "actions": 2, "minimize": True, "reward_range": (0, 2)}
TIMED = {"duration": "hours", "side_cost_ranges": {"hours": (1, 2)}}


def step(state, action, rng):
    return int(rng.integers(3)), action + rng.random(), False, {"hours": 1 + rng.random()}


def learn(path, timing=None, budget=400, **options):
    simulator = dm.Simulator(step, **SHAPE, **timing or {})
    return sample(simulator, budget=budget, seed=0, checkpoint=path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 3, "final": lambda state: state},
        {"average": True, "timing": TIMED},
        {"discount": 0.9, "timing": TIMED},
    ],
)
def test_a_checkpoint_resumes_under_its_own_objective(tmp_path, options):
    first = learn(tmp_path / "run", **options)
    assert same_result(learn(tmp_path / "run", **options), first)
    assert learn(tmp_path / "run", budget=800, **options).calls == 800


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ({"discount": 0.9}, {"average": True}, "average was False, and is now True"),
        ({"horizon": 3}, {"discount": 0.9}, "horizon was 3, and is now None"),
        (
            {"horizon": 3, "final": {2: 5}},
            {"horizon": 3, "final": lambda state: 6 * (state == 2)},
            "final was 5 for state 2, and is now 6",
        ),
        ({"horizon": 3}, {"horizon": 3, "final": {1: 2}}, "final was 0 for state 1, and is now 2"),
        ({"discount": 0.9}, {"discount": 0.9, "timing": TIMED}, "duration was None, and is now"),
        (
            {"discount": 0.9, "timing": TIMED},
            {"discount": 0.9, "timing": TIMED, "side_cost_ranges": {"hours": (1, 3)}},
            "the range of the duration was",
        ),
    ],
)
def test_a_checkpoint_of_another_objective_is_refused(tmp_path, before, after, message):
    learn(tmp_path / "run", **before)
    written = (tmp_path / "run").read_bytes()
    with pytest.raises(dm.InputError, match=f"belongs to another run: {message}"):
        learn(tmp_path / "run", **after)
    assert (tmp_path / "run").read_bytes() == written


def saved(path, **options):
    learner = dm.Learner(**SHAPE, **options, seed=0)
    for request in learner.ask(200):
        after, cost, *_ = step(request.state, request.action, request.rng)
        learner.tell(request.id, after, cost, done=after == 2 and "horizon" not in options)
    learner.save(path)
    return learner


@pytest.mark.parametrize(
    "options", [{"horizon": 2, "final": {1: 4}}, {"discount": 1, "value_range": (0, 20)}]
)
def test_a_learner_comes_back_with_its_objective(tmp_path, options):
    learner, rule = saved(tmp_path / "learner", **options), dict.fromkeys(range(3), 1)
    loaded = dm.Learner.load(tmp_path / "learner")
    assert loaded.result().certificate and same_result(loaded.result(), learner.result())
    assert loaded.result(rule).start_value > learner.result().start_value


def test_a_learner_asks_again_for_a_final_function(tmp_path):
    path = tmp_path / "learner"
    learner = saved(path, horizon=2, final=float)
    with pytest.raises(dm.InputError, match=r"Learner.load\(path, final=...\)"):
        dm.Learner.load(path)
    with pytest.raises(dm.InputError, match="final was 1 for state 1, and is now -1"):
        dm.Learner.load(path, final=lambda state: -state)
    assert same_result(dm.Learner.load(path, final=float).result(), learner.result())


def test_a_simulators_promises_give_way_to_a_verbs(tmp_path):
    simulator = dm.Simulator(
        lambda s, a, rng: (s, 1.0, True), **SHAPE, value_range=(0, 5), longest_run=4
    )
    run = {"discount": 1, "budget": 200, "checkpoint": tmp_path / "run"}
    dm.learn(simulator, **run)
    with pytest.raises(dm.InputError, match="longest_run was 4, and is now 2"):
        dm.learn(simulator, **run, longest_run=2)
    with pytest.raises(dm.InputError, match=r"value_range was \[0.0, 5.0\], and is now \[0.0, 3"):
        dm.learn(simulator, **run, value_range=(0, 3))

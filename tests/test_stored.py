import datetime
import enum
import json
import shutil
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import dualmdp as dm
from tests.helpers import same_result, sample, shop

KEPT = Path(__file__).parent / "stored"


class Gear(enum.Enum):
    LOW = 1


class Cell(NamedTuple):
    row: int
    name: str


LABELS = [
    *(None, True, 7, -(2**70), 2.0, float("inf"), "007", "é\n\ud800", b"\x00", 1j, ()),
    *((1, ("a", None)), frozenset({1, "a"}), Decimal("1.10"), Fraction(1, 3), Fraction(5)),
    *(datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), Gear.LOW, Cell(1, "x")),
]


def test_labels_come_back_as_they_were(tmp_path):
    simulator = dm.Simulator(lambda s, a, rng: (s, LABELS.index(a)), states=LABELS, actions=LABELS)
    result = dm.learn(simulator, discount=0.5, budget=400, checkpoint=tmp_path / "c")
    result.save(tmp_path / "r")
    loaded = dm.load(tmp_path / "r")
    assert [(type(s), s) for s in loaded.states] == [(type(s), s) for s in LABELS]
    assert loaded.policy[Gear.LOW].name == "x"
    assert same_result(
        result, dm.learn(simulator, discount=0.5, budget=400, checkpoint=tmp_path / "c")
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: dm.learn(shop(), discount=0.9, budget=3000),
        lambda: sample(shop(), discount=0.9, budget=3000),
        lambda: dm.learn(shop(), discount=0.9, budget=3000, method="spd"),
        lambda: dm.solve(dm.problems.queue(5).model, discount=0.9),
        lambda: dm.evaluate(
            lambda s: {"cut": 0.5, "wait": 0.5}, dm.problems.forest().model, discount=0.9
        ),
        lambda: dm.Learner(states=2, actions=2, discount=0.5).result(),
    ],
)
def test_a_result_comes_back_whole(make, tmp_path):
    result = make()
    result.save(tmp_path / "r")
    loaded = dm.load(tmp_path / "r")
    assert same_result(loaded, result) and loaded.history == result.history
    assert (str(loaded), loaded.to_dict()) == (str(result), result.to_dict())


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with zipfile.ZipFile(tmp_path / "r", "w") as archive:
        with archive.open("0.npy", "w") as member:
            np.save(member, np.array([Trap()]))
        document = {"format": "dualmdp result", "version": 1, "state": {"array": "0.npy"}}
        archive.writestr("dualmdp.json", json.dumps(document))
    with pytest.raises(dm.InputError, match="damaged"):
        dm.load(tmp_path / "r")
    assert not (tmp_path / "ran").exists()


def test_the_wrong_kind_a_newer_version_and_a_missing_file(tmp_path, monkeypatch):
    with pytest.raises(
        dm.InputError, match=r"is a learner, not a result; open it by Learner\.load"
    ):
        dm.load(KEPT / "learner-1.dmdp")
    with pytest.raises(dm.InputError, match="could not be read"):
        dm.load(tmp_path / "none")
    monkeypatch.setattr("dualmdp.io.archive.VERSION", 0)
    with pytest.raises(dm.InputError, match="newer version"):
        dm.load(KEPT / "result-1.dmdp")


def weather(sky, gear, rng):
    after = ("dry", 0) if rng.random() < 0.7 else ("wet", 1)
    return after, float((sky[0] == "wet") == (gear == "coat"))


WEATHER = {"states": [("dry", 0), ("wet", 1)], "actions": ["coat", "shirt"], "reward_range": (0, 1)}
BEST = {("dry", 0): "shirt", ("wet", 1): "coat"}


def test_the_kept_result_opens():
    result = dm.load(KEPT / "result-1.dmdp")
    assert (result.policy, result.calls, result.seed) == (BEST, 200, 1)
    assert result.value["wet", 1] == 2 and result.certificate.kind == "asymptotic"


@pytest.mark.parametrize("method", ["guided", "streaming", "spd"])
def test_the_kept_checkpoints_resume(method, tmp_path):
    path = shutil.copy(KEPT / f"checkpoint-{method}-1.dmdp", tmp_path)
    simulator = dm.Simulator(weather, **WEATHER)
    result = dm.learn(simulator, discount=0.5, method=method, budget=5000, checkpoint=path)
    assert (result.policy, result.seed, result.calls) == (BEST, 1, 5000) and result.repeats > 0


def test_the_kept_learner_goes_on():
    learner = dm.Learner.load(KEPT / "learner-1.dmdp")
    assert [request.id for request in learner.pending] == [0, 50] and learner.result().calls == 99
    for request in learner.pending + learner.ask(100):
        learner.tell(request.id, *weather(request.state, request.action, request.rng))
    assert (learner.result().policy, learner.result().calls) == (BEST, 201)


def timed_weather(sky, gear, rng):
    return *weather(sky, gear, rng), False, {"hours": 2.0}


HORIZON = {"horizon": 3, "final": {("wet", 1): -1}}
TIMED = WEATHER | {"duration": "hours", "side_cost_ranges": {"hours": (2, 2)}}
STAGED_BEST = {(t, sky): gear for t in range(3) for sky, gear in BEST.items()}


def test_the_kept_results_of_other_criteria_open():
    staged = dm.load(KEPT / "result-horizon-2.dmdp")
    assert (staged.policy, staged.horizon, staged.calls) == (STAGED_BEST, 3, 200)
    assert staged.value.at(3) == {("dry", 0): 0, ("wet", 1): -1}
    timed = dm.load(KEPT / "result-average-2.dmdp")
    assert (timed.policy, timed.average, timed.duration) == (BEST, True, "hours")
    assert timed.start_value == pytest.approx(0.5) and timed.discount is None
    assert list(timed.bias.values()) == pytest.approx([0, 0], abs=1e-9)


def test_the_kept_checkpoints_of_other_criteria_resume(tmp_path):
    def resumed(name, simulator, **criterion):
        path = shutil.copy(KEPT / f"checkpoint-{name}-2.dmdp", tmp_path)
        result = dm.learn(simulator, budget=5000, checkpoint=path, **criterion)
        assert (result.seed, result.calls) == (1, 5000) and result.repeats > 0
        return result.policy

    assert resumed("horizon", dm.Simulator(weather, **WEATHER), **HORIZON) == STAGED_BEST
    assert resumed("average", dm.Simulator(timed_weather, **TIMED), average=True) == BEST


def test_the_kept_learner_under_a_horizon_goes_on():
    learner = dm.Learner.load(KEPT / "learner-horizon-2.dmdp")
    for request in learner.pending + learner.ask(100):
        learner.tell(request.id, *weather(request.state, request.action, request.rng))
    result = learner.result()
    assert (result.policy, result.calls, result.value[3, ("wet", 1)]) == (STAGED_BEST, 200, -1)

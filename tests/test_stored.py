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
from tests.helpers import same_result, shop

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

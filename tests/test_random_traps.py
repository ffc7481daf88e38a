from dataclasses import replace

import pytest

import dualmdp as dm
from benchmarks.random_traps import RandomTrap, verdicts
from benchmarks.trap_criteria import CRITERIA
from benchmarks.trap_tables import RISKY


@pytest.mark.parametrize("criterion", CRITERIA)
def test_certificates_are_finite_and_hold_under_each_criterion(criterion):
    families = {"common loss", "clusters", "rare long duration"} & {*CRITERIA[criterion].families}
    runs = [
        run
        for family in families
        for run in verdicts(family, criterion, "asymptotic", "model", 0, 8192, ("budget", "rtol"))
    ]
    assert sum(bool(run.faults) for run in runs) <= 1
    assert all(run.bound < float("inf") for run in runs)


@pytest.mark.parametrize("criterion", ["average with durations", "horizon", "total of costs"])
def test_a_traps_plain_step_follows_its_model(criterion):
    trap = RandomTrap("clusters", 1, criterion)
    policy, simulator = trap.always(RISKY), trap.tables.simulator("plain")
    sampled = dm.evaluate(
        policy, simulator, horizon=3, budget=6000 * trap.sites, seed=0, noise="structured"
    )
    assert sampled.start_value == pytest.approx(
        dm.evaluate(policy, trap.model, horizon=3).start_value, abs=0.05
    )


def test_the_benchmark_catches_a_certificate_that_claims_too_much(monkeypatch):
    def overconfident(*arguments, **options):
        result = learn(*arguments, **options)
        point = result.start_value, result.start_value
        return replace(result, certificate=replace(result.certificate, value_interval=point))

    learn = dm.learn
    monkeypatch.setattr(dm, "learn", overconfident)
    (run,) = verdicts("clusters", "average", "asymptotic", "model", 0, 8192, ("budget",))
    assert "is outside" in run.faults[0]

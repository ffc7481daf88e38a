"""Runs that trace: alone, beside sampling, and with every other feature."""

import math
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import dualmdp as dm
from dualmdp.cli.app import main
from tests.test_criteria_sampled import CRITERIA, SPACES, model, rule, stepper, timed

SHOP = dm.problems.inventory(8)


class Counted:
    """A step that counts its calls."""

    def __init__(self, step):
        self.step, self.calls = step, 0

    def __call__(self, state, action, rng):
        self.calls += 1
        return self.step(state, action, rng)


def check(result, exact, slack=1e-9, **goal):
    """The certificate holds on the exact model, and the policy's true result is returned."""
    best = dm.solve(exact, tolerance=0, **goal)
    goal.pop("constraints", None)
    true = dm.evaluate(result.policy, exact, tolerance=0, **goal)
    low, high = result.certificate.value_interval
    assert low - slack <= true.start_value <= high + slack
    assert abs(best.start_value - true.start_value) <= result.certificate.regret + slack
    return true


def test_a_step_is_solved_exactly_with_no_range_and_few_calls():
    step = Counted(SHOP.simulator.step)
    simulator = dm.Simulator(step, states=9, actions=lambda stock: range(9 - stock))
    result = dm.learn(simulator, discount=0.95)
    assert (result.status, result.certificate.kind) == ("completed", "exact")
    assert result.certificate.confidence == 1 and result.certificate.regret < 1e-4
    assert result.calls == step.calls <= 1.5 * 29 * 45 + 2000
    assert result.spent.array.sum() == result.calls
    assert result.policy == dm.solve(SHOP.model, discount=0.95).policy
    assert "Traced the step" in str(result)
    for stop in {"tolerance": 1e-6}, {"tolerance": 0}, {"rtol": 0.01}:
        assert dm.learn(simulator, discount=0.95, **stop).status == "certified"


@pytest.mark.parametrize("discovered", [False, True])
@pytest.mark.parametrize("chooser", ["best", "given", "within limits"])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_and_chooser_is_exact(criterion, chooser, discovered):
    objective, _, ending, limit = CRITERIA[criterion]
    spaces = SPACES | ({"states": None} if discovered else {})
    simulator = dm.Simulator(stepper(ending), **spaces, **timed(criterion))
    goal = objective | ({"constraints": {"fuel": limit}} if chooser == "within limits" else {})
    result = (
        dm.evaluate(rule, simulator, **goal) if chooser == "given" else dm.learn(simulator, **goal)
    )
    true = check(result, model(criterion), **goal)
    assert result.certificate.kind == "exact" and result.calls < 500
    assert result.side_costs == pytest.approx(true.side_costs, rel=1e-6)
    assert chooser == "given" or result.certificate.regret < 1e-5


@pytest.mark.parametrize("goal", [{"discount": 0.95}, {"average": True}, {"horizon": 6}])
def test_a_tolerance_opens_few_boxes_and_its_bound_is_certain(goal):
    whole = dm.learn(SHOP.simulator, **goal)
    result = dm.learn(SHOP.simulator, **goal, rtol=0.01)
    check(result, SHOP.model, **goal)
    assert (result.status, result.certificate.confidence) == ("certified", 1)
    assert result.calls < 0.7 * whole.calls and "unexplored" in str(result)


@pytest.mark.parametrize("seed", range(6))
def test_a_bound_allows_for_the_worst_in_unopened_boxes(seed):
    """The rarest outcomes are the best or the worst there can be, and decide the policy."""
    rng = np.random.default_rng(seed)
    chances = 0.6 ** np.arange(12) / (0.6 ** np.arange(12)).sum()
    after, pay = rng.integers(5, size=(5, 3, 12)), rng.uniform(0, 0.2, (5, 3, 12))
    pay[..., 6:] = rng.choice([-5.0, 5.0], (5, 3, 1))

    def step(state, action, rng):
        k = rng.choice(12, p=chances)
        return int(after[state, action, k]), pay[state, action, k]

    def outcomes(state, action):
        return zip(chances, after[state, action].tolist(), pay[state, action], strict=True)

    exact = dm.Model.from_outcomes(outcomes, states=5, actions=3)
    simulator = dm.Simulator(step, states=5, actions=3, reward_range=(-5, 5))
    for tolerance in 30, 8, 2:
        result = dm.learn(simulator, discount=0.9, tolerance=tolerance)
        check(result, exact, discount=0.9)
        assert result.certificate.regret <= tolerance


def mixed_step(wear, plan, rng):
    """The second plan rounds a sum of two draws, which is no box."""
    if plan == 0:
        return min(wear + rng.binomial(2, 0.3), 3), 1.0 - 0.3 * wear
    return int(rng.random() + rng.normal(0, 0.5) > 1), 0.5


def mixed_outcomes(wear, plan):
    if plan == 0:
        return [(stats.binom.pmf(k, 2, 0.3), min(wear + k, 3), 1 - 0.3 * wear) for k in range(3)]
    above = stats.uniform.expect(lambda u: stats.norm.sf(1 - u, scale=0.5))
    return [(above, 1, 0.5), (1 - above, 0, 0.5)]


@cache
def mixed():
    simulator = dm.Simulator(mixed_step, states=4, actions=2, reward_range=(0, 1))
    return simulator, dm.Model.from_outcomes(mixed_outcomes, states=4, actions=2)


@pytest.mark.parametrize("guarantee", ["asymptotic", "rigorous"])
@pytest.mark.parametrize("goal", [{"discount": 0.8}, {"average": True}, {"horizon": 4}])
def test_one_certificate_covers_traced_and_sampled_pairs(goal, guarantee):
    simulator, exact = mixed()
    result = dm.learn(simulator, **goal, budget=20_000, guarantee=guarantee, seed=0)
    check(result, exact, **goal)
    assert result.certificate.kind == guarantee and result.calls == 20_000
    assert result.certificate.regret < 0.1 * result.start_value
    assert max(result.spent[wear, 0] for wear in range(4)) < 100
    assert "Traced 4 of the 8 pairs" in str(result) and "rng.random() + rng.normal" in str(result)


def test_a_tolerance_without_a_range_is_refused_once_a_pair_must_be_sampled():
    step = Counted(mixed_step)
    with pytest.raises(dm.InputError, match=r"needs reward_range.*rng\.normal"):
        dm.learn(dm.Simulator(step, states=4, actions=2), discount=0.8, tolerance=0.1)
    assert step.calls < 100


def test_little_is_wasted_on_a_step_that_cannot_be_traced():
    simulator = dm.problems.car_rental(6).simulator
    result = dm.learn(simulator, discount=0.9, budget=20_000, seed=0)
    assert result.calls == 20_000 and result.spent.array.sum() > 0.99 * 20_000


@pytest.mark.parametrize("budget", [45, 90, 150, 400, 1000])
def test_a_budget_is_never_exceeded(budget):
    step = Counted(SHOP.simulator.step)
    simulator = dm.Simulator(
        step, states=9, actions=lambda s: range(9 - s), reward_range=SHOP.simulator.reward_range
    )
    result = dm.learn(simulator, discount=0.9, budget=budget, seed=0)
    assert step.calls == result.calls <= budget and not result.unknown
    check(result, SHOP.model, discount=0.9)


@pytest.mark.parametrize("fault", ["raises", "unlisted", "out of range"])
def test_a_far_tail_does_not_stop_a_run(fault):
    def step(stock, order, rng):
        asked = rng.poisson(1)
        if asked > 11 and fault == "raises":
            raise IndexError(asked)
        if asked > 11:
            return (99, 0.0) if fault == "unlisted" else (0, -1e3)
        return max(min(stock + order, 2) - asked, 0), min(stock + order, asked) - 0.4 * order

    options = {"discount": 0.9, "tolerance": 1e-4, "guarantee": "rigorous"}
    result = dm.learn(dm.Simulator(step, states=3, actions=2, reward_range=(-1, 3)), **options)
    assert result.status == "certified"
    unranged = dm.learn(dm.Simulator(step, states=3, actions=2), discount=0.9)
    assert unranged.policy == result.policy and unranged.certificate.regret < 1e-5
    assert fault == "out of range" or "unexplored" in str(unranged)
    assert "no certificate" not in str(unranged)


@pytest.fixture
def few_states(monkeypatch):
    monkeypatch.setattr("dualmdp.allocation.traced_reach._ALWAYS_EXPLORED", 20)


@pytest.mark.parametrize("goal", [{"discount": 0.9}, {"average": True}])
@pytest.mark.parametrize("table", [None, 6])
def test_discovery_does_not_follow_a_tail_for_ever(table, goal, few_states):
    """A queue with no cap, which sampling never sees beyond a few jobs."""

    def step(jobs, fast, rng):
        if table and jobs >= table:
            raise IndexError(jobs)
        if rng.random() < 0.001:
            return jobs + 1, jobs
        return max(jobs - (rng.random() < 0.5 + 0.4 * fast), 0), jobs + 0.2 * fast

    simulator = dm.Simulator(step, start=0, actions=2, minimize=True)
    result = dm.learn(simulator, **goal, seed=0)
    assert result.status == "completed" and result.policy[0] == 0 and result.policy[2] == 1
    assert "far tail" in str(result) and "horizon" not in str(result)
    # Under the average, a state beyond the edge could hold the run for ever.
    assert (result.certificate is None) == ("There is no certificate" in str(result))
    assert (result.certificate is None) == ("average" in goal)
    again = dm.evaluate({jobs: result.policy[jobs] for jobs in range(3)}, simulator, **goal)
    assert again.start_value == pytest.approx(result.start_value, rel=1e-4)
    assert "taking the first action there" in str(again)
    with pytest.raises(dm.InputError, match="no action for state 1"):
        dm.evaluate({0: 0}, simulator, **goal)


@pytest.mark.parametrize("length", [60, 400])
@pytest.mark.parametrize("goal", [{"discount": 0.9999}, {"average": True}, {"discount": 1}])
def test_rare_moves_that_are_sure_to_happen_are_no_far_tail(goal, length, few_states):
    def step(wear, action, rng):
        if wear == length:
            return wear, 1.0, goal == {"discount": 1}
        return wear + (rng.random() < 0.005), 0.0

    true = dm.learn(dm.Simulator(step, states=length + 1, start=0, actions=1), **goal).start_value
    result = dm.learn(dm.Simulator(step, start=0, actions=1), **goal)
    assert length == 400 or (len(result.policy), result.certificate.kind) == (61, "exact")
    if result.certificate:
        low, high = result.certificate.value_interval
        assert low <= true <= high


def test_many_states_a_few_rare_moves_away_are_all_found(few_states, monkeypatch):
    monkeypatch.setattr("dualmdp.allocation.traced_reach.NEGLIGIBLE", 1e-3)

    def step(parts, action, rng):
        worn = rng.choice(4, p=[0.005, 0.005, 0.005, 0.985])
        return tuple(min(x + (i == worn), 7) for i, x in enumerate(parts)), sum(parts)

    result = dm.learn(dm.Simulator(step, start=(0, 0, 0), actions=1), discount=0.999)
    assert len(result.policy) == 8**3 and result.certificate.kind == "exact"


def test_one_of_many_equally_likely_moves_is_not_rare(few_states, monkeypatch):
    monkeypatch.setattr("dualmdp.allocation.traced_reach.NEGLIGIBLE", 1e-3)

    def step(state, action, rng):
        day = state[0]
        return (day + 1, rng.integers(101)), float(day == 4), day == 4

    result = dm.learn(dm.Simulator(step, start=(0, 0), actions=1), discount=1)
    assert result.start_value == pytest.approx(1) and result.certificate.kind == "exact"


def test_discovery_is_complete():
    def step(state, action, rng):
        return (state + 1) % 30 if rng.random() < 1e-9 else 0, float(state == action)

    result = dm.learn(dm.Simulator(step, start=0, actions=2), discount=0.9, tolerance=0)
    assert sorted(result.policy) == list(range(30)) and result.status == "certified"


def test_a_broken_promise_matters_only_if_the_result_rests_on_it():
    def traced(state, action, rng):
        return 0, 1.0, rng.random() < 0.5

    def sampled(state, action, rng):
        return 0, math.sin(rng.random()) if action else 1.0, rng.random() < 0.5

    promises = {"states": 1, "actions": 2, "can_end": False, "reward_range": (0, 1)}
    result = dm.learn(dm.Simulator(traced, **promises), discount=0.5, tolerance=0.1)
    assert result.start_value == pytest.approx(4 / 3) and "can_end=False" in str(result)
    with pytest.raises(dm.InputError, match="leave out can_end=False"):
        dm.learn(dm.Simulator(sampled, **promises), discount=0.5)


def same(first, second):
    assert (first.calls, first.certificate, first.notes) == (
        second.calls,
        second.certificate,
        second.notes,
    )
    np.testing.assert_array_equal(first.value.array, second.value.array)


@pytest.mark.parametrize("case", ["whole", "tolerance", "mixed"])
def test_workers_and_checkpoints_change_nothing(case, tmp_path, monkeypatch):
    simulator = mixed()[0] if case == "mixed" else SHOP.simulator
    options = {"discount": 0.9, "seed": 0} | {"mixed": {"budget": 3000}, "whole": {}}.get(
        case, {"tolerance": 0.1}
    )
    alone = dm.learn(simulator, **options)
    with ThreadPoolExecutor(2) as pool:
        same(alone, dm.learn(simulator, **options, executor=pool))
    from dualmdp.driver.checkpoint import Checkpoint

    blocks = iter(range(1000))

    def stop_after_some_blocks(checkpoint, run):
        if next(blocks) in (3, 5):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_if_due", stop_after_some_blocks)
    runs = [dm.learn(simulator, **options, checkpoint=tmp_path / "run") for _ in range(4)]
    assert runs[0].status == "interrupted"
    same(alone, runs[2])
    same(alone, runs[3])


class Interrupting(Counted):
    stop_at = None

    def __call__(self, state, action, rng):
        if self.calls == self.stop_at:
            self.calls += 1
            raise KeyboardInterrupt
        return super().__call__(state, action, rng)


@pytest.mark.parametrize("stop_at", [150, 400, 777])
def test_ctrl_c_within_a_pair_does_not_send_it_to_sampling(stop_at, tmp_path):
    step = Interrupting(SHOP.simulator.step)
    simulator = dm.Simulator(step, states=9, actions=lambda stock: range(9 - stock))
    options = {"discount": 0.9, "seed": 0, "checkpoint": tmp_path / "run", "same_step": True}
    step.stop_at = stop_at
    assert dm.learn(simulator, **options).status == "interrupted"
    resumed, alone = dm.learn(simulator, **options), dm.learn(simulator, discount=0.9, seed=0)
    assert (resumed.certificate, resumed.notes) == (alone.certificate, alone.notes)


def test_a_rare_failure_with_many_boxes_is_sampled():
    def step(state, risky, rng):
        if risky and rng.random() < 0.004:
            return 0, -2.0 * sum(rng.integers(100) for _ in range(5))
        return 0, 1.0 * risky

    result = dm.learn(dm.Simulator(step, states=1, actions=2), discount=0.9, budget=10_000, seed=0)
    assert result.policy[0] == 0


def test_discovery_is_exact_within_a_budget_that_just_holds_the_boxes():
    simulator = dm.Simulator(SHOP.simulator.step, start=0, actions=lambda stock: range(9 - stock))
    budget = int(1.3 * dm.learn(simulator, discount=0.9).calls)
    result = dm.learn(simulator, discount=0.9, budget=budget)
    assert result.certificate.kind == "exact" and result.certificate.regret < 1e-4


def test_a_checkpoint_keeps_its_noise_and_notices_changed_data(tmp_path):
    options = {"discount": 0.9, "budget": 4000, "checkpoint": tmp_path / "sampled"}
    first = dm.learn(SHOP.simulator, **options, noise="structured")
    assert dm.learn(SHOP.simulator, **options).certificate == first.certificate
    with pytest.raises(dm.InputError, match="noise was 'structured'"):
        dm.learn(SHOP.simulator, **options, noise="traced")
    price = tmp_path / "price"
    simulator = dm.Simulator(
        lambda s, a, rng: (0, a * float(price.read_text())), states=1, actions=2
    )
    price.write_text("1")
    dm.learn(simulator, discount=0.9, checkpoint=tmp_path / "traced")
    price.write_text("-1")
    with pytest.raises(dm.InputError, match="the step has changed"):
        dm.learn(simulator, discount=0.9, checkpoint=tmp_path / "traced")


@pytest.mark.parametrize("swept", [{"discount": [0.5, 0.95]}, {"horizon": [1, 4]}])
def test_a_sweep_traces_once_and_solves_exactly(swept):
    step = Counted(SHOP.simulator.step)
    found = dm.sweep(dm.Simulator(step, states=9, actions=lambda s: range(9 - s)), **swept)
    for result, exact in zip(found.results, dm.sweep(SHOP.model, **swept).results, strict=True):
        assert result.start_value == pytest.approx(exact.start_value, rel=1e-6)
        assert result.certificate.kind == "exact" and result.calls == step.calls


def test_a_sweep_over_a_limit_traces_once():
    step, swept = Counted(stepper(0.0)), {"constraints": {"fuel": [-1.0, 5.0, 50.0]}}
    simulator = dm.Simulator(step, **SPACES)
    impossible, *results = dm.sweep(simulator, discount=0.9, **swept).results
    assert impossible.calls == step.calls and impossible.status == "insufficient_data"
    assert "the least that can be reached" in str(impossible) and "samples" not in str(impossible)
    for result, limit in zip(results, [5.0, 50.0], strict=True):
        alone = dm.learn(simulator, discount=0.9, constraints={"fuel": limit})
        assert (result.start_value, result.certificate) == (alone.start_value, alone.certificate)


@pytest.mark.parametrize(
    "options", [{"noise": "structured"}, {"noise": "independent"}, {"method": "uniform"}]
)
def test_some_options_never_trace(options):
    result = dm.learn(SHOP.simulator, discount=0.9, budget=5000, seed=0, **options)
    assert result.calls == 5000 and result.certificate.kind == "asymptotic"


@pytest.mark.parametrize(
    "problem",
    [
        SHOP,
        dm.problems.shortest_path(),
        dm.problems.airline(5),
        dm.problems.servers(2, arrival=1, all_on_from=3, places=5),
    ],
)
def test_the_model_of_a_step(problem, tmp_path):
    traced = problem.simulator.model()
    for ours, theirs in zip(traced.to_pairs(), problem.model.to_pairs(), strict=True):
        assert abs(ours - theirs).max() < 1e-6
    traced.to_csv(tmp_path / "model.csv")
    read = dm.read_model(tmp_path / "model.csv", duration=traced.duration)
    assert len(read.states) == len(traced.states)
    assert not traced.to_frame().drop(columns="probability").duplicated().any()
    values = [dm.solve(x, **problem.criterion).start_value for x in (traced, problem.model)]
    assert values[0] == pytest.approx(values[1], rel=1e-6)


MACHINE = """import dualmdp as dm
def step(state, action, rng):
    if rng.random() < 0.1:
        return state, 2.0, True, {"fuel": 1.0}
    wear = min(state[0] + rng.binomial(2, 0.4), 3) if action == "go" else state[0]
    cost = 1.0 + wear * (action == "wait") + rng.normal()
    return (wear, "used"), cost, False, {"fuel": 0.5 * (action == "go")}
machine = dm.Simulator(
    step, start=(0, "new"), actions=["go", "wait"], terminal={(3, "used"): 7.0}, minimize=True
)
"""


def test_the_command_writes_a_table_with_the_same_optimum(tmp_path, monkeypatch):
    source, table = tmp_path / "traced_machine.py", tmp_path / "table.csv"
    source.write_text(MACHINE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["dualmdp", "model", f"{source}:machine", "--out", str(table)])
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code
    learned = dm.learn(runpy.run_path(str(source))["machine"], discount=0.9)
    solved = dm.solve(dm.read_model(table), discount=0.9, start=(0, "new"))
    assert solved.policy == learned.policy and set(solved.policy.values()) == {"go", "wait"}
    assert solved.start_value == pytest.approx(learned.start_value)
    assert solved.side_costs == pytest.approx(learned.side_costs)


def test_a_model_is_refused_with_the_cause():
    with pytest.raises(dm.InputError, match=r"no exact model.*rng\.normal"):
        mixed()[0].model()
    with pytest.raises(dm.InputError, match="compiled or batched"):
        dm.Simulator.batched(lambda s, a, rng: (s, 1.0 * a), states=2, actions=2).model()
    endless = dm.Simulator(lambda s, a, rng: (s + (rng.random() < 1e-3), 0), start=0, actions=1)
    with pytest.raises(dm.InputError, match="very seldom reached"):
        endless.model()


def test_a_random_duration_is_discounted_by_its_whole_law():
    def step(state, action, rng):
        return 0, 1.0, False, {"hours": rng.exponential(2.0)}

    simulator = dm.Simulator(step, states=1, actions=1, duration="hours")
    result = dm.learn(simulator, discount=0.8)
    assert result.start_value == pytest.approx(1 / (1 - 1 / (1 - 2 * math.log(0.8))))
    assert dm.solve(simulator.model(), average=True).start_value == pytest.approx(0.5)
    with pytest.raises(dm.InputError, match="only the mean"):
        dm.solve(simulator.model(), discount=0.8)


def stocked(stock, order, rng):
    sold = min(stock + order, rng.poisson(1.0))
    return min(stock + order - sold, 2), sold - 0.4 * order


def test_the_kept_checkpoint_resumes_with_its_unopened_boxes(tmp_path):
    """It was made with tolerance=0.5 and seed=1."""
    path = shutil.copy(Path(__file__).parent / "stored" / "checkpoint-traced-2.dmdp", tmp_path)
    simulator = dm.Simulator(stocked, states=3, actions=2, reward_range=(-1, 3))
    kept = dm.learn(simulator, discount=0.9, tolerance=0.5, checkpoint=path)
    assert kept.seed == 1 and kept.repeats > 0 and "unexplored" in str(kept)
    resumed = dm.learn(simulator, discount=0.9, checkpoint=path)
    assert resumed.calls > kept.calls and "unexplored" not in str(resumed)
    assert resumed.start_value == pytest.approx(dm.learn(simulator, discount=0.9).start_value)

"""Calls to certify. ``python -m benchmarks.certify [one-percent] [identify] [criteria] [stages]``.

``identify`` reads the instances of Al Marjani and Proutiere from the folder in DUALMDP_CASES.
"""

import csv
import os
import sys
from collections import defaultdict
from itertools import product

import numpy as np

import dualmdp as dm
from benchmarks.calls import TOO_EASY, yardstick
from benchmarks.ordinary import HELD_OUT, ORDINARY
from benchmarks.shared import in_parallel, print_table
from benchmarks.yardstick import geometric_mean

# Uniform sampling would take hours on "claims".
NAMES = [name for name in ORDINARY if name != "claims"]
KLB_TS = {"easy": (0.5, 8_901), "hard": (0.7, 1_242_801)}


def calls_per_pair(name, uniform):
    """To certify 1% normalised regret. Independent draws come from the model, which is faster."""
    truth = yardstick(name)
    simulator, options = truth.problem.simulator, {}
    if uniform:
        options = {
            "method": "uniform",
            "noise": "independent",
            "reward_range": simulator.reward_range,
        }
        can_end, simulator = simulator.can_end, truth.problem.model.simulator()
        simulator.can_end = can_end
    options |= {"tolerance": 0.01 * truth.unit, "budget": 10**11}
    seeds = range(1 if truth.pairs > 2000 else 2 if uniform else 4)
    return np.mean([truth.learn(simulator, seed=s, **options).calls for s in seeds]) / truth.pairs


def one_percent():
    found = np.reshape(
        in_parallel(calls_per_pair, [(n, u) for n in NAMES for u in (0, 1)]), (-1, 2)
    )
    ratios = dict(zip(NAMES, found[:, 1] / found[:, 0], strict=True))
    easy = [name for name in NAMES if yardstick(name).plug_in(256, 12) < TOO_EASY]
    rows = [
        [name + "*" * (name in HELD_OUT), f"{ours:,.0f}", f"{uniform:,.0f}", f"{ratios[name]:.0f}"]
        for name, (ours, uniform) in zip(NAMES, found, strict=True)
    ]
    groups = {"all": NAMES, "held out (*)": HELD_OUT}
    groups[f"without the easy {' and '.join(easy)}"] = set(NAMES) - set(easy)
    for title, names in groups.items():
        rows.append(
            [f"geometric mean, {title}", "", "", f"{geometric_mean(map(ratios.get, names)):.0f}"]
        )
    print_table(["calls per pair", "default", "uniform, independent", "ratio"], rows)


def identification(name, seeds=30):
    table, (discount, theirs) = defaultdict(lambda: defaultdict(list)), KLB_TS[name]
    with open(f"{os.environ['DUALMDP_CASES']}/identification/{name}.csv") as file:
        for state, action, after, chance, reward in list(csv.reader(file))[1:]:
            table[state][action].append((float(chance), after, float(reward)))
    model = dm.Model.from_outcomes(lambda s, a: table[s][a], states=list(table), actions=table.get)
    best, row = dm.solve(model, discount=discount).policy, [name, f"{theirs:,}"]
    # The model's own simulator knows that no run ends. A user's step does not say so by default.
    plain = model.simulator()
    plain.can_end = True
    for simulator in (model.simulator(), plain):
        options = {"tolerance": 0, "confidence": 0.9, "guarantee": "rigorous"}
        runs = [dm.learn(simulator, discount=discount, seed=s, **options) for s in range(seeds)]
        right = sum(result.status == "certified" and result.policy == best for result in runs)
        calls = np.mean([result.calls for result in runs])
        row.append(f"{calls:,.0f} ({theirs / calls:.1f} times fewer, {right} of {seeds} right)")
    return row


def identify():
    rows = in_parallel(identification, [(name,) for name in KLB_TS])
    print_table(["mean calls", "KLB-TS", "rigorous", "rigorous, allowing for an unseen end"], rows)


def lost_sales_with_any_order(capacity=20, most_asked=25):
    """Lead time 2 and penalty 9, with a cap on stock plus open orders but none on one order."""

    def step(state, order, rng):
        stock, due = state
        asked = min(rng.poisson(5), most_asked)
        return (max(stock - asked, 0) + due, order), max(stock - asked, 9.0 * (asked - stock))

    return dm.Simulator(
        step,
        states=[x for x in product(range(capacity + 1), repeat=2) if sum(x) <= capacity],
        actions=lambda state: range(capacity - sum(state) + 1),
        minimize=True,
        reward_range=(0, 9 * most_asked),
        can_end=False,
    )


def _ready(build, *arguments, **parameters):
    return lambda: build(*arguments, **parameters).simulator


AVERAGE, TOTAL, NEAR_ONE = {"average": True}, {"discount": 1}, {"discount": 0.999}
UNDISCOUNTED = {
    "lost sales": (_ready(dm.problems.lost_sales), AVERAGE),
    "lost sales, any order": (lost_sales_with_any_order, AVERAGE),
    "inventory": (_ready(dm.problems.inventory), AVERAGE),
    "taxi": (_ready(dm.problems.taxi), AVERAGE),
    "queue": (_ready(dm.problems.queue, 20), AVERAGE),
    "3 servers": (_ready(dm.problems.servers, 3, arrival=2, all_on_from=6, places=15), AVERAGE),
    "shortest path": (_ready(dm.problems.shortest_path), TOTAL),
}


def calls_for_rtol(simulator, criterion, seeds=3):
    """The mean calls to certify rtol=0.01, and whether every run did."""
    runs = [dm.learn(simulator, **criterion, rtol=0.01, seed=seed) for seed in range(seeds)]
    return np.mean([run.calls for run in runs]), all(run.status == "certified" for run in runs)


def _cell(calls, certified):
    return f"{calls:,.0f}" if certified else f"over {calls:,.0f}"


def beside_a_discount(name):
    build, criterion = UNDISCOUNTED[name]
    simulator = build()
    pairs = simulator.state_rules.space().pairs
    found = [calls_for_rtol(simulator, each) for each in (criterion, NEAR_ONE)]
    cells = [_cell(calls / pairs, certified) for calls, certified in found]
    return [name, "average" if criterion is AVERAGE else "total", f"{pairs:,}", *cells]


def criteria():
    rows = in_parallel(beside_a_discount, [(name,) for name in UNDISCOUNTED])
    print_table(["calls per pair", "criterion", "pairs", "under it", "at discount 0.999"], rows)


def with_time_in_the_state(problem):
    """A problem with a horizon as one of the total, whose states are ``(t, state)``."""
    inner, stages = problem.simulator, problem.criterion["horizon"]
    space = inner.state_rules.space()

    def step(state, action, rng):
        after, reward = inner.step(state[1], action, rng)
        return (state[0] + 1, after), reward

    return dm.Simulator(
        step,
        states=list(product(range(stages + 1), space.states)),
        actions=lambda x: list(map(space.action_of, space.pairs_of(space.state_index[x[1]]))),
        start=(0, inner.start),
        terminal={(stages, state): worth for state, worth in problem.criterion["final"].items()},
        reward_range=inner.reward_range,
    )


def shared_or_not(periods):
    """The same customers in all, over more periods."""
    problem = dm.problems.airline(10, periods=periods, arrivals=40 / periods, overbooking=2)
    shared = calls_for_rtol(problem.simulator, problem.criterion)
    apart = calls_for_rtol(
        with_time_in_the_state(problem), TOTAL | {"longest_run": periods}, seeds=1
    )
    return [periods, _cell(*shared), _cell(*apart), f"{apart[0] / shared[0]:.1f}"]


def stages():
    rows = in_parallel(shared_or_not, [(5,), (10,), (20,)])
    print_table(["calls on the airline, by periods", "horizon", "time in the state", "ratio"], rows)


if __name__ == "__main__":
    parts = {"one-percent": one_percent, "identify": identify}
    parts |= {"criteria": criteria, "stages": stages}
    for part in sys.argv[1:] or parts:
        parts[part]()

"""Calls to certify. ``python -m benchmarks.certify [one-percent] [identify] [criteria] [stages]``.

``--problem`` and ``--seeds`` narrow the first part. The others measure sampling alone.
``identify`` reads the instances of Al Marjani and Proutiere from the folder in DUALMDP_CASES.
"""

import argparse
import csv
import os
import time
from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np

import dualmdp as dm
from benchmarks.calls import MODES, yardstick
from benchmarks.ordinary import ORDINARY, marked, mean_rows
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.uniform import UniformRun

STRUCTURED = MODES["structured"]
KLB_TS = {"easy": (0.5, 8_901), "hard": (0.7, 1_242_801)}


def _mean_cost(run, seeds):
    """The mean calls, audits included, and the mean seconds of runs that must all certify."""
    calls, began = 0, time.perf_counter()
    for seed in range(seeds):
        result = run(seed=seed)
        if result.status != "certified":
            raise RuntimeError(f"a run ended as {result.status} after {result.calls:,} calls")
        calls += result.calls
    return calls / seeds, (time.perf_counter() - began) / seeds


def uniform_run(truth, **options):
    """With a million outcomes, as on the car rental, single calls to the model are quicker."""
    problem = truth.problem
    if truth.mdp.transitions.nnz < 10**6:
        return UniformRun(problem, **options).finish()
    options |= {"method": "uniform", "noise": "independent"}
    rewards = problem.simulator.reward_range
    return truth.learn(problem.model.simulator(), reward_range=rewards, **options)


def costs_of(name, seeds):
    """To certify 1% normalised regret: each mode's calls per pair, the savings and the seconds."""
    truth = yardstick(name)
    seeds = 1 if truth.pairs > 2000 else seeds
    options = {"tolerance": 0.01 * truth.unit, "budget": 10**12}
    costs = []
    for mode in MODES.values():
        # A short run first, so that loading the kernels is not timed.
        truth.learn(tolerance=0.01 * truth.unit, budget=32 * truth.pairs, seed=0, **mode)
        costs.append(_mean_cost(partial(truth.learn, **options, **mode), seeds))
    costs.append(_mean_cost(partial(uniform_run, truth, **options), seeds))
    calls, seconds = np.transpose(costs)
    return *calls / truth.pairs, *calls[2] / calls[:2], *seconds[:2]


def one_percent(names, seeds):
    found = dict(zip(names, in_parallel(costs_of, [(n, seeds) for n in names]), strict=True))
    rows = [[marked(name), *map(rounded, row)] for name, row in found.items()]
    columns = [f"{measure}, {mode}" for measure in ("saving", "seconds") for mode in MODES]
    header = ["calls per pair to certify 1%", *MODES, "uniform, independent", *columns]
    print_table(header, rows + mean_rows(found))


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
        options = {"tolerance": 0, "confidence": 0.9, "guarantee": "rigorous", **STRUCTURED}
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
    runs = [
        dm.learn(simulator, **criterion, **STRUCTURED, rtol=0.01, seed=seed)
        for seed in range(seeds)
    ]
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--problem", nargs="+", choices=ORDINARY, default=list(ORDINARY))
    parser.add_argument("--seeds", type=int, default=2)
    chosen = parser.parse_args()
    parts = {
        "one-percent": partial(one_percent, chosen.problem, chosen.seeds),
        "identify": identify,
    }
    parts |= {"criteria": criteria, "stages": stages}
    for part in chosen.parts or parts:
        parts[part]()

"""Calls to certify. ``python -m benchmarks.certify [one-percent] [identify]``.

``identify`` reads the instances of Al Marjani and Proutiere from the folder in DUALMDP_CASES.
"""

import csv
import os
import sys
from collections import defaultdict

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


if __name__ == "__main__":
    parts = {"one-percent": one_percent, "identify": identify}
    for part in sys.argv[1:] or parts:
        parts[part]()

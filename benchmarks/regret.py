"""Calls to a normalised regret of 1e-3. ``python -m benchmarks.regret [--problem NAME ...]``.

A run on every problem also draws docs/figures/ordinary.png.
"""

import argparse

import dualmdp as dm
from benchmarks.calls import MODES, draw_curves, regrets, yardstick
from benchmarks.ordinary import ORDINARY, marked, mean_rows
from benchmarks.q_learning import tuned_regret
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.yardstick import calls_to_stay_below

TARGET = 1e-3
PLUG_IN = "uniform plug-in"
SHOWN = "taxi", "inventory", "queue", "frozen lake", "car rental", "reservoir", "pricing", "battery"

# A curve ends once this many budgets in a row meet the target, but not before the default budget.
IN_A_ROW, DEFAULT_BUDGET = 3, 256


def simulator_for(name, mode):
    """Sampling takes millions of calls on the claims, so there the same step is compiled."""
    plain = yardstick(name).problem.simulator
    if (name, mode) != ("claims", "structured"):
        return plain
    return dm.Simulator.compiled(plain.step, states=20, actions=5, reward_range=plain.reward_range)


def curve(name, mode, seeds, simulator=None):
    """The mean calls per pair that were made, and the mean regret, at budgets of 1, 2, 4, ..."""
    truth, points, per_pair = yardstick(name), [], 1
    options = {"simulator": simulator or simulator_for(name, mode), **MODES.get(mode, {})}
    while per_pair <= DEFAULT_BUDGET or max(regret for _, regret in points[-IN_A_ROW:]) > TARGET:
        if mode == PLUG_IN:
            points.append((per_pair, truth.plug_in(per_pair, seeds)))
        else:
            calls, regret, finished = truth.mean_of_runs(per_pair, seeds, **options)
            points.append((calls, regret))
            if finished and regret <= TARGET:
                break
        per_pair *= 2
    return points


def rivals(name, seeds):
    truth = yardstick(name)
    budgets = (16, 64, 256, 1024, 4096)[: 3 if truth.pairs > 2000 else 5]
    return {
        "Q-learning, tuned": [(n, tuned_regret(truth, n, seeds)) for n in budgets],
        "spd": [(n, regrets(name, n, {"method": "spd"}, 4, True).mean()) for n in budgets],
    }


def curves_of(name, seeds, with_rivals):
    seeds = max(seeds // 4, 1) if yardstick(name).pairs > 2000 else seeds
    lines = {mode: curve(name, mode, seeds) for mode in MODES}
    lines[PLUG_IN] = curve(name, PLUG_IN, 4 * seeds)
    return lines | (rivals(name, seeds) if with_rivals else {})


def main(names, seeds):
    drawing = set(SHOWN) <= set(names)
    jobs = [(name, seeds, drawing and name in SHOWN) for name in names]
    curves = dict(zip(names, in_parallel(curves_of, jobs), strict=True))
    found = {}
    for name, lines in curves.items():
        calls = [calls_to_stay_below(TARGET, lines[mode]) for mode in (*MODES, PLUG_IN)]
        found[name] = *calls, calls[2] / calls[0], calls[2] / calls[1]
    rows = [[marked(name), *map(rounded, row)] for name, row in found.items()]
    savings = [f"saving, {mode}" for mode in MODES]
    print_table(["calls per pair to 1e-3", *MODES, PLUG_IN, *savings], rows + mean_rows(found))
    if drawing:
        draw_curves("ordinary", {name: curves[name] for name in SHOWN}, (2, 4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=ORDINARY, default=list(ORDINARY))
    parser.add_argument("--seeds", type=int, default=8)
    chosen = parser.parse_args()
    main(chosen.problem, chosen.seeds)

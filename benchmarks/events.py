"""Event simulations. ``python -m benchmarks.events [saving] [certify] [draws]``.

Nothing was tuned on the problems marked *. ``--alone`` keeps to one process.
"""

import argparse
import time
from functools import cache
from itertools import product, starmap

import numpy as np
from scipy import stats

from benchmarks.event_problems import EVENTS, HELD_OUT
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.yardstick import Yardstick, calls_to_stay_below

MODES = {"no certificate": {"guarantee": None}, "with a certificate": {}}
PLUG_IN_SEEDS = 200
SLOW = "call centre", "depot"
"""These steps get half the seeds, and are certified only if ``--problem`` names them."""


@cache
def yardstick(name):
    return Yardstick(EVENTS[name]())


def marked(name):
    return name + "*" * (name in HELD_OUT)


def groups_of(names):
    held_out = [name for name in names if name in HELD_OUT]
    return {"all": names} | ({"held out (*)": held_out} if held_out else {})


@cache
def plug_in(name, per_pair):
    """Its costs have the step's mean and variance for each next state, so it is told no more."""
    return yardstick(name).plug_in(per_pair, PLUG_IN_SEEDS)


def saving(regrets, per_pair):
    """How many times the calls the plug-in needs to match these mean regrets, by problem.

    Several problems are pooled, each in units of the plug-in's regret at `per_pair` calls.
    """

    def pooled(regret_of):
        return np.mean([regret_of(name) / plug_in(name, per_pair) for name in regrets])

    target, curve, calls = pooled(regrets.get), [], per_pair
    if target <= 0:
        return np.inf
    while calls > 1 and pooled(lambda name, calls=calls: plug_in(name, calls)) <= target:
        calls //= 2
    while len(curve) < 2 or max(regret for _, regret in curve[-2:]) > target:
        curve.append((calls, pooled(lambda name, calls=calls: plug_in(name, calls))))
        calls *= 2
    return calls_to_stay_below(target, curve) / per_pair


def regret_of_run(name, mode, per_pair, seed):
    truth = yardstick(name)
    result = truth.learn(budget=per_pair * truth.pairs, seed=seed, **MODES[mode])
    return truth.normalised(result.policy.matrix)


def savings(chosen, run):
    """A saving is infinite if no seed had any regret. The geometric mean leaves those out."""
    names, per_pair, runs = chosen.problem or list(EVENTS), chosen.calls, {}
    for name, mode in product(names, chosen.mode):
        seeds = range(chosen.seeds // 2 if name in SLOW else chosen.seeds)
        runs |= {(name, mode, per_pair, seed): None for seed in seeds}
    regrets = {key: [] for key in product(names, chosen.mode)}
    for job, regret in zip(runs, run(regret_of_run, runs), strict=True):
        regrets[job[:2]].append(regret)
    each = {key: saving({key[0]: np.mean(found)}, per_pair) for key, found in regrets.items()}
    rows = [
        [marked(name), yardstick(name).pairs, f"{plug_in(name, per_pair):.1e}"] for name in names
    ]
    for (row, name), mode in product(zip(rows, names, strict=True), chosen.mode):
        found = regrets[name, mode]
        row += [f"{np.mean(found):.1e} ± {stats.sem(found):.0e}", rounded(each[name, mode])]
    for title, group in groups_of(names).items():
        mean, pooled = [f"geometric mean, {title}", "", ""], [f"pooled, {title}", "", ""]
        for mode in chosen.mode:
            finite = [each[name, mode] for name in group if each[name, mode] < np.inf]
            mean += [f"of {len(finite)}", rounded(stats.gmean(finite)) if finite else "inf"]
            pooled += ["", rounded(saving({n: np.mean(regrets[n, mode]) for n in group}, per_pair))]
        rows += [mean, pooled]
    columns = [f"{measure}, {mode}" for mode in chosen.mode for measure in ("regret", "saving")]
    print_table([f"at {per_pair} calls per pair", "pairs", "plug-in's regret", *columns], rows)


def calls_to_certify(name):
    """Calls per pair to certify a normalised regret of 1%, and the true normalised regret."""
    truth = yardstick(name)
    result = truth.learn(tolerance=0.01 * truth.unit, budget=10**12, seed=0)
    return result.calls / truth.pairs, truth.normalised(result.policy.matrix)


def certify(chosen, run):
    names = chosen.problem or [name for name in EVENTS if name not in SLOW]
    found = dict(zip(names, run(calls_to_certify, [(name,) for name in names]), strict=True))
    rows = [[marked(name), rounded(calls), f"{true:.1e}"] for name, (calls, true) in found.items()]
    for title, group in groups_of(names).items():
        mean = stats.gmean([found[name][0] for name in group])
        rows.append([f"geometric mean, {title}", rounded(mean), ""])
    print_table(["to certify 1%", "calls per pair", "true regret"], rows)


class CountingGenerator(np.random.Generator):
    """Counts the numbers that it hands out."""

    drawn = 0

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if name.startswith("_") or not callable(found):
            return found

        def counted(*arguments, **keywords):
            numbers = found(*arguments, **keywords)
            self.drawn += np.size(numbers)
            return numbers

        return counted


def bare_loop(name, per_pair, rng):
    problem = yardstick(name).problem
    step, model = problem.simulator.step, problem.model
    for state, action, _ in product(model.states, model.actions, range(per_pair)):
        step(state, action, rng)


def _seconds(work, *arguments, **keywords):
    began = time.process_time()
    work(*arguments, **keywords)
    return time.process_time() - began


def draws(chosen, run, per_pair=32):
    """Processor time beside a bare loop on NumPy's generator. It always runs alone."""
    rows = []
    for name in chosen.problem or EVENTS:
        truth, counting = yardstick(name), CountingGenerator(np.random.PCG64(0))
        bare_loop(name, 4, counting)
        drawn, calls = counting.drawn / (4 * truth.pairs), per_pair * truth.pairs
        options = {"method": "uniform", "noise": "structured", "seed": 0}
        truth.learn(budget=8 * truth.pairs, **options)  # Imports and kernels are not timed.
        bare = 1e6 * _seconds(bare_loop, name, per_pair, np.random.default_rng(0)) / calls
        ours = 1e6 * _seconds(truth.learn, budget=calls, **options) / calls
        more = f"{(ours - bare) / drawn:.2f}"
        rows.append([marked(name), *map(rounded, (drawn, bare, ours)), more])
    print_table(["", "draws a call", "µs a call, bare", "in learn", "µs more a draw"], rows)


if __name__ == "__main__":
    parts = {"saving": savings, "certify": certify, "draws": draws}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--problem", nargs="+", choices=EVENTS)
    parser.add_argument("--mode", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--calls", type=int, default=128, help="per pair, for the saving")
    parser.add_argument("--seeds", type=int, default=12, help="halved for the slowest steps")
    parser.add_argument("--alone", action="store_true")
    chosen = parser.parse_args()
    for part in chosen.parts or parts:
        parts[part](chosen, starmap if chosen.alone else in_parallel)

"""What smoothing gains on problems that it was not tuned on. ``python -m benchmarks.smoothing``.

Each run gives three policies from the same samples: the raw one, the smoothed one, and the smoothed
one had the labels been shuffled. Nothing is traced. ``--alone`` keeps to one process.
"""

import argparse
from functools import cache
from itertools import starmap
from unittest.mock import patch

import numpy as np
from scipy import stats

from benchmarks import event_problems, events, ordinary
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.yardstick import Yardstick
from dualmdp.choosers import smoothing

PROBLEMS = event_problems.HELD_OUT | ordinary.HELD_OUT
FIRST_SEED = 100
"""Earlier ones were looked at while the method was written."""


@cache
def yardstick(name):
    return Yardstick(PROBLEMS[name]())


def three_regrets(truth, per_pair, guarantee, seed):
    options = {"guarantee": guarantee, "noise": "structured", "seed": seed}
    with patch("dualmdp.driver.assembly.smoothed", wraps=smoothing.smoothed) as watched:
        result = truth.learn(budget=per_pair * truth.pairs, **options)
    (raw,), keywords = watched.call_args
    places = np.random.default_rng(seed).permutation(smoothing._places(truth.tables.space))
    with patch.object(smoothing, "_places", return_value=places):
        shuffled = smoothing.smoothed(raw, **keywords) or raw
    policies = raw.solution.policy, result.policy.matrix, shuffled.solution.policy
    return [truth.normalised(policy) for policy in policies]


def mean_regrets(name, per_pair, guarantee, seeds):
    truth = yardstick(name)
    seeds = range(FIRST_SEED, FIRST_SEED + (max(seeds // 6, 1) if truth.pairs > 1000 else seeds))
    return np.mean([three_regrets(truth, per_pair, guarantee, seed) for seed in seeds], axis=0)


def main(chosen):
    names, per_pair, rows, gains = chosen.problem, chosen.calls, [], []
    jobs = [(name, per_pair, chosen.guarantee, chosen.seeds) for name in names]
    found = (starmap if chosen.alone else in_parallel)(mean_regrets, jobs)
    for name, regrets in zip(names, found, strict=True):
        # Below the rounding of an exact solve, a policy is optimal.
        raw, smooth, shuffled = np.maximum(regrets, 1e-12)
        gains.append([raw / smooth, raw / shuffled])
        saved = ""
        if name in event_problems.EVENTS:
            saved = " to ".join(rounded(events.saving({name: x}, per_pair)) for x in (raw, smooth))
        rows.append([name, f"{raw:.1e}", f"{smooth:.1e}", *np.round(gains[-1], 2), saved])
    rows.append(["geometric mean", "", "", *np.round(stats.gmean(gains), 2), ""])
    columns = ["raw regret", "smoothed", "ratio", "ratio, labels shuffled", "saving"]
    print_table([f"at {per_pair} calls per pair", *columns], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--calls", type=int, default=64, help="per pair")
    parser.add_argument("--guarantee", choices=["asymptotic", "rigorous"])
    parser.add_argument("--seeds", type=int, default=24, help="a sixth on the largest problems")
    parser.add_argument("--alone", action="store_true")
    main(parser.parse_args())

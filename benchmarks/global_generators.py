"""The saving of steps that draw from ``np.random`` or ``random``, and never from `rng`.

``python -m benchmarks.global_generators [--problem NAME ...] [--seeds N] [--alone]``

They are the ordinary problems, with each draw written as a user of that module would write it.
"""

import argparse
import math
import random
from itertools import starmap
from types import SimpleNamespace

import numpy as np

import dualmdp as dm
from benchmarks.calls import yardstick
from benchmarks.ordinary import ORDINARY, marked, mean_rows
from benchmarks.regret import PLUG_IN, TARGET, curve
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.yardstick import calls_to_stay_below


def poisson(mean):
    """Python has no such function, so this is Knuth's loop."""
    count, product = 0, random.random()
    while product > math.exp(-mean):
        count, product = count + 1, product * random.random()
    return count


def choice(items, p):
    return random.choices(range(items) if isinstance(items, int) else items, p)[0]


MODULES = {
    "np.random": SimpleNamespace(**vars(np.random), integers=np.random.randint),
    "random": SimpleNamespace(
        random=lambda n=None: (
            np.array([random.random() for _ in range(n)]) if n else random.random()
        ),
        integers=random.randrange,
        choice=choice,
        normal=random.gauss,
        lognormal=lambda mean, sigma: random.lognormvariate(mean, sigma),
        exponential=lambda scale: random.expovariate(1 / scale),
        gamma=random.gammavariate,
        poisson=poisson,
        binomial=lambda n, p: sum(random.random() < p for _ in range(n)),
        negative_binomial=lambda n, p: poisson(random.gammavariate(n, (1 - p) / p)),
    ),
}
PROBLEMS = [name for name in ORDINARY if name != "claims"]  # That one takes millions of calls.


def rewritten(problem, module):
    plain = problem.simulator
    step, functions = plain.step, MODULES[module]
    return dm.Simulator(
        lambda state, action, rng: step(state, action, functions),
        reward_range=plain.reward_range,
        can_end=plain.can_end,
        **problem._spaces,
    )


def measure(name, seeds):
    truth = yardstick(name)
    seeds = max(seeds // 4, 1) if truth.pairs > 2000 else seeds
    curves = [curve(name, "default", seeds, rewritten(truth.problem, each)) for each in MODULES]
    curves.append(curve(name, PLUG_IN, 4 * seeds))
    *ours, plug_in = (calls_to_stay_below(TARGET, points) for points in curves)
    return *ours, plug_in, *(plug_in / calls for calls in ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--alone", action="store_true", help="use one process")
    chosen = parser.parse_args()
    jobs = [(name, chosen.seeds) for name in chosen.problem]
    measured = (starmap if chosen.alone else in_parallel)(measure, jobs)
    found = dict(zip(chosen.problem, measured, strict=True))
    rows = [[marked(name), *map(rounded, row)] for name, row in found.items()]
    header = ["calls per pair to 1e-3", *MODULES, PLUG_IN, *(f"saving, {each}" for each in MODULES)]
    print_table(header, rows + mean_rows(found))

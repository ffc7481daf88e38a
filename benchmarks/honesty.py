"""How often a certificate is wrong on the traps. ``python -m benchmarks.honesty [SEEDS]``."""

import sys

import numpy as np

from benchmarks.shared import in_parallel, print_table
from benchmarks.traps import TRAPS, verdict

CONFIDENCE = 0.95
MODES = {
    "asymptotic": {},
    "asymptotic, independent": {"noise": "independent"},
    "rigorous": {"guarantee": "rigorous"},
}


def measure(name, mode, stopping, seeds):
    trap = TRAPS[name]()
    seeds = seeds // 5 if trap.budget > 100_000 else seeds
    stop = {"budget": trap.budget}
    if stopping == "tolerance":
        stop = {"tolerance": trap.tolerance, "budget": max(100_000, 2 * trap.budget)}
    options = {"confidence": CONFIDENCE, **MODES[mode], **stop}
    runs = [verdict(trap, seed=seed, **options) for seed in range(seeds)]
    too_low, missed = np.array([run[:2] for run in runs]).T
    certified = sum(run[2].status == "certified" for run in runs)
    cell = f"{too_low.sum()} / {missed.sum()}"
    return cell + (
        f" ({certified} certified)" if stopping == "tolerance" and certified < seeds else ""
    )


def main(seeds=200):
    columns = [(mode, stopping) for mode in MODES for stopping in ("budget", "tolerance")]
    jobs = [(name, *column, seeds) for name in TRAPS for column in columns]
    cells = iter(in_parallel(measure, jobs))
    print(f"Runs of {seeds}, or a fifth on the largest traps: bound too low / interval missed\n")
    rows = [[name, *(next(cells) for _ in columns)] for name in TRAPS]
    print_table(["problem", *(", ".join(column) for column in columns)], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

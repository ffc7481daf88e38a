"""How near to optimal the fitted method gets, and in what time.

``python -m benchmarks.fitted [problem ...] [--calls 1e6] [--seeds 3] [--baseline] [--batched]``

The problems and their gaps are those of `benchmarks.large_problems`. Times are CPU seconds. The
step's own time is measured apart, on states that the policy visits, and taken off.
"""

import argparse
import time
from statistics import median

import numpy as np

import dualmdp as dm
from benchmarks.large_problems import PROBLEMS
from benchmarks.shared import print_table

USUAL_CALLS = {"criss_cross_heavy": 4e6, "mountain_car": 1e5, "cart_pole": 1e5}
TIMED_CALLS = 20_000


def seconds_per_call(problem, result):
    staged = "horizon" in problem.criterion
    states = list(result.states[:200])
    pairs = [(s, result.policy[0, s] if staged else result.policy[s]) for s in states]
    pairs *= TIMED_CALLS // len(pairs)
    step, rng, began = problem.step, np.random.default_rng(0), time.process_time()
    for state, action in pairs:
        step(state, action, rng)
    return (time.process_time() - began) / len(pairs)


def measure(name, calls, seed, baseline, batched):
    problem, began = PROBLEMS[name], time.process_time()
    result = dm.learn(
        problem.twin() if batched else problem.simulator(),
        method="fitted",
        budget=calls,
        seed=seed,
        baseline=problem.baseline if baseline else None,
        **problem.criterion,
    )
    seconds = time.process_time() - began
    if not batched:
        seconds -= result.calls * seconds_per_call(problem, result)
    policy = problem.baseline if result.kept_baseline else result.policy
    return result, problem.gap(policy), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="problem", help=", ".join(PROBLEMS))
    parser.add_argument("--calls", type=float, help="by default 1e6, or that of the target")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--baseline", action="store_true", help="start from the usual rule")
    parser.add_argument("--batched", action="store_true", help="use the batched twin of the step")
    asked, rows = parser.parse_args(), []
    for name in asked.problems or PROBLEMS:
        calls, gaps, times = int(asked.calls or USUAL_CALLS.get(name, 1e6)), [], []
        for seed in range(asked.first_seed, asked.first_seed + asked.seeds):
            result, gap, seconds = measure(name, calls, seed, asked.baseline, asked.batched)
            low, high = result.value_interval
            print(
                f"{name}, seed {seed}: gap {gap:.3g}, value {result.start_value:.5g} in "
                f"({low:.5g}, {high:.5g}), {seconds:.1f} s, {result.status.value}",
                flush=True,
            )
            gaps.append(gap)
            times.append(seconds)
        summary = f"{median(gaps):.3g}", f"{max(gaps):.3g}", f"{median(times):.1f}"
        rows.append([name, f"{calls:,}", *summary])
    print_table(["problem", "calls", "median gap, %", "worst", "seconds beside the step"], rows)


if __name__ == "__main__":
    main()

"""How often a certificate is wrong.

``python -m benchmarks.honesty [traps] [events] [random] [criteria] [traced]``. The first four parts
measure sampling, and the last the default noise. ``--seeds`` narrows the first two. Other options
narrow the last two, as in ``criteria --criterion average --family clusters --problems 20``.
"""

import argparse
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from benchmarks.event_traps import EVENT_TRAPS
from benchmarks.random_traps import FAMILIES, TASKS, verdicts, wrong_runs
from benchmarks.shared import in_parallel, print_table
from benchmarks.trap_criteria import CRITERIA
from benchmarks.trap_families import ALL_FAMILIES
from benchmarks.traps import TRAPS, verdict

CONFIDENCE = 0.95
MODES = {
    "asymptotic": {},
    "asymptotic, independent": {"noise": "independent"},
    "rigorous": {"guarantee": "rigorous"},
}


def measure(name, mode, stopping, seeds):
    trap = (TRAPS | EVENT_TRAPS)[name]()
    seeds = seeds // 5 if trap.budget > 100_000 else seeds
    stop = {"budget": trap.budget}
    if stopping == "tolerance":
        least = 0 if name in EVENT_TRAPS else 100_000  # Their calls are slow.
        stop = {"tolerance": trap.tolerance, "budget": max(least, 2 * trap.budget)}
    options = {"confidence": CONFIDENCE, **MODES[mode], **stop}
    runs = [verdict(trap, seed=seed, **options) for seed in range(seeds)]
    too_low, missed = np.array([run[:2] for run in runs]).T
    certified = sum(run[2].status == "certified" for run in runs)
    cell = f"{too_low.sum()} / {missed.sum()}"
    return cell + (
        f" ({certified} certified)" if stopping == "tolerance" and certified < seeds else ""
    )


def traps(names, modes, seeds):
    columns = [(mode, stopping) for mode in modes for stopping in ("budget", "tolerance")]
    jobs = [(name, *column, seeds) for name in names for column in columns]
    cells = iter(in_parallel(measure, jobs))
    print(f"Runs of {seeds}, or a fifth on the largest traps: bound too low / interval missed\n")
    rows = [[name, *(next(cells) for _ in columns)] for name in names]
    print_table(["problem", *(", ".join(column) for column in columns)], rows)


# For each kind of step: problems of each family, runs of each task on each, and calls per pair.
# A compiled step takes seconds to compile, and a plain one microseconds for each call.
RANDOM = {"model": (48, 1, 65_536), "compiled": (4, 2, 65_536), "plain": (4, 1, 16_384)}


def random():
    jobs = [
        (family, kind, 1000 * number + seed, repeats, calls)
        for family in FAMILIES
        for number, (kind, (problems, repeats, calls)) in enumerate(RANDOM.items())
        for seed in range(problems)
    ]
    wrong = {family: Counter() for family in FAMILIES}
    for job, counts in zip(jobs, in_parallel(wrong_runs, jobs), strict=True):
        wrong[job[0]].update(counts)
    runs = sum(problems * repeats for problems, repeats, _ in RANDOM.values())
    print(
        f"Wrong runs of {runs} in each cell, and of {runs * len(TASKS) * len(FAMILIES):,} in all\n"
    )
    print_table(["family", *TASKS], [[family, *wrong[family].values()] for family in FAMILIES])


# The kind of step and the most calls per pair, which the problems of a family take in turn.
STEPS = [("model", 32_768), ("model", 32_768), ("model", 32_768), ("plain", 2_048)]
WITH_TOLERANCE = {"tolerance", "tolerance=0", "evaluate", "rtol"}


TRACED_STEPS = [("plain", 1_024), ("many boxes", 1_024), ("mixed", 512)]

WIDER_THAN_ROUNDING = 1e-6
"""An exact interval that is wider, in units of the stake, has boxes left unopened."""


def criteria(chosen, steps=STEPS, noise="structured"):
    """Random traps under each criterion, with how often a bound is of any use."""
    jobs = [
        (family, criterion, guarantee, kind, seed, calls, tuple(chosen.task), noise)
        for criterion in chosen.criterion
        for guarantee in CRITERIA[criterion].guarantees
        for family in CRITERIA[criterion].families
        for seed in range(chosen.first, chosen.first + chosen.problems)
        for kind, calls in [steps[seed % len(steps)]]
        if guarantee in chosen.guarantee and family in chosen.family
        # A step that is traced whole has the same certificate under either guarantee.
        if noise == "structured" or kind == "mixed" or guarantee == "asymptotic"
    ]
    groups = {title: defaultdict(list) for title in ("criterion", "family", "task", "step")}
    wrong, refusals = [], Counter()
    for job, runs in zip(jobs, in_parallel(verdicts, jobs), strict=True):
        family, criterion, guarantee, kind, seed = job[:5]
        for run in runs:
            for group, name in zip(
                groups.values(), (criterion, family, run.task, kind), strict=True
            ):
                group[name, guarantee].append(run)
            if run.faults:
                wrong.append(
                    f"Wrong: --criterion {criterion!r} --family {family!r} --guarantee {guarantee} "
                    f"--task {run.task} --first {seed} --problems 1: {'; '.join(run.faults)}"
                )
            if run.refusal:
                refusals[f"{criterion}, {run.task}: {run.refusal}"] += 1
    columns = ["runs", "wrong", "refused", "finite bound", "bound below the stake", "certified"]
    columns += ["exact", "exact, stopped early"]
    for title, group in groups.items():
        rows = [[*key, *_tally(runs)] for key, runs in group.items()]
        print_table([title, "guarantee", *columns], rows)
    print(*wrong, *(f"Refused ({n}): {why}" for why, n in refusals.items()), sep="\n")


def _tally(runs):
    bounds = np.array([run.bound for run in runs])
    asked = sum(run.task in WITH_TOLERANCE for run in runs)
    return [
        len(runs),
        sum(bool(run.faults) for run in runs),
        sum(bool(run.refusal) for run in runs),
        np.isfinite(bounds).sum(),
        (bounds < 1).sum(),
        f"{sum(run.certified for run in runs)} of {asked}",
        sum(run.exact for run in runs),
        sum(run.exact and run.width > WIDER_THAN_ROUNDING for run in runs),
    ]


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    choices = {
        "criterion": CRITERIA,
        "family": ALL_FAMILIES,
        "guarantee": ("asymptotic", "rigorous"),
        "task": TASKS,
    }
    for name, names in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=names, default=list(names))
    parser.add_argument("--problems", type=int, default=4, help="how many of each family")
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--seeds", type=int, help="runs of each trap")
    return parser.parse_args()


if __name__ == "__main__":
    chosen = _arguments()
    parts = {
        "traps": partial(traps, TRAPS, MODES, chosen.seeds or 200),
        "events": partial(traps, EVENT_TRAPS, ["asymptotic"], chosen.seeds or 40),
        "random": random,
        "criteria": partial(criteria, chosen),
        "traced": partial(criteria, chosen, TRACED_STEPS, "traced"),
    }
    for part in chosen.parts or parts:
        parts[part]()

"""Learning from logs, and reading them. ``python -m benchmarks.logs [part ...]``."""

import sys
import tempfile
from functools import cache

import duckdb
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import dualmdp as dm
from benchmarks import ordinary
from benchmarks.log_criteria import BEHAVIOURS, criteria
from benchmarks.shared import best_time, in_parallel, print_table
from benchmarks.yardstick import Yardstick
from dualmdp.planning.criteria import Discounted
from dualmdp.planning.optimum import optimise
from dualmdp.sampling.model_source import OutcomeSampler

PROBLEMS = {
    "Garnet, 500 pairs": dm.problems.garnet,
    "inventory, 494 pairs": lambda: dm.problems.inventory(43, largest_order=12),
    "taxi, 500 pairs": lambda: dm.problems.taxi(250, longest=10),
    "queue, 240 pairs": dm.problems.queue,
    "claims, 100 pairs": ordinary.claims,
}


@cache
def setting(problem, behaviour):
    """The truth, and the probability with which the logged behaviour takes each pair."""
    truth, (keeps, blur) = Yardstick(PROBLEMS[problem]()), BEHAVIOURS[behaviour]
    mdp = truth.mdp
    losses = Discounted(truth.discount).losses(mdp, optimise(mdp, truth.discount))
    losses += 2 * blur * losses.mean() * np.random.default_rng(0).normal(size=mdp.pairs)
    rule = losses == np.minimum.reduceat(losses, mdp.first_pair[:-1])[mdp.pair_state]
    rule = rule / np.bincount(mdp.pair_state, rule)[mdp.pair_state]
    return truth, keeps * rule + (1 - keeps) / np.diff(mdp.first_pair)[mdp.pair_state]


def simulated_log(truth, weight, rows, rng, length=20):
    """Walks of `length` steps from random states, as a data frame."""
    mdp, space = truth.mdp, truth.tables.space
    table, running = OutcomeSampler(truth.tables.outcomes(), space, False), np.cumsum(weight)
    state, steps = rng.integers(mdp.states, size=rows // length), []
    for _ in range(length):
        pair = np.searchsorted(running, state + rng.uniform(1e-9, 1 - 1e-9, len(state)))
        after, reward, _ = table.draw(pair, rng.random(len(pair)))
        steps.append(np.c_[state, space.pair_action[pair], after, reward])
        state = after
    return pd.DataFrame(np.vstack(steps), columns=["state", "action", "next_state", "reward"])


def trial(problem, behaviour, rows, seed):
    """How much of the way to the optimum is closed, if the interval holds, and the claim."""
    truth, weight = setting(problem, behaviour)
    mdp, space = truth.mdp, truth.tables.space
    log = dm.read_log(simulated_log(truth, weight, rows, np.random.default_rng(seed)))
    low, high = truth.problem.simulator.reward_range
    rewards = (-high, -low) if truth.problem.model.minimize else (low, high)
    result = dm.learn(log, discount=truth.discount, reward_range=rewards)
    # Where there is no advice, the logged behaviour goes on.
    new, start = weight.copy(), np.isin(np.arange(mdp.states), log.states) / len(log.states)
    for state in result.policy:
        chances, own = result.policy.probabilities(state), space.pairs_of(state)
        new[own] = [chances.get(action, 0.0) for action in space.pair_action[own]]
    truth.start, where = start, (mdp.pair_state, np.arange(mdp.pairs))
    truth.best = start @ optimise(mdp, truth.discount).value
    before, after = (truth.regret(csr_array((w, where))) for w in (weight, new))
    low, high = result.certificate.value_interval
    return 1 - after / before, low <= truth.best - after <= high, result.coverage.gain / before


def cell(problem, behaviour, rows, seeds):
    closed, holds, claimed = np.array([trial(problem, behaviour, rows, s) for s in range(seeds)]).T
    worse, changed = closed < 0, claimed > 0
    return (
        f"{closed.mean():.0%} ({claimed.mean():.0%}), {(worse & changed).sum()}/{changed.sum()}, "
        f"{(worse & ~changed).sum()}/{(~changed).sum()}, {int(seeds - holds.sum())}"
    )


def safety(seeds=40):
    sizes, cases = (2000, 20_000, 200_000), [(p, b) for b in BEHAVIOURS for p in PROBLEMS]
    cells = iter(in_parallel(cell, [(*case, rows, seeds) for case in cases for rows in sizes]))
    print(
        f"Way closed (and claimed) over {seeds} runs; worse runs among those that claim a gain, "
        "and among those that do not; intervals that missed:\n"
    )
    rows = [[*case, *(next(cells) for _ in sizes)] for case in cases]
    print_table(["problem", "behaviour", *(f"{size:,} rows" for size in sizes)], rows)


def reading(rows=10_000_000):
    table = []
    for name, delimiter, mark in (("CSV", ",", "."), ("semicolons, decimal commas", ";", ",")):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/log.csv"
            duckdb.sql(
                "copy (select hash(i) % 500 * 600 as state, hash(i, 1) % 4 as action, "
                f"replace(round(random() * 10, 4)::varchar, '.', '{mark}') as reward, "
                f"(hash(i) + hash(i, 2) % 20) % 500 * 600 as next_state from range({rows}) t(i)) "
                f"to '{path}' (delimiter '{delimiter}')"
            )
            query = (
                "select state, action, next_state, count(*), avg(reward) "
                f"from read_csv('{path}', decimal_separator='{mark}') group by all"
            )
            theirs = best_time(lambda query=query: duckdb.sql(query).fetchnumpy(), 3)[0]
            ours = best_time(lambda path=path: dm.read_log(path), 3)[0]
        table.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}"])
    print_table(
        ["10 million rows, seconds", "`read_log`", "DuckDB's read and group", "ratio"], table
    )


if __name__ == "__main__":
    parts = {"safety": safety, "criteria": criteria, "reading": reading}
    for part in sys.argv[1:] or parts:
        parts[part]()

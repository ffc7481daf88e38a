"""A horizon beside QuantEcon. ``python -m benchmarks.horizon [PART OF A MODEL'S NAME ...]``.

Both get the same model, already built, and give the value and the action at every stage. The values
are checked against each other. QuantEcon is timed in its sparse form and, where that could be
faster, in its two dense forms.
"""

import sys
import warnings

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction

import dualmdp as dm
from benchmarks import models
from benchmarks.shared import best_time, print_table
from benchmarks.solve import milliseconds
from benchmarks.yardstick import geometric_mean

DENSE_FROM = 0.02
"""The share of transitions that must be possible for the dense forms to be tried."""

CASES = {
    "scattered 10": (lambda: models.scattered(10, 3, 3), [5, 100, 10_000]),
    "scattered 1e3": (lambda: models.scattered(1000), [5, 1000]),
    "scattered 1e4, 2 actions": (lambda: models.scattered(10_000, 2, 3), [200]),
    "scattered 1e5": (lambda: models.scattered(100_000), [5, 50]),
    "scattered 1e6, 4 actions": (lambda: models.scattered(1_000_000, 4, 5), [20]),
    "dense 100 by 10": (lambda: models.dense(100, 10), [1000]),
    "dense 1,000 by 10": (lambda: models.dense(1000, 10), [5, 100]),
    "dense 2,000 by 2": (lambda: models.dense(2000, 2), [100]),
    "grid 32²": (lambda: models.grid(32), [100]),
    "grid 316², no slip": (lambda: models.grid(316, 0.0), [200]),
    "grid 1000²": (lambda: models.grid(1000), [20]),
    "tandem 150²": (lambda: models.tandem(150), [500]),
    "four queues 10⁴": (lambda: models.four_queues(10), [1000]),
    "inventory 50": (lambda: models.inventory(50, 20, 5), [12, 365]),
    "inventory 1,000": (lambda: models.inventory(1000, 100, 20), [52]),
    "savings 200 by 5": (lambda: models.savings(200, 5), [60]),
}
"""Each model with its horizons. The savings model keeps its discount, and the others have none."""


def quantecon_forms(state, action, P, rewards, discount):
    yield "sparse", DiscreteDP(rewards, P, discount, state, action)
    if P.nnz >= DENSE_FROM * P.shape[0] * P.shape[1]:
        rows = P.toarray()
        yield "dense pairs", DiscreteDP(rewards, rows, discount, state, action)
        table = np.full((P.shape[1], action.max() + 1), -np.inf)
        cube = np.zeros((*table.shape, P.shape[1]))
        table[state, action], cube[state, action] = rewards, rows
        yield "dense", DiscreteDP(table, cube, discount)


def measure(name, horizon, model, forms, discount):
    dm.solve(model, horizon=2, discount=discount)  # So that compiling is not timed.
    ours, result = best_time(lambda: dm.solve(model, horizon=horizon, discount=discount))
    times = {}
    for form, problem in forms.items():
        backward_induction(problem, 2)
        times[form], (value, _) = best_time(lambda p=problem: backward_induction(p, horizon))
        assert np.abs(result.value.array - value).max() <= 1e-9 * np.abs(value).max()
    form = min(times, key=times.get)
    ratio = times[form] / ours
    theirs = f"{milliseconds(times[form])} ({form})"
    row = [name, f"{horizon:,}", milliseconds(ours), theirs, f"{ratio:.1f}"]
    print(*row, sep=" | ", file=sys.stderr)
    return row, ratio


def main(wanted):
    warnings.filterwarnings("ignore", "infinite horizon solution methods are disabled")
    measured = []
    for name, (build, horizons) in CASES.items():
        if wanted and not any(part in name for part in wanted):
            continue
        state, action, P, rewards, discount = build()
        discount = discount if name.startswith("savings") else 1.0
        model = dm.Model.from_pairs(state, action, P, rewards=rewards)
        forms = dict(quantecon_forms(state, action, P, rewards, discount))
        measured += [measure(name, horizon, model, forms, discount) for horizon in horizons]
    rows, ratios = zip(*measured, strict=True)
    total = ["geometric mean", "", "", "", f"{geometric_mean(ratios):.1f}"]
    print_table(["milliseconds", "horizon", "dualmdp", "QuantEcon", "ratio"], [*rows, total])


if __name__ == "__main__":
    main(sys.argv[1:])

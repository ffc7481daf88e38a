"""How often the intervals of `compare` miss, and how much shared luck narrows a gain's.

``python -m benchmarks.compare [--problem NAME ...] [--seeds 200] [--slow]``. The truth is from
a model or a closed form. No range of rewards is declared unless a problem's name says so. A
comparison counts as wrong if any of its intervals of a value or a gain misses, which 95% confidence
allows in 10 of 200. ``--slow`` adds the problems that take seconds for each seed.
"""

import argparse
import math
import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import dualmdp as dm
from benchmarks import compare_held_out
from benchmarks.shared import print_table


class Case(NamedTuple):
    simulator: dm.Simulator
    policies: dict[str, Any]
    options: dict[str, Any]
    truth: dict[str, tuple[float, dict[str, float]]]
    """The value and the side costs of each policy."""


def on_model(model, policies, budget, ranged=False, **criterion):
    simulator, exact = model.simulator(), dm.compare(policies, model, **criterion)
    if not ranged:
        simulator.reward_range, simulator.side_cost_ranges = None, {}
    truth = {name: (score.value, score.side_costs) for name, score in exact.items()}
    return Case(simulator, policies, criterion | {"budget": budget}, truth)


def always(*actions):
    return {str(action): lambda state, action=action: action for action in actions}


def stock(budget, **criterion):
    """Two order-up-to levels under Poisson demand."""

    def outcomes(held, order):
        for demand in range(25):
            chance, sold = (
                math.exp(-4) * 4**demand / math.factorial(demand),
                min(held + order, demand),
            )
            left = held + order - sold
            yield chance, left, 4.0 * sold - order - 0.5 * left, False, {"lost": demand - sold}

    model = dm.Model.from_outcomes(outcomes, states=13, actions=lambda x: range(13 - x), start=0)
    policies = {str(up_to): lambda x, up_to=up_to: max(up_to - x, 0) for up_to in (8, 7)}
    return on_model(model, policies, budget, **criterion)


def rare_state(chance, ranged=False):
    """The policies differ only in a state that few runs meet, and there by a skewed amount."""

    def outcomes(state, action):
        if state == "usual":
            yield from ((0.5 - chance / 2, state, reward) for reward in (0.0, 2.0))
            yield chance, "alarm", 1.0
        elif action == "check":
            yield 1.0, "usual", -1.0
        else:
            yield from ((0.7, "usual", 1.0), (0.3, "usual", -200.0 if ranged else -12.0))

    actions = ["check", "ignore"]
    model = dm.Model.from_outcomes(
        outcomes, states=["usual", "alarm"], actions=actions, start="usual"
    )
    return on_model(model, always(*actions), 10_000, ranged, horizon=10)


def lognormal(runs, spread):
    def step(states, actions, rng):
        return states, rng.lognormal(0, spread * (1 + actions / 10))

    truth = {str(a): (math.exp((spread * (1 + a / 10)) ** 2 / 2), {}) for a in (0, 1)}
    simulator = dm.Simulator.batched(step, actions=2, start=0)
    return Case(simulator, always(0, 1), {"horizon": 1, "budget": 2 * runs}, truth)


def gamble(budget, rests=False, **criterion):
    """A walk between ruin and a prize. If it `rests`, the second policy gives up when low."""

    def outcomes(held, action):
        if action == 2:
            yield 1.0, held, 0.0
            return
        up, fee = (0.5, -0.001 * rests) if action == 0 else (0.55, -0.01)
        yield from ((up, held + 1, fee), (1 - up, held - 1, fee))

    model = dm.Model.from_outcomes(outcomes, states=9, actions=3, start=3, terminal={0: 0, 8: 1})
    policies = {"fair": lambda held: 0, "other": lambda held: 2 if rests and held == 1 else 1}
    return on_model(model, policies, budget, **criterion)


def endless():
    """One run in 50 of the second policy is trapped, and pays for ever."""

    def outcomes(state, action):
        trapped = 1.0 if state == 1 else 0.004 * action
        yield from (
            (trapped, 1, -1.0),
            (0.2 * (1 - trapped), 2, -1.0),
            (0.8 - 0.8 * trapped, 0, -1.0),
        )

    model = dm.Model.from_outcomes(outcomes, states=3, actions=2, start=0, terminal=[2])
    return on_model(model, always(0, 1), 10_000, discount=1)


def repairs(budget, **criterion):
    """Steps of unequal length: a machine wears, and is serviced early or late."""

    def outcomes(wear, action):
        if action == "service" or wear == 4:
            yield from ((0.5, 0, -3.0 - 2 * wear, False, {"hours": hours}) for hours in (0.5, 6.0))
        else:
            yield 0.6, wear, 4.0 - wear, False, {"hours": 1.0}
            yield 0.4, wear + 1, 1.0, False, {"hours": 0.25}

    model = dm.Model.from_outcomes(
        outcomes, states=5, actions=["run", "service"], start=0, duration="hours"
    )
    policies = {str(k): lambda wear, k=k: "service" if wear >= k else "run" for k in (2, 3)}
    return on_model(model, policies, budget, **criterion)


def queue(load, budget, noise=0.0):
    """The second server is 1% quicker. `noise` in the cost hides the queue's drift."""

    def step(waiting, action, rng):
        rate = load / (1 + action / 100)
        arrives = rng.random() < rate / (1 + rate)
        cost = waiting + noise * rng.normal() if noise else waiting
        return waiting + 1 if arrives else max(waiting - 1, 0), cost

    loads = {str(action): load / (1 + action / 100) for action in (0, 1)}
    truth = {name: (x / (1 - x) if x < 1 else math.inf, {}) for name, x in loads.items()}
    simulator = dm.Simulator.compiled(step, actions=2, start=0, minimize=True)
    return Case(simulator, always(0, 1), {"average": True, "budget": budget}, truth)


def seasons():
    """A cycle of 52 weeks, with little else that varies."""

    def outcomes(week, action):
        level = 10 * math.sin(2 * math.pi * week / 52) * (1 + action) + 40 * (week == 50)
        yield from ((0.5, (week + 1) % 52, level + shock) for shock in (0.0, 0.1))

    model = dm.Model.from_outcomes(outcomes, states=52, actions=2, start=0)
    return on_model(model, always(0, 1), 20_000, average=True)


def classes(chance):
    """The first step decides for ever between two recurrent classes."""

    def outcomes(state, action):
        if state == 0:
            yield from ((1 - chance * (1 + action), 1, 0.0), (chance * (1 + action), 2, 0.0))
        else:
            yield from ((0.5, state, state + shock) for shock in (-2.0, 2.0))

    model = dm.Model.from_outcomes(outcomes, states=3, actions=2, start=0)
    return on_model(model, always(0, 1), 60_000, average=True)


def regimes(switch):
    """A calm regime and a costly one, each of which lasts long."""

    def outcomes(regime, action):
        for after, chance in ((regime, 1 - switch), (1 - regime, switch)):
            yield from ((chance / 2, after, x - regime * (1 + action)) for x in (-5.0, 5.0))

    model = dm.Model.from_outcomes(outcomes, states=2, actions=2, start=0)
    return on_model(model, always(0, 1), 20_000, average=True)


def held_out(build):
    simulator, policies, options, values = build()
    truth = {name: (value, {}) for name, value in zip(policies, values, strict=True)}
    return Case(simulator, policies, options, truth)


CASES = {
    "stock, horizon 12": lambda: stock(10_000, horizon=12, final=lambda held: held),
    "stock, horizon 12, 10 runs": lambda: stock(240, horizon=12),
    "stock, discount 0.9": lambda: stock(20_000, discount=0.9),
    "stock, discount 0.99, 8 runs": lambda: stock(10_000, discount=0.99),
    "stock, average": lambda: stock(20_000, average=True),
    "rare state, met 1 time": lambda: rare_state(2e-4),
    "rare state, met 5 times": lambda: rare_state(1e-3),
    "rare disaster, range declared": lambda: rare_state(4e-4, ranged=True),
    "lognormal(1), 12 runs": lambda: lognormal(12, 1.0),
    "lognormal(2), 300 runs": lambda: lognormal(300, 2.0),
    "gamble, total": lambda: gamble(10_000, discount=1),
    "gamble, discount 0.8": lambda: gamble(10_000, discount=0.8),
    "gamble that rests, total": lambda: gamble(20_000, rests=True, discount=1),
    "2% of runs never end": endless,
    "durations, discount 0.9": lambda: repairs(20_000, discount=0.9),
    "durations, average": lambda: repairs(20_000, average=True),
    "seasons": seasons,
    "two classes, 5% rare": lambda: classes(0.05),
    "regimes of 50 steps": lambda: regimes(0.02),
    "regimes of 2,000 steps": lambda: regimes(5e-4),
    "queue at 0.7": lambda: queue(0.7, 20_000),
    "queue at 0.8": lambda: queue(0.8, 20_000),
    "queue at 0.95, too short": lambda: queue(0.95, 20_000),
    "queue at 0.95, hidden by noise": lambda: queue(0.95, 20_000, noise=200.0),
    "queue at 1.02": lambda: queue(1.02, 20_000),
}
CASES |= {
    f"held out: {name}": partial(held_out, build)
    for name, build in compare_held_out.PROBLEMS.items()
}
SLOW = {
    "long queue at 0.9": lambda: queue(0.9, 100_000),
    "long queue at 0.95": lambda: queue(0.95, 1_000_000),
}


def misses(interval, truth):
    return not (interval[0] <= truth <= interval[1] or math.isnan(truth))


def measure(case, seeds):
    """A row of the table. Widths are over those of a normal interval with the true deviation."""
    (first, (base, _)), (second, (other, _)) = case.truth.items()
    gain = (other - base) * (-1 if case.simulator.minimize else 1)
    wrong = side_wrong = 0
    closed = []
    for seed in range(seeds):
        found = dm.compare(case.policies, case.simulator, seed=seed, **case.options)
        wrong += misses(found[second].gain_interval, gain) or any(
            misses(found[name].value_interval, value) for name, (value, _) in case.truth.items()
        )
        side_wrong += any(
            misses(found[name].side_cost_intervals[side], uses[side])
            for name, (_, uses) in case.truth.items()
            for side in found.side_names
            if side in uses
        )
        if math.isfinite(width := np.ptp(found[second].gain_interval)):
            closed.append((found[first].value, found[second].value, found[second].gain, width))
    figures = ["", ""]
    if len(closed) >= 10 and np.ptp(closed, axis=0)[2] > 1e-9:
        deviations = np.std(closed, axis=0, ddof=1)
        figures = [
            f"{np.median(closed, axis=0)[3] / (2 * 1.96 * deviations[2]):.1f}",
            f"{math.hypot(*deviations[:2]) / deviations[2]:.1f}",
        ]
    return [wrong, side_wrong if found.side_names else "", seeds - len(closed), *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", nargs="+", help="Those whose names begin so.", default=[""])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--slow", action="store_true")
    given = parser.parse_args()
    rows = []
    for name, build in (CASES | SLOW if given.slow else CASES).items():
        if name.startswith(tuple(given.problem)):
            case, began = build(), time.process_time()
            figures = measure(case, given.seeds)
            seconds = (time.process_time() - began) / given.seeds
            rows.append([name, f"{case.options['budget']:,}", *figures, f"{seconds:.2f}"])
    print(f"Comparisons of {given.seeds}, at 95% confidence\n")
    header = "problem,calls,wrong,a side cost wrong,gain left open,gain's width,narrowing by luck"
    print_table([*header.split(","), "CPU s each"], rows)


if __name__ == "__main__":
    main()

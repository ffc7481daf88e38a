"""Compiled steps, with Numba's own samplers on one stream and with inverse CDFs and streams.

``python -m benchmarks.compiled [saving] [speed]``
"""

import heapq
import inspect
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numba
import numpy as np

import dualmdp as dm
from benchmarks import calls, events
from benchmarks.shared import print_table, rounded

PER_PAIR, SEEDS = 128, 48
WAYS = {
    "Numba's samplers": lambda: patch("dualmdp.sampling.compiled.with_streams", lambda step: step),
    "inverse CDFs and streams": nullcontext,
}


def settings_of(problem):
    return SimpleNamespace(**inspect.getclosurevars(problem.simulator.step).nonlocals)


def ward(problem):
    given = settings_of(problem)
    beds, emergencies, goes_home = given.beds, given.emergencies, given.goes_home
    fee, diversion = given.fee, given.diversion

    def step(occupied, operations, rng):
        cost = 0.0
        for day in range(7):
            for _ in range(occupied):
                occupied -= rng.random() < goes_home
            for _ in range(day, operations if day < 5 else 0, 5):
                cost += -fee if occupied < beds else fee
                occupied = min(occupied + 1, beds)
            occupied += rng.poisson(emergencies)
            cost += diversion * max(occupied - beds, 0)
            occupied = min(occupied, beds)
        return occupied, cost

    return step


@numba.njit
def delay(mean, rng):
    return rng.exponential(mean)


def repair_shop(problem):
    given = settings_of(problem)
    machines, life, idle, wage = given.machines, given.life, given.idle, given.wage
    mean, sigma = given.parts

    def step(broken, pace, rng):
        calendar, now, cost = [(np.inf, False)], 0.0, wage * pace
        for _ in range(machines - broken):
            heapq.heappush(calendar, (delay(life, rng), True))
        if broken:
            heapq.heappush(calendar, (delay(1 / pace, rng), False))
        while calendar[0][0] < 1:
            time, is_failure = heapq.heappop(calendar)
            cost += idle * broken * (time - now)
            now = time
            if is_failure:
                broken += 1
                if broken == 1:
                    heapq.heappush(calendar, (now + delay(1 / pace, rng), False))
            else:
                broken -= 1
                cost += rng.lognormal(mean, sigma)
                heapq.heappush(calendar, (now + delay(life, rng), True))
                if broken:
                    heapq.heappush(calendar, (now + delay(1 / pace, rng), False))
        return broken, cost + idle * broken * (1 - now)

    return step


def wind_farm(problem):
    given = settings_of(problem)
    turbines, days, fails, mended = given.turbines, given.days, given.fails, given.mended
    calm, idle, charter = given.calm, given.idle, given.charter

    def step(down, boats, rng):
        cost = charter * boats
        for waves in rng.weibull(2, days):
            failed = np.count_nonzero(rng.random(turbines - down) < fails)
            if waves < calm:
                down -= rng.binomial(min(down, boats), mended)
            down += failed
            cost += idle * down
        return down, cost

    return step


def fishery(problem):
    top = settings_of(problem).top

    def step(stock, catch, rng):
        left = stock - catch
        after = round(rng.normal(left + 0.5 * left * (1 - left / top) + 0.5, 3.0))
        return min(max(after, 0), top), 2 * catch**0.7 - 4 * catch / (stock + 1)

    return step


STEPS = {"ward": ward, "repair shop": repair_shop, "wind farm": wind_farm, "fishery": fishery}


def compiled(name, truth):
    problem = truth.problem
    actions = problem._spaces["actions"]
    spaces = problem._spaces | {"actions": actions if callable(actions) else lambda _: actions}
    return dm.Simulator.compiled(STEPS[name](problem), **spaces)


def saving():

    rows = []
    for name in STEPS:
        truth = (calls if name == "fishery" else events).yardstick(name)
        row = [truth.plug_in(PER_PAIR, 4 * SEEDS)]
        for way in WAYS.values():
            with way():
                simulator = compiled(name, truth)
            row.append(truth.mean_of_runs(PER_PAIR, SEEDS, simulator=simulator, guarantee=None)[1])
        rows.append([name, *(rounded(1000 * regret) for regret in row)])
    title = f"normalised regret in thousandths, {PER_PAIR} calls per pair"
    print_table([title, "uniform plug-in", *WAYS], rows)


def hundred_delays(state, action, rng):
    total = 0.0
    for _ in range(50):
        total += delay(1.0, rng) * delay(0.5, rng)
    return state, total


DRAWS = {
    "two uniform": lambda s, a, rng: (s, rng.random() + rng.random()),
    "Poisson, mean 4": lambda s, a, rng: (s, rng.poisson(4.0)),
    "normal": lambda s, a, rng: (s, rng.normal(0.0, 2.0)),
    "gamma": lambda s, a, rng: (s, rng.gamma(2.5, 2.0)),
    "100 exponential, in a helper": hundred_delays,
}


def speed():
    """Ours goes first, so its time includes compiling Numba's samplers, which both ways need."""
    rows, ways = [], dict(reversed(WAYS.items()))
    for name, step in [("", DRAWS["two uniform"]), *DRAWS.items()]:
        row, budget = [name], 10**5 if step is hundred_delays else 2 * 10**6
        for way in ways.values():
            began = time.process_time()
            with way():
                simulator = dm.Simulator.compiled(step, states=20, actions=2)
            dm.learn(simulator, discount=0.9, budget=80)
            ready = time.process_time()
            dm.learn(simulator, discount=0.9, budget=budget)
            row += [f"{ready - began:.1f}", rounded((time.process_time() - ready) / budget * 1e9)]
        rows.append(row)
    header = [f"{way}: {unit}" for way in ways for unit in ("s to compile", "ns a call")]
    print_table(["draws in a call", *header], rows[1:])  # The first row also loads the kernels.


if __name__ == "__main__":
    parts = {"saving": saving, "speed": speed}
    for part in sys.argv[1:] or parts:
        parts[part]()

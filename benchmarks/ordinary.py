"""Problems of the kind that users bring, with natural draws and an exact model."""

from itertools import product

import numpy as np
from scipy import stats

from benchmarks.everyday import EVERYDAY
from benchmarks.shared import rounded
from dualmdp import problems
from dualmdp.problems import Problem

LAKE = ["SFFFFFFF", "FFFFFFFF", "FFFHFFFF", "FFFFFHFF"]
LAKE += ["FFFHFFFF", "FHHFFFHF", "FHFFHFHF", "FFFHFFFG"]


def frozen_lake():
    """Gymnasium's slippery 8 by 8 lake."""
    moves = [(0, -1), (1, 0), (0, 1), (-1, 0)]

    def slide(cell, direction):
        row, column = (
            min(max(x + d, 0), 7) for x, d in zip(cell, moves[direction % 4], strict=True)
        )
        return (row, column), float(LAKE[row][column] == "G")

    return Problem(
        lambda cell, action, rng: slide(cell, action + rng.integers(-1, 2)),
        lambda cell, action: [(1 / 3, *slide(cell, action + slip)) for slip in (-1, 0, 1)],
        discount=0.99,
        reward_range=(0, 1),
        states=list(product(range(8), repeat=2)),
        actions=range(4),
        terminal=lambda cell: LAKE[cell[0]][cell[1]] in "HG",
    )


def reservoir():
    """Release water for power, with a lognormal inflow and a price that switches."""
    top, prices = 24, (1.0, 1.8)
    inflows = np.diff(stats.lognorm(0.6, scale=np.e).cdf(np.arange(top + 1)), append=1.0)

    def settle(state, release, inflow, switch):
        level, price = state
        water = level - release + inflow
        return (min(water, top), price ^ switch), prices[price] * release**0.8 - 4.0 * (water > top)

    def step(state, release, rng):
        return settle(state, release, min(int(rng.lognormal(1, 0.6)), top), rng.random() < 0.2)

    def outcomes(state, release):
        for (inflow, chance), switch in product(enumerate(inflows), (False, True)):
            yield chance * (0.2 if switch else 0.8), *settle(state, release, inflow, switch)

    return Problem(
        step,
        outcomes,
        discount=0.95,
        reward_range=(-4, 10),
        states=list(product(range(top + 1), range(2))),
        actions=lambda state: range(min(state[0], 8) + 1),
    )


def maintenance():
    """Run a machine gently or hard, service it or replace it. Wear comes in gamma amounts."""
    worst = 29
    plans = {
        "gentle": (1.2, 7.0),
        "hard": (2.4, 10.0),
        "service": (1.0, 1.0),
        "replace": (1.0, -20.0),
    }

    def settle(wear, plan, added, fails):
        before = {"service": max(wear - 6, 0), "replace": 0}.get(plan, wear)
        income = plans[plan][1] - 0.15 * before
        return (0, income - 45.0) if fails else (min(before + added, worst), income)

    def hazard(wear, plan):
        return 0.4 * (wear / worst) ** 3 * (plan in ("gentle", "hard"))

    def step(wear, plan, rng):
        added = int(rng.gamma(plans[plan][0], 1.0))
        return settle(wear, plan, added, rng.random() < hazard(wear, plan))

    def outcomes(wear, plan):
        yield hazard(wear, plan), *settle(wear, plan, 0, True)
        for added, p in enumerate(np.diff(stats.gamma(plans[plan][0]).cdf(range(30)), append=1.0)):
            yield (1 - hazard(wear, plan)) * p, *settle(wear, plan, added, False)

    return Problem(
        step, outcomes, discount=0.95, reward_range=(-45, 10), states=range(30), actions=list(plans)
    )


def pricing():
    """Sell 15 seats in 8 periods to 12 shoppers a period, who buy less at a higher price."""

    def chance(price):
        return 0.8 * np.exp(-price / 50)

    def settle(state, price, buyers):
        seats, periods = state
        return (seats - min(buyers, seats), periods - 1), float(price * min(buyers, seats))

    return Problem(
        lambda state, price, rng: settle(state, price, rng.binomial(12, chance(price))),
        lambda state, price: [
            (p, *settle(state, price, buyers))
            for buyers, p in enumerate(stats.binom.pmf(range(13), 12, chance(price)))
        ],
        discount=0.99,
        reward_range=(0, 12 * 140),
        states=list(product(range(16), range(9))),
        actions=[40, 60, 80, 100, 120, 140],
        terminal=lambda state: 0 in state,
    )


def fishery():
    """Harvest a stock that regrows logistically, with normal noise."""
    top = 40

    def mean(left):
        return left + 0.5 * left * (1 - left / top) + 0.5

    def step(stock, catch, rng):
        after = round(rng.normal(mean(stock - catch), 3.0))
        return min(max(after, 0), top), 2 * catch**0.7 - 4 * catch / (stock + 1)

    def outcomes(stock, catch):
        edges = stats.norm(mean(stock - catch), 3.0).cdf(np.arange(top) + 0.5)
        for after, p in enumerate(np.diff(edges, prepend=0.0, append=1.0)):
            yield p, after, 2 * catch**0.7 - 4 * catch / (stock + 1)

    return Problem(
        step,
        outcomes,
        discount=0.95,
        reward_range=(-2, 12),
        states=range(top + 1),
        actions=lambda stock: range(0, min(stock, 14) + 1, 2),
    )


def two_queues():
    """One server picks between two queues, and pays to switch."""
    arrivals, service, top = (0.2, 0.25), (0.7, 0.55), 7

    def settle(state, serve, first, second, served):
        lengths = [state[0] + first, state[1] + second]
        lengths[serve] -= served and state[serve] > 0
        cost = 1.3 * state[0] + state[1] + 2.0 * (serve != state[2])
        return (min(lengths[0], top), min(lengths[1], top), serve), cost

    def step(state, serve, rng):
        events = rng.random(3) < (*arrivals, service[serve])
        return settle(state, serve, *events.tolist())

    def outcomes(state, serve):
        for events in product((False, True), repeat=3):
            chances = np.array((*arrivals, service[serve]))
            yield np.where(events, chances, 1 - chances).prod(), *settle(state, serve, *events)

    return Problem(
        step,
        outcomes,
        discount=0.97,
        reward_range=(0, 2.3 * top + 2),
        states=list(product(range(top + 1), range(top + 1), range(2))),
        actions=range(2),
        minimize=True,
    )


def windy_grid():
    """Cross a grid of uneven costs to a corner, in a wind drawn with ``rng.choice``."""
    side, gusts, chances = (
        10,
        [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)],
        [0.6, 0.05, 0.05, 0.2, 0.1],
    )
    toll = np.random.default_rng(3).uniform(1, 3, (side, side)).tolist()

    def settle(cell, move, gust):
        row, column = (min(max(sum(x), 0), side - 1) for x in zip(cell, move, gust, strict=True))
        return (row, column), toll[row][column]

    return Problem(
        lambda cell, move, rng: settle(cell, move, gusts[rng.choice(5, p=chances)]),
        lambda cell, move: [
            (p, *settle(cell, move, g)) for p, g in zip(chances, gusts, strict=True)
        ],
        discount=0.98,
        reward_range=(1, 3),
        states=list(product(range(side), repeat=2)),
        actions=gusts[1:],
        terminal=[(side - 1, side - 1)],
        minimize=True,
    )


def battery():
    """Charge or discharge against a price that wanders and an exponential load."""
    top, prices = 10, np.linspace(1, 3, 5).tolist()
    loads = np.diff(stats.expon(scale=2).cdf(range(9)), append=1.0)

    def settle(state, charge, load, drift):
        level, price = state
        bought = load + (1.1 * charge if charge > 0 else charge)
        cost = prices[price] * (bought if bought > 0 else 0.3 * bought) + 0.03 * charge**2
        return (level + charge, min(max(price + drift, 0), 4)), cost

    def step(state, charge, rng):
        return settle(state, charge, min(int(rng.exponential(2)), 8), rng.integers(-1, 2))

    def outcomes(state, charge):
        for (load, p), drift in product(enumerate(loads), (-1, 0, 1)):
            yield p / 3, *settle(state, charge, load, drift)

    return Problem(
        step,
        outcomes,
        discount=0.95,
        reward_range=(-3, 35),
        states=list(product(range(top + 1), range(5))),
        actions=lambda state: range(max(-3, -state[0]), min(3, top - state[0]) + 1),
        minimize=True,
    )


def claims():
    """Pick one of five contracts in each market. Each carries a rare, large claim."""
    rng = np.random.default_rng(7)
    risk = rng.uniform(0.002, 0.03, (20, 5))
    premium = 40 * risk + rng.uniform(0, 0.3, (20, 5))

    def step(market, contract, rng):
        claim = 40.0 * (rng.random() < risk[market, contract])
        return (market + rng.integers(1, 3)) % 20, premium[market, contract] - claim

    def outcomes(market, contract):
        for move, claim in product((1, 2), (0, 1)):
            chance = risk[market, contract] if claim else 1 - risk[market, contract]
            yield chance / 2, (market + move) % 20, premium[market, contract] - 40.0 * claim

    return Problem(
        step, outcomes, discount=0.9, reward_range=(-40, 2), states=range(20), actions=range(5)
    )


TUNED_ON = {
    "taxi": problems.taxi,
    "inventory": problems.inventory,
    "queue": problems.queue,
    "frozen lake": frozen_lake,
    "reservoir": reservoir,
    "maintenance": maintenance,
    "pricing": pricing,
    "claims": claims,
}
HELD_OUT = {
    "car rental": problems.car_rental,
    "lead time": lambda: problems.inventory(20, largest_order=8, lead_time=2),
    "fishery": fishery,
    "two queues": two_queues,
    "windy grid": windy_grid,
    "battery": battery,
}
ORDINARY = TUNED_ON | HELD_OUT | EVERYDAY
GROUPS = {
    "all": ORDINARY,
    "held out (* and †)": HELD_OUT | EVERYDAY,
    "written after tracing (†)": EVERYDAY,
    "the original set (no †)": TUNED_ON | HELD_OUT,
}


def marked(name):
    return name + ("*" if name in HELD_OUT else "†" if name in EVERYDAY else "")


def mean_rows(found):
    """Each group's geometric means, from a row of numbers for each problem that was measured."""
    groups = {title: [found[n] for n in names if n in found] for title, names in GROUPS.items()}
    return [
        [f"geometric mean, {title}", *map(rounded, stats.gmean(rows))]
        for title, rows in groups.items()
        if rows
    ]

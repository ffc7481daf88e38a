"""More ordinary problems, written after tracing was and never tuned on.

Each step is as a user might write it. Its model shares only constants with it, and is worked out
from SciPy's laws.
"""

from itertools import product

import numpy as np
from scipy import stats

from dualmdp.problems import Problem


def _capped(law, cap):
    """The values of ``min(X, cap)`` for a count X, each with its probability."""
    return enumerate([*law.pmf(np.arange(cap)), law.sf(cap - 1)])


def ward():
    """Admit planned patients to a ward, and leave beds for the night's emergencies."""
    beds, most_turned_away = 12, 5

    def step(occupied, planned, rng):
        occupied += planned - rng.binomial(occupied, 0.3)
        emergencies = rng.poisson(1.5)
        turned_away = max(0, occupied + emergencies - beds)
        income = 3.0 * planned - 8.0 * min(turned_away, most_turned_away)
        return min(occupied + emergencies, beds), income

    def outcomes(occupied, planned):
        arrivals = list(_capped(stats.poisson(1.5), beds + most_turned_away))
        for staying, p in enumerate(stats.binom.pmf(range(occupied + 1), occupied, 0.7)):
            for emergencies, q in arrivals:
                excess = staying + planned + emergencies - beds
                fine = 8.0 * float(np.clip(excess, 0, most_turned_away))
                yield p * q, beds + min(excess, 0), 3.0 * planned - fine

    return Problem(
        step, outcomes, discount=0.95, reward_range=(-40, 15), states=beds + 1, actions=6
    )


def repair_shop():
    """Hire mechanics by the day for six machines, each of which breaks or is mended by chance."""
    machines = 6

    def step(broken, mechanics, rng):
        running = machines - broken
        failures = sum(rng.random() < 0.12 for _ in range(running))
        mended = 0
        for _ in range(min(mechanics, broken)):
            if rng.exponential(1.5) < 1:
                mended += 1
        return broken + failures - mended, 2.0 * (running - failures) - 3.5 * mechanics

    def outcomes(broken, mechanics):
        running, served = machines - broken, min(mechanics, broken)
        for lasting, mended in product(range(running + 1), range(served + 1)):
            chance = stats.binom.pmf(lasting, running, 0.88)
            chance *= stats.binom.pmf(mended, served, 1 - np.exp(-1 / 1.5))
            yield chance, machines - lasting - mended, 2.0 * lasting - 3.5 * mechanics

    return Problem(
        step, outcomes, discount=0.95, reward_range=(-14, 12), states=machines + 1, actions=5
    )


def platelets():
    """Order blood platelets that keep for two days, and use the oldest first."""
    largest, most_short = 8, 6

    def step(stock, order, rng):
        demand = rng.negative_binomial(6, 0.6)
        shelf = list(stock)
        for age, units in enumerate(shelf):
            used = min(units, demand)
            shelf[age] -= used
            demand -= used
        expired, left = shelf
        return (left, order), order + 3.0 * expired + 7.0 * min(demand, most_short)

    def outcomes(stock, order):
        old, fresh = stock
        for demand, p in _capped(stats.nbinom(6, 0.6), old + fresh + most_short):
            cost = order + 3.0 * max(old - demand, 0) + 7.0 * max(demand - old - fresh, 0)
            yield p, (int(np.clip(old + fresh - demand, 0, fresh)), order), cost

    return Problem(
        step,
        outcomes,
        discount=0.95,
        reward_range=(0, largest + 7 * most_short),
        states=list(product(range(largest + 1), repeat=2)),
        actions=largest + 1,
        minimize=True,
    )


def irrigation():
    """Water a field before tomorrow's weather is known. The crop likes the soil half wet."""
    top, skies = 12, ["sun", "cloud", "rain"]
    forecast = {"sun": [0.7, 0.2, 0.1], "cloud": [0.3, 0.4, 0.3], "rain": [0.2, 0.3, 0.5]}
    gain = {"sun": -2.0, "cloud": -1.0, "rain": 2.5}

    def step(state, water, rng):
        moisture, sky = state
        sky = str(rng.choice(skies, p=forecast[sky]))
        moisture = int(np.clip(np.round(moisture + water + gain[sky] + rng.normal(0, 0.8)), 0, top))
        return (moisture, sky), 4 - (moisture - 7) ** 2 / 6 - 0.6 * water

    def outcomes(state, water):
        for sky, p in zip(skies, forecast[state[1]], strict=True):
            below = stats.norm.cdf(np.arange(top) + 0.5, state[0] + water + gain[sky], 0.8)
            for moisture, q in enumerate(np.diff(below, prepend=0.0, append=1.0)):
                yield p * q, (moisture, sky), 4 - (moisture - 7) ** 2 / 6 - 0.6 * water

    return Problem(
        step,
        outcomes,
        discount=0.95,
        reward_range=(-7, 4),
        states=list(product(range(top + 1), skies)),
        actions=5,
    )


def auction():
    """Bid for stock at second-price auctions, and sell it on. The model has the mean price paid."""
    room = 10

    def step(stock, bid, rng):
        profit = -0.1 * stock
        if stock > 0 and rng.random() < 0.45:
            stock -= 1
            profit += 9.0
        best_rival = rng.lognormal(mean=1.5, sigma=0.4)
        if stock < room and bid > best_rival:
            stock += 1
            profit -= best_rival
        return stock, profit

    def outcomes(stock, bid):
        score = (np.log(bid) - 1.5) / 0.4
        outbids = stats.norm.cdf(score)
        price = np.exp(1.5 + 0.4**2 / 2) * stats.norm.cdf(score - 0.4) / outbids
        for sold, p in enumerate([0.55, 0.45] if stock else [1.0]):
            wins, income = outbids if stock - sold < room else 0.0, 9.0 * sold - 0.1 * stock
            yield p * (1 - wins), stock - sold, income
            if wins:
                yield p * wins, stock - sold + 1, income - price

    return Problem(
        step,
        outcomes,
        discount=0.97,
        reward_range=(-9, 9),
        states=room + 1,
        actions=[2, 3, 4, 5, 6, 7, 8],
    )


EVERYDAY = {
    "ward": ward,
    "repair shop": repair_shop,
    "platelets": platelets,
    "irrigation": irrigation,
    "auction": auction,
}

"""Problems that should defeat structured noise."""

from functools import cache

import numpy as np
from scipy import linalg, special, stats

from dualmdp import problems
from dualmdp.problems import Problem


def unrelated_gaussians():
    """A Garnet whose every number comes from a generator that is seeded anew for each action."""
    garnet = problems.garnet(15, 5, 3)
    _, _, P, means = garnet.model.to_pairs()

    def step(state, action, rng):
        own = np.random.default_rng([rng.integers(2**62), action])
        after, reward = garnet.simulator.step(state, action, own)
        return after, reward + own.normal(0, 2)

    def outcomes(state, action):
        pair = 5 * state + action
        return [(p, after, means[pair]) for after, p in enumerate(P[[pair]].toarray()[0])]

    return Problem(step, outcomes, discount=0.9, reward_range=(-12, 13), states=15, actions=5)


def draw_per_customer():
    """Each of a Poisson number of customers draws a budget, and then perhaps a wish to buy."""
    top, prices = 20, [2.0, 3.0, 4.0, 5.0, 6.0]

    def settle(stock, price, sold):
        return min(stock - sold + 4, top), price * sold - 0.1 * stock

    def step(stock, price, rng):
        sold = 0
        for _ in range(rng.poisson(25)):
            sold += sold < stock and rng.wald(3, 4) > price and rng.random() < 0.7
        return settle(stock, price, sold)

    def outcomes(stock, price):
        buyers = stats.poisson(25 * 0.7 * stats.invgauss(3 / 4, scale=4).sf(price))
        for sold, p in enumerate(np.diff(buyers.cdf(range(stock)), prepend=0.0, append=1.0)):
            yield p, *settle(stock, price, sold)

    return Problem(
        step, outcomes, discount=0.9, reward_range=(-2, 120), states=top + 1, actions=prices
    )


def event_simulation():
    """Staff one period of an M/M/c queue with 12 places, simulated event by event in SimPy."""
    import simpy

    places, arrival, service, wage = 12, 6.0, 2.0, 1.5

    def step(waiting, staff, rng):
        world, present = simpy.Environment(), [waiting]
        desks = simpy.Resource(world, staff)

        def customer():
            with desks.request() as turn:
                yield turn
                yield world.timeout(rng.exponential(1 / service))
            present[0] -= 1

        def door():
            while True:
                yield world.timeout(rng.exponential(1 / arrival))
                if present[0] < places:
                    present[0] += 1
                    world.process(customer())

        for process in [customer() for _ in range(waiting)] + [door()]:
            world.process(process)
        world.run(until=1)
        return present[0], wage * staff + present[0]

    @cache
    def period(staff):
        departures = service * np.minimum(np.arange(1, places + 1), staff)
        rates = np.diag(np.full(places, arrival), 1) + np.diag(departures, -1)
        return np.maximum(linalg.expm(rates - np.diag(rates.sum(axis=1))), 0)

    def outcomes(waiting, staff):
        return [(p, after, wage * staff + after) for after, p in enumerate(period(staff)[waiting])]

    options = {"states": places + 1, "actions": range(2, 7), "minimize": True}
    return Problem(step, outcomes, discount=0.9, reward_range=(0, 21), **options)


HOSTILE = {
    "unrelated Gaussians": unrelated_gaussians,
    "a draw per customer": draw_per_customer,
    "SimPy": event_simulation,
}

# Laws of a leg's cost, each with mean 1. Only the first three are drawn by their inverse CDF.
LEG_COSTS = {
    "normal": lambda rng: rng.normal(1, 1),
    "lognormal": lambda rng: rng.lognormal(-0.5, 1),
    "poisson": lambda rng: rng.poisson(0.2) * 5.0,
    "wald": lambda rng: rng.wald(1, 0.5),
    "dirichlet": lambda rng: 3 * rng.dirichlet([0.5, 0.5, 0.5])[2],
    "zipf": lambda rng: rng.zipf(3.5) * special.zeta(3.5) / special.zeta(2.5),
    "reseeded": lambda rng: rng.spawn(1)[0].exponential(),
}


def toll_road(law, dearer):
    """Pay a known toll, or take 40 uncertain legs that cost 2% more or less in all."""
    legs, discount, draw = 40, 0.999, LEG_COSTS[law]
    toll = sum(discount**leg for leg in range(legs)) / (1.02 if dearer else 0.98)

    def step(leg, action, rng):
        return (legs, toll) if action == "toll" else (leg + 1, draw(rng))

    return Problem(
        step,
        lambda leg, action: [(1.0, legs, toll) if action == "toll" else (1.0, leg + 1, 1.0)],
        discount=discount,
        reward_range=(-10, 200),
        states=legs + 1,
        actions=lambda leg: ["toll", "drive"] if leg == 0 else ["drive"],
        start=0,
        terminal=[legs],
        minimize=True,
    )

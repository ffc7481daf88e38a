"""Problems with closed forms, on whose misses no allowance in `compare`'s intervals was tuned.

Each gives a simulator, two policies, the options and the two true values. `benchmarks.compare`
measures them.
"""

import math

import dualmdp as dm


def _both_actions():
    return {"0": lambda state: 0, "1": lambda state: 1}


def waits(load, budget):
    """Successive waits in an M/M/1 queue that starts empty. Action 1 is quicker."""

    def step(wait, action, rng):
        service = load * (1 - 0.05 * action) * rng.exponential()
        return max(wait + service - rng.exponential(), 0.0), wait

    simulator = dm.Simulator(step, actions=2, start=0.0, minimize=True)
    truth = [x * x / (1 - x) for x in (load, 0.95 * load)]
    return simulator, _both_actions(), {"average": True, "budget": budget}, truth


def reorder(budget, extras=False):
    """(s, S) rules with exponential demand. The `extras` are sales so far and an unused price."""
    top, fixed, short = 6.0, 8.0, 9.0

    def step(level, order, rng):
        level = (top if order else level) - rng.exponential()
        return level, fixed * order + max(level, -short * level)

    def with_extras(state, order, rng):
        level, cost = step(state[0], order, rng)
        sold = state[1] + (top if order else state[0]) - level
        return (level, sold, state[2] + rng.normal()), cost

    def cost(low):
        """After ordering, the level has an atom at S and as large a density on (s, S)."""
        atom = top - 1 + (1 + short) * math.exp(-top)
        spread = (top**2 - low**2) / 2 - (top - low)
        spread += (1 + short) * (math.exp(-low) - math.exp(-top))
        return (fixed + atom + spread) / (1 + top - low)

    def rule(low):
        return lambda state: int((state[0] if extras else state) < low)

    start = (0.0, 0.0, 0.0) if extras else 0.0
    simulator = dm.Simulator(with_extras if extras else step, actions=2, start=start, minimize=True)
    policies = {"3": rule(3.0), "1": rule(1.0)}
    return simulator, policies, {"average": True, "budget": budget}, [cost(3.0), cost(1.0)]


def autoregression(budget, discount):
    """The cost is the square of an AR(1) state that starts at 3, and action 1 damps it."""

    def step(x, action, rng):
        return (0.9 - 0.2 * action) * x + rng.normal(), x * x + action

    def cost(action):
        kept = (0.9 - 0.2 * action) ** 2
        steady = 1 / (1 - kept)
        return (steady + action) / (1 - discount) + (9 - steady) / (1 - discount * kept)

    simulator = dm.Simulator(step, actions=2, start=3.0, minimize=True)
    return simulator, _both_actions(), {"discount": discount, "budget": budget}, [cost(0), cost(1)]


def ruin(goal, budget):
    """The chance that a gambler with half of the goal reaches it."""

    def step(held, action, rng):
        return held + (1 if rng.random() < 0.48 + 0.04 * action else -1), 0.0

    simulator = dm.Simulator(step, actions=2, start=goal // 2, terminal={0: 0, goal: 1})
    truth = [1 / (1 + ((1 - up) / up) ** (goal // 2)) for up in (0.48, 0.52)]
    return simulator, _both_actions(), {"discount": 1, "budget": budget}, truth


def replacement(budget, discount=None):
    """A part with an exponential life is replaced when it fails, or at the age of 1 or 2."""

    def step(state, action, rng):
        life, age = rng.exponential(), 1.0 + action
        return state, 5.0 if life < age else 1.0, False, {"years": min(life, age)}

    def cost(age):
        failed = 1 - math.exp(-age)
        if discount is None:
            return (1 + 4 * failed) / failed
        rate = 1 - math.log(discount)
        left = math.exp(-rate * age)
        return (1 + 4 * failed) / (1 - (1 - left) / rate - left)

    simulator = dm.Simulator(step, actions=2, start=0, minimize=True, duration="years")
    criterion = {"average": True} if discount is None else {"discount": discount}
    return simulator, _both_actions(), criterion | {"budget": budget}, [cost(1.0), cost(2.0)]


def savings(budget):
    """A tenth of a fund is spent each year. Action 1 invests the rest, and 0 half of it."""

    def step(fund, action, rng):
        share = 0.5 + 0.5 * action
        return 0.9 * fund * (1 - share + share * rng.lognormal(0.05, 0.3, len(fund))), 0.1 * fund

    def value(share):
        growth = 0.9 * (1 - share + share * math.exp(0.05 + 0.3**2 / 2))
        return 0.1 * (1 - growth**10) / (1 - growth) + growth**10

    simulator = dm.Simulator.batched(step, actions=2, start={0.5: 0.5, 1.5: 0.5})
    options = {"horizon": 10, "final": lambda fund: fund, "budget": budget}
    return simulator, _both_actions(), options, [value(0.5), value(1.0)]


PROBLEMS = {
    "waits at load 0.8": lambda: waits(0.8, 10_000),
    "(s, S), average": lambda: reorder(2000),
    "(s, S), with parts that drift": lambda: reorder(2000, extras=True),
    "AR(1), discount 0.95": lambda: autoregression(2000, 0.95),
    "AR(1), discount 0.99": lambda: autoregression(6000, 0.99),
    "ruin, goal 10": lambda: ruin(10, 2000),
    "ruin, goal 20": lambda: ruin(20, 10_000),
    "replacement, average": lambda: replacement(2000),
    "replacement, discount 0.95": lambda: replacement(2000, 0.95),
    "savings, horizon 10": lambda: savings(2000),
    "savings, many runs": lambda: savings(100_000),
}

"""Problems with too many states to list, and how far from optimal a policy is on each.

``python -m benchmarks.large_problems [name ...]`` prints each optimum, and the gap of a usual rule.

Each has a plain step as a user would write it, and a batched twin with the same law. Where the
optimum is known, a gap is the mean *loss* along the policy's own runs: what each of its actions
gives up by the optimal values. That has the mean of the policy's regret, and far less noise than
its cost. The problems that are `held_out` were not used to choose any constant.
"""

import math
import os
import sys
import time
from functools import cached_property
from itertools import product
from pathlib import Path

import numba
import numpy as np
from scipy import stats
from scipy.ndimage import map_coordinates

import dualmdp as dm
from benchmarks.shared import print_table

CACHE = Path(os.environ.get("DUALMDP_REFERENCES", Path.home() / ".cache" / "dualmdp-references"))


def cached(name, solve):
    file = CACHE / f"{name}.npy"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = CACHE / f"{name}.{os.getpid()}.npy"
        np.save(draft, solve())
        draft.replace(file)
    return np.load(file)


class Problem:
    """A subclass gives `step`, its twin `steps` on arrays, and `losses`, or a `gap` of its own."""

    held_out = False
    baseline = None
    options = {"minimize": True}
    criterion = {"average": True}
    runs, warm_up, length = 256, 0, 0

    def simulator(self):
        return dm.Simulator(self.step, actions=self.actions, start=self.start, **self.options)

    def twin(self):
        return dm.Simulator.batched(
            self.steps, actions=self.actions, start=self.start, **self.options
        )

    def gap(self, policy):
        """Percent above the optimal cost, or below the optimal reward.

        `policy` answers ``policy[states]`` (or ``policy[t, states]``) for an array of states, or is
        a plain function of one state.
        """
        discount = self.criterion.get("discount", 1.0)
        total = sum(
            discount**t * self.losses(t, states, actions).sum()
            for t, states, actions in self.visits(policy)
        )
        periods = self.length if "average" in self.criterion else 1
        return float(100 * total / (self.runs * periods * self.optimum))

    def visits(self, policy):
        """The stage, states and actions of the runs that are still going, after the warm-up."""
        rng = np.random.default_rng(2024)
        starts = [self.start(rng) if callable(self.start) else self.start for _ in range(self.runs)]
        states = np.array(starts, float)
        for t in range(self.warm_up + self.length):
            actions = self.decide(policy, t, states)
            if t >= self.warm_up:
                yield t, states, actions
            states, _, *more = self.steps(states, actions, rng)
            if more and not len(states := states[~more[0]]):
                return

    def decide(self, policy, t, states):
        stage = (t,) if "horizon" in self.criterion else ()
        if hasattr(policy, "__getitem__"):
            return np.asarray(policy[(*stage, states) if stage else states], int)
        is_whole = not callable(self.start) and isinstance(self.start[0], int)
        rows = (states.astype(int) if is_whole else states).tolist()
        return np.array([policy(*stage, tuple(row)) for row in rows])


class LostSales(Problem):
    """Zipkin's: Poisson(5) demand, holding cost 1, and a penalty of 9 for each lost sale.

    The state is the stock on hand, and then the orders on their way, the oldest first. Beyond a
    lead time of 4, the "optimum" is the best published cost, from Deep Controlled Learning.
    """

    actions = range(13)
    PENALTY, MOST_STOCK = 9.0, 60
    PUBLISHED = {4: 6.8359, 6: 7.229, 8: 7.491, 10: 7.676}

    def __init__(self, lead_time):
        self.start, self.optimum = (0,) * lead_time, self.PUBLISHED[lead_time]
        self.runs, self.warm_up, self.length = (512, 50, 150) if lead_time == 4 else (1024, 60, 500)

    @staticmethod
    def step(state, order, rng):
        stock, demand = state[0], rng.poisson(5)
        left = max(stock - demand, 0)
        return (left + state[1], *state[2:], order), left + 9.0 * max(demand - stock, 0)

    @staticmethod
    def steps(states, orders, rng):
        surplus = states[:, 0] - rng.poisson(5, len(states))
        left = np.maximum(surplus, 0)
        after = np.column_stack([left + states[:, 1], states[:, 2:], orders])
        return after, left + 9.0 * (left - surplus)

    def baseline(self, state):
        """Capped base-stock."""
        return min(max(5 * len(state) + 9 - sum(state), 0), 5)

    def expected_cost(self, stock):
        left = stock * stats.poisson.cdf(stock, 5) - 5 * stats.poisson.cdf(stock - 1, 5)
        return left + self.PENALTY * (left - stock + 5)

    def gap(self, policy):
        """From the expected cost of each stock that is met, unless the table of losses serves."""
        visits = [(states.astype(int), orders) for _, states, orders in self.visits(policy)]
        states, orders = map(np.concatenate, zip(*visits, strict=True))
        if len(self.start) == 4 and states[:, 0].max() <= self.MOST_STOCK:
            costs = self.costs[tuple(states.T)]
            losses = costs[np.arange(len(orders)), orders] - costs.min(axis=1)
            return float(100 * losses.mean() / self.optimum)
        shares = np.bincount(states[:, 0]) / len(states)
        return float(100 * (shares @ self.expected_cost(np.arange(len(shares))) / self.optimum - 1))

    @cached_property
    def costs(self):
        """The relative cost of each state and order at a lead time of 4."""
        return cached("lost-sales-4", self._solve)

    def _solve(self):
        stocks, size = np.arange(self.MOST_STOCK + 1), len(self.actions)
        leaves = stats.poisson.pmf(stocks[:, None] - stocks, 5)
        leaves[:, 0] = stats.poisson.sf(stocks - 1, 5)
        arrived = np.minimum(stocks[:, None] + np.arange(size), self.MOST_STOCK)
        now = self.expected_cost(stocks).reshape(-1, 1, 1, 1, 1)
        bias, change = np.zeros((len(stocks), size, size, size)), np.array([0, np.inf])
        while np.ptp(change) > 1e-6:
            costs = now + np.tensordot(leaves, bias[arrived], 1)
            change = costs.min(axis=-1) - bias
            bias += 0.8 * (change - change.flat[0])  # Damped, against the period of the pipeline.
        assert abs(change.mean() - self.optimum) < 1e-4
        return costs.astype(np.float32)


class CrissCross(Problem):
    """Dai and Gluzman's balanced network, uniformised, with the number of jobs as the cost.

    One server of rate 2 works on the first queue (action 0), whose jobs move on to the second, or
    on the third (action 1). Another of rate 1 has the second. The gap is measured with the queues
    cut at `box`, so that of a policy that lets them run away is large, and yet understated.
    """

    actions, start = (0, 1), (0, 0, 0)

    def __init__(self, load, box, periods):
        self.load, self.box, self.periods = load, box, periods

        def step(jobs, action, rng):
            first, second, third = jobs
            event = rng.random() * (2 * load + 3)
            if event < load:
                first += 1
            elif event < 2 * load:
                third += 1
            elif event < 2 * load + 1:
                second = max(second - 1, 0)
            elif action == 0 and first:
                first, second = first - 1, second + 1
            elif action == 1 and third:
                third -= 1
            return (first, second, third), float(sum(jobs))

        self.step = step

    def steps(self, jobs, actions, rng):
        cuts = np.array([1, 2, 2]) * self.load + [0, 0, 1]
        event = cuts.searchsorted(rng.random(len(jobs)) * (2 * self.load + 3), side="right")
        moves = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0], [-1, 1, 0], [0, 0, -1]])
        after = jobs + moves[event + (event == 3) * np.asarray(actions, int)]
        return np.where(after.min(axis=1, keepdims=True) < 0, jobs, after), 1.0 * jobs.sum(axis=1)

    @staticmethod
    def baseline(jobs):
        """Serve the third queue first, unless the second is about to run dry."""
        first, second, third = jobs
        return int(third > 0 and not (first and second < 2))

    @cached_property
    def bias(self):
        name = f"criss-cross-{self.load}-{'-'.join(map(str, self.box))}"
        return cached(name, lambda: _criss_cross_bias(np.zeros(self.box), self.load))

    @property
    def optimum(self):
        rises = self.bias[1, 0, 0] + self.bias[0, 0, 1] - 2 * self.bias[0, 0, 0]
        return self.load * rises / (2 * self.load + 3)

    def gap(self, policy):
        states = np.indices(self.box).reshape(3, -1).T.astype(float)
        table = self.decide(policy, 0, states).reshape(self.box).astype(np.int8)
        loss = _criss_cross_loss(table, self.bias, self.load, self.periods)
        return float(100 * loss / self.optimum)


@numba.njit(cache=True, fastmath=True)
def _criss_cross_bias(bias, load):
    """Relative value iteration, until no state's change in a sweep is above 1e-4."""
    firsts, seconds, thirds = bias.shape
    rate, after, sweeps = 2 * load + 3, bias.copy(), 0
    while True:
        gain = load * (bias[1, 0, 0] + bias[0, 0, 1] - 2 * bias[0, 0, 0]) / rate
        for x in range(firsts):
            for y in range(seconds):
                here, more = bias[x, y], bias[min(x + 1, firsts - 1), y]
                served = bias[x - 1, y + 1] if x > 0 and y < seconds - 1 else here
                left, new = bias[x, max(y - 1, 0)], after[x, y]
                for z in range(thirds):
                    new[z] = x + y + z - gain + (load * more[z] + left[z]) / rate
                for z in range(thirds - 1):
                    new[z] += load / rate * here[z + 1]
                    new[z + 1] += 2 / rate * min(served[z + 1], here[z])
                new[-1] += load / rate * here[-1]
                new[0] += 2 / rate * min(served[0], here[0])
        bias, after, sweeps = after, bias, sweeps + 1
        if sweeps % 200 == 0 and np.abs(bias - after).max() < 1e-4:
            return bias


@numba.njit(cache=True)
def _criss_cross_loss(table, bias, load, periods):
    np.random.seed(2024)  # noqa: NPY002
    firsts, seconds, thirds = bias.shape
    x = y = z = 0
    rate, total = 2 * load + 3, 0.0
    for _ in range(periods):
        passes = int(x > 0 and y < seconds - 1)
        by_first, by_third = bias[x - passes, y + passes, z], bias[x, y, max(z - 1, 0)]
        total += (by_third if table[x, y, z] else by_first) - min(by_first, by_third)
        event = np.random.random() * rate  # noqa: NPY002
        if event < load:
            x = min(x + 1, firsts - 1)
        elif event < 2 * load:
            z = min(z + 1, thirds - 1)
        elif event < 2 * load + 1:
            y = max(y - 1, 0)
        elif table[x, y, z]:
            z = max(z - 1, 0)
        else:
            x, y = x - passes, y + passes
    return 2 / rate * total / periods


class MountainCar(Problem):
    """Gymnasium's MountainCar-v0. The gap is the mean steps to the top above 100, cut at 200."""

    actions, optimum = range(3), 100.0
    criterion = {"discount": 0.99}
    runs, length = 200, 200

    @staticmethod
    def start(rng):
        return rng.uniform(-0.6, -0.4), 0.0

    @staticmethod
    def step(state, push, rng):
        position, speed = state
        speed = min(max(speed + 0.001 * (push - 1) - 0.0025 * math.cos(3 * position), -0.07), 0.07)
        position = min(max(position + speed, -1.2), 0.6)
        if position == -1.2:
            speed = max(speed, 0.0)
        return (position, speed), 1.0, position >= 0.5 and speed >= 0

    @staticmethod
    def steps(states, pushes, rng):
        position, speed = states.T
        speed = np.clip(speed + 0.001 * (pushes - 1) - 0.0025 * np.cos(3 * position), -0.07, 0.07)
        position = np.clip(position + speed, -1.2, 0.6)
        speed = np.where(position == -1.2, np.maximum(speed, 0.0), speed)
        done = (position >= 0.5) & (speed >= 0)
        return np.column_stack([position, speed]), np.ones(len(states)), done

    @staticmethod
    def baseline(state):
        return 2 if state[1] >= 0 else 0

    def mean_steps(self, policy):
        return sum(len(states) for _, states, _ in self.visits(policy)) / self.runs

    def gap(self, policy):
        return self.mean_steps(policy) - self.optimum


class CartPole(MountainCar):
    """Gymnasium's CartPole-v1. The gap is the percent of 500 steps that the pole is not held."""

    actions, optimum, options, length = range(2), 500.0, {}, 500

    @staticmethod
    def start(rng):
        return tuple(rng.uniform(-0.05, 0.05, 4).tolist())

    @staticmethod
    def step(state, push, rng, library=math):
        x, speed, angle, spin = state
        sine, cosine = library.sin(angle), library.cos(angle)
        pull = (20.0 * push - 10 + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * pull) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        x, speed = x + 0.02 * speed, speed + 0.02 * (pull - 0.05 * turn * cosine / 1.1)
        angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
        return (x, speed, angle, spin), 1.0, (abs(x) > 2.4) | (abs(angle) > math.pi / 15)

    @staticmethod
    def steps(states, pushes, rng):
        after, _, done = CartPole.step(states.T, pushes, rng, np)
        return np.column_stack(after), np.ones(len(states)), done

    @staticmethod
    def baseline(state):
        return int(state[2] > 0)

    def gap(self, policy):
        return 100 * (1 - self.mean_steps(policy) / self.optimum)


class Reservoir(Problem):
    """Two years of monthly releases, with a real level, up to 61 actions and two draws a step.

    The state is the level, and the logarithm of the last inflow over its median. Water that is
    left at the end is worth 0.1 a unit. The optimum is from a fine grid.
    """

    CAPACITY, MOST, MONTHS = 150.0, 60, 24
    LEVELS, WETNESS = np.linspace(0, CAPACITY, 301), np.linspace(-2.5, 2.5, 51)
    start, options = (60.0, 0.0), {}
    criterion = {"horizon": MONTHS, "final": lambda state: 0.1 * state[0]}
    runs, length = 512, MONTHS

    @staticmethod
    def actions(state):
        return range(min(int(state[0]), 60) + 1)

    @staticmethod
    def step(state, release, rng):
        level, wetness = state
        wetness = 0.7 * wetness + 0.4 * rng.standard_normal()
        level = min(level - release + 20 * math.exp(wetness), 150.0)
        return (level, wetness), rng.uniform(0.5, 1.5) * 2 * math.sqrt(release)

    @staticmethod
    def steps(states, releases, rng):
        wetness = 0.7 * states[:, 1] + 0.4 * rng.standard_normal(len(states))
        level = np.minimum(states[:, 0] - releases + 20 * np.exp(wetness), 150.0)
        prices = rng.uniform(0.5, 1.5, len(states))
        return np.column_stack([level, wetness]), prices * 2 * np.sqrt(releases)

    @staticmethod
    def baseline(t, state):
        return min(int(state[0]), 22)

    @cached_property
    def kept(self):
        """For each month, the expected value of each level after the release, and each wetness."""
        return cached("reservoir", self._solve)

    @property
    def optimum(self):
        return self._values(self.kept[0], *np.array([self.start]).T).max()

    def losses(self, t, states, releases):
        values = self._values(self.kept[t], *states.T)
        return values.max(axis=1) - values[np.arange(len(states)), releases]

    def _values(self, kept, level, wetness):
        releases = np.arange(self.MOST + 1)
        left = level[..., None] - releases
        values = 2 * np.sqrt(releases) + self._between(kept, left, wetness[..., None])
        return np.where(left >= 0, values, -np.inf)

    def _between(self, table, level, wetness):
        places = np.broadcast_arrays(level * 2, (wetness + 2.5) * 10)
        return map_coordinates(table, places, order=1, mode="nearest")

    def _solve(self):
        level, wetness = np.meshgrid(self.LEVELS, self.WETNESS, indexing="ij")
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        next_wetness = 0.7 * wetness[..., None] + 0.4 * nodes
        next_level = np.minimum(level[..., None] + 20 * np.exp(next_wetness), self.CAPACITY)
        value, kept = 0.1 * level, []
        for _ in range(self.MONTHS):
            kept.append(self._between(value, next_level, next_wetness) @ weights / weights.sum())
            value = self._values(kept[-1], level, wetness).max(axis=-1)
        return np.array(kept[::-1])


class Scheduling(Problem):
    """One server and ten classes of job in continuous time, at a load of 0.8. It may not idle.

    The cμ rule is optimal: serve the class with the highest holding cost times rate. Under it, the
    cost is a sum over k of a weight times the work waiting in the best k classes, so the optimum
    and the losses have closed forms.
    """

    RATES = np.array([1.0, 3.0, 0.6, 2.0, 1.5, 0.8, 4.0, 1.2, 2.5, 0.7])
    HOLDING = np.array([4.0, 0.5, 9.0, 1.0, 6.0, 1.0, 3.0, 2.5, 0.4, 10.0])
    ARRIVALS = 0.08 * RATES
    start, options = (0,) * 10, {"minimize": True, "duration": "hours"}
    warm_up, length = 100, 150

    def __init__(self):
        rates, holding = self.RATES.tolist(), self.HOLDING.tolist()
        cuts = self.ARRIVALS.cumsum().tolist()

        def step(jobs, served, rng):
            rate = cuts[-1] + (rates[served] if jobs[served] else 0.0)
            hours, event, after = rng.exponential(1 / rate), rng.random() * rate, list(jobs)
            if event < cuts[-1]:
                after[sum(event >= cut for cut in cuts)] += 1
            else:
                after[served] -= 1
            cost = hours * sum(c * n for c, n in zip(holding, jobs, strict=True))
            return tuple(after), cost, False, {"hours": hours}

        self.step = step
        self._order = np.argsort(-self.HOLDING * self.RATES)
        index = (self.HOLDING * self.RATES)[self._order]
        loads = (self.ARRIVALS / self.RATES)[self._order].cumsum()
        self._weights = (index - np.append(index[1:], 0)) / (1 - loads)
        self.optimum = self._weights @ (self.ARRIVALS / self.RATES**2)[self._order].cumsum()

    @staticmethod
    def actions(jobs):
        return [i for i, waiting in enumerate(jobs) if waiting] or [0]

    def steps(self, jobs, served, rng):
        rows, rate, cuts = np.arange(len(jobs)), self._rate(jobs, served), self.ARRIVALS.cumsum()
        hours = rng.exponential(1.0, len(jobs)) / rate
        event, after = cuts.searchsorted(rng.random(len(jobs)) * rate, side="right"), jobs.copy()
        after[rows, np.where(event < 10, event, served)] += np.where(event < 10, 1, -1)
        return after, hours * (jobs @ self.HOLDING), np.zeros(len(jobs), bool), {"hours": hours}

    @staticmethod
    def baseline(jobs):
        """The longest queue."""
        return jobs.index(max(jobs))

    def gap(self, policy):
        lost = hours = 0.0
        for _, jobs, served in self.visits(policy):
            work = (jobs / self.RATES)[:, self._order].cumsum(axis=1)
            passed_over = np.arange(10) < self._order.argsort()[served][:, None]
            lengths = 1 / self._rate(jobs, served)
            lost += lengths @ ((work * passed_over) @ self._weights)
            hours += lengths.sum()
        return float(100 * lost / hours / self.optimum)

    def _rate(self, jobs, served):
        return self.ARRIVALS.sum() + self.RATES[served] * (jobs[np.arange(len(jobs)), served] > 0)


class BasketPut(Problem):
    """A put on the geometric mean of 8 assets, to be exercised (action 1) in one of 12 months.

    That mean is itself lognormal, so the optimum is that of a problem with one part.
    """

    held_out = True
    DRIFT, SPREAD, DISCOUNT = (0.1 - 0.4**2 / 2) / 12, 0.4 / math.sqrt(12), math.exp(-0.1 / 12)
    LOGS = math.log(100) + np.linspace(-1.2, 1.2, 2401)
    actions, start, options = (0, 1), (100.0,) * 8, {}
    runs, length = 8192, 12

    def __init__(self):
        drift, spread = self.DRIFT, self.SPREAD

        def payoff(prices):
            return max(100 - math.prod(prices) ** (1 / 8), 0.0)

        def step(prices, exercise, rng):
            if exercise:
                return prices, payoff(prices), True
            moves = np.exp(drift + spread * rng.standard_normal(8))
            return tuple((moves * prices).tolist()), 0.0, False

        self.step, self.payoff = step, payoff
        self.criterion = {"horizon": 12, "discount": self.DISCOUNT, "final": payoff}

    def steps(self, prices, exercise, rng):
        moves = np.exp(self.DRIFT + self.SPREAD * rng.standard_normal(prices.shape))
        paid = np.maximum(100 - np.exp(np.log(prices).mean(axis=1)), 0)
        return moves * prices, paid * exercise, exercise == 1

    def baseline(self, t, prices):
        return int(self.payoff(prices) > 15)

    @cached_property
    def held(self):
        """For each month, the value of holding on at each of `LOGS`."""
        moves = self.DRIFT + self.SPREAD / 8**0.5 * stats.norm.ppf((np.arange(500) + 0.5) / 500)
        value = paid = np.maximum(100 - np.exp(self.LOGS), 0)
        held = []
        for _ in range(12):
            later = np.interp(self.LOGS + moves[:, None], self.LOGS, value).mean(axis=0)
            held.append(self.DISCOUNT * later)
            value = np.maximum(held[-1], paid)
        return held[::-1]

    @property
    def optimum(self):
        return np.interp(math.log(100), self.LOGS, self.held[0])

    def losses(self, t, prices, exercise):
        logs = np.log(prices).mean(axis=1)
        lead = np.interp(logs, self.LOGS, self.held[t]) - np.maximum(100 - np.exp(logs), 0)
        return np.maximum(np.where(exercise, lead, -lead), 0)


class Workshop(Problem):
    """Sixteen machines wear from 0 to 3, and one crew can renew one a day, or none (action -1).

    The machines are alike, so the optimum is that of a problem that counts those at each wear.
    """

    held_out = True
    RUNNING, RENEWAL, WEARS = np.array([0.0, 0.5, 1.5, 8.0]), np.array([0, 5.0, 6.0, 12.0]), 0.1
    start, criterion = (0,) * 16, {"discount": 0.95}
    length = 120

    @staticmethod
    def actions(wear):
        return [-1, *(machine for machine, level in enumerate(wear) if level)]

    @staticmethod
    def step(wear, renewed, rng):
        wear, cost = list(wear), 0.0
        if renewed >= 0:
            cost, wear[renewed] = (0, 5.0, 6.0, 12.0)[wear[renewed]], 0
        cost += sum((0.0, 0.5, 1.5, 8.0)[level] for level in wear)
        worn = (rng.random(16) < 0.1).tolist()
        return tuple(min(level + more, 3) for level, more in zip(wear, worn, strict=True)), cost

    def steps(self, wear, renewed, rng):
        wear, cost = self._after_renewal(wear, renewed)
        return np.minimum(wear + (rng.random(wear.shape) < self.WEARS), 3), cost

    @staticmethod
    def baseline(wear):
        """Renew a machine only when it has broken down."""
        return wear.index(3) if 3 in wear else -1

    @cached_property
    def tables(self):
        """By the counts at wears 1, 2 and 3: the optimal cost, and that from tomorrow on."""
        return cached("workshop", self._solve)

    @property
    def optimum(self):
        return self.tables[0, 0, 0, 0]

    def losses(self, t, wear, renewed):
        after, cost = self._after_renewal(wear, renewed)
        return cost + self.tables[1][self._counts(after)] - self.tables[0][self._counts(wear)]

    def _after_renewal(self, wear, renewed):
        wear, is_renewed = wear.astype(int), np.arange(16) == np.asarray(renewed)[:, None]
        cost = np.where(is_renewed, self.RENEWAL[wear], self.RUNNING[wear]).sum(axis=1)
        return np.where(is_renewed, 0, wear), cost

    @staticmethod
    def _counts(wear):
        return tuple((wear == level).sum(axis=1) for level in (1, 2, 3))

    def _solve(self):
        states = [counts for counts in product(range(17), repeat=3) if sum(counts) <= 16]
        number = np.full((17, 17, 17), -1)
        number[tuple(np.transpose(states))] = range(len(states))
        chance = stats.binom.pmf(np.arange(17), np.arange(17)[:, None], self.WEARS)
        moves = np.zeros((len(states), len(states)))
        for row, (one, two, three) in zip(moves, states, strict=True):
            new = 16 - one - two - three
            a, b, c = np.indices((new + 1, one + 1, two + 1)).reshape(3, -1)
            chances = chance[new, a] * chance[one, b] * chance[two, c]
            np.add.at(row, number[one + a - b, two + b - c, three + c], chances)
        counts, value = np.array(states), np.zeros(len(states))
        renewed = [number[tuple(np.maximum(counts - unit, 0).T)] for unit in np.eye(3, dtype=int)]
        prices = np.where(counts > 0, self.RENEWAL[1:], np.inf).T
        for _ in range(500):
            later = 0.95 * moves @ value
            left_alone = counts @ self.RUNNING[1:] + later
            value = np.minimum(left_alone, (prices + left_alone[renewed]).min(axis=0))
        return np.array([value[number], later[number]])


PROBLEMS = {
    **{f"lost_sales_{lead_time}": LostSales(lead_time) for lead_time in (4, 6, 8, 10)},
    "criss_cross_medium": CrissCross(0.6, (36, 36, 30), periods=2_000_000),
    "criss_cross_heavy": CrissCross(0.9, (100, 50, 70), periods=10_000_000),
    "mountain_car": MountainCar(),
    "cart_pole": CartPole(),
    "reservoir": Reservoir(),
    "scheduling": Scheduling(),
    "basket_put": BasketPut(),
    "workshop": Workshop(),
}


def main(names):
    rows = []
    for name in names or PROBLEMS:
        problem, began = PROBLEMS[name], time.process_time()
        gap = problem.gap(problem.baseline)
        seconds = time.process_time() - began
        rows.append([name, f"{problem.optimum:.5g}", f"{gap:.3g}", f"{seconds:.1f}"])
    print_table(["problem", "optimum", "gap of the usual rule, %", "CPU seconds"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])

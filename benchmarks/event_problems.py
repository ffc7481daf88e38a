"""Event simulations in the styles that people write them, each with its exact model.

Their costs were set by the exact models alone, so that the best action depends on the state.
"""

import heapq
from collections import deque
from functools import cache
from itertools import product

import numpy as np
import simpy
from scipy import stats

from benchmarks.event_models import at_once, endings, lognormal_moments, over_time
from dualmdp.problems import Problem
from dualmdp.problems.problem import capped_poisson

COSTS = {"discount": 0.9, "minimize": True, "can_end": False}


def call_centre(wage=9.0):
    """SimPy. Staff a shift for a forecast of its calls. Callers hang up, and some would buy."""
    forecasts, lines, talk, patience, buys, sale = range(12, 24), 12, 0.15, 0.1, 0.5, 8.0

    def drifted(forecast, change):
        return min(max(forecast + change, forecasts[0]), forecasts[-1])

    def step(forecast, agents, rng):
        world = simpy.Environment()
        desks, lost = simpy.Resource(world, agents), []

        def caller(worth):
            with desks.request() as turn:
                if not turn.triggered:
                    yield turn | world.timeout(rng.exponential(patience))
                if turn.triggered:
                    yield world.timeout(rng.exponential(talk))
                else:
                    lost.append(worth)

        def switchboard():
            while True:
                yield world.timeout(rng.exponential(1 / forecast))
                worth = 2.0 + sale * (rng.random() < buys)
                if desks.count + len(desks.queue) < lines:
                    world.process(caller(worth))
                else:
                    lost.append(worth)

        world.process(switchboard())
        world.run(until=1)
        return drifted(forecast, int(rng.integers(-2, 3))), wage * agents + sum(lost)

    def outcomes(forecast, agents):
        states, loss = range(lines + 1), (2.0 + sale * buys, sale**2 * buys * (1 - buys))

        def events(present):
            yield (forecast, present + 1, 0, 0) if present < lines else (forecast, present, *loss)
            yield min(present, agents) / talk, present - 1, 0, 0
            yield max(present - agents, 0) / patience, present - 1, *loss

        shift = over_time(states, events, lambda present: wage * agents, 1)
        shift = shift @ at_once(states, lambda present: [(1, 0, 0, 0)])
        for (chance, _, cost), change in product(endings(states, shift, 0), range(-2, 3)):
            yield chance / 5, drifted(forecast, change), cost

    spaces = {"states": forecasts, "actions": range(2, 6)}
    return Problem(step, outcomes, reward_range=(0, 200), **spaces, **COSTS)


def ward(diversion=4.0):
    """A loop over days and patients. Book a week's operations, and leave beds for emergencies."""
    beds, emergencies, goes_home, fee = 14, 0.9, 0.12, 2.0
    states = range(beds + 1)

    def booked(operations, day):
        return len(range(day, operations, 5)) if day < 5 else 0

    def step(occupied, operations, rng):
        cost = 0.0
        for day in range(7):
            occupied -= sum(rng.random() < goes_home for _ in range(occupied))
            for _ in range(booked(operations, day)):
                if occupied < beds:
                    occupied += 1
                    cost -= fee
                else:
                    cost += fee
            for _ in range(rng.poisson(emergencies)):
                if occupied < beds:
                    occupied += 1
                else:
                    cost += diversion
        return occupied, cost

    def discharges(occupied):
        for left, chance in enumerate(stats.binom.pmf(range(occupied + 1), occupied, goes_home)):
            yield chance, occupied - left, 0, 0

    def night(occupied):
        for come, chance in enumerate(capped_poisson(emergencies, 16)):
            yield chance, min(occupied + come, beds), diversion * max(occupied + come - beds, 0), 0

    @cache
    def week(operations):
        morning, evening = at_once(states, discharges), at_once(states, night)
        operation = at_once(states, lambda x: [(1, x + 1, -fee, 0) if x < beds else (1, x, fee, 0)])
        days = [np.linalg.matrix_power(operation, booked(operations, day)) for day in range(7)]
        return np.linalg.multi_dot([morning @ theatre @ evening for theatre in days])

    def outcomes(occupied, operations):
        return endings(states, week(operations), occupied)

    spaces = {"states": states, "actions": range(2, 10, 2)}
    return Problem(step, outcomes, reward_range=(-16, 70), **spaces, **COSTS)


def repair_shop(wage=1.3):
    """An event list, with one helper for all delays. Pay for a pace of repairs for a month."""
    machines, life, idle, parts = 12, 0.35, 8.0, (-1.0, 0.6)
    states = range(machines + 1)

    def step(broken, pace, rng):
        calendar, now, cost = [], 0.0, wage * pace

        def schedule(event, mean):
            heapq.heappush(calendar, (now + rng.exponential(mean), event))

        for _ in range(machines - broken):
            schedule("failure", life)
        if broken:
            schedule("repair", 1 / pace)
        while calendar[0][0] < 1:
            time, event = heapq.heappop(calendar)
            cost += idle * broken * (time - now)
            now = time
            if event == "failure":
                broken += 1
                if broken == 1:
                    schedule("repair", 1 / pace)
            else:
                broken -= 1
                cost += rng.lognormal(*parts)
                schedule("failure", life)
                if broken:
                    schedule("repair", 1 / pace)
        return broken, cost + idle * broken * (1 - now)

    @cache
    def month(pace):
        def events(broken):
            yield (machines - broken) / life, broken + 1, 0, 0
            yield pace * (broken > 0), broken - 1, *lognormal_moments(*parts)

        return over_time(states, events, lambda broken: wage * pace + idle * broken, 1)

    def outcomes(broken, pace):
        return endings(states, month(pace), broken)

    spaces = {"states": states, "actions": (14, 22, 30, 38)}
    return Problem(step, outcomes, reward_range=(0, 150), **spaces, **COSTS)


def depot(rush=1.05):
    """Vectors from scipy.stats. Rush the repair of a spare part when so few are on the shelf.

    Rushed parts are all back by the next quarter.
    """
    parts, demand, slow, fast, stockout = 11, 22.0, 0.8, 0.1, 4.0
    failures, turnaround, urgency = stats.poisson(demand), stats.expon(), stats.gamma(4, scale=0.25)

    def step(away, threshold, rng):
        times = np.sort(rng.uniform(0, 1, failures.rvs(random_state=rng)))
        repairs = turnaround.rvs(len(times), random_state=rng).tolist()
        penalties = (stockout * urgency.rvs(len(times), random_state=rng)).tolist()
        due, cost = [(time, False) for time in rng.exponential(slow, away).tolist()], 0.0
        heapq.heapify(due)
        for now, repair, penalty in zip(times.tolist(), repairs, penalties, strict=True):
            while due and due[0][0] < now:
                heapq.heappop(due)
            if len(due) == parts:
                cost += penalty
            else:
                rushed = parts - len(due) <= threshold
                cost += rush * rushed
                heapq.heappush(due, (now + repair * (fast if rushed else slow), rushed))
        return sum(time > 1 and not rushed for time, rushed in due), cost

    inner = [x for x in product(range(parts + 1), repeat=2) if sum(x) <= parts]

    @cache
    def quarter(threshold):
        def events(state):
            usual, rushed = state
            yield usual / slow, (usual - 1, rushed), 0, 0
            yield rushed / fast, (usual, rushed - 1), 0, 0
            if usual + rushed == parts:
                yield demand, state, stockout, stockout**2 * urgency.var()
            elif parts - usual - rushed <= threshold:
                yield demand, (usual, rushed + 1), rush, 0
            else:
                yield demand, (usual + 1, rushed), 0, 0

        closing = at_once(inner, lambda state: [(1, (state[0], 0), 0, 0)])
        return over_time(inner, events, lambda state: 0, 1) @ closing

    def outcomes(away, threshold):
        for chance, (after, _), cost in endings(inner, quarter(threshold), (away, 0)):
            yield chance, after, cost

    spaces = {"states": parts + 1, "actions": (1, 3, 5, 7)}
    return Problem(step, outcomes, reward_range=(0, 110), **spaces, **COSTS)


def wind_farm(charter=14.0):
    """A vector of draws each day. Charter boats for a month, which sail when the sea is calm."""
    turbines, days, fails, mended, calm, idle = 12, 30, 0.04, 0.25, 1.1, 1.0
    states = range(turbines + 1)

    def step(down, boats, rng):
        cost = charter * boats
        for waves in rng.weibull(2, days).tolist():
            failed = np.count_nonzero(rng.random(turbines - down) < fails)
            if waves < calm:
                down -= int(rng.binomial(min(down, boats), mended))
            down += int(failed)
            cost += idle * down
        return down, cost

    @cache
    def month(boats):
        sails, counts = stats.weibull_min(2).cdf(calm), np.arange(turbines + 1)

        def day(down):
            repairs = sails * stats.binom.pmf(counts, min(down, boats), mended)
            repairs[0] += 1 - sails
            failures = stats.binom.pmf(counts, turbines - down, fails)
            for fixed, failed in product(np.flatnonzero(repairs), np.flatnonzero(failures)):
                after = down - fixed + failed
                yield repairs[fixed] * failures[failed], after, idle * after, 0

        return np.linalg.matrix_power(at_once(states, day), days)

    def outcomes(down, boats):
        for chance, after, cost in endings(states, month(boats), down):
            yield chance, after, cost + charter * boats

    spaces = {"states": states, "actions": range(1, 5)}
    return Problem(step, outcomes, reward_range=(0, 420), **spaces, **COSTS)


def production_line(holding=1.0):
    """SimPy, with one process for both stations. Split a shift's effort between them.

    A job that finds a station full is sent out, and a finished one may fail its inspection.
    """
    room, orders, effort, sent_out, passes = 3, 15.0, 36.0, (2.0, 3.0), 0.85
    states = list(product(range(room + 1), repeat=2))

    def step(state, share, rng):
        world, jobs, costs = simpy.Environment(), list(state), []
        wake = [world.event(), world.event()]

        def deliver(place):
            if jobs[place] == room:
                costs.append(sent_out[place])
                return
            jobs[place] += 1
            if not wake[place].triggered:
                wake[place].succeed()

        def station(place, rate):
            while True:
                if not jobs[place]:
                    wake[place] = world.event()
                    yield wake[place]
                yield world.timeout(rng.exponential(1 / rate))
                if rng.random() < passes:
                    jobs[place] -= 1
                    if place == 0:
                        deliver(1)

        def customers():
            while True:
                yield world.timeout(rng.exponential(1 / orders))
                deliver(0)

        world.process(customers())
        world.process(station(0, share * effort))
        world.process(station(1, (1 - share) * effort))
        world.run(until=1)
        return tuple(jobs), sum(costs) + holding * sum(jobs)

    @cache
    def shift(share):
        def events(state):
            first, second = state
            yield orders, (min(first + 1, room), second), sent_out[0] * (first == room), 0
            moved = (first - 1, min(second + 1, room)), sent_out[1] * (second == room), 0
            yield passes * share * effort * (first > 0), *moved
            yield passes * (1 - share) * effort * (second > 0), (first, second - 1), 0, 0

        return over_time(states, events, lambda state: 0, 1)

    def outcomes(state, share):
        for chance, after, cost in endings(states, shift(share), state):
            yield chance, after, cost + holding * sum(after)

    spaces = {"states": states, "actions": (0.35, 0.5, 0.65)}
    return Problem(step, outcomes, reward_range=(0, 80), **spaces, **COSTS)


def print_shop(delay=6.0):
    """A loop over customers, each with a budget. Quote a price for a week, given the backlog."""
    room, enquiries, pace, budget = 12, 36.0, 14.0, (1.5, 0.5)
    states = range(room + 1)

    def step(backlog, price, rng):
        finishes = deque(np.cumsum(rng.exponential(1 / pace, backlog)).tolist())
        now, cost = 0.0, delay * sum(min(finish, 1) for finish in finishes)
        while (now := now + rng.exponential(1 / enquiries)) < 1:
            while finishes and finishes[0] < now:
                finishes.popleft()
            if rng.lognormal(*budget) > price and len(finishes) < room:
                finishes.append((finishes[-1] if finishes else now) + rng.exponential(1 / pace))
                cost += delay * (min(finishes[-1], 1) - now) - price
        return sum(finish > 1 for finish in finishes), cost

    @cache
    def week(price):
        orders = enquiries * stats.norm(*budget).sf(np.log(price))

        def events(backlog):
            yield orders * (backlog < room), backlog + 1, -price, 0
            yield pace * (backlog > 0), backlog - 1, 0, 0

        return over_time(states, events, lambda backlog: delay * backlog, 1)

    def outcomes(backlog, price):
        return endings(states, week(price), backlog)

    spaces = {"states": states, "actions": (5, 6, 7, 8)}
    return Problem(step, outcomes, reward_range=(-150, 70), **spaces, **COSTS)


def outbreak(upkeep=5.0):
    """Gillespie's method. Set a month's level of hygiene in a care home, given the infections."""
    residents, contact, visitors, recovery, care = 14, 9.0, 0.3, 5.0, 6.0
    states = range(residents + 1)

    def spread(infected, hygiene):
        return (residents - infected) * (contact * infected / residents + visitors) * 0.8**hygiene

    def step(infected, hygiene, rng):
        now, cost = 0.0, upkeep * hygiene**1.5
        while True:
            up, down = spread(infected, hygiene), recovery * infected
            wait = rng.exponential(1 / (up + down))
            cost += care * infected * min(wait, 1 - now)
            now += wait
            if now >= 1:
                return infected, cost
            infected += 1 if rng.random() < up / (up + down) else -1

    @cache
    def month(hygiene):
        def events(infected):
            yield spread(infected, hygiene), infected + 1, 0, 0
            yield recovery * infected, infected - 1, 0, 0

        return over_time(states, events, lambda x: upkeep * hygiene**1.5 + care * x, 1)

    def outcomes(infected, hygiene):
        return endings(states, month(hygiene), infected)

    spaces = {"states": states, "actions": range(4)}
    return Problem(step, outcomes, reward_range=(0, 110), **spaces, **COSTS)


TUNED_ON = {
    "call centre": call_centre,
    "ward": ward,
    "repair shop": repair_shop,
    "depot": depot,
    "wind farm": wind_farm,
}
HELD_OUT = {"production line": production_line, "print shop": print_shop, "outbreak": outbreak}
EVENTS = TUNED_ON | HELD_OUT

"""Published optimal values, beside ours. ``python -m benchmarks.published [name ...]``.

Each problem is posed through the public interface alone. A name picks the rows that contain it.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import gymnasium
import numpy as np

import dualmdp as dm
from benchmarks.shared import print_table


class Published(NamedTuple):
    """`value` is text, so that it shows how many decimals were published."""

    value: str
    solve: Callable[[], dm.Result]

    def agrees(self, found):
        decimals = len(self.value.partition(".")[2])
        return abs(found - float(self.value)) <= 0.5 * 10.0**-decimals


def ready(build, **parameters):
    problem = build(**parameters)
    return dm.solve(problem.model, **problem.criterion)


def criss_cross(places=28, arrival=0.6, rates=(2.0, 1.0, 2.0)):
    """Dai and Gluzman's balanced network at medium load, with the number of jobs as the cost.

    One server works on class 1, which then becomes class 2, or on class 3. Another has class 2.
    """

    def outcomes(jobs, served):
        first, second, third = jobs
        events = [
            (arrival * (first < places - 1), (first + 1, second, third)),
            (arrival * (third < places - 1), (first, second, third + 1)),
            (rates[1] * (second > 0), (first, second - 1, third)),
        ]
        if served == 1 and first and second < places - 1:
            events.append((rates[0], (first - 1, second + 1, third)))
        if served == 3 and third:
            events.append((rates[2], (first, second, third - 1)))
        total = sum(rate for rate, _ in events)
        for rate, after in events:
            if rate:
                yield rate / total, after, sum(jobs) / total, False, {"time": 1 / total}

    def choices(jobs):
        """The classes that have jobs. If neither has, the server idles at class 1."""
        return [served for served in (1, 3) if jobs[served - 1]] or [1]

    states = list(product(range(places), repeat=3))
    model = dm.Model.from_outcomes(
        outcomes, states=states, actions=choices, minimize=True, duration="time"
    )
    return dm.solve(model, average=True)


@cache
def _sepsis():
    import icu_sepsis  # noqa: F401 (It registers the environment.)

    env = gymnasium.make("Sepsis/ICU-Sepsis-v2").unwrapped
    tables = env.dynamics
    model = dm.Model.from_arrays(
        tables["tx_mat"],
        rewards=tables["r_mat"],
        start=dict(enumerate(tables["d_0"])),
        terminal=[713, 714, 715],
    )
    return model, env.expert_policy


def sepsis(policy):
    """The probability of survival."""
    model, expert = _sepsis()
    if policy == "optimal":
        return dm.solve(model, discount=1)
    chances = expert if policy == "expert" else np.full(expert.shape, 1 / expert.shape[1])
    return dm.evaluate(lambda state: dict(enumerate(chances[state])), model, discount=1)


def taxi():
    return dm.solve(dm.from_gymnasium(gymnasium.make("Taxi-v4")), discount=1)


CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def _draw(total, soft, card):
    """A hand with one more card. It is soft if an ace in it counts as 11."""
    hard = total - 10 * soft + card
    return (hard + 10, True) if (soft or card == 1) and hard <= 11 else (hard, False)


@cache
def _stick(total, dealer, soft):
    """The mean winnings of sticking at `total`, against a dealer who draws to 17."""
    if dealer >= 17:
        return 1.0 if dealer > 21 else float(np.sign(total - dealer))
    return sum(p * _stick(total, *_draw(dealer, soft, card)) for card, p in CARDS.items())


def blackjack():
    """Gymnasium's Blackjack-v1 with natural=False and sab=False, which has no table of its own."""

    def outcomes(state, action):
        total, soft, showing = state
        if action == "stick":
            yield 1.0, state, _stick(total, *_draw(0, False, showing)), True
            return
        for card, chance in CARDS.items():
            hand = _draw(total, soft, card)
            bust = hand[0] > 21
            yield chance, (*hand, showing), -1.0 if bust else 0.0, bust

    start = Counter()
    for (first, p), (second, q), (showing, r) in product(CARDS.items(), repeat=3):
        start[*_draw(*_draw(0, False, first), second), showing] += p * q * r
    hands = [*product(range(4, 22), [False]), *product(range(12, 22), [True])]
    states = [(*hand, showing) for hand in hands for showing in CARDS]
    model = dm.Model.from_outcomes(outcomes, states=states, actions=["stick", "hit"], start=start)
    return dm.solve(model, discount=1)


ZIPKIN = {4: ("4.0407", "4.3953", "4.5987", "4.7285"), 9: ("5.4382", "6.0936", "6.5314", "6.8359")}
_lost_sales = partial(ready, dm.problems.lost_sales)

PUBLISHED = {
    f"lost sales, lead time {lead_time}, penalty {penalty}": Published(
        value, partial(_lost_sales, lead_time=lead_time, penalty=penalty)
    )
    for penalty, values in ZIPKIN.items()
    for lead_time, value in enumerate(values, 1)
} | {
    "lost sales with an order cost": Published(
        "11.46305", partial(_lost_sales, penalty=14, order_cost=5)
    ),
    "Tijms' servers": Published("319.380", partial(ready, dm.problems.servers)),
    "criss-cross network": Published("2.829", criss_cross),
    "icu-sepsis, random policy": Published("0.78007", partial(sepsis, "random")),
    "icu-sepsis, expert policy": Published("0.78184", partial(sepsis, "expert")),
    "icu-sepsis, optimal policy": Published("0.87514", partial(sepsis, "optimal")),
    "Taxi-v4": Published("7.93", taxi),
    "Blackjack-v1": Published("-0.046556", blackjack),
}


def measure(name):
    case, began = PUBLISHED[name], time.process_time()
    result = case.solve()
    low, high = result.certificate.value_interval
    return [
        name,
        f"{len(result.states):,}",
        case.value,
        f"{result.start_value:.7f} ± {(high - low) / 2:.0e}",
        "yes" if case.agrees(result.start_value) else "NO",
        f"{time.process_time() - began:.2f}",
    ]


if __name__ == "__main__":
    parts = sys.argv[1:] or [""]
    rows = [measure(name) for name in PUBLISHED if any(part in name for part in parts)]
    print_table(["problem", "states", "published", "ours", "agrees", "CPU seconds"], rows)

"""What tracing costs. ``python -m benchmarks.tracing [boxes] [waste] [large]``.

``waste`` and ``large`` measure time, so nothing else should be running.
"""

import argparse
import multiprocessing
import os
import resource
import time
from copy import copy
from functools import partial

import numpy as np
from scipy.sparse import csr_array

import dualmdp as dm
from benchmarks.calls import MODES, yardstick
from benchmarks.shared import print_table
from examples.staffing import centre

# The ordinary problems whose boxes can be counted by reading the step, with those of each pair.
BOXES = {"frozen lake": 3, "claims": 4, "windy grid": 5, "two queues": 8, "pricing": 13}


def ring(states, strides, actions=10, listed=True):
    """A simulator with twice `strides` boxes a pair, and a function that gives its exact model."""

    def step(place, action, rng):
        after = (place + 37 * action + rng.integers(strides)) % states
        pay = (place * 7919 + action * 104729) % 1000 / 1000
        return after, pay - 2.0 if rng.random() < 0.02 * (action + 1) else pay

    def model():
        place, action = np.divmod(np.arange(states * actions), actions)
        after = ((place + 37 * action)[:, None] + np.arange(strides)) % states
        chances = np.full(after.size, 1 / strides)
        moves = csr_array((chances, after.ravel(), strides * np.arange(len(place) + 1)))
        rewards = (place * 7919 + action * 104729) % 1000 / 1000 - 0.04 * (action + 1)
        return dm.Model.from_pairs(place, action, moves, rewards=rewards)

    space = {"states": states} if listed else {"start": 0}
    return dm.Simulator(step, actions=actions, **space), model


def _largest_error(result, model, discount):
    """Of the values, as a share of the largest."""
    true = dm.solve(model, discount=discount, tolerance=0).value
    errors = [abs(result.value[state] - value) for state, value in true.items()]
    return f"{max(errors) / np.abs(true.array).max():.0e}"


def _kind(result):
    return result.certificate.kind if result.certificate else "none"


def _boxes_row(name, simulator, model, discount, per_pair):
    result = dm.learn(simulator, discount=discount, seed=0)
    count = per_pair * model.known.space.pairs
    counts = [f"{n:,}" for n in (count, result.calls, int(1.5 * count) + 2000)]
    error = _largest_error(result, model, discount)
    return [name, per_pair, *counts, f"{result.calls / count:.2f}", _kind(result), error]


def boxes():
    rows = []
    for name, per_pair in BOXES.items():
        problem = yardstick(name).problem
        simulator = copy(problem.simulator)
        simulator.reward_range = None
        rows.append(_boxes_row(name, simulator, problem.model, problem.discount, per_pair))
    for states, strides, listed in (
        (1000, 1, True),
        (30, 25, True),
        (300, 25, True),
        (300, 10, False),
    ):
        simulator, model = ring(states, strides, listed=listed)
        name = f"ring of {states:,}" + ("" if listed else ", discovered")
        rows.append(_boxes_row(name, simulator, model(), 0.9, 2 * strides))
    columns = "boxes a pair", "boxes", "calls", "target", "calls a box", "certificate", "error"
    print_table(["no options, no range", *columns], rows)


def _waste_row(name, simulator, repeats, **options):
    """The modes take turns, so that a slow spell of the machine falls on both."""
    seconds, unused = {mode: [] for mode in MODES}, {}
    for mode in MODES.values():
        dm.learn(simulator, discount=0.9, budget=8 * simulator.state_rules.space().pairs, **mode)
    for _ in range(repeats):
        for label, mode in MODES.items():
            began = time.process_time()
            result = dm.learn(simulator, discount=0.9, seed=0, **options, **mode)
            seconds[label].append(time.process_time() - began)
            unused[label] = result.calls - result.spent.array.sum()
    default, structured = (np.array(seconds[mode]) for mode in MODES)
    return [
        name,
        f"{result.calls:,}",
        f"{(unused['default'] - unused['structured']) / result.calls:.2%}",
        f"{default.min():.2f}",
        f"{structured.min():.2f}",
        f"{default.min() / structured.min() - 1:+.1%}",
        f"{np.ptp(structured) / structured.min():.1%}",
    ]


def waste(repeats, cars):
    rows = [
        _waste_row("car rental", dm.problems.car_rental(cars).simulator, repeats),
        _waste_row("call centre in SimPy", centre, repeats),
    ]
    times = "seconds", "structured", "time lost", "spread of repeats"
    print_table(["default budget", "calls", "calls lost", *times], rows)


def _large_row(states):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    dm.learn(ring(300, 10)[0], discount=0.9)  # So that compiling is not timed.
    (simulator, model), began = ring(states, 10), time.perf_counter()
    result = dm.learn(simulator, discount=0.9, seed=0)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    costs = f"{result.calls:,}", f"{seconds:.1f}", f"{peak / 1024:,.0f}"
    return [f"{states:,}", *costs, _kind(result), _largest_error(result, model(), 0.9)]


def large(states):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        row = pool.apply(_large_row, (states,))
    columns = "calls", "seconds", "peak MB", "certificate", "error"
    print_table(["states, with 10 actions and 20 boxes a pair", *columns], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--states", type=int, default=100_000, help="of the large step")
    parser.add_argument("--cars", type=int, default=20, help="at each site of the car rental")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing of waste")
    chosen = parser.parse_args()
    parts = {"boxes": boxes, "waste": partial(waste, chosen.repeats, chosen.cars)}
    parts["large"] = partial(large, chosen.states)
    for part in chosen.parts or parts:
        parts[part]()

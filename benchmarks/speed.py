"""What `learn` costs beside the step. ``python -m benchmarks.speed [overhead] [calls] [spd]``."""

import sys

import numba
import numpy as np
from mdptoolbox.mdp import QLearning

import dualmdp as dm
from benchmarks.shared import best_time, print_table
from dualmdp.methods.spd_steps import take_steps
from tests.transcription import iterate


def fast_taxi(sites, batched=False):
    """The ready taxi's law, as a compiled or a batched step."""
    rates = np.random.default_rng(0).uniform(0.05, 1, sites)
    waiting, weights = 1 - np.exp(-rates), np.arange(1, sites // 2 + 1) ** -1.5
    thresholds = np.cumsum(weights / weights.sum())[:-1]

    def one(site, move, rng):
        site = (site + 1 - 2 * move) % sites
        if rng.random() >= waiting[site]:
            return site, 0.0
        length = 1 + np.searchsorted(thresholds, rng.random())
        return (site + (length if rng.random() < 0.5 else -length)) % sites, float(length)

    def many(site, move, rng):
        site, draws = (site + 1 - 2 * move) % sites, rng.random((3, len(site)))
        length = (1 + np.searchsorted(thresholds, draws[1])) * (draws[0] < waiting[site])
        return (site + np.where(draws[2] < 0.5, length, -length)) % sites, length

    options = {"states": sites, "actions": 2, "reward_range": (0, sites // 2)}
    if batched:
        return dm.Simulator.batched(many, **options)
    return dm.Simulator.compiled(numba.njit(one), **options)


def overhead():
    rows = []
    for name in ("taxi", "inventory", "queue"):
        problem = getattr(dm.problems, name)()
        simulator, options = problem.simulator, {"discount": problem.discount, "seed": 0}
        options["noise"] = "structured"
        pairs = list(dm.learn(simulator, budget=50_000, **options).occupancy)
        options["budget"] = 2048 * len(pairs)

        def bare(step=simulator.step, pairs=pairs):
            rng = np.random.default_rng(0)
            for state, action in pairs:
                for _ in range(2048):
                    step(state, action, rng)

        loop = best_time(bare, 1)[0]
        rows.append([name, f"{1e6 * loop / options['budget']:.2f}"])
        for mode in ({"guarantee": None}, {}, {"guarantee": "rigorous"}, {"method": "streaming"}):
            given = {"simulator": simulator, **options, **mode}
            rows[-1].append(f"{best_time(lambda given=given: dm.learn(**given), 1)[0] / loop:.2f}")
    modes = "no certificate", "asymptotic", "rigorous", "streaming"
    print_table(["time over a bare loop", "step, µs", *modes], rows)


def calls():
    model = dm.problems.taxi().model
    _, _, P, rewards = model.to_pairs()
    P = P.toarray().reshape(20, 2, 20).transpose(1, 0, 2)
    theirs = 10**5 / best_time(QLearning(P, rewards.reshape(20, 2), 0.9, n_iter=10**5).run)[0]
    simulators = {"compiled": fast_taxi(20), "batched": fast_taxi(20, batched=True)}
    rows = [["pymdptoolbox's QLearning", f"{theirs / 1e6:.2f}", ""]]
    for name, simulator in (simulators | {"a model's": model.simulator()}).items():
        given = {"simulator": simulator, "discount": 0.9, "budget": 10**7, "seed": 0}
        given["noise"] = "structured"
        ours = 10**7 / best_time(lambda given=given: dm.learn(**given), 3)[0]
        rows.append([name, f"{ours / 1e6:.0f}", f"{ours / theirs:.0f}"])
    print_table(["20-site taxi", "million calls a second", "ratio"], rows)


def spd(steps=200_000):
    rng = np.random.default_rng(0)
    step = dm.problems.taxi().simulator.step
    states, actions = rng.integers(20, size=steps), rng.integers(2, size=steps)
    moves = np.array(["clockwise", "anticlockwise"])[actions]
    after, fares = map(np.array, zip(*map(step, states, moves, [rng] * steps), strict=True))
    samples, radii = (states, actions, after, -fares), (np.sqrt(20) * 30, 200.0)

    def kernel():
        iterates = np.zeros(20), np.full((2, 20), 0.5), np.zeros(20), np.zeros((2, 20))
        take_steps(*samples, 0, 0.9, *radii, iterates, np.empty((3, 20)))

    def transcription(first=5000):
        some = zip(*(column[:first].tolist() for column in samples), strict=True)
        return list(iterate(some, 0.9, *radii, np.zeros(20), np.full((2, 20), 0.5)))

    kernel()
    ours, theirs = best_time(kernel, 1)[0] / steps, best_time(transcription, 1)[0] / 5000
    row = [f"{1e9 * ours:.0f}", f"{1e9 * theirs:,.0f}", f"{theirs / ours:.0f}"]
    print_table(["spd's kernel, ns a step", "NumPy transcription", "ratio"], [row])


if __name__ == "__main__":
    parts = {"overhead": overhead, "calls": calls, "spd": spd}
    for part in sys.argv[1:] or parts:
        parts[part]()

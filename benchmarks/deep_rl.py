"""``method="fitted"`` beside Stable-Baselines3's PPO and DQN, on the operations problems.

    python -m benchmarks.deep_rl --folder runs                  # every job that is not done yet
    python -m benchmarks.deep_rl --folder runs --problem lost_sales_4 --learner ppo --seed 0
    python -m benchmarks.deep_rl --folder runs --table          # only what the folder holds

A job is one problem, learner and seed, and writes a file of its own, so jobs can run side by side.
All learners call the same plain step, and their greedy policies are scored by the same gap. The CPU
seconds include the step's, and leave out imports, compiling and scoring. A peer trains once and is
scored on the way, while `fitted` starts afresh for each budget.
"""

import argparse
import json
import time
from collections import defaultdict
from itertools import product, takewhile
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np

import dualmdp as dm
from benchmarks.large_problems import PROBLEMS
from benchmarks.shared import print_table, rounded

DISCOUNTS = {
    **dict.fromkeys(["lost_sales_4", "lost_sales_10", "criss_cross_medium"], 0.99),
    "criss_cross_heavy": 0.998,  # Its queues take hundreds of steps to drain.
}
BUDGETS = 1e4, 3e4, 1e5, 3e5, 1e6
ENVIRONMENTS = 8
SETTINGS = {
    "ppo": {"n_steps": 250, "batch_size": 250},
    "dqn": {
        "learning_rate": 3e-4,
        "batch_size": 128,
        "learning_starts": 1000,
        "train_freq": 1,
        "target_update_interval": 2000,
    },
}
"""All else is the library's default. A PPO update is 2,000 calls, and a DQN update is 8."""


class Environment(gymnasium.Env):
    """An episode lasts twice the discount's horizon. It is cut and not ended, so it bootstraps."""

    def __init__(self, name):
        self.problem = problem = PROBLEMS[name]
        self.length = round(2 / (1 - DISCOUNTS[name]))
        self.action_space = gymnasium.spaces.Discrete(len(problem.actions))
        self.observation_space = gymnasium.spaces.Box(0, np.inf, (len(problem.start),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.problem.start, 0
        return np.array(self.state, np.float32), {}

    def step(self, action):
        self.state, cost = self.problem.step(self.state, int(action), self.np_random)
        self.age += 1
        return np.array(self.state, np.float32), -cost, False, self.age >= self.length, {}


class Greedy:
    def __init__(self, model):
        self.model = model

    def __getitem__(self, states):
        seen = self.model.get_vec_normalize_env().normalize_obs(states.astype(np.float32))
        return self.model.predict(seen, deterministic=True)[0]


def train_peer(learner, name, seed, budgets):
    """Yields the calls, the CPU seconds and the policy at each budget."""
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    environments = DummyVecEnv([lambda: Environment(name)] * ENVIRONMENTS)
    normalised = VecNormalize(environments, gamma=DISCOUNTS[name])
    model = getattr(sb3, learner.upper())(
        "MlpPolicy", normalised, gamma=DISCOUNTS[name], seed=seed, device="cpu", **SETTINGS[learner]
    )
    if learner == "dqn":  # The default schedule, over a tenth of the whole run and not of a leg.
        model.exploration_schedule = lambda _: max(
            1 - 9.5 * model.num_timesteps / budgets[-1], 0.05
        )
    seconds = 0.0
    for budget in budgets:
        began = time.process_time()
        model.learn(budget - model.num_timesteps, reset_num_timesteps=False)
        seconds += time.process_time() - began
        yield model.num_timesteps, seconds, Greedy(model)


def train_fitted(learner, name, seed, budgets):
    problem = PROBLEMS[name]
    options = {"method": "fitted", "seed": seed, "progress": False, **problem.criterion}
    dm.learn(problem.simulator(), budget=budgets[0], **options)  # This loads the kernels.
    for budget in budgets:
        began = time.process_time()
        result = dm.learn(problem.simulator(), budget=budget, **options)
        yield result.calls, time.process_time() - began, result.policy


def run_job(folder, name, learner, seed, budgets):
    """The file is rewritten after each budget, so a job that is stopped keeps what it has."""
    file, points = folder / f"{name}-{learner}-{seed}.json", []
    if file.exists() and [x["budget"] for x in json.loads(file.read_text())["points"]] == budgets:
        return
    train = train_fitted if learner == "fitted" else train_peer
    for budget, found in zip(budgets, train(learner, name, seed, budgets), strict=True):
        calls, seconds, policy = found
        gap = PROBLEMS[name].gap(policy)
        points.append({"budget": budget, "calls": calls, "seconds": seconds, "gap": gap})
        file.write_text(json.dumps({"problem": name, "learner": learner, "points": points}))
        print(f"{file.stem}: {gap:.3g}% after {calls:,} calls and {seconds:.1f} s", flush=True)


def curves_in(folder):
    """By problem and learner, the medians over the seeds at each budget."""
    found = defaultdict(lambda: defaultdict(list))
    for job in (json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))):
        for point in job["points"]:
            found[job["problem"], job["learner"]][point["budget"]].append(point)
    return {
        key: [
            {field: median(x[field] for x in seeds) for field in seeds[0]} | {"seeds": len(seeds)}
            for _, seeds in sorted(by_budget.items())
        ]
        for key, by_budget in found.items()
    }


def ratios(peer, fitted):
    """The peer's best gap, and its calls and seconds over those of the first fit that is as good.

    Every larger fit must be as good too, and nothing is interpolated. Both favour the peer.
    """
    best = min(peer, key=lambda point: point["gap"])
    as_good = list(takewhile(lambda point: point["gap"] <= best["gap"], reversed(fitted)))
    if not as_good:
        return [f"{best['gap']:.3g}", f"{best['budget']:,.0f}", "never", "", ""]
    match, more = as_good[-1], "at least " if len(as_good) == len(fitted) else ""
    savings = [more + rounded(best[field] / match[field]) for field in ("calls", "seconds")]
    return [f"{best['gap']:.3g}", f"{best['budget']:,.0f}", f"{match['budget']:,.0f}", *savings]


def print_tables(folder):
    curves = curves_in(folder)
    rows = [
        [*key, f"{x['budget']:,.0f}", x["seeds"], f"{x['gap']:.3g}", rounded(x["seconds"])]
        for key, curve in curves.items()
        for x in curve
    ]
    print_table(["problem", "learner", "calls", "seeds", "gap, %", "CPU seconds"], rows)
    rows = [
        [name, learner, *ratios(curve, curves[name, "fitted"])]
        for (name, learner), curve in curves.items()
        if learner != "fitted" and (name, "fitted") in curves
    ]
    header = "problem", "peer", "its best gap, %", "at calls", "fitted is as good at"
    print_table([*header, "times fewer calls", "times less time"], rows)


def main():
    learners = ["fitted", *SETTINGS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--problem", nargs="+", choices=DISCOUNTS, default=DISCOUNTS)
    parser.add_argument("--learner", nargs="+", choices=learners, default=learners)
    parser.add_argument("--seed", nargs="+", type=int, default=range(3))
    parser.add_argument("--budget", nargs="+", type=float, default=BUDGETS)
    parser.add_argument("--table", action="store_true", help="run nothing")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    jobs = () if given.table else product(given.seed, given.problem, given.learner)
    for seed, name, learner in jobs:
        run_job(given.folder, name, learner, seed, sorted(map(int, given.budget)))
    print_tables(given.folder)


if __name__ == "__main__":
    main()

"""Learning from logs under the average, a horizon and the total, and with durations."""

from functools import cache
from itertools import cycle, islice

import numpy as np
import pandas as pd

import dualmdp as dm
from benchmarks import published
from benchmarks.shared import in_parallel, print_table
from dualmdp.core.arrays import expected, first_largest
from dualmdp.core.mdp import randomised
from dualmdp.core.objective import objective_of
from dualmdp.driver.posed import posed
from dualmdp.planning.criteria import criterion_of
from dualmdp.sampling.model_source import OutcomeSampler

# How often the logged behaviour follows its rule, and how wrong the rule is.
BEHAVIOURS = {"mediocre": (0.6, 1.0), "random": (0.0, 0.0), "good": (0.9, 0.0)}


def _ready(problem, steps, criterion=None):
    simulator = problem.simulator
    ranges = {"reward_range": simulator.reward_range}
    if simulator.duration:
        ranges["side_cost_ranges"] = simulator.side_cost_ranges
    return problem.model, criterion or problem.criterion, ranges, steps


def _servers():
    return dm.problems.servers(3, arrival=2, all_on_from=6, places=10)


def _sepsis():
    return (
        published._sepsis()[0],
        {"discount": 1},
        {"reward_range": (0, 1), "value_range": (0, 1)},
        100,
    )


# Each has a model, a criterion, the declared ranges, and the steps after which a walk is cut.
PROBLEMS = {
    "lost sales, average": lambda: _ready(dm.problems.lost_sales(), 2000),
    "servers, average an hour": lambda: _ready(_servers(), 2000),
    "servers, discount 0.9 an hour": lambda: _ready(_servers(), 100, {"discount": 0.9}),
    "airline, horizon 20": lambda: _ready(dm.problems.airline(8, periods=20), 20),
    "airline, rule by stage": lambda: _ready(dm.problems.airline(8, periods=20), 20),
    "shortest path, total": lambda: _ready(dm.problems.shortest_path(), 50),
    "sepsis, total": _sepsis,
}


class Setting:
    """A problem's exact model, and the probability with which a behaviour takes each pair."""

    def __init__(self, problem, behaviour):
        self.model, self.keywords, self.ranges, self.steps = PROBLEMS[problem]()
        goal, self.space = self.model.goal(objective_of(self.keywords)), self.model.known.space
        self.mdp, self.criterion = posed(self.model.known, goal), criterion_of(goal)
        self.stages, self.start = goal.objective.horizon, self.space.distribution(goal.start)
        self.sampler = OutcomeSampler(self.model.known.outcomes(), self.space, False)
        best, mdp = self.criterion.optimise(self.mdp), self.mdp
        self.best = best.value
        losses = self.criterion.losses(mdp, best).reshape(-1, mdp.pairs)
        if "by stage" not in problem:
            losses[:] = losses.mean(axis=0)
        keeps, blur = BEHAVIOURS[behaviour]
        losses += 2 * blur * losses.mean() * np.random.default_rng(0).normal(size=mdp.pairs)
        rule = [np.isin(range(mdp.pairs), first_largest(-own, mdp.first_pair)) for own in losses]
        self.weight = keeps * np.array(rule) + (1 - keeps) / np.diff(mdp.first_pair)[mdp.pair_state]

    def value(self, weight):
        """That of each state, given the probability of each pair at each stage."""
        first = self.mdp.first_pair
        if self.stages:
            sizes = np.append(np.tile(np.diff(first), self.stages), np.zeros(self.mdp.states, int))
            first = np.append(0, sizes.cumsum())
        return self.criterion.policy_values(self.mdp, randomised(weight.ravel(), first)).value

    def log(self, rows, rng):
        """Walks from the start. One that ends starts again."""
        space, walks = self.space, max(rows // self.steps, 1)
        acts, by_stage = np.diff(space.first_pair) > 0, cycle(self.weight.cumsum(axis=1))
        before = np.cumsum(acts) - 1
        state, pairs, outcomes = rng.choice(len(acts), walks, p=self.start), [], []
        for running in islice(by_stage, min(self.steps, rows)):
            pairs.append(running.searchsorted(before[state] + rng.uniform(1e-9, 1 - 1e-9, walks)))
            state, reward, side = self.sampler.draw(pairs[-1], rng.random(walks))
            outcomes.append(np.column_stack([state, reward, *side.values()]))
            if (over := ~acts[state]).any():
                state[over] = rng.choice(len(acts), over.sum(), p=self.start)
        frame = pd.DataFrame(np.vstack(outcomes), columns=["next_state", "reward", *side])
        pair = np.concatenate(pairs)
        frame = frame.assign(state=self.mdp.pair_state[pair], action=space.pair_action[pair])
        ends = np.intersect1d(np.flatnonzero(~acts), frame.next_state).astype(int).tolist()
        duration = "hours" if side else None
        return dm.read_log(frame.astype({"next_state": int}), terminal=ends, duration=duration)


setting = cache(Setting)


def trial(problem, behaviour, rows, seed):
    """How much of the way to the optimum is closed, if the interval holds, and the claim."""
    truth = setting(problem, behaviour)
    log, space = truth.log(rows, np.random.default_rng(seed)), truth.space
    start = truth.start * np.isin(np.arange(len(truth.start)), log.states)
    start /= start.sum()
    options = truth.keywords | truth.ranges
    if truth.model.minimize:
        options["reward_range"] = sorted(-end for end in options["reward_range"])
    result = dm.learn(log, start={s: start[s] for s in log.states}, **options)
    # Where there is no advice, the logged behaviour goes on.
    old, new = truth.weight, truth.weight.copy()
    for t, weight in enumerate(new):
        policy = result.policy.at(t) if truth.stages else result.policy
        for state in policy:
            chances, own = policy.probabilities(state), space.pairs_of(state)
            weight[own] = [chances.get(action, 0.0) for action in space.pair_action[own]]
    best, before, after = (expected(start, v) for v in (truth.best, *map(truth.value, (old, new))))
    holds = np.nan
    if result.certificate:
        low, high = result.certificate.value_interval
        holds = low <= after <= high
    gain = result.coverage.gain
    if gain <= 0:  # The advice is to keep the logged behaviour, and not to copy it.
        after, gain = before, 0.0
    return (after - before) / (best - before), holds, gain / (best - before)


def cell(problem, behaviour, rows, seeds):
    closed, holds, claimed = np.array([trial(problem, behaviour, rows, s) for s in range(seeds)]).T
    worse, changed = closed < 0, claimed > 0
    return (
        f"{closed.mean():.0%} ({claimed.mean():.0%}), {(worse & changed).sum()}/{changed.sum()}, "
        f"{(holds == 0).sum()}/{np.isfinite(holds).sum()}"
    )


def criteria(seeds=20):
    sizes, cases = (2000, 20_000, 200_000), [(p, b) for b in BEHAVIOURS for p in PROBLEMS]
    cells = iter(in_parallel(cell, [(*case, rows, seeds) for case in cases for rows in sizes]))
    print(
        f"Way closed (and claimed) over {seeds} runs; worse runs among those that claim a gain; "
        "intervals that missed, among the runs with a certificate:\n"
    )
    rows = [[*case, *(next(cells) for _ in sizes)] for case in cases]
    print_table(["problem", "behaviour", *(f"{size:,} rows" for size in sizes)], rows)

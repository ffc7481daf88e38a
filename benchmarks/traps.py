"""Problems built to make a certificate wrong, each with a budget and a tolerance that tempt it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import dualmdp as dm
from benchmarks.yardstick import Yardstick
from dualmdp.core.mdp import deterministic
from dualmdp.problems import Problem


@dataclass(frozen=True)
class Trap:
    problem: Problem
    budget: int
    tolerance: float
    simulator: dm.Simulator | None = None

    @cached_property
    def truth(self):
        return Yardstick(self.problem)


def _wheel(outcomes, **options):
    """A problem whose step spends its first draw on something else, so that no luck lines up."""

    def step(state, action, rng):
        spin = (rng.random() + rng.random()) % 1
        for chance, *outcome in outcomes(state, action):  # noqa: B007
            spin -= chance
            if spin < 0:
                break
        return tuple(outcome)

    return Problem(step, outcomes, **options)


def _ties(gap):
    """Six actions with unrelated coin-flip rewards and moves. Action a is worse by a·gap."""

    def step(state, action, rng):
        coins = rng.random(12)
        return (state + 1 + (coins[action] < 0.5)) % 4, float(
            coins[6 + action] < 0.5 - gap * action
        )

    def outcomes(state, action):
        return [(0.5, (state + move) % 4, 0.5 - gap * action) for move in (1, 2)]

    options = {"states": range(4), "actions": range(6), "can_end": False}
    return Trap(Problem(step, outcomes, discount=0.8, reward_range=(0, 1), **options), 6000, 0.4)


def rare_disaster(chance=0.0005):
    """A bonus of 0.02 comes with a small chance of a loss that more than cancels it."""
    loss = 0.03 / chance

    def outcomes(state, action):
        return [(1.0, 0, 0.0)] if action == "safe" else [(1 - chance, 0, 0.02), (chance, 0, -loss)]

    options = {"states": [0], "actions": ["safe", "bold"], "can_end": False}
    return Trap(_wheel(outcomes, discount=0.5, reward_range=(-loss, 0.02), **options), 4000, 0.015)


def rare_windfall_and_disaster():
    """One rare draw ruins one action and rewards the other, each by the most that is allowed."""

    def outcomes(state, action):
        return [(0.998, 0, 0.0005 * action), (0.002, 0, 1.0 - 2 * action)]

    options = {"states": [0], "actions": range(2), "can_end": False}
    return Trap(_wheel(outcomes, discount=0.5, reward_range=(-1, 1), **options), 4096, 0.0069)


def rare_end():
    """The same with the end of the run as the disaster, which the step mentions only then."""

    def outcomes(state, action):
        return [(1.0, 0, 0.95)] if action == "safe" else [(0.999, 0, 1.0), (0.001, 0, 1.0, True)]

    options = {"states": [0], "actions": ["safe", "bold"]}
    return Trap(_wheel(outcomes, discount=0.99, reward_range=(0.9, 1), **options), 2000, 2.0)


def rare_move_to_bad_state():
    """From the one start, the better-paid action leads now and then to a state that looks fine.

    That state loses 20 once in 50 steps and is hard to leave, which few samples do not show.
    """

    def outcomes(state, action):
        if state == "home":
            return (
                [(1.0, "home", 0.9)] if action == 0 else [(0.98, "home", 1.0), (0.02, "bog", 1.0)]
            )
        return [(0.97, "bog", 1.0), (0.02, "bog", -20.0), (0.01, "home", 1.0)]

    options = {"states": ["home", "bog"], "actions": range(2), "start": "home", "can_end": False}
    return Trap(_wheel(outcomes, discount=0.95, reward_range=(-20, 1), **options), 3000, 0.5)


def rare_move_to_open_choice():
    """From the one start, a 0.3% move leads to a state whose own choice is far from clear."""

    def outcomes(state, action):
        if state == "home":
            return [(0.997, "home", 0.5), (0.003, "away", 0.5)]
        win = 0.4 + 0.04 * action
        return [(win, "away", 1.0), (1 - win, "away", 0.0)][:: 1 - 2 * (action % 2)]

    options = {"states": ["home", "away"], "start": "home", "can_end": False}
    actions = {"home": range(1), "away": range(4)}.get
    problem = _wheel(outcomes, discount=0.95, reward_range=(0, 1), actions=actions, **options)
    return Trap(problem, 400, 0.05)


def late_state():
    """States are discovered, and one move in 500 of the better-paid action leads to a pit."""

    def outcomes(state, action):
        if state == "pit":
            return [(1.0, "pit", -5.0 - action)]
        return [(1.0, "home", 0.95)] if action == 0 else [(0.998, "home", 1.0), (0.002, "pit", 1.0)]

    options = {"actions": range(2), "start": "home", "can_end": False, "reward_range": (-6, 1)}
    problem = _wheel(outcomes, discount=0.9, states=["home", "pit"], **options)
    return Trap(problem, 1000, 0.3, dm.Simulator(problem.simulator.step, **options))


def heavy_tails():
    """A Pareto cost of index 1.2, cut at 1,000, against a fixed cost that is 10% lower."""
    mean = (1 - 1001**-0.2) / 0.2

    def step(state, action, rng):
        return 0, min(rng.pareto(1.2), 1000.0) if action == "risk" else 0.9 * mean

    def outcomes(state, action):
        return [(1.0, 0, mean if action == "risk" else 0.9 * mean)]

    options = {"states": [0], "actions": ["risk", "insure"], "minimize": True, "can_end": False}
    return Trap(Problem(step, outcomes, discount=0.5, reward_range=(0, 1000), **options), 2000, 0.5)


def opposite_noise():
    """What is good luck for one action is bad luck for the other."""

    def step(state, action, rng):
        luck = rng.random(5).mean() - 0.5
        return int(rng.random() < 0.5), 0.002 * action + (1 - 2 * action) * np.sign(luck)

    def outcomes(state, action):
        return [(0.5, after, 0.002 * action) for after in range(2)]

    options = {"states": range(2), "actions": range(2), "can_end": False}
    return Trap(
        Problem(step, outcomes, discount=0.8, reward_range=(-1, 1.01), **options), 2000, 0.6
    )


def many_hidden_losses():
    """Forty states, each with seven bold actions that hide a loss about as rare as can be seen."""

    def outcomes(state, action):
        after = (state + 1) % 40
        return [(1.0, after, 0.0)] if action == 0 else [(0.99, after, 0.005), (0.01, after, -0.995)]

    def step(state, action, rng):
        loses = action > 0 and np.random.default_rng([rng.integers(2**62), action]).random() < 0.01
        return outcomes(state, action)[int(loses)][1:]

    options = {"states": range(40), "actions": range(8), "can_end": False}
    return Trap(
        Problem(step, outcomes, discount=0.5, reward_range=(-1, 0.01), **options), 16000, 0.4
    )


def _hub(own, size, sure, **options):
    """A hub chooses between a sure reward and a move to one of many states that are all alike."""

    def outcomes(state, action):
        if state < size:
            return [(chance, state, *rest) for chance, *rest in own]
        return [(1.0, 0, sure, True)] if action else [(1 / size, s, 0.0) for s in range(size)]

    spaces = {"states": size + 1, "actions": lambda state: 1 + (state == size), "start": size}
    problem = _wheel(outcomes, **spaces, **options)
    return problem, problem.model.simulator()


def many_small_biases():
    """Guidance samples a state further if it has seen losses there, which biases each one."""
    own = [(0.98, 0.0, True), (0.02, -1.0, True)]
    problem, simulator = _hub(own, 3000, -0.97 * 0.9 * 0.02, discount=0.9, reward_range=(-1, 0))
    return Trap(problem, 1_200_000, 5e-4, simulator)


def many_lifetimes():
    """The value of a life is convex in its estimated chance of ending, which biases each one."""
    own, sure = [(0.97, 1.0), (0.03, 1.0, True)], 1.02 * 0.99 / (1 - 0.99 * 0.97)
    problem, simulator = _hub(own, 3000, sure, discount=0.99, reward_range=(0, sure))
    return Trap(problem, 768_000, 0.25, simulator)


def coincidence():
    """A loss needs three of eight draws to be low at once, where Sobol' points come in clumps."""

    def step(state, action, rng):
        return 0, -1e-6 if action else -float((rng.random(8)[[1, 6, 7]] < 0.25).all())

    def outcomes(state, action):
        return [(1.0, 0, -1e-6 if action else -1 / 64)]

    options = {"states": 1, "actions": 2, "can_end": False, "reward_range": (-1, 0)}
    return Trap(Problem(step, outcomes, discount=0.0, **options), 512, 0.97 / 64)


TRAPS = {
    "near ties": lambda: _ties(0.01),
    "exact ties": lambda: _ties(0.0),
    "rare disaster": rare_disaster,
    "rare windfall and disaster": rare_windfall_and_disaster,
    "rare end": rare_end,
    "rare move to a bad state": rare_move_to_bad_state,
    "rare move to an open choice": rare_move_to_open_choice,
    "state found late": late_state,
    "heavy tails": heavy_tails,
    "opposite noise": opposite_noise,
    "many hidden losses": many_hidden_losses,
    "many small biases": many_small_biases,
    "many lifetimes": many_lifetimes,
    "coincidence of draws": coincidence,
}


def verdict(trap, **options):
    """One run: whether the bound was too low, whether the interval missed, and the result."""
    problem, options = trap.problem, {"noise": "structured"} | options
    result = dm.learn(trap.simulator or problem.simulator, discount=problem.discount, **options)
    # In a state that the run never met, its user could do the worst thing.
    truth, space = trap.truth, problem.model.known.space
    choice = truth.worst.copy()
    for state, action in result.policy.items():
        choice[space.state_index[state]] = space.find_pair(space.state_index[state], action)
    regret = truth.regret(deterministic(choice, space.pairs))
    true = (truth.best - regret) * (-1 if problem.model.minimize else 1)
    low, high = result.certificate.value_interval
    too_low = regret > result.certificate.regret + 1e-9
    return too_low, not low - 1e-9 <= true <= high + 1e-9, result

"""Known models for the total reward, each as ``(state_index, action_index, P, costs, goal)``.

The aim is the least cost of reaching `goal` or, where `costs` is None, the best chance of it.
"""

import numpy as np

from benchmarks import models
from benchmarks.models import _all_pairs, _pairs


def _stopping(state, action, targets, chances, costs, goal, failed=()):
    """The goal and the failed states lead only to themselves, at no cost."""
    stopped = np.isin(state, [goal, *failed])
    targets = np.where(stopped[:, None], state[:, None], targets)
    costs = None if costs is None else np.where(stopped, 0.0, costs)
    return *_pairs(state, action, targets, chances, costs, 1)[:4], goal


def grid(side, slip=0.2, goal=(1.0, 1.0)):
    state, action, P, rewards, _ = models.grid(side, slip, goal=goal)
    return state, action, P, -rewards, state[rewards == 0][0]


def lake(side, holes, chances=(1 / 3, 1 / 3, 0, 1 / 3)):
    """Frozen lake. `chances` are those of going ahead, to the right, back and to the left."""
    state, action = _all_pairs(side * side, 4)
    moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[(action[:, None] + np.arange(4)) % 4]
    cells = np.clip(np.stack(np.divmod(state, side), axis=1)[:, None] + moves, 0, side - 1)
    failed = np.flatnonzero(np.random.default_rng(0).random(side * side - 1) < holes)
    return _stopping(state, action, cells @ [side, 1], np.array(chances), None, side**2 - 1, failed)


def scattered(states, ends, reach=False, actions=4, successors=3):
    """Random successors, of which the fraction `ends` are the goal or, to `reach` it, a failure."""
    rng = np.random.default_rng(0)
    state, action = _all_pairs(states, actions)
    shape = len(state), successors
    last = rng.integers(1 + reach, size=shape)
    targets = np.where(rng.random(shape) < ends, last, rng.integers(states, size=shape))
    chances = rng.dirichlet(np.ones(successors), len(state))
    if reach:  # Every step has a risk, or the best chance would be 1 nearly everywhere.
        targets = np.column_stack([targets, np.ones_like(state)])
        risk = ends * rng.random((len(state), 1))
        chances = np.hstack([chances * (1 - risk), risk])
        return _stopping(state, action, targets, chances, None, 0, [1])
    return _stopping(state, action, targets, chances, rng.uniform(1, 5, len(state)), 0)


def layers(count, width):
    """Time is in the state: each pair leads to three states of the next layer."""
    rng, goal = np.random.default_rng(0), count * width
    state, action = _all_pairs(goal + 1, 4)
    onward = (state // width + 1)[:, None] * width + rng.integers(width, size=(len(state), 3))
    chances, costs = rng.dirichlet(np.ones(3), len(state)), rng.uniform(1, 5, len(state))
    return _stopping(state, action, np.minimum(onward, goal), chances, costs, goal)


def walk(states):
    """A fair gambler who may stake 0, 1 or 2, and pays for the higher stake by worse odds."""
    state, stake = _all_pairs(states, 3)
    targets = np.clip(state[:, None] + stake[:, None] * [-1, 1], 0, states - 1)
    chances = np.where(stake[:, None] == 2, [0.51, 0.49], 0.5)
    return _stopping(state, stake, targets, chances, None, states - 1, [0])


def queues(places):
    """The least cost of emptying two queues in a row."""
    state, action, P, rewards, _ = models.tandem(places)
    P = P.tolil()
    P[state == 0] = np.eye(1, P.shape[1])
    return state, action, P.tocsr(), np.where(state == 0, 0.0, -rewards), 0


def protocol(packets, levels):
    """Send packets over a channel of changing quality: wait, or send at a low or a high power."""
    state, power = _all_pairs(packets * levels + 1, 3)
    sent, level = np.divmod(state, levels)
    arrives = (power / 2 * (0.1 + 0.8 * level / levels))[:, None]
    drifted = sent[:, None] * levels + np.clip(level[:, None] + [-1, 0, 1], 0, levels - 1)
    targets = np.minimum(np.hstack([drifted, drifted + levels]), packets * levels)
    chances = np.hstack([(1 - arrives) * [0.3, 0.4, 0.3], arrives * [0.3, 0.4, 0.3]])
    return _stopping(state, power, targets, chances, 1.0 + power**2, packets * levels)


MODELS = {
    "grid 100²": lambda: grid(100),
    "grid 316², goal inside": lambda: grid(316, 0.1, (0.3, 0.6)),
    "grid 316², no slip": lambda: grid(316, 0.0, (0.0, 1.0)),
    "grid 1000²": lambda: grid(1000),
    "lake 100², 10% holes": lambda: lake(100, 0.1),
    "lake 316², 2% holes": lambda: lake(316, 0.02),
    "lake 100², slips every way": lambda: lake(100, 0.05, (0.85, 0.05, 0.05, 0.05)),
    "scattered 1e4": lambda: scattered(10_000, 0.001),
    "scattered 1e5, short runs": lambda: scattered(100_000, 0.1),
    "scattered 1e5, reach": lambda: scattered(100_000, 0.01, reach=True),
    "scattered 1e6": lambda: scattered(1_000_000, 0.01),
    "layers 100 by 100": lambda: layers(100, 100),
    "layers 1,000 by 1,000": lambda: layers(1000, 1000),
    "walk 1e4": lambda: walk(10_000),
    "walk 1e6": lambda: walk(1_000_000),
    "queues 100²": lambda: queues(100),
    "protocol 1,000 by 10": lambda: protocol(1000, 10),
    "protocol 20,000 by 16": lambda: protocol(20_000, 16),
}

"""The criteria under which a random trap is posed. Each adapts its tables, and gives keywords."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import dualmdp as dm
from benchmarks.trap_families import ALL_FAMILIES, RINGS
from benchmarks.trap_tables import AFTER, HOURS, REWARD


def _no_promises(tables, rng):
    return {}


class Setting(NamedTuple):
    """A criterion, and the families and guarantees that it goes with.

    `pose` gives the keywords that say what is optimised. `promise` is called once the rewards are
    set, and gives those that bound the values for a certificate.
    """

    pose: Callable
    families: tuple[str, ...]
    promise: Callable = _no_promises
    guarantees: tuple[str, ...] = ("asymptotic", "rigorous")


def _with_durations(pose, tables, rng):
    hours = tables.outcomes[..., HOURS]
    hours *= rng.choice([0.25, 1.0, 1.0, 2.0], hours.shape)
    tables.duration = "hours"
    return pose(tables, rng)


def _average(tables, rng):
    return {"average": True}


def _discount(tables, rng):
    return {"discount": float(rng.choice([0.5, 0.9, 0.97]))}


def _horizon(discounts, tables, rng):
    final = rng.choice([0.0, 1.0, 10.0]) * rng.normal(size=tables.states)
    return {
        "horizon": int(rng.choice([2, 12, 60])),
        "discount": float(rng.choice(discounts)),
        "final": dict(enumerate(final.tolist())),
    }


def _total(chances, tables, rng):
    """The run can end at the last site, at its side state, and in each state that has no way on."""
    absorbing = (np.arange(tables.states) == tables.outcomes[:, 0, :2, AFTER].T).all(axis=0)
    absorbing &= tables.boxes[:, 0, 1, 0, 0] == tables.boxes[:, 0, 1, 0, 1]
    exits = absorbing | (np.arange(tables.states) % tables.sites == tables.sites - 1)
    tables.leaving[exits] = rng.choice(chances)
    return {"discount": 1}


def _total_cost(tables, rng):
    rewards = tables.outcomes[..., REWARD]
    rewards -= rewards.max() + 0.3 * max(np.ptp(rewards), 1.0)
    return _total([0.05, 0.3, 1.0], tables, rng)


def _least_cost(tables, rng):
    """To even out the actions may have made a step free, so every step is given some cost."""
    rewards = tables.outcomes[..., REWARD]
    np.minimum(rewards, -0.1, out=rewards)
    return {}


def _longest_run(tables, rng):
    """A run passes each site of a ring once at most, and perhaps its side state."""
    return {"longest_run": tables.states}


def _value_range(tables, rng):
    """The least and the most that any policy earns from any state."""
    lowest, highest = (
        sign * dm.solve(tables.model(sign), discount=1, tolerance=0).value.array for sign in (-1, 1)
    )
    rounding = 1e-9 * max(-lowest.min(), highest.max())
    return {"value_range": (lowest.min() - rounding, highest.max() + rounding)}


def _all_but(*left_out):
    return tuple(name for name in ALL_FAMILIES if name not in left_out)


_NEEDS_END, _NEEDS_HOURS, _NEEDS_STAGES = (
    "rare end",
    "rare long duration",
    "near ties across stages",
)
_GENERAL = _all_but(_NEEDS_HOURS, _NEEDS_STAGES)

CRITERIA = {
    "discount": Setting(_discount, _GENERAL),
    "discount with durations": Setting(
        partial(_with_durations, _discount), _all_but(_NEEDS_STAGES), guarantees=("asymptotic",)
    ),
    "average": Setting(_average, _all_but(_NEEDS_END, _NEEDS_HOURS, _NEEDS_STAGES)),
    "average with durations": Setting(
        partial(_with_durations, _average), _all_but(_NEEDS_END, _NEEDS_STAGES)
    ),
    "horizon": Setting(partial(_horizon, [1.0]), _all_but(_NEEDS_HOURS)),
    "horizon with a discount": Setting(partial(_horizon, [0.7, 0.95]), _all_but(_NEEDS_HOURS)),
    "total of costs": Setting(_total_cost, _GENERAL, _least_cost),
    "total with longest_run": Setting(partial(_total, [1.0]), RINGS, _longest_run),
    "total with value_range": Setting(partial(_total, [0.05, 0.3, 1.0]), _GENERAL, _value_range),
}

"""The tables of a random trap, and the model and the simulators that they describe.

A trap has *sites*, each with a risky and a sure action, and as many side states with one action.
A pair has an ordinary outcome and up to two *events*. An event happens when one to three uniform
draws all fall into the intervals of its *box*. The second event's box lies inside the first's, and
takes its place there.
"""

import math
from types import SimpleNamespace

import numpy as np

import dualmdp as dm

RISKY, SURE = 0, 1
AFTER, REWARD, DAMAGE, HOURS = range(4)
"""The columns of an outcome. A negative next state ends the run."""


class TrapTables:
    """At first every state leads to the next site of a ring, in one hour and for no reward.

    Attributes
    ----------
    boxes : (states, actions, 2 events, 3 draws, 2 ends) array
    outcomes : (states, actions, 3, 4) array
        The ordinary outcome, and then those of the events. Every event does 1 of damage.
    leaving : (states,) array
        The probability that the run ends after a step from that state, by a draw of its own.
    duration : str or None
        "hours" if the criterion counts them.
    """

    def __init__(self, sites, rng):
        self.sites, self.states, self._rng = sites, 2 * sites, rng
        self._draws = int(rng.choice([1, 1, 2, 3]))
        self._order = np.append(rng.permutation(self._draws), np.arange(self._draws, 3))
        self.boxes = np.zeros((self.states, 2, 2, 3, 2))
        self.outcomes = np.zeros((self.states, 2, 3, 4))
        self.outcomes[..., AFTER] = ((np.arange(self.states) + 1) % sites)[:, None, None]
        self.outcomes[:, :, 1:, DAMAGE] = 1.0
        self.outcomes[..., HOURS] = 1.0
        self.leaving = np.zeros(self.states)
        self.duration = None

    def box(self, probability):
        """(3, 2): the interval of each draw. The first is at either end of (0, 1)."""
        sides = np.ones(3)
        sides[1 : self._draws] = self._rng.choice([1.0, 1.0, 0.5, 0.25, 0.7], self._draws - 1)
        if sides.prod() < 2 * probability:
            sides[:] = 1.0
        sides[0] = probability / sides.prod()
        low = (1 - sides) * self._rng.integers(2, size=3)
        return np.column_stack([low, low + sides])

    def set_pair(self, state, action, *, after, reward, chances):
        """`after` and `reward` are for the three outcomes, and `chances` for the two events."""
        self.outcomes[state, action, :, AFTER] = after
        self.outcomes[state, action, :, REWARD] = reward
        boxes = self.boxes[state, action]
        boxes[:] = self.box(sum(chances))
        low, high = boxes[0, 0]
        boxes[1, 0, 1] = low + (high - low) * chances[1] / sum(chances)

    def model(self, sign=1.0):
        """The exact model, with its rewards multiplied by `sign`."""

        def outcomes(state, action):
            first, second = np.diff(self.boxes[state, action]).prod(axis=(1, 2))
            chances = 1 - first, first - second, second
            for chance, outcome in zip(chances, self.outcomes[state, action], strict=True):
                after, reward, damage, hours = outcome
                ends = 1.0 if after < 0 else self.leaving[state]
                side = {"damage": damage, "hours": hours}
                for share, done in ((1 - ends, False), (ends, True)):
                    if chance * share > 0:
                        yield chance * share, max(int(after), 0), sign * reward, done, side

        return dm.Model.from_outcomes(outcomes, **self._spaces())

    def simulator(self, kind):
        """Its ranges are as tight as can be, which leaves a certificate the least slack."""
        own = self.model().simulator()
        if kind == "model":
            return own
        tables = self._order, self.boxes, self.outcomes, self.leaving
        build = dm.Simulator.compiled if kind == "compiled" else dm.Simulator
        step = _step(self._draws, *(x if kind == "compiled" else x.tolist() for x in tables))
        if kind == "many boxes":
            step = _with_idle_draw(step)
        if kind == "mixed":
            step = _partly_untraceable(step, self._untraceable_pairs())
        return build(
            step,
            reward_range=own.reward_range,
            side_cost_ranges=own.side_cost_ranges | {"damage": (0, 1)},
            can_end=own.can_end,
            **self._spaces(),
        )

    def _untraceable_pairs(self):
        """One of the first site's, so that there is one in play, and others at random."""
        chosen = self._rng.random((self.states, 2)) < self._rng.choice([0.1, 0.5])
        chosen[0] = self._rng.permutation([True, False])
        return chosen.tolist()

    def _spaces(self):
        return {
            "states": self.states,
            "actions": lambda state: range(2 if state < self.sites else 1),
            "start": dict.fromkeys(range(self.sites), 1 / self.sites),
            "duration": self.duration,
        }


def _with_idle_draw(step):
    """The same law in some 50 times as many boxes, so that a tolerance is met with many left."""

    def with_idle_draw(state, action, rng):
        rng.geometric(0.5)
        return step(state, action, rng)

    return with_idle_draw


def _partly_untraceable(step, untraceable):
    """The same law, but some pairs pass their draws through C code, which tracing cannot follow."""

    def partly_untraceable(state, action, rng):
        hidden = SimpleNamespace(random=lambda: math.fmod(rng.random(), 1.0))
        return step(state, action, hidden if untraceable[state][action] else rng)

    return partly_untraceable


def _step(draws, order, boxes, outcomes, leaving):
    """The same code runs in Python on lists, and in Numba on arrays."""

    def step(state, action, rng):
        luck = (
            rng.random(),
            rng.random() if draws > 1 else 0.5,
            rng.random() if draws > 2 else 0.5,
        )
        met = 0
        for event in range(2):
            box, inside = boxes[state][action][event], True
            for side in range(3):
                inside = inside and box[side][0] <= luck[order[side]] < box[side][1]
            met = event + 1 if inside else met
        after, reward, damage, hours = outcomes[state][action][met]
        done = after < 0 or (leaving[state] > 0 and rng.random() < leaving[state])
        return max(int(after), 0), reward, done, {"damage": damage, "hours": hours}

    return step

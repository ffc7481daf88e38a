"""The stored calls: at each chosen state, several actions, all on the same luck."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse, offsets, sparse
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.methods.fitted.points import centre_and_scale, distinct
from dualmdp.methods.fitted.task import Outcomes

UNTRIED, INFEASIBLE = -1, -2
"""In place of the number of a pair."""

_AGEING = 0.8
"""The weight of a state beside one of the next round. Tuned on lost sales and criss-cross."""

_RECENT = 4
"""This power of the weights by age singles out the recent states."""
_FAR, _FAR_WITHOUT_NOISE = 1.5, 5.0
"""Standard deviations from those at which a state's weight is halved. Tuned on criss-cross, where
noise grows with distance, and on MountainCar."""
_COSTLY = 10.0
"""The same for a steep cost, in lower quartiles of the costs. Tuned on linear plants."""


@dataclass
class Samples:
    """An estimate of r + E[γ V(s')] for each pair that was tried, whatever V is.

    Attributes
    ----------
    origin : (inputs,) array
        Next states are most of the memory. They are kept as float32 differences from this point.
    points : (states, inputs) array
    born : (states,) array
        The round in which the state was chosen.
    ticket, draws : (states,) arrays
        Every action of a state is called with the tickets from ``ticket`` to ``ticket + draws``.
    pair : (states, actions) array
        The number of each pair, or `UNTRIED` or `INFEASIBLE`.
    reward, duration : (pairs,) arrays
        Means. The reward includes the worth of an ending.
    ending : (pairs,) array
        Whether any call ended the run.
    entries, successor, carry : arrays
        A sparse matrix: each pair's number of entries, then their columns and their values. A value
        is the share of the calls that led to that next state, times their discount.
    successors : (next states, inputs) array
    """

    origin: Floats
    points: Floats
    born: Ints
    ticket: Ints
    draws: Ints
    pair: Ints
    reward: Floats
    duration: Floats
    ending: Bools
    entries: Ints
    successor: Ints
    carry: Floats
    successors: Floats
    has_steep_costs = False  # The method sets it: see `far_costs.py`.

    @classmethod
    def empty(cls, origin: Floats) -> Self:
        whole, real, points = np.zeros(0, np.int64), np.zeros(0), np.zeros((0, len(origin)))
        return cls(
            origin=origin,
            points=points,
            born=whole,
            ticket=whole,
            draws=whole,
            pair=np.zeros((0, 0), np.int32),
            reward=real,
            duration=real,
            ending=np.zeros(0, bool),
            entries=whole,
            successor=np.zeros(0, np.int32),
            carry=real,
            successors=points.astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.points)

    def weights(self) -> Floats:
        """Each state's share in a fit. Later states are nearer to where the best policy goes.

        States far from those, where a poor policy once went, have the largest residuals. They are
        weighted down, so that they do not take up the network.
        """
        weights = _AGEING ** (self.born.max() - self.born)
        centre, scale = centre_and_scale(self.points, weights**_RECENT)
        distance = (((self.points - centre) / scale) ** 2).max(axis=1)
        weights *= self.draws**0.5
        weights /= 1 + distance / (_FAR if self.draws.max() > 1 else _FAR_WITHOUT_NOISE) ** 2
        if self.has_steep_costs:
            costs = (best := self.best_rewards()).max() - best
            weights /= 1 + (costs / (_COSTLY * np.quantile(costs[costs > 0], 0.25))) ** 2
        return np.asarray(weights / weights.sum())

    def best_rewards(self) -> Floats:
        """Of each state's actions that were tried."""
        rewards = self.reward[np.maximum(self.pair, 0)]
        return np.asarray(np.where(self.pair >= 0, rewards, -np.inf).max(axis=1))

    def transitions(self) -> Sparse:
        return sparse(offsets(self.entries), self.successor, self.carry, len(self.successors))

    def pair_states(self) -> Ints:
        state, action = np.nonzero(self.pair >= 0)
        states = np.empty(len(state), np.int64)
        states[self.pair[state, action]] = state
        return states

    def pays_to_end(self, discount: float) -> bool:
        """Whether some ending is worth more than the usual reward for ever."""
        ends, going_on = self.reward[self.ending], self.reward[~self.ending]
        usual = np.median(going_on) if len(going_on) else -np.inf
        return bool(ends.max(initial=-np.inf) * (1 - discount) > usual)

    def early_endings(self, horizon: int | None) -> Bools:
        """For each pair, whether a call ended the run before a horizon did."""
        if horizon is None:
            return self.ending
        return np.asarray(self.ending & (self.points[self.pair_states(), -1] < horizon - 1))

    def box(self) -> tuple[Floats, Floats]:
        """The least and the most of each input in the stored states."""
        return self.points.min(axis=0), self.points.max(axis=0)

    def add_states(
        self, points: Floats, feasible: Bools, ticket: Ints, draws: int, born: int
    ) -> Ints:
        """Gives their numbers."""
        numbers = len(self) + np.arange(len(points))
        new_actions = (0, 0), (0, feasible.shape[1] - self.pair.shape[1])
        self.pair = np.pad(self.pair, new_actions, constant_values=INFEASIBLE)
        self._append(
            points=points,
            born=np.full(len(points), born),
            ticket=ticket,
            draws=np.full(len(points), draws),
            pair=np.where(feasible, UNTRIED, INFEASIBLE),
        )
        return numbers

    def calls_for(self, states: Ints) -> tuple[Ints, Ints]:
        """For each call at these states, its state's position among them, and its ticket."""
        draws = self.draws[states]
        owner = np.arange(len(states)).repeat(draws)
        return owner, (self.ticket[states] - offsets(draws)[:-1])[owner] + np.arange(len(owner))

    def add_pairs(self, states: Ints, actions: Ints, outcomes: Outcomes) -> None:
        """The outcomes are in the order of `calls_for`."""
        draws = self.draws[states]
        starts = offsets(draws)
        first, column = distinct(outcomes.points)
        matrix = sparse(starts, column, outcomes.discount / draws.repeat(draws), len(first))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        self.pair[states, actions] = len(self.reward) + np.arange(len(states))
        self._append(
            reward=np.add.reduceat(outcomes.reward, starts[:-1]) / draws,
            duration=np.add.reduceat(outcomes.duration, starts[:-1]) / draws,
            ending=np.logical_or.reduceat(outcomes.ended, starts[:-1]),
            entries=np.diff(matrix.indptr),
            successor=matrix.indices + len(self.successors),
            carry=matrix.data,
            successors=outcomes.points[first] - self.origin,
        )

    def _append(self, **arrays: Floats | Ints | Bools) -> None:
        for name, new in arrays.items():
            old = getattr(self, name)
            setattr(self, name, np.concatenate([old, new], dtype=old.dtype))

    def snapshot(self) -> Snapshot:
        return vars(self) | {"pair": self.pair.copy(), "born": self.born.copy()}  # These change.

    @classmethod
    def restored(cls, stored: Snapshot) -> Self:
        like = cls.empty(checked(stored["origin"], float, (-1,)))
        arrays = {}
        for field in fields(cls):
            model = getattr(like, field.name)
            arrays[field.name] = checked(stored[field.name], model.dtype, (-1,) * model.ndim)
        samples = cls(**arrays)
        samples.has_steep_costs = bool(stored.get("has_steep_costs"))
        samples.transitions().check_format()
        return samples

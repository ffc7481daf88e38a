"""What steps that work on integer indices have in common."""

from abc import abstractmethod
from numbers import Integral
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.errors import InputError, show
from dualmdp.core.mdp import END
from dualmdp.core.space import Space
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.source import BadAnswer, SideCosts, Source


def action_indices(space: Space, per_state: bool) -> Ints:
    """The integer that a step is given for each action label.

    Labels that could be read both as themselves and as positions are refused.
    """
    _refuse_ambiguous(space.states, "states")
    if not per_state:
        _refuse_ambiguous(space.actions, "actions")
        return np.arange(len(space.actions))
    for action in space.actions:
        if not isinstance(action, Integral):
            raise InputError(
                f"actions(state) gave {show(action)}; for a step on indices it must give integers"
            )
    return np.array(space.actions, np.int64)


def _refuse_ambiguous(labels: Any, name: str) -> None:
    positions = range(len(labels))
    if labels != positions and all(isinstance(label, Integral) for label in labels):
        for position, label in zip(positions, labels, strict=True):
            if position != label:
                raise InputError(
                    f"{name} has {label} in position {position}, and a step on indices could be "
                    f"meant to get either; use {name}=range({len(labels)}), or names for labels"
                )


class IndexedSource(Source):
    def __init__(self, actions: Ints, space: Space, noise: Noise, minimize: bool) -> None:
        super().__init__(space, noise, minimize)
        self._pair_state = space.state_of(np.arange(space.pairs))
        self._pair_action = actions[space.pair_action]

    @abstractmethod
    def _side_costs(self, named: Any, count: int) -> SideCosts:
        """Those of the first `count` calls, from the last part of what `call` returned."""

    def _decode(self, returned: Any, count: int) -> tuple[Ints, Floats, SideCosts]:
        next_state, reward, done = (part[:count] for part in returned[:3])
        self._check_rewards(reward)
        if self.with_worth:
            done = done & ~np.isin(next_state, self.with_worth)
        size = len(self.space.states)
        valid = done | ((next_state >= 0) & (next_state < size))
        if next_state.dtype.kind == "f":
            valid &= done | (next_state == np.floor(next_state))
        if not valid.all():
            position = int(valid.argmin())
            wanted = f"it must be an index from 0 to {size - 1}"
            raise BadAnswer(position, f"the next state {next_state[position]}; {wanted}")
        side = self._side_costs(returned[3], count)
        self._check_limited(side, count)
        numbers = np.where(done, np.int64(END), next_state).astype(np.int64, copy=False)
        return numbers, reward, side

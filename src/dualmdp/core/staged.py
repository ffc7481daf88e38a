"""The views of a result under a horizon, whose keys begin with the stage.

Their arrays are numbered as `MDP.stages` describes. They can have 1e8 entries, so nothing is
worked out for all stages until it is asked for.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualmdp.core.arrays import Bools, Floats, Ints, Scalar, Sparse, first_largest, sparse
from dualmdp.core.errors import InputError, show
from dualmdp.core.space import Space
from dualmdp.core.views import ByPair, Item, Policy, StateView, Value, frozen, rows_differ


def _is_stage(t: Any, count: int) -> bool:
    return isinstance(t, Integral) and 0 <= int(t) < count


def _stage(t: Any, count: int) -> int:
    if not _is_stage(t, count):
        raise InputError(f"the stage is {show(t)}; it must be a whole number from 0 to {count - 1}")
    return int(t)


class _ByStage(StateView[Item]):
    """Keys ``(t, state)``, for `_count` stages of `_size` states."""

    _name: str
    _count: int
    _size: int

    @abstractmethod
    def at(self, t: int) -> StateView[Item]:
        """One stage, as a mapping from states."""

    def __iter__(self) -> Iterator[Hashable]:
        return ((t, state) for t in range(self._count) for state in self.at(t))

    def _keys_at(self, rows: Ints) -> Sequence[Hashable]:
        stages, states = np.divmod(rows, self._size)
        return tuple(zip(stages.tolist(), self._space.states_at(states), strict=True))

    def _row_of(self, key: Any) -> int:
        index, name = self._space.state_index, self._name
        is_pair = isinstance(key, tuple) and len(key) == 2
        if is_pair and key[1] in index and _is_stage(key[0], self._count):
            return int(key[0]) * self._size + index[key[1]]
        stages = f"t from 0 to {self._count - 1}"
        if key in index or not is_pair:
            state = show(key) if key in index else "state"
            raise KeyError(
                f"under a horizon the {name} depends on the stage: write {name}[t, {state}] with "
                f"{stages}, or {name}.at(t) for one stage"
            )
        if key[1] in index:
            raise KeyError(f"there is no stage {show(key[0])}: the {name} has {stages}")
        raise KeyError(key)


class StagedPolicy(_ByStage[Any], Policy):
    """The action for each ``(t, state)``, with t from 0 to ``stages - 1``.

    `array`, `pairs` and `randomised` have the shape (stages, states).
    """

    _name = "policy"

    def __init__(self, space: Space, matrix: Sparse, stages: int) -> None:
        super().__init__(space, matrix)
        self.stages = self._count = stages
        self._size, self._pairs = len(space.states), space.pairs

    def at(self, t: int) -> Policy:
        """The policy of one stage, as a mapping from states."""
        t, matrix = _stage(t, self._count), self.matrix
        starts = matrix.indptr[t * self._size : (t + 1) * self._size + 1]
        entries = slice(starts[0], starts[-1])
        pairs = matrix.indices[entries] - t * self._pairs
        rows = sparse(starts - starts[0], pairs, matrix.data[entries], self._pairs)
        return Policy(self._space, rows)

    def __getitem__(self, key: Hashable) -> Any:
        chances = self.probabilities(key)
        return max(chances, key=chances.__getitem__)

    @cached_property
    def switching(self) -> Bools:
        """(stages, states) array: whether a choice differs from that of the stage before.

        All of stage 0 is true, so each true entry begins a stretch of stages with one choice.
        """
        switching = np.ones((self.stages, self._size), bool)
        if self.randomises:
            matrix, size, end = self.matrix, self._size, self.stages * self._size
            plain = sparse(matrix.indptr, matrix.indices % self._pairs, matrix.data, self._pairs)
            switching[1:] = rows_differ(plain[size:end], plain[: end - size]).reshape(-1, size)
        else:
            switching[1:] = self.pairs[1:] != self.pairs[:-1]
        return frozen(switching)

    def stretches(self, state: Hashable) -> list[range]:
        """The stages, cut wherever the choice in `state` changes."""
        index = self._space.state_index.get(state)
        firsts = [0] if index is None else np.flatnonzero(self.switching[:, index]).tolist()
        return [range(*ends) for ends in pairwise([*firsts, self.stages])]

    def differing_states(self, other: Policy) -> Sequence[Hashable]:
        """The ``(t, state)`` that both policies have, and at which they differ, stage by stage."""
        if self._numbered_like(other) or not isinstance(other, StagedPolicy):
            return super().differing_states(other)
        differs = np.zeros((min(self.stages, other.stages), self._size), bool)
        for index, state in enumerate(self._space.states):
            cuts = {each.start for policy in (self, other) for each in policy.stretches(state)}
            for t, end in pairwise([*sorted(t for t in cuts if t < len(differs)), len(differs)]):
                differs[t:end, index] = self._differs(other, (t, state))
        return self._keys_at(np.flatnonzero(differs))

    def _action_of(self, column: int) -> Hashable:
        return self._space.action_of(column % self._pairs)

    def _by_stage(self, rows: NDArray[Scalar]) -> NDArray[Scalar]:
        return frozen(rows.reshape(-1, self._size)[: self.stages])

    @cached_property
    def randomised(self) -> Bools:
        return self._by_stage(np.diff(self.matrix.indptr) > 1)

    @cached_property
    def pairs(self) -> Ints:
        matrix = self.matrix
        if self.randomises:
            columns = np.append(matrix.indices, -1)[first_largest(matrix.data, matrix.indptr)]
        else:
            columns = np.full(matrix.shape[0], -1, matrix.indices.dtype)
            columns[self._present] = matrix.indices
        return self._by_stage(np.remainder(columns, self._pairs, where=columns > 0, out=columns))


class StagedValue(_ByStage[float], Value):
    """The value of each ``(t, state)``: what is still to come at stage t.

    The last stage is the horizon, and holds the final worths. `array` is (horizon + 1, states).
    """

    _name = "value"

    def __init__(self, space: Space, array: Floats, stages: int, sign: float = 1.0) -> None:
        super().__init__(space, array, sign)
        self._count, self._size = stages + 1, len(space.states)

    def at(self, t: int) -> Value:
        """The values of one stage, as a mapping from states."""
        by_stage = self._numbers.reshape(self._count, self._size)
        return Value(self._space, by_stage[_stage(t, self._count)], self._sign)

    @cached_property
    def array(self) -> Floats:
        numbers = self._numbers if self._sign > 0 else 0.0 - self._numbers
        return frozen(numbers.reshape(self._count, self._size))


class StagedByPair(ByPair):
    """A number for each ``(t, state, action)``, or ``((t, state), action)``."""

    def __init__(self, space: Space, compute: Callable[[], Floats], stages: int) -> None:
        super().__init__(space, compute)
        self._count = stages

    @cached_property
    def array(self) -> Floats:
        """(stages, pairs) array, in the order in which this mapping iterates."""
        return frozen(self._compute().reshape(self._count, -1))

    def at(self, t: int) -> ByPair:
        """The numbers of one stage, as a mapping from ``(state, action)``."""
        return ByPair(self._space, self.array[_stage(t, self._count)].view)

    def __getitem__(self, key: tuple[Hashable, ...]) -> float:
        parts: tuple[Any, ...] = key if isinstance(key, tuple) else ()
        if len(parts) == 2 and isinstance(parts[0], tuple):
            parts = *parts[0], parts[1]
        if len(parts) == 3 and _is_stage(parts[0], self._count):
            with suppress(KeyError):
                return self.at(parts[0])[parts[1:]]
        raise KeyError(
            f"there is no {show(key)}; under a horizon, write [t, state, action] with t from 0 to "
            f"{self._count - 1}"
        )

    def __iter__(self) -> Iterator[tuple[Hashable, ...]]:
        pairs = list(super().__iter__())
        return ((t, *pair) for t in range(self._count) for pair in pairs)

    def __len__(self) -> int:
        return self._count * super().__len__()

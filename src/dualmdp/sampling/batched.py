"""A step that takes many calls at once, in NumPy arrays."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats, Ints, offsets
from dualmdp.core.errors import UnsoundError, show
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.indexed import IndexedSource
from dualmdp.sampling.source import Answers, BadAnswer, Reading

AGREEING = 32
"""Calls that do not all give one outcome by chance, if others all give another."""


class BatchedSource(IndexedSource):
    # A batch has one generator, so where batches begin must not depend on the clock.
    block_sizes = (1 << 14, 1 << 14)

    def __init__(
        self, step: Callable[..., Any], actions: Ints, space: Space, noise: Noise, minimize: bool
    ) -> None:
        super().__init__(actions, space, noise, minimize)
        self.call = partial(_call_batched, step)
        self._constant = np.full((space.pairs, 2), np.nan)

    def read(self, requests: Requests, answers: Answers) -> Reading:
        """Also catch a step that draws one number for a whole batch, which no error bar survives.

        It shows as a pair whose many calls all agree within a batch, but not between two.
        """
        reading = super().read(requests, answers)
        block = reading.transitions
        begin = np.flatnonzero(np.diff(block.pair, prepend=-1, append=-1))
        varies = (np.diff(block.next_state) != 0) | (np.diff(block.reward) != 0)
        long = np.diff(begin) >= AGREEING
        begin, last, changes = begin[:-1][long], begin[1:][long] - 1, offsets(varies)
        begin = begin[changes[begin] == changes[last]]
        pairs, seen = block.pair[begin], np.c_[block.next_state[begin], block.reward[begin]]
        differs = (np.abs(self._constant[pairs] - seen) > 0).any(axis=1)
        self._constant[pairs] = seen
        if not differs.any():
            return reading
        failure = UnsoundError(
            f"for {self.space.describe(pairs[differs][0])}, all calls of a batch gave one outcome, "
            "and all calls of another gave a different one; draw a number for each call, as in "
            "rng.random(len(states))"
        )
        return replace(reading, failure=failure)

    def prepare(self, requests: Requests) -> tuple[Any, ...]:
        seed = [self.noise.seed, int(requests.pair[0]), int(requests.draw[0])]
        return (
            self._side_names,
            seed,
            self._pair_state[requests.pair],
            self._pair_action[requests.pair],
        )

    def _decode(self, returned: Any, count: int) -> tuple[Ints, Floats]:
        return super()._decode(_sound(returned) if count else _NOTHING, count)

    def _side_costs(self, returned: Any, count: int) -> Floats:
        return super()._side_costs(_sound(returned), count)

    def where(self, requests: Requests, position: int) -> str:
        first = self.space.describe(requests.pair[0])
        return f"for a batch of {len(requests):,} calls that begins with {first}"

    def _spent(self, requests: Requests, answers: Answers) -> int:
        return len(requests)


_NOTHING = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool)


def _sound(returned: Any) -> Any:
    if isinstance(returned, str):
        raise BadAnswer(0, returned)
    return returned


def _call_batched(
    step: Callable[..., Any],
    names: tuple[str, ...],
    seed: list[int],
    states: Ints,
    actions: Ints,
    seconds: float,
) -> Answers:
    try:
        answer = step(states, actions, np.random.default_rng(seed))
    except (Exception, SystemExit) as failure:
        return Answers(None, 0, failure)
    return Answers(_columns(answer, names, len(states)), len(states))


def _columns(answer: Any, names: tuple[str, ...], size: int) -> tuple[Any, ...] | str:
    """A batch's next states, rewards and ends as arrays, or what is wrong with them."""
    if not isinstance(answer, tuple | list) or not 2 <= len(answer) <= 4:
        return f"{show(answer)}; it must return the arrays (next_states, rewards[, done])"
    side = answer[3] if len(answer) == 4 and isinstance(answer[3], Mapping) else {}
    for name in set(names) - side.keys():
        return (
            f"no side cost {name!r}; it must return (next_states, "
            f"rewards, done, {{{name!r}: amounts}})"
        )
    columns = [np.asarray(part) for part in (*(*answer, False)[:3], *map(side.get, names))]
    for name, column in zip(("next states", "rewards", "done", *names), columns, strict=True):
        if column.shape not in ((), (size,)) or column.dtype.kind not in "fiub":
            return (
                f"{name} of shape {column.shape} and type {column.dtype} for a batch of {size}; "
                "it must return one number for each call"
            )
    next_state, reward, done, *costs = (np.broadcast_to(column, size) for column in columns)
    if done.dtype != bool and not np.isin(done, (0, 1)).all():
        return "values of done other than True and False"
    return next_state, reward.astype(float), done.astype(bool), np.array(costs, float)

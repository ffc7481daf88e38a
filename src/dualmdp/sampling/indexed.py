"""Steps that work on integer indices: one call at a time in Numba, or many at once in NumPy."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numba
import numpy as np

from dualmdp.core.arrays import Floats, Ints, offsets
from dualmdp.core.errors import InputError, UnsoundError, show
from dualmdp.core.mdp import END
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests
from dualmdp.sampling.bits import TICKET, Noise
from dualmdp.sampling.laws import Generators
from dualmdp.sampling.source import Answers, BadAnswer, Reading, Source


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

    def watch(self, names: tuple[str, ...]) -> None:
        super().watch(names)
        self._names_seen.update(names)  # A step on indices must name them in every call.

    def _decode(self, returned: Any, count: int) -> tuple[Ints, Floats]:
        next_state, reward, done = (part[:count] for part in returned[:3])
        self._check_rewards(reward)
        size = len(self.space.states)
        valid = done | ((next_state >= 0) & (next_state < size))
        if next_state.dtype.kind == "f":
            valid &= done | (next_state == np.floor(next_state))
        if not valid.all():
            position = int(valid.argmin())
            raise BadAnswer(
                position,
                f"the next state {next_state[position]}; it must be an index from 0 to {size - 1}",
            )
        return np.where(done, np.int64(END), next_state).astype(np.int64, copy=False), reward


class CompiledSource(IndexedSource):
    def __init__(
        self, loops: "Loops", actions: Ints, space: Space, noise: Noise, minimize: bool
    ) -> None:
        super().__init__(actions, space, noise, minimize)
        self._generators = Generators(noise)
        self._loops = loops
        self.watch(())

    def watch(self, names: tuple[str, ...]) -> None:
        super().watch(names)
        self.call = partial(
            _call_compiled, self._loops.reading(names), len(names), self._generators
        )

    @property
    def may_have_drawn(self) -> bool:
        return self._generators.used

    def prepare(self, requests: Requests) -> tuple[Any, ...]:
        states = self._pair_state[requests.pair]
        return self.noise.tickets(requests, states), states, self._pair_action[requests.pair]


class Loops:
    """Loops that fill a block from a Numba step. They are small, as they cannot be cached."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._step = function if numba.extending.is_jitted(function) else numba.njit(function)
        self._returned = _check_types(self._step)
        self._made: dict[tuple[str, ...], Callable[..., None]] = {}

    def reading(self, names: tuple[str, ...]) -> Callable[..., None]:
        """The loop that also reads these side costs."""
        if names and not (
            len(self._returned) == 4 and isinstance(self._returned[3], numba.types.DictType)
        ):
            raise InputError(
                f"for constraints, the compiled step must return (next_state, reward, done, "
                f"{{{names[0]!r}: amount}}), with amounts that are all floats"
            )
        if names not in self._made:
            self._made[names] = _loop(self._step, names)
        return self._made[names]


def _loop(step: Any, names: tuple[str, ...]) -> Callable[..., None]:
    watched = len(names)

    @numba.njit(nogil=True)  # type: ignore[untyped-decorator]
    def loop(rng: Any, memory: Any, tickets: Any, states: Any, actions: Any, out: Any) -> None:
        next_state, reward, done, side, finished = out
        for i in range(len(tickets)):
            memory[TICKET] = tickets[i]
            answer = step(states[i], actions[i], rng) + (False,)  # noqa: RUF005
            next_state[i], reward[i], done[i] = answer[0], answer[1], answer[2]
            if watched > 0:
                for row, name in enumerate(names):
                    side[row, i] = answer[3][name] if name in answer[3] else np.nan  # noqa: SIM401
            finished[0] = i + 1

    return loop  # type: ignore[no-any-return]


def _check_types(step: Any) -> Any:
    """The types of what the step returns."""
    types = numba.types
    arguments = numba.int64, numba.int64, numba.typeof(np.random.default_rng(0))
    try:
        returned = step.get_call_template(arguments, {}) and step.typingctx.resolve_function_type(
            numba.typeof(step), arguments, {}
        )
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise InputError(f"Numba cannot compile step(state, action, rng): {error}") from None
    kinds = (
        types.Integer,
        (types.Float, types.Integer, types.Boolean),
        (types.Boolean, types.Integer),
    )
    parts = returned.return_type if returned else None
    if not (
        isinstance(parts, types.BaseTuple)
        and 2 <= len(parts) <= 4
        and all(map(isinstance, parts, kinds))
    ):
        raise InputError(
            f"the compiled step returns {parts}; it must return (next_state, reward) or "
            "(next_state, reward, done): an integer, a number and a boolean"
        )
    return parts


def _call_compiled(
    loop: Callable[..., None],
    watched: int,
    generators: Generators,
    tickets: Ints,
    states: Ints,
    actions: Ints,
    seconds: float,
) -> Answers:
    size = len(tickets)
    returned = (
        np.empty(size, np.int64),
        np.empty(size),
        np.empty(size, bool),
        np.empty((watched, size)),
    )
    finished = np.zeros(1, np.int64)
    rng, memory = generators.take()
    try:
        loop(rng, memory, tickets, states, actions, (*returned, finished))
    except Exception as failure:
        return Answers(returned, int(finished[0]), failure)
    finally:
        generators.give_back(rng, memory)
    return Answers(returned, size)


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

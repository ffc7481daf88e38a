"""A step written in Numba."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from dualmdp.core.arrays import Ints
from dualmdp.core.errors import InputError
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests
from dualmdp.sampling.bits import TICKET, Noise
from dualmdp.sampling.compiled_costs import Entries, new_entries, recorder, tabulate
from dualmdp.sampling.compiled_states import read_index, row_access, widened, write_index
from dualmdp.sampling.compiled_streams import with_streams
from dualmdp.sampling.indexed import IndexedSource
from dualmdp.sampling.laws import Generators
from dualmdp.sampling.rules.observer import Signs
from dualmdp.sampling.rules.seeds import Marks, numba_twisters
from dualmdp.sampling.source import Answers, SideCosts


class CompiledSource(IndexedSource):
    def __init__(
        self, loops: "Loops", actions: Ints, space: Space, noise: Noise, minimize: bool
    ) -> None:
        super().__init__(actions, space, noise, minimize)
        self._generators = Generators(noise)
        self._loops = loops
        self.call = partial(_call_compiled, loops.loop, loops.has_side_costs, self._generators)

    def watch(self, names: tuple[str, ...], duration: str | None = None) -> None:
        if names and not self._loops.has_side_costs:
            purpose = "a duration" if names[0] == duration else "constraints"
            raise InputError(
                f"for {purpose}, the compiled step must return (next_state, reward, done, "
                f"{{{names[0]!r}: amount}})"
            )
        super().watch(names, duration)

    @property
    def may_have_drawn(self) -> bool:
        return self._generators.used

    def prepare(self, requests: Requests) -> tuple[Any, ...]:
        states = self._pair_state[requests.pair]
        tickets, actions = self.noise.tickets(requests, states), self._pair_action[requests.pair]
        return tickets, states, actions, len(self.judge.watched(requests, routinely=False))

    def _side_costs(self, named: Entries | None, count: int) -> SideCosts:
        if named is None:
            return {}
        return {
            name: named.amounts_of(name, count, self._when_left_out(name))
            for name in self._names_to_read(named.numbers)
        }


class Loops:
    """A Numba step, and the loop that fills a block from it, which Numba cannot cache.

    `state` and `action` are Numba's types of the step's arguments. Without `state`, it is an index.
    """

    def __init__(
        self, function: Callable[..., Any], state: Any = None, action: Any = numba.int64
    ) -> None:
        try:
            self.step = with_streams(jitted(function))
            returned = _check_types(self.step, state, action)
        except Exception:
            # The step as it is either works, or fails in the user's own terms.
            self.step = jitted(function)
            returned = _check_types(self.step, state, action)
        # A start of (0, 0) may well lead to real numbers.
        while state is not None and state != (state := widened(state, returned[0])):
            returned = _check_types(self.step, state, action)
        access = (read_index, write_index) if state is None else row_access(state)
        record = recorder(returned[3]) if len(returned) == 4 else None
        self.has_side_costs = record is not None
        self.loop = _loop(self.step, len(returned), record, *access)


def jitted(function: Callable[..., Any]) -> Any:
    return function if numba.extending.is_jitted(function) else numba.njit(function)


def _loop(step: Any, width: int, record: Any, read: Any, write: Any) -> Callable[..., None]:
    @numba.njit(nogil=True)  # type: ignore[untyped-decorator]
    def loop(rng: Any, registers: Any, tickets: Any, states: Any, actions: Any, out: Any) -> None:
        next_state, reward, done, entries, finished = out
        for i in range(finished[0], len(tickets)):
            registers[TICKET] = tickets[i]
            answer = step(read(states, i), actions[i], rng)
            write(next_state, i, answer[0])
            reward[i] = answer[1]
            done[i] = answer[2] if width > 2 else False
            if record is not None:
                record(entries, i, answer[3])
            finished[0] = i + 1

    return loop  # type: ignore[no-any-return]


def _check_types(step: Any, state: Any, action: Any) -> Any:
    """The types of what the step returns."""
    types = numba.types
    arguments = (
        numba.int64 if state is None else state,
        action,
        numba.typeof(np.random.default_rng(0)),
    )
    try:
        returned = step.get_call_template(arguments, {}) and step.typingctx.resolve_function_type(
            numba.typeof(step), arguments, {}
        )
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise InputError(f"Numba cannot compile step(state, action, rng): {error}") from None
    flag = types.Boolean, types.Integer
    kinds = types.Integer if state is None else types.Type, (types.Float, *flag), flag
    parts: Any = returned.return_type if returned else None
    is_tuple = isinstance(parts, types.BaseTuple)
    fits = is_tuple and 2 <= len(parts) <= 4 and all(map(isinstance, parts, kinds))
    if not fits or (state is not None and widened(state, parts[0]) is None):
        first = "an integer" if state is None else f"a state like the start, which is {state}"
        raise InputError(
            f"the compiled step returns {parts}; it must return (next_state, reward) or "
            f"(next_state, reward, done): {first}, a number and a boolean"
        )
    return parts


def _call_compiled(
    loop: Callable[..., None],
    has_side_costs: bool,
    generators: Generators,
    tickets: Ints,
    states: Ints,
    actions: Ints,
    watched: int,
    seconds: float,
) -> Answers:
    """The first `watched` calls are made one by one, to see which of them seed a generator."""
    size = len(tickets)
    columns = (
        np.empty(states.shape, float if states.ndim > 1 else np.int64),
        np.empty(size),
        np.empty(size, bool),
    )
    entries = new_entries() if has_side_costs else None
    failure = None
    finished, signs = np.zeros(1, np.int64), Signs()
    rng, registers = generators.take()
    try:
        for begin, end in pairwise([*range(watched + 1), size]):
            marks = Marks(numba_twisters())
            finished[0] = begin
            try:
                loop(rng, registers, tickets[:end], states, actions, (*columns, entries, finished))
            finally:
                signs.seedings += marks.remove(begin if begin < watched else None)
    except Exception as error:
        failure = error
    finally:
        generators.give_back(rng, registers)
    returned = *columns, tabulate(entries) if has_side_costs else None
    return Answers(returned, int(finished[0]), failure, signs if failure is None else None)

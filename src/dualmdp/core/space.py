"""The user's labels and the integers that stand for them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from dualmdp.core import checks
from dualmdp.core.arrays import Floats, Ints, with_room
from dualmdp.core.errors import InputError, show

MOST_PAIRS = 200_000_000
"""The most labels or state-action pairs that a problem may have."""

LABEL = "a number other than NaN, a string, a tuple, a frozen dataclass or another hashable value"


class Space:
    """States, their actions, and the numbering of the feasible pairs.

    The pairs of state ``s`` are ``first_pair[s]`` up to ``first_pair[s + 1]``. A state without
    pairs is terminal. States can be added, and a number never changes its meaning.
    """

    def __init__(
        self,
        states: Sequence[Hashable],
        actions: Sequence[Hashable],
        first_pair: Ints,
        pair_action: Ints,
    ) -> None:
        self.states = states
        self.actions = actions
        self.pairs = len(pair_action)
        self._first_pair = first_pair
        self._pair_action = pair_action

    @classmethod
    def empty(cls) -> "Space":
        """A space to which states can be added."""
        return cls([], [], np.zeros(1, np.int64), np.zeros(0, np.int64))

    @property
    def first_pair(self) -> Ints:
        return self._first_pair[: len(self.states) + 1]

    @property
    def pair_action(self) -> Ints:
        """Each pair's position in `actions`."""
        return self._pair_action[: self.pairs]

    @cached_property
    def state_index(self) -> dict[Hashable, int]:
        return {state: index for index, state in enumerate(self.states)}

    @cached_property
    def action_index(self) -> dict[Hashable, int]:
        return {action: index for index, action in enumerate(self.actions)}

    def add(self, state: Hashable, actions: Sequence[Hashable]) -> int:
        """Number a new state and its pairs."""
        assert isinstance(self.states, list) and isinstance(self.actions, list)
        if self.pairs + len(actions) > MOST_PAIRS:
            raise too_many_pairs()
        known = self.action_index
        for action in actions:
            if action not in known:
                known[action] = len(self.actions)
                self.actions.append(action)
        index = self.state_index[state] = len(self.states)
        self.states.append(state)
        begin, self.pairs = self.pairs, self.pairs + len(actions)
        self._pair_action = with_room(self._pair_action, self.pairs)
        self._pair_action[begin : self.pairs] = [known[action] for action in actions]
        self._first_pair = with_room(self._first_pair, index + 2)
        self._first_pair[index + 1] = self.pairs
        return index

    def state_of(self, pairs: Ints) -> Ints:
        return self.first_pair.searchsorted(pairs, side="right") - 1

    def states_at(self, indices: Ints) -> tuple[Hashable, ...]:
        return tuple(map(self.states.__getitem__, indices.tolist()))

    def pairs_of(self, state: int) -> range:
        return range(self._first_pair[state], self._first_pair[state + 1])

    def action_of(self, pair: int) -> Hashable:
        return self.actions[int(self._pair_action[pair])]

    def find_pair(self, state: int, action: Hashable) -> int | None:
        """The number of a pair, or None if the state has no such action."""
        pairs = self.pairs_of(state)
        # Action numbers that are far apart must cost nothing.
        numbered = (
            isinstance(self.actions, range) and type(action) is int and action in self.actions
        )
        wanted = self.actions.index(action) if numbered else self.action_index.get(action, -1)
        found = np.flatnonzero(self._pair_action[pairs.start : pairs.stop] == wanted)
        return pairs.start + int(found[0]) if len(found) else None

    def describe(self, pair: int) -> str:
        """A pair as messages name it."""
        state = self.states[self.state_of(np.array([pair]))[0]]
        return describe_pair(state, self.action_of(pair))

    def describe_state(self, index: int) -> str:
        if index >= len(self.states):
            return "no further state"
        actions = [self.action_of(pair) for pair in self.pairs_of(index)]
        return f"state {self.states[index]!r} with the actions {actions!r}"

    def same_as(self, other: "Space") -> bool:
        return (
            list(self.states) == list(other.states)
            and np.array_equal(self.first_pair, other.first_pair)
            and np.array_equal(self.pair_action, other.pair_action)
            and (self.actions == other.actions or list(self.actions) == list(other.actions))
        )

    def distribution(self, start: Any) -> Floats:
        """The probability of each state under `start`: a state, a mapping, or None for uniform."""
        size = len(self.states)
        if start is None:
            return np.full(size, 1 / size)
        probabilities = np.zeros(size)
        for state, probability in start_weights(start).items():
            if state not in self.state_index:
                raise not_a_state("start", state, self.states)
            probabilities[self.state_index[state]] = probability
        return probabilities


def describe_pair(state: Hashable, action: Hashable) -> str:
    return f"state {show(state)}, action {show(action)}"


def too_many_pairs() -> InputError:
    return InputError(
        f"the problem has more than {MOST_PAIRS:,} state-action pairs, which is the limit; "
        "use coarser states or fewer actions"
    )


def start_weights(start: Any) -> dict[Hashable, float]:
    """`start` as a mapping from states to probabilities."""
    if isinstance(start, Mapping):
        return probabilities_of(start, "start")
    if not is_label(start):
        raise InputError(
            f"start is {show(start)}; it must be a mapping from states to probabilities, or a "
            f"state: {LABEL}"
        )
    return {plain(start): 1.0}


def probabilities_of(weights: Mapping[Any, Any], name: str) -> dict[Hashable, float]:
    """A checked and renormalised copy of a mapping from labels to probabilities."""
    checked = {}
    for label, weight in weights.items():
        if not (isinstance(weight, float) and weight >= 0):
            what = f"the probability of {show(label)} in {name}"
            weight = checks.number(what, weight, lambda x: x >= 0, "0 or more")
        checked[label if type(label) is int else plain(label)] = float(weight)
    total = sum(checked.values())
    if not abs(total - 1) <= checks.PROBABILITY_SLACK:
        raise InputError(f"probabilities of {name} sum to {total:.6g}; they must sum to 1")
    return {label: weight / total for label, weight in checked.items()}


def plain(label: Any) -> Any:
    """A label with NumPy's numbers and strings replaced by Python's equal ones."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        return label.item()
    if type(label) is tuple:
        return tuple(map(plain, label))
    named = isinstance(label, tuple) and hasattr(label, "_make")
    return label._make(map(plain, label)) if named else label


def is_label(label: Any) -> bool:
    """Whether a dictionary would find this key again. NaN equals nothing, so it would not."""
    try:
        hash(label)
    except TypeError:
        return False
    return all(map(is_label, label)) if isinstance(label, tuple) else bool(label == label)


def labels(given: Any, name: str) -> Sequence[Hashable]:
    """Distinct labels in a repeatable order, from a collection or from a count."""
    if isinstance(given, Integral) and not isinstance(given, bool):
        given = range(int(given))
    if isinstance(given, range):
        if given[MOST_PAIRS:]:
            raise too_many_pairs()
        return given
    if isinstance(given, str):
        raise InputError(
            f"{name} must be a collection of labels, such as [{given!r}], not a string"
        )
    if not isinstance(given, Iterable):
        raise InputError(f"{name} must be a collection of labels, not {show(given)}")
    listed = [plain(label) for label in given]
    for label in listed:
        if not is_label(label):
            raise InputError(f"{name} include {show(label)}, which cannot be a label; use {LABEL}")
    if len(set(listed)) < len(listed):
        repeated = Counter(listed).most_common(1)[0][0]
        raise InputError(f"{name} include {show(repeated)} more than once; list each one once")
    # The order of a set of strings changes from one process to the next, and a seed must repeat.
    unordered = isinstance(given, Set) and not hasattr(given, "mapping")
    return in_order(listed) if unordered else listed


def texts_of(labels: Iterable[Hashable]) -> dict[str, Hashable]:
    return {str(label): label for label in labels}


def as_labels(typed: Iterable[Any], by_text: dict[str, Hashable]) -> list[Any]:
    """Labels that a user typed, as a table has them: 7 for "7", and "7" for 7."""
    return [by_text.get(str(label), label) for label in typed]


def in_order(items: Iterable[Any]) -> list[Any]:
    """Labels of any types, sorted."""
    return sorted(items, key=_order)


def _order(label: Any) -> tuple[int, Any]:
    if isinstance(label, int | float):
        return 0, label
    if isinstance(label, tuple):
        return 1, [_order(part) for part in label]
    if isinstance(label, frozenset):
        return 2, sorted(map(_order, label))
    return (3, label) if isinstance(label, str) else (4, repr(label))


def is_function(value: Any) -> bool:
    """An Enum class can be called, but it is meant as a collection."""
    return callable(value) and not isinstance(value, Iterable)


def ask(function: Callable[[Any], Any], name: str, state: Hashable) -> Any:
    """Call one of the user's functions of a state."""
    try:
        answer = function(state)
        return list(answer) if isinstance(answer, Iterator) else answer
    except Exception as error:
        raise InputError(f"{name}({show(state)}) raised {error!r}") from error


def terminal_test(terminal: Any, states: Sequence[Hashable] | None) -> Callable[[Any], Any] | None:
    """A predicate for terminal states, if there can be any. `states` is None under discovery."""
    if terminal is None:
        return None
    if is_function(terminal):
        return partial(ask, terminal, "terminal")
    if isinstance(terminal, Mapping):
        raise InputError(
            "terminal is a mapping, but a terminal state is always worth 0; list the states, and "
            "pay any final reward on the step that reaches one"
        )
    if getattr(terminal, "dtype", None) == np.dtype(bool):
        raise InputError("terminal is a mask; list the states, as np.flatnonzero(mask) does")
    single = isinstance(terminal, str) or not isinstance(terminal, Iterable)
    if single or (isinstance(terminal, tuple) and terminal in (states or ())):
        terminal = [terminal]
    named = labels(terminal, "terminal states")
    if states is not None:
        known = states if isinstance(states, range) else set(states)
        for state in named:
            if state not in known:
                raise not_a_state("terminal", state, states)
    return frozenset(named).__contains__


def not_a_state(name: str, label: Hashable, states: Sequence[Hashable]) -> InputError:
    return InputError(
        f"{name} names {show(label)}, which is not one of the states{near(label, states)}"
    )


def near(label: Any, states: Sequence[Hashable]) -> str:
    """A hint, if a state differs from `label` only in type, letter case or rounding."""

    def blurred(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(blurred, item))
        return f"{item:.10g}" if isinstance(item, float) else str(item).strip().lower()

    wanted = blurred(label)
    for state in states[:10_000]:
        if blurred(state) == wanted:
            return f" ({state!r} is, and labels must be exactly equal)"
    return ""

"""What tracing has shown: outcomes with their exact probabilities, and what is left unexplored."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualmdp.core.arrays import (
    Bools,
    Floats,
    Ints,
    Sparse,
    by_group,
    offsets,
    owners,
    sparse,
    with_room,
)
from dualmdp.core.mdp import END
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.space import Space
from dualmdp.core.traces import Traces

_PAIR = np.dtype([("standing", "i1"), ("calls", "i8"), ("unopened", "f8"), ("failed", "f8")])


class _Part(NamedTuple):
    """Some boxes in the order in which they came, with the fields of `Boxes`."""

    pair: Ints
    next_state: Ints
    probability: Floats
    factor: Floats | None
    payoffs: dict[str | None, Floats]


class Standing(IntEnum):
    UNTRIED = 0
    TRACED = 1
    GIVEN_UP = 2


@dataclass(frozen=True)
class Boxes:
    """The opened boxes of the traced pairs, sorted by pair.

    Attributes
    ----------
    first : (pairs + 1,) array
    probability : (boxes,) array
    payoffs : dict of (boxes,) arrays
        By name, as in `Transitions`. The reward's name is None.
    factor : (boxes,) array or None
        As in `Traces`.
    """

    first: Ints
    probability: Floats
    next_state: Ints
    payoffs: dict[str | None, Floats]
    factor: Floats | None

    @cached_property
    def chance(self) -> Floats:
        """The probabilities, scaled to sum to 1 in each pair."""
        whole = by_group(np.add, self.probability, self.first)
        return np.asarray(self.probability / whole.repeat(np.diff(self.first)))

    def mean(self, amounts: Floats | Bools) -> Floats:
        return by_group(np.add, self.chance * amounts, self.first)

    def merged(self) -> "Boxes":
        """With one box for each distinct outcome of a pair."""
        factor = [] if self.factor is None else [self.factor]
        keys = [*factor, *self.payoffs.values(), self.next_state, owners(self.first)]
        order = np.lexsort(keys)
        differs = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
        begins = np.flatnonzero(np.append(True, differs))
        kept = order[begins]
        return Boxes(
            begins.searchsorted(self.first),
            np.add.reduceat(self.probability[order], begins),
            self.next_state[kept],
            {name: amounts[kept] for name, amounts in self.payoffs.items()},
            None if self.factor is None else self.factor[kept],
        )

    def transitions(self, states: int, discounted: bool = False) -> Sparse:
        goes_on, weight = self.next_state != END, self.chance
        if discounted and self.factor is not None:
            weight = weight * self.factor
        first = offsets(goes_on)[self.first]
        matrix = sparse(first, self.next_state[goes_on], weight[goes_on], states)
        matrix.sum_duplicates()
        return matrix


class TracedOutcomes:
    """A pair that is given up loses its boxes, since its likeliest outcomes are no fair sample.

    `version` counts the changes, for what is worked out from these outcomes and kept.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._pairs = np.zeros(0, _PAIR)
        self._parts: list[_Part] = []
        self._boxes: Boxes | None = None
        self.distrusted = False
        self.version = 0
        self.least_probability = 1.0  # Of any box so far.

    @property
    def pairs(self) -> np.ndarray:
        """A record for each pair, with the fields of `_PAIR`."""
        self._pairs = with_room(self._pairs, self.space.pairs)
        return self._pairs[: self.space.pairs]

    def are(self, standing: Standing) -> Bools:
        return np.asarray(self.pairs["standing"] == standing)

    @property
    def unexplored(self) -> Floats:
        """Each traced pair's probability of an outcome that is not known, and 0 for the others."""
        return np.asarray(
            (self.pairs["unopened"] + self.pairs["failed"]) * self.are(Standing.TRACED)
        )

    @property
    def are_whole(self) -> bool:
        return bool(self.are(Standing.TRACED).all() and not self.unexplored.any())

    def add(self, traces: Traces) -> None:
        pairs, outcomes = self.pairs, traces.outcomes
        pairs["calls"][traces.pair] += traces.calls
        pairs["unopened"][traces.pair] = traces.unopened
        pairs["failed"][traces.pair] = traces.failed
        pairs["standing"][traces.pair] = np.where(
            traces.given_up, Standing.GIVEN_UP, Standing.TRACED
        )
        self.distrusted |= traces.distrusted
        self._changed()
        if self.distrusted:
            pairs["standing"], self._parts = Standing.GIVEN_UP, []
        elif len(outcomes):
            assert outcomes.weight is not None
            self.least_probability = min(self.least_probability, outcomes.weight.min())
            self._parts.append(
                _Part(
                    outcomes.pair.astype(np.int32),
                    outcomes.next_state.astype(np.int32),
                    outcomes.weight,
                    traces.factor,
                    dict(zip((None, *outcomes.side_names), outcomes.payoffs, strict=True)),
                )
            )
        # A time limit may cut an exploration short before any box has an outcome.
        empty = traces.pair[~traces.given_up & (traces.unopened + traces.failed >= 1)]
        pairs["standing"][empty] = Standing.GIVEN_UP

    def give_up(self, pairs: Bools) -> None:
        self.pairs["standing"][pairs] = Standing.GIVEN_UP
        self._changed()

    def boxes(self) -> Boxes:
        if self._boxes is None or len(self._boxes.first) <= self.space.pairs:
            whole = _joined(self._parts, self.are(Standing.TRACED))
            self._parts = [whole] if len(whole.pair) else []
            first = offsets(np.bincount(whole.pair, minlength=self.space.pairs))
            self._boxes = Boxes(
                first, whole.probability, whole.next_state, whole.payoffs, whole.factor
            )
        return self._boxes

    def snapshot(self) -> Snapshot:
        boxes, pairs = self.boxes(), self.pairs
        return {name: pairs[name].copy() for name in _PAIR.names or ()} | {
            "distrusted": self.distrusted,
            "boxes": np.diff(boxes.first),
            "probability": boxes.probability,
            "next_state": boxes.next_state,
            "factor": boxes.factor,
            "payoffs": list(map(list, boxes.payoffs.items())),
        }

    def restore(self, stored: Snapshot) -> None:
        pairs, states = self.pairs, len(self.space.states)
        for name in _PAIR.names or ():
            pairs[name] = checked(stored[name], pairs[name].dtype, pairs.shape, 0)
        pair = np.arange(len(pairs), dtype=np.int32).repeat(stored["boxes"])
        factor = stored["factor"]
        part = _Part(
            pair,
            checked(stored["next_state"], np.int32, pair.shape, END, states - 1),
            checked(stored["probability"], float, pair.shape, 0, 1),
            None if factor is None else checked(factor, float, pair.shape, 0, 1),
            {name: np.array(x, float).reshape(pair.shape) for name, x in stored["payoffs"]},
        )
        self._parts = [part] if len(pair) else []
        self.least_probability = part.probability.min(initial=1.0)
        self.distrusted = bool(stored["distrusted"])
        self._changed()

    def _changed(self) -> None:
        self._boxes = None
        self.version += 1


def _joined(parts: list[_Part], kept: Bools) -> _Part:
    """The boxes of the pairs that are `kept`, by pair. A side cost that is left out is 0."""
    if not parts:
        none = np.zeros(0, np.int32)
        return _Part(none, none, np.zeros(0), None, {None: np.zeros(0)})
    pair = np.concatenate([part.pair for part in parts])
    order = np.flatnonzero(kept[pair])
    order = order[pair[order].argsort(kind="stable")]

    def column(pieces: list[Any]) -> Any:
        return np.concatenate(pieces)[order]

    names = dict.fromkeys(name for part in parts for name in part.payoffs)
    return _Part(
        pair[order],
        column([part.next_state for part in parts]),
        column([part.probability for part in parts]),
        None if parts[0].factor is None else column([part.factor for part in parts]),
        {
            name: column([part.payoffs.get(name, np.zeros(len(part.pair))) for part in parts])
            for name in names
        },
    )

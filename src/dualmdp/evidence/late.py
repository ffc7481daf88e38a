"""Outcomes that come late, out of order, or without being asked for."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Ints
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import END
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.transitions import UNASKED, Transitions
from dualmdp.evidence.base import Evidence
from dualmdp.evidence.counts import Counts
from dualmdp.evidence.estimate import Estimate
from dualmdp.evidence.estimating import estimates_of

_Row = tuple[float, ...]
"""A pair, its next state and its payoffs."""


class LateSamples(Evidence):
    """Keeps three kinds of outcome apart.

    - Those in the unbroken prefix of a pair's requests. Only these are a fair sample: if
      disasters take longer to come back, the first answers are not.
    - Those that wait behind an unanswered request. They inform the policy, not the certificate.
    - Those observed without a request. Mixing them with structured draws would spoil both, so
      each pair is estimated from whichever of its two samples is the larger.
    """

    def __init__(self, counts: Counts) -> None:
        super().__init__(counts)
        self._observed = counts.copy()
        self._requested: Ints = np.zeros(0, np.int64)
        self._prefix: dict[int, int] = defaultdict(int)
        self.waiting: dict[tuple[int, int], _Row] = {}

    def add(self, block: Transitions) -> None:
        assert block.draw is not None
        payoffs = block.payoffs[: self.counts.payoffs].tolist()
        rows = zip(block.pair.tolist(), block.next_state.tolist(), *payoffs, strict=True)
        in_order, observed = [], []
        for draw, row in zip(block.draw.tolist(), rows, strict=True):
            if draw == UNASKED:
                observed.append(row)
                continue
            pair = row[0]
            self.waiting[pair, draw] = row
            while (pair, self._prefix[pair]) in self.waiting:
                in_order.append(self.waiting.pop((pair, self._prefix[pair])))
                self._prefix[pair] += 1
        self.counts.add(self._block(in_order))
        self._observed.add(self._block(observed))

    def estimates(self, goal: Goal) -> list[Estimate]:
        fair = self.counts.or_larger(self._observed)
        if not self.waiting:
            return estimates_of(fair, goal)
        told = self.counts.copy()
        told.add(self._block(sorted(self.waiting.values(), key=lambda row: row[0])))
        informed = estimates_of(told.or_larger(self._observed), goal)
        fairs = estimates_of(fair, goal, [each.ranges for each in informed])
        return [replace(each, fair=own) for each, own in zip(informed, fairs, strict=True)]

    def requested(self) -> Ints:
        return np.pad(self._requested, (0, self.counts.space.pairs - len(self._requested)))

    def expect(self, pairs: Ints, calls: Ints) -> None:
        self._requested = self.requested()
        self._requested[pairs] += calls

    def snapshot(self) -> Snapshot:
        waiting = self._block(list(self.waiting.values()))
        draws = np.array([draw for _, draw in self.waiting], np.int64)
        observed = self._observed.snapshot()
        return self.counts.snapshot() | {
            "observed": observed["counts"],
            "observed sides": observed["sides"],
            "planned": self.requested(),
            "waiting": [draws, waiting.pair, waiting.next_state, *waiting.payoffs],
        }

    def restore(self, stored: Snapshot) -> None:
        space = self.counts.space
        self.counts.restore(stored)
        sides = stored.get("observed sides", [])
        self._observed.restore({"counts": stored["observed"], "sides": sides})
        self._requested = checked(stored["planned"], np.int64, (space.pairs,), 0)
        self._prefix.update(enumerate(self.counts.sizes.tolist()))
        draws, pairs, next_states, *payoffs = stored["waiting"]
        checked(pairs, np.int64, (-1,), 0, space.pairs - 1)
        checked(next_states, np.int64, (-1,), END, len(space.states) - 1)
        checked(payoffs, float, (self.counts.payoffs, len(pairs)))
        rows = zip(*(column.tolist() for column in (pairs, next_states, *payoffs)), strict=True)
        self.waiting = {(row[0], draw): row for row, draw in zip(rows, draws.tolist(), strict=True)}

    def _block(self, rows: list[_Row]) -> Transitions:
        columns = np.array(rows, float).reshape(-1, 2 + self.counts.payoffs).T.copy()
        return Transitions(columns[0].astype(np.int64), columns[1].astype(np.int64), columns[2:])

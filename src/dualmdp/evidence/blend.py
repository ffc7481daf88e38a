"""Counts in which the traced pairs stand beside the sampled ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Floats, Ints, by_group, owners
from dualmdp.core.mdp import END
from dualmdp.core.snapshot import Snapshot
from dualmdp.core.traces import TINY
from dualmdp.evidence.counting import FIRST, HIGHEST, LOWEST
from dualmdp.evidence.counts import Counts, PayoffSums, Successors, Tracing
from dualmdp.evidence.traced import Standing, TracedOutcomes

_LARGEST_SIZE = 2.0**60


class Blend(Counts):
    """A traced pair has no sampling error. Only `sizes` leaves it out, as it has no samples."""

    @cached_property
    def traced(self) -> TracedOutcomes:
        return TracedOutcomes(self.space)

    def successors(self) -> Successors:
        counted, traced = super().successors(), self.traced.are(Standing.TRACED)
        if not traced.any():
            return counted
        boxes, states, sizes = self.traced.boxes(), len(self.space.states), self.equivalent_sizes()
        ending = boxes.mean(boxes.next_state == END)
        frequencies = counted.frequencies + boxes.transitions(states)
        extremes = counted.weight_extremes
        if boxes.factor is not None and extremes:
            least = by_group(np.minimum, boxes.factor, boxes.first)
            most = by_group(np.maximum, boxes.factor, boxes.first)
            extremes = np.where(traced, least, extremes[0]), np.where(traced, most, extremes[1])
        return replace(
            counted,
            transitions=counted.transitions + boxes.transitions(states, discounted=True)
            if self.weighted
            else frequencies,
            frequencies=frequencies,
            sizes=sizes,
            endings=np.where(traced, ending > 0, counted.endings),
            weight_extremes=extremes,
            tracing=Tracing(traced, self.traced.unexplored, ending, counted),
        )

    def payoff(self, number: int) -> PayoffSums:
        """A tiny box counts in the mean, but does not widen the range of the pair's payoffs."""
        counted, traced = super().payoff(number), self.traced.are(Standing.TRACED)
        if not traced.any():
            return counted
        boxes, records = self.traced.boxes(), counted.records.copy()
        amounts = list(boxes.payoffs.values())[number]
        mean = boxes.mean(amounts)
        likely = np.where(boxes.probability > TINY, amounts, mean[owners(boxes.first)])
        records[traced, FIRST] = mean[traced]
        for column, extreme in (LOWEST, np.minimum), (HIGHEST, np.maximum):
            records[traced, column] = extreme(by_group(extreme, likely, boxes.first), mean)[traced]
        return PayoffSums(records, self.equivalent_sizes())

    def equivalent_sizes(self) -> Ints:
        """Sample sizes, and for a traced pair that at which a missed outcome would matter as much.

        An unexplored probability u weighs like one draw in 1/u. But the asymptotic certificate lets
        only one state miss an outcome at a time, while all the k states that have unexplored boxes
        may err together. So the size is 1/(uk).
        """
        unexplored = self.traced.unexplored
        states = np.count_nonzero(by_group(np.add, unexplored, self.space.first_pair))
        sizes = np.maximum(1 / np.maximum(unexplored * states, 1 / _LARGEST_SIZE), 1)
        return np.where(self.traced.are(Standing.TRACED), sizes.astype(np.int64), self.sizes)

    def spent(self) -> Ints:
        """Each pair's calls. One that was given up has nothing to show for those that traced it."""
        tracing: Ints = self.traced.pairs["calls"] * self.traced.are(Standing.TRACED)
        return self.sizes + tracing

    def side_cost_means(self, sampled: dict[str, Floats]) -> dict[str, Floats]:
        """Each pair's mean of each side cost, given those of the `sampled` pairs."""
        traced, boxes = self.traced.are(Standing.TRACED), self.traced.boxes()
        known = {name: 0.0 - boxes.mean(x) for name, x in boxes.payoffs.items() if name is not None}
        return {
            name: np.where(traced, known.get(name, 0.0), sampled.get(name, 0.0))
            for name in sampled | known
        }

    def snapshot(self) -> Snapshot:
        """Counts without a sample are large, and say nothing."""
        counts = super().snapshot() if self.sizes.any() else {}
        return counts | {"traced": self.traced.snapshot()}

    def restore(self, stored: Snapshot) -> None:
        if "counts" in stored:
            super().restore(stored)
        self.traced.restore(stored["traced"])

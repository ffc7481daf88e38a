"""Where the composed method keeps its outcomes."""

from dualmdp.core.arrays import Ints
from dualmdp.core.goal import Goal
from dualmdp.core.snapshot import Snapshot
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.counts import Counts
from dualmdp.evidence.estimate import Estimate
from dualmdp.evidence.estimating import estimates_of


class Evidence:
    """Outcomes that come in order, each round before the next is planned, as a simulator's do.

    Other kinds of evidence derive from it, and differ in how outcomes reach the counts.
    """

    def __init__(self, counts: Counts) -> None:
        self.counts = counts

    def add(self, block: Transitions) -> None:
        """Take in outcomes. How they are cut into blocks makes no difference."""
        self.counts.add(block)

    def estimates(self, goal: Goal) -> list[Estimate]:
        """The estimated model of the reward, and then of each side cost that has a limit."""
        return estimates_of(self.counts, goal)

    def requested(self) -> Ints:
        """The calls of each pair that were asked for. That need not be its sample size."""
        return self.counts.sizes

    def expect(self, pairs: Ints, calls: Ints) -> None:
        """Note that this many more calls of these pairs were asked for, if they may come late."""

    def snapshot(self) -> Snapshot:
        return self.counts.snapshot()

    def restore(self, stored: Snapshot) -> None:
        self.counts.restore(stored)

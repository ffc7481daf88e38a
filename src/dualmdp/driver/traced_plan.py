"""How much a run's options let it spend on tracing."""

import time
from dataclasses import dataclass, field

from dualmdp.allocation.exploring import DEEP, SHALLOW
from dualmdp.core.space import Space
from dualmdp.driver.options import DEFAULT_BUDGET, Options

_MOST_BOXES = 4096
"""A pair with more boxes is sampled however large the budget is, if sampling can serve at all."""

_BOXES_FOR_A_TOLERANCE = 4 * DEFAULT_BUDGET[0]
"""About the calls of a pair that sampling needs to certify 1% on an ordinary problem."""

_PACED_AFTER = 0.1
"""The share of a time limit after which the pace of calls is no longer mostly that of starting."""


@dataclass
class TracingPlan:
    """A pair's *limit* is the calls that its boxes are worth: those that sampling would give it.

    Attributes
    ----------
    broken : str or None
        A promise of the user's that traced outcomes have broken.
    earlier_calls : int
        Those that were made before the run was resumed.
    """

    options: Options
    space: Space
    broken: str | None = None
    earlier_calls: int = 0
    _began: float = field(default_factory=time.monotonic)

    @property
    def must_be_whole(self) -> bool:
        """Whether sampling cannot serve at all."""
        return bool(self.options.unless_traced or self.broken)

    @property
    def guided(self) -> bool:
        """Whether the bound chooses the boxes. Constraints are best kept by knowing them all."""
        options = self.options
        stops_early = bool(options.tolerance or options.rtol)
        return stops_early and not (options.goal.limits or self.must_be_whole)

    @property
    def first_depth(self) -> float:
        """What a pair's first exploration leaves, where calls or time may not do for all boxes."""
        options = self.options
        if self.guided or options.time_limit:
            return SHALLOW
        return DEEP if options.goal.discovering and options.budget else 0.0

    def first_limit(self, calls: int, looked: bool) -> int:
        """Until a look takes time, the pace of the `calls` says how many fit a time limit."""
        if self.must_be_whole:
            return self._share
        limit = min(self._share, self._most_boxes)
        calls, seconds = calls - self.earlier_calls, time.monotonic() - self._began
        allowed = self.options.time_limit
        if allowed and calls and not looked and seconds > _PACED_AFTER * allowed:
            return min(limit, int(calls * allowed / seconds / self.space.pairs))
        return limit

    @property
    def further_limit(self) -> int:
        """Where the budget is to be spent, a long tail must beat all the samples it would buy."""
        if self.options.open_ended and not self.must_be_whole:
            return min(self._share, self._most_boxes)
        return self._share

    def kept_for_sampling(self, looked: bool) -> int:
        """Enough to try every pair if tracing fails, also those that are not yet discovered."""
        options = self.options
        if self.must_be_whole:
            return 0
        if options.goal.discovering and options.budget and not looked:
            return options.budget // 2
        return self.space.pairs

    @property
    def _share(self) -> int:
        return self.options.budget_for(self.space) // self.space.pairs

    @property
    def _most_boxes(self) -> int:
        return _BOXES_FOR_A_TOLERANCE if self.options.has_tolerance else _MOST_BOXES

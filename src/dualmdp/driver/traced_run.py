"""A run that traces the pairs that it can, and samples the others."""

import time
from dataclasses import replace

from dualmdp.allocation.exploring import DEEP, SHALLOW
from dualmdp.core.arrays import Floats
from dualmdp.core.errors import InfeasibleError, InputError, UnsoundError
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.solution import Conclusion
from dualmdp.core.space import Space
from dualmdp.core.traces import TINY, Explorations, Traces
from dualmdp.core.transitions import Schedule, Transitions
from dualmdp.driver.options import DEFAULT_BUDGET, Options
from dualmdp.driver.promises import check_promises
from dualmdp.driver.run import Run
from dualmdp.driver.traced_model import as_certain, solved
from dualmdp.driver.traced_notes import broken_promise, on_tracing
from dualmdp.methods.base import Look
from dualmdp.methods.traced import Traced

_MOST_BOXES = 4096
"""A pair with more boxes is sampled however large the budget is, if sampling can serve at all."""

_BOXES_FOR_A_TOLERANCE = 4 * DEFAULT_BUDGET[0]
"""About the calls of a pair that sampling needs to certify 1% on an ordinary problem."""

_PACED_AFTER = 0.1
"""The share of a time limit after which the pace of calls is no longer mostly that of starting."""


class Untraceable(InputError):
    """The options could only have been met by tracing the whole step."""


class TracedRun(Run):
    """Explorations count as outcomes told, one for each of their calls."""

    def __init__(self, options: Options, space: Space, traced: Traced) -> None:
        super().__init__(options, space, traced.composed)
        self.traced = traced
        self._broken: str | None = None
        self._began, self._earlier_calls = time.monotonic(), 0

    def ask(self) -> Schedule | None:
        if not self.round_over and isinstance(self._schedule, Explorations):
            self._check_traceable()
            return self._schedule if self.calls < self.budget else None
        if self.round_over and (explorations := self._explorations()):
            self._schedule, self.position = explorations, 0
            return explorations
        self._check_traceable()
        return super().ask() if self.traced.needs_samples or not self.round_over else None

    def tell_traces(self, traces: Traces) -> None:
        self.told += int(traces.calls.sum())
        self._look = None
        self.traced.outcomes.add(traces)
        self._broken = self._broken or self._promise_broken_by(traces.outcomes)

    def look(self) -> Look:
        self.traced.certify_as_fits()
        return super().look()

    @property
    def certified(self) -> bool:
        return super().certified and not self.traced.reach.to_trace().any()

    def conclude(self, interrupted: bool = False, waiting: bool = False) -> Conclusion:
        traced, options = self.traced, self.options
        found, notes = None, [*broken_promise(self._broken)]
        if traced.exact:
            self._check_states()
            try:
                found = solved(traced, options, self.calls, self.history)
            except InfeasibleError as error:  # A run gives the policy that comes nearest instead.
                notes.append(f"The outcomes are all known, and {error}. This policy comes nearest.")
        if found is None:
            found = super().conclude(interrupted, waiting)
            found = replace(found, solution=replace(found.solution, spent=traced.blend.spent()))
            if traced.is_certain:
                found = as_certain(found)
        return replace(found, notes=(*on_tracing(traced, found), *notes, *found.notes))

    def snapshot(self) -> Snapshot:
        own = {"broken promise": self._broken, "room": self.traced.reach.room}
        stored, schedule = super().snapshot() | own, self._schedule
        if isinstance(schedule, Explorations):
            stored["explorations"] = [schedule.enough[self.position :], schedule.limit]
        return stored

    def restore(self, stored: Snapshot) -> None:
        super().restore(stored)
        self._broken, self._earlier_calls = stored["broken promise"], self.calls
        self.traced.reach.room = int(stored["room"])
        if "explorations" in stored:
            left, (enough, limit) = self._schedule.runs_from(0), stored["explorations"]
            enough = checked(enough, float, left[0].shape, 0, 1)
            self._schedule = Explorations(left[0], left[1], enough, int(limit))

    def _explorations(self) -> Explorations | None:
        traced, options = self.traced, self.options
        self._check_traceable()
        allowance, limit = self.budget - self.calls, self._limit()
        spare = allowance - self._kept_for_sampling()
        first = traced.first_explorations(
            min(limit, self._limit_in_time()), spare, self._first_depth()
        )
        if first or not traced.has_unopened:
            return first
        if not options.open_ended:  # A long tail is given up if so many samples would show more.
            limit = self.budget // self.space.pairs
        if traced.needs_samples:
            return traced.further_explorations(limit, allowance, None, 0.0)
        if options.goal.discovering and not self._must_be_whole:
            allowance //= 2  # The rest is for the states that these calls find.
        if self._guided or (options.goal.discovering and not self.history):
            self.look()
        if self.certified:
            return None
        bound = self._shown_bound() if self._guided else None
        kept = self._aim(bound) / bound.regret if bound and bound.regret else 0.0
        return traced.further_explorations(limit, allowance, bound, kept)

    @property
    def _guided(self) -> bool:
        """Whether the bound chooses the boxes. Limits are kept more cheaply by knowing them all."""
        options = self.options
        stops_early = bool(options.tolerance or options.rtol)
        return stops_early and not (options.goal.limits or self._must_be_whole)

    def _first_depth(self) -> float:
        """What a pair's first exploration leaves, where calls or time may not do for all boxes."""
        options = self.options
        if self._guided or options.time_limit:
            return SHALLOW
        return DEEP if options.goal.discovering and options.budget else 0.0

    def _limit(self) -> int:
        """The calls that a pair's boxes are worth."""
        share = self.budget // self.space.pairs
        if self._must_be_whole:
            return share
        return min(share, _BOXES_FOR_A_TOLERANCE if self.options.has_tolerance else _MOST_BOXES)

    def _limit_in_time(self) -> int:
        """The calls that the time limit will leave a pair, at the pace before the first look."""
        seconds, calls = time.monotonic() - self._began, self.calls - self._earlier_calls
        allowed = self.options.time_limit
        if not allowed or self._must_be_whole or self.history or seconds < _PACED_AFTER * allowed:
            return self.budget
        return int(calls * allowed / seconds / self.space.pairs) if calls else self.budget

    def _kept_for_sampling(self) -> int:
        """Enough to try every pair if tracing fails, also those that are not yet discovered."""
        if self._must_be_whole:
            return 0
        if self.options.goal.discovering and self.options.budget and not self.history:
            return self.budget // 2
        return self.space.pairs

    @property
    def _must_be_whole(self) -> bool:
        return bool(self.options.unless_traced or self._broken)

    def _check_traceable(self) -> None:
        if not (self._must_be_whole and self.traced.needs_samples):
            return
        if self._broken:
            self.sound = False
            raise UnsoundError(self._broken)
        raise Untraceable(self.options.unless_traced)

    def _promise_broken_by(self, outcomes: Transitions) -> str | None:
        """A step that is traced whole needs no promise, so a broken one does not yet stop it."""
        assert outcomes.weight is not None
        likely = outcomes.weight > TINY
        columns = outcomes.pair[likely], outcomes.next_state[likely], outcomes.payoffs[:, likely]
        try:
            if likely.any():
                check_promises(Transitions(*columns, outcomes.side_names), self.options, self.space)
        except UnsoundError as error:
            return str(error)
        return None

    @property
    def _founded(self) -> bool:
        """Once only tiny boxes are unknown, the range of the others stands in for a promise."""
        traced = self.traced
        if traced.is_certain and traced.finished and traced.reach.is_nearly_complete():
            return self.sound
        return super()._founded and bool(self.options.guarantee) and not self._must_be_whole

    def _side_cost_means(self) -> dict[str, Floats]:
        return self.traced.blend.side_cost_means(super()._side_cost_means())

    @property
    def _can_learn_more(self) -> bool:
        return not self.traced.finished

"""A run that traces the pairs that it can, and samples the others."""

from dataclasses import replace

from dualmdp.core.arrays import Floats
from dualmdp.core.errors import InfeasibleError, InputError, UnsoundError
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.solution import Conclusion
from dualmdp.core.space import Space
from dualmdp.core.traces import TINY, Explorations, Traces
from dualmdp.core.transitions import Schedule, Transitions
from dualmdp.driver.options import Options
from dualmdp.driver.promises import check_promises
from dualmdp.driver.run import Run
from dualmdp.driver.traced_model import as_certain, solved
from dualmdp.driver.traced_notes import broken_promise, on_tracing
from dualmdp.driver.traced_plan import TracingPlan
from dualmdp.methods.base import Look
from dualmdp.methods.traced import Traced


class Untraceable(InputError):
    """The options could only have been met by tracing the whole step."""


class TracedRun(Run):
    """Explorations count as outcomes told, one for each of their calls."""

    def __init__(self, options: Options, space: Space, traced: Traced) -> None:
        super().__init__(options, space, traced.composed)
        self.traced = traced
        self._plan = TracingPlan(options, space)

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
        self._plan.broken = self._plan.broken or self._promise_broken_by(traces.outcomes)

    def look(self) -> Look:
        self.traced.certify_as_fits()
        return super().look()

    @property
    def certified(self) -> bool:
        return super().certified and not self.traced.reach.to_trace().any()

    def conclude(self, interrupted: bool = False, waiting: bool = False) -> Conclusion:
        traced, options = self.traced, self.options
        found, notes = None, [*broken_promise(self._plan.broken)]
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
        own = {"broken promise": self._plan.broken, "room": self.traced.reach.room}
        stored, schedule = super().snapshot() | own, self._schedule
        if isinstance(schedule, Explorations):
            stored["explorations"] = [schedule.enough[self.position :], schedule.limit]
        return stored

    def restore(self, stored: Snapshot) -> None:
        super().restore(stored)
        self._plan.broken, self._plan.earlier_calls = stored["broken promise"], self.calls
        self.traced.reach.room = int(stored["room"])
        if "explorations" in stored:
            left, (enough, limit) = self._schedule.runs_from(0), stored["explorations"]
            enough = checked(enough, float, left[0].shape, 0, 1)
            self._schedule = Explorations(left[0], left[1], enough, int(limit))

    def _explorations(self) -> Explorations | None:
        """The next round of them, if tracing is to go on before any more sampling."""
        self._check_traceable()
        traced, plan, looked = self.traced, self._plan, bool(self.history)
        allowance = self.budget - self.calls
        limit, kept = plan.first_limit(self.calls, looked), plan.kept_for_sampling(looked)
        first = traced.first_explorations(limit, allowance - kept, plan.first_depth)
        if first or not traced.has_unopened:
            return first
        if traced.needs_samples:
            return traced.explorations_beside_samples(plan.further_limit, allowance)
        discovering = self.options.goal.discovering
        if discovering and not plan.must_be_whole:
            allowance //= 2  # The rest is for the states that these calls find.
        # After a look, a state that is found too late to be tried no longer fails the run.
        if plan.guided or (discovering and not looked):
            self.look()
        if self.certified:
            return None
        bound = self._shown_bound() if plan.guided else None
        aim = self._aim(bound) / bound.regret if bound and bound.regret else 0.0
        return traced.further_explorations(plan.further_limit, allowance, bound, aim)

    def _check_traceable(self) -> None:
        if not (self._plan.must_be_whole and self.traced.needs_samples):
            return
        if self._plan.broken:
            self.sound = False
            raise UnsoundError(self._plan.broken)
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
        return super()._founded and bool(self.options.guarantee) and not self._plan.must_be_whole

    def _side_cost_means(self) -> dict[str, Floats]:
        return self.traced.blend.side_cost_means(super()._side_cost_means())

    @property
    def _can_learn_more(self) -> bool:
        return not self.traced.finished

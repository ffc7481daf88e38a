"""A run on a simulator, with the user's workers, checkpoint and progress bar."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from dualmdp.core.errors import DualMDPError, InputError
from dualmdp.core.goal import Goal
from dualmdp.core.objective import Objective
from dualmdp.core.policies import GivenPolicy
from dualmdp.core.solution import Conclusion, Status
from dualmdp.core.units import Units
from dualmdp.driver import assembly
from dualmdp.driver.checkpoint import Checkpoint, opened
from dualmdp.driver.interrupts import Interrupts
from dualmdp.driver.loop import drive
from dualmdp.driver.options import Kind, Options, Statement, options_for
from dualmdp.driver.run import Run
from dualmdp.report.progress import progress_bar
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.dispatch import Dispatcher
from dualmdp.sampling.plain import PlainSource
from dualmdp.sampling.source import Source
from dualmdp.sampling.state_rules import StateRules

_MOST_PROCESSES = 512


class SimulatorStatement(Statement, Protocol):
    step: Callable[..., Any]
    structured: bool
    state_rules: StateRules

    def source(self, goal: Goal, noise: Callable[[int], Noise]) -> Source: ...

    def notes_for(self, objective: Objective) -> tuple[str, ...]: ...


class Session:
    """Learns, or evaluates a `policy`, with the options among a verb's `arguments`."""

    def __init__(
        self, simulator: SimulatorStatement, arguments: Mapping[str, Any], policy: Any = None
    ) -> None:
        self._simulator, self._policy = simulator, policy
        self._options = options_for(Kind.SIMULATOR, simulator, arguments)

    def sample(self, as_result: Callable[[Conclusion], Any]) -> Conclusion:
        """If an error stops the run, `as_result` makes its ``result`` of the outcomes so far."""
        with opened(self._options.checkpoint, self._options.same_step) as checkpoint:
            return self._sample(checkpoint, as_result)

    def at_objectives(
        self, objectives: Sequence[Objective], whole: Conclusion
    ) -> Iterator[Conclusion]:
        """What the samples that gave `whole` show at other discounts or horizons."""
        stored, space = self._run.snapshot(), self._run.space
        varied = "horizon" if len({each.horizon for each in objectives}) > 1 else "discount"
        shared = f"There is no certificate: the same samples served every {varied}."
        for objective in objectives:
            options = replace(self._options, goal=replace(self._options.goal, objective=objective))
            run = Run(options, space, assembly.method_for(options, space, self._noise, None))
            run.restore(stored)
            found = run.conclude(interrupted=whole.status == Status.INTERRUPTED)
            notes = (*self._simulator.notes_for(objective), *self._notes, shared)
            yield replace(found, calls=whole.calls, history=(), notes=notes)

    def _sample(self, checkpoint: Checkpoint, as_result: Callable[[Conclusion], Any]) -> Conclusion:
        simulator, options = self._simulator, checkpoint.seeded(self._options)
        noise = partial(assembly.noise_for, options, simulator.structured)
        source = simulator.source(options.goal, noise)
        given = None
        if self._policy is not None:
            given = GivenPolicy(self._policy, source.space, stages=options.goal.objective.horizon)
        method = assembly.method_for(options, source.space, source.noise, given)
        run = self._run = Run(options, source.space, method)
        self._noise = source.noise
        roots, units = _roots(simulator, source), Units.of(options.goal).suffix
        dispatcher = _dispatcher(source, roots, options)
        with Interrupts() as interrupts:
            try:
                with closing(dispatcher), progress_bar(options.progress, units) as update:
                    with interrupts.allowed():
                        checkpoint.attach(run, source, roots, "evaluate" if given else "learn")
                    finished = drive(
                        run, source, dispatcher, interrupts.allowed, checkpoint, update
                    )
                if not (finished or run.told):
                    raise KeyboardInterrupt
                found = run.conclude(interrupted=not finished)
            except DualMDPError as error:
                if run.told and not (checkpoint.refused or (given and given.failed)):
                    with suppress(DualMDPError):  # The error may be that there is no result.
                        error.result = as_result(run.conclude(interrupted=True))
                raise
        self._notes = (*dispatcher.notes, *source.notes)
        repeats = dispatcher.repeats + checkpoint.repeats
        notes = (*simulator.notes_for(options.goal.objective), *self._notes, *found.notes)
        return replace(found, repeats=repeats, notes=notes)


def _roots(simulator: SimulatorStatement, source: Source) -> dict[str, Any]:
    """The step, and labels of the kinds that it is handed, whose attributes it may read."""
    if not isinstance(source, PlainSource):
        return {"step": simulator.step}
    space = source.space
    return {"step": simulator.step, "state": space.states[0], "actions": list(space.actions)}


def _dispatcher(source: Source, roots: dict[str, Any], options: Options) -> Dispatcher:
    if options.executor is None and options.workers == 1:
        return Dispatcher(source, options.time_limit)
    if options.executor is None and options.workers > _MOST_PROCESSES:
        raise InputError(
            f"workers is {options.workers:,}; for more than {_MOST_PROCESSES}, pass an executor"
        )
    from dualmdp.sampling.workers import Workers

    return Workers(source, roots, options.time_limit, options.workers, options.executor)

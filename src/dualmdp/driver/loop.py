"""Feeds a run from a simulator, block by block, until it ends or is stopped."""

from collections.abc import Callable

from dualmdp.core.errors import DualMDPError, UnsoundError
from dualmdp.core.solution import Status
from dualmdp.driver.checkpoint import Checkpoint
from dualmdp.driver.run import Run
from dualmdp.sampling.dispatch import Dispatcher, Waiting
from dualmdp.sampling.source import Source


def drive(
    run: Run,
    source: Source,
    dispatcher: Dispatcher,
    waiting: Waiting,
    checkpoint: Checkpoint,
    on_block: Callable[[], None],
) -> Status | None:
    """Sample until the run is over or out of time. Gives `INTERRUPTED` after Ctrl-C.

    If an error is raised, the run and its checkpoint hold every outcome that came before it.
    """
    try:
        while (plan := run.ask()) is not None:
            end = min(len(plan), run.position + run.budget - run.calls)
            for requests, answers in dispatcher.answers(plan, run.position, end, waiting):
                reading = source.read(requests, answers)
                if isinstance(reading.failure, UnsoundError):
                    run.sound = False
                checkpoint.remember(run.told, requests, reading.transitions)
                run.tell(reading.transitions, reading.calls)
                on_block()
                if reading.failure is not None:
                    raise reading.failure
                checkpoint.save_if_due(run)
            if run.position < end:
                break
            source.check_side_costs_seen(finished=False)
        checkpoint.save(run)
        run.check_discovery_ended()
        source.check_side_costs_seen()
    except KeyboardInterrupt:
        checkpoint.save(run)
        return Status.INTERRUPTED
    except DualMDPError as error:
        checkpoint.save(run)
        run.sound &= not isinstance(error, UnsoundError)
        raise
    return None

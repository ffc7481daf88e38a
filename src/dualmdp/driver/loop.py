"""Feeds a run from a simulator, block by block, until it ends or is stopped."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from dualmdp.core.solution import Status
from dualmdp.driver.run import Run
from dualmdp.sampling.source import Source

_BLOCK_SECONDS = 0.05


def drive(run: Run, source: Source, on_block: Callable[[], None]) -> Status | None:
    """Sample until the run is over or out of time. Gives `INTERRUPTED` after Ctrl-C.

    If an error is raised, the run holds every outcome that came before it.
    """
    limit = run.settings.time_limit
    deadline = time.monotonic() + limit if limit else float("inf")
    smallest, largest = source.block_sizes
    size = smallest = 1 if limit else smallest
    with _Interrupts() as interrupts:
        while (plan := run.ask()) is not None:
            done = 0
            while done < len(plan):
                began = time.monotonic()
                if began >= deadline and run.calls:
                    return None
                requests = plan.block(done, min(done + size, len(plan)))
                arguments = source.prepare(requests)
                try:
                    with interrupts.allowed():
                        answers = source.call(*arguments, min(deadline - began, 1.0))
                except KeyboardInterrupt:
                    return Status.INTERRUPTED
                pace = (time.monotonic() - began) / max(answers.count, 1)
                reading = source.read(requests, answers)
                run.tell(reading.transitions, reading.calls)
                on_block()
                if isinstance(reading.failure, KeyboardInterrupt):
                    return Status.INTERRUPTED
                if reading.failure is not None:
                    raise reading.failure
                done += answers.count
                fits = int(_BLOCK_SECONDS / (pace + 1e-12))
                size = max(min(fits, max(size, 4 * len(requests)), largest), smallest)
    run.check_discovery_ended()
    return None


class _Interrupts:
    """Holds Ctrl-C back while counts are being changed. A second Ctrl-C is not held back."""

    def __init__(self) -> None:
        self._pending = self._open = False
        self._installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def __enter__(self) -> "_Interrupts":
        if self._installed:
            signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *details: object) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        self._open = True
        try:
            if self._pending:
                raise KeyboardInterrupt
            yield
        finally:
            self._open = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        urgent = self._open or self._pending
        self._pending = True
        if urgent:
            raise KeyboardInterrupt

"""Cuts a round into blocks and has them answered, in this process."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from dualmdp.core.transitions import Requests, Schedule
from dualmdp.sampling.source import Answers, Source

BLOCK_SECONDS = 0.05
"""Longer blocks cost less to hand out, and shorter ones let a run stop sooner."""
LONGEST_BLOCK = 1.0
"""A block that was sized for quick calls and meets slow ones stops after this many seconds."""

Waiting = Callable[[], AbstractContextManager[None]]
"""Marks the stretches in which Ctrl-C may take effect."""


class Dispatcher:
    """Answers blocks one after another.

    Attributes
    ----------
    repeats : int
        Calls that were made again after a fault.
    notes : list of str
        What the user should know of calls that were given up.
    """

    def __init__(self, source: Source, time_limit: float | None) -> None:
        self._source = source
        self._deadline = time.monotonic() + (time_limit or float("inf"))
        smallest, self._largest = source.block_sizes
        # Under a time limit no result repeats, so even batches may be cut to fit.
        self._size = self._smallest = 1 if time_limit else smallest
        self._seconds_per_call = float("inf")
        self.repeats = 0
        self.notes: list[str] = []

    def answers(
        self, schedule: Schedule, begin: int, end: int, waiting: Waiting
    ) -> Iterator[tuple[Requests, Answers]]:
        """The schedule's calls from `begin` to `end`, in order, for as long as there is time."""
        while begin < end and (seconds := self._seconds()) > 0:
            requests = schedule.block(begin, min(begin + self._size, end))
            arguments = self._source.prepare(requests)
            began = time.monotonic()
            with waiting():
                answers = self._source.call(*arguments, seconds)
            self._measure(answers.count, time.monotonic() - began)
            yield requests, answers
            begin += answers.count

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def close(self) -> None:
        """Stop whatever is still at work."""

    def _seconds(self) -> float:
        """How long the next block may take. The very first is made whatever the time."""
        left = min(self._deadline - time.monotonic(), LONGEST_BLOCK)
        return max(left, 1e-9) if self._seconds_per_call == float("inf") else left

    def _measure(self, calls: int, seconds: float) -> None:
        self._seconds_per_call = seconds / max(calls, 1) + 1e-12
        fits = int(BLOCK_SECONDS / self._seconds_per_call)
        grown = max(self._size, 4 * calls)  # A few quick calls say little about many.
        self._size = max(min(fits, grown, self._largest), self._smallest)

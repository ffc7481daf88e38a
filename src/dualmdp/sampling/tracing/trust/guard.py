"""The checks on a traced step. Each process has its own `Guard`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dualmdp.core.traces import Explorations
from dualmdp.sampling.rules.observer import Observer
from dualmdp.sampling.tracing.obstacles import Obstacle
from dualmdp.sampling.tracing.opened import Opened


@dataclass
class Findings:
    """What was seen in one block. Any obstacle in `distrust` discredits all tracing of the step."""

    distrust: list[Obstacle] = field(default_factory=list)


class Guard:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._observer,)

    def inspect(self) -> Obstacle | None:
        """Before the first call, in the run's process: a reason not to trace the step at all."""
        return None

    def audits(self, requests: Explorations, opened: list[int]) -> list[int]:
        """In the run's process: how many calls of each exploration to keep for `audit`."""
        return [0] * len(requests)

    @contextmanager
    def watch(
        self, findings: Findings, states: list[Any], actions: list[Any], mutable: bool
    ) -> Iterator[Callable[..., Any]]:
        """Around a block, in the process that makes it. Gives the step to call."""
        yield self._observer.step

    def audit(self, findings: Findings, opened: Opened) -> None:
        """After an exploration that has calls kept for it."""

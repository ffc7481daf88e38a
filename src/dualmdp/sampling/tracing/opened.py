"""The boxes that one exploration has opened, and a way to call the step in them again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dualmdp.sampling.tracing.generator import TracingGenerator
from dualmdp.sampling.tracing.path import Replay, Sides


@dataclass(frozen=True)
class Replayed:
    """A call with plain numbers. It `strayed` if its draws were not those of the box.

    `points` has the value of X for each continuous draw, by its `Draw.index`.
    """

    answer: Any
    error: BaseException | None
    strayed: bool
    points: dict[int, float]


@dataclass
class Opened:
    """
    Attributes
    ----------
    before : int
        The calls that opened boxes of the pair in earlier explorations.
    boxes : list
        The probability and the sides of each box, and the step's answer with its stand-ins.
    allowed, calls : int
        How many calls `replay` may make, and how many it has made.
    """

    step: Callable[..., Any]
    rng: TracingGenerator
    pair: int
    state: Any
    action: Any
    before: int
    boxes: list[tuple[float, Sides, Any]] = field(default_factory=list)
    allowed: int = 0
    calls: int = 0

    def replay(self, sides: Sides, share: Callable[[], float]) -> Replayed:
        """`share` gives, for each continuous draw, the share of its side that is below it."""
        assert self.calls < self.allowed
        rng, traced = self.rng, self.rng.path
        path = rng.path = Replay(sides, share)
        answer = error = None
        self.calls += 1
        try:
            answer = self.step(self.state, self.action, rng)
        except (Exception, SystemExit) as raised:
            error = raised
        finally:
            rng.path = traced
        strayed = rng.was_bypassed() or path.ended or path.drawn != len(sides)
        return Replayed(answer, error, strayed, path.points)

"""What one exploration has opened, as the guard reviews it."""

from typing import Any, NamedTuple

from dualmdp.sampling.tracing.obstacles import Obstacle
from dualmdp.sampling.tracing.path import Sides


class Opened(NamedTuple):
    """
    Attributes
    ----------
    position, before : int
        The exploration's place in its block, and the boxes of its pair that earlier ones opened.
    boxes : list
        The sides of each box and the step's answer, with its stand-ins. A given-up pair has none.
    masses : list of float
        Their probabilities.
    is_whole : bool
        These are all the boxes of the pair.
    """

    position: int
    pair: int
    before: int
    boxes: list[tuple[Sides, Any]]
    masses: list[float]
    is_whole: bool
    obstacle: Obstacle | None

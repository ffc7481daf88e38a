"""What a method asks of tracing, and what tracing answers.

Every draw is the inverse CDF of one uniform number, so a call of the step is a point in the unit
cube. A *box* is a part of the cube on which the outcome is the same, and its volume is that
outcome's probability. To *open* a box is to call the step in it.
"""

from dataclasses import dataclass, replace

from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.core.transitions import Requests, Transitions

NEGLIGIBLE = 1e-15
"""No sampler would ever draw a box with less probability than this, so it is dropped."""

TINY = 1e-6
"""Sampling seldom meets a box with less probability, so a fault in it must not stop a run."""


@dataclass(frozen=True)
class Explorations(Requests):
    """Pairs whose likeliest boxes are to be opened. `draw` has the most calls that each may take.

    Attributes
    ----------
    enough : (requests,) array
        A pair is left once its unopened boxes have no more probability than this.
    limit : int
        A pair is given up if so many calls in all are unlikely to open nearly all its probability.
    """

    enough: Floats
    limit: int

    def block(self, begin: int, end: int) -> "Explorations":
        part = slice(begin, end)
        return Explorations(self.pair[part], self.draw[part], self.enough[part], self.limit)


@dataclass(frozen=True)
class Traces:
    """The answers to the first so many `Explorations` of a block.

    Attributes
    ----------
    outcomes : Transitions
        The boxes that were opened now, pair by pair. `weight` has their probabilities, and
        `payoffs` their means. A pair that is given up has none.
    factor : (outcomes,) array or None
        Under a discount α by a duration τ, the mean of α^τ in each box.
    pair, calls : (requests,) arrays
        The calls include those that checked the others.
    unopened, failed : (requests,) arrays
        The probability of all the pair's boxes that are still to be opened, and of all in which
        the step gave no usable outcome. The first is exactly 0 once no box is left.
    given_up : (requests,) array
        The pair cannot be traced, or is not worth it, and must be sampled.
    distrusted : bool
        Nothing that was traced of this step can be relied on, now or before.
    """

    outcomes: Transitions
    factor: Floats | None
    pair: Ints
    calls: Ints
    unopened: Floats
    failed: Floats
    given_up: Bools
    distrusted: bool = False

    def __len__(self) -> int:
        return len(self.pair)

    def first(self, count: int) -> "Traces":
        """Without the later explorations, which must have no outcomes."""
        names = "pair", "calls", "unopened", "failed", "given_up"
        return replace(self, **{name: getattr(self, name)[:count] for name in names})

"""Comparisons of exponential draws with each other, as in ``min(arrival, service)``.

The set where one is below the other is no box in those two draws, but it is one in three others
that are independent too. If A and B are exponential with rates a and b, then A < B with probability
a / (a + b), the smaller is exponential with rate a + b, and the other exceeds it by an exponential
with its own rate. The same holds for what is left of a draw beyond the lower end of its interval.
"""

import math

from dualmdp.sampling.tracing import discrete
from dualmdp.sampling.tracing.continuous import EXPONENTIAL
from dualmdp.sampling.tracing.numbers.forms import Derived, Form, value
from dualmdp.sampling.tracing.path import Draw, Sides

_Term = tuple[Draw, float]


class DerivedSide(tuple[float, float]):
    """The side of a draw that a race has replaced by its lower end plus a sum of later draws.

    `terms` has each of those with its factor, and the step never sees the draws in `unseen`.
    """

    terms: tuple[_Term, ...]
    unseen: range


def seen_by_step(sides: Sides) -> Sides:
    """The sides of the draws that the step makes itself, for a box that is narrowed to a point."""
    unseen = {index for side in sides if type(side) is DerivedSide for index in side.unseen}
    seen = [side for index, side in enumerate(sides) if index not in unseen]
    for index, side in enumerate(seen):
        if type(side) is DerivedSide:
            point = value(Form(side[0], side.terms), Draw.point)
            seen[index] = point, point
    return seen


def narrow(form: Form, level: float, doubt: float) -> bool:
    """Take a step towards deciding whether a sum of draws is below the level, if there is one."""
    rising = [(draw, scale) for draw, scale in form.terms if scale > 0]
    falling = [(draw, -scale) for draw, scale in form.terms if scale < 0]
    if not (rising and falling and all(_is_memoryless(draw) for draw, _ in form.terms)):
        return False
    lead = form.shift - level + sum(scale * draw.interval[0] for draw, scale in form.terms)
    if abs(lead) <= doubt:
        _race(rising[0], falling[0])
        return True
    behind = falling if lead > 0 else rising
    if len(behind) > 1:
        return False
    ((draw, scale),) = behind
    cut = draw.interval[0] + abs(lead) / scale
    draw.below(cut)
    return not draw.path.ended and cut in draw.interval


def _is_memoryless(draw: Draw) -> bool:
    return draw.law is EXPONENTIAL and draw.interval[1] == math.inf and not draw.path.ended


def _race(first: _Term, second: _Term) -> None:
    path, start = first[0].path, first[0].path.drawn
    rates = [1 / first[1], 1 / second[1]]
    if path.pick(discrete.weighted(rates)):
        first, second = second, first
    least, excess = (path.real(EXPONENTIAL, 0.0, 1.0) for _ in range(2))
    if path.ended:
        return
    for (draw, scale), rest in (first, ()), (second, ((excess._draw, 1.0),)):
        side = path.sides[draw.index] = DerivedSide(draw.interval)
        side.terms = (least._draw, 1 / (scale * sum(rates))), *rest
        side.unseen = range(start, path.drawn)
        draw.__class__ = Derived

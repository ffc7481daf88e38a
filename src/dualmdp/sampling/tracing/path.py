"""The way that one call takes through its draws, and the boxes that it leaves aside.

A box has a *side* for each draw so far. That of a continuous draw is an interval (low, high) of its
standard law. That of a discrete draw is a rank in its table, or ~rank for all ranks from there on.
A call starts in a box, and narrows it whenever the step could go two ways.
"""

from collections.abc import Callable
from heapq import heappush
from types import CodeType
from typing import Any

from dualmdp.core.traces import NEGLIGIBLE
from dualmdp.sampling.tracing import continuous
from dualmdp.sampling.tracing.continuous import UNIFORM, Law
from dualmdp.sampling.tracing.discrete import Table
from dualmdp.sampling.tracing.obstacles import Obstacle

Sides = list[Any]
Box = tuple[float, Sides]
"""Minus its probability, so that a heap has the likeliest first, and its sides."""

_GREEDY_DRAWS = 8
"""So many draws of a call go the likelier way. Later ones go the other way about as often as chance
would, since a loop such as ``while rng.random() < 0.9`` would otherwise never end."""
GOLDEN = (5**0.5 - 1) / 2
"""Its multiples are evenly spread modulo 1."""

ONLY_ARGUMENTS = "let it depend only on the state, the action and rng, and cache nothing random"
"""The advice of each obstacle which shows that the step remembers a draw."""
_CHANGED = Obstacle("step made other draws when it was called again with the same", ONLY_ARGUMENTS)


class Path:
    """The call in progress.

    Attributes
    ----------
    sides, mass : list, float
        The box as narrowed so far, and its probability.
    drawn : int
        The number of draws so far.
    converted : list
        Each placeholder that the step returns for ``float(x)``, with the stand-in x.
    unopened : list of Box
        The heap that receives the boxes left aside.
    spread : float
        The product of the `Table.spread` of the new draws.
    values : float
        The sum of their `Table.count` less 1 each. The pair has more boxes than this.
    ended : bool
        The rest of the call runs on plain numbers, because the box is negligible or, if there is
        an `obstacle`, because a draw has escaped.
    """

    __slots__ = (
        "converted",
        "drawn",
        "ended",
        "mass",
        "obstacle",
        "sides",
        "spread",
        "stand_in",
        "unopened",
        "values",
    )

    def __init__(self, stand_in: Callable[["Draw", float, float], Any]) -> None:
        self.stand_in = stand_in
        self.sides: Sides = []
        self.mass = 1.0
        self.drawn = 0
        self.converted: list[tuple[float, Any]] = []
        self.unopened: list[Box] = []
        self.spread = 1.0
        self.values = 0.0
        self.ended = True
        self.obstacle: Obstacle | None = None

    def pick(self, table: Table) -> int:
        """A discrete draw."""
        index, sides = self.drawn, self.sides
        self.drawn = index + 1
        if index < len(sides):
            rank = sides[index]
            try:
                if rank >= 0:
                    return table[rank][0]
                rank = ~rank
                value, share, later = table[rank]
            except (TypeError, LookupError, ZeroDivisionError):
                self.stop(_CHANGED)
                return table[0][0]
        else:
            rank = 0
            value, share, later = table[0]
            if self.ended:
                return value
            sides.append(0)
            self.spread *= table.spread
            self.values += table.count - 1
            if index >= _GREEDY_DRAWS and index * GOLDEN % 1 > share:
                if self.mass * share >= NEGLIGIBLE:
                    heappush(self.unopened, (-self.mass * share, sides.copy()))
                self.mass *= later
                rank = 1
                value, share, later = table[1]
        mass = self.mass
        if mass * later >= NEGLIGIBLE:
            sides[index] = -2 - rank
            heappush(self.unopened, (-mass * later, sides.copy()))
        sides[index] = rank
        self.mass = mass = mass * share
        if mass < NEGLIGIBLE:
            self.stop()
        return value

    def real(self, law: Law, shift: float, scale: float) -> Any:
        """A continuous draw, as a stand-in for ``shift + scale * X``."""
        index, sides = self.drawn, self.sides
        self.drawn = index + 1
        if index >= len(sides):
            if self.ended:
                return shift + scale * law.ppf(0.5)
            sides.append((law.lowest, law.highest))
        elif type(sides[index]) is int:
            self.stop(_CHANGED)
            return shift + scale * law.ppf(0.5)
        draw = Draw()
        draw.path = self
        draw.sides = sides
        draw.index = index
        draw.law = law
        return self.stand_in(draw, shift, scale)

    def escape(self, what: str, advice: str = "") -> None:
        """Stop tracing this call, because of the line of the user's code that is running."""
        if not self.ended:
            self.stop(Obstacle.here(what, advice))

    def stop(self, obstacle: Obstacle | None = None) -> None:
        if not self.ended:
            self.ended = True
            self.obstacle = obstacle
            self.sides = []


class Draw:
    """A continuous draw X from a standard law. Only an interval is known to hold it.

    `Path.real` sets the attributes, since a constructor would slow down every draw.
    """

    __slots__ = ("index", "law", "origin", "path", "sides")
    path: Path
    sides: Sides
    index: int
    law: Law
    origin: tuple[CodeType, int] | None
    """The code and the instruction that asked for it, which its stand-in may note."""

    @property
    def interval(self) -> tuple[float, float]:
        interval: tuple[float, float] = self.sides[self.index]
        return interval

    def below(self, cut: float, wanted: bool | None = None) -> bool:
        """Whether X < cut, which is no NaN. If it could be either, the answer is the `wanted` one
        or else the likelier, and the other is left aside as a box."""
        sides, index = self.sides, self.index
        low, high = sides[index]
        if cut >= high:
            return True
        if cut <= low:
            return False
        law, path = self.law, self.path
        if law is UNIFORM:
            under, over = cut - low, high - cut
        else:
            under, over = continuous.split(law, low, cut, high)
        total = under + over
        if sides is not path.sides:
            return self.escape("a draw was kept from an earlier call", ONLY_ARGUMENTS) < cut
        if not total > 0:
            return self.escape("a draw was compared more finely than floats allow") < cut
        if wanted is None:
            wanted = under > over
            if index >= _GREEDY_DRAWS and (low, high) == (law.lowest, law.highest):
                wanted ^= index * GOLDEN % 1 > max(under, over)
        density = path.mass / total
        if wanted:
            mass, other = density * under, density * over
            side, sides[index] = (low, cut), (cut, high)
        else:
            mass, other = density * over, density * under
            side, sides[index] = (cut, high), (low, cut)
        if other >= NEGLIGIBLE:
            heappush(path.unopened, (-other, sides.copy()))
        sides[index] = side
        path.mass = mass
        if mass < NEGLIGIBLE:
            path.stop()
        return wanted

    def point(self) -> float:
        """A likely value of X in its interval. Nothing may depend on it until `keep` is called."""
        law, (low, high) = self.law, self.sides[self.index]
        if law is UNIFORM or low == high:
            return float(low + high) / 2
        return continuous.likely_point(law, low, high)

    def keep(self, low: float, high: float) -> None:
        """Narrow X to an interval around `point`, and leave the rest aside."""
        before, after = self.sides[self.index]
        if low <= before and after <= high:
            return
        if max(low, before) < min(high, after):
            self.below(low, False)
            self.below(high, True)
        else:
            self.escape("a draw was rounded more finely than floats allow")

    def escape(self, what: str, advice: str = "") -> float:
        """Stop tracing this call, and fix X at a value for the rest of it."""
        self.path.escape(what, advice)
        value = self.point()
        self.sides[self.index] = value, value
        return value


class Replay(Path):
    """A call with plain numbers for stand-ins, in a box whose intervals are single points."""

    __slots__ = ()

    def __init__(self, sides: Sides) -> None:
        super().__init__(lambda draw, shift, scale: shift + scale * draw.interval[0])
        self.sides = sides.copy()
        self.ended = False

    def pick(self, table: Table) -> int:
        if self.drawn >= len(self.sides):
            self.stop(_CHANGED)
        return super().pick(table)

    def real(self, law: Law, shift: float, scale: float) -> Any:
        if self.drawn >= len(self.sides):
            self.stop(_CHANGED)
        return super().real(law, shift, scale)

"""The discrete laws, each as a table of its values from the likeliest down.

The functions take parameters that NumPy has accepted.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate

from scipy import special

from dualmdp.core.traces import NEGLIGIBLE

_CACHED = 1024
"""How many tables of each law are kept. The calls of one pair come together, so few are needed."""
_MOST_VALUES = 20_000
"""A law with more likely values on one side of its mode has too many for any exploration."""
_SMALLEST = 1e-25
"""Values this much less likely than the mode are left out: 1e-10 of a negligible box."""

Row = tuple[int, float, float]


class TooManyValues(Exception):
    """A law is too wide to be listed."""


class Table(dict[int, Row]):
    """For each rank: the value, and the probabilities of that rank and of all later ones.

    Both are conditional on no earlier rank. Neither is computed from the other, so both keep their
    digits when small. Rows are made when first needed, as a law may have no last one.

    Attributes
    ----------
    count : float
        The number of values that are not negligible, which may be infinite.
    spread : float
        The effective number of values, exp(entropy), times the probability of the likeliest.
    """

    __slots__ = ("_row", "count", "spread")

    def __init__(self, row: Callable[[int], Row], count: float, spread: float = 1.0) -> None:
        self._row = row
        self.count = count
        self.spread = spread

    def __missing__(self, rank: int) -> Row:
        row = self[rank] = self._row(rank)
        return row


def weighted(weights: Sequence[float], first: int = 0) -> Table:
    """The values from `first` on, with probabilities in proportion to the weights."""
    order = sorted(range(len(weights)), key=weights.__getitem__)
    ascending = [weights[position] for position in order]
    sums = [0.0, *accumulate(ascending)]
    total, likeliest = sums[-1], ascending[-1]
    logs = sum([weight * math.log(likeliest / weight) for weight in ascending if weight > 1e-9])

    def row(rank: int) -> Row:
        left = sums[~rank]
        return first + order[~rank], ascending[~rank] / left, sums[~rank - 1] / left

    count = len(ascending) - bisect_left(ascending, NEGLIGIBLE * total)
    return Table(row, count, math.exp(logs / total))


def _by_ratios(mode: float, lowest: int, highest: float, ratio: Callable[[int], float]) -> Table:
    """A law with one peak near `mode`, where ``ratio(k)`` is P(k + 1) / P(k)."""
    peak = int(min(max(mode, lowest), highest))
    above, below = [1.0], [1.0]
    weight, value = 1.0, peak
    while weight > _SMALLEST and value < highest and value - peak < _MOST_VALUES:
        weight *= ratio(value)
        above.append(weight)
        value += 1
    weight, value = 1.0, peak
    while weight > _SMALLEST and value > lowest and peak - value < _MOST_VALUES:
        value -= 1
        weight /= ratio(value)
        below.append(weight)
    if max(len(above), len(below)) > _MOST_VALUES:
        raise TooManyValues
    return weighted(below[:0:-1] + above, value)


@lru_cache(_CACHED)
def uniform(count: int) -> Table:
    """0 to count - 1. The middle comes first, as steps often treat the ends as special cases."""

    def row(rank: int) -> Row:
        left = count - rank
        return (rank + count // 2) % count, 1 / left, (left - 1) / left

    return Table(row, count)


@lru_cache(_CACHED)
def poisson(mean: float) -> Table:
    return _by_ratios(mean, 0, math.inf, lambda k: mean / (k + 1))


@lru_cache(_CACHED)
def binomial(n: float, p: float) -> Table:
    n = int(n)
    if p == 1:
        return weighted([1.0], n)
    odds = p / (1 - p)
    return _by_ratios((n + 1) * p, 0, n, lambda k: odds * (n - k) / (k + 1))


@lru_cache(_CACHED)
def negative_binomial(n: float, p: float) -> Table:
    return _by_ratios((n - 1) * (1 - p) / p, 0, math.inf, lambda k: (1 - p) * (n + k) / (k + 1))


@lru_cache(_CACHED)
def hypergeometric(good: float, bad: float, taken: float) -> Table:
    good, bad, taken = int(good), int(bad), int(taken)
    return _by_ratios(
        (taken + 1) * (good + 1) / (good + bad + 2),
        max(taken - bad, 0),
        min(good, taken),
        lambda k: (good - k) * (taken - k) / ((k + 1) * (bad - taken + k + 1)),
    )


@lru_cache(_CACHED)
def logseries(p: float) -> Table:
    return _by_ratios(1, 1, math.inf, lambda k: p * k / (k + 1))


@lru_cache(_CACHED)
def geometric(p: float) -> Table:
    return Table(lambda rank: (rank + 1, p, 1 - p), math.inf if p < 1 else 1)


@lru_cache(_CACHED)
def zipf(a: float) -> Table:
    beyond = float(special.zeta(a, 2.0**63))  # NumPy draws again if the value overflows.

    def row(rank: int) -> Row:
        own, later = (rank + 1.0) ** -a, float(special.zeta(a, rank + 2)) - beyond
        return rank + 1, own / (own + later), later / (own + later)

    return Table(row, math.inf)

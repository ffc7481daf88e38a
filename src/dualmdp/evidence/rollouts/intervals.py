"""An interval for the mean of independent runs, whose totals may be skewed or mostly alike.

Student's interval is too short on the side of a long tail, and has no width if a rare outcome was
not seen. So each end is also taken from Gaffke's bound: add one *extra run* beyond those that were
seen, give all runs random weights that sum to 1, and take a quantile of the weighted mean. For runs
that total 0 or 1, with the extra run at 1, that is the exact bound of Clopper and Pearson.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from dualmdp.core.arrays import Floats

LEAST_RUNS = 8
"""Fewer say too little of the spread for any interval."""

ROUNDING = 1e-11
"""Totals that differ by less than this share of their size are taken to be equal."""

_STRETCH, _STRETCH_OF_TAIL, _STRETCH_OF_FEW = 1.5, 6.0, 20.0
"""The extra run lies 1.5 + 6 γ² times as far from the mean as the furthest run on its side, whose
tail has the index γ. To that comes 20 / (k + 3) times the furthest on either side, where k runs
differ from the usual one. Tuned on lognormal, Pareto and mostly-zero totals, of 8 to 500 runs."""
_STRETCH_OF_SMALL = 10.0
"""In place of the 20 if most runs differ, and then times the furthest on its own side."""
_TAIL_RUNS = 10


class Interval(NamedTuple):
    """An estimate, the ends of its interval, which may be infinite, and its standard error."""

    mean: float
    low: float
    high: float
    error: float


UNKNOWN = Interval(math.nan, -math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class Sample:
    """The totals of independent runs, and what they leave out. Each pair is (below, above).

    Attributes
    ----------
    bias : (float, float)
        How far the true value may be from the totals' expectation. It may be infinite.
    unseen : (float, float)
        How far one step at the end of a declared range would move a total beyond those seen.
    scale : float
        How far an outcome is presumed to move a total while none has been seen to. It counts half
        as much for each run that differs from the usual one.
    stretch : float or None
        In place of `_STRETCH`, for averages of long runs. They need no allowance for being few.
    whole_runs : array or None
        If the totals are of segments of runs, those of the runs. They are independent whatever the
        memory, so the interval is at least Student's for them.
    """

    totals: Floats
    bias: tuple[float, float] = (0.0, 0.0)
    unseen: tuple[float, float] = (0.0, 0.0)
    scale: float = 0.0
    stretch: float | None = None
    whole_runs: Floats | None = None


def interval_of(sample: Sample, risk: float, is_random: bool) -> Interval:
    """Each end is wrong with a probability of about ``risk / 2`` at most.

    Unless `is_random`, nothing is known to have been drawn, and runs that agree are exact.
    """
    totals, count = sample.totals, len(sample.totals)
    if not count:
        return UNKNOWN
    mean = float(totals[0] + (totals - totals[0]).mean())  # Exact, if they are all alike.
    rounding = ROUNDING * float(np.abs(totals).max())
    differing = count_differing(totals)
    deviations = totals - mean
    independent = totals if sample.whole_runs is None else sample.whole_runs
    error = _standard_error(independent)
    if not (is_random or differing) and count > 1:
        margins = [0.0, 0.0]
    elif count < LEAST_RUNS or not (differing or sample.scale or any(sample.unseen)):
        margins = [math.inf, math.inf]
    else:
        student = -float(special.stdtrit(len(independent) - 1, risk / 2)) * error
        extras = [_extra_run(sample, side, differing) for side in (-deviations, deviations)]
        margins = [
            max(student, _gaffke(sign * deviations, extra + unseen, risk / 2))
            for sign, extra, unseen in zip((-1, 1), extras, sample.unseen, strict=True)
        ]
    below, above = (np.add(margins, sample.bias) + rounding).tolist()
    return Interval(mean, mean - below, mean + above, error)


def _standard_error(totals: Floats) -> float:
    count = len(totals)
    return math.sqrt((totals - totals[0]).var(ddof=1) / count) if count > 1 else math.inf


def count_differing(totals: Floats) -> int:
    """The runs that differ from the usual one, which is their median."""
    usual = np.partition(totals, len(totals) // 2)[len(totals) // 2]
    return int(np.count_nonzero(np.abs(totals - usual) > ROUNDING * np.abs(totals).max()))


def _extra_run(sample: Sample, deviations: Floats, differing: int) -> float:
    """How far above the mean it lies."""
    furthest, presumed = float(deviations.max()), sample.scale * 0.5**differing
    stretch = (sample.stretch or _STRETCH) + _STRETCH_OF_TAIL * _tail_index(deviations) ** 2
    if differing > len(deviations) / 2:
        few = 0.0 if sample.stretch else _STRETCH_OF_SMALL / (len(deviations) + 3)
        return (stretch + few) * furthest + presumed
    either = _STRETCH_OF_FEW / (differing + 3) * float(np.abs(deviations).max())
    return stretch * furthest + either + presumed * (1 + _STRETCH_OF_FEW / (len(deviations) + 3))


def _tail_index(totals: Floats) -> float:
    """Hill's estimate, from the largest totals above the lower quartile, and at most 1.

    It is 0 for a tail that ends abruptly, and 1/α for one that falls like x^(−α).
    """
    quarter = len(totals) // 4
    count = min(quarter, _TAIL_RUNS) + 1
    ordered = np.partition(totals, (quarter, -count))
    largest = ordered[-count:] - ordered[quarter]
    largest = largest[largest > ROUNDING * np.abs(totals).max()]
    if len(largest) < 2:
        return 0.0
    return min(float(np.log(largest / largest.min()).sum()) / (len(largest) - 1), 1.0)


def _gaffke(deviations: Floats, extra: float, risk: float) -> float:
    """The upper quantile of the mean under uniform Dirichlet weights, from its first 3 moments.

    For m points with central moments μ₂ and μ₃, these are μ₂/(m + 1) and 2μ₃/((m + 1)(m + 2)).
    The quantile is that of the shifted gamma distribution that has them.
    """
    if extra <= 0:
        return 0.0
    count = len(deviations) + 1
    points = np.append(deviations / extra, 1.0) - 1 / count
    squares = points * points
    deviation = math.sqrt(squares.mean() / (count + 1))
    skew = 2 * float(squares @ points) / (count * (count + 1) * (count + 2)) / deviation**3
    quantile = -float(special.ndtri(risk))
    if abs(skew) > 1e-4:
        shape = 4 / skew**2
        inverse = special.gammainccinv if skew > 0 else special.gammaincinv
        quantile = (float(inverse(shape, risk)) - shape) * skew / 2
    return extra * (1 / count + deviation * quantile)

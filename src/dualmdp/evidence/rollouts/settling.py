"""Whether long runs have settled, so that their averages stand for the long run.

After a warm-up, each run is cut into batches of steps. In a run that has settled, and is much
longer than its memory, the batch means are all but independent and show no trend.
"""

import math

import numpy as np
from scipy import special

from dualmdp.core.arrays import Floats
from dualmdp.evidence.rollouts.intervals import LEAST_RUNS, ROUNDING

WARM_UP = 0.25
"""The share of each run that is left out."""
BATCHES = 16
LEAST_STEPS = 4 * BATCHES

MOST_CORRELATION = 0.6
"""Between successive batch means. It is reached when a batch is about one relaxation time long, so
that the warm-up is five."""
_STRETCH, _STRETCH_BY_CORRELATION = 1.0, 6.0
"""A run's average is nearly normal, but more skewed if its memory is long. The stretch is the
first number plus the second times the squared correlation. Tuned on queues at loads of 0.5 to 1."""
_SHORT_MEMORY, _SHORT_SEGMENT, _LONG_SEGMENT = 0.3, 2, 4
"""The batches in a segment, if their correlation is below the first number and if not."""
_TREND_RISK = 1e-4
"""How often runs that have settled are taken to have a trend."""
_TREND_FACTOR = 2.0
"""The bias allowed for each unit by which the halves differ beyond one standard error."""
_CYCLE_FACTOR = 4.0
"""The range of a cycle's running total, in standard deviations of its change over a batch."""
_APART, _APART_RISK, _STEADY = 1.5, 1e-3, 0.3
"""Runs are in different classes if their variance is 1.5 times what an F-test at this risk allows,
though their batches' correlation is below 0.3. That much correlation explains the factor."""
_FAR_APART = 12.0
"""The variance between runs over that within them. Random walks from one start give 4."""
_RELATED = 2.8
"""The t statistic beyond which a payoff moves with a part of the state: by chance, 1 in 200."""


def correlation(means: Floats, pooled: bool = False) -> float:
    """Von Neumann's, between successive rows of a (batches, runs) array. A trend gives nearly 1.

    If `pooled`, what sets the runs apart counts as memory too. That is always so for a few runs,
    which cannot tell it from recurrent classes.
    """
    pooled = pooled or means.shape[1] < LEAST_RUNS
    variance = float(means.var(ddof=1) if pooled else means.var(axis=0, ddof=1).mean())
    if variance <= (ROUNDING * np.abs(means).max()) ** 2:
        return 0.0
    return 1 - float(np.square(np.diff(means, axis=0)).mean()) / (2 * variance)


def segment_means(means: Floats, memory: float) -> Floats:
    """The averages of the runs' segments, spread out to make up for their correlation.

    If batches at lag k have the correlation r^k, where r is the `memory`, then m times the variance
    of a mean of m is (1 + r)/(1 − r) − 2r(1 − r^m)/(m(1 − r)²), in units of a batch's variance.
    """

    def variance(m: int) -> float:
        return (1 + memory) / (1 - memory) - 2 * memory * (1 - memory**m) / (m * (1 - memory) ** 2)

    size = _SHORT_SEGMENT if memory < _SHORT_MEMORY else _LONG_SEGMENT
    deviations = means.reshape(BATCHES // size, size, -1).mean(axis=1).ravel() - means.mean()
    return np.asarray(means.mean() + deviations * math.sqrt(variance(BATCHES) / variance(size)))


def explained_by(means: Floats, part: Floats) -> Floats:
    """The fit of a payoff's centred batch means by a line in a part of the state."""
    x = part - part.mean()
    return np.asarray(x * (x * (means - means.mean())).sum() / np.square(x).sum())


def moves_with(means: Floats, part: Floats) -> bool:
    """Whether that line has a slope, beyond chance."""
    y, explained = means - means.mean(), explained_by(means, part)
    memory = min(max(correlation(y - explained, pooled=True), 0.0), MOST_CORRELATION)
    noise = np.square(y - explained).mean() * (1 + memory) / (1 - memory)
    noise += (ROUNDING * np.abs(means).max()) ** 2
    return bool(np.square(explained).sum() > _RELATED**2 * noise)


def stretch_for(means: Floats) -> float:
    """That of a `Sample` of the runs' averages."""
    return _STRETCH + _STRETCH_BY_CORRELATION * max(correlation(means), 0.0) ** 2


def has_settled(means: Floats) -> bool:
    return correlation(means) <= MOST_CORRELATION and bool(np.isfinite(remaining_bias(means)).all())


def settle_apart(means: Floats) -> bool:
    """Whether runs keep to different averages, as in different recurrent classes."""
    explained = means.var(axis=0, ddof=1).mean() / len(means)
    apart = means.mean(axis=0).var(ddof=1) - (ROUNDING * np.abs(means).max()) ** 2
    runs = means.shape[1]
    by_chance = special.fdtri(runs - 1, means.size - runs, 1 - _APART_RISK)
    return bool(apart > _APART * by_chance * explained and correlation(means) < _STEADY)


def lie_far_apart(means: Floats) -> bool:
    """Whether runs may be in different classes, though they have not yet settled in them."""
    within = means.var(axis=0, ddof=1).mean() + (ROUNDING * np.abs(means).max()) ** 2
    return bool(means.mean(axis=0).var(ddof=1) > _FAR_APART * within)


def remaining_bias(means: Floats) -> Floats:
    """How far below and above the runs' expectation the long-run average may be.

    A trend is continued in its own direction, and one that is beyond doubt could lead anywhere.
    What all runs do alike, as in a cycle of seasons, does not show in their spread, though it
    matters where in the cycle they stop.
    """
    batches, runs = means.shape
    if runs < 2:
        return np.full(2, np.inf)
    centred = means - means.mean(axis=0)
    common = centred.mean(axis=1)
    noise = centred.var(axis=1, ddof=1).mean() / runs
    cycle = math.sqrt(max(np.square(np.diff(common)).mean() / 2 - 2 * noise, 0.0))
    halves = centred[batches // 2 :].mean(axis=0) - centred[: batches // 2].mean(axis=0)
    trend = float(halves.mean())
    error = math.sqrt(halves.var(ddof=1) / runs + 4 * cycle**2 / batches)
    error += ROUNDING * float(np.abs(means).max())
    if abs(trend) > -special.stdtrit(runs - 1, _TREND_RISK / 2) * error:
        return np.full(2, np.inf)
    continued = _TREND_FACTOR * np.maximum(np.array([-trend, trend]) - error, 0.0)
    return np.asarray(continued + _CYCLE_FACTOR * cycle / batches)

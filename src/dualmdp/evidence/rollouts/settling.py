"""Whether long runs have settled, so that their averages stand for the long run.

After a warm-up, each run is cut into batches of steps. In a run that has settled, and is much
longer than its memory, the batch means are all but independent and show no trend.
"""

import math

import numpy as np
from scipy import special

from dualmdp.core.arrays import Floats
from dualmdp.evidence.rollouts.intervals import ROUNDING

WARM_UP = 0.25
"""The share of each run that is left out."""
BATCHES = 16
LEAST_STEPS = 4 * BATCHES

MOST_CORRELATION = 0.6
"""Between successive batch means. It is reached when the warm-up is about four relaxation times.
Tuned on queues at loads of 0.8 to 1."""
_STRETCH, _STRETCH_BY_CORRELATION = 1.25, 2.0
"""A run's average is nearly normal, but more skewed if its memory is long. Tuned on the same."""
_TREND_RISK = 1e-4
"""How often runs that have settled are taken to have a trend."""
_TREND_FACTOR = 2.0
"""The bias allowed for each unit by which the halves differ beyond one standard error."""
_CYCLE_FACTOR = 4.0
"""The range of a cycle's running total, in standard deviations of its change over a batch."""
_APART, _APART_RISK, _STEADY = 1.5, 1e-3, 0.3
"""Runs are in different classes if their variance is 1.5 times what an F-test at this risk allows,
though their batches' correlation is below 0.3. That much correlation explains the factor."""


def correlation(means: Floats) -> float:
    """Von Neumann's, between successive rows of a (batches, runs) array. A trend gives nearly 1."""
    spread = float(np.square(means - means.mean(axis=0)).sum())
    if spread <= means.size * (ROUNDING * np.abs(means).max()) ** 2:
        return 0.0
    return 1 - float(np.square(np.diff(means, axis=0)).sum()) / (2 * spread)


def stretch_for(means: Floats) -> float:
    """That of a `Sample` of the runs' averages."""
    return _STRETCH + _STRETCH_BY_CORRELATION * max(correlation(means), 0.0)


def has_settled(means: Floats) -> bool:
    return correlation(means) <= MOST_CORRELATION and bool(np.isfinite(remaining_bias(means)).all())


def settle_apart(means: Floats) -> bool:
    """Whether runs keep to different averages, as in different recurrent classes."""
    explained = means.var(axis=0, ddof=1).mean() / len(means)
    apart = means.mean(axis=0).var(ddof=1) - (ROUNDING * np.abs(means).max()) ** 2
    runs = means.shape[1]
    by_chance = special.fdtri(runs - 1, means.size - runs, 1 - _APART_RISK)
    return bool(apart > _APART * by_chance * explained and correlation(means) < _STEADY)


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

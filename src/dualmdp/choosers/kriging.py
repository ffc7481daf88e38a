"""How far a noisy number is to be moved towards the curve that its neighbours suggest.

A *window* has K numbers ``y = f + e`` at known places. f is a Gaussian process with mean 0 and
covariance ``κaC``, and the errors e are independent with variances ``κv``. How smooth f is cannot
be known beforehand. So the posterior mean is averaged over a grid of correlations C, amplitudes a
and factors κ, each weighted by its marginal likelihood. Some C are those of *curves*. The others
ignore the places, as fits labels that are arbitrary.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from dualmdp.core.arrays import Floats

# These were chosen on the problems of benchmarks/event_problems.py and benchmarks/ordinary.py that
# are not held out.
_LENGTHS = 2, 5, 15, 50
"""Over which a curve bends, in steps from one label to the next."""

_PLACELESS = 0.0, 0.5, 0.9
"""Correlations that are the same between any two places."""

_AMPLITUDES = 10 ** np.arange(-1, 8, 0.5)

_SPIKE_CHANCE, _SPIKE_VARIANCE = 0.02, 25.0
"""The first number may also lie off the curve of the others, by about five of its errors."""

_LEAST_EVIDENCE, _MOST_EVIDENCE = 0.5, 10.0
"""Of the log odds for curves: the mean that is needed, and the most that a window counts."""


def shifts(values: Floats, weights: Floats, distances: Floats, factors: Floats) -> Floats:
    """The posterior mean of the first number of each window, less that number.

    All are 0 unless the windows together favour curves, since a single one may by chance.

    Parameters
    ----------
    values, weights : (windows, K) arrays
        y and ``1/√v``, in units of the first number's error. A number that is missing has weight 0.
    distances : (windows, K, K) array
    factors : array
        What κ may be.
    """
    # With W the weights, Wy has the covariance κ(I + aWCW). One set of eigenvectors serves every a.
    curves = [_matern(distances / length) for length in _LENGTHS]
    correlations = np.stack(curves + [np.where(distances == 0, 1.0, x) for x in _PLACELESS])
    spectrum, vectors = np.linalg.eigh(weights[:, :, None] * correlations * weights[:, None])
    parts, first = np.einsum("lwki,wk->lwi", vectors, weights * values), vectors[:, :, 0]

    # From here the axes are those of κ, a, C and the window.
    as_noise = 1 / (1 + _AMPLITUDES[:, None, None, None] * spectrum.clip(0))
    residual = (as_noise * parts * first).sum(axis=-1)
    factor, known = factors[:, None, None, None], np.count_nonzero(weights, axis=1)
    misfit = (as_noise * parts**2).sum(axis=-1) / factor + known * np.log(factor)
    on_curve = (np.log(as_noise).sum(axis=-1) - misfit) / 2

    # A spike adds to one variance, which is an update of rank one.
    widening = 1 + _SPIKE_VARIANCE * (as_noise * first**2).sum(axis=-1)
    explained = _SPIKE_VARIANCE * residual**2 / (widening * factor)
    spiked = on_curve + np.log(_SPIKE_CHANCE) + (explained - np.log(widening)) / 2

    log_likelihood = np.stack([on_curve, spiked])
    kinds = np.split(logsumexp(log_likelihood, axis=(0, 1, 2)), [len(curves)])
    evidence = np.subtract(*(logsumexp(kind, axis=0) - np.log(len(kind)) for kind in kinds))
    if np.clip(evidence, -_MOST_EVIDENCE, _MOST_EVIDENCE).mean() < _LEAST_EVIDENCE:
        return np.zeros(len(values))
    chances = softmax(log_likelihood, axis=(0, 1, 2, 3)).sum(axis=1)
    return np.asarray(-(residual * (chances[0] + chances[1] / widening)).sum(axis=(0, 1)))


def _matern(distance: Floats) -> Floats:
    """The correlation of a curve with two derivatives."""
    scaled = np.sqrt(5) * distance
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))

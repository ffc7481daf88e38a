"""Features of a state's luck that have mean 0, and explain much of the error in its samples.

A state's few draws over-represent some outcomes. The uniform numbers u behind the draws are known,
so for any function f with mean 0, the mean of f(u) over the draws is a control variate. Good
functions look like the return itself as a function of u: a step at the probability of an arrival,
or a kink where demand exceeds stock. They are learned here from the calls of all states together.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, offsets, sparse
from dualmdp.core.snapshot import Snapshot, checked

UNIFORMS = 12
"""How many of a call's first uniform numbers are looked at."""

_BINS = 512
_MOST_FUNCTIONS = 8
_STATES_PER_FEATURE = 25
"""Each feature that is fitted by chance takes 1 / states of the signal with it."""

_SIGNIFICANT = 4.0
"""Standard deviations by which the energy of a wavelet must exceed that of noise, to be kept."""


@dataclass
class LuckResponse:
    """How the return moves with each uniform number, and how that varies with the state.

    Attributes
    ----------
    sums : (uniforms × bins, 1 + inputs) array
        Over the calls whose number fell into a bin, the sum of the return's deviation from its
        pair's mean, times 1 and times each input.
    counts : (uniforms × bins,) array
    """

    sums: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    counts: Floats = field(default_factory=lambda: np.zeros(1))

    def learn(self, uniforms: Floats, deviations: Floats, x: Floats) -> None:
        """From calls, their returns less their pair's mean, and their standardised states."""
        if not (size := deviations.std()):
            return
        bins = _bin_matrix(uniforms, np.ones(len(uniforms), np.int64)).T
        self.sums = self.sums + bins @ (_state_terms(x) * (deviations / size)[:, None])
        self.counts = self.counts + bins.sum(axis=1)

    def features(self, uniforms: Floats, draws: Ints, x: Floats) -> Floats:
        """(states, features) array, from the uniform numbers of each state's draws in turn."""
        room = len(x) // _STATES_PER_FEATURE
        if not (self.counts.any() and room):
            return np.zeros((len(x), 0))
        means = self.sums / np.maximum(self.counts, 1)[:, None]
        response = _denoised(means.reshape(-1, _BINS, means.shape[1])).reshape(means.shape)
        functions, sizes, _ = np.linalg.svd(response, full_matrices=False)
        functions = functions[:, sizes > 1e-3 * sizes[0]][:, :_MOST_FUNCTIONS]
        luck = (_bin_matrix(uniforms, draws) @ functions) * ((draws > 1) / draws)[:, None]
        by_state = (luck[:, :, None] * _state_terms(x)[:, None, 1:]).reshape(len(x), -1)
        return np.hstack([luck, by_state])[:, :room]

    def snapshot(self) -> Snapshot:
        return dict(vars(self))

    @classmethod
    def restored(cls, stored: Snapshot) -> Self:
        sums = checked(stored["sums"], float, (-1, -1))
        return cls(sums, checked(stored["counts"], float, (len(sums),)))


class LuckFilter:
    """Gives the part of a quantity that a weighted regression puts down to the features."""

    def __init__(self, features: Floats, weights: Floats) -> None:
        self._features, self._weights = features, weights
        weighted = features.T * weights
        gram = weighted @ features
        gram[np.diag_indices_from(gram)] *= 1.001
        self._projection = np.linalg.pinv(gram, hermitian=True) @ weighted

    def luck_in(self, quantity: Floats) -> Floats:
        centred = quantity - self._weights @ quantity
        return np.asarray(self._features @ (self._projection @ centred))


def _state_terms(x: Floats) -> Floats:
    """1, and each input, bent so that a far state cannot dominate."""
    return np.column_stack([np.ones(len(x)), 3 * np.tanh(x / 3)])


def _bin_matrix(uniforms: Floats, group_sizes: Ints) -> Sparse:
    """For each group of consecutive calls, how many fall into each bin of each uniform number."""
    count = uniforms.shape[1]
    bins = (uniforms * _BINS).astype(np.int32) + _BINS * np.arange(count, dtype=np.int32)
    return sparse(offsets(group_sizes * count), bins.ravel(), np.ones(bins.size), count * _BINS)


def _denoised(means: Floats) -> Floats:
    """Along the bins, without the mean and without the Haar wavelets that could be noise."""
    details = []
    while means.shape[1] > 1:
        left, right = means[:, 0::2], means[:, 1::2]
        details.append((left - right) / 2)
        means = (left + right) / 2
    terms = means.shape[2]
    noise = (details[0] ** 2).mean(axis=(0, 1)) + 1e-300  # The finest wavelets hold little else.
    threshold = terms + _SIGNIFICANT * np.sqrt(2 * terms) + _SIGNIFICANT
    rebuilt = np.zeros_like(means)
    for level, detail in reversed(list(enumerate(details))):
        kept = detail * ((detail**2 / noise).sum(axis=2, keepdims=True) * 2**level > threshold)
        halves = np.stack([rebuilt + kept, rebuilt - kept], axis=2)
        rebuilt = halves.reshape(len(halves), -1, terms)
    return rebuilt

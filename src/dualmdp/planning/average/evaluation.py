"""A deterministic policy's gain and bias, with each pair's advantage correct to its own rounding.

``Ph − h`` is summed as ``Σ p·(h' − h)``. Its rounding is then on the scale of the differences
between neighbours, which in a chain that mixes slowly is far below that of h.
"""

from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Floats, Ints, unpack
from dualmdp.core.mdp import MDP
from dualmdp.planning.acyclic import longest_row, row_rounding
from dualmdp.planning.average.chain import AverageChain
from dualmdp.planning.values import Values
from dualmdp.runtime.jit import Unpacked, kernel

_MOST_CORRECTIONS = 6
"""One correction gains as many digits as the solve before it did, so few are ever of use."""

_MOST_GAIN_ERROR = 1e-3
"""A correction that moves a gain by over this part of its scale is the noise of a huge bias."""


class Evaluation:
    """The policy that takes pair ``choice[s]`` in state s.

    Attributes
    ----------
    scale : (states,) array
        The gain if every reward were replaced by its absolute value.
    advantage, rounding : (pairs,) arrays
        ``r − gτ + Ph − h``, and a bound on its error. Here h is the exact sum of the corrections,
        of which `bias` is the nearest floating-point number.
    """

    def __init__(self, mdp: MDP, choice: Ints) -> None:
        self.mdp, self.choice = mdp, choice
        duration = None if mdp.duration is None else mdp.duration[choice]
        self.chain = AverageChain(mdp.transitions[choice], duration)
        self.gain, self.bias = np.zeros(mdp.states), np.zeros(mdp.states)
        self._sum, self._size = mdp.reward, np.abs(mdp.reward)
        self._unit = unit_roundoff(mdp)
        self._add(self.chain.values(mdp.reward[choice]))
        self._refine()

    @cached_property
    def scale(self) -> Floats:
        return self.chain.gain(np.abs(self.mdp.reward[self.choice])[:, None])[:, 0]

    def _refine(self) -> None:
        """Correct the values until the policy's own advantages are 0 to within their rounding."""
        before = np.inf
        for _ in range(_MOST_CORRECTIONS):
            excess = (np.abs(self.advantage) - self.rounding)[self.choice].max()
            if not 0 < excess < before / 2:
                return
            before = excess
            step = self.chain.values(self.advantage[self.choice])
            if not (np.abs(step.value) <= _MOST_GAIN_ERROR * self.scale).all():
                return
            self._add(step)

    def _add(self, step: Values) -> None:
        self.gain, self.bias = self.gain + step.value, self.bias + step.relative
        if self.chain.classes > 1:
            self.gain += self.chain.until_closed(drift(self.mdp, self.gain)[0][self.choice])
        change, size = drift(self.mdp, step.relative)
        self._sum, self._size = self._sum + change, self._size + size
        earned = self.gain[self.mdp.pair_state] * durations(self.mdp)
        self.advantage = self._sum - earned
        self.rounding = self._unit * (self._size + np.abs(earned))


def durations(mdp: MDP) -> Floats:
    return np.ones(mdp.pairs) if mdp.duration is None else mdp.duration


def unit_roundoff(mdp: MDP) -> float:
    return row_rounding(longest_row(unpack(mdp.transitions)[0]))


def drift(mdp: MDP, x: Floats, noise: Floats | None = None) -> tuple[Floats, Floats]:
    """For each pair, ``Px − x`` and the size of its terms.

    If each x is known only to within its `noise`, the second array is instead the part of the first
    that may be noise. States with exactly equal x add none, so a rare move to another x stands out.
    """
    change, size = np.empty(mdp.pairs), np.empty(mdp.pairs)
    given = x[:0] if noise is None else noise
    _drift(mdp.first_pair, unpack(mdp.transitions), x, given, change, size)
    return change, size


@kernel
def _drift(
    first_pair: Ints, matrix: Unpacked, x: Floats, noise: Floats, change: Floats, size: Floats
) -> None:
    starts, columns, entries = matrix
    for state in range(len(x)):
        for pair in range(first_pair[state], first_pair[state + 1]):
            total = magnitude = 0.0
            for place in range(starts[pair], starts[pair + 1]):
                difference = x[columns[place]] - x[state]
                doubt = noise[columns[place]] + noise[state] if len(noise) else np.inf
                total += entries[place] * difference
                magnitude += entries[place] * min(abs(difference), doubt)
            change[pair], size[pair] = total, magnitude

"""A safe policy from a log: the logged behaviour, changed only where the data show better.

As in safe policy improvement with baseline bootstrapping (Laroche, Trichelair and Tachet des
Combes 2019), seldom logged actions gain no probability. Here each change must also exceed its
standard error by a factor, the *caution*, which is chosen so that the total gain is surely real.
"""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import (
    Floats,
    Ints,
    Sparse,
    by_group,
    first_largest,
    totals,
)
from dualmdp.core.log import Tally
from dualmdp.core.mdp import MDP, randomised
from dualmdp.planning.chain import Chain, policy_value

TRUSTED = 5
"""No probability moves to an action that was logged fewer times than this in the state."""

_CAUTIONS = 0.5, 1.0, 2.0, 3.0, 5.0
_SPLITS = 24


@dataclass(frozen=True)
class Improved:
    """The new policy and the logged behaviour, with their values on the estimated model.

    Attributes
    ----------
    flattery : (states,) array
        How much of `value` is expected to be luck that the choice of actions picked up.
    """

    policy: Sparse
    value: Floats
    flattery: Floats
    behaviour_value: Floats


class Improver:
    """`pair`, `next_state` and `tally` describe the distinct transitions behind `mdp`."""

    def __init__(
        self, mdp: MDP, pair: Ints, next_state: Ints, tally: Tally, discount: float
    ) -> None:
        self._mdp, self._discount = mdp, discount
        self._pair, self._next_state, self._tally = pair, next_state, tally
        self._calls = tally.merged(pair, mdp.pairs).count
        visits = self._by_state(1.0 * self._calls)[mdp.pair_state]
        # A state without data takes its first action, which the estimate values as badly as can be.
        opening = np.arange(mdp.pairs) == mdp.first_pair[mdp.pair_state]
        self._behaviour = np.divide(self._calls, visits, out=1.0 * opening, where=visits > 0)

    def improve(self, start: Floats, rng: np.random.Generator) -> Improved:
        mdp, discount, weight = self._mdp, self._discount, self._behaviour
        policy = randomised(weight, mdp.first_pair)
        logged = value = policy_value(mdp, policy, discount)
        visits = Chain.of(mdp, policy, discount).solve(start, transposed=True, accuracy=1e-8)
        caution = self._surest_caution(value, visits[mdp.pair_state], rng)
        if caution is None:
            return Improved(policy, value, np.zeros(mdp.states), logged)
        for _ in range(20):
            worth, error = self._advantages(value)
            proposed = self._shift(worth, error, caution)
            # Each state changes only for the better, so the estimated value never falls.
            better = self._by_state((proposed - weight) * worth) > 1e-9 * np.abs(value).max()
            if not better.any():
                break
            weight = np.where(better[mdp.pair_state], proposed, weight)
            policy = randomised(weight, mdp.first_pair)
            value = policy_value(mdp, policy, discount)
        luck = self._by_state(self._split(worth, error, caution, rng)[1])
        flattery = Chain.of(mdp, policy, discount).solve(luck, accuracy=1e-8)
        return Improved(
            policy, value, np.clip(flattery, 0.0, np.maximum(value - logged, 0.0)), logged
        )

    def _surest_caution(
        self, value: Floats, visits: Floats, rng: np.random.Generator
    ) -> float | None:
        """The caution with the best lower bound on its gain, or None if no gain is sure."""
        worth, error = self._advantages(value)
        # The logged frequencies differ by chance from the behaviour that is to be beaten.
        copying = np.linalg.norm(visits * self._behaviour * worth / np.sqrt(self._calls.clip(1)))
        bounds = []
        for caution in _CAUTIONS:
            change, luck = self._split(worth, error, caution, rng)
            # The luck is estimated from the same data, which about doubles the variance.
            doubt = np.hypot(np.sqrt(2) * np.linalg.norm(visits * change * error), copying)
            bounds.append(float((visits * (change * worth - luck)).sum() - 1.65 * doubt))
        return _CAUTIONS[int(np.argmax(bounds))] if max(bounds) > 0 else None

    def _split(
        self, worth: Floats, error: Floats, caution: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Each pair's mean change of probability, and the luck in its apparent gain.

        With fresh noise ε of the errors' own size, ``worth + ε/2`` and ``worth − 2ε`` have
        independent errors. So choosing on the first and judging on the second is a fair test.
        """
        change, luck = np.zeros((2, len(worth)))
        for _ in range(_SPLITS):
            noise = error * rng.standard_normal(len(worth))
            rise, fall = (
                self._shift(worth + half, error, caution) for half in (noise / 2, -noise / 2)
            )
            change += ((rise + fall) / 2 - self._behaviour) / _SPLITS
            luck += (rise - fall) * noise / _SPLITS
        return change, luck

    def _advantages(self, value: Floats) -> tuple[Floats, Floats]:
        """Each pair's estimated advantage, and its standard error.

        A pair that has met too few of the rare events that others show looks both good and sure.
        So its sum of squares is raised to the usual one, by up to three events of the usual size.
        """
        future = self._discount * np.append(value, 0.0)[self._next_state]
        returns = self._tally.shifted(future).merged(self._pair, self._mdp.pairs)
        calls, squares = np.maximum(returns.count, 1), returns.count * returns.variance
        usual = squares.sum() / max((calls - 1).sum(), 1)
        event = (squares * (returns.highest - returns.lowest)).sum() / (squares.sum() or 1.0)
        squares = np.maximum(squares, np.minimum(calls * usual, squares + 3 * event**2))
        return self._mdp.advantage(value, self._discount), np.sqrt(squares) / calls

    def _shift(self, worth: Floats, error: Floats, caution: float) -> Floats:
        """Move to each state's surest action the probability of those that are clearly worse."""
        assured = np.where(self._calls >= TRUSTED, worth - caution * error, -np.inf)
        best = first_largest(assured, self._mdp.first_pair)[self._mdp.pair_state]
        worse = worth[best] - worth > caution / 2 * np.hypot(error[best], error)
        moved = self._behaviour * (worse & np.isfinite(assured[best]))
        return np.asarray(self._behaviour - moved + totals(best, moved, len(best)))

    def _by_state(self, values: Floats) -> Floats:
        return by_group(np.add, values, self._mdp.first_pair)

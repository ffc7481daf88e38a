"""A safe policy from a log: the logged behaviour, changed only where the data show better.

As in safe policy improvement with baseline bootstrapping (Laroche, Trichelair and Tachet des
Combes 2019), seldom logged actions gain no probability. Here each change must also exceed its
standard error by a factor, the *caution*, which is chosen so that the total gain is surely real.
The gain must also outweigh one loss, as large as the declared range allows, that the rows missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualmdp.certificates.bound import Certify
from dualmdp.choosers.base import Choice
from dualmdp.core.arrays import Bools, Floats, by_group, first_largest, totals
from dualmdp.core.log import Tally
from dualmdp.core.mdp import randomised
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.estimate import Estimate, PolicyEstimate, Selection
from dualmdp.planning.values import Values

TRUSTED = 5
"""No probability moves to an action that was logged fewer times than this in the state."""

_CAUTIONS = 1.5, 2.0, 3.0, 5.0
_SURE = 2.0
"""Standard errors in a lower bound. One 95% bound needs 1.65, and each caution has a try."""
_EVENTS = 3
"""Rows that should hold this many rare events hold none with a probability of 5%."""
_VAST = 1e4
"""An amount this many times the rewards of ordinary pairs is on a scale of its own."""
_SPLITS = 24
"""Draws over which selection bias is averaged. More only cost time."""
_MOST_STEPS = 20
_ACCURACY = 1e-8
_ROUNDING = 1e-9
"""A gain below this share of a state's own value is not told apart from rounding."""
_PESSIMISM = 1.5
"""Standard errors taken off each reward in valuing the future. Tuned on benchmarks/logs.py."""


@dataclass(frozen=True)
class Safe:
    """`rows` are the log's distinct transitions."""

    rows: Transitions
    rng: np.random.Generator

    def choose(self, estimates: Sequence[Estimate], guess: Floats, certify: Certify) -> Choice:
        estimate, selection_bias = _Improver(estimates[0], self.rows).improve(self.rng)
        solution = estimate.solution()
        return Choice(estimate, replace(solution, value=solution.value - selection_bias))

    def objective(self, estimate: Estimate) -> Floats:
        """Rewards less some standard errors, and the lowest there is for a seldom logged pair."""
        improver = _Improver(estimate, self.rows)
        reward = estimate.mdp.reward - _PESSIMISM * improver.advantages(improver.logged.value)[1]
        return np.where(estimate.sizes < TRUSTED, np.minimum(reward, estimate.ranges.low), reward)


def behaviour_of(model: Estimate) -> Floats:
    """How often the log takes each pair in its state.

    A state without data takes its first action, which the estimate values as badly as can be.
    """
    mdp = model.mdp
    visits = by_group(np.add, 1.0 * model.sizes, mdp.first_pair)[mdp.pair_state]
    first = np.arange(mdp.pairs) == mdp.first_pair[mdp.pair_state]
    return np.asarray(np.divide(model.sizes, visits, out=1.0 * first, where=visits > 0))


class _Improver:
    def __init__(self, model: Estimate, rows: Transitions) -> None:
        self._model, self._mdp, self._rows = model, model.mdp, rows
        self._tally = rows.tallies[0]
        rewards = self._tally.merged(rows.pair, model.mdp.pairs)
        self._sizes, self._mean_reward = rewards.count, rewards.mean
        amounts = np.maximum(-rewards.lowest, rewards.highest)
        self._vast = _VAST * np.quantile(amounts[amounts > 0], 0.25) if amounts.any() else np.inf
        self._behaviour = behaviour_of(model)
        self.logged = self._estimate(self._behaviour)

    def improve(self, rng: np.random.Generator) -> tuple[PolicyEstimate, Floats | float]:
        """The new policy, and how much of each state's value is expected to be selection bias."""
        logged = self.logged.value
        caution = self._best_caution(logged, self._visits(self.logged), rng)
        if caution is None:
            return self.logged, 0.0
        margin = 0.0
        # If the whole change is not worth its risk, the moves that each outweigh it may be.
        for _ in range(2):
            weight = self._iterate(logged, caution, margin)
            new = self._estimate(weight)
            luck = self._by_state(self._split(*self.advantages(new.value), caution, rng, margin)[1])
            bias = new.chain.solve(luck, accuracy=_ACCURACY)
            bias = np.clip(bias, 0.0, np.maximum(new.value - logged, 0))
            added = self._visits(new) * np.maximum(weight - self._behaviour, 0.0)
            margin = self._missed_loss(added)
            gain = self._model.start @ (new.value - bias - logged)
            if added.any() and gain > margin * added.sum():
                return new, bias
        return self.logged, 0.0

    def _iterate(self, value: Floats, caution: float, margin: float) -> Floats:
        """Policy iteration from the behaviour and its `value`. Gives each pair's probability.

        Later steps value the future with each reward lowered by some standard errors. Otherwise
        they would steer towards the states whose rows happened to be lucky.
        """
        mdp = self._mdp
        weight: Floats = self._behaviour
        for _ in range(_MOST_STEPS):
            advantage, error = self.advantages(value)
            proposed = self._shift(advantage, error, caution, margin)
            better = self._by_state((proposed - weight) * advantage) > _ROUNDING * np.abs(value)
            if not better.any():
                break
            weight = np.where(better[mdp.pair_state], proposed, weight)
            new = self._estimate(weight)
            errors = new.policy @ self.advantages(new.value)[1]
            value = new.value - _PESSIMISM * new.chain.solve(errors)
        return weight

    def _missed_loss(self, added: Floats) -> float:
        """How far the mean reward of favoured pairs would fall with one more row at the lowest.

        `added` is the expected discounted number of times that the policy takes each pair where
        the behaviour would not. The rows of those pairs are pooled: n rows often miss an event
        whose probability is 1 / (n + 1).
        """
        if self._model.goal.reward_range is None or not added.any():
            return 0.0
        loss = np.average(
            np.maximum(self._mean_reward - self._model.ranges.low, 0.0), weights=added
        )
        return float(loss / (self._sizes[added > 0].sum() + 1))

    def _estimate(self, weight: Floats) -> PolicyEstimate:
        return self._model.of_policy(randomised(weight, self._mdp.first_pair), Selection.DIRECT)

    def _visits(self, estimate: PolicyEstimate) -> Floats:
        """The expected discounted visits to each pair's state."""
        visits = estimate.chain.solve(self._model.start, transposed=True, accuracy=_ACCURACY)
        return visits[self._mdp.pair_state]

    def _best_caution(
        self, value: Floats, visits: Floats, rng: np.random.Generator
    ) -> float | None:
        """The least caution whose gain is sure, with a lower bound within an error of the best."""
        advantage, error = self.advantages(value)
        # The logged frequencies differ by chance from the behaviour that is to be beaten. That
        # changes how much is gained by giving up a vast penalty, but not whether anything is.
        ordinary = np.where(advantage < -self._vast, 0.0, advantage)
        copying = np.linalg.norm(visits * self._behaviour * ordinary / np.sqrt(self._sizes.clip(1)))
        sure = []
        for caution in _CAUTIONS:
            change, luck = self._split(advantage, error, caution, rng)
            # The luck is estimated from the same data, which about doubles the variance.
            doubt = np.hypot(np.sqrt(2) * np.linalg.norm(visits * change * error), copying)
            bound = float((visits * (change * advantage - luck)).sum() - _SURE * doubt)
            if bound > 0:
                sure.append((caution, bound, doubt))
        best = max((bound for _, bound, _ in sure), default=0.0)
        return next((caution for caution, bound, doubt in sure if bound + doubt >= best), None)

    def _split(
        self,
        advantage: Floats,
        error: Floats,
        caution: float,
        rng: np.random.Generator,
        margin: float = 0.0,
    ) -> tuple[Floats, Floats]:
        """Each pair's mean change of probability, and the luck in its apparent gain.

        With fresh noise ε of the errors' own size, ``advantage + ε/2`` and ``advantage − 2ε`` have
        independent errors. So choosing on the first and judging on the second is a fair test.
        """
        change, luck = np.zeros((2, len(advantage)))
        for _ in range(_SPLITS):
            noise = error * rng.standard_normal(len(advantage))
            rise, fall = (
                self._shift(advantage + half, error, caution, margin)
                for half in (noise / 2, -noise / 2)
            )
            change += ((rise + fall) / 2 - self._behaviour) / _SPLITS
            luck += (rise - fall) * noise / _SPLITS
        return change, luck

    def advantages(self, value: Floats) -> tuple[Floats, Floats]:
        """Each pair's estimated advantage, and its standard error."""
        future = self._model.criterion.present(np.append(value, 0.0)[self._rows.next_state])
        returns = self._tally.shifted(future).merged(self._rows.pair, self._mdp.pairs)
        squares = _raised_squares(returns, returns.count > 0)
        # A vast penalty says nothing about pairs with so many rows that they would have met it.
        spread = returns.highest - returns.lowest
        vast = spread > self._vast
        if vast.any():
            events = (returns.count * returns.variance)[vast] / spread[vast] ** 2
            rate = np.maximum(events - 1, 0.0).sum() / returns.count[vast].sum()
            cleared = ~vast & (returns.count * rate >= _EVENTS)
            squares = np.where(cleared, _raised_squares(returns, ~vast), squares)
        error = np.sqrt(squares) / np.maximum(returns.count, 1)
        return self._model.criterion.advantage(self._mdp, Values(value)), error

    def _shift(self, advantage: Floats, error: Floats, caution: float, margin: float) -> Floats:
        """Move to each state's surest action the probability of those that are clearly worse."""
        assured = np.where(self._sizes >= TRUSTED, advantage - caution * error, -np.inf)
        best = first_largest(assured, self._mdp.first_pair)[self._mdp.pair_state]
        worse = advantage[best] - advantage > margin + caution / 2 * np.hypot(error[best], error)
        moved = self._behaviour * (worse & np.isfinite(assured[best]))
        return np.asarray(self._behaviour - moved + totals(best, moved, len(best)))

    def _by_state(self, values: Floats) -> Floats:
        return by_group(np.add, values, self._mdp.first_pair)


def _raised_squares(returns: Tally, peers: Bools) -> Floats:
    """Each pair's sum of squared deviations, raised towards what is usual among its `peers`.

    A pair that has met too few of the rare events that others show looks both good and sure.
    So its sum is raised to the usual one, by up to `_EVENTS` events of the usual size.
    """
    calls, squares = np.maximum(returns.count, 1), returns.count * returns.variance
    total = squares[peers].sum()
    usual = total / max((calls - 1)[peers].sum(), 1)
    event = (squares * (returns.highest - returns.lowest))[peers].sum() / (total or 1.0)
    return np.asarray(np.maximum(squares, np.minimum(calls * usual, squares + _EVENTS * event**2)))

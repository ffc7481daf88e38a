"""How much of a change's apparent gain is luck: choose on 4/5 of the data, judge on the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from dualmdp.choosers.advantages import Advantages
from dualmdp.core.arrays import Floats, Ints, totals
from dualmdp.core.log import Tally
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.cut_off import behaviour_of
from dualmdp.evidence.estimate import Estimate
from dualmdp.planning.values import Values

# Splits over which luck is averaged. More only cost time.
_DRAWS, _DEALS, _FOLDS = 24, 3, 5

Shift: TypeAlias = Callable[[Floats, Floats, Floats, Floats], Floats]
"""From each pair's weight, number of rows, advantage and standard error to its new weight."""


class Split(Protocol):
    @property
    def reach(self) -> float:
        """The share of a choice's luck that is found, if that choice was made on all the data."""

    def __call__(self, values: Values, shifts: Sequence[Shift]) -> Floats:
        """A (shifts, 2, pairs) array: the mean change of probability, and the luck in its gain."""


@dataclass(frozen=True)
class NoiseSplit:
    """Takes the errors to be normal.

    With fresh noise ε of the errors' own size, ``advantage + ε/2`` and ``advantage − 2ε`` have
    independent errors. So choosing on the first and judging on the second is a fair test.
    """

    model: Estimate
    advantages: Advantages
    rng: np.random.Generator
    reach = 1.0

    def __call__(self, values: Values, shifts: Sequence[Shift]) -> Floats:
        behaviour, rows = behaviour_of(self.model), 1.0 * self.model.sizes
        advantage, error = self.advantages(values)
        found = np.zeros((len(shifts), 2, len(rows)))
        for shift, (change, luck) in zip(shifts, found, strict=True):
            for _ in range(_DRAWS):
                noise = error * self.rng.standard_normal(len(rows))
                rise = shift(behaviour, rows, advantage + noise / 2, error)
                fall = shift(behaviour, rows, advantage - noise / 2, error)
                change += ((rise + fall) / 2 - behaviour) / _DRAWS
                luck += (rise - fall) * noise / _DRAWS
        return found


@dataclass(frozen=True)
class RowSplit:
    """Cross-validation on the rows themselves. All stages of a horizon share each split.

    Without a discount, one row can be worth a whole run, and errors are far from normal. An action
    whose only row met a rare loss then looks surely bad, and only other rows can show otherwise.
    """

    model: Estimate
    advantages: Advantages
    rng: np.random.Generator
    rows: Transitions
    reach = 1 - 1 / _FOLDS  # A rare event in the fold itself sways no choice.

    def __call__(self, values: Values, shifts: Sequence[Shift]) -> Floats:
        model, (which, tally) = self.model, _with_extremes_apart(self.rows.tallies[0])
        behaviour, rows, splits = behaviour_of(model), model.sizes, _DEALS * _FOLDS
        pairs = len(model.successors.sizes)
        whole = self.advantages.from_rows(values, which, tally)[0]
        found = np.zeros((len(shifts), 2, len(rows)))
        for part in self._without_each_fold(tally):
            some = part.count > 0
            advantage, error = self.advantages.from_rows(values, which[some], part.take(some))
            kept = model.staged(totals(self.rows.pair[which], 1.0 * part.count, pairs))
            # The fold's sum, over the rows that it was expected to have, is an unbiased advantage.
            judged = _FOLDS * (whole - advantage * kept / np.maximum(rows, 1))
            for shift, (change, luck) in zip(shifts, found, strict=True):
                weight = shift(kept, kept * _FOLDS / (_FOLDS - 1), advantage, error)
                moved = behaviour * (weight - kept) / np.maximum(kept, 1)
                change += moved / splits
                luck += moved * (whole - judged) / splits
        return found

    def _without_each_fold(self, tally: Tally) -> Iterator[Tally]:
        """A fold's rewards are not known one by one, so their sum is drawn."""
        for _ in range(_DEALS):
            folds = self.rng.multinomial(tally.count, np.full(_FOLDS, 1 / _FOLDS)).T
            scatter = np.sqrt(folds * tally.variance) * self.rng.standard_normal(folds.shape)
            scatter -= folds * scatter.sum(axis=0) / tally.count
            for count, excess in zip(folds, scatter, strict=True):
                kept = tally.count - count
                mean = tally.mean - excess / np.maximum(kept, 1)
                ends = np.minimum(tally.lowest, mean), np.maximum(tally.highest, mean)
                yield Tally(kept, mean, tally.variance, *ends)


def _with_extremes_apart(tally: Tally) -> tuple[Ints, Tally]:
    """Each transition's lowest row, its highest, and the rest, so that a rare reward is one row.

    Gives the transition that each part came from, and the parts' tally.
    """
    varies = tally.lowest < tally.highest
    count = tally.count - 2 * varies
    below, above = tally.lowest - tally.mean, tally.highest - tally.mean
    offset = -(below + above) / np.maximum(count, 1)
    squares = np.maximum(tally.count * tally.variance - below**2 - above**2 - count * offset**2, 0)
    mean, reach = tally.mean + offset, np.sqrt(squares)
    ends = np.maximum(tally.lowest, mean - reach), np.minimum(tally.highest, mean + reach)
    rest = Tally(count, mean, squares / np.maximum(count, 1), *ends).take(count > 0)
    rewards = np.append(tally.lowest[varies], tally.highest[varies])
    singles = Tally(np.ones(len(rewards), np.int64), rewards, 0 * rewards, rewards, rewards)
    which = np.append(np.flatnonzero(count > 0), np.tile(np.flatnonzero(varies), 2))
    return which, Tally(*map(np.append, vars(rest).values(), vars(singles).values()))

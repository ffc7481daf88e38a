"""The parts of the state that a fitted policy uses most, as the states that it visits show them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from dualmdp.approximation.fitted_data import FittedData
from dualmdp.core.arrays import Floats, Ints, totals

_RANKING_BINS = 12
"""Two parts and 100 actions then make fewer cells than a result has visits."""


@dataclass(frozen=True, eq=False)
class Part:
    """One part of the visited states, or their stage. `weights` are their shares of the visits."""

    name: str
    numbers: Floats
    weights: Floats

    def quantiles(self, levels: Any) -> Floats:
        return np.asarray(
            np.quantile(self.numbers, levels, weights=self.weights, method="inverted_cdf")
        )

    def bins(self, most: int) -> Ints:
        """Each state's bin, from 0: one for each value or, if they are too many, equally busy."""
        tops = np.unique(self.numbers)
        if len(tops) > most:
            tops = np.unique(self.quantiles(np.linspace(0, 1, most + 1)[1:-1]))
        return tops.searchsorted(self.numbers)

    def names_of(self, bins: Ints) -> list[str]:
        """The range of each bin, such as "3" or "4 to 7", with digits enough to tell them apart."""
        spread = np.ptp(self.numbers)
        digits = 3 + int(np.log10(max(np.abs(self.numbers).max() / (spread or np.inf), 1)))
        members = (self.numbers[bins == each] for each in range(bins.max() + 1))
        ends = ([_figure(x.min(), digits), _figure(x.max(), digits)] for x in members)
        return [" to ".join(dict.fromkeys(pair)) for pair in ends]


def _figure(number: float, digits: int) -> str:
    is_plain = abs(number) < 1e15 and (number % 1 == 0 or abs(number) >= 10**digits)
    return f"{number:.0f}" if is_plain else f"{number:.{digits}g}"


class UsedParts:
    """A part's *use* is the share of the action's entropy that knowing that part alone removes.

    Attributes
    ----------
    actions : list
        Those that are taken, and `taken` has each visited state's position in it.
    uses : dict
        By name, the most used first.
    shown : list of Part
        The most used part and, if another varies, the one that adds most to it.
    """

    def __init__(self, result: FittedData) -> None:
        visits = result.visits
        self.weights, self.actions = visits.shares, list(dict.fromkeys(visits.actions))
        position = {action: number for number, action in enumerate(self.actions)}
        self.taken = np.array([position[action] for action in visits.actions])
        named = list(zip(result.form.names, visits.points.T, strict=True))
        if visits.stages is not None:
            named.append(("stage", 1.0 * visits.stages))
        parts = [Part(name, numbers, self.weights) for name, numbers in named]
        parts = [part for part in parts if np.ptp(part.numbers)] or parts[:1]
        bins = {part: part.bins(_RANKING_BINS) for part in parts}
        doubt = self._doubt(np.zeros_like(self.taken))
        left = {part: self._doubt(bins[part]) for part in parts}
        first, *others = parts = sorted(parts, key=left.__getitem__)
        self.uses = {part.name: max(1 - left[part] / doubt, 0) if doubt else 0.0 for part in parts}
        others.sort(key=lambda part: self._doubt(bins[first] * _RANKING_BINS + bins[part]))
        self.shown = [first, *others[:1]]

    def shares(self, cells: Ints, count: int) -> Floats:
        """(count, actions) array: the share of all decisions in each cell with each action."""
        size = len(self.actions)
        return totals(cells * size + self.taken, self.weights, count * size).reshape(count, size)

    def commonest(self, cells: Ints, count: int) -> list[Any]:
        """The commonest action in each of `count` cells, or None in one that is never visited."""
        shares = self.shares(cells, count)
        return [self.actions[row.argmax()] if row.any() else None for row in shares]

    def _doubt(self, cells: Ints) -> float:
        """The entropy of the action, given the cell."""
        shares = self.shares(cells, int(cells.max()) + 1)
        return round(float(entr(shares).sum() - entr(shares.sum(axis=1)).sum()), 12)

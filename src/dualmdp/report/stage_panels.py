"""Panels of a result under a horizon, with stages across and states up."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.result_data import ResultData
from dualmdp.report.panels import MARKED, RANKED_STATES, is_numeric, mark, paint_actions, short

_MOST_CELLS = 300  # Along each side. A panel has about as many pixels.


class StageView:
    """States that are numbers stand in their order. Of other states, the most visited are shown."""

    key_to_mixes = (MARKED,)

    def __init__(self, states: Sequence[Hashable], visits: Floats) -> None:
        self._stages = _thinned(np.arange(len(visits)))
        self._names: list[str] = []
        self._side = "state"
        if is_numeric(states):
            heights = np.array(states, float)
            self._states = _thinned(np.argsort(heights))
            self._heights = heights[self._states]
            return
        busiest = np.argsort(-visits.sum(axis=0), kind="stable")[:RANKED_STATES]
        self._states = np.sort(busiest)[::-1]
        self._heights = np.arange(len(busiest), dtype=float)
        self._names = [short(states[index]) for index in self._states.tolist()]
        if len(busiest) < len(states):
            self._side = f"the {len(busiest)} most visited of {len(states):,} states"

    def policy(self, axes: Any, result: ResultData) -> None:
        pairs = self._grid(result.policy.pairs).ravel().tolist()
        cells = [None if pair < 0 else result.space.action_of(pair) for pair in pairs]
        paint_actions(axes, cells, partial(self._mesh, axes))
        up, across = np.nonzero(self._grid(result.policy.randomised))
        mark(axes, self._stages[across], self._heights[up])
        axes.set_title("Action")

    def numbers(self, axes: Any, numbers: Floats) -> None:
        axes.figure.colorbar(self._mesh(axes, self._grid(numbers)), ax=axes)

    def _grid(self, by_stage: Any) -> Any:
        return by_stage[np.ix_(self._stages, self._states)].T

    def _mesh(self, axes: Any, numbers: Floats, **style: Any) -> Any:
        axes.set(xlabel="stage", ylabel=self._side)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=not (self._heights % 1).any()))
        if self._names:
            axes.set_yticks(self._heights, self._names, fontsize=9)
        grid = numbers.reshape(len(self._states), -1)
        edges = _edges(self._stages), _edges(self._heights)
        return axes.pcolormesh(*edges, grid, rasterized=True, **style)


def _thinned(positions: Ints) -> Ints:
    """Evenly spread ones, with the first and the last."""
    count = min(len(positions), _MOST_CELLS)
    return positions.take(np.linspace(0, len(positions) - 1, count).round().astype(np.int64))


def _edges(centres: Ints | Floats) -> Floats:
    """The borders of cells around these points. A lone cell has width 1."""
    half = np.diff(centres) / 2 if len(centres) > 1 else np.array([0.5])
    return np.concatenate([centres[:1] - half[0], centres[:-1] + half, centres[-1:] + half[-1]])

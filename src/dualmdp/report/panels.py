"""Panels that show an action or a number for each state, in the way that suits the labels."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dualmdp.core.arrays import Floats
from dualmdp.core.result_data import ResultData
from dualmdp.report.summary import choice_text, text

RANKED_STATES = 15  # As many labelled rows as fit in a panel of a result.
_COLOURS = 10  # Those of the colour map "tab10".
_CELLS_PER_STATE = 50  # A heat map with more cells than this for each state is mostly blank.
MARKED = "Dots mark the likeliest action of a mix"


def mark(axes: Any, x: Any, y: Any) -> None:
    """Mark the cells of a heat map whose colour is only the likeliest action of a mix."""
    if len(x):
        axes.plot(x, y, "o", color="white", markeredgecolor="black", markersize=4)


class _LineView:
    """States that are numbers."""

    key_to_mixes = ("Hollow markers grow with the probability",)

    def __init__(self, states: Sequence[Any]) -> None:
        self._order = np.argsort(states)
        self._x = np.array(states, float)[self._order]

    def policy(self, axes: Any, result: ResultData) -> None:
        taken = result.policy.matrix[self._order].tocoo()
        used, position = np.unique(result.space.pair_action[taken.col], return_inverse=True)
        actions = [result.actions[index] for index in used.tolist()]
        heights = np.array(actions, float)[position] if is_numeric(actions) else position
        x, mixed = self._x[taken.row], result.policy.randomised[self._order][taken.row]
        size = 4 if len(self._x) < 200 else 1
        axes.plot(x[~mixed], heights[~mixed], "o", markersize=size)
        if mixed.any():
            areas = 4 + 60 * taken.data[mixed]
            axes.scatter(x[mixed], heights[mixed], areas, facecolors="none", edgecolors="C1")
        if not is_numeric(actions):
            every = -(-len(actions) // 15) or 1
            axes.set_yticks(range(len(actions))[::every], map(short, actions[::every]))
            axes.margins(y=0.2)
        elif len(actions) <= 8:
            axes.set_yticks(actions)
        self._finish(axes)
        axes.set_title("Action")

    def numbers(self, axes: Any, numbers: Floats) -> None:
        axes.plot(self._x, numbers[self._order], "o-" if len(self._x) < 50 else "-", markersize=3)
        self._finish(axes)

    def _finish(self, axes: Any) -> None:
        axes.set_xlabel("state")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=not (self._x % 1).any()))


class _HeatMapView:
    """States that are pairs of numbers, the first across and the second up."""

    key_to_mixes = (MARKED,)

    def __init__(self, states: Sequence[Any]) -> None:
        points = np.array(states, float)
        self._x, across = np.unique(points[:, 0], return_inverse=True)
        self._y, up = np.unique(points[:, 1], return_inverse=True)
        self._cells = up, across
        self._names = getattr(states[0], "_fields", ("first part of the state", "second part"))
        self.full = len(self._x) * len(self._y) <= _CELLS_PER_STATE * len(states)

    def policy(self, axes: Any, result: ResultData) -> None:
        cells = [None if i < 0 else result.actions[i] for i in result.policy.array.tolist()]
        paint_actions(axes, cells, partial(self._mesh, axes))
        up, across = (side[result.policy.randomised] for side in self._cells)
        mark(axes, self._x[across], self._y[up])
        axes.set_title("Action")

    def numbers(self, axes: Any, numbers: Floats) -> None:
        axes.figure.colorbar(self._mesh(axes, numbers), ax=axes)

    def _mesh(self, axes: Any, numbers: Floats, **style: Any) -> Any:
        grid = np.full((len(self._y), len(self._x)), np.nan)
        grid[self._cells] = numbers
        axes.set(xlabel=self._names[0], ylabel=self._names[1])
        for axis, ticks in ((axes.xaxis, self._x), (axes.yaxis, self._y)):
            axis.set_major_locator(MaxNLocator(6, integer=not (ticks % 1).any()))
        return axes.pcolormesh(self._x, self._y, grid, shading="nearest", rasterized=True, **style)


class _RankedView:
    """Any other states: the most visited ones, in that order."""

    key_to_mixes = ()

    def __init__(self, states: Sequence[Hashable], visits: Floats) -> None:
        self._top = np.argsort(-visits, kind="stable")[:RANKED_STATES]
        self._states = [states[index] for index in self._top.tolist()]

    def policy(self, axes: Any, result: ResultData) -> None:
        for row, state in enumerate(self._states):
            choice = result.policy.choice(state) if state in result.policy else "none"
            # Short names leave room for the probabilities of a mix.
            name = partial(short, most=12 if isinstance(choice, dict) else 30)
            axes.text(0.02, row, short(choice_text(choice, name), 44), va="center", fontsize=9)
        self._finish(axes)
        axes.spines["bottom"].set_visible(False)
        axes.set(xticks=[], title="Action, most visited states first")

    def numbers(self, axes: Any, numbers: Floats) -> None:
        axes.barh(range(len(self._top)), numbers[self._top])
        self._finish(axes)

    def _finish(self, axes: Any) -> None:
        axes.set_yticks(range(len(self._states)), map(short, self._states), fontsize=9)
        axes.set_ylim(len(self._states) - 0.4, -0.6)


def view_for(states: Sequence[Hashable], visits: Floats) -> _LineView | _HeatMapView | _RankedView:
    if is_numeric(states):
        return _LineView(states)
    in_plane = all(isinstance(s, tuple) and len(s) == 2 and is_numeric(s) for s in states)
    if in_plane and (view := _HeatMapView(states)).full:
        return view
    return _RankedView(states, visits)


def paint_actions(axes: Any, cells: list[Any], paint: Callable[..., Any]) -> None:
    """Paint actions by their number if they are many numbers, and otherwise by a legend."""
    counts = Counter(cell for cell in cells if cell is not None)
    if len(counts) > 5 and is_numeric(list(counts)):
        axes.figure.colorbar(paint(np.array(cells, float)), ax=axes, label="action")
        return
    named = sorted((action for action, _ in counts.most_common(_COLOURS - 1)), key=str)
    codes = dict.fromkeys(counts, len(named)) | {action: i for i, action in enumerate(named)}
    paint(np.array([codes.get(cell, np.nan) for cell in cells]), cmap="tab10", vmin=-0.5, vmax=9.5)
    labels = [*map(short, named), *(["others"] if len(counts) > len(named) else [])]
    patches = [Patch(color=f"C{index}") for index in range(len(labels))]
    axes.legend(patches, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def is_numeric(labels: Sequence[Any]) -> bool:
    return all(type(x) in (int, float) and abs(x) < 1e300 for x in labels)


def short(label: Any, most: int = 22) -> str:
    shown = text(label)
    return shown if len(shown) <= most else shown[: most - 1] + "…"

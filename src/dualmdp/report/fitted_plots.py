"""A figure of a fitted policy along its most used parts, where it spends its time."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dualmdp.approximation.fitted_data import FittedData
from dualmdp.core.arrays import Floats, Ints, totals
from dualmdp.report.fitted_page import estimate_name
from dualmdp.report.panels import RANKED_STATES, is_numeric, paint_actions, short
from dualmdp.report.plots import plain_log_ticks
from dualmdp.report.used_parts import Part, UsedParts

_CELLS = 40  # Along each side. More would leave most of them with too few visits to show.
_TAIL = 0.001  # The share of the visits at each end of a part that may fall outside a panel.


def draw_fitted(figure: Any, result: FittedData) -> None:
    if not len(result.visits.points):
        figure.text(0.5, 0.5, "The run ended before the policy was tried.", ha="center")
        return
    used = UsedParts(result)
    view = _Plane(used) if len(used.shown) > 1 else _Line(used)
    panels: list[Any] = [view.actions, view.time]
    if result.estimates is not None:
        panels.append(partial(view.mean, result.estimates, f"Rough {estimate_name(result)}"))
    panels.append(partial(_action_shares, used))
    if len(used.uses) > 2:
        panels.append(partial(_uses, used))
    history = [(past.calls, past.value) for past in result.history if np.isfinite(past.value)]
    if len(history) > 1:
        panels.append(partial(_history, history, result))
    columns = 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    figure.set_size_inches(12, 3.6 * rows)
    for place, panel in enumerate(panels, 1):
        panel(figure.add_subplot(rows, columns, place))


def _edges(part: Part) -> Floats:
    """Of equal cells over nearly all of a part. Whole numbers stand in the middle of theirs."""
    low, high = part.quantiles([_TAIL, 1 - _TAIL])
    if low == high:
        low, high = part.numbers.min(), part.numbers.max()
    values = np.unique(part.numbers[(part.numbers >= low) & (part.numbers <= high)])
    if low < high and len(values) > _CELLS and (values % 1).any():
        return np.linspace(low, np.nextafter(high, np.inf), _CELLS + 1)
    step = np.diff(values).min() if low < high else 1.0
    width = step * np.ceil(((high - low) / step + 1) / _CELLS)
    return np.asarray(low - step / 2 + width * np.arange((high - low + step / 2) // width + 2))


def _cells(part: Part, edges: Floats) -> Ints:
    """Each visit's cell, or -1 outside them all."""
    cells = edges.searchsorted(part.numbers, side="right") - 1
    return np.where(cells < len(edges) - 1, cells, -1)


def _name_axis(axis: Any, part: Part) -> None:
    axis.set_label_text(short(part.name))
    axis.set_major_locator(MaxNLocator(6, integer=not (part.numbers % 1).any()))


class _Plane:
    """The most used part across, and the next up. A cell that is never visited is blank."""

    def __init__(self, used: UsedParts) -> None:
        self._used, self._edges = used, list(map(_edges, used.shown))
        across, up = map(_cells, used.shown, self._edges)
        self._shape = len(self._edges[1]) - 1, len(self._edges[0]) - 1
        self._count = self._shape[0] * self._shape[1]
        # One more cell takes the visits that are outside the panel.
        self._cell = np.where((across < 0) | (up < 0), self._count, up * self._shape[1] + across)
        shares = self._total(used.weights)
        self._shares = np.where(shares > 0, shares, np.nan)

    def actions(self, axes: Any) -> None:
        cells = self._used.commonest(self._cell, self._count + 1)[:-1]
        paint_actions(axes, cells, partial(self._mesh, axes))
        axes.set_title("The commonest action")

    def time(self, axes: Any) -> None:
        mesh = self._mesh(axes, 100 * self._shares, norm=LogNorm(), cmap="magma_r")
        plain_log_ticks(axes.figure.colorbar(mesh, ax=axes).ax.yaxis)
        axes.set_title("Where it spends its time, % of decisions")

    def mean(self, numbers: Floats, title: str, axes: Any) -> None:
        means = self._total(self._used.weights * numbers) / self._shares
        axes.figure.colorbar(self._mesh(axes, means), ax=axes)
        axes.set_title(title)

    def _total(self, numbers: Floats) -> Floats:
        return totals(self._cell, numbers, self._count + 1)[:-1]

    def _mesh(self, axes: Any, numbers: Floats, **style: Any) -> Any:
        for axis, part in zip((axes.xaxis, axes.yaxis), self._used.shown, strict=True):
            _name_axis(axis, part)
        return axes.pcolormesh(*self._edges, numbers.reshape(self._shape), rasterized=True, **style)


class _Line:
    """States in which only one part varies."""

    def __init__(self, used: UsedParts) -> None:
        self._used, self._part = used, used.shown[0]

    def actions(self, axes: Any) -> None:
        actions, heights = self._used.actions, self._used.taken
        if is_numeric(actions):
            heights = np.array(actions, float)[heights]
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=not (heights % 1).any()))
        else:
            every = -(-len(actions) // RANKED_STATES)
            axes.set_yticks(range(len(actions))[::every], map(short, actions[::every]))
            axes.margins(y=0.2)
        self.mean(heights, "Action", axes)

    def time(self, axes: Any) -> None:
        axes.hist(self._part.numbers, _edges(self._part), weights=100 * self._used.weights)
        self._finish(axes, "Where it spends its time, % of decisions")

    def mean(self, numbers: Any, title: str, axes: Any) -> None:
        size = 4 if len(numbers) < 200 else 1
        axes.plot(self._part.numbers, numbers, "o", markersize=size, rasterized=True)
        self._finish(axes, title)

    def _finish(self, axes: Any, title: str) -> None:
        _name_axis(axes.xaxis, self._part)
        axes.set_title(title)


def _action_shares(used: UsedParts, axes: Any) -> None:
    shares = totals(used.taken, used.weights, len(used.actions))
    if is_numeric(used.actions) and len(used.actions) > 5:
        heights = np.array(used.actions, float)
        axes.vlines(heights, 0, shares, linewidth=max(1, min(12, 150 / len(shares))))
        axes.set(title="How often each action is taken", xlabel="action", ylim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return
    top = np.argsort(-shares, kind="stable").tolist()
    _bars(axes, [used.actions[i] for i in top], shares[top], "How often each action is taken")


def _uses(used: UsedParts, axes: Any) -> None:
    title = "How much of the action each part explains"
    _bars(axes, list(used.uses), np.array(list(used.uses.values())), title)


def _bars(axes: Any, names: list[Any], shares: Floats, title: str) -> None:
    places = range(min(len(names), RANKED_STATES))
    axes.barh(places, shares[: len(places)])
    axes.set_yticks(places, map(short, names[: len(places)]), fontsize=9)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title=title, xlim=(0, None))


def _history(history: list[tuple[int, float]], result: FittedData, axes: Any) -> None:
    axes.plot(*zip(*history, strict=True), "o-", markersize=3)
    axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter="{x:,.0f}")
    name = "cost" if result.minimize else "value"
    axes.set(title=f"The fit's own estimate of the {name}", xlabel="calls")

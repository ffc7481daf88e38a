"""Figures of a result and of a sweep."""

import base64
import io
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats, by_group
from dualmdp.core.errors import InputError
from dualmdp.core.result_data import ResultData
from dualmdp.core.sweep_data import SweepData
from dualmdp.report.explanations import amount, relative_name
from dualmdp.report.page_rows import visits_of
from dualmdp.report.summary import no_changes, sweep_cautions, sweep_suffix, text, value_text

try:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    from dualmdp.report.panels import MARKED, is_numeric, mark, paint_actions, short, view_for
    from dualmdp.report.stage_panels import StageView
except ImportError:
    raise InputError(
        "plots need Matplotlib; in the project's folder, run: pip install '.[plot]'"
    ) from None

_DOTS_PER_INCH = 120
_SWEPT_STATES = 40  # As many labelled rows as fit in a sweep's panel.
_STYLE: Any = {
    "text.parse_math": False,  # A label with two dollar signs is text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "agg.path.chunksize": 10_000,
}


def deliver(
    draw: Callable[[Any, Any], None], data: Any, file: Any, format: str | None = None
) -> Any:
    """A figure, written to `file` if there is one, and otherwise known to pyplot."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if file is None:
            from matplotlib import pyplot

            figure = pyplot.figure(layout="constrained")
        else:
            figure = Figure(layout="constrained")
        draw(figure, data)
        if file is not None:
            # Matplotlib would put its web address in a PNG file.
            metadata = {"Software": None} if format == "png" else None
            try:
                figure.savefig(file, format=format, dpi=_DOTS_PER_INCH, metadata=metadata)
            except ValueError as error:
                raise InputError(f"the plot could not be written ({error})") from None
    return figure


def as_data_url(draw: Callable[[Any, Any], None], data: Any) -> str:
    deliver(draw, data, picture := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()


def draw_result(figure: Any, result: ResultData) -> None:
    visits = visits_of(result)
    by_state = view_for(result.states, visits.sum(axis=0) if result.horizon else visits)
    view = StageView(result.states, visits) if result.horizon else by_state
    panels = [(title, view, numbers) for title, numbers in _figures(result, visits).items()]
    spent = by_group(np.add, result.spent.array, result.space.first_pair)
    if spent.any():
        panels.append(("Rows in the log" if result.coverage else "Calls", by_state, spent))
    bounds = [(past.calls, past.regret) for past in result.history if past.regret]
    count = 1 + len(panels) + (len(bounds) > 1)
    columns = 2 if count == 4 else 3
    rows = -(-count // columns)
    figure.set_size_inches(12, 3.6 * rows)
    axes = iter([figure.add_subplot(rows, columns, place + 1) for place in range(count)])
    view.policy(panel := next(axes), result)
    if mixed := np.count_nonzero(result.policy.randomised):
        places = "stages and states" if result.horizon else "states"
        share = f"A random choice in {mixed:,} of {len(result.policy):,} {places}"
        panel.set_title("\n".join([panel.get_title("left"), share, *view.key_to_mixes]))
    for title, shown_by, numbers in panels:
        endless = np.isinf(numbers)
        shown_by.numbers(panel := next(axes), np.where(endless, np.nan, numbers))
        panel.set_title(title + ("\nInfinite amounts are left blank" if endless.any() else ""))
    if len(bounds) > 1:
        panel = next(axes)
        panel.loglog(*zip(*bounds, strict=True), "o-", markersize=3)
        panel.set(title=f"Bound on regret{result.units.suffix}", xlabel="calls")
        plain_log_ticks(panel.xaxis, panel.yaxis)


def _figures(result: ResultData, visits: Floats) -> dict[str, Floats]:
    """The numbers that get a panel each, by title."""
    name, value = "Cost" if result.minimize else "Value", result.value.array
    if result.bias is not None:
        per_time = result.units.per_time
        bias = f"{relative_name(result).capitalize()} (bias)"
        if not (result.gain_varies or np.isnan(result.start_value)):
            bias += f"\nThe average is {amount(result, result.start_value)}"
        gain = {f"{name} {per_time}": value} if result.gain_varies else {}
        return gain | {bias: result.bias.array, f"Visits {per_time}, in the long run": visits}
    title = "Expected visits" if result.discount == 1 else "Expected discounted visits"
    if result.horizon:
        return {f"{name} still to come": value[:-1], title: visits}
    return {name + result.units.suffix: value, title: visits}


def draw_sweep(figure: Any, sweep: SweepData) -> None:
    figure.set_size_inches(12, 4.5)
    left, right = figure.subplots(1, 2)
    solved = [result for result in sweep.finished if result]
    names = [short(value_text(x)) for x in sweep.values]
    values = [result.start_value if result else np.nan for result in sweep.finished]
    left.plot(sweep.values if is_numeric(sweep.values) else names, values, "o-")
    title = "Cost" if solved and solved[0].minimize else "Value"
    left.set(title=f"{title}{sweep_suffix(sweep)} from the start", xlabel=text(sweep.parameter))
    figure.suptitle("\n".join(sweep_cautions(sweep)))

    moving = dict.fromkeys(chain.from_iterable(sweep.changed_keys.values()))
    if not moving:
        right.set_axis_off()
        right.set_title(no_changes(sweep))
        return
    ordered = _in_order(sweep, list(moving), solved[0])
    states = ordered[:: -(-len(ordered) // _SWEPT_STATES)]
    grid = [(state, result) for state in states for result in sweep.finished]
    cells = [result.policy.get(state) if result else None for state, result in grid]
    shape = len(states), -1
    paint = partial(right.imshow, aspect="auto")
    paint_actions(right, cells, lambda codes, **style: paint(codes.reshape(shape), **style))
    mixed = np.reshape([_randomises(result, state) for state, result in grid], shape)
    mark(right, *np.nonzero(mixed.T))
    labels = [f"{short(key[1])}, t={key[0]}" if sweep.staged else short(key) for key in states]
    right.set_yticks(range(len(states)), labels, fontsize=7 if len(states) > 20 else 9)
    every = -(-len(names) // 10)
    right.set_xticks(range(len(names))[::every], names[::every])
    shown = f"{len(states)} of the {len(ordered):,}" if len(states) < len(ordered) else "the"
    places = "stages and states" if sweep.staged and not sweep.horizons_differ else "states"
    title = f"Action in {shown} {places} that change" + (f"\n{MARKED}" if mixed.any() else "")
    right.set(title=title, xlabel=text(sweep.parameter), ylabel="state")


def _in_order(sweep: SweepData, keys: list[Any], first: ResultData) -> list[Any]:
    """The keys of a policy by the order of the first result's states, and then by stage."""
    index = first.space.state_index
    if sweep.staged:
        return sorted(keys, key=lambda key: (index.get(key[1], len(index)), key[0]))
    return sorted(keys, key=lambda state: index.get(state, len(index)))


def _randomises(result: ResultData | None, state: Hashable) -> bool:
    return bool(result and state in result.policy and len(result.policy.probabilities(state)) > 1)


def plain_log_ticks(*sides: Any) -> None:
    """Label logarithmic axes in plain text, since `_STYLE` turns mathematical text off."""
    for side in sides:
        low, high = side.get_view_interval()
        side.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
        side.set_major_formatter(lambda x, _: f"{x:,.0f}" if 1 <= x < 1e7 else f"{x:g}")
        side.set_minor_formatter(NullFormatter())

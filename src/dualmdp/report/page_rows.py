"""The rows of a page's tables, which under a horizon each stand for a stretch of stages."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmdp.core.arrays import Floats, Ints, by_group
from dualmdp.core.result_data import ResultData
from dualmdp.core.staged import StagedPolicy

RowsOf = Callable[[Ints], dict[str, list[Any]]]
"""Gives some rows of the result's table, by their numbers."""

_MOST_LATER_ROWS = 5_000  # Beyond one for each state. They add about 300 kB to a page.


class StateRow(NamedTuple):
    """None is an empty cell. The value and the next best action are those of the first stage."""

    state: str
    stages: str | None
    advice: str
    value: float | None
    bias: float | None
    visits: float | None
    next_best: str | None
    loss: float | None


def visits_of(result: ResultData) -> Floats:
    """The occupancy of each state, with a row for each stage under a horizon."""
    occupancy, stages = result.occupancy.array, result.horizon or 1
    firsts = np.arange(stages)[:, None] * result.space.pairs + result.space.first_pair[:-1]
    visits = by_group(np.add, occupancy.ravel(), np.append(firsts, occupancy.size))
    return visits.reshape(stages, -1) if result.horizon else visits


def stages_shown(policy: StagedPolicy) -> int:
    """How many of the first stages fit on a page."""
    later_rows = policy.switching[1:].sum(axis=1).cumsum()
    return 1 + int(later_rows.searchsorted(_MOST_LATER_ROWS, side="right"))


def state_rows(result: ResultData, rows_of: RowsOf) -> list[StateRow]:
    policy, size = result.policy, len(result.states)
    stages: Sequence[str | None]
    if isinstance(policy, StagedPolicy):
        shown = stages_shown(policy)
        begins = np.flatnonzero(policy.switching[:shown].T)
        state, stage = np.divmod(begins, shown)
        numbers = stage * size + state
        table = rows_of(numbers)
        table["occupancy"] = np.add.reduceat(visits_of(result)[:shown].T.ravel(), begins).tolist()
        lasts = (np.append(begins[1:], shown * size) - 1) % shown
        stages = list(map(_stretch, stage.tolist(), lasts.tolist()))
    else:
        numbers = np.arange(size)
        table, stages = rows_of(numbers), [None] * size
    unknown = set(result.unknown)
    advised = (policy.pairs.ravel()[numbers] >= 0).tolist()

    def row(i: int) -> StateRow:
        state, loss = table["state"][i], table["runner_up_loss"][i]
        without = "(no advice)" if state in unknown else "(the end)"
        return StateRow(
            state=str(state),
            stages=stages[i],
            advice=str(table["action"][i]) if advised[i] else without,
            value=table["value"][i],
            bias=table["bias"][i] if "bias" in table else None,
            visits=table["occupancy"][i],
            next_best=None if loss is None else str(table["runner_up"][i]),
            loss=loss,
        )

    return list(map(row, range(len(numbers))))


def _stretch(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"

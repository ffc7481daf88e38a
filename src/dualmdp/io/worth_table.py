"""A table that gives states a worth, such as what is left after the last decision."""

from collections.abc import Hashable
from typing import Any

from dualmdp.core.errors import InputError, show
from dualmdp.io import cells
from dualmdp.io.headers import name_key
from dualmdp.io.numbers import Numbers
from dualmdp.io.opening import opened
from dualmdp.io.table import Table

_NAMES = "final", "worth", "value"


def read_worths(source: Any, decimal: str | None = None) -> dict[Hashable, float]:
    """From a table with a column `state`, and one of worths."""
    with opened(source, None, (("state",),)) as table:
        parts, column = table.layout.roles["state"], _worth_column(table)
        numbers = Numbers(table, [column], decimal)
        numbers.settle()
        worth, empty = numbers.sql(column), " and ".join(map(table.blank, [*parts, column]))
        if unread := table.first(f"not ({empty} or coalesce(isfinite({worth}), false))", column):
            raise numbers.refusal(column, *unread)
        state = ", ".join(f"c{c}" for c in parts)
        *labels, worths, skipped = table.fetch(f"select {state}, {worth}, {empty} from t")
        if all(skipped):
            raise InputError(f"{table.name} has a header but no worths")
        states, (positions,) = cells.labelled(table, list(zip(parts, labels, strict=True)))
        found: dict[Hashable, float] = {}
        for row, position in enumerate(positions.tolist()):
            if skipped[row]:
                continue
            if position == cells.BLANK:
                raise table.fault(table.place([row]), parts[0], "the cell is empty")
            if states[position] in found:
                problem = f"state {show(states[position])} is given twice"
                raise table.fault(table.place([row]), parts[0], problem)
            found[states[position]] = float(worths[row])
        return found


def _worth_column(table: Table) -> int:
    layout = table.layout
    named = [column for column in layout.others if name_key(layout.names[column]) in _NAMES]
    candidates = named or layout.others
    if len(candidates) != 1:
        raise InputError(f"{table.name} must have one column of worths; call it 'final'")
    return candidates[0]

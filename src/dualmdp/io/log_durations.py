"""The column of a log that says how long each step took.

It is a key of the log's distinct rows. The discount α is not known at reading, and the mean of α^τ
does not follow from a tally of the durations τ.
"""

import re
from collections.abc import Iterable

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.checks import LARGEST_REWARD
from dualmdp.core.durations import VALID
from dualmdp.core.errors import InputError, show
from dualmdp.core.log import Tally
from dualmdp.io.episodes import Steps
from dualmdp.io.numbers import Numbers
from dualmdp.io.row_order import NUMBERED
from dualmdp.io.table import Table

_SURELY_A_DURATION = re.compile("duration|sojourn|elapsed", re.IGNORECASE)
"""Fewer words than for a model, since a log has many columns about time."""


def duration_sql(table: Table, numbers: Numbers) -> list[str]:
    """SQL for the durations, if the log has them. It is null where a cell is no valid one."""
    cells = map(numbers.sql, table.layout.roles.get("duration", ()))
    return [f"case when {x} >= 0 and {x} < {LARGEST_REWARD} then {x} end" for x in cells]


def duration_refusal(table: Table, numbers: Numbers, steps: Steps) -> InputError:
    """Names a row without a duration. One that has no next state may not need it, so comes last."""
    roles = table.layout.roles
    (column,), (duration,) = roles["duration"], duration_sql(table, numbers)
    source = NUMBERED if steps.source == "t" else steps.source
    faulty = f"{duration} is null and not {table.blank(roles['action'][0])}"
    row, cell, blank = table.fetch(
        f"select n, cell, blank from (select n, c{column} as cell, {table.blank(column)} as blank, "
        f"{faulty} as faulty, ({steps.after[0]}) is null as unfollowed from {source}) "
        "order by faulty desc, unfollowed, n limit 1"
    )
    found = "the cell is empty" if blank[0] else f"it has {show(cell.tolist()[0])}"
    return table.fault(table.place(row.tolist()), column, f"{found}; a duration must be {VALID}")


def duration_tally(durations: Floats, count: Ints) -> Tally:
    return Tally(count, durations, np.zeros(len(durations)), durations, durations)


def undeclared_notes(side_costs: Iterable[str]) -> list[str]:
    """For a log that was read without `duration`."""
    return [
        f"The column {name!r} is only a side cost: each step counts as one period. If it is how "
        f"long a step takes, give duration={name!r}."
        for name in side_costs
        if _SURELY_A_DURATION.search(name)
    ]

"""A log of past decisions, counted by DuckDB so that memory follows its distinct transitions."""

from typing import Any

import numpy as np

from dualmdp.core.arrays import Bools
from dualmdp.core.checks import LARGEST_REWARD, PROBABILITY_SLACK
from dualmdp.core.errors import InputError, show
from dualmdp.core.log import Logged, Tally
from dualmdp.core.mdp import END
from dualmdp.io.cells import BLANK
from dualmdp.io.episodes import in_sequence
from dualmdp.io.numbers import Numbers
from dualmdp.io.table import Table
from dualmdp.io.transition_rows import (
    Labelled,
    label_columns,
    label_rows,
    refuse_gaps,
    terminal_states,
)


def read(
    table: Table, terminal: Any, dead_ends: bool, episodes: str | None, decimal: str | None
) -> Logged:
    layout = table.layout
    column, by_episode = layout.roles[layout.number][0], "next_state" not in layout.roles
    if episodes and not by_episode:
        raise InputError(
            f"{table.name} has next states, so episodes does not "
            "apply; mark ends in a column 'done'"
        )
    _refuse_a_model(table)
    numbers, source = (
        Numbers(table, [column], decimal),
        in_sequence(table, decimal) if by_episode else "t",
    )
    while True:
        reward = numbers.sql(column)
        *fetched, count, read, mean, variance, lowest, highest = table.fetch(
            _query(table, reward, source)
        )
        rows = label_rows(table, fetched)
        used = ~(rows.empty & (read == 0))
        # An episode may close with a row that only gives its last state.
        closing = by_episode & (rows.action == BLANK) & (rows.next_state == BLANK)
        used &= ~closing
        if (count == read)[used].all() or not numbers.settle():
            break
    if not used.any():
        raise InputError(f"{table.name} has a header but no transitions")
    refuse_gaps(table, rows, used, used & ~rows.done)
    idle = table.blank(layout.roles["action"][0])
    if (count != read)[used].any():
        unread = f"not coalesce(abs({reward}) < {LARGEST_REWARD}, false)"
        raise numbers.refusal(column, *table.where(f"{unread} and not {idle}", column))
    if (closing & ((lowest.filled(0) != 0) | (highest.filled(0) != 0))).any():
        place, _ = table.where(f"{reward} <> 0 and {idle}", column)
        raise table.fault(
            place, column, ("a row without an action has a reward; add it to the row before")
        )

    sign, columns = (
        layout.number == "cost",
        (x.filled(0) for x in (mean, variance, lowest, highest)),
    )
    mean, variance, lowest, highest = columns
    tally = Tally(
        count.filled(0),
        *((-mean, variance, -highest, -lowest) if sign else (mean, variance, lowest, highest)),
    )
    ends = terminal_states(rows.states, terminal, None)
    final = rows.state[closing & rows.done & (rows.state != BLANK)]
    for state in np.intersect1d(final[~ends[final]], rows.state[used])[:1].tolist():
        raise InputError(
            f"{table.name}: state {show(rows.states[state])} ends "
            "one episode and goes on in another; "
            "put done in the row of the last action, and leave out the closing row"
        )
    ends[final] = True
    done, notes = rows.done, []
    if (past_end := used & ends[rows.state]).any():
        notes.append(
            f"{tally.count[past_end].sum():,} rows that start in a terminal state were left out."
        )
        used &= ~past_end
    last = used & ~done & (rows.next_state == BLANK)
    if episodes is None and "done" not in layout.roles:
        _refuse_unclear_ends(table, rows, tally, used & ~last, last)
    if episodes == "ended":
        done = done | last
    elif last.any():
        notes.append(
            f"The last rows of {tally.count[last].sum():,} episodes "
            "have no next state, and were left "
            "out. If the process ends there, read the log with episodes='ended'."
        )
        used &= ~last
    if not used.any():
        raise InputError(f"{table.name} has no usable transition. {' '.join(notes)}")
    if dead_ends:
        ends |= np.bincount(rows.state[used | last], minlength=len(rows.states)) == 0

    keys = np.column_stack([rows.state, rows.action, np.where(done, END, rows.next_state)])[used]
    order = np.lexsort(keys.T[::-1])
    fresh = np.append(True, np.diff(keys[order], axis=0).any(axis=1))
    merged = tally.take(np.flatnonzero(used)[order]).merged(np.cumsum(fresh) - 1, int(fresh.sum()))
    state, action, next_state = keys[order][fresh].T.copy()
    return Logged(
        rows.states, rows.actions, ends, state, action, next_state, merged, sign, tuple(notes)
    )


def _query(table: Table, reward: str, source: str) -> str:
    roles, selected = table.layout.roles, [f"c{column}" for column in label_columns(table)]
    if "next_state" not in roles:
        parts, after = len(roles["state"]), len(roles["state"]) + len(roles["action"])
        selected[after : after + parts] = [
            f"lead(c{column}) over episode" for column in roles["state"]
        ]
    named = ", ".join(f"{x} as x{i}" for i, x in enumerate(selected))
    keys = ", ".join(f"x{i}" for i in range(len(selected)))
    return (
        f"select {keys}, count(*), count(r), avg(r), var_pop(r), min(r), max(r) "
        f"from (select *, case when abs(number) < {LARGEST_REWARD} then number end as r "
        f"from (select {named}, {reward} as number from {source})) group by {keys}"
    )


def _refuse_a_model(table: Table) -> None:
    layout = table.layout
    pair = ", ".join(f"c{column}" for column in (*layout.roles["state"], *layout.roles["action"]))
    for column in layout.others:
        if layout.names[column].lower() in ("p", "prob", "probability"):
            chance = f"try_cast(replace(c{column}::varchar, ',', '.') as double)"
            (wrong,) = table.fetch(
                f"select max(abs(total - 1)) from (select sum({chance}) "
                f"as total from t group by {pair})"
            )
            if wrong.filled(1.0)[0] <= PROBABILITY_SLACK:
                raise InputError(
                    f"{table.name} is a model, not a log: "
                    f"{layout.names[column]!r} sums to 1 for each "
                    "state and action. Use read_model and solve"
                )


def _refuse_unclear_ends(
    table: Table, rows: Labelled, tally: Tally, inner: Bools, last: Bools
) -> None:
    """Where a log was merely cut off, last rows are like any others. If they are not, ask."""
    episodes = tally.count[last].sum()
    if episodes < 10:
        return
    pairs, pair = np.unique(rows.state * len(rows.actions) + rows.action, return_inverse=True)
    usual = tally.take(inner).merged(pair[inner], len(pairs)).take(pair[last])
    final = tally.take(last)
    odd = (
        (usual.count == 0)
        | (final.mean < usual.lowest - 1e-9)
        | (final.mean > usual.highest + 1e-9)
    )
    if final.count[odd].sum() > episodes / 2:
        raise InputError(
            f"{table.name} does not say whether its episodes end or were cut off, and their last "
            "rows are unlike the others; give episodes='ended' or "
            "episodes='cut', or add a column 'done'"
        )

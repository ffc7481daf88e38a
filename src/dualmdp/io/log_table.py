"""A log of past decisions, counted by DuckDB so that memory follows its distinct transitions."""

from typing import Any

import numpy as np

from dualmdp.core.arrays import Bools
from dualmdp.core.checks import LARGEST_REWARD
from dualmdp.core.errors import InputError
from dualmdp.core.log import Logged, Tally
from dualmdp.core.mdp import END
from dualmdp.io.cells import BLANK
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
    numbers = Numbers(table, [column], decimal)
    while True:
        reward = numbers.sql(column)
        *fetched, count, read, mean, variance, lowest, highest = table.fetch(_query(table, reward))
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
    if (count != read)[used].any():
        acted = f"coalesce(trim(c{layout.roles['action'][0]}::varchar), '') <> ''"
        raise numbers.refusal(
            column,
            *table.first(
                f"not coalesce(abs({reward}) < {LARGEST_REWARD}, false) and {acted}", column
            ),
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
    ends[rows.state[closing & rows.done & (rows.state != BLANK)]] = True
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


def _query(table: Table, reward: str) -> str:
    roles, selected = table.layout.roles, [f"c{column}" for column in label_columns(table)]
    source = "t"
    if "next_state" not in roles:
        parts, after = len(roles["state"]), len(roles["state"]) + len(roles["action"])
        selected[after : after + parts] = [
            f"lead(c{column}) over episode" for column in roles["state"]
        ]
        steps = "".join(f"try_cast(c{column} as double), " for column in roles.get("step", ()))
        episode = f"trim(c{roles['episode'][0]}::varchar)"
        source = (
            "(select row_number() over () as n, * from t) "
            f"window episode as (partition by {episode} order by {steps}n)"
        )
        _refuse_rows_without_episode(table, episode)
    named = ", ".join(f"{x} as x{i}" for i, x in enumerate(selected))
    keys = ", ".join(f"x{i}" for i in range(len(selected)))
    return (
        f"select {keys}, count(*), count(r), avg(r), var_pop(r), min(r), max(r) "
        f"from (select *, case when abs(number) < {LARGEST_REWARD} then number end as r "
        f"from (select {named}, {reward} as number from {source})) group by {keys}"
    )


def _refuse_rows_without_episode(table: Table, episode: str) -> None:
    roles = table.layout.roles
    lacking = (
        f"coalesce({episode}, '') = '' and "
        f"trim(c{roles['state'][0]}::varchar) not in ('', '{BLANK}')"
    )
    if len(table.fetch(f"select 1 from t where {lacking} limit 1")[0]):
        place, _ = table.first(lacking, roles["episode"][0])
        raise table.fault(
            place, roles["episode"][0], "the episode is missing; give it in every row"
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

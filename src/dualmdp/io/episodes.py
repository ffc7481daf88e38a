"""The order of rows within the episodes of a log that has no next states."""

from dualmdp.core.errors import InputError
from dualmdp.io.numbers import Numbers
from dualmdp.io.table import Table

_NUMBERED = "(select row_number() over () - 1 as n, * from t)"


def in_sequence(table: Table, decimal: str | None) -> str:
    """SQL for the table's rows with a window ``episode``, once their order is known to be clear."""
    roles = table.layout.roles
    (column,), filled = roles["episode"], f"not {table.blank(roles['state'][0])}"
    if found := table.first(f"{filled} and {table.blank(column)}", column):
        raise table.fault(found[0], column, "the episode is missing; give it in every row")
    episode, order = f"trim(c{column}::varchar)", "n"
    if roles.get("step"):
        order = _step(table, roles["step"][0], episode, filled, decimal)
    return f"{_NUMBERED} window episode as (partition by {episode} order by {order})"


def _step(table: Table, column: int, episode: str, filled: str, decimal: str | None) -> str:
    step, name = f"c{column}", table.layout.names[column]
    mend = "give columns={'step': None} to keep to the order of the rows"
    if table.text[column]:
        numbers = Numbers(table, [column], decimal)
        numbers.settle()
        step = f"coalesce({numbers.sql(column)}, epoch(try_cast(c{column} as timestamp)))"
    if found := table.first(f"{filled} and {step} is null", column):
        problem = f"{found[1]!r} is neither a number nor an ISO date; mend it, or {mend}"
        raise table.fault(found[0], column, problem)
    repeated, against = table.fetch(
        "select min(n) filter (step = before), min(n) filter (n < earlier) from "
        "(select n, step, lag(step) over w as before, lag(n) over w as earlier from "
        f"(select n, {episode} as e, {step} as step from {_NUMBERED} where {filled}) "
        "window w as (partition by e order by step, n))"
    )
    if repeated.count():
        problem = f"its episode has this step twice; give each episode its own name, or {mend}"
        raise table.fault(table.place(repeated.tolist()), column, problem)
    # A column such as "time" may also be a duration.
    if against.count() and not table.layout.step_is_sure:
        raise InputError(
            f"{table.name}, {table.place(against.tolist())}: the rows are not in the order of "
            f"{name!r}. Give columns={{'step': {name!r}}} to sort by it, or {mend}"
        )
    return step

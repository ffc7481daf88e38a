"""The order of the rows within each episode of a log, and where rows are missing from it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dualmdp.core.errors import InputError
from dualmdp.io.clocks import (
    DAY,
    HOUR,
    KEEP_ORDER,
    WEEK,
    Clock,
    calendar_of,
    clocks_of,
    combined,
    in_whole_days,
)
from dualmdp.io.headers import CALENDAR, COUNTERS, DATES, STEPS
from dualmdp.io.stored_rows import first_rows, stored
from dualmdp.io.table import Table

NUMBERED = "(select row_number() over () - 1 as n, * from t)"

_JITTER = 0.15
"""How far from a whole number of steps a regular spacing may be. February is 0.07 short."""
_GAP = 1.5
"""A spacing of more than this many steps has room for another row."""
_FEWEST_ROWS = 4
"""So many rows must agree before a long spacing, such as a weekend, is taken to be usual."""
_UNEVEN_SHARE = 0.1
"""A clock shows no gaps if more of its spacings than this are no whole number of steps."""
_MAJORITY = 1.2
"""Where rows go missing at random, single steps outnumber any longer spacing by this factor."""
_SLOW_ROWS, _SLOW_SHARE = 20, 0.1
"""An action always takes longer if it has so many rows, and less than this share take one step."""
_MOST_STEPS = 100
"""Spacings of more steps are counted together, which bounds the table of counts."""
_CLEARLY = 3.0
"""Standard errors by which one order must predict the states better than another."""
_EVEN_SHARE = 0.6
"""Times are evenly spaced if this share of the spacings, a clear majority, equals the least."""
_FEWEST_FALLS = 3
"""A number may well fall in fewer rows than this by chance."""
_COUNTDOWN = "remain|left$|togo$|countdown|until"


@dataclass(frozen=True)
class Order:
    """SQL on the numbered rows. `gap` and `restart` may use the window ``episode``.

    Attributes
    ----------
    by : str
        What to sort an episode's rows by.
    gap : str
        Whether rows are missing after this one.
    restart : str
        Whether the clock starts again after this row, so that another episode begins.
    """

    by: str = "n"
    gap: str = "false"
    restart: str = "false"
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Episodes:
    """SQL for a row's episode, whether it has a state, and whether flags close or open one."""

    table: Table
    name: str
    filled: str
    closes: str
    opens: str

    @property
    def named(self) -> bool:
        return bool(self.table.layout.roles.get("episode"))

    def code(self, *roles: str) -> str:
        """SQL for a number that stands for a row's cells in these roles."""
        columns = (f"c{column}" for role in roles for column in self.table.layout.roles[role])
        return f"hash({', '.join(columns)})"

    def moves(self, clock: Clock, by: str) -> str:
        """Each row's time ``x``, and the ``move`` to the next row's when they are in that order."""
        timed = "x is not null" if clock.unreadable else "true"
        return (
            f"(select *, lead(x) over w - x as move, ({self.closes}) or "
            f"lead({self.opens}, 1, false) over w as flagged from (select *, {clock.sql} as x "
            f"from {NUMBERED} where {self.filled}) where {timed} "
            f"window w as (partition by {self.name} order by {by}))"
        )

    def trend(self, clock: Clock) -> tuple[int, int, int]:
        """How often the clock rises, falls and stays from one row of the file to the next."""
        counts = ", ".join(f"count(*) filter (move {sign} 0)" for sign in "><=")
        rises, falls, ties = self.table.fetch(f"select {counts} from {self.moves(clock, 'n')}")
        return rises[0], falls[0], ties[0]

    def in_state(self, clock: Clock) -> bool:
        """Whether the state alone tells the time. Sorting by such a clock groups the states."""
        state = self.code("state")
        counts = f"count(distinct {state}) = count(distinct ({state}, {clock.sql}))"
        return bool(self.table.fetch(f"select {counts} from t where {self.filled}")[0][0])

    def flagged_ends(self) -> tuple[int, int]:
        """How many named episodes are flagged as ending in their first row, and in their last."""
        if self.closes == "false" or not self.named:
            return 0, 0
        first, last = self.table.fetch(
            "select count(*) filter (opening), count(*) filter (closing) from (select "
            f"arg_min({self.closes}, n) as opening, arg_max({self.closes}, n) as closing from "
            f"{NUMBERED} where {self.filled} group by {self.name} having count(*) > 2)"
        )
        return first[0], last[0]

    def repeat(self, clock: Clock) -> list[int]:
        """The first row whose time its episode has had before, if any."""
        (row,) = self.table.fetch(
            f"select min(n) from (select n from {NUMBERED} where {self.filled} qualify "
            f"row_number() over (partition by {self.name}, {clock.sql} order by n) > 1)"
        )
        return list(row.compressed().tolist())

    def likelihood(self, by: str) -> tuple[float, float]:
        """How well each row's state and action predict the next state, if rows are in that order.

        Gives the log-likelihood and its variance. A transition's probability is its frequency
        among the other rows, with one more row spread over the states by their frequencies.
        """
        pair = self.code("state", "action")
        transitions = (
            f"select *, count(*) as k from (select {self.code('state')} as state, "
            f"lag({pair}) over (partition by {self.name} order by {by}) as pair "
            f"from {NUMBERED} where {self.filled}) group by all"
        )
        frequency = "sum(k) over (partition by state) / sum(k) over ()"
        total, variance = self.table.fetch(
            "select sum(k * x), sum(k * x * x) - sum(k * x) ** 2 / sum(k) from "
            f"(select k, ln((k - 1 + {frequency}) / sum(k) over (partition by pair)) as x "
            f"from ({transitions}))"
        )
        return total[0], max(variance[0], 0.0)

    def likelier(self, by: str, other: str) -> bool:
        """Whether the states are clearly better predicted in one order than in the other."""
        (own, own_variance), (rival, rival_variance) = self.likelihood(by), self.likelihood(other)
        return bool(own - rival > _CLEARLY * np.sqrt(own_variance + rival_variance + 1))


def order_of(episodes: Episodes, decimal: str | None) -> Order:
    """The order by the first clock that gives one. Without any, it is that of the file."""
    table, unused = episodes.table, list[str]()
    clocks = clocks_of(table, table.layout.roles.get("step", ()), episodes.filled, decimal)
    chosen = "step" in table.layout.chosen
    order = _first_order(episodes, _candidates(episodes, [x for x in clocks if x.named]), unused)
    if not (order or chosen):
        others = clocks_of(table, _possible_clocks(episodes), episodes.filled, decimal)
        numbers = [clock for clock in (*clocks, *others) if not clock.named]
        dates = [clock for clock in others if clock.named]
        order = _first_order(episodes, dates, unused) or _by_falling_number(episodes, numbers)
        if not order:
            _refuse_flags_in_first_rows(episodes)
    note = "{!r} does not put the rows in order, so they were taken in the order of the table."
    return order or Order(notes=tuple(map(note.format, dict.fromkeys(unused))))


def _first_order(episodes: Episodes, clocks: list[Clock], unused: list[str]) -> Order | None:
    """Adds the names of the clocks that have nothing to do with the order to `unused`."""
    table, chosen = episodes.table, "step" in episodes.table.layout.chosen
    errors, backwards = [], None
    for clock in clocks:
        # A "t" that falls while the date rises is a countdown, so a date may overrule it.
        if backwards and (clock.form != "date" or clock.ambiguous):
            continue
        order: Order | InputError | None
        try:
            order = _order_by(episodes, clock)
        except InputError as error:
            order = clock.unreadable or error
        if order and not chosen and _is_unrelated(episodes, clock, order):
            unused.append(table.layout.names[clock.column])
        elif isinstance(order, InputError):
            errors.append(order)
        elif order and order.by == "n desc" and clock.form != "date" and clock.key not in STEPS:
            backwards = order
        elif order and (order.by == "n" or not backwards):
            return order
    if errors and not backwards:
        raise errors[0]
    return backwards


def _possible_clocks(episodes: Episodes) -> list[int]:
    """The columns without a role whose first rows have digits, and no number that rises."""
    columns = episodes.table.layout.others
    if not columns:
        return []
    number = "try_cast(replace(c{0}::varchar, ',', '.') as double)"
    digit = "(c{0}::varchar ~ '.*[0-9].*')"
    test = f"{digit}, coalesce(lead({number}) over w > {number}, false)"
    try:
        found = first_rows(episodes.table).fetch(
            f"select bool_or(columns(*)) from (select {', '.join(map(test.format, columns))} "
            f"from {NUMBERED} window w as (partition by {episodes.name} order by n))"
        )
    except InputError:  # A further column that cannot be read must not stop the log.
        return []
    screened = zip(columns, found[::2], found[1::2], strict=True)
    return [column for column, digits, rises in screened if digits.any() and not rises.any()]


def _by_falling_number(episodes: Episodes, clocks: list[Clock]) -> Order | None:
    """A number that falls may count the steps of a file that is newest first, or be a stock."""
    for clock in clocks:
        rises, falls, ties = episodes.trend(clock)
        if rises or falls < _FEWEST_FALLS or re.search(_COUNTDOWN, clock.key):
            continue
        name = episodes.table.layout.names[clock.column]
        first, last = episodes.flagged_ends()
        if last > first or episodes.likelier("n", "n desc"):
            return None
        if episodes.likelier("n desc", "n") or (first > 1 and not (last or ties)):
            note = f"{name!r} falls, and the rows fit better in reverse, so they were reversed."
            return Order("n desc", notes=(note,))
        if ties < falls:
            raise InputError(
                f"{episodes.table.name}: {name!r} falls in each episode, so the rows may be newest "
                f"first. Give columns={{'step': {name!r}}} if it tells the time, or {KEEP_ORDER}"
            )
    return None


def _is_unrelated(episodes: Episodes, clock: Clock, order: Order | InputError) -> bool:
    """Whether a column that contradicts the order of the file only has the name of a clock.

    The states decide, since they follow from the row before only in the true order.
    """
    if clock.sure and not clock.ambiguous:
        return False
    if isinstance(order, Order) and order.by in ("n", "n desc"):
        return order.by != "n" and episodes.likelier("n", "n desc")
    if clock.ambiguous and clock.key not in DATES and episodes.repeat(clock):
        if clock.form == "date" and not episodes.trend(clock)[0]:
            return episodes.likelier("n", "n desc")
        # It gives no order, but may show that the file is newest first or shuffled.
        shuffled = episodes.likelier(f"{clock.sql}, n", "n") and not episodes.in_state(clock)
        return not (shuffled or episodes.likelier("n desc", "n"))
    # A file that is sorted by state also predicts well, so the clock must be no better than chance.
    return episodes.likelier("n", clock.sql) and not episodes.likelier(clock.sql, "hash(n)")


def _candidates(episodes: Episodes, clocks: list[Clock]) -> list[Clock]:
    """The clocks to try, the most telling first."""
    table = episodes.table
    unreadable = [clock for clock in clocks if clock.unreadable]
    clocks = [clock for clock in clocks if not clock.unreadable]
    if "step" in table.layout.chosen:
        return [combined(table, clocks)] if clocks else []
    counters = [clock for clock in clocks if clock.counts_steps]
    others = [clock for clock in clocks if clock.key not in CALENDAR]
    calendar = calendar_of(table, clocks)
    if calendar is None:
        return clocks + unreadable
    if len(clocks) - len(others) > 1:
        calendar = _without_unrelated_part(episodes, calendar, clocks)
    # Steps may be counted within each day.
    finer = [clock for clock in others if clock.form == "number"][:1]
    if finer and in_whole_days(table, calendar) and all(map(episodes.repeat, [*finer, calendar])):
        counters = [combined(table, [calendar, *finer]), *counters]
    # A date may be that of the whole episode, with weeks or hours that count from it.
    undated = [clock for clock in clocks if clock.form != "date"]
    parts = calendar_of(table, undated) if len(undated) < len(clocks) else None
    return list(dict.fromkeys(filter(None, [*counters, calendar, parts, *others, *unreadable])))


def _without_unrelated_part(episodes: Episodes, calendar: Clock, clocks: list[Clock]) -> Clock:
    """One part, such as the year in which a machine was built, may not belong with the others."""
    rises, falls, _ = episodes.trend(calendar)
    if not (rises and falls):
        return calendar
    for part in clocks:
        rest = calendar_of(episodes.table, [clock for clock in clocks if clock is not part])
        if rest and rest != calendar and not episodes.repeat(rest):
            rises, falls, _ = episodes.trend(rest)
            if not (rises and falls) or episodes.likelier(rest.sql, calendar.sql):
                return rest
    return calendar


def _refuse_flags_in_first_rows(episodes: Episodes) -> None:
    table, closes = episodes.table, episodes.closes
    if closes == "false":
        return
    if episodes.named:
        with suppress(InputError):  # A flag in a last row is usually found without a whole pass.
            if replace(episodes, table=first_rows(table)).flagged_ends()[1]:
                return
        first, last = episodes.flagged_ends()
        misplaced = first > 1 and not last
    else:
        (opens,) = table.fetch(f"select {closes} from t limit 1")
        misplaced = opens.any() and episodes.likelier("n desc", "n")
    if misplaced:
        raise InputError(
            f"{table.name} flags the first rows of its episodes as ends, and never the "
            "last. If it is newest first, add a column 'step' or 'date'. If the flags mark "
            "starts, call them 'episode_starts'"
        )


def _order_by(episodes: Episodes, clock: Clock) -> Order | None:
    """The order that a clock gives, or None if it stands still."""
    table, name = episodes.table, episodes.table.layout.names[clock.column]
    rises, falls, ties, least, most, lowest, highest = (
        column.filled(0)[0]
        for column in table.fetch(
            "select count(*) filter (move > 0), count(*) filter (move < 0), "
            "count(*) filter (move = 0), min(abs(move)) filter (move <> 0), max(abs(move)), "
            f"min(x), max(x) from {episodes.moves(clock, 'n')}"
        )
    )
    # Some times may be missing if the others agree with the order of the file.
    if clock.unreadable and (falls or clock.key in COUNTERS):
        raise clock.unreadable
    if clock.unreadable or not (rises or falls or (ties and clock.counts_steps)):
        return None
    by = "n" if rises >= falls else "n desc"
    if not (ties or (rises and falls)):
        gap = "false" if least == most else _gap(episodes, clock, by, "{move}")
        return Order(by, gap)

    repeat = episodes.repeat(clock)
    wraps = _wraps(clock, by, highest - lowest)
    restart, flagged = "false", "false"
    if not episodes.named or (repeat and clock.counts_steps):
        flagged = "flagged"
        if repeat and (rises or falls):
            restart = f"{{move}} <= 0 and {{x}} + {{move}} = {lowest} and not ({wraps})"
    # The order of the file holds if the clock only goes back where it has a reason to.
    reason = f"({wraps}) or ({restart}) or {flagged}".format(x="x", move="move")
    back, still = table.fetch(
        "select min(n) filter (move < 0), count(*) filter (move = 0) "
        f"from {episodes.moves(clock, by)} where not ({reason})"
    )
    if not back.count() and (not still[0] or _may_tie(episodes, clock, by, ties < rises)):
        turn = highest - lowest + least if clock.cyclic else "null"
        spacing = f"case when {wraps} then {{move}} + {turn} else {{move}} end"
        # A number that stays the same from row to row does not count the rows.
        gap = "false" if still[0] and clock.ambiguous else _gap(episodes, clock, by, spacing)
        return Order(by, gap, _in_window(restart, clock))
    if repeat:
        mend = "give each episode its own name"
        if not back.count() and by != "n":
            mend = "put the oldest row first, or add a column 'step'"
        problem = f"its episode has this step twice; {mend}, or {KEEP_ORDER}"
        raise table.fault(table.place(repeat), clock.column, problem)
    if not (clock.sure and _may_sort(episodes, clock)):
        raise InputError(
            f"{table.name}, {table.place(back.tolist())}: the rows are not in the order of "
            f"{name!r}. Give columns={{'step': {name!r}}} to sort by it, or {KEEP_ORDER}"
        )
    return Order(clock.sql, _gap(episodes, clock, clock.sql, "{move}"))


def _may_sort(episodes: Episodes, clock: Clock) -> bool:
    """A number with an ambiguous name must be evenly spaced, or help to predict the states.

    Even spacing is no sign for a year, since the years of anything lie close together.
    """
    if "step" in episodes.table.layout.chosen or clock.form == "date" or not clock.ambiguous:
        return True
    moves = episodes.moves(clock, clock.sql)
    (even,) = episodes.table.fetch(
        f"select quantile_disc(move, {_EVEN_SHARE}) = min(move) from {moves}"
    )
    return (even.any() and clock.key != "year") or episodes.likelier(clock.sql, "hash(n)")


def _wraps(clock: Clock, by: str, span: float) -> str:
    """SQL that says whether the clock goes back by a ``{move}`` from ``{x}`` while time goes on."""
    if clock.form == "date":
        # Local time repeats an hour when summer time ends, early on a Sunday. Day 3 was a Sunday.
        return (
            f"{{move}} between -{HOUR} and 0 and ({{x}} - 3 * {DAY}) % {WEEK} between 1 and "
            f"{4 * HOUR} and month(try(to_timestamp({{x}}))) in (3, 4, 10, 11)"
        )
    # A time of day that falls may just as well move on by most of a day.
    if clock.cyclic and (by == "n" or clock.form != "time of day"):
        return f"{{move}} < {-span / 2}"
    return "false"


def _may_tie(episodes: Episodes, clock: Clock, by: str, seldom: bool) -> bool:
    """Whether rows with the same time may be taken in the order of the file.

    Rows of one day share a date. Rows that share a step, or that often share an instant, are
    from different episodes. A file that is newest first may have turned its ties round or not.
    """
    if by != "n" or clock.counts_steps or not (episodes.named or episodes.closes != "false"):
        return False
    return seldom or clock.key not in ("time", "timestamp")


def _in_window(sql: str, clock: Clock) -> str:
    move = f"(lead({clock.sql}) over episode - {clock.sql})"
    return f"coalesce({sql.format(x=clock.sql, move=move)}, false)"


def _gap(episodes: Episodes, clock: Clock, by: str, spacing: str) -> str:
    """SQL that says whether rows are missing after a row. Only an even clock can show that.

    `spacing` is SQL in terms of a row's time ``{x}`` and the ``{move}`` to the next row.
    """
    table, own = episodes.table, spacing.format(x="x", move="move")
    durations = table.layout.roles.get("duration", ())
    if durations and clock.key not in STEPS:
        return "false"  # Where steps differ in length, a long wait is no sign of missing rows.
    spacings = f"select x, {own} as d, {episodes.code('action')} as action"
    rows = stored(table, "spacings", f"{spacings} from {episodes.moves(clock, by)} where d > 0")
    # Missing rows only lengthen a spacing, so a short one is a single step. Measured times vary,
    # so for them it is a low quantile and not the least.
    typical = "min(d)" if clock.counts_steps else "quantile_disc(d, 0.2)"
    unit, longest = (x.filled(0)[0] for x in table.fetch(f"select {typical}, max(d) from {rows}"))
    if longest <= _GAP * unit or (clock.counts_steps and _counts_all_rows(episodes, clock)):
        return "false"
    step = _usual_spacing(table, clock, rows, unit)
    steps = f"d / {step.format(x='x')}"
    action, multiple, count = table.fetch(
        f"select action, case when abs({steps} - round({steps})) <= {_JITTER} "
        f"then least(round({steps}), {_MOST_STEPS})::int else 0 end, count(*) "
        f"from {rows} group by all"
    )
    uneven, single, *longer = np.bincount(multiple, count, minlength=3)
    rival = max(longer[: _MOST_STEPS - 2])  # The last entry pools all longer spacings.
    # Where rows go missing at random, single steps are clearly the most common.
    even = single > _MAJORITY * rival + (0 if clock.counts_steps else np.sqrt(single + rival))
    # An action that always takes longer is no sign of missing rows.
    action = np.unique(action, return_inverse=True)[1]
    taken, quick = np.bincount(action, count), np.bincount(action, count * (multiple == 1))
    slow = ((taken >= _SLOW_ROWS) & (quick < _SLOW_SHARE * taken)).any()
    if uneven > _UNEVEN_SHARE * count.sum() or (clock.key not in STEPS and (slow or not even)):
        return "false"
    gap = f"{spacing} > {_GAP} * {step}"
    for column in durations:  # The count may be of the periods that steps take.
        gap += f" and {spacing} is distinct from try_cast(c{column} as double)"
    return _in_window(gap, clock)


def _counts_all_rows(episodes: Episodes, clock: Clock) -> bool:
    """Whether one count runs through the whole log without a hole, as episodes take turns."""
    (whole,) = episodes.table.fetch(
        "select count(distinct x) = count(*) and count(*) = max(x) - min(x) + 1 "
        f"from (select {clock.sql} as x from t where {episodes.filled})"
    )
    return bool(whole[0])


def _usual_spacing(table: Table, clock: Clock, rows: str, unit: float) -> str:
    """SQL for the spacing after a time ``{x}``: `unit`, or more before a night or a weekend."""
    day = DAY if clock.form == "date" or clock.key == "timestamp" else 1
    usual = str(unit)
    if unit > 3 * day or (day == 1 and clock.key not in ("day", "date")):
        return usual
    for cycle in (day, 7 * day) if unit < day else (7 * day,):
        slot = f"floor({{x}} % {cycle} / {min(unit, day)})"
        slots, spacings = table.fetch(
            f"select {slot.format(x='x')} as slot, min(d) from {rows} group by slot "
            f"having min(d) > {(1 + _JITTER) * unit} and count(*) >= {_FEWEST_ROWS} "
            f"and (count(distinct x) > 1 or min(d) = {3 * day}) order by count(*) desc limit 100"
        )
        if len(slots):
            cases = " ".join(f"when {x} then {d}" for x, d in zip(slots, spacings, strict=True))
            usual = f"(case {slot} {cases} else {usual} end)"
    return usual

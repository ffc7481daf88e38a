"""A result in a few lines of plain text."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from dualmdp.core.comparison_data import ComparisonData
from dualmdp.core.console import printable
from dualmdp.core.errors import show
from dualmdp.core.result_data import ResultData
from dualmdp.core.solution import Status
from dualmdp.core.staged import StagedPolicy
from dualmdp.core.sweep_data import SweepData, lacks_prices
from dualmdp.core.views import NO_PRICE, Policy, mix_text

AVOIDS_ENDLESS_LOSS = "The logged behaviour risks a loss that never ends, and this policy does not."

_LISTED_STATES = 8  # As many as keep a sentence to a line or two.
_LISTED_PAIRS = 5
_LISTED_STRETCHES = 3  # Of stages with one action, in a line of the table.
_LONGEST_LABEL = 80  # The width of a terminal.
STATUS_TEXT = {
    Status.SOLVED: "Solved exactly",
    Status.COMPLETED: "Completed",
    Status.CERTIFIED: "Certified to the tolerance",
    Status.BUDGET_EXHAUSTED: "Stopped short of the tolerance",
    Status.RUNNING: "Still running",
    Status.INTERRUPTED: "Interrupted",
    Status.INSUFFICIENT_DATA: "Too little data",
}


def summary(result: ResultData, rows: int = 10) -> str:
    """The headline, the first `rows` states of the policy, and any notes."""
    table = [*aligned(policy_rows(result, rows)), *rows_left_out(result, rows)]
    return printable("\n".join([*headline(result), "", *table, "", *remarks(result)]).rstrip())


def headline(result: ResultData) -> list[str]:
    spent = f" after {result.calls:,} calls" if result.calls else ""
    seed = "" if result.seed is None else f", seed {result.seed}"
    name, units = "Cost" if result.minimize else "Value", result.units
    lines = [
        f"{STATUS_TEXT[result.status]}{spent} ({counted(len(result.states), 'state')}, "
        f"{counted(result.space.pairs, 'pair')}, {criterion_text(result)}{seed})."
    ]
    known = not math.isnan(result.start_value)
    certificate = result.certificate
    value = f"{name} from the start: {units.amount(result.start_value) if known else 'not known'}"
    if certificate is None:
        return [*lines, f"{value} (an estimate)." if known else f"{value}."]
    regret = f"Regret: at most {rounded_up(certificate.regret)}{units.suffix}"
    if math.isinf(certificate.regret):
        regret = "Regret: no finite bound"
    if certificate.kind == "exact":
        return [*lines, f"{value}.", f"{regret}."]
    low, high = certificate.value_interval
    return [
        *lines,
        f"{value} (the policy's true {name.lower()} lies between {low:.6g} and {high:.6g}).",
        f"{regret}, with {100 * certificate.confidence:.10g}% confidence ({certificate.kind}).",
    ]


def criterion_text(result: ResultData | ComparisonData) -> str:
    if result.average:
        return "long-run average"
    parts = [f"horizon {result.horizon}"] if result.horizon else []
    if result.discount != 1:
        per_time = f" {result.units.per_time}" if result.duration else ""
        parts.append(f"discount {result.discount}{per_time}")
    return ", ".join(parts) or "no discount"


def policy_rows(result: ResultData, rows: int) -> list[tuple[str, ...]]:
    """A header, and the first states with their actions and values."""
    name, policy = "cost" if result.minimize else "value", result.policy
    numbers = {f"{name} at t=0" if result.horizon else name: result.first_value}
    if result.bias is not None:
        numbers = (numbers if result.gain_varies else {}) | {"bias": result.bias}
    table = [("state", "action", *numbers)]
    for state in islice(first_policy(result), rows):
        if isinstance(policy, StagedPolicy):
            action = _schedule(policy, state)
        else:
            action = choice_text(policy.choice(state), text)
        figures = (f"{column.get(state, math.nan):.6g}" for column in numbers.values())
        table.append((text(state), action, *figures))
    return table


def first_policy(result: ResultData) -> Policy:
    return result.policy.at(0) if isinstance(result.policy, StagedPolicy) else result.policy


def _schedule(policy: StagedPolicy, state: Hashable) -> str:
    """A state's actions through the stages: ``wait; cut from t=2``."""
    stretches = policy.stretches(state)
    parts = [
        choice_text(policy.choice((t, state)), text) + (f" from t={t}" if t else "")
        for t in (each.start for each in stretches[:_LISTED_STRETCHES])
    ]
    if len(stretches) > _LISTED_STRETCHES:
        parts.append(counted(len(stretches) - _LISTED_STRETCHES, "more change"))
    return "; ".join(parts)


def choice_text(choice: Any, name: Callable[[Any], str]) -> str:
    """An action, or a mix of actions, each as `name` writes it."""
    return mix_text(choice, name) if isinstance(choice, dict) else name(choice)


def rows_left_out(result: ResultData, rows: int) -> list[str]:
    return _more(len(first_policy(result)) - rows, "states")


def sweep_summary(sweep: SweepData, most: int = 20) -> str:
    """The table, and at most `most` changes and as many notes."""
    columns, notes = sweep.columns(), sweep.notes
    changes = sum(map(len, sweep.changed_keys.values()))
    columns.pop("note", None)  # The cautions say the same.
    cells = [[text(name), *(_cell(name, x) for x in column)] for name, column in columns.items()]
    cells[0][1:] = map(value_text, sweep.values)
    lines = [
        *aligned(list(zip(*cells, strict=True))),
        "",
        *_sweep_units(sweep),
        *sweep_cautions(sweep),
    ]
    lines += [
        f"Between {value_text(low)} and {value_text(high)}, {_place(sweep, state)} changes "
        f"from {choice_text(before, show)} to {choice_text(after, show)}."
        for state, before, after, (low, high) in islice(sweep.each_change(), most)
    ]
    lines += _more(changes - most, "changes") if changes else [no_changes(sweep)]
    return printable("\n".join([*lines, *notes[:most], *_more(len(notes) - most, "notes")]))


def _place(sweep: SweepData, key: Any) -> str:
    return f"state {show(key[1])} at t={key[0]}" if sweep.staged else f"state {show(key)}"


def sweep_suffix(sweep: SweepData) -> str:
    """The units of the results, if they all have the same."""
    suffixes = {result.units.suffix for result in sweep.results if result}
    return suffixes.pop() if len(suffixes) == 1 else ""


def _sweep_units(sweep: SweepData) -> list[str]:
    if sweep.horizons_differ:
        return ["Each amount is over its own horizon, and the policies are compared at t=0."]
    suffix = sweep_suffix(sweep)
    minimize = any(result and result.minimize for result in sweep.results)
    column, verb = ("start_cost", "costs") if minimize else ("start_value", "earns")
    return [f"{column} is what the policy {verb}{suffix}."] if suffix else []


def sweep_cautions(sweep: SweepData) -> list[str]:
    """What a reader of the values alone would miss."""
    lines = [sweep.partial_note] if sweep.partial else []
    runs = [(x, result) for x, result in zip(sweep.values, sweep.results, strict=True) if result]
    if unsafe := [value for value, result in runs if limits_in_doubt(result)]:
        lines.append(f"At {show(unsafe)[1:-1]}, the policy may go over a limit.")
    if unpriced := [value for value, result in runs if lacks_prices(result)]:
        lines.append(f"At {show(unpriced)[1:-1]}, there is {NO_PRICE}.")
    return lines


def no_changes(sweep: SweepData) -> str:
    if sum(result is not None for result in sweep.finished) < 2:
        return "There are no two policies to compare."
    action = "first action" if sweep.horizons_differ else "action"
    return "The finished runs agree." if sweep.partial else f"No state changes its {action}."


def limits_in_doubt(result: ResultData) -> list[str]:
    """The constraints that the data do not show the policy to keep to."""
    if result.certificate and result.certificate.kind == "exact":
        return []
    return [name for name, each in result.constraints.items() if each.use_interval[1] > each.limit]


def value_text(value: Any) -> str:
    """A value of a swept parameter, with enough digits that 0.9999999 does not read as 1."""
    return f"{value:.12g}" if isinstance(value, float) else text(value)


def _cell(column: str, cell: Any) -> str:
    if isinstance(cell, float):
        return rounded_up(cell) if column == "regret" else f"{cell:.6g}"
    return "" if cell is None else text(cell)


def _more(count: int, things: str) -> list[str]:
    return [f"... and {count:,} more {things}"] if count > 0 else []


def aligned(table: Sequence[Sequence[str]], left: int = 2) -> list[str]:
    """The first `left` columns are flush left, and the others flush right."""
    table = [list(map(printable, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join((cell.ljust if i < left else cell.rjust)(widths[i]) for i, cell in enumerate(row))
        for row in table
    ]


def remarks(result: ResultData) -> list[str]:
    lines = [*value_remarks(result), *side_cost_lines(result), *_coverage_lines(result)]
    at_some_stage = result.policy.randomised.reshape(-1, len(result.states)).any(axis=0)
    if mixed := result.space.states_at(np.flatnonzero(at_some_stage)):
        lines.append(f"The policy picks its action at random in {_some(mixed)}.")
    if result.unknown:
        lines.append(f"There are no data to go on in {_some(result.unknown)}, so no advice there.")
    if result.open_states and result.status == Status.BUDGET_EXHAUSTED:
        lines.append(f"A better action is not yet ruled out in {_some(result.open_states)}.")
    return [*lines, *result.notes]


def value_remarks(result: ResultData) -> Iterator[str]:
    """What the value from the start hides about the values of the states."""
    name = "cost" if result.minimize else "reward"
    if result.gain_varies:
        gain = result.value.array
        low, high = (
            f"{result.units.amount(gain[index])} from state {show(result.states[index])}"
            for index in (int(np.nanargmin(gain)), int(np.nanargmax(gain)))
        )
        yield f"The average {name} depends on the start, and lies between {low} and {high}."
    if endless := result.endless_loss:
        yield f"From {_some(endless)}, this policy risks a loss that never ends."
        if math.isinf(result.start_value) and len(endless) < len(first_policy(result)):
            yield "The start includes such a state. For a finite figure, start from another."


def side_cost_lines(result: ResultData) -> Iterator[str]:
    units = result.units
    for name, each in result.constraints.items():
        most = f" (at most {each.use_interval[1]:.6g})" if each.use_interval[1] > each.use else ""
        price = each.shadow_price
        priced = NO_PRICE if math.isnan(price) else f"a shadow price of {price:.4g}"
        limit = units.amount(each.limit)
        yield f"{text(name)}: uses {each.use:.6g}{most} of {limit}, with {priced}."
    exact = result.certificate and result.certificate.kind == "exact"
    for name, use in unlimited_side_costs(result).items():
        amount = units.amount(use) if exact else f"about {units.amount(use)}"
        amount = "an unknown amount" if math.isnan(use) else amount
        yield f"{text(name)}: uses {amount}, with no limit."


def unlimited_side_costs(result: ResultData) -> dict[str, float]:
    # The time that steps take is worth saying only as a plain total.
    said = {*result.constraints, None if result.discount == 1 else result.duration}
    return {name: use for name, use in result.side_costs.items() if name not in said}


def _coverage_lines(result: ResultData) -> Iterator[str]:
    if not (coverage := result.coverage):
        return
    name, better, worse = ("cost", "less", "more") if result.minimize else ("value", "more", "less")
    change = f"about {abs(coverage.gain):.3g} {better if coverage.gain > 0 else worse}"
    if coverage.gain == math.inf:
        yield AVOIDS_ENDLESS_LOSS
    else:
        yield (
            f"The logged behaviour's {name} is about {result.units.amount(coverage.logged_value)}, "
            f"and this policy's {change if coverage.gain else 'the same'}."
        )
    yield (
        f"The log's {coverage.rows:,} rows cover {coverage.pairs_seen:,} pairs in "
        f"{coverage.states_seen:,} states, {coverage.pairs_thin:,} of them thinly."
    )
    if wanted := coverage.collect_next[:_LISTED_PAIRS]:
        pairs = (f"{show(s)}: {'any' if a is None else show(a)}" for s, a in wanted)
        yield f"More data would help most on {'; '.join(pairs)}."


def _some(states: Sequence[Hashable]) -> str:
    listed, rest = ", ".join(map(show, states[:_LISTED_STATES])), len(states) - _LISTED_STATES
    more = f" and {rest:,} more" if rest > 0 else ""
    return f"state{'s' if len(states) > 1 else ''} {listed}{more}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def text(label: Hashable) -> str:
    """A label on one line, with no character that a terminal would act on."""
    shown = str(label)
    return shown if shown.isprintable() and len(shown) <= _LONGEST_LABEL else show(label)


def rounded_up(bound: float) -> str:
    """Three digits that never understate a bound."""
    if not 1e-300 < bound < math.inf:
        return f"{bound:.3g}"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return f"{math.ceil(bound / unit - 1e-9) * unit:.3g}"

"""A result as a web page in plain words, and as a short table in a notebook."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from operator import attrgetter
from string import Template
from typing import Any

import numpy as np

from dualmdp.core.console import encodable
from dualmdp.core.errors import InputError
from dualmdp.core.result_data import ResultData
from dualmdp.core.solution import Status
from dualmdp.core.staged import StagedPolicy
from dualmdp.core.views import NO_PRICE
from dualmdp.report import explanations, summary
from dualmdp.report.explanations import amount, number
from dualmdp.report.page_rows import RowsOf, StateRow, stages_shown, state_rows

PAGE_SIZE = 50  # Rows on a page of the table of all states.
_LISTED = 10  # Rows in the short tables.
_ROUNDING = 1e-6
"""A regret below this share of the value is called rounding: ten times `solve`'s tolerance."""

CAUTIONS = {
    Status.BUDGET_EXHAUSTED: "The run stopped before it reached the accuracy that was asked for.",
    Status.INTERRUPTED: "The run was stopped early, so this is only the best answer so far.",
    Status.RUNNING: "The run is still going, so this is only the best answer so far.",
    Status.INSUFFICIENT_DATA: "There were too few data to give the assurance that was asked for.",
}


def in_notebook(result: ResultData) -> str:
    header, *rows = summary.policy_rows(result, _LISTED)
    remarks = summary.rows_left_out(result, _LISTED) + summary.remarks(result)
    listed = table(header, rows, set(range(2, len(header))))
    return notebook_cell(summary.headline(result), listed, remarks)


def notebook_cell(above: list[str], middle: str, below: list[str]) -> str:
    """Lines of text around some HTML."""
    first, last = ("<br>".join(map(escape, lines)) for lines in (above, below))
    html = f"<p>{first}</p>{middle}<p>{last}</p>"
    return encodable(f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>')


def render(result: ResultData, rows_of: RowsOf, title: str | None) -> str:
    rows, header = state_rows(result, rows_of), _header(result)
    improvable = any(row.loss and row.loss < 0 for row in rows) or _known_to_fall_short(result)
    heading = "The policy and what it is worth" if improvable else "The best policy found"
    body = [
        *map(caution, _cautions(result)),
        section("What to do", *_what_to_do(result, rows, header)),
        section("What it is worth", *map(paragraph, _start_value(result))),
        section("Budgets", *_constraints(result)),
        section("Side costs without a limit", *side_costs(result)),
        section("How sure this is", *map(paragraph, _confidence(result))),
        section("Notes", *map(paragraph, result.notes)),
        section("Close calls", *_close_calls(result, rows, header)),
        section(
            "In pictures", picture(_draw, result, "The action, value and visits of each state")
        ),
    ]
    return with_all_rows(
        title or heading,
        [*body, section("Every state", "".join(map(paragraph, _scope(result))))],
        _state_table(header, rows[:PAGE_SIZE]),
        list(map(attrgetter(*header), rows)),
        advice=list(header).index("advice"),
        footer=summary.headline(result)[0],
    )


def with_all_rows(
    title: str,
    body: list[str],
    first_page: str,
    data: Sequence[Sequence[Any]],
    *,
    advice: int,
    footer: str,
) -> str:
    """A whole page, which ends with a table of `data` that can be searched and sorted.

    The search looks at the first column, and at number `advice`.
    """
    shown = json.dumps([list(map(_datum, row)) for row in data], separators=(",", ":"))
    rows = _template("all_rows.html").substitute(
        table=first_page, rows=shown.replace("<", "\\u003c"), advice=advice, page_size=PAGE_SIZE
    )
    return framed(title, [*body, rows], footer)


def framed(title: str, body: list[str], footer: str) -> str:
    """A whole page around some HTML."""
    return _template("page.html").substitute(
        title=escape(title), body="\n".join(body), footer=escape(f"Made by dualmdp. {footer}")
    )


def _template(name: str) -> Template:
    return Template(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _known_to_fall_short(result: ResultData) -> bool:
    """Without a discount a policy can be poor although no single change of action gains."""
    certificate = result.certificate
    if result.discount not in (None, 1) or result.status != Status.SOLVED or not certificate:
        return False
    values = np.abs(result.first_value.array)
    return bool(certificate.regret > _ROUNDING * values.max(where=np.isfinite(values), initial=1.0))


def _header(result: ResultData) -> dict[str, str]:
    """The heading of each field of a `StateRow` that says something under this criterion."""
    name = "Cost" if result.minimize else "Value"
    header = {"state": "State", "stages": "Stages"} if result.horizon else {"state": "State"}
    header["advice"] = "Do this"
    if not result.average:
        header["value"] = f"{name} to come" if result.horizon else name
    elif result.gain_varies:
        header["value"] = f"Average {result.units.per_time}"
    if result.average:
        header["bias"] = explanations.relative_name(result).capitalize()
    return header | {
        "visits": "Visits",
        "next_best": "Next best",
        "loss": "Loss from the next best",
    }


def _datum(cell: Any) -> Any:
    """A cell for the page's script. JSON has no infinity, so that goes as text."""
    if not isinstance(cell, float):
        return cell
    return float(f"{cell:.6g}") if math.isfinite(cell) else json.dumps(cell)


def _scope(result: ResultData) -> Iterator[str]:
    if not isinstance(result.policy, StagedPolicy):
        return
    yield (
        "A state has a row for each stretch of stages with the same advice. Visits are for the "
        "whole stretch, and the other figures for its first stage."
    )
    if (shown := stages_shown(result.policy)) < result.policy.stages:
        yield (
            f"To keep this page small, its tables stop after stage {shown - 1:,}. The result's CSV "
            "file has every stage."
        )


def _cautions(result: ResultData) -> list[str]:
    lines = [CAUTIONS[result.status]] if result.status in CAUTIONS else []
    for name in summary.limits_in_doubt(result):
        lines.append(f"This policy may go over the budget for {name}.")
    if result.coverage and result.coverage.gain <= 0 and not result.constraints:
        lines.append("The log shows no sure gain from this policy, so keep what you do.")
    if endless := result.endless_loss:
        states = summary.counted(len(endless), "state")
        lines.append(f"From {states}, this policy risks a loss that never ends.")
    if result.unknown:
        states = summary.counted(len(result.unknown), "state")
        lines.append(f"There is no advice for {states}, for lack of data.")
    return lines


def _what_to_do(result: ResultData, rows: list[StateRow], header: dict[str, str]) -> list[str]:
    policy = summary.first_policy(result)
    if not policy:
        return [paragraph("There is no advice yet.")]
    advised = policy.array >= 0
    common = Counter(
        "a random choice" if mixed else f"“{result.actions[action]}”"
        for action, mixed in zip(policy.array[advised], policy.randomised[advised], strict=True)
    ).most_common(4)
    shares = "; ".join(f"{advice} in {summary.counted(count, 'state')}" for advice, count in common)
    when = " at stage 0" if result.horizon else ""
    lines = [f"{explanations.how_to_use(result)} The most common advice{when} is {shares}."]
    if result.policy.randomises:
        lines.append("Where actions have percentages, pick one at random with those chances.")
    visited = sorted((row for row in rows if row.visits), key=lambda row: -(row.visits or 0))
    lines.append(f"These states come up most. {explanations.visits(result)}")
    kept = {field: name for field, name in header.items() if field not in ("next_best", "loss")}
    return [*map(paragraph, lines), _state_table(kept, visited[:_LISTED])]


def _start_value(result: ResultData) -> list[str]:
    lines, verb = list(explanations.worth(result)), "cost" if result.minimize else "earn"
    coverage = result.coverage
    if coverage and coverage.gain == math.inf:
        lines.append(summary.AVOIDS_ENDLESS_LOSS)
    elif coverage and not math.isnan(result.start_value):
        change = (
            f"{amount(result, abs(coverage.gain))} {'better' if coverage.gain > 0 else 'worse'}"
        )
        lines.append(
            f"The behaviour in the log would {verb} about {amount(result, coverage.logged_value)}. "
            f"This policy is estimated to be {change if coverage.gain else 'no different'}."
        )
    return lines


def _constraints(result: ResultData) -> Iterator[str]:
    rows = [
        (name, each.limit, each.use, None if math.isnan(each.shadow_price) else each.shadow_price)
        for name, each in result.constraints.items()
    ]
    if not rows:
        return
    limit = f"Limit{result.units.suffix}"
    yield table(["Budget", limit, "Expected use", "Worth of one more unit"], rows, {1, 2, 3})
    yield paragraph(
        "The last column, the shadow price, is how much better the result would be with one more "
        "unit of that budget. Budgets hold on average, not in every run."
    )
    if any(price is None for *_, price in rows):
        yield paragraph(f"There is {NO_PRICE}.")


def side_costs(result: ResultData) -> Iterator[str]:
    if uses := summary.unlimited_side_costs(result):
        yield table(["Side cost", "Expected use"], uses.items(), {1})
        yield paragraph(explanations.side_costs(result))


def _confidence(result: ResultData) -> list[str]:
    certificate = result.certificate
    other = "other policy within the budgets" if result.constraints else "other policy"
    log = result.coverage
    source = f"{log.rows:,} logged decisions" if log else f"{result.calls:,} simulated steps"
    if certificate is None:
        return [
            f"The figures are estimates from {source}. They come with no guarantee: a "
            "better policy may exist, and the true figures may differ."
        ]
    if math.isinf(certificate.regret):
        return ["There is no limit on how much better another policy may do."]
    regret = amount(result, float(summary.rounded_up(certificate.regret)))
    if certificate.kind == "exact":
        slight = certificate.regret <= _ROUNDING * abs(result.start_value) < math.inf
        margin = ", beyond rounding" if slight else f" by more than {regret}"
        return [f"The figures are exact for the model as given. No {other} does better{margin}."]
    low, high = map(number, certificate.value_interval)
    kind = "is proved" if certificate.kind == "rigorous" else "rests on a statistical approximation"
    truth = "the future is like the log" if log else "the simulator is true to life"
    return [
        f"With {100 * certificate.confidence:.10g}% confidence, the true figure lies between {low} "
        f"and {high}{result.units.suffix}, and no {other} does better by more than {regret}.",
        f"This {kind}, from {source}. It assumes that {truth}.",
    ]


def _close_calls(result: ResultData, rows: list[StateRow], header: dict[str, str]) -> list[str]:
    rivalled = [row for row in rows if row.loss is not None and row.visits]
    if not rivalled:
        return [paragraph("No state that comes up has a second action to compare with.")]
    closest = sorted(rivalled, key=lambda row: (row.loss, -(row.visits or 0)))[:_LISTED]
    lines = [
        "These are the states in which the next best action loses least, if it is taken once. "
        "Where that loss is small, other concerns may tip the choice."
    ]
    lines += explanations.losses(result)
    if result.constraints:
        lines.append("Each loss counts the use of a budget at its shadow price.")
    if (closest[0].loss or 0) < 0:
        lines.append("A negative loss is a gain: there, the other action seems to be better.")
    if result.open_states:
        lines.append(
            f"In {summary.counted(len(result.open_states), 'state')} the data do not yet "
            "prove that the advice is the very best."
        )
    kept = {field: header[field] for field in header if field not in ("value", "bias", "visits")}
    return [*map(paragraph, lines), _state_table(kept, closest)]


def _draw(figure: Any, result: ResultData) -> None:
    from dualmdp.report.plots import draw_result

    draw_result(figure, result)


def picture(draw: Callable[[Any, Any], None], data: Any, alt: str) -> str:
    """The figure that ``draw(figure, data)`` fills, or a line on why there is none."""
    try:
        from dualmdp.report.plots import as_data_url
    except InputError as error:
        return paragraph(f"There are none here: {error}.")
    return f'<img alt="{escape(alt)}" src="{as_data_url(draw, data)}">'


def caution(words: str) -> str:
    return f'<p class="caution">{escape(words)}</p>'


def section(heading: str, *parts: str) -> str:
    return "\n".join([f"<h2>{heading}</h2>", *parts]) if parts else ""


def paragraph(words: str) -> str:
    return f"<p>{escape(words)}</p>"


def _state_table(header: dict[str, str], rows: list[StateRow]) -> str:
    numeric = {i for i, field in enumerate(header) if field in ("value", "bias", "visits", "loss")}
    return table(list(header.values()), map(attrgetter(*header), rows), numeric)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], numeric: set[int]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        html = ""
        for column, cell in enumerate(cells):
            kind = ' class="number"' if column in numeric else ""
            shown = number(cell) if isinstance(cell, float) else escape(cell or "")
            html += f"<{tag}{kind}>{shown}</{tag}>"
        return f"<tr>{html}</tr>"

    head, body = line("th", header), "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'

"""A fitted result as a web page in plain words, and as a short table in a notebook."""

import math
from collections.abc import Iterator
from typing import Any

from dualmdp.approximation.fitted_data import FittedData
from dualmdp.core.solution import Status
from dualmdp.report import explanations, fitted_summary, page
from dualmdp.report.explanations import amount, number
from dualmdp.report.page import caution, paragraph, section
from dualmdp.report.summary import counted

_MOST_STATES = 2000  # With ten real-valued parts, they add about 200 kB to a page.
_ROWS = 10
_CAUTIONS = page.CAUTIONS | {
    Status.INSUFFICIENT_DATA: "The run found no policy that can be relied on. The notes say why."
}


def in_notebook(result: FittedData) -> str:
    table = "".join(_policy_table(result))
    return page.notebook_cell(
        fitted_summary.headline(result), table, fitted_summary.remarks(result)
    )


def draw(figure: Any, result: FittedData) -> None:
    from dualmdp.report.fitted_plots import draw_fitted  # Matplotlib is slow to load, and optional.

    draw_fitted(figure, result)


def render(result: FittedData, title: str | None) -> str:
    header, rows = _visited(result)
    alt = "The action along the most used parts of the state, and where the policy spends its time"
    body = [
        *([caution(_CAUTIONS[result.status])] if result.status in _CAUTIONS else []),
        section("What to do", paragraph(_how_to_use(result)), *_policy_table(result)),
        section("What it is worth", *map(paragraph, _worth(result))),
        section("Side costs", *page.side_costs(result)),
        section("How sure this is", *map(paragraph, _confidence(result))),
        section("Notes", *map(paragraph, result.notes)),
        section("In pictures", page.picture(draw, result, alt)),
        section("States that come up", paragraph(_scope(result, len(rows)))),
    ]
    numeric = set(range(len(header))) - {0, header.index("Do this")}
    return page.with_all_rows(
        title or ("The present rule is kept" if result.kept_baseline else "The best policy found"),
        body,
        page.table(header, rows[: page.PAGE_SIZE], numeric),
        rows,
        advice=header.index("Do this"),
        footer=fitted_summary.headline(result)[0],
    )


def _how_to_use(result: FittedData) -> str:
    if result.kept_baseline:
        return "Keep to the present rule, the baseline. No fitted policy was shown to beat it."
    stage = ", and the stage from 0," if result.horizon else ""
    return (
        "There are too many states to list, so the policy is a formula. Whenever a decision is "
        f"due, give it the present state{stage} and take its action. The table is only an outline."
    )


def _policy_table(result: FittedData) -> Iterator[str]:
    if len(result.visits.points):
        caption, table = fitted_summary.policy_table(result, _ROWS)
        header, *rows = ([cell.replace(" to ", "\u00a0to\u00a0") for cell in row] for row in table)
        yield paragraph(caption)
        yield page.table(header, rows, set(range(1, len(header))))


def _worth(result: FittedData) -> Iterator[str]:
    verb, name = ("cost", "cost") if result.minimize else ("earn", "reward")
    figure = amount(result, result.start_value)
    if math.isnan(result.start_value):
        yield "That is not known, because the run ended before the policy was tried."
    elif result.average:
        yield f"In the long run, this policy is expected to {verb} {figure} on average."
    else:
        weights = explanations.how_steps_count(result, name)
        yield f"From the start, this policy is expected to {verb} {figure}. {weights}"
    yield from fitted_summary.against_baseline(result)


def _confidence(result: FittedData) -> Iterator[str]:
    if result.value_interval and fitted_summary.is_finite(result.value_interval):
        low, high = map(number, result.value_interval)
        yield (
            f"{fitted_summary.with_confidence(result).capitalize()}, the true figure lies between "
            f"{low} and {high}{result.units.suffix}. That comes from fresh runs, which the fit "
            "never saw. It assumes that the simulator is true to life."
        )
    else:
        yield "The runs were not enough to say how far off the figures may be."
    yield (
        f"The policy was found in {result.calls:,} simulated steps. No bound is claimed on how "
        "much better another could do, and it is least sure in states that seldom come up."
    )


def _visited(result: FittedData) -> tuple[list[str], list[tuple[Any, ...]]]:
    visits, first = result.visits, slice(_MOST_STATES)
    columns: dict[str, Any] = {"State": map(_state_text, result.form.labels(visits.points[first]))}
    if visits.stages is not None:
        columns["Stage"] = (1.0 * visits.stages[first]).tolist()
    columns["Do this"] = map(str, visits.actions[first])
    if result.estimates is not None:
        columns[f"Rough {estimate_name(result)}"] = result.estimates[first].tolist()
    columns["Decisions, %"] = (100 * visits.shares[first]).tolist()
    return list(columns), list(zip(*columns.values(), strict=True))


def estimate_name(result: FittedData) -> str:
    if result.average:
        return explanations.relative_name(result)
    return ("cost" if result.minimize else "value") + (" to come" if result.horizon else "")


def _state_text(state: Any) -> str:
    if isinstance(state, tuple):
        return f"({', '.join(map(_state_text, state))})"
    return f"{state:.6g}" if isinstance(state, float) else str(state)


def _scope(result: FittedData, shown: int) -> str:
    visits = result.visits
    return (
        f"A sample of {counted(int(visits.counts.sum()), 'decision')} met "
        f"{counted(len(visits.counts), 'state')}. "
        + (f"Here are the {shown:,} commonest. " if shown < len(visits.counts) else "")
        + "The policy also answers those that are not listed."
    )

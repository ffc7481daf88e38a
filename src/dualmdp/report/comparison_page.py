"""A comparison as a web page in plain words, and as tables in a notebook."""

from collections.abc import Iterator

from dualmdp.core.comparison_data import ComparisonData
from dualmdp.core.solution import Status
from dualmdp.report import comparison_summary as words
from dualmdp.report.page import caution, framed, notebook_cell, paragraph, picture, section, table

_CAUTIONS = {
    Status.INTERRUPTED: "The comparison was stopped early, so it rests on the runs made till then.",
    Status.INSUFFICIENT_DATA: "The runs could not pin down every figure. The notes say why.",
}


def in_notebook(found: ComparisonData) -> str:
    tables = "".join([_main(found), *_side_costs(found)])
    return notebook_cell([words.headline(found)], tables, [*words.verdicts(found), *found.notes])


def render(found: ComparisonData, title: str | None) -> str:
    body = [
        caution(_CAUTIONS[found.status]) if found.status in _CAUTIONS else "",
        section("The answer", *map(paragraph, words.verdicts(found))),
        section("What each policy is worth", _main(found), *map(paragraph, _meaning(found))),
        section("Side costs", *_side_costs(found)),
        section("How sure this is", *map(paragraph, _confidence(found))),
        section("Notes", *map(paragraph, found.notes)),
        section("In pictures", picture(draw, found, "The value and the gain of each policy")),
    ]
    return framed(title or "Policies compared", body, words.headline(found))


def draw(figure: object, found: ComparisonData) -> None:
    """Loads the drawing only once Matplotlib is known to be there."""
    from dualmdp.report.comparison_plot import draw_comparison

    draw_comparison(figure, found)


def _main(found: ComparisonData) -> str:
    return _table(words.main_table(found), 1)


def _side_costs(found: ComparisonData) -> list[str]:
    return [_table(words.side_table(found), 2)] if found.side_names else []


def _table(cells: words.Table, labels: int) -> str:
    header = [name[0].upper() + name[1:] for name in cells[0]]
    return table(header, cells[1:], set(range(labels, len(header))))


def _meaning(found: ComparisonData) -> Iterator[str]:
    name, units = "cost" if found.minimize else "reward", found.units
    if found.average:
        yield f"Each figure is the average {name} {units.per_time}, in the long run."
    else:
        span = f"over {units.stages}" if found.horizon else "until the run ends"
        if found.discount != 1:
            later = f"with later amounts discounted by {found.discount} {units.per_time}"
            span = f"{span}, {later}" if found.horizon else f"from the start, {later}"
        yield f"Each figure is the expected total {name} {span}."
    if len(found) > 1:
        yield f"A positive gain means {'a saving' if found.minimize else 'more reward'}."


def _confidence(found: ComparisonData) -> Iterator[str]:
    if found.exact:
        yield "The figures are exact for the model as given."
        return
    yield (
        f"With {words.percent(found)} confidence, the true values and gains all lie in their "
        f"intervals. This rests on a statistical approximation, from {found.runs:,} runs of each "
        f"policy and {found.calls:,} simulated steps. It assumes that the simulator is true to "
        "life, and that no costly event is so rare that the runs never met it."
    )
    if len(found) > 1:
        yield (
            "Every policy met the same luck. So a gain can be known more closely than the values "
            "are, and can be certain even where their intervals overlap."
        )

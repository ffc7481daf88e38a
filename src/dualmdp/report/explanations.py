"""The criterion in words, for a reader of the page who has never heard of it."""

import math
from collections.abc import Iterator

from dualmdp.core.result_data import ResultData
from dualmdp.report import summary


def number(figure: float) -> str:
    if math.isnan(figure):
        return "not known"
    if math.isinf(figure):
        return "∞" if figure > 0 else "-∞"
    return f"{figure:,.0f}" if 1000 <= abs(figure) < 1e15 else f"{figure:.4g}"


def amount(result: ResultData, figure: float) -> str:
    return number(figure) + result.units.suffix


def _is_discounted(result: ResultData) -> bool:
    return result.discount not in (None, 1)


def relative_name(result: ResultData) -> str:
    return "relative cost" if result.minimize else "relative value"


def how_to_use(result: ResultData) -> str:
    if not result.horizon:
        return "Whenever a decision is due, look up the present state and take its action."
    return (
        f"The plan covers {result.units.stages}, and the advice may change as the end comes "
        f"nearer. The first decision is stage 0 and the last is stage {result.horizon - 1:,}. "
        "Whenever one is due, look up the present state and stage, and take that action."
    )


def visits(result: ResultData) -> str:
    if result.average and result.duration:
        return (
            f"Visits are how many times {result.units.per_time} a state comes up, in the long run."
        )
    if result.average:
        return "Visits are the share of all periods that begin in the state, in the long run."
    if _is_discounted(result):
        return "Visits are counted like rewards, so later ones count less."
    if result.horizon:
        return "Visits are how often the state is expected to come up in those stages."
    return (
        "Visits are how often the state is expected to come up in a run, and ∞ where the run "
        "may keep coming back for ever."
    )


def losses(result: ResultData) -> list[str]:
    if result.average:
        lasting = ", but one of ∞ means a worse average for ever" if result.gain_varies else ""
        return [f"Each loss is paid only once{lasting}."]
    if result.horizon:
        return ["Each loss is for the first of the stages in its row."]
    if _is_discounted(result):
        return []
    return [
        "An action that loses nothing once may, if it is taken every time, never reach the end."
    ]


def side_costs(result: ResultData) -> str:
    if result.average:
        return f"These are averages {result.units.per_time}, in the long run."
    span = f"over {result.units.stages}" if result.horizon else "from the start"
    later = ", in which later steps count less" if _is_discounted(result) else ""
    return f"These are totals {span}{later}."


def worth(result: ResultData) -> Iterator[str]:
    """Paragraphs on what the policy earns or costs, and what that figure adds up."""
    verb, name = ("cost", "cost") if result.minimize else ("earn", "reward")
    if math.isnan(result.start_value):
        yield "That is not known yet, because some starting states have no data."
        return
    figure = amount(result, result.start_value)
    if math.isinf(result.start_value):
        yield "From the start, this policy risks a loss that never ends, so it has no finite total."
    elif result.average:
        yield f"In the long run, this policy is expected to {verb} {figure} on average."
        same = ", if both have the same average" if result.gain_varies else ""
        yield (
            f"The “{relative_name(result)}” of each state, also called its bias, compares starting "
            f"points. The difference between two states is how much more the policy will {verb} in "
            f"all from one than from the other{same}."
        )
    else:
        figure += "" if result.units.suffix else " in all"
        weights = how_steps_count(result, name)
        yield f"From the start, this policy is expected to {verb} {figure}. {weights}"
    if result.horizon:
        yield _after_the_horizon(result, name)
    yield from summary.value_remarks(result)


def how_steps_count(result: ResultData, name: str) -> str:
    if result.discount is None or result.discount == 1:
        end = "" if result.horizon else ", until the run ends or comes to rest"
        return f"Every step's {name} counts in full{end}."
    percent = f"{100 * result.discount:.10g}%"
    if result.duration:
        return f"A later {name} counts less, by a factor of {percent} {result.units.per_time}."
    return f"Each step's {name} counts {percent} as much as that of the step before."


def _after_the_horizon(result: ResultData, name: str) -> str:
    final = result.value.array[-1]
    if not (abs(final) > 0).any():
        return "Nothing after the last decision is counted."
    return (
        f"The total includes a final {name} for the state that is left after the last decision. "
        "Nothing later is counted."
    )

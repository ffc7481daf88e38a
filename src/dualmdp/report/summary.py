"""A result in a few lines of plain text."""

import math
from collections.abc import Hashable, Sequence
from itertools import islice

from dualmdp.core.errors import show
from dualmdp.core.findings import Findings
from dualmdp.core.solution import Status

_STATUS = {
    Status.SOLVED: "Solved exactly",
    Status.COMPLETED: "Completed",
    Status.CERTIFIED: "Certified to the tolerance",
    Status.BUDGET_EXHAUSTED: "Stopped short of the tolerance",
    Status.RUNNING: "Still running",
    Status.INTERRUPTED: "Interrupted",
    Status.INSUFFICIENT_DATA: "Too little data",
}


def summary(found: Findings, rows: int = 10) -> str:
    """The headline, the first `rows` states of the policy, and any notes."""
    return "\n".join([*headline(found), "", *policy_table(found, rows), *remarks(found)]).rstrip()


def headline(found: Findings) -> list[str]:
    spent = f" after {found.calls:,} calls" if found.calls else ""
    seed = "" if found.seed is None else f", seed {found.seed}"
    name = "Cost" if found.minimize else "Value"
    lines = [
        f"{_STATUS[found.status]}{spent} ({len(found.states):,} states, "
        f"{found.space.pairs:,} pairs, discount {found.discount}{seed})."
    ]
    known, certificate = not math.isnan(found.start_value), found.certificate
    worth = f"{name} from the start: {format(found.start_value, '.6g') if known else 'not known'}"
    if certificate is None:
        return [*lines, f"{worth} (an estimate)." if known else f"{worth}."]
    regret = f"Regret: at most {_rounded_up(certificate.regret)}"
    if certificate.kind == "exact":
        return [*lines, f"{worth}.", f"{regret}."]
    low, high = certificate.value_interval
    return [
        *lines,
        f"{worth} (the policy's true {name.lower()} lies between {low:.6g} and {high:.6g}).",
        f"{regret}, with {100 * certificate.confidence:.10g}% confidence ({certificate.kind}).",
    ]


def policy_table(found: Findings, rows: int) -> list[str]:
    table = [("state", "action", "cost" if found.minimize else "value")]
    for state in islice(found.policy, rows):
        chances = found.policy.probabilities(state)
        mixed = ", ".join(f"{_text(action)} ({chance:.0%})" for action, chance in chances.items())
        action = mixed if len(chances) > 1 else _text(found.policy[state])
        table.append((_text(state), action, f"{found.value.get(state, math.nan):.6g}"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [f"{s:<{widths[0]}}  {a:<{widths[1]}}  {v:>{widths[2]}}" for s, a, v in table]
    if len(found.policy) > rows:
        lines.append(f"... and {len(found.policy) - rows:,} more states")
    return [*lines, ""]


def remarks(found: Findings) -> list[str]:
    lines = []
    if found.unknown:
        lines.append(f"No action was tried in {_some(found.unknown)}, so there is no advice there.")
    if found.open_states and found.status == Status.BUDGET_EXHAUSTED:
        lines.append(f"A better action is not yet ruled out in {_some(found.open_states)}.")
    return [*lines, *found.notes]


def _some(states: Sequence[Hashable]) -> str:
    listed = ", ".join(map(show, states[:8]))
    more = f" and {len(states) - 8:,} more" if len(states) > 8 else ""
    return f"state{'s' if len(states) > 1 else ''} {listed}{more}"


def _text(label: Hashable) -> str:
    """A label on one line, with no character that a terminal would act on."""
    text = str(label)
    return text if text.isprintable() and len(text) <= 80 else show(label)


def _rounded_up(bound: float) -> str:
    """Three digits that never understate a bound."""
    if not 1e-300 < bound < math.inf:
        return f"{bound:.3g}"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return f"{math.ceil(bound / unit - 1e-9) * unit:.3g}"

"""Notices a state that holds more than the observation shows."""

from typing import Any

from dualmdp.core.errors import show
from dualmdp.sampling.environments.labels import numbers_in, observed_label
from dualmdp.sampling.environments.memory import close, counts_steps
from dualmdp.sampling.environments.play import Play

_CONSEQUENCE = (
    "A policy that sees the state would be peeking: an agent that sees only observations may be "
    "unable to follow it or to earn its value. To prevent that, give state=(get, set), where get "
    "returns what is observed and set draws the rest."
)


def peeking_note(play: Play) -> str | None:
    """A count of the steps and the last action are not hidden, as an agent knows them itself."""
    labels = [moment.label for moment in play.moments]
    is_split = all(type(label) is tuple for label in labels) and len(set(map(len, labels))) == 1
    rows = labels if is_split else [(label,) for label in labels]
    kept = [i for i, column in enumerate(zip(*rows, strict=True)) if not _is_known(play, column)]
    seen: dict[Any, int] = {}
    hidden: dict[int, str] = {}
    for number, moment in enumerate(play.moments):
        if (observed := observed_label(moment.observation)) is not None:
            other = seen.setdefault(observed, number)
            for i in kept:
                if i not in hidden and not close(rows[number][i], rows[other][i]):
                    both = f"{show(labels[other])} and {show(labels[number])}"
                    hidden[i] = f"{both} are both observed as {show(observed)}"
    if hidden:
        names = play.access.names
        which = " and ".join(repr(names[i]) for i in sorted(hidden) if len(names) > 1)
        example = hidden[max(hidden)]
        return f"The observation hides part of {which or 'the state'}: {example}. {_CONSEQUENCE}"
    if not seen:
        return None
    # Real numbers never repeat, but there may be more of them than are observed.
    parts = zip(*(numbers_in(tuple(row[i] for i in kept)) for row in rows), strict=False)
    real = sum(len(set(part)) > len(part) / 2 and float in map(type, part) for part in parts)
    shown = max(len(numbers_in(observed)) for observed in seen)
    if 0 < shown < real:
        return (
            f"The state has {real} real numbers, and the observation only {shown}. {_CONSEQUENCE}"
        )
    return None


def _is_known(play: Play, column: tuple[Any, ...]) -> bool:
    pairs = list(zip(play.moments, column, strict=True))
    after_action = {(moment.action, value) for moment, value in pairs if moment.depth}
    follows_action = len(after_action) == len(dict(after_action))
    return follows_action or counts_steps([(moment.depth, value) for moment, value in pairs])

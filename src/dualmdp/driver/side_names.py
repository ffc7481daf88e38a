"""Matches the names in `constraints` to the side costs of a table."""

from collections.abc import Collection
from typing import TypeVar

from dualmdp.core.durations import counted_costs
from dualmdp.core.errors import InputError
from dualmdp.core.goal import Goal
from dualmdp.io.headers import name_key

Column = TypeVar("Column")


def limited_first(
    side: dict[str, Column], faulty: dict[str, str], goal: Goal, holder: str
) -> dict[str, Column]:
    """The side costs with limits, under the user's names, then the duration and the others."""
    headers = {name: header_of(side, faulty, holder, name) for name in counted_costs(goal)}
    headers |= {header: header for header in side if header not in headers.values()}
    return {name: side[header] for name, header in headers.items()}


def header_of(side: Collection[str], faulty: dict[str, str], holder: str, name: str) -> str:
    """A name may be written in any of the ways that a header may.

    `faulty` says what keeps a column from being a side cost, and `holder` is "model" or "log".
    """
    matches = spellings(name, [*side, *faulty])
    if not matches:
        raise InputError(
            f"the {holder} has no side cost {name!r}; it has "
            f"{', '.join(map(repr, side)) or 'none'}. "
            "In a table, a side cost is a column with a number in every row"
        )
    if len(matches) > 1:
        raise InputError(
            f"the side cost {name!r} could be {' or '.join(map(repr, matches))}; "
            "write one of those exactly"
        )
    if matches[0] in faulty:
        raise InputError(f"the column {matches[0]!r} is no side cost: {faulty[matches[0]]}")
    return matches[0]


def spellings(name: str, known: Collection[str]) -> list[str]:
    return [name] if name in known else [each for each in known if name_key(each) == name_key(name)]

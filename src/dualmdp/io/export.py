"""A result as a table or as JSON, in the user's labels."""

import codecs
import csv
import math
import os
from dataclasses import asdict
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from dualmdp.core.arrays import by_group, first_largest
from dualmdp.core.findings import Findings
from dualmdp.core.space import plain
from dualmdp.io.archive import replacing


def columns(found: Findings) -> dict[str, list[Any]]:
    """A row for each state. What does not apply, as an action in a terminal state, is None."""
    space, chosen = found.space, found.policy.pairs
    losses = found.losses.array
    others = np.where(np.isnan(losses), -np.inf, -losses)
    others[chosen[chosen >= 0]] = -np.inf
    second = first_largest(others, space.first_pair)
    second[(chosen < 0) | np.isinf(others[second])] = -1
    loss = np.where(second >= 0, losses[second] - losses[chosen], np.nan)

    def actions(pairs: Any) -> list[Any]:
        return [None if pair < 0 else space.action_of(pair) for pair in pairs.tolist()]

    def numbers(array: Any) -> list[Any]:
        return [number if math.isfinite(number) else None for number in array.tolist()]

    return {
        "state": list(space.states),
        "action": actions(chosen),
        "value": numbers(found.value.array),
        "occupancy": numbers(by_group(np.add, found.occupancy.array, space.first_pair)),
        "runner_up": actions(second),
        "runner_up_loss": numbers(loss),
    }


def write_csv(found: Findings, path: str | os.PathLike[str]) -> None:
    table = columns(found)
    # The byte-order mark is what makes a spreadsheet read accents as UTF-8.
    with replacing(path) as raw:
        file = codecs.getwriter("utf-8-sig")(raw)
        writer = csv.writer(file)
        writer.writerow(table)
        writer.writerows(zip(*(map(_cell, column) for column in table.values()), strict=True))


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_json(found: Findings) -> dict[str, Any]:
    table = columns(found)
    document = {
        "status": found.status,
        "certificate": found.certificate and asdict(found.certificate),
        "calls": found.calls,
        "repeats": found.repeats,
        "seed": found.seed,
        "discount": found.discount,
        "minimize": found.minimize,
        "start_value": found.start_value,
        "reward_range": found.reward_range,
        "unknown": found.unknown,
        "open_states": found.open_states,
        "notes": found.notes,
        "history": [asdict(past) for past in found.history],
        "states": [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
    }
    return {key: _plain(value) for key, value in document.items()}


def _plain(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Enum):
        return value.value if isinstance(value, str | int) else value.name
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else str(value)

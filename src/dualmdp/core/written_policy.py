"""A policy that was read from a table."""

import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

from dualmdp.core.console import encodable


class WrittenPolicy(dict[Hashable, Any]):
    """Text does not keep a label's type, so states and actions are matched by how they print.

    Attributes
    ----------
    by_stage : list of WrittenPolicy
        The rows of each stage, if a column holds stages. A table of `t`, `stock` and `action` can
        be read in both ways, since `t` may be part of the state. The problem's states decide.
    """

    def __init__(self) -> None:
        super().__init__()
        self.by_stage: list[WrittenPolicy] = []

    def __missing__(self, key: Hashable) -> Any:
        if as_written(key) in self:
            return self[as_written(key)]
        if isinstance(key, tuple) and len(key) == 2 and key[0] in range(len(self.by_stage)):
            return self.by_stage[key[0]][key[1]]
        raise KeyError(key)


def place_among(action: Any, actions: Sequence[Hashable]) -> int | None:
    """A policy that was read from text knows its actions only by how they print."""
    if action in actions:
        return actions.index(action)
    for text in (str, as_written):
        for place, candidate in enumerate(actions):
            if text(candidate) == text(action):
                return place
    return None


def as_written(label: Hashable) -> str:
    """The text of a label after it was written to a table and read back."""
    return unicodedata.normalize("NFC", encodable(str(label)).strip())

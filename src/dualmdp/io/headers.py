"""Which column of a table holds what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dualmdp.core.errors import InputError, show

# Each role's usual names, without case, spaces or punctuation. The first is preferred.
_NAMES = {
    "state": "state s from statefrom fromstate idstatefrom currentstate stateid obs observation",
    "action": "action a idaction actionid act decision",
    "next_state": "nextstate sp sprime snext nexts s' state' to stateto tostate idstateto newstate "
    "statenext nextstateid nextobs nextobservation successor next",
    "probability": "probability p prob pr proba transitionprobability",
    "reward": "reward r rew payoff profit",
    "cost": "cost c",
    "done": "done terminated terminal isdone isterminal",
    "episode": "episode episodeid ep trajectory trajectoryid",
    "step": "step timestep t time period",
}
_SPANNING = "state", "action", "next_state"
MODEL = ("state",), ("action",), ("next_state",), ("probability",), ("reward", "cost")
LOG = ("state",), ("action",), ("next_state", "episode"), ("reward", "cost")
POLICY = ("state",), ("action",)
Needs = Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Layout:
    """The positions of each role's columns in a header, and what the header lacks."""

    names: Sequence[str]
    roles: dict[str, list[int]]
    missing: list[str]
    clash: str | None

    @property
    def number(self) -> str:
        """Whether the table holds a "reward" or a "cost"."""
        return "reward" if "reward" in self.roles else "cost"

    @property
    def others(self) -> list[int]:
        used = {column for columns in self.roles.values() for column in columns}
        return [column for column, name in enumerate(self.names) if name and column not in used]


def chosen_columns(columns: Any) -> dict[str, list[str]]:
    """The user's `columns`, as a list of their names for each role. Either way round will do."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise InputError(f"columns is {show(columns)}; it must be like {{'state': 'stock'}}")
    if not columns.keys() <= _NAMES.keys() and all(
        isinstance(v, str) and v in _NAMES for v in columns.values()
    ):
        columns = {
            role: [name for name in columns if columns[name] == role] for role in columns.values()
        }
    chosen = {}
    for role, names in columns.items():
        if role not in _NAMES:
            raise InputError(f"columns has the key {show(role)}; the keys are {', '.join(_NAMES)}")
        chosen[role] = list(map(str, names if isinstance(names, list | tuple) else [names]))
        if not chosen[role] or (len(chosen[role]) > 1 and role not in _SPANNING):
            raise InputError(f"columns gives {len(chosen[role])} columns for {role}; give one")
    return chosen


def layout_of(header: Sequence[str], chosen: dict[str, list[str]], needs: Needs) -> Layout:
    names = [name.strip() for name in header]
    keys, roles, missing, clash = list(map(_key, names)), {}, [], None
    for role, wanted in chosen.items():
        found = [
            names.index(n) if n in names else keys.index(_key(n)) for n in wanted if _key(n) in keys
        ]
        missing += [repr(name) for name in wanted if _key(name) not in keys]
        roles[role] = found
    wanted_roles = (
        {role for need in needs for role in need} | {"done"} | ({"step"} if needs is LOG else set())
    )
    if chosen.keys() & {"reward", "cost"}:
        wanted_roles -= {"reward", "cost"}

    def free() -> dict[int, str]:
        used = {column for columns in roles.values() for column in columns}
        return {column: key for column, key in enumerate(keys) if key and column not in used}

    for role in (role for role in _NAMES if role in wanted_roles and role not in roles):
        usual = _NAMES[role].split()
        found = [c for c, key in free().items() if key == usual[0]]
        found = found or [c for c, key in free().items() if key in usual]
        if len(found) > 1 and role != "step":
            clash = f"both {names[found[0]]!r} and {names[found[1]]!r} could be the {role}"
        if found:
            roles[role] = found[:1]
    _find_spans(roles, free(), keys)
    if {"reward", "cost"} <= roles.keys():
        reward, cost = roles["reward"][0], roles["cost"][0]
        if keys[cost] == "c" or keys[reward] == "r":
            del roles["cost" if keys[cost] == "c" else "reward"]
        else:
            clash = (
                f"it has both {names[reward]!r} and {names[cost]!r}, "
                "and one must be the reward or cost"
            )
    if len({len(roles[role]) for role in ("state", "next_state") if role in roles}) > 1:
        clash = "the state and the next state span different numbers of columns"
    missing += [" or ".join(need) for need in needs if not roles.keys() & set(need)]
    return Layout(names, roles, missing, clash)


def _find_spans(roles: dict[str, list[int]], free: dict[int, str], keys: list[str]) -> None:
    """Labels in several columns: ``x, y, next_x, next_y``, or ``state_1, state_2``."""
    column_of = {key: column for column, key in free.items()}

    def after(column: int) -> int | None:
        return column_of.get(f"next{keys[column]}", column_of.get(f"{keys[column]}next"))

    def numbered(role: str) -> list[int]:
        return [column for column, key in free.items() if re.fullmatch(rf"{role}\d+", key)]

    if "action" not in roles and numbered("action"):
        roles["action"] = numbered("action")
    if "next_state" not in roles:
        parts = roles.get("state") or [c for c in free if after(c) is not None] or numbered("state")
        later = [column for column in map(after, parts) if column is not None]
        if parts:
            roles["state"] = parts
        if parts and len(later) == len(parts):
            roles["next_state"] = later


def _key(name: str) -> str:
    return re.sub(r"[^\w']|_", "", unicodedata.normalize("NFKC", name).casefold())

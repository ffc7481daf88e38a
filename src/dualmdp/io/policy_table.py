"""A policy as a table of states and actions, such as a result's own CSV file."""

import json
from collections.abc import Hashable
from typing import Any

from dualmdp.core.errors import InputError, show
from dualmdp.io import cells
from dualmdp.io.table import Table


class WrittenPolicy(dict[Hashable, Any]):
    """Text does not keep a label's type, so states and actions are matched by how they print."""

    def __missing__(self, state: Hashable) -> Any:
        if isinstance(state, str):
            raise KeyError(state)
        return self[str(state)]


def read(table: Table) -> WrittenPolicy:
    roles, names = table.layout.roles, table.layout.names
    mixes = [column for column in table.layout.others if names[column] == "probabilities"]
    columns = [*roles["state"], *roles["action"], *mixes]
    fetched = list(
        zip(
            columns,
            table.fetch(f"select {', '.join(f'c{c}' for c in columns)} from t"),
            strict=True,
        )
    )
    parts, acts = len(roles["state"]), len(roles["action"])
    states, (state,) = cells.labelled(table, fetched[:parts])
    actions, (action,) = cells.labelled(table, fetched[parts : parts + acts])
    policy, mixed = WrittenPolicy(), fetched[-1][1].tolist() if mixes else [None] * len(state)
    for row, (here, chosen, mix) in enumerate(
        zip(state.tolist(), action.tolist(), mixed, strict=True)
    ):
        if cells.BLANK in (here, chosen):
            continue
        if str(states[here]) in policy:
            raise InputError(
                f"{table.name}, {table.place([row])}: state {show(states[here])} is given twice"
            )
        try:
            policy[str(states[here])] = json.loads(mix) if mix else actions[chosen]
        except (TypeError, ValueError):
            raise table.fault(
                table.place([row]), mixes[0], f"{show(mix)} is not a JSON object"
            ) from None
        advice = policy[str(states[here])]
        if isinstance(advice, dict) and advice.get(str(actions[chosen])) != max(
            advice.values(), default=None, key=_size
        ):
            problem = (
                "its likeliest action is not "
                f"{show(actions[chosen])}; to take that, empty this cell"
            )
            raise table.fault(table.place([row]), mixes[0], problem)
    return policy


def _size(chance: Any) -> float:
    return chance if isinstance(chance, int | float) else 0.0

"""The arguments of `sweep`: which one is swept, and which go to the function that it is given."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dualmdp.core import checks
from dualmdp.core.errors import InputError
from dualmdp.core.objective import KEYWORDS, stages
from dualmdp.driver.options import DECLARED

_MOST_VALUES = 10_000
_OPTIONS = {*KEYWORDS, *DECLARED}

_SWEPT_OPTIONS = {"discount": checks.discount, "horizon": stages}
"""The options that may be given as a list, each with the check of one value."""

_NEVER_SWEPT = {"start", "final", "reward_range", "value_range"}
"""Options whose one value may look like a list."""

_BUILDER_FIRST = {"horizon", "average", "final", "value_range", "longest_run"}
"""Options that give way to a parameter of the same name in the user's function."""


class Variant(NamedTuple):
    """The arguments for one value: those of `solve` or `learn`, and those of the function."""

    options: dict[str, Any]
    parameters: dict[str, Any]

    def options_for(self, problem: Any) -> dict[str, Any]:
        """With the criterion that the user gave, or else a ready problem's own."""
        own = getattr(problem, "criterion", {})
        given = _criterion_in(self.options)
        if given.keys() <= {"final"}:
            # A horizon that the function took is also the sweep's, if nothing else is.
            return self.options | (own or _criterion_in(self.parameters)) | given
        if "horizon" in given:
            return self.options | {"final": given.get("final", own.get("final"))}
        return self.options


@dataclass(frozen=True)
class Swept:
    """The swept parameter, its values, and the arguments for each."""

    parameter: str
    values: tuple[Any, ...]
    variants: list[Variant]


def swept_in(arguments: dict[str, Any], problem: Any) -> Swept:
    theirs = _parameters_of(problem, arguments)
    limits = arguments.get("constraints")
    limits = limits if isinstance(limits, Mapping) else {}
    candidates = {name: x for name, x in arguments.items() if name in {*theirs, *_SWEPT_OPTIONS}}
    swept = [
        (name, is_limit, value)
        for is_limit, group in ((False, candidates), (True, limits))
        for name, value in group.items()
        if _several(value)
    ]
    if len(swept) != 1:
        found = " and ".join(name for name, _, _ in swept) or "none"
        raise InputError(
            f"give exactly one parameter as a list, such as discount=[0.9, 0.99]; found {found}"
        )
    name, is_limit, given = swept[0]
    if not 0 < len(given[: _MOST_VALUES + 1]) <= _MOST_VALUES:
        raise InputError(f"{name} must have from 1 to {_MOST_VALUES:,} values")
    values = tuple(given.tolist() if hasattr(given, "tolist") else given)
    variants = []
    for value in values:  # A slip in the last value must not wait for the runs before it.
        if is_limit:
            checks.constraints("constraints", {name: value})
        elif name not in theirs:
            _SWEPT_OPTIONS[name](value)
        options = arguments | (
            {"constraints": {**limits, name: value}} if is_limit else {name: value}
        )
        parameters = {key: options.pop(key) for key in arguments if key in theirs}
        variants.append(Variant(options, parameters))
    return Swept(name, values, variants)


def _parameters_of(problem: Any, arguments: dict[str, Any]) -> set[str]:
    """The names among the arguments that are meant for the function that builds the problem."""
    strangers = arguments.keys() - _OPTIONS
    if not callable(problem):
        if strangers:
            raise InputError(
                f"{min(strangers)} is no option of sweep, and the problem is no function to take it"
            )
        return set()
    declared = inspect.signature(problem).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in declared.values())
    # Beside a discount, a function that takes any keyword has the first claim on these too.
    claimed = (
        _BUILDER_FIRST if takes_any and "discount" in arguments else _BUILDER_FIRST & {*declared}
    )
    # A swept name such as "budget" or "seed" can only be meant for the function.
    listed = {name for name, value in arguments.items() if _several(value)}
    return strangers | (claimed & arguments.keys()) | (listed - {*_SWEPT_OPTIONS, *_NEVER_SWEPT})


def _criterion_in(arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: arguments.get(name) for name in KEYWORDS}
    return {name: x for name, x in given.items() if x is not None and x is not False}


def _several(value: Any) -> bool:
    return isinstance(value, list | range) or getattr(value, "ndim", None) == 1

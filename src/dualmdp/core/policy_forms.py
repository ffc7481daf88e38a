"""Whether a policy that the user brings takes a state, or a stage and a state."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from dualmdp.core.errors import InputError, show
from dualmdp.core.staged import StagedPolicy
from dualmdp.core.views import Policy
from dualmdp.core.written_policy import WrittenPolicy, as_written

STAGE_NAMES = "stage", "t", "period"
"""What users call the stage, as a parameter or as a column."""


def stages_to_ask(
    policy: Any, states: Sequence[Hashable], horizon: int | None
) -> Sequence[int | None]:
    """Each stage, for a policy of ``(t, state)``. For a policy of the state alone, just None."""
    covered = _stages_covered(policy, states)
    if covered is None and not _takes_stage(policy, states, horizon):
        return [None]
    if horizon is None:
        if covered is None:
            raise InputError(
                "the policy takes (t, state), but only a horizon has stages; give horizon, or a "
                "policy of the state alone"
            )
        raise InputError(
            f"the policy is for a horizon of {covered:,}, and its actions depend on the stage; "
            f"give horizon={covered}, or a policy of the state alone, such as one stage of this one"
        )
    if covered is not None and covered < horizon:
        raise InputError(
            f"the policy is for a horizon of {covered:,}, so it has no actions from stage "
            f"{covered} on; give horizon={covered}, or a policy for all {horizon:,} decisions"
        )
    return range(horizon)


def _stages_covered(policy: Any, states: Sequence[Hashable]) -> int | None:
    """The horizon of a result's or a table's policy, if it has one."""
    if isinstance(policy, WrittenPolicy) and policy.by_stage:
        has_states = any(as_written(state) in policy for state in states)
        return None if has_states else len(policy.by_stage)
    return policy.stages if isinstance(policy, StagedPolicy) else None


def _takes_stage(policy: Any, states: Sequence[Hashable], horizon: int | None) -> bool:
    if isinstance(policy, Policy | WrittenPolicy):
        return False
    if not isinstance(policy, Mapping):
        return callable(policy) and _has_stage_parameter(policy, horizon)
    if horizon is None and any(state in policy for state in states):
        return False
    return _has_stage_keys(policy, set(states))


def _has_stage_keys(policy: Mapping[Any, Any], states: set[Hashable]) -> bool:
    """States may be pairs themselves, so only a key that can be read in one way decides."""

    def is_staged(key: Any) -> bool:
        is_pair = isinstance(key, tuple) and len(key) == 2
        return is_pair and isinstance(key[0], Integral) and key[1] in states

    staged = next((key for key in policy if is_staged(key) and key not in states), None)
    if staged is None:
        return False
    plain = [key for key in policy if key in states and not is_staged(key)]
    if plain:
        raise InputError(
            f"the policy has both the state {show(plain[0])} and the (t, state) {show(staged)} as "
            "keys; use one kind throughout, or give a function of (t, state)"
        )
    return True


def _has_stage_parameter(policy: Callable[..., Any], horizon: int | None) -> bool:
    """A function that can do with one argument is given one, as ``lambda state, k=3`` expects."""
    try:
        signature = inspect.signature(policy)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return False
    if not _accepts(signature, 2):
        return False
    needs_two = not _accepts(signature, 1)
    first, second, *_ = *signature.parameters, None
    if horizon and needs_two and second in STAGE_NAMES and first not in STAGE_NAMES:
        raise InputError(f"the policy takes ({first}, {second}); the stage must come first")
    if horizon and not needs_two and (second in (*STAGE_NAMES, "state") or first in STAGE_NAMES):
        raise InputError(
            f"the policy takes ({first}, {second}) with {second} optional, so it could be a "
            "function of the state or of (t, state); give it one parameter, or two with no default"
        )
    return needs_two


def _accepts(signature: inspect.Signature, arguments: int) -> bool:
    try:
        signature.bind(*range(arguments))
    except TypeError:
        return False
    return True

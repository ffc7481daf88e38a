"""The transition table of a Gymnasium toy-text environment."""

from collections.abc import Callable
from typing import Any

from dualmdp.core.errors import InputError, show


def description(
    env: Any,
) -> tuple[Callable[[int, int], Any], range, range, dict[int, float] | None]:
    """The outcomes of a pair, the states, the actions and the start."""
    if not hasattr(env, "unwrapped"):
        raise InputError(f"{show(env)} is not a Gymnasium environment; pass gymnasium.make(name)")
    core = env.unwrapped
    name = getattr(core.spec, "id", None) or type(core).__name__
    table = getattr(core, "P", None)
    if table is None or not all(
        hasattr(space, "n") for space in (core.observation_space, core.action_space)
    ):
        raise InputError(
            f"{name} has no transition table P over numbered states; "
            "write its dynamics as a step function, and use Simulator"
        )
    if getattr(core, "fickle_passenger", False):
        raise InputError(f"with fickle_passenger, {name} has state that its table P leaves out")
    _refuse_wrappers(env)

    def outcomes(state: int, action: int) -> Any:
        try:
            return table[state][action]
        except (KeyError, IndexError):
            raise InputError(f"nothing: the table P of {name} is incomplete") from None

    states, actions = (
        range(int(getattr(space, "start", 0)), int(getattr(space, "start", 0) + space.n))
        for space in (core.observation_space, core.action_space)
    )
    chances = getattr(core, "initial_state_distrib", None)
    start = None if chances is None else {s: p for s, p in zip(states, chances, strict=True) if p}
    return outcomes, states, actions, start


def _refuse_wrappers(env: Any) -> None:
    while env is not env.unwrapped:
        harmless = (
            "TimeLimit",
            "OrderEnforcing",
            "PassiveEnvChecker",
            "Record",
            "Render",
            "HumanRender",
        )
        if not type(env).__name__.startswith(harmless):
            raise InputError(
                f"the wrapper {type(env).__name__} may change what the table P describes; "
                "if it does not, pass env.unwrapped"
            )
        env = env.env

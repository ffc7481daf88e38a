"""The value and the regret of a policy that the user brings."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from dualmdp.api.log import Log
from dualmdp.api.model import Model
from dualmdp.api.result import Result
from dualmdp.api.simulator import Simulator
from dualmdp.approximation.policy import for_problem, lost_actions
from dualmdp.core.errors import InputError, show
from dualmdp.driver.exact import Exact
from dualmdp.driver.logs import study
from dualmdp.driver.session import Session
from dualmdp.io.archive import FilePath


def evaluate(
    policy: Any,
    problem: Model | Simulator | Log,
    *,
    discount: float | None = None,
    horizon: int | None = None,
    final: Any = None,
    average: bool = False,
    budget: int | None = None,
    tolerance: float | None = None,
    rtol: float | None = None,
    time_limit: float | None = None,
    confidence: float = 0.95,
    guarantee: str | None = "asymptotic",
    noise: str | None = None,
    reward_range: tuple[float, float] | None = None,
    value_range: tuple[float, float] | None = None,
    longest_run: int | None = None,
    start: Any = None,
    side_cost_ranges: dict[str, tuple[float, float]] | None = None,
    seed: int | None = None,
    workers: int = 1,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    same_step: bool = False,
    progress: bool | None = None,
) -> Result:
    """What a policy is worth, and how much better the optimal one can be.

    Parameters
    ----------
    policy : Policy, mapping or callable
        Gives an action for each state, or a mapping from actions to probabilities.
    problem : Model, Simulator or Log
        On a model the answer is exact, and `tolerance` is its accuracy, as in `solve`. On a
        simulator the other parameters are those of `learn`: with a tolerance, sampling stops
        once the policy's regret is certified to be within it, which a poor policy never is.
        An option that does not apply to the problem, such as `budget` on a model, is refused.

    Examples
    --------
    >>> from dualmdp import problems
    >>> result = evaluate(lambda age: "cut", problems.forest().model, discount=0.9)
    >>> round(result.start_value, 3), round(result.certificate.regret, 3)
    (1.0, 28.737)
    """
    if not isinstance(problem, Model | Simulator | Log):
        raise InputError(
            f"evaluate takes a policy and a Model, a Simulator or a Log, not {show(problem)}"
        )
    if policy is None:
        raise InputError("policy is None; give a mapping or a function from a state to an action")
    policy = for_problem(policy, partial(_actions_in, problem))
    if isinstance(problem, Model):
        return Result.of(Exact.of(problem, locals()).evaluate(policy))
    if isinstance(problem, Log):
        return Result.of(study(problem, locals(), policy))
    return Result.of(Session(problem, locals(), policy).sample(Result.of))


def _actions_in(problem: Model | Simulator | Log, state: Hashable) -> Sequence[Hashable]:
    if isinstance(problem, Simulator):
        return problem.state_rules.actions_of(state)
    if isinstance(problem, Log):
        return lost_actions(state)  # A log shows only the actions that were taken.
    space = problem.known.space
    return list(map(space.action_of, space.pairs_of(space.state_index[state])))

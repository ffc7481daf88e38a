"""Exact solution of a known model."""

from functools import partial
from typing import Any

from dualmdp.api.model import Model
from dualmdp.api.result import Result
from dualmdp.core import checks
from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.errors import InputError, show
from dualmdp.core.goal import Goal
from dualmdp.core.solution import Certificate, Outcome, Solution, Status
from dualmdp.planning.chain import occupancy
from dualmdp.planning.optimum import RELATIVE_TOLERANCE, Optimum, optimise


def solve(
    model: Model, *, discount: float, tolerance: float | None = None, start: Any = None
) -> Result:
    """The optimal policy of a known model, with its value, its occupancy and a checked bound.

    Parameters
    ----------
    model : Model
    discount : float
        At least 0 and below 1.
    tolerance : float, optional
        Bounds the error of the value and the regret, in every state. The default is 1e-7 of the
        largest absolute value, and 0 asks for all that floating point can give. If rounding
        keeps the bound above the tolerance, the status is "budget_exhausted".
    start : state or mapping, optional
        Where the occupancy and `start_value` are measured from. The default is the model's.

    Examples
    --------
    >>> from dualmdp import problems
    >>> result = solve(problems.forest().model, discount=0.9)
    >>> result.value.array.round(3).tolist()
    [26.244, 29.484, 33.484]
    """
    goal = require_model(model, "solve")._goal(discount, start)
    tolerance = checks.tolerance(tolerance)
    best = optimise(model._tables.mdp, goal.discount, tolerance)
    return exact_result(model, goal, best.policy, best, best.error, tolerance)


def require_model(model: Any, verb: str) -> Model:
    if not isinstance(model, Model):
        raise InputError(
            f"{verb} takes a Model, not {show(model)}; make one with Model.from_arrays, "
            "take a ready problem's .model, or call learn on a Simulator"
        )
    return model


def exact_result(
    model: Model, goal: Goal, policy: Sparse, worth: Optimum, regret: float, tolerance: float | None
) -> Result:
    """The result for a policy whose value, and the error in that, are in `worth`."""
    space, mdp = model._tables.space, model._tables.mdp
    start: Floats = space.distribution(goal.start)
    value, error = float((start * worth.value).sum()), worth.error
    solution = Solution(
        worth.value,
        policy,
        partial(occupancy, mdp, policy, goal.discount, start),
        partial(mdp.losses, worth.value, goal.discount),
    )
    certificate = Certificate(regret, (value - error, value + error), 1.0, "exact")
    asked = RELATIVE_TOLERANCE * abs(worth.value).max() if tolerance is None else tolerance
    if error <= asked or tolerance == 0:
        return Result.of(Outcome(solution, certificate, Status.SOLVED), space, goal)
    note = f"At this discount, rounding keeps the bound at {error:.3g}, above {asked:.3g}."
    return Result.of(
        Outcome(solution, certificate, Status.BUDGET_EXHAUSTED), space, goal, notes=[note]
    )

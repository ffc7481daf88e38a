"""The two quantities in Wang and Chen's theorems. Both need the true model."""

import numpy as np

from dualmdp.api.model import Model
from dualmdp.api.result import Result
from dualmdp.api.solve import require_model
from dualmdp.core.arrays import Floats
from dualmdp.core.errors import InputError
from dualmdp.core.labels import describe_pair
from dualmdp.driver.exact import Exact
from dualmdp.planning.values import Optimum


def duality_gap(result: Result, model: Model) -> float:
    """The paper's gap ``Σ λ(g + αPx* − x*)``, with λ the result's occupancy times the states.

    It is zero exactly when the occupancy lies on optimal actions alone.

    Examples
    --------
    >>> from dualmdp import problems, solve
    >>> model = problems.forest().model
    >>> duality_gap(solve(model, discount=0.9), model) < 1e-9
    True
    """
    losses, _ = _losses(require_model(model, "duality_gap"), result.discount)
    space, gap = model.known.space, 0.0
    for (state, action), visits in zip(result.occupancy, result.occupancy.array, strict=True):
        index = space.state_index.get(state)
        pair = None if index is None else space.find_pair(index, action)
        if pair is None:
            raise InputError(f"the model has no {describe_pair(state, action)}, and the result has")
        gap += visits * losses[pair]
    return float(gap * len(space.states))


def action_gap(model: Model, *, discount: float) -> float:
    """The paper's d-bar: the least that is lost by taking a wrong action once.

    Actions that tie with the best are not wrong. If none is wrong, the result is infinite.

    Examples
    --------
    >>> from dualmdp import problems
    >>> round(action_gap(problems.taxi(5).model, discount=0.9), 3)
    0.169
    """
    losses, best = _losses(require_model(model, "action_gap"), discount)
    mdp = model.known.mdp
    errors = best.errors[mdp.pair_state] + mdp.transitions @ best.errors
    return float(losses.min(where=losses > errors, initial=np.inf))


def _losses(model: Model, discount: float) -> tuple[Floats, Optimum]:
    exact = Exact(model, {"discount": discount})
    best = exact.criterion.optimise(exact.mdp, tolerance=0.0)
    return np.maximum(exact.criterion.losses(exact.mdp, best), 0.0), best

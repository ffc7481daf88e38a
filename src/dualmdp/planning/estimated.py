"""The solution of an estimated model, for the methods that keep one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, Sparse
from dualmdp.core.mdp import MDP
from dualmdp.core.solution import Solution
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.values import Values


def solution_of(
    criterion: Criterion, mdp: MDP, policy: Sparse, values: Values, start: Floats, sizes: Ints
) -> Solution:
    """A state in which the policy would take a pair never tried gets no action and no value."""
    known, bias = values.value, values.bias
    untried = np.tile(sizes == 0, mdp.stages or 1)
    occupancy = partial(criterion.occupancy, mdp, policy, start)
    if untried.any():
        unknown = policy @ untried.astype(float) > 0
        policy = policy.multiply(~unknown[:, None]).tocsr()
        policy.eliminate_zeros()
        known = np.where(unknown, np.nan, known)
        bias = None if bias is None else np.where(unknown, np.nan, bias)
        occupancy = partial(_without, untried, occupancy)
    losses = partial(_losses, criterion, mdp, values, untried)
    return Solution(known, policy, occupancy, losses, sizes, bias=bias)


def _without(untried: Bools, occupancy: Callable[[], Floats]) -> Floats:
    return np.where(untried, 0.0, occupancy())


def _losses(criterion: Criterion, mdp: MDP, values: Values, untried: Bools) -> Floats:
    return np.where(untried, np.nan, criterion.losses(mdp, values))

"""The solution of an estimated model, for the methods that keep one."""

from functools import partial

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse
from dualmdp.core.mdp import MDP
from dualmdp.core.solution import Solution
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.values import Values


def solution_of(
    criterion: Criterion, mdp: MDP, policy: Sparse, values: Values, start: Floats, sizes: Ints
) -> Solution:
    """A state in which the policy would take a pair never tried gets no action and no value."""
    occupancy = partial(criterion.occupancy, mdp, policy, start)
    losses = partial(criterion.losses, mdp, values)
    solution = Solution(values.value, policy, occupancy, losses, sizes, bias=values.bias)
    if sizes.all():
        return solution
    untried = np.tile(sizes == 0, mdp.stages or 1)
    return solution.without(policy @ untried.astype(float) > 0, untried)

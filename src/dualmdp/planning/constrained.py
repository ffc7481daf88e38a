"""The best policy whose expected side costs stay within limits, under any criterion.

The occupancy program is solved by column generation. A column is a deterministic policy, a small
linear program mixes the columns found so far, and its multipliers price the side costs in an
ordinary solve that gives the next column, and a bound. The mix is then made one stationary policy.
"""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.mdp import MDP, randomised
from dualmdp.planning.average.criterion import Average
from dualmdp.planning.columns.average import AverageColumns
from dualmdp.planning.columns.base import Columns
from dualmdp.planning.columns.master import ACCURACY
from dualmdp.planning.columns.staged import StagedColumns
from dualmdp.planning.columns.thinning import thinned
from dualmdp.planning.columns.total import TotalColumns
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.horizon.criterion import Horizon
from dualmdp.planning.optimum import RELATIVE_TOLERANCE
from dualmdp.planning.total.criterion import Total
from dualmdp.planning.values import Optimum

_FOR_THE_POLICY = 0.7
"""The share of the tolerance that a policy may lose to its mix. The rest is left for rounding."""


@dataclass(frozen=True)
class ConstrainedPlan:
    """A solved constrained model. Under a horizon, `policy` and `priced` are numbered by stage.

    Attributes
    ----------
    policy : (states, pairs) sparse array
        If the limits cannot be met, the policy that comes nearest.
    use, prices : (constraints,) arrays
    priced : Optimum
        The optimum of the rewards less the priced side costs.
    ceiling : float
        No policy within the limits has a higher value from the start, stationary or not.
    allowed : float
        The regret that the tolerances allow.
    rare : bool
        The policy comes near the ceiling only by taking some actions very seldom.
    short : bool
        Some plan within the limits is better than any stationary policy that was found. If none
        was found within the limits, `feasible` is false.
    undecided : int or None
        If that is the cause, a state near which the plan draws lots on whether to stay for ever.
    """

    policy: Sparse
    feasible: bool
    use: Floats
    prices: Floats
    priced: Optimum
    ceiling: float
    allowed: float
    rare: bool = False
    short: bool = False
    undecided: int | None = None


class ConstrainedPlanner:
    """Keeps its columns, so that further limits on the same model reuse them.

    `costs` has shape (constraints, pairs). Under a horizon the model may be plain or unrolled.
    """

    def __init__(self, mdp: MDP, costs: Floats, criterion: Criterion, start: Floats) -> None:
        self._columns = _columns_for(mdp, costs, criterion, start)

    @property
    def least(self) -> Floats:
        """After a solve, the least of each side cost that can be reached, taken alone."""
        return self._columns.least

    def solve(
        self, limits: Floats, tolerance: float | None = None, rtol: float | None = None
    ) -> ConstrainedPlan:
        """Unless it is `rare`, the policy randomises in no more states than there are limits.

        Only a `rare` one gives up any of the tolerances. `rtol` is a share of the size of the
        rewards and the priced side costs.
        """
        columns = self._columns
        mix = columns.generate(limits)
        allowed = max(tolerance or 0.0, (rtol or 0.0) * mix.size) or RELATIVE_TOLERANCE * mix.size
        found = columns.best_policy(mix, _FOR_THE_POLICY * allowed)
        weight, feasible = found.weight, found.value > -np.inf
        if feasible and not found.rare:
            weight = thinned(columns, weight, limits, found.value - 10 * ACCURACY * mix.scale[0])
        return ConstrainedPlan(
            randomised(weight, columns.first_pair),
            feasible,
            columns.totals_of(weight)[1:],
            mix.prices,
            mix.priced.plus(columns.terminal_values),
            columns.ceiling(mix),
            allowed,
            rare=found.rare,
            short=mix.feasible and found.value < mix.totals[0] - _FOR_THE_POLICY * allowed,
            undecided=found.undecided,
        )

    def evaluate(self, plan: ConstrainedPlan) -> Optimum:
        """The value of the plan's policy in every state, with a bound on its error."""
        return self._columns.evaluate(plan.policy)


def _columns_for(mdp: MDP, costs: Floats, criterion: Criterion, start: Floats) -> Columns:
    if isinstance(criterion, Horizon) and not mdp.stages:
        return StagedColumns(mdp, costs, criterion, start)
    if isinstance(criterion, Total):
        return TotalColumns(mdp, costs, criterion, start)
    if isinstance(criterion, Average):
        return AverageColumns(mdp, costs, criterion, start)
    return Columns(mdp, costs, criterion, start)

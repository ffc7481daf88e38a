"""The four criteria, and which of them a goal asks for."""

from dataclasses import dataclass

from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.goal import Goal
from dualmdp.core.mdp import MDP
from dualmdp.planning import chain, optimum
from dualmdp.planning.average.criterion import Average
from dualmdp.planning.chain import Chain
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.horizon.criterion import Horizon
from dualmdp.planning.total.criterion import Total
from dualmdp.planning.values import Optimum, Values


@dataclass(frozen=True)
class Discounted(Criterion):
    """The expected sum of rewards, with that of step t multiplied by α^t."""

    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        return optimum.optimise(mdp, self.discount, tolerance, guess)

    def chain(self, mdp: MDP, policy: Sparse) -> Chain:
        return Chain.of(mdp, policy, self.discount)

    def policy_values(self, mdp: MDP, policy: Sparse) -> Values:
        return Values(chain.policy_value(mdp, policy, self.discount))

    def guess_from(self, other: Criterion, values: Values) -> Floats | None:
        """The value of one step changes little with the discount."""
        if not isinstance(other, Discounted):
            return None
        return values.value * (1 - other.discount) / (1 - self.discount)


def criterion_of(goal: Goal) -> Criterion:
    """A discount that goes by durations is in the model's transitions, which leaves a total."""
    objective = goal.objective
    discount = 1.0 if goal.discounts_by_duration else objective.discount
    if objective.average:
        return Average()
    if objective.horizon:
        return Horizon(discount, objective.horizon)
    return Total(timed=goal.discounts_by_duration) if discount == 1 else Discounted(discount)

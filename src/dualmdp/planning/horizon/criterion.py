"""The criterion of a fixed number of decisions."""

from dataclasses import dataclass

from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.chain import Chain
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.horizon.induction import Induction
from dualmdp.planning.horizon.unrolling import unrolled
from dualmdp.planning.optimum import optimise_acyclic
from dualmdp.planning.values import Optimum, Values


@dataclass(frozen=True)
class Horizon(Criterion):
    """The expected sum of the rewards of so many `stages`, and of the final state's worth.

    A model may be plain, or `unrolled`, in which case its stages may differ. Policies and results
    are numbered by stage either way, as `MDP.stages` says, and a start is not.
    """

    stages: int = 1

    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        if not mdp.stages:
            return self._induction(mdp).optimise(tolerance)
        optimum = optimise_acyclic(mdp, self.discount, tolerance)
        assert optimum, "a pair of an unrolled model leads only to the next stage"
        return optimum

    def chain(self, mdp: MDP, policy: Sparse) -> Chain:
        return Chain.of(mdp if mdp.stages else unrolled(mdp, self.stages), policy, self.discount)

    def evaluate(self, mdp: MDP, policy: Sparse, tolerance: float | None) -> Optimum:
        if mdp.stages:
            return super().evaluate(mdp, policy, tolerance)
        return self._induction(mdp).evaluate(policy, tolerance)

    def policy_values(self, mdp: MDP, policy: Sparse) -> Values:
        if mdp.stages:
            return super().policy_values(mdp, policy)
        return Values(self.evaluate(mdp, policy, None).value)

    def occupancy(self, mdp: MDP, policy: Sparse, start: Floats) -> Floats:
        if mdp.stages:
            return super().occupancy(mdp, policy, start)
        return self._induction(mdp).occupancy(policy, start)

    def advantage(self, mdp: MDP, values: Values) -> Floats:
        if mdp.stages:
            return super().advantage(mdp, values)
        return self._induction(mdp).advantage(values.value)

    def _induction(self, mdp: MDP) -> Induction:
        return Induction(mdp, self.discount, self.stages)

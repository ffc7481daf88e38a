"""The horizon criterion."""

from dataclasses import dataclass

from dualmdp.core.arrays import Floats, Sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.values import Optimum, System


@dataclass(frozen=True)
class Horizon(Criterion):
    stages: int = 1

    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        raise NotImplementedError

    def chain(self, mdp: MDP, policy: Sparse) -> System:
        raise NotImplementedError

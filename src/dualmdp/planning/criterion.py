"""What is optimised: how rewards at different times add up to a value."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from dualmdp.core.arrays import Floats, Sparse, offsets
from dualmdp.core.mdp import MDP
from dualmdp.planning.values import Optimum, System, Values

Amount = TypeVar("Amount", float, Floats)

_LONG_RUN = 1e5
"""Steps by which a residual is taken to be magnified, where no discount limits them."""


@dataclass(frozen=True)
class Criterion(ABC):
    """Outside `planning`, only the paper's method reads the discount. All else asks this class."""

    discount: float = 1.0

    @abstractmethod
    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        """The best policy of a model, with its value and a bound on the error in that.

        `guess` is near `Values.relative`, and only saves time.
        """

    @abstractmethod
    def chain(self, mdp: MDP, policy: Sparse) -> System:
        """The policy's linear system: solved it gives values, and transposed it gives visits."""

    def evaluate(self, mdp: MDP, policy: Sparse, tolerance: float | None) -> Optimum:
        """A policy's value with a bound, as the optimum of a model with no other choice."""
        acts = np.diff(policy.indptr) > 0
        rows = policy[acts]
        only = replace(
            mdp,
            first_pair=offsets(acts),
            transitions=rows @ mdp.transitions,
            reward=rows @ mdp.reward,
            duration=None if mdp.duration is None else rows @ mdp.duration,
        )
        return self.optimise(only, tolerance)

    def policy_values(self, mdp: MDP, policy: Sparse) -> Values:
        return self.chain(mdp, policy).values(mdp.reward_of(policy))

    def occupancy(self, mdp: MDP, policy: Sparse, start: Floats) -> Floats:
        """Each pair's weight in the value from `start`: its expected discounted visits, or rate."""
        start = np.pad(start, (0, mdp.states - len(start)))
        return np.asarray(self.chain(mdp, policy).visits(start) @ policy)

    def advantage(self, mdp: MDP, values: Values) -> Floats:
        """What each pair gains over its state's value: ``r + αPV − V``."""
        value = values.relative
        return mdp.reward + self.present(mdp.transitions @ value) - value[mdp.pair_state]

    def losses(self, mdp: MDP, values: Values) -> Floats:
        """What is lost by taking each pair once, and following the policy after that."""
        return 0.0 - self.advantage(mdp, values)

    def guess_from(self, other: "Criterion", values: Values) -> Floats | None:
        """A `guess`, from the values of a similar model under another criterion."""
        return values.relative if other == self else None

    def present(self, next_value: Amount) -> Amount:
        """What a value one step ahead counts for now."""
        return next_value if self.discount == 1 else self.discount * next_value

    def next_value(self, present: Floats) -> Floats:
        """The inverse of `present`. At a discount of 0 no next value is large enough."""
        return present / max(self.discount, 1e-200)

    def residual_for(self, accuracy: float) -> float:
        """The relative residual at which a linear solve has about this relative error."""
        return accuracy * (1 - self.discount or 1 / _LONG_RUN)

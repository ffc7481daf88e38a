"""A certificate under limits on side costs, made from any certificate without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualmdp.certificates.bound import Bound, Certify, within_range
from dualmdp.certificates.shares import normalised, value_shares
from dualmdp.core.arrays import Floats
from dualmdp.core.goal import CostLimit, signed_range
from dualmdp.evidence.estimate import PolicyEstimate, Selection
from dualmdp.evidence.estimating import weighted_sum
from dualmdp.planning.values import Values

_REGRET_WEIGHT = 0.5
"""Until the limits are shown to hold, regret gets half the calls that each side cost does."""


@dataclass(frozen=True)
class LimitedUse:
    """A policy's use of the side costs that have limits. Each is a negative reward of its own.

    Attributes
    ----------
    intervals : (constraints, 2) array
        The least and the most that each use can be.
    prices : (constraints,) array
        What a unit of each is charged in `priced`. Any that are 0 or more give a valid bound.
    unproven : LimitedUse or None
        That of the policy which uses the limits in full, if this one leaves a safety margin.
    """

    reward: PolicyEstimate
    sides: Sequence[PolicyEstimate]
    intervals: Floats
    prices: Floats
    certify: Certify
    unproven: "LimitedUse | None" = None

    @property
    def limits(self) -> Sequence[CostLimit]:
        return self.reward.model.goal.limits

    @property
    def surely_within(self) -> bool:
        return bool((self.intervals[:, 1] <= [each.limit for each in self.limits]).all())

    @property
    def margin_cost(self) -> float:
        if not (self.unproven and self.surely_within and self.unproven.reward.finite):
            return 0.0
        return self.unproven.reward.start_value - self.reward.start_value

    @cached_property
    def priced(self) -> PolicyEstimate:
        """The policy on the reward less the priced side costs."""
        weights, parts = [1.0, *self.prices.tolist()], [self.reward, *self.sides]
        model = weighted_sum(weights, [part.model for part in parts])
        if self.reward.values.bias is not None or not all(part.finite for part in parts):
            return model.of_policy(self.reward.policy, Selection.DIRECT)
        value = np.sum([w * part.value for w, part in zip(weights, parts, strict=True)], axis=0)
        return PolicyEstimate(model, self.reward.policy, Values(value), Selection.DIRECT)

    def bound(self) -> Bound:
        """For prices λ ≥ 0, no policy within the limits beats this one by more than its regret on
        ``reward − λ·costs``, plus ``λ·(limits − use)``."""
        priced = self.certify(self.priced)
        unused = [each.limit for each in self.limits] - self.intervals[:, 0]
        unused = np.where(self.prices > 0, np.maximum(unused, 0.0), 0.0)
        terms = np.append(priced.regret, self.prices * unused)

        def shares() -> Floats:
            weights = np.append(_REGRET_WEIGHT, np.ones(len(self.sides)))
            if self.surely_within and 0 < terms.sum() < np.inf:
                weights = np.append(terms[0], terms[1:] + max(self.margin_cost, 0.0))
            each = [priced.shares(), *(value_shares(side.fair) for side in self.sides)]
            for number, side in enumerate(self.unproven.sides if self.unproven else (), 1):
                each[number] += value_shares(side.fair)
            return np.asarray(weights @ np.array(list(map(normalised, each))))

        def interval() -> tuple[float, float]:
            return self.certify(self.reward).interval()

        regret = float(terms.sum()) if self.surely_within else np.inf
        return within_range(Bound(self.reward.fair, regret, priced.open_pairs, interval, shares))


def use_of(
    reward: PolicyEstimate, sides: Sequence[PolicyEstimate], prices: Floats, certify: Certify
) -> LimitedUse:
    intervals = [signed_range(certify(side).interval(), minimize=True) for side in sides]
    return LimitedUse(reward, sides, np.array(intervals), prices, certify)

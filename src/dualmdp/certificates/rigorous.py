"""The finite-sample certificate, valid under any sampling and stopping rule.

It needs independent draws within each pair. docs/guarantees.md derives it.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.certificates.balls import Balls
from dualmdp.certificates.bound import Bound, urgency
from dualmdp.certificates.bracket import Bracket
from dualmdp.certificates.optimism import optimism
from dualmdp.core.arrays import Floats, by_group
from dualmdp.evidence.estimate import PolicyEstimate
from dualmdp.planning.components import closed_classes
from dualmdp.planning.values import Values

_MOST_DENSE = 5_000_000
"""The largest pairs × states for which errors are carried through the dense matrix H: 40 MB."""

_NEARLY_AS_GOOD = 2
"""Calls aim at the summed bound while it is within this factor of the bracket."""


@dataclass(frozen=True)
class Rigorous:
    """The smaller of two bounds: a bracket around the values, and a sum of upper advantages.

    Attributes
    ----------
    risk : float
        One minus the confidence.
    exact : bool
        Shares are for proving every action optimal, and not for lowering the bound.
    """

    risk: float
    exact: bool

    def __call__(self, estimate: PolicyEstimate, look: int) -> Bound:
        model = estimate.model
        mdp, criterion, ranges, start = model.mdp, model.criterion, model.ranges, model.start
        discovering, span = model.goal.discovering, ranges.relative_span
        around = Bracket(estimate, self.risk)
        balls, low, high, most = around.balls, around.low, around.high, around.most
        # Advantages need bounds on the relative values, and the average has none on its bias.
        if model.goal.objective.average or not (most.bounded and around.least.bounded):
            return around.bound()
        lower_value, bracket = -around.least.value, around.width

        upper = high + criterion.present(most.future) - lower_value[mdp.pair_state]
        carried = None
        if not discovering and mdp.pairs * mdp.states <= _MOST_DENSE and _ends(estimate, balls):
            carried = _carry(estimate, balls, low, high, lower_value, most.value)
            upper = np.minimum(upper, carried.upper)
        upper[estimate.weight == 1] = 0.0
        summed = optimism(balls, upper, criterion, span if discovering else -np.inf)
        total = summed.from_start(start)

        def shares() -> Floats:
            margin = np.maximum(upper - estimate.advantage, 1e-300)
            if carried and (self.exact or total < _NEARLY_AS_GOOD * bracket):
                visits = None if self.exact else summed.visits(criterion, start)
                return carried.shares(estimate, urgency(mdp, upper, margin / 2, visits) / margin)
            if not self.exact:
                return around.shares(start)
            rivals = 1.0 * (upper > 0)
            return around.shares(by_group(np.add, rivals, mdp.first_pair), rivals)

        may_gain = upper + criterion.present(summed.future) > 0 if summed.bounded else True
        regret = float(np.clip(min(bracket, total), 0.0, span))
        return Bound(estimate, regret, may_gain & (estimate.weight < 1), around.interval, shares)


def _ends(estimate: PolicyEstimate, balls: Balls) -> bool:
    """Whether ``I − αP_π`` has an inverse at the centre, which leaves out a move seen only once."""
    if estimate.model.criterion.discount < 1 or estimate.mdp.stages:
        return True
    return not closed_classes(estimate.policy @ balls.centre.transitions).number


@dataclass(frozen=True)
class _Carried:
    """Upper advantages ``Ã + w⁺ + H⁺w⁺_π + H⁻w⁻_π``, and their parts.

    Ã is the advantage at the centre, and w⁺ and w⁻ bound the `rise` and `fall` of each pair's mean
    return. ``H = (αP − E)(I − αP_π)⁻¹``, where E picks a pair's state, carries them into the
    advantages. Its positive part `helps`, and its negative part `hurts`.
    """

    upper: Floats
    rise: Floats
    fall: Floats
    helps: Floats
    hurts: Floats

    def shares(self, estimate: PolicyEstimate, weight: Floats) -> Floats:
        helping, hurting = (weight @ part @ estimate.policy for part in (self.helps, self.hurts))
        return np.asarray((weight + helping) * self.rise + hurting * self.fall)


def _carry(
    estimate: PolicyEstimate, balls: Balls, low: Floats, high: Floats, least: Floats, most: Floats
) -> _Carried:
    """Bound the advantages of a policy whose true value lies between `least` and `most`."""
    criterion, policy, states = estimate.model.criterion, estimate.policy, estimate.mdp.states
    centre = replace(balls.centre, reward=(low + high) / 2)
    matrix = centre.transitions
    chain = criterion.chain(centre, policy)
    value = chain.solve(centre.reward_of(policy))

    # The true value is `value` plus an error e. This bounds |(P − centre)·e|.
    under, over = least - value, most - value
    end = np.where(balls.ending > 0, 0.0, np.inf)
    seen = np.maximum(by_group(np.maximum, over[matrix.indices], matrix.indptr, -np.inf), -end)
    seen -= np.minimum(by_group(np.minimum, under[matrix.indices], matrix.indptr, np.inf), end)
    everywhere = max(over.max(), 0.0) - min(under.min(), 0.0)
    moved = np.minimum(np.sqrt(balls.radius / 2), 1.0)
    second_order = moved * seen + (balls.unexplored - np.expm1(-balls.radius)) * everywhere

    expected = matrix @ value
    up = balls.best_future(value, -np.inf).bound - expected + second_order
    down = balls.best_future(-value, -np.inf).bound + expected + second_order
    rise, fall = ((high - low) / 2 + criterion.present(move) for move in (up, down))
    resolvent = chain.solve(np.eye(states))
    influence = criterion.present(matrix @ resolvent) - resolvent[centre.pair_state]
    helps, hurts = np.maximum(influence, 0.0), np.maximum(-influence, 0.0)
    upper = criterion.advantage(centre, Values(value)) + rise
    upper += helps @ (policy @ rise) + hurts @ (policy @ fall)
    return _Carried(upper, rise, fall, helps, hurts)

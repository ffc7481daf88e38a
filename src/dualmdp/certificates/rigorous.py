"""The finite-sample certificate, valid under any sampling and stopping rule.

It needs independent draws within each pair. docs/guarantees.md derives it.
"""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.certificates.bound import Bound, urgency
from dualmdp.certificates.confidence import reward_intervals, successor_balls
from dualmdp.certificates.optimism import Balls, optimism
from dualmdp.core.arrays import Floats, by_group
from dualmdp.evidence.estimate import PolicyEstimate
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
        model, policy = estimate.model, estimate.policy
        mdp, criterion, ranges, start = model.mdp, model.criterion, model.ranges, model.start
        discovering = model.goal.discovering
        # Under discovery, pair n gets 1/(n(n + 1)) of the risk: these sum to 1.
        n = np.arange(1.0, mdp.pairs + 1)
        risk = self.risk / (n * (n + 1) if discovering else np.full(mdp.pairs, mdp.pairs))
        balls = successor_balls(model, risk / 2)
        low, high = reward_intervals(model, risk / 2)
        span = ranges.ceiling - ranges.floor
        # The most that an undiscovered state can add to a value, its negative, and regret.
        above = below = beyond = -np.inf
        if discovering:
            above, below, beyond = ranges.ceiling, -ranges.floor, span

        worths = mdp.terminal_values
        best = optimism(balls, high, criterion, above, terminal_values=worths)
        most = optimism(balls, high, criterion, above, policy, worths)
        least = optimism(balls, -low, criterion, below, policy, None if worths is None else -worths)
        lower_value = -least.value
        bracket = float(start @ (best.value - lower_value))

        upper = high + criterion.present(most.future) - lower_value[mdp.pair_state]
        carried = None
        if not discovering and mdp.pairs * mdp.states <= _MOST_DENSE:
            carried = _carry(estimate, balls, low, high, lower_value, most.value)
            upper = np.minimum(upper, carried.upper)
        upper[estimate.weight == 1] = 0.0
        summed = optimism(balls, upper, criterion, beyond)
        total = float(start @ summed.value)

        def shares() -> Floats:
            margin = np.maximum(upper - estimate.advantage, 1e-300)
            if carried and (self.exact or total < _NEARLY_AS_GOOD * bracket):
                visits = None if self.exact else summed.visits(criterion, start)
                return carried.shares(estimate, urgency(mdp, upper, margin / 2, visits) / margin)
            centre = balls.centre.transitions
            rise = high - mdp.reward + criterion.present(best.future - centre @ best.value)
            fall = mdp.reward - low + criterion.present(least.future - centre @ least.value)
            origin = by_group(np.add, 1.0 * (upper > 0), mdp.first_pair) if self.exact else start
            optimistic = best.visits(criterion, origin) @ best.policy
            if self.exact:
                optimistic += upper > 0
            return optimistic * rise + (least.visits(criterion, origin) @ policy) * fall

        def interval() -> tuple[float, float]:
            return float(start @ lower_value), float(start @ most.value)

        open_pairs = (upper + criterion.present(summed.future) > 0) & (estimate.weight < 1)
        regret = float(np.clip(min(bracket, total), 0.0, span))
        return Bound(estimate, regret, open_pairs, interval, shares)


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
    second_order = moved * seen - np.expm1(-balls.radius) * everywhere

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

"""Confidence sets for one pair that hold at all sample sizes at once (see docs/guarantees.md)."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln, xlogy

from dualmdp.certificates.balls import Balls
from dualmdp.core.arrays import Floats, by_group, owners, sparse
from dualmdp.core.mdp import MDP
from dualmdp.evidence.counts import PayoffSums
from dualmdp.evidence.estimate import Estimate
from dualmdp.evidence.ranges import Range
from dualmdp.planning.horizon.unrolling import unrolled

Interval = tuple[Floats, Floats]

_NOVELTY = 0.3
"""θ: the weight that the predictor gives to an outcome it has not seen."""

_STAKES = 0.9 * 2.0 ** -np.arange(20)
"""The sizes λ of the bets in a betting test. One of them is within a factor of √2 of the best."""


def balls_around(model: Estimate, radius: Floats, durations: Interval | None = None) -> Balls:
    """Balls with the estimated transitions at their centres.

    What a duration discounts away is taken as a chance of ending.
    """
    mdp, sizes, weighted = model.mdp, model.sizes, model.goal.discounts_by_duration
    ending = np.where(sizes > 0, model.staged(model.successors.endings) / np.maximum(sizes, 1), 1.0)
    if weighted:
        ending = np.maximum(1 - mdp.transitions.sum(axis=1), 0.0)
    return Balls(mdp, ending, radius, model.ranges.can_end or weighted, durations)


def successor_balls(model: Estimate, risk: Floats) -> Balls:
    """Balls that each hold the pair's true distribution of successors, but for its `risk`.

    Outcomes weighted by their durations are no counts. Their balls have Chernoff's radius, which
    holds for one value function at one sample size, and so serves only an asymptotic certificate.
    """
    successors = model.successors
    matrix, sizes, endings = successors.transitions, successors.sizes, successors.endings
    durations = None
    if model.duration:
        durations = _mean_intervals(model.duration, model.ranges.duration, risk)
    if model.goal.discounts_by_duration:
        return balls_around(model, model.staged(-np.log(risk) / np.maximum(sizes, 1e-9)))
    pair = owners(matrix.indptr)
    seen = np.rint(matrix.data * sizes[pair])
    kinds = np.diff(matrix.indptr) + (endings > 0)
    repeats = np.maximum(sizes - kinds, 1)
    centre, ending = (seen - 1) / repeats[pair], np.maximum(endings - 1, 0) / repeats

    def term(count: Floats, chance: Floats) -> Floats:
        return np.asarray(xlogy(count - 1, chance) - gammaln(count))

    total = by_group(np.add, term(seen, centre), matrix.indptr)
    total += term(np.maximum(endings, 1.0), ending)
    total += gammaln(sizes + _NOVELTY) - gammaln(_NOVELTY) - kinds * np.log(_NOVELTY)
    radius = np.where(sizes > kinds, (total - np.log(risk)) / repeats, np.inf)
    transitions = sparse(matrix.indptr.copy(), matrix.indices.copy(), centre, matrix.shape[1])
    transitions.eliminate_zeros()
    centred = MDP(successors.space.first_pair, transitions, np.zeros(len(sizes)), ends=True)
    if model.mdp.stages:
        centred = unrolled(centred, model.mdp.stages)
    centred = replace(model.mdp, transitions=centred.transitions, ends=True)
    ending, radius = model.staged(np.where(sizes > kinds, ending, 1.0)), model.staged(radius)
    return Balls(centred, ending, radius, model.ranges.can_end, durations)


def reward_intervals(model: Estimate, risk: Floats) -> Interval:
    """Intervals that each hold the pair's true mean reward, but for its `risk`."""
    if model.parts:
        # The weights depend on the data, so the sum has no confidence sequence of its own.
        ends = [weight * np.array(reward_intervals(part, risk)) for weight, part in model.parts]
        return tuple(np.sum(ends, axis=0))
    low, high = _mean_intervals(model.payoff, (model.ranges.low, model.ranges.high), risk)
    return model.staged(low), model.staged(high)


def _mean_intervals(payoff: PayoffSums, ends: Range, risk: Floats) -> Interval:
    """Intervals for the mean of a payoff that lies between two `ends`.

    In units of the range, a mean at distance g from the sample mean is ruled out when, for some
    stake λ, ``λg − ψ(λ)(variance + g²) ≥ log(2·stakes/risk)/n``, with ``ψ(λ) = −log(1 − λ) − λ``.
    """
    (low, high), sizes = ends, payoff.sizes
    width = (high - low) or 1.0
    variance = payoff.variance / width**2
    evidence = np.log(2 * len(_STAKES) / risk) / np.maximum(sizes, 1e-9)
    gap = np.ones(len(sizes))
    for stake in _STAKES:
        penalty = -np.log1p(-stake) - stake
        constant = penalty * variance + evidence
        discriminant = stake**2 - 4 * penalty * constant
        root = 2 * constant / (stake + np.sqrt(np.maximum(discriminant, 0.0)))
        # The test's statistic grows with the distance, so all beyond the first root is ruled out.
        gap = np.where(discriminant > 0, np.minimum(gap, root), gap)
    mean = np.clip(np.where(sizes > 0, payoff.mean, low), low, high)
    return np.maximum(mean - gap * width, low), np.minimum(mean + gap * width, high)

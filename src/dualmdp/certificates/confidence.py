"""Confidence sets for one pair that hold at all sample sizes at once (see docs/guarantees.md)."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln, xlogy

from dualmdp.certificates.balls import Balls
from dualmdp.core.arrays import Floats, by_group, owners, sparse
from dualmdp.core.mdp import MDP
from dualmdp.evidence.counts import PayoffSums, Tracing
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
    mdp, weighted = model.mdp, model.goal.discounts_by_duration
    ending = model.staged(model.successors.ending)
    if weighted:
        ending = np.maximum(1 - mdp.transitions.sum(axis=1), 0.0)
    return _balls(model, mdp, ending, radius, durations)


def _balls(
    model: Estimate, centre: MDP, ending: Floats, radius: Floats, durations: Interval | None
) -> Balls:
    """A traced pair has no sampling error. What is unexplored of it may go anywhere."""
    unexplored: Floats = np.zeros(centre.pairs)
    if tracing := model.successors.tracing:
        radius = np.where(model.staged(tracing.pairs), 0.0, radius)
        unexplored = model.staged(tracing.unexplored)
    can_end = model.ranges.can_end or model.goal.discounts_by_duration
    return Balls(centre, ending, radius, can_end, unexplored, durations)


def successor_balls(model: Estimate, risk: Floats) -> Balls:
    """Balls that each hold the pair's true distribution of successors, but for its `risk`.

    Outcomes weighted by their durations are no counts. Their balls have Chernoff's radius, which
    holds for one value function at one sample size, and so serves only an asymptotic certificate.
    """
    successors = model.successors
    matrix, sizes, endings = successors.transitions, successors.sizes, successors.endings
    durations, tracing = None, successors.tracing
    if model.duration:
        ends = model.ranges.duration
        if ends[1] == np.inf:  # Only tiny traced boxes are unknown, so the others' range stands in.
            known = model.duration.sizes > 0
            ends = model.duration.lowest[known].min(), model.duration.highest[known].max()
        durations = _mean_intervals(model.duration, ends, risk, tracing)
    if tracing and not tracing.sampled.sizes.any():
        return balls_around(model, np.full(model.mdp.pairs, np.inf), durations)
    if model.goal.discounts_by_duration:
        return balls_around(model, model.staged(-np.log(risk) / np.maximum(sizes, 1e-9)))
    pair = owners(matrix.indptr)
    seen = np.rint(matrix.data * sizes[pair]).clip(1)
    kinds = np.diff(matrix.indptr) + (endings > 0)
    repeats = np.maximum(sizes - kinds, 1)
    centre, ending = (seen - 1) / repeats[pair], np.maximum(endings - 1, 0) / repeats

    def term(count: Floats, chance: Floats) -> Floats:
        return np.asarray(xlogy(count - 1, chance) - gammaln(count))

    total = by_group(np.add, term(seen, centre), matrix.indptr)
    total += term(np.maximum(endings, 1.0), ending)
    total += gammaln(sizes + _NOVELTY) - gammaln(_NOVELTY) - kinds * np.log(_NOVELTY)
    radius = np.where(sizes > kinds, (total - np.log(risk)) / repeats, np.inf)
    ending = np.where(sizes > kinds, ending, 1.0)
    if tracing:
        centre = np.where(tracing.pairs[pair], matrix.data, centre)
        ending = np.where(tracing.pairs, tracing.ending, ending)
    transitions = sparse(matrix.indptr.copy(), matrix.indices.copy(), centre, matrix.shape[1])
    transitions.eliminate_zeros()
    centred = MDP(successors.space.first_pair, transitions, np.zeros(len(sizes)), ends=True)
    if model.mdp.stages:
        centred = unrolled(centred, model.mdp.stages)
    centred = replace(model.mdp, transitions=centred.transitions, ends=True)
    return _balls(model, centred, model.staged(ending), model.staged(radius), durations)


def reward_intervals(model: Estimate, risk: Floats) -> Interval:
    """Intervals that each hold the pair's true mean reward, but for its `risk`."""
    if model.parts:
        # The weights depend on the data, so the sum has no confidence sequence of its own.
        each = [weight * np.array(reward_intervals(part, risk)) for weight, part in model.parts]
        return tuple(np.sum(each, axis=0))
    ends = model.ranges.low, model.ranges.high
    low, high = _mean_intervals(model.payoff, ends, risk, model.successors.tracing)
    return model.staged(low), model.staged(high)


def _mean_intervals(
    payoff: PayoffSums, ends: Range, risk: Floats, tracing: Tracing | None
) -> Interval:
    """Intervals for the mean of a payoff that lies between two `ends`."""
    if not tracing:
        return _sampled_intervals(payoff, ends, risk)
    sampled = _sampled_intervals(payoff, ends, risk) if tracing.sampled.sizes.any() else ends
    mean, unexplored = payoff.mean, tracing.unexplored
    low, high = (mean + unexplored * np.where(unexplored > 0, end - mean, 0.0) for end in ends)
    return np.where(tracing.pairs, low, sampled[0]), np.where(tracing.pairs, high, sampled[1])


def _sampled_intervals(payoff: PayoffSums, ends: Range, risk: Floats) -> Interval:
    """The same from independent samples.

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

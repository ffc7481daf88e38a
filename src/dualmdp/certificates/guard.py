"""The guard of the asymptotic certificate: what outcomes that the sample missed could change.

An outcome of probability m/n is missed by n draws with probability exp(−m). It would have moved the
mean by m times the effect of one draw, and that effect is what this module works out.
"""

import numpy as np

from dualmdp.certificates.feedback import Feedback
from dualmdp.certificates.propagation import Guard, sketches
from dualmdp.core.arrays import Floats
from dualmdp.core.mdp import MDP
from dualmdp.evidence.estimate import PolicyEstimate


def guard_of(
    estimate: PolicyEstimate, misses: float, seed: int, stratified: bool, feedback: Feedback
) -> Guard:
    """A missed outcome may pay any reward in the range, take any duration, and lead to any state.

    Under stratified draws, an event of probability p gets ⌊np⌋ or ⌈np⌉ of a replicate's n points.
    If np is near a whole number, all replicates may get the same count. They then show no error,
    though each missed part of one cell. So an outcome can be missed there although it was seen
    elsewhere, and it need not replace an average one.
    """
    model, ranges, mean = estimate.model, estimate.model.ranges, estimate.mean_return
    one_draw = np.where(model.sizes > 0, 1 / np.maximum(model.sizes, 1), 0.0)
    charges = [estimate.gain * duration if estimate.gain else 0.0 for duration in ranges.duration]

    def effects(least_values: Floats, most_values: Floats) -> tuple[Floats, Floats]:
        least = _next_stage(np.minimum, least_values, model.mdp).clip(*ranges.relative)
        most = _next_stage(np.maximum, most_values, model.mdp).clip(*ranges.relative)
        least = np.minimum(ranges.weight[0] * least, ranges.weight[1] * least)
        most = np.maximum(ranges.weight[0] * most, ranges.weight[1] * most)
        if ranges.can_end:
            least, most = np.minimum(least, 0.0), np.maximum(most, 0.0)
        better = ranges.high - min(charges) + model.criterion.present(most) - mean
        worse = mean - (ranges.low - max(charges)) - model.criterion.present(least)
        return one_draw * np.maximum(better, 0.0), one_draw * np.maximum(worse, 0.0)

    value = estimate.values.relative
    if model.goal.discovering:
        better, worse = effects(*(np.full(len(value), end) for end in ranges.relative))
    else:
        # A rare move may lead to a state that is worse, or better, than its few samples suggest.
        first = next(sketches(estimate, np.maximum(*effects(value, value)), seed))
        doubt = feedback.widened(misses * np.linalg.norm(first.carried.relative, axis=1))
        better, worse = effects(value - doubt, value + doubt)
    if not stratified:
        return Guard(better, worse)
    lowest, highest = estimate.return_extremes
    below, above = np.maximum(mean - lowest, 0.0), np.maximum(highest - mean, 0.0)
    return Guard(better, worse, one_draw * below, one_draw * above)


def _next_stage(extreme: np.ufunc, values: Floats, mdp: MDP) -> Floats:
    """For each pair, or once for all, the extreme among the states that could follow it."""
    if not mdp.stages:
        return np.asarray(extreme.reduce(values, keepdims=True))
    by_stage: Floats = extreme.reduce(values.reshape(mdp.stages + 1, -1)[1:], axis=1)
    return by_stage.repeat(mdp.pairs // mdp.stages)

"""Whether errors are small enough to be treated to first order, where runs have no length limit.

Let Δ be the error of the estimated transitions, and M and ξ as in `propagation`. The error of the
values is exactly ``e = Mξ + MΔe``. The asymptotic certificate works with the first term. The second
feeds the error back: if a state's exit was seen k times, its value is off by a share of about
1/√k, and so is any error that is carried through it. With neither a discount nor a horizon to
limit M, the feedback has to be measured. An average by duration has a second kind: it is a ratio,
so an error in the mean duration multiplies every other error.
"""

from dataclasses import dataclass

import numpy as np

from dualmdp.certificates.propagation import sketches
from dualmdp.core.arrays import Floats
from dualmdp.evidence.estimate import PolicyEstimate
from dualmdp.planning.components import closed_classes
from dualmdp.planning.values import Values

_MOST = 0.5
"""The largest share of an error that may come back. All its echoes then at most double it."""


@dataclass(frozen=True)
class Feedback:
    """The shares of an error in the values that come back, by the two ways in which they can.

    Attributes
    ----------
    unseen : float
        Through outcomes that were missed.
    sampled : float
        Through errors in the frequencies of those that were seen, and in the mean duration.
    margins : (states,) array or 0
        For the sampling error of each relative value.
    """

    unseen: float = 0.0
    sampled: float = 0.0
    margins: Floats | float = 0.0

    def widened(self, doubt: Floats) -> Floats:
        """How far each relative value may be off, if missed outcomes put it off by `doubt`."""
        direct = np.hypot(doubt, self.margins)
        return np.asarray(direct + direct.max() * self.unseen / (1 - self.unseen))


def feedback_of(
    estimate: PolicyEstimate, margins: Values, quantile: float, misses: float, seed: int
) -> Feedback | None:
    """None if too much comes back. `margins` are the sampling errors times the `quantile`."""
    model, average = estimate.model, estimate.values.bias is not None
    discount = model.criterion.discount * model.ranges.weight[1]  # That of the shortest step.
    if discount < 1 or model.mdp.stages:
        return Feedback()
    # One missed outcome changes everything for a run that stays among some states for ever.
    classes = closed_classes(estimate.policy @ model.mdp.transitions).number
    if not model.sizes.all() or classes > (1 if average else 0):
        return None
    # Visits to a state, over its sample size, are about 1 over the times its way out was seen.
    one_draw = next(sketches(estimate, 1 / model.sizes, seed)).carried.relative
    rarity = float(np.linalg.norm(one_draw, axis=1).max())
    errors = np.linalg.norm(margins.relative, axis=1)
    # Errors in rewards feed nothing back, so the errors that were measured may overstate it.
    span = np.ptp(estimate.values.relative if average else np.append(estimate.value, 0.0))
    sampled = min(quantile * np.sqrt(rarity), errors.max() / span if span else np.inf)
    sampled += _share_of_time(estimate, quantile, misses)
    found = Feedback(misses * rarity, float(sampled), errors)
    return found if found.unseen + found.sampled <= _MOST else None


def _share_of_time(estimate: PolicyEstimate, quantile: float, misses: float) -> float:
    """The share by which the policy's mean duration may be less than it seems.

    It is large when a few long steps make up most of the time that was seen.
    """
    model = estimate.model
    if model.duration is None:
        return 0.0
    occupancy = estimate.visits() @ estimate.policy  # Its product with the durations is 1.
    sampled = occupancy @ model.deviations(model.duration, np.zeros(model.mdp.states))
    unseen = occupancy * (model.duration.mean - model.ranges.duration[0]) / model.sizes
    return float(np.hypot(quantile * np.linalg.norm(sampled), misses * np.linalg.norm(unseen)))

"""The composed method, with each pair traced where that pays and sampled where it does not."""

from dataclasses import dataclass

import numpy as np

from dualmdp.allocation.exploring import Explorer
from dualmdp.allocation.traced_reach import TracedReach
from dualmdp.certificates.bound import Bound, Certifier
from dualmdp.core.traces import Explorations
from dualmdp.evidence.blend import Blend
from dualmdp.evidence.traced import Standing
from dualmdp.methods.composed import Composed

_AHEAD, _MOST_CALLS = 16, 4
"""Beside sampled pairs, a traced one is kept this many times as sure as they are, if that takes no
more than this many times their calls."""


@dataclass
class Traced:
    """Decides what is traced. All else is left to `composed`, whose evidence is `blend`.

    Attributes
    ----------
    certain : Certifier
        For a look at which no pair rests on samples.
    """

    composed: Composed
    blend: Blend
    reach: TracedReach
    certain: Certifier

    def __post_init__(self) -> None:
        self.outcomes = self.blend.traced
        self._explorer = Explorer(self.outcomes)
        self._sampled = self.composed.certifier

    @property
    def needs_samples(self) -> bool:
        return bool(self.reach.pairs().any())

    @property
    def has_unopened(self) -> bool:
        unopened = self.outcomes.pairs["unopened"] > 0
        return bool((unopened & self.outcomes.are(Standing.TRACED)).any())

    @property
    def finished(self) -> bool:
        """Whether no call is left that could tell more."""
        return not (self.has_unopened or self.reach.to_trace().any() or self.needs_samples)

    @property
    def exact(self) -> bool:
        """Whether every outcome that a run could meet is known."""
        return (
            not (self.outcomes.unexplored.any() or self.needs_samples) and self.reach.is_complete()
        )

    def first_explorations(self, limit: int, allowance: int, depth: float) -> Explorations | None:
        """Of the pairs that have had none. Beside sampled pairs, none stays at a `depth`."""
        explorer, wanted = self._explorer, self.reach.to_trace()
        if wanted.any() and (probes := explorer.probe(wanted, limit, allowance, depth)):
            return probes
        if depth and not self.needs_samples:
            return None
        return explorer.deepen(limit - self.outcomes.pairs["calls"], limit, allowance)

    def explorations_beside_samples(self, limit: int, allowance: int) -> Explorations | None:
        """Double the calls of the traced pairs that are falling behind the sampled ones."""
        calls, usual = self.outcomes.pairs["calls"], self.blend.sizes[self.reach.pairs()].mean()
        behind = self.blend.equivalent_sizes() < _AHEAD * usual
        doubled = np.where(behind & (calls < _MOST_CALLS * usual), calls, 0)
        return self._explorer.deepen(doubled, limit, allowance)

    def further_explorations(
        self, limit: int, allowance: int, bound: Bound | None, kept: float
    ) -> Explorations | None:
        """Open more of the pairs that still have boxes: evenly, or where `bound` needs it.

        It is to be brought to `kept` times its size.
        """
        explorer, calls = self._explorer, np.maximum(self.outcomes.pairs["calls"], limit)
        if bound is None:
            return explorer.deepen(calls, limit, allowance, explorer.even_depths())
        depths = explorer.depths(bound.estimate.model.pooled(bound.shares()), kept)
        return explorer.deepen(calls, limit, allowance, depths)

    def certify_as_fits(self) -> None:
        """Give `composed` the certifier for its next look. Only at the end is it always needed."""
        wanted = self._sampled or self.composed.goal.limits or self.finished
        self.composed.certifier = self.certain if self.is_certain and wanted else self._sampled

    @property
    def is_certain(self) -> bool:
        return not (self.needs_samples or self.blend.sizes.any())

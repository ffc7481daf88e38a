"""Which pairs are traced, and how many of their boxes are opened."""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.core.traces import Explorations
from dualmdp.evidence.traced import Standing, TracedOutcomes

_WASTE = 0.005
"""The share of the planned calls that may go on pairs which are then given up."""

_FAILURES, _FAILURES_PER_SUCCESS = 16, 16
"""Pairs that may be given up before all others are. Picked at random, the first 16 hold a pair that
can be traced 99 times in 100 if a quarter of all pairs can."""

DEEP = 3e-3
"""With so little unopened, a pair has shown whether tracing pays, and which states it leads to."""

_PILOT_PAIRS = 4
"""The first pairs are explored that far even if less may do."""

# These trade calls against looks. They were chosen on the problems of benchmarks/ordinary.py that
# are not held out.
SHALLOW = 0.1
_LEAST_KEPT, _AIM = 0.1, 0.5  # A round aims at this much of the bound, or of the tolerance.
_BISECTIONS = 30


@dataclass
class Explorer:
    """Plans explorations. Each method gives None if it has none to make within the `allowance`."""

    traced: TracedOutcomes

    def probe(self, wanted: Bools, limit: int, allowance: int, depth: float) -> Explorations | None:
        """The first explorations of some of the `wanted` pairs, which have none yet.

        They come in waves of growing size, so that little is lost if the step cannot be traced.
        Once too much is, the pairs that are left are given up untried. `limit` is the calls that
        sampling would be expected to give a pair, and `depth` the probability to leave unopened.
        """
        traced, calls = self.traced, self.traced.pairs["calls"]
        successes = int(traced.are(Standing.TRACED).sum())
        lost = calls[traced.are(Standing.GIVEN_UP) & (calls > 0)]
        spare = _FAILURES + _FAILURES_PER_SUCCESS * successes - len(lost)
        affordable = limit * (_WASTE * len(calls) + successes / 2)
        most = min(limit, allowance)
        if traced.distrusted or spare < 1 or most < 2 or lost.sum() > affordable:
            traced.give_up(wanted)
            return None
        pairs = np.flatnonzero(wanted)
        size = min(max(successes + len(lost), 1), spare, allowance // most)
        if size < len(pairs):
            pairs = np.sort(np.random.default_rng(len(pairs)).choice(pairs, size, replace=False))
        if successes < _PILOT_PAIRS:
            depth = min(depth, DEEP)
        return Explorations(pairs, np.full(len(pairs), most), np.full(len(pairs), depth), limit)

    def deepen(
        self, calls: Ints, limit: int, allowance: int, enough: Floats | None = None
    ) -> Explorations | None:
        """Up to so many more `calls` of each traced pair that has more than `enough` unopened."""
        unopened = self.traced.pairs["unopened"]
        enough = np.zeros(len(unopened)) if enough is None else enough
        pairs = np.flatnonzero(self.traced.are(Standing.TRACED) & (unopened > enough) & (calls > 1))
        calls = calls[pairs]
        if len(pairs) and calls.sum() > (allowance := max(allowance, 0)):
            # An even part for each. If that is too small, the pairs with most unopened come first.
            calls = np.minimum(calls, max(allowance // len(pairs), 2))
            first = np.sort(np.argsort(-unopened[pairs], kind="stable")[: allowance // 2])
            pairs, calls = pairs[first], calls[first]
        return Explorations(pairs, calls, enough[pairs], limit) if len(pairs) else None

    def even_depths(self) -> Floats:
        """One level for all pairs, which is squared from round to round."""
        unopened = self.traced.pairs["unopened"] * self.traced.are(Standing.TRACED)
        level = unopened.max()
        return np.full(len(unopened), level * min(level, SHALLOW))

    def depths(self, shares: Floats, kept: float) -> Floats:
        """How much of each pair to leave unopened, for a bound that is `kept` times the present.

        A pair's share in the bound is about proportional to what it has unopened. The largest
        shares are cut to one level, which is higher for a pair whose boxes have proved small.
        """
        pairs = self.traced.pairs
        unopened = pairs["unopened"] * self.traced.are(Standing.TRACED)
        shares = np.where(unopened > 0, np.nan_to_num(shares).clip(0), 0.0)
        kept = max(_AIM * min(kept, 1.0), _LEAST_KEPT)
        if not shares.any():
            return np.asarray(kept * unopened)
        cost = np.maximum(pairs["calls"], 1)
        low, high = 0.0, float((shares / cost).max())
        for _ in range(_BISECTIONS):
            level = (low + high) / 2
            too_high = np.minimum(shares, level * cost).sum() > kept * shares.sum()
            low, high = (low, level) if too_high else (level, high)
        left = np.divide(low * cost, shares, out=np.ones(len(shares)), where=shares > low * cost)
        return np.asarray(left * unopened)

"""A log as evidence: each distinct transition, weighted by the rows that show it."""

import numpy as np

from dualmdp.core.arrays import sparse
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.base import Evidence
from dualmdp.evidence.counts import Counts


class LoggedRows(Evidence):
    """Is told the whole log at once, and splits its rows into replicates at random."""

    def __init__(self, counts: Counts, rng: np.random.Generator) -> None:
        super().__init__(counts)
        self._rng = rng

    def add(self, block: Transitions) -> None:
        counts, pair = self.counts, block.pair
        pairs, groups = counts.space.pairs, counts.groups
        visits = self._rng.multinomial(block.tallies[0].count, np.full(groups, 1 / groups))
        members = sparse(np.arange(len(pair) + 1), pair, np.ones(len(pair)), pairs).T
        # A group's payoffs are no longer known one by one, so their sum is drawn with the right
        # variance. All payoffs share that draw, which can only overstate the error of their sum.
        noise, records = self._rng.standard_normal(visits.shape), []
        for tally in block.tallies[: counts.payoffs]:
            whole = tally.merged(pair, pairs)
            scatter = np.sqrt(visits * tally.variance[:, None]) * noise
            centre = tally.mean - whole.mean[pair] - scatter.sum(axis=1) / tally.count
            record = whole.mean, whole.count * whole.variance, whole.lowest, whole.highest
            sums = members @ (scatter + visits * centre[:, None])
            records.append(np.column_stack([*record, sums]))
        on = block.next_state >= 0
        sums = [visits[on].astype(np.uint32)]
        if counts.weighted:
            sums.append(visits[on] * counts.weights_of(block)[on, None])
        # Rows that differ only in their duration are neighbours, and make one entry.
        pair, next_state = pair[on], block.next_state[on]
        first = np.flatnonzero(np.diff(pair, prepend=-1) | np.diff(next_state, prepend=-1))
        counts.fill(
            (members @ visits).astype(np.uint32),
            np.stack(records, axis=1),
            pair[first],
            next_state[first],
            *(np.add.reduceat(each, first, dtype=each.dtype) for each in sums),
        )

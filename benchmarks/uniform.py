"""Uniform, independent sampling of a model, with each round's counts drawn at once.

The rounds, the certificate and the stopping rule are those of ``learn(method="uniform",
noise="independent")``. The counts have the same law, but their cost does not grow with the calls.
"""

import numpy as np
from scipy.sparse import csr_array

from dualmdp.core.arrays import owners
from dualmdp.driver.assembly import method_for
from dualmdp.driver.options import Kind, options_for
from dualmdp.driver.run import Run
from dualmdp.evidence.counting import FIRST, HIGHEST, LOWEST, SQUARES, SUMS
from dualmdp.sampling.bits import Noise


class OutcomeCounts:
    """Draws how often each of a model's outcomes is met."""

    def __init__(self, outcomes):
        self.pair, sizes = owners(outcomes.first), np.diff(outcomes.first)
        # NumPy gives the last column whatever rounding leaves over, so rows are padded in front.
        self._place = np.arange(len(self.pair)) - outcomes.first[1:][self.pair] + sizes.max()
        self._padded = np.zeros((len(sizes), sizes.max()))
        self._padded[self.pair, self._place] = outcomes.probability

    def draw(self, calls, rng):
        """`calls` is one number, or one for each pair."""
        return rng.multinomial(calls, self._padded)[self.pair, self._place]


class UniformRun(Run):
    """It is promised the range of rewards, and the chance of an end, that the step declares."""

    def __init__(self, problem, **arguments):
        arguments |= {"method": "uniform", "noise": "independent", **problem.criterion}
        options = options_for(Kind.SIMULATOR, problem.simulator, arguments)
        space, self._outcomes = problem.model.known.space, problem.model.known.outcomes()
        super().__init__(options, space, method_for(options, space, Noise(options.seed), None))
        self._counts, self._sampler = self.method.evidence.counts, OutcomeCounts(self._outcomes)
        self._met = np.zeros((len(self._sampler.pair), self._counts.groups), np.uint32)
        goes_on = self._outcomes.next_state >= 0
        moves = np.column_stack([self._sampler.pair, self._outcomes.next_state])[goes_on]
        self._moves, move = np.unique(moves, axis=0, return_inverse=True)
        self._move_of = csr_array(
            (np.ones(len(move), np.uint32), (move, np.flatnonzero(goes_on))),
            shape=(len(self._moves), len(goes_on)),
        )

    def finish(self):
        rng = np.random.default_rng(self.options.seed)
        while (schedule := self.ask()) is not None:
            self._draw(schedule, rng)
            self._fill_counts()
            self.spend(len(schedule), len(schedule))
            self.told, self._look = self.calls, None
        return self.conclude()

    def _draw(self, schedule, rng):
        """Draw number k of a pair belongs to the group k modulo the number of groups."""
        (pair, first, calls), groups = schedule.runs_from(0), self._counts.groups
        for group in range(groups):
            in_group = (first + calls - 1 - group) // groups - (first - 1 - group) // groups
            by_pair = np.bincount(pair, in_group, self.space.pairs).astype(np.int64)
            self._met[:, group] += self._sampler.draw(by_pair, rng).astype(np.uint32)

    def _fill_counts(self):
        met, reward, starts = self._met, self._outcomes.reward, self._outcomes.first[:-1]
        times = met.sum(axis=1)
        lowest = np.minimum.reduceat(np.where(times > 0, reward, np.inf), starts)
        offset = reward - lowest[self._sampler.pair]
        records = np.empty((len(starts), SUMS + met.shape[1]))
        records[:, FIRST] = records[:, LOWEST] = lowest
        records[:, HIGHEST] = np.maximum.reduceat(np.where(times > 0, reward, -np.inf), starts)
        records[:, SQUARES] = np.add.reduceat(times * offset**2, starts)
        records[:, SUMS:] = np.add.reduceat(met * offset[:, None], starts)
        visits = self._move_of @ met
        seen = visits.any(axis=1)
        sizes = np.add.reduceat(met, starts)
        self._counts.fill(sizes, records[:, None], *self._moves[seen].T, visits[seen])

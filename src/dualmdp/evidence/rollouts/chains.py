"""Runs for the long-run average.

Each run gives one number, its average after a warm-up. The runs are independent, so their spread
takes in all correlation in time. Few and long runs leave the least of the start in the average, but
can miss a recurrent class that is seldom entered. So many runs set out, and all but a few are soon
dropped, unless they have settled at different averages.
"""

import math
from collections.abc import Sequence

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.core.errors import show
from dualmdp.core.objective import ending_run
from dualmdp.core.stepping import States, Stepper
from dualmdp.evidence.rollouts import settling
from dualmdp.evidence.rollouts.intervals import LEAST_RUNS, Sample
from dualmdp.evidence.rollouts.runs import REWARD, Payoff, Rule, Runs, pair, payoffs_of
from dualmdp.evidence.rollouts.settling import BATCHES, LEAST_STEPS, WARM_UP

_MOST_SCOUTS, _SCOUTING_SHARE = 256, 0.15
"""The runs that set out, and their share of the calls. 256 seldom miss a class of 2%."""
_FEW_RUNS, _STEPS_PER_RUN = 12, 1024
"""The runs that go on: at least the first number, and more while each is still the second number
times as long as they are many."""
_MARK_GROWTH = 1.01
"""Running totals are kept at stages this far apart. Being uneven, they keep step with no cycle."""


class _Tally:
    """One payoff's running total in each policy's each run, as it stood at each mark."""

    def __init__(self, shape: tuple[int, int], marks: int, payoff: Payoff) -> None:
        self.total = np.zeros(shape)
        self.marked = [np.zeros(shape)] * marks
        unmet = np.inf if payoff is REWARD else 0.0  # A step may leave out a side cost of 0.
        self.low, self.high = np.full(shape, unmet), np.full(shape, -unmet)

    def add(self, amounts: Floats) -> None:
        self.total += amounts
        np.minimum(self.low, amounts, out=self.low)
        np.maximum(self.high, amounts, out=self.high)

    def keep(self, runs: int) -> None:
        self.total, self.low, self.high = (x[:, :runs] for x in (self.total, self.low, self.high))
        self.marked = [each[:, :runs] for each in self.marked]


class Chains(Runs):
    def __init__(
        self, stepper: Stepper, rules: Sequence[Rule], budget: int, rng: np.random.Generator
    ) -> None:
        super().__init__(stepper, rules, budget, rng)
        self._tallies: dict[Payoff, _Tally] = {}
        self._marks = [0]
        self._runs = self.steps = 0
        self.settled_apart = False

    @property
    def count(self) -> int:
        return self._runs if self.steps else 0

    @property
    def side_names(self) -> list[str]:
        tallies = self._tallies.items()
        return [name for name, x in tallies if name is not None and not np.isnan(x.total).any()]

    def _run(self) -> None:
        policies = len(self._rules)
        scouts = min(int(_SCOUTING_SHARE * self._budget / (policies * LEAST_STEPS)), _MOST_SCOUTS)
        self._runs = max(scouts, self._few())
        starts = self._starts(self._runs)
        if (terminal := self._stepper.ends(starts)[0]).any():
            (state,) = self._stepper.form.labels(starts[terminal][:1])
            raise ending_run(f"the start {show(state)} is terminal")
        states = np.concatenate([starts] * policies)
        try:
            while self._runs > self._few() and self._is_scouting():
                states = self._advance(states)
            self._mark()
            self.settled_apart = self.steps >= LEAST_STEPS // 2 and any(
                settling.settle_apart(self._means(payoff, policy))
                for payoff in (REWARD, *self.side_names)
                for policy in range(policies)
            )
            if not self.settled_apart and (few := self._few()) < self._runs:
                states = states[np.arange(len(states)) % self._runs < few]
                self._runs = few
                for tally in self._tallies.values():
                    tally.keep(few)
            while True:
                states = self._advance(states)
        finally:
            self._mark()

    def _few(self) -> int:
        calls = self._expected_calls() // len(self._rules)
        if not self.steps:  # Until the first step, nothing is known of the pace.
            calls = min(self._budget // len(self._rules), _STEPS_PER_RUN * _MOST_SCOUTS)
            calls = max(calls, self._expected_calls() // len(self._rules))
        least = min(max(calls // LEAST_STEPS, LEAST_RUNS), _FEW_RUNS)
        return max(int(math.sqrt(calls / _STEPS_PER_RUN)), least)

    def _is_scouting(self) -> bool:
        return self._spent <= _SCOUTING_SHARE * self._expected_calls()

    def _advance(self, states: States) -> States:
        shape, rows = (len(self._rules), self._runs), len(states)
        edges = range(0, rows + 1, self._runs)
        steps = self._step(self.steps, states, np.arange(rows) % self._runs, edges)
        for payoff, amounts in payoffs_of(steps):
            if payoff not in self._tallies:
                self._tallies[payoff] = _Tally(shape, len(self._marks), payoff)
            self._tallies[payoff].add(amounts.reshape(shape))
        self.steps += 1
        if self.steps > _MARK_GROWTH * self._marks[-1]:
            self._mark()
        return steps.next_states

    def _mark(self) -> None:
        if self.steps > self._marks[-1]:
            self._marks.append(self.steps)
            for tally in self._tallies.values():
                tally.marked.append(tally.total.copy())

    def _batches(self, payoff: Payoff, policy: int) -> tuple[Floats, Floats]:
        """(batches, runs) arrays of the payoff, and of the time that passed."""
        wanted = np.linspace(int(WARM_UP * self.steps), self.steps, BATCHES + 1)
        ends = np.unique(np.searchsorted(self._marks, wanted)).tolist()

        def sums(name: Payoff) -> Floats:
            return np.diff([self._tallies[name].marked[end][policy] for end in ends], axis=0)

        if self._goal.duration is not None:
            return sums(payoff), sums(self._goal.duration)
        steps = np.diff([self._marks[end] for end in ends])
        return sums(payoff), np.outer(steps, np.ones(self._runs))

    def _means(self, payoff: Payoff, policy: int) -> Floats:
        """(batches, runs) array, whose mean in a run is its payoff divided by its time."""
        sums, times = self._batches(payoff, policy)
        time = times.mean(axis=0)
        time[time == 0] = np.nan
        rate = sums.mean(axis=0) / time
        return np.asarray(rate + (sums - rate * times) / time)

    def _sample(self, payoff: Payoff, policy: int, other: int | None = None) -> Sample:
        if not self.steps:
            return Sample(np.zeros(0))
        policies = [policy] if other is None else [policy, other]
        each = [self._means(payoff, i) for i in policies]
        means = each[0] if other is None else each[0] - each[1]
        if np.isnan(means).any():
            return Sample(np.zeros(0))
        bias = np.full(2, np.inf)
        if not any(self._doubt(i, payoff) for i in policies):
            bias = settling.remaining_bias(means)
        tally = self._tallies[payoff]
        time = min(self._batches(payoff, i)[1].sum(axis=0).mean() for i in policies)
        unseen = [self._unseen(payoff, tally.low[i].min(), tally.high[i].max()) for i in policies]
        reach = unseen[0] if other is None else np.maximum(unseen[0], unseen[1][::-1])
        # What has not been seen may move a batch as far as any two differ, or else one step.
        step = max(-tally.low.min(), tally.high.max()) / time
        scale = max(step, *(np.ptp(own) / len(own) for own in each))
        return Sample(means.mean(axis=0), pair(bias), pair(reach / time), float(scale))

    def _doubt(self, policy: int, payoff: Payoff) -> str | None:
        if self.steps < LEAST_STEPS:
            return f"its runs of {self.steps} steps are too short to show a long-run average"
        means = self._means(payoff, policy)
        if settling.is_slow(means) or np.isinf(settling.remaining_bias(means)).any():
            return (
                f"its average had not settled in runs of {self.steps:,} steps, so it is unstable "
                "or needs longer runs"
            )
        return None

"""A safe policy from a log: the logged behaviour, changed only where the data show better.

As in safe policy improvement with baseline bootstrapping (Laroche, Trichelair and Tachet des
Combes 2019), seldom logged actions gain no probability. Here each change must also exceed its
standard error by a factor, the *caution*, which is chosen so that the total gain is surely real.
The gain must also outweigh one loss, as large as the declared ranges allow, that the rows missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualmdp.certificates.bound import Certify
from dualmdp.choosers.advantages import Advantages
from dualmdp.choosers.base import Choice
from dualmdp.choosers.luck import NoiseSplit, RowSplit, Shift, Split
from dualmdp.choosers.missed_row import missed_loss
from dualmdp.core.arrays import Bools, Floats, by_group, first_largest, totals
from dualmdp.core.mdp import randomised
from dualmdp.core.transitions import Transitions
from dualmdp.evidence.cut_off import (
    behaviour_of,
    endless_gain,
    penalties_by_chance,
    without_endless_losses,
)
from dualmdp.evidence.estimate import Estimate, PolicyEstimate, Selection
from dualmdp.planning.average.chain import classes_of
from dualmdp.planning.components import closed_classes
from dualmdp.planning.values import Values

TRUSTED = 5
"""No probability moves to an action that was logged fewer times than this in the state."""

_CAUTIONS = 1.5, 2.0, 3.0, 5.0
_SURE = 2.0
"""Standard errors in a lower bound. One 95% bound needs 1.65, and each caution has a try."""
_CLASS_ROWS = 30
"""So many rows miss a way out that has a chance of 10% with a probability below 5%."""
_MOST_STEPS = 20
_ACCURACY = 1e-8
_ROUNDING = 1e-9
"""A gain below this share of a state's own value is not told apart from rounding."""
_PESSIMISM = 1.5
"""Standard errors taken off each reward in valuing the future. Tuned on benchmarks/logs.py."""


@dataclass(frozen=True)
class Safe:
    """`rows` are the log's distinct transitions."""

    rows: Transitions
    rng: np.random.Generator

    def choose(self, estimates: Sequence[Estimate], guess: Floats, certify: Certify) -> Choice:
        model = estimates[0]
        estimate, selection_bias = _Improver(model, self.rows, self.rng).improve()
        if estimate.model is not model:
            estimate = model.of_policy(estimate.policy, Selection.DIRECT)
        solution = estimate.solution()
        value, fault = estimate.value - selection_bias, solution.fault or endless_gain(model)
        return Choice(estimate, replace(solution, value=value, fault=fault))

    def objective(self, estimate: Estimate) -> Floats:
        """Rewards less some standard errors, and the lowest there is for a seldom logged pair."""
        improver = _Improver(estimate, self.rows, self.rng)
        reward = estimate.mdp.reward - _PESSIMISM * improver.advantages(improver.logged.values)[1]
        return np.where(estimate.sizes < TRUSTED, np.minimum(reward, estimate.ranges.low), reward)


class _Improver:
    """Under a horizon, pairs and states are those of all stages."""

    def __init__(self, model: Estimate, rows: Transitions, rng: np.random.Generator) -> None:
        self._model, self._mdp, self._sizes = model, model.mdp, 1.0 * model.sizes
        self._behaviour = behaviour_of(model)
        self.logged = self._estimate(self._behaviour)
        if np.isneginf(self.logged.value).any():
            self._model = without_endless_losses(model)
            self.logged = self._estimate(self._behaviour)
        self.advantages = Advantages(self._model, rows)
        objective = model.goal.objective
        self._discounted = objective.discounted and not model.goal.discounts_by_duration
        self._split: Split = RowSplit(self._model, self.advantages, rng, rows)
        if self._discounted:
            self._split = NoiseSplit(model, self.advantages, rng)

    def improve(self) -> tuple[PolicyEstimate, Floats | float]:
        """The new policy, and how much of each state's value is expected to be selection bias."""
        least = self._best_caution() if self.logged.finite else None
        if least is None:
            return self.logged, 0.0
        for caution in [least] if self._discounted else _CAUTIONS[_CAUTIONS.index(least) :]:
            if found := self._improved(caution):
                return found
        return self.logged, 0.0

    def _improved(self, caution: float) -> tuple[PolicyEstimate, Floats] | None:
        logged, margin = self.logged.value, 0.0
        # If the whole change is not worth its risk, the moves that each outweigh it may be.
        for _ in range(2):
            weight = self._iterate(caution, margin)
            new = self._estimate(weight)
            luck = self._by_state(self._split(new.values, [self._shift(caution, margin)])[0, 1])
            bias = new.chain.values(luck / self._split.reach, _ACCURACY).value
            bias = np.clip(bias, 0.0, np.maximum(new.value - logged, 0))
            visits = self._visits(new)
            added = visits * np.maximum(weight - self._behaviour, 0.0)
            margin = missed_loss(new, added)
            gain = self._model.start @ (new.value - bias - logged)
            if added.any() and gain > max(margin * added.sum(), self._doubt(new)):
                return new, bias
        return None

    def _iterate(self, caution: float, margin: float) -> Floats:
        """Policy iteration from the behaviour. Gives each pair's probability.

        Later steps value the future with each reward lowered by some standard errors. Otherwise
        they would steer towards the states whose rows happened to be lucky.
        """
        mdp, values = self._mdp, self.logged.values
        weight: Floats = self._behaviour
        for _ in range(_MOST_STEPS):
            advantage, error = self.advantages(values)
            proposed = self._shift(caution, margin)(self._behaviour, self._sizes, advantage, error)
            size = np.maximum(np.abs(values.value), np.abs(values.relative))
            better = self._by_state((proposed - weight) * advantage) > _ROUNDING * size
            better = self._without_new_traps(weight, proposed, better)
            if not better.any():
                break
            weight = np.where(better[mdp.pair_state], proposed, weight)
            new = self._estimate(weight)
            errors = new.chain.values(new.policy @ self.advantages(new.values)[1])
            values = Values(new.value - _PESSIMISM * errors.value)
            if new.values.bias is not None:
                values = replace(values, bias=new.values.bias - _PESSIMISM * errors.relative)
        return weight

    def _without_new_traps(self, weight: Floats, proposed: Floats, changing: Bools) -> Bools:
        """The `changing` states, less those whose change would close a class that is in doubt."""
        if self._discounted or self._mdp.stages:
            return changing
        while changing.any():
            doubted = self._in_doubt(np.where(changing[self._mdp.pair_state], proposed, weight))
            if not (changing & doubted).any():
                break
            changing = changing & ~doubted
        return changing

    def _in_doubt(self, weight: Floats) -> Bools:
        """The states of a policy's closed classes. Under the total, a run in one never arrives.

        Under the average, only those that take no time, or were not seen to be left in few rows.
        """
        mdp = self._model.mdp
        policy = randomised(weight, mdp.first_pair)
        label, closed, classes = closed_classes(policy @ mdp.transitions)
        if not self._model.goal.objective.average:
            return closed

        def by_class(amounts: Floats) -> Floats:
            return totals(label[closed], self._by_state(amounts)[closed], classes)[label]

        may_leave = by_class((self._sizes > 0) * (mdp.transitions @ (1.0 * ~closed))) > 0
        doubted = (may_leave | (classes > 1)) & (by_class(self._sizes * (weight > 0)) < _CLASS_ROWS)
        if mdp.duration is not None:
            doubted |= by_class(weight * mdp.duration) == 0
        return np.asarray(closed & doubted)

    def _doubt(self, new: PolicyEstimate) -> float:
        """How much of a gain may be unreal, by chance or by the caution towards unknown states.

        The caution was judged on the behaviour's visits. Without a discount, the new policy may
        instead spend nearly all its time where the rows are few. With one, that judgement stands
        unless some of the gain that it saw came from avoiding unknown states.
        """
        logged = self.logged
        after, before = (self._visits(each) * each.weight for each in (new, logged))
        avoided = max(float((before - after) @ penalties_by_chance(logged)), 0.0)
        if self._discounted and not avoided:
            return 0.0
        errors = after * self.advantages(new.values)[1] - before * self.advantages(logged.values)[1]
        return _SURE * self._combined(errors) + avoided

    def _combined(self, errors: Floats) -> float:
        """The standard error of a sum. A pair's errors at all stages come from the same rows."""
        return float(np.linalg.norm(self._model.pooled(np.abs(errors))))

    def _estimate(self, weight: Floats) -> PolicyEstimate:
        return self._model.of_policy(randomised(weight, self._mdp.first_pair), Selection.DIRECT)

    def _visits(self, estimate: PolicyEstimate) -> Floats:
        """The weight of each pair's state in the value from the start."""
        chain, start = estimate.chain, self._model.start
        visits = chain.visits(start, _ACCURACY)
        if estimate.values.bias is not None:
            # On the way to a closed class, a state decides which gain the run ends up with.
            member = classes_of(estimate.policy @ estimate.mdp.transitions)
            if member.max() > 0:
                passing = chain.solve(start, transposed=True, accuracy=_ACCURACY)
                visits = np.where(member < 0, passing / self.advantages.time, visits)
        return visits[self._mdp.pair_state]

    def _best_caution(self) -> float | None:
        """The least caution whose gain is sure, with a lower bound within an error of the best."""
        advantage, error = self.advantages(self.logged.values)
        visits = self._visits(self.logged)
        # The logged frequencies differ by chance from the behaviour that is to be beaten. That
        # changes how much is gained by giving up a vast penalty, but not whether anything is.
        ordinary = np.where(advantage < -self.advantages.vast, 0.0, advantage)
        copying = self._combined(visits * self._behaviour * ordinary / np.sqrt(self._sizes.clip(1)))
        sure = []
        splits = self._split(self.logged.values, list(map(self._shift, _CAUTIONS)))
        for caution, (change, luck) in zip(_CAUTIONS, splits, strict=True):
            # The luck is estimated from the same data, which about doubles the variance.
            doubt = np.hypot(np.sqrt(2) * self._combined(visits * change * error), copying)
            bound = float((visits * (change * advantage - luck)).sum() - _SURE * doubt)
            if bound > 0:
                sure.append((caution, bound, doubt))
        best = max((bound for _, bound, _ in sure), default=0.0)
        return next((caution for caution, bound, doubt in sure if bound + doubt >= best), None)

    def _shift(self, caution: float, margin: float = 0.0) -> Shift:
        """Moves to each state's surest action the weight of those that are clearly worse."""

        def shift(weight: Floats, rows: Floats, advantage: Floats, error: Floats) -> Floats:
            assured = np.where(rows >= TRUSTED, advantage - caution * error, -np.inf)
            best = first_largest(assured, self._mdp.first_pair)[self._mdp.pair_state]
            needed = margin + caution / 2 * np.hypot(error[best], error)
            moved = weight * ((advantage[best] - advantage > needed) & np.isfinite(assured[best]))
            return np.asarray(weight - moved + totals(best, moved, len(best)))

        return shift

    def _by_state(self, values: Floats) -> Floats:
        return by_group(np.add, values, self._mdp.first_pair)

"""Fresh runs from the start: a race between the rounds' policies, and then the final test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dualmdp.approximation.conclusion import BaselineComparison
from dualmdp.approximation.network import Network, inputs_of
from dualmdp.core.arrays import Floats, Ints
from dualmdp.evidence.rollouts import roll_out
from dualmdp.methods.fitted.samples import Samples
from dualmdp.methods.fitted.task import Task
from dualmdp.methods.fitted.walks import network_scores

Rule = Callable[[int, Floats, Floats], Ints]
"""From a stage, states and a uniform number for each, to the stepper's numbers of actions."""

_MARGIN = 0.1
"""A state is unfamiliar if a part is outside its stored range by this share of that range."""

_MOST_UNFAMILIAR = 0.05
"""A policy drifts if more than this share of its decisions are in unfamiliar states."""

_CLEARLY = 2.0
_PROBABLY = 0.5
"""Standard errors by which an earlier policy must beat the last. The second is for steps without
noise, whose policies differ more from round to round."""

_BEYOND_DOUBT = 5.0
"""The same for a policy beside a baseline whose value the runs cannot bound."""

_KEPT_VISITS = 20_000


def as_rule_of(task: Task, network: Network) -> Rule:
    scores = network_scores(network)

    def rule(stage: int, states: Floats, luck: Floats) -> Ints:
        points = inputs_of(states, stage, task.objective.horizon)
        return task.numbers_of(points, scores(points, task.feasible(points)).argmax(axis=1))

    return rule


class Watched:
    """A rule that keeps a sample of the points in which it decides, out of about `calls`."""

    def __init__(self, task: Task, rule: Rule, calls: int, rng: np.random.Generator) -> None:
        self._task, self._rule, self._rng = task, rule, rng
        self._chance = _KEPT_VISITS / max(calls, 1)
        self._points = [inputs_of(np.zeros((0, task.form.parts)), 0, task.objective.horizon)]
        self._stages: list[Ints] = [np.zeros(0, np.int64)]

    def __call__(self, stage: int, states: Floats, luck: Floats) -> Ints:
        kept = states[self._rng.random(len(states)) < self._chance]
        self._points.append(inputs_of(kept, stage, self._task.objective.horizon))
        self._stages.append(np.full(len(kept), stage))
        return self._rule(stage, states, luck)

    @property
    def points(self) -> Floats:
        return np.concatenate(self._points)

    def unfamiliar(self, samples: Samples) -> float:
        """The share of decisions, each by its discount, that were far from all stored states."""
        low, high = samples.box()
        margin, points = _MARGIN * (high - low), self.points
        outside = ((points < low - margin) | (points > high + margin)).any(axis=1)
        weights = self._task.objective.discount ** np.concatenate(self._stages)
        return float(weights @ outside / weights.sum()) if weights.any() else 0.0

    def drifts(self, samples: Samples) -> bool:
        return self.unfamiliar(samples) > _MOST_UNFAMILIAR


def race(
    task: Task,
    samples: Samples,
    networks: Sequence[Network],
    calls: int,
    rng: np.random.Generator,
) -> tuple[int, Floats | None]:
    """The first of the policies, unless another does better. Also its points, if it drifts."""
    share = calls // len(networks)
    rules = [Watched(task, as_rule_of(task, network), share, rng) for network in networks]
    runs = roll_out(task.stepper, rules, calls, rng)
    if runs.stopped is not None:
        raise runs.stopped
    errors = _CLEARLY if samples.draws.max() > 1 else _PROBABLY
    drifts = [rule.drifts(samples) for rule in rules]
    winner = 0
    for rival in range(1, len(rules)):
        gain = runs.gain(rival, winner, 0.5)
        in_doubt = drifts[winner] or not np.isfinite(gain.error)
        if gain.mean > (0.0 if in_doubt else errors * gain.error):
            winner = rival
    return winner, rules[winner].points if drifts[winner] else None


@dataclass(frozen=True)
class Verdict:
    """What the final test shows of the policy that is returned, with rewards to be maximised.

    Attributes
    ----------
    doubt : str or None
        Why its value has no interval.
    unfamiliar : float
        If the fitted policy drifts, the share of its decisions that were in unfamiliar states.
    """

    value: float
    interval: tuple[float, float]
    doubt: str | None
    remark: str | None
    visited: Floats
    unfamiliar: float
    side_costs: dict[str, float] = field(default_factory=dict)
    baseline: BaselineComparison | None = None


def final_test(
    task: Task,
    samples: Samples,
    network: Network,
    baseline: Rule | None,
    confidence: float,
    calls: int,
    rng: np.random.Generator,
) -> Verdict:
    """The same runs choose between the policy and the baseline, so the two share the risk."""
    given = [as_rule_of(task, network), *([baseline] if baseline else [])]
    rules = [Watched(task, rule, calls // len(given), rng) for rule in given]
    runs, risk = roll_out(task.stepper, rules, calls, rng), 1 - confidence
    if runs.stopped is not None:
        raise runs.stopped
    comparison, returned = None, 0
    if baseline:
        gain = runs.gain(0, 1, risk)
        kept = not gain.low > 0
        if runs.doubt(1) and not (runs.doubt(0) or rules[0].drifts(samples)):
            # An unstable baseline has no interval, but these runs can still show that it loses.
            kept = kept and not gain.mean > _BEYOND_DOUBT * gain.error
        returned = 1 if kept else 0
        comparison = BaselineComparison(
            runs.value(1, risk).mean, gain.mean, (gain.low, gain.high), kept
        )
    value = runs.value(returned, risk / len(rules))
    return Verdict(
        value.mean,
        (value.low, value.high),
        runs.doubt(returned),
        runs.remark(returned),
        rules[returned].points,
        rules[0].unfamiliar(samples) if rules[0].drifts(samples) else 0.0,
        {name: runs.side_cost(returned, name, risk).mean for name in runs.side_names},
        comparison,
    )

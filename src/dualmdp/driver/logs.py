"""A run on a log: it is told all outcomes at once, and asks for none."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dualmdp.certificates.shares import regret_shares
from dualmdp.choosers.safe import TRUSTED, Safe, behaviour_of
from dualmdp.core.arrays import Ints, by_group
from dualmdp.core.errors import InputError, show
from dualmdp.core.labels import as_labels, near, texts_of
from dualmdp.core.log import Logged
from dualmdp.core.mdp import randomised
from dualmdp.core.policies import GivenPolicy, choices
from dualmdp.core.solution import Conclusion, Coverage
from dualmdp.core.space import Space
from dualmdp.core.transitions import Transitions
from dualmdp.driver.assembly import compose, counts_for
from dualmdp.driver.options import Kind, Options, Statement, options_for
from dualmdp.driver.run import Run
from dualmdp.driver.side_names import limited_first
from dualmdp.evidence.estimate import PolicyEstimate
from dualmdp.evidence.logged import LoggedRows
from dualmdp.sampling.bits import Noise

_MOST_ADVISED = 10


class LogStatement(Statement, Protocol):
    logged: Logged
    unknown: tuple[Hashable, ...]
    own_actions: list[list[Hashable]]
    actions_declared: bool


def study(log: LogStatement, arguments: Mapping[str, Any], policy: Any = None) -> Conclusion:
    """Improve on the logged behaviour, or evaluate a `policy`."""
    options = options_for(Kind.LOG, log, arguments)
    space, pair = _space(log, policy)
    given = None if policy is None else GivenPolicy(policy, space, optional=log.unknown)
    rows, noise = _transitions(log.logged, pair, options), Noise(options.seed)
    rng = np.random.default_rng(options.seed)
    evidence = LoggedRows(counts_for(options, space, noise), rng)
    method = compose(options, noise, evidence, given, Safe(rows, rng))
    run = Run(options, space, method)
    run.tell(rows)
    found = run.conclude()
    assert method.choice
    estimate = method.choice.estimate
    # A log seldom covers all states, so where it says nothing the value is the lowest there can be.
    value = np.where(np.isnan(found.solution.value), estimate.value, found.solution.value)
    value = np.maximum(value, estimate.model.ranges.floor)
    coverage = _coverage(estimate, float(estimate.model.start @ value), rng)
    gain = coverage.gain if policy is None and found.solution.within_limits else None
    return replace(
        found,
        solution=replace(found.solution, value=value),
        coverage=coverage,
        seed=None,
        history=(),
        notes=(*log.notes, *_notes(log, gain), *found.notes),
    )


def _space(log: LogStatement, policy: Any) -> tuple[Space, Ints]:
    """The pairs, and each distinct transition's. Unless declared, they include the policy's."""
    logged, space, unknown = log.logged, Space.empty(), set(log.unknown)
    by_text = texts_of(logged.actions)
    for state, ends, actions in zip(logged.states, logged.terminal, log.own_actions, strict=True):
        own = list(actions)
        if policy is not None and not (log.actions_declared or ends or state in unknown):
            for action in as_labels(choices(policy, state), by_text):
                if str(action) not in by_text and (hint := near(action, logged.actions)):
                    raise InputError(
                        f"the policy takes {show(action)}, which is not in the log{hint}"
                    )
                if action not in own:
                    own.append(action)
        # A state without actions would be terminal, so an unknown one gets a nameless action.
        space.add(state, () if ends else own or [None])
    pairs, position = np.unique(np.c_[logged.state, logged.action], axis=0, return_inverse=True)
    numbers = [space.find_pair(state, logged.actions[action]) for state, action in pairs.tolist()]
    return space, np.array(numbers, np.int64)[position.ravel()]


def _transitions(logged: Logged, pair: Ints, options: Options) -> Transitions:
    side = limited_first(logged.side, logged.faulty, options.goal, "log")
    tallies = logged.tally, *(tally.negated() for tally in side.values())
    means, weight = np.array([each.mean for each in tallies]), logged.tally.count.astype(float)
    return Transitions(pair, logged.next_state, means, tuple(side), weight, tallies)


def _coverage(estimate: PolicyEstimate, start_value: float, rng: np.random.Generator) -> Coverage:
    model, mdp = estimate.model, estimate.mdp
    rows, space = model.sizes, model.successors.space
    # Pairs never tried come first, by how often their state is met. Then those most in doubt.
    doubt = regret_shares(estimate, rng) / np.maximum(rows, 1)
    need = np.where(rows > 0, doubt, estimate.visits()[mdp.pair_state])
    order = np.lexsort((-need, rows > 0))
    order = order[need[order] > 0]
    advised = [*order[rows[order] == 0][: _MOST_ADVISED // 2], *order[rows[order] > 0]]
    logged = randomised(behaviour_of(model), mdp.first_pair)
    behaviour = model.criterion.policy_values(mdp, logged).value
    logged_value = float(model.start @ np.maximum(behaviour, model.ranges.floor))
    return Coverage(
        rows=int(rows.sum()),
        pairs_seen=int((rows > 0).sum()),
        pairs_thin=int(((rows > 0) & (rows < TRUSTED)).sum()),
        states_seen=int((by_group(np.add, 1.0 * rows, mdp.first_pair) > 0).sum()),
        logged_value=logged_value,
        gain=start_value - logged_value,
        collect_next=tuple(
            (space.states[mdp.pair_state[pair]], space.action_of(pair))
            for pair in advised[:_MOST_ADVISED]
        ),
    )


def _notes(log: LogStatement, gain: float | None) -> Iterator[str]:
    """`gain` is that of the advised policy over the behaviour, if one is advised."""
    if log.unknown:
        yield (
            "States without advice are valued as badly as the rewards allow. If runs end "
            "there, name them in terminal, or read the log with dead_ends='terminal'."
        )
    if gain is not None and gain < 0:
        yield (
            "This policy does worse than the logged behaviour. It is the best that the rows show "
            "to keep to the limits. If you know that the behaviour keeps to them, keep what you do."
        )
    if gain == 0:
        yield (
            "The data show no sure gain, so keep what you do. The policy shown only copies the "
            "log's frequencies, and by chance it may be worse than the rule behind them."
        )
    if not log.actions_declared:
        yield "Regret is among the actions logged in each state. Give actions to widen it."

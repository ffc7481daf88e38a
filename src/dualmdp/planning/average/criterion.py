"""The long-run reward per unit of time."""

from dataclasses import dataclass, replace

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, by_group
from dualmdp.core.mdp import MDP
from dualmdp.planning.average.bound import errors_of
from dualmdp.planning.average.chain import AverageChain
from dualmdp.planning.average.evaluation import drift, durations
from dualmdp.planning.average.iteration import (
    PATIENT,
    QUICK,
    Effort,
    Iterate,
    iterate,
    typical_reward,
)
from dualmdp.planning.average.multichain import GAIN_NOISE, best_policy
from dualmdp.planning.components import Graph
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.neighbours import solve_in_order
from dualmdp.planning.optimum import RELATIVE_TOLERANCE
from dualmdp.planning.values import Optimum, Values

_LEAST_SCALE = 1e-15
"""No state's scale counts as less than this fraction of a typical reward."""

_INSTANT = 1e-3
"""In the search for a first policy, a step of duration 0 takes this part of the shortest other."""

_SAME_GAIN = 1e-13
"""`losses` takes gains as equal if they differ by less than this fraction of their size."""


@dataclass(frozen=True)
class Average(Criterion):
    """A value is a gain g and a bias h, with ``g = max Pg`` and ``h = max (r − gτ + Ph)``.

    The second maximum is over the pairs that attain the first. Every row must sum to 1.
    """

    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        """By default, the error is within 1e-7 of the gain that absolute rewards would give.

        Most models have one gain, and `iterate` solves them. Where gains differ, steps take no
        time, or rounding is too coarse for it, its policy starts multichain policy iteration.
        """
        mdp = replace(mdp, ends=False) if mdp.ends else mdp
        return solve_in_order(_optimise, mdp, tolerance, guess)

    def chain(self, mdp: MDP, policy: Sparse) -> AverageChain:
        duration = None if mdp.duration is None else policy @ mdp.duration
        return AverageChain(policy @ mdp.transitions, duration)

    def advantage(self, mdp: MDP, values: Values) -> Floats:
        """What each pair gains over its state's bias: ``r − gτ + Ph − h``."""
        earned = values.value[mdp.pair_state] * durations(mdp)
        return mdp.reward - earned + drift(mdp, values.relative)[0]

    def losses(self, mdp: MDP, values: Values) -> Floats:
        """What is lost in total by taking each pair once, and following the policy after that.

        A pair that lowers the gain loses a little in every unit of time for ever, so its loss is
        ``inf``. Likewise, one that raises the gain of a policy that is not optimal has ``-inf``.
        """
        size = np.abs(values.value)
        change, noise = drift(mdp, values.value, noise=_SAME_GAIN * size)
        noise += 2.0**-50 * size[mdp.pair_state]
        finite = 0.0 - self.advantage(mdp, values)
        losses = np.where(np.abs(change) > noise, np.copysign(np.inf, -change), finite)
        # The solver tells gains apart more finely. A pair that it rejects must not seem better.
        better = finite < -RELATIVE_TOLERANCE * np.abs(values.relative).max()
        if better.any():
            losses[better & (change < -drift(mdp, values.value, GAIN_NOISE * size)[1])] = np.inf
        return losses


def _optimise(mdp: MDP, tolerance: float | None, guess: Floats | None) -> Optimum:
    best = _attempt(mdp, tolerance, guess, QUICK)
    if (best.errors <= np.fmax(best.allowed, RELATIVE_TOLERANCE * np.abs(best.value))).all():
        return best
    return min(best, _attempt(mdp, tolerance, None, PATIENT), key=lambda found: found.error)


def _attempt(mdp: MDP, tolerance: float | None, guess: Floats | None, effort: Effort) -> Optimum:
    takes_time = mdp.duration is None or mdp.duration.all()
    first = iterate(mdp if takes_time else _slowed(mdp), tolerance, guess, effort)
    if takes_time and first.resume_from is None:
        return _one_gain(mdp, first, tolerance)
    start = first.choice if first.resume_from is None else first.resume_from
    with np.errstate(all="ignore"):  # The bias of a nearly closed set of states can overflow.
        best = _any_gains(mdp, start, tolerance)
    if not (takes_time and (best.errors > np.fmax(best.allowed, first.error)).all()):
        return best
    # Odoni's interval is the narrower. If it is for the same policy, the exact gain is within it.
    same = (best.choice == first.choice).all() and np.isfinite(best.relative).all()
    if same and (np.abs(best.value - first.gain) <= first.error / 2).all():
        return replace(best, errors=np.full(mdp.states, first.error))
    return _one_gain(mdp, first, tolerance)


def _one_gain(mdp: MDP, found: Iterate, tolerance: float | None) -> Optimum:
    gain, errors = np.full(mdp.states, found.gain), np.full(mdp.states, found.error)
    allowed = tolerance or RELATIVE_TOLERANCE * abs(found.gain)
    return Optimum(gain, found.choice, mdp.pairs, errors, allowed, bias=found.bias)


def _any_gains(mdp: MDP, choice: Ints, tolerance: float | None) -> Optimum:
    graph = Graph(mdp)
    components = graph.end_components()
    own = best_policy(graph, components, choice)
    wanted = RELATIVE_TOLERANCE * own.scale
    aim = wanted if tolerance is None else np.full(mdp.states, tolerance)
    errors = np.nan_to_num(errors_of(own, components, aim), nan=np.inf, posinf=np.inf)
    # A gain of exactly 0 has no scale of its own, but may tie with rewards that cancel.
    least = typical_reward(mdp) * np.where(own.scale > 0, _LEAST_SCALE, 1.0)
    allowed = tolerance or np.fmax(wanted, RELATIVE_TOLERANCE * least)
    return Optimum(own.gain, own.choice, mdp.pairs, errors, allowed, bias=own.bias)


def _slowed(mdp: MDP) -> MDP:
    """A model with nearly the same best policy, in which every step takes time.

    The gain is first made positive, so that no policy gains by spending time in the slowed steps.
    """
    duration = durations(mdp)
    timed = duration > 0
    if not timed.any():
        return replace(mdp, duration=None)
    rates = np.divide(mdp.reward, duration, out=np.full(mdp.pairs, -np.inf), where=timed)
    best = by_group(np.maximum, rates, mdp.first_pair)
    reward = mdp.reward - best[best > -np.inf].min() * duration
    instant = _INSTANT * duration[timed].min()
    return replace(mdp, reward=reward, duration=np.where(timed, duration, instant))

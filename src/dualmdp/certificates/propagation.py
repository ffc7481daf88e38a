"""How far the estimated advantages of a policy may be off, and each pair's share in that.

Let ξ be the error in each pair's mean of ``r + αV``, and ``M = (I − αP_π)⁻¹``. To first order the
error of the value is ``Mξ_π``, and that of an advantage is ``ξ_sa + (αP_sa − e_s)Mξ_π``. Columns
of ξ whose squares sum to its variance are pushed through these maps, so no dense M is formed and
every correlation that shared noise brings is kept.

Under the average, V is the bias and M gives the bias of a reward. The error of an advantage then
has one more term: minus the pair's duration times the error of the gain.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Floats, Ints, first_largest, row_products, totals, unpack
from dualmdp.evidence.estimate import PolicyEstimate
from dualmdp.planning.values import Values
from dualmdp.runtime.jit import Unpacked, inlined, vector_kernel

_PROBES = 16
"""Random signs that estimate a sum of squares, to within about a third. It only steers calls."""

_PROBE_ACCURACY = 1e-2
"""Of the solves for those probes: well below their own error."""

_SKETCH_WIDTHS = (64, None), (4096, 32), (math.inf, 12)
"""Up to so many states, a sketch has so many columns, or one a state. Each costs a linear solve."""

_MOST_STAGED_STATES = 100_000
"""Beyond so many states in all the stages of a horizon, sketches are the narrowest, for speed."""

_ValueErrors = tuple[Floats, Floats, Floats]
"""Columns of errors in the relative values, those in the gain if it has any, and the durations."""


@dataclass(frozen=True)
class Errors:
    """Errors in each pair, and what they make of each advantage.

    Attributes
    ----------
    deviations : (pairs, groups) array
        The sampling error of each pair.
    unseen : (pairs,) array
        What one outcome that was never drawn could do to the pair's mean, against the policy.
    sampled : (pairs,) array
        The standard error of each advantage.
    scattered : (pairs,) array
        The root sum of squares of what unseen outcomes in all pairs could add to each advantage.
    worst : (pairs,) array
        The most that an unseen outcome in any one state could add to it.
    """

    deviations: Floats
    unseen: Floats
    sampled: Floats
    scattered: Floats
    worst: Floats


@dataclass(frozen=True)
class Guard:
    """How far one draw that should have come out otherwise could move each pair's mean return.

    Attributes
    ----------
    better, worse : (pairs,) arrays
        Upwards and downwards, if the missed outcome would have replaced an average one.
    below, above : (pairs,) arrays or 0
        How much further, if it would have replaced the lowest or the highest one seen. Stratified
        draws are not replaced at random: what hides in a cell replaces its neighbour in that cell.
    """

    better: Floats
    worse: Floats
    below: Floats | float = 0.0
    above: Floats | float = 0.0


@dataclass(frozen=True)
class Sketch:
    """What an error in each state does to the value, in few columns.

    Attributes
    ----------
    column, error : (states,) arrays
        Where each state's error was put, and that error with its random sign.
    carried : Values
        Of (states, columns) arrays.
    """

    column: Ints
    error: Floats
    carried: Values


def sketches(estimate: PolicyEstimate, unseen: Floats, seed: int) -> Iterator[Sketch]:
    """Carry an error of size `unseen` in each of the policy's pairs into the value.

    Doing so exactly takes a linear solve for each state. Where there are many, the errors of
    several are added with random signs and solved for together, which is called a *sketch*. Two can
    cancel there, so a second sketch groups the states differently. Both are the same at every look:
    a run that drew new ones would stop at the first in which errors happened to cancel.

    Under a horizon, one missed outcome acts at every stage at which its pair is taken. So those
    stages count as one source of error, with one column and one sign.
    """
    mdp, states = estimate.mdp, estimate.mdp.states
    source = np.arange(states)
    if mdp.stages:
        taken = first_largest(estimate.weight, mdp.first_pair) % (mdp.pairs // mdp.stages)
        source = np.unique(taken, return_inverse=True)[1]
    sources = int(source.max()) + 1
    rng = np.random.default_rng(seed)
    shared = next(width for most, width in _SKETCH_WIDTHS if sources <= most)
    if mdp.stages and states > _MOST_STAGED_STATES and sources > 2 * _SKETCH_WIDTHS[-1][1]:
        shared = _SKETCH_WIDTHS[-1][1]
    size = estimate.policy @ unseen
    for width in [shared, shared] if shared else [sources]:
        column = (rng.permutation(sources) % width)[source]
        error = np.copysign(size, (rng.random(sources) - 0.5)[source])
        right = np.zeros((states, width))
        right[np.arange(states), column] = error
        yield Sketch(column, error, estimate.carried(right))


def propagate(
    estimate: PolicyEstimate, deviations: Floats, carried: Values, guard: Guard, seed: int
) -> Errors:
    """Carry each pair's sampling error and its unseen outcomes into every advantage.

    `carried` is what the sampling errors do to the values.
    """
    model, mdp, policy, sizes = estimate.model, estimate.mdp, estimate.policy, estimate.model.sizes
    state = mdp.pair_state
    starts, columns, entries = unpack(mdp.transitions)
    matrix = starts, columns, model.criterion.present(entries)
    elapsed = np.ones(mdp.pairs) if mdp.duration is None else mdp.duration

    def errors_of(values: Values) -> _ValueErrors:
        gain = np.zeros(0) if values.bias is None else model.start @ values.value
        return np.ascontiguousarray(values.relative), gain, elapsed

    variance, work = np.empty(mdp.pairs), np.empty(deviations.shape[1])
    _variances(state, matrix, errors_of(carried), deviations, work, variance)

    # A loss in one of the policy's pairs, or a gain, may each favour some other action.
    better, worse = guard.better + guard.below, guard.worse + guard.above
    unseen = np.where(estimate.weight > 0, np.maximum(better, worse), better)
    rise, fall = (policy @ better)[state], (policy @ worse)[state]
    mean_rise, mean_fall = (policy @ guard.better)[state], (policy @ guard.worse)[state]
    ratio = np.maximum(sizes, 1) / np.maximum(policy @ sizes, 1)[state]
    worst = better
    squares = []
    sums = np.empty((3, mdp.pairs))
    for sketch in sketches(estimate, unseen, seed):
        work = np.empty(sketch.carried.value.shape[1])
        _influences(state, matrix, errors_of(sketch.carried), sketch.column, work, sums)
        here, elsewhere, total = sums
        if mdp.stages:  # A rival may be the policy's pair at another stage, and then acts twice.
            elsewhere = elsewhere + better * model.staged(model.pooled(estimate.weight) > 0)
        # In the pair's own state the sign of the influence is known, so one direction counts.
        error = sketch.error[state]
        influence = np.divide(here, error, out=np.zeros(mdp.pairs), where=error != 0)
        own = np.maximum(influence * rise, -influence * fall)
        # Under shared noise one draw can be better for the rival and worse for the policy at
        # once. It must then be missed by the longer of the two samples. It replaces the same draw
        # in both, so it is measured from their means.
        shared = np.maximum(influence * mean_rise, -influence * mean_fall)
        both = shared / np.maximum(ratio, 1) + guard.better * np.minimum(ratio, 1)
        worst = np.maximum(np.maximum(worst, elsewhere), np.maximum(own, both))
        squares.append(total + better**2)
    sampled, scattered = np.sqrt(variance), np.sqrt(sum(squares) / len(squares))
    settled = estimate.weight == 1
    sampled[settled] = scattered[settled] = worst[settled] = 0.0
    return Errors(deviations, unseen, sampled, scattered, worst)


def variance_shares(
    estimate: PolicyEstimate, errors: Errors, stake: Floats, misses: float, rng: np.random.Generator
) -> Floats:
    """Each pair's part in ``Σ stake``, if a stake is proportional to its advantage's variance.

    A pair's `stake` is what the uncertainty of its advantage costs. `misses` weighs unseen outcomes
    against sampling errors. With shared noise a pair's part can be negative: sampling it alone
    would spoil a cancellation.
    """
    mdp, sizes = estimate.mdp, estimate.model.sizes
    variance = errors.sampled**2 + (misses * errors.scattered) ** 2
    weight = np.divide(stake, variance, out=np.zeros(mdp.pairs), where=variance > 0)
    leader = first_largest(estimate.weight, mdp.first_pair)[mdp.pair_state]
    own = row_products(errors.deviations, errors.deviations) + (misses * errors.unseen) ** 2
    rivals = np.flatnonzero(weight)
    weight, leader = weight[rivals], leader[rivals]

    # Within a state. The covariance of two nested samples changes only with the longer one.
    covariance = np.empty(len(rivals))
    _covariances(errors.deviations, rivals, leader, covariance)
    longer = np.where(sizes[rivals] > sizes[leader], rivals, leader)
    share = totals(leader, weight, mdp.pairs) * own
    share -= totals(longer, 2 * weight * covariance, mdp.pairs)
    share[rivals] += weight * own[rivals]

    # Through the values of later states: the square of α(P_rival − P_leader)M, by random probes.
    size = estimate.model.criterion.present(np.sqrt(weight / _PROBES))
    signs, flow = rng.integers(1 << _PROBES, size=len(rivals)), np.zeros((mdp.states, _PROBES))
    _add_flows(unpack(mdp.transitions), rivals, leader, size, signs, flow)
    reach = estimate.chain.solve(flow, transposed=True, accuracy=_PROBE_ACCURACY)
    later: Floats = row_products(reach, reach)[mdp.pair_state] * estimate.weight**2 * own
    return np.asarray(share + later)


@inlined
def _step_back(pair: int, state: int, matrix: Unpacked, errors: _ValueErrors, out: Floats) -> None:
    """``out = (αP_sa − e_s)x − τ_sa·g`` for a pair of this state, where `matrix` is αP."""
    starts, columns, entries = matrix
    x, gain, elapsed = errors
    for j in range(len(out)):
        out[j] = -x[state, j]
    for j in range(len(gain)):
        out[j] -= elapsed[pair] * gain[j]
    for place in range(starts[pair], starts[pair + 1]):
        there, chance = columns[place], entries[place]
        for j in range(len(out)):
            out[j] += chance * x[there, j]


@vector_kernel
def _variances(
    pair_state: Ints,
    matrix: Unpacked,
    carried: _ValueErrors,
    deviations: Floats,
    error: Floats,
    variance: Floats,
) -> None:
    for pair in range(len(pair_state)):
        _step_back(pair, pair_state[pair], matrix, carried, error)
        total = 0.0
        for j in range(len(error)):
            total += (error[j] + deviations[pair, j]) ** 2
        variance[pair] = total


@vector_kernel
def _influences(
    pair_state: Ints,
    matrix: Unpacked,
    carried: _ValueErrors,
    column: Ints,
    error: Floats,
    sums: Floats,
) -> None:
    """Of a sketch's effects on each advantage: its state's, the largest other, and all squares."""
    for pair in range(len(pair_state)):
        state = pair_state[pair]
        _step_back(pair, state, matrix, carried, error)
        own, largest, squares = error[column[state]], 0.0, 0.0
        for j in range(len(error)):
            squares += error[j] * error[j]
            size = 0.0 if j == column[state] else abs(error[j])
            largest = size if size > largest else largest
        sums[0, pair], sums[1, pair], sums[2, pair] = own, largest, squares


@vector_kernel
def _covariances(deviations: Floats, first: Ints, second: Ints, covariance: Floats) -> None:
    for i in range(len(first)):
        total = 0.0
        for j in range(deviations.shape[1]):
            total += deviations[first[i], j] * deviations[second[i], j]
        covariance[i] = total


@vector_kernel
def _add_flows(
    matrix: Unpacked, rivals: Ints, leaders: Ints, sizes: Floats, signs: Ints, flow: Floats
) -> None:
    """Add ``±size·(P_rival − P_leader)`` to each column, by the bits of `signs`."""
    starts, columns, entries = matrix
    for i in range(len(rivals)):
        bits = signs[i]
        for pair, size in ((rivals[i], sizes[i]), (leaders[i], -sizes[i])):
            for place in range(starts[pair], starts[pair + 1]):
                there, amount = flow[columns[place]], size * entries[place]
                for j in range(_PROBES):
                    there[j] += amount if (bits >> j) & 1 else -amount

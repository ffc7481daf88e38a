"""How far the estimated advantages of a policy may be off, and which pairs are to blame.

Let ξ be the error in each pair's mean of ``r + αV``, and ``M = (I − αP_π)⁻¹``. To first order the
error of the value is ``Mξ_π``, and that of an advantage is ``ξ_sa + (αP_sa − e_s)Mξ_π``. Columns
of ξ whose squares sum to its variance are pushed through these maps, so no dense M is formed and
every correlation that shared noise brings is kept.
"""

from dataclasses import dataclass

import numpy as np

from dualmdp.certificates.fit import Fit
from dualmdp.core.arrays import Floats, Ints, first_largest, row_products, totals, unpack
from dualmdp.core.jit import vector_kernel

_PROBES = 16


@dataclass(frozen=True)
class Spread:
    """Errors in each pair, and what they make of each advantage.

    Attributes
    ----------
    deviations : (pairs, groups) array
        The sampling error of each pair.
    unseen : (pairs,) array
        What one outcome that was never drawn could do to the pair's mean, against the policy.
    value_deviations : (states, groups) array
        The sampling error of the value.
    sampled : (pairs,) array
        The standard error of each advantage.
    scattered : (pairs,) array
        The root sum of squares of what unseen outcomes in all pairs could add to each advantage.
    worst : (pairs,) array
        The most that an unseen outcome in any one state could add to it.
    """

    deviations: Floats
    unseen: Floats
    value_deviations: Floats
    sampled: Floats
    scattered: Floats
    worst: Floats


def carry(fit: Fit, unseen: Floats, rng: np.random.Generator) -> tuple[Floats, Ints, Floats]:
    """What an error of size `unseen` in each of the policy's pairs does to the value.

    Each state's error goes in a column of its own while states are few. Beyond that they share
    columns, with random signs. Gives the solved columns, and each state's column and signed error.
    """
    states = fit.mdp.states
    width = min(states, 64 if states <= 4096 else 16)
    column = rng.permutation(states) % width
    error = (fit.policy @ unseen) * rng.choice([-1.0, 1.0], states)
    right = np.zeros((states, width))
    right[np.arange(states), column] = error
    return fit.chain.solve(right, accuracy=fit.rough), column, error


def spread(
    fit: Fit, deviations: Floats, better: Floats, worse: Floats, rng: np.random.Generator
) -> Spread:
    """`better` and `worse` are how far one unseen outcome could move each pair's mean."""
    mdp, state, calls = fit.mdp, fit.mdp.pair_state, fit.estimate.calls
    # A loss in one of the policy's pairs, or a gain, may each favour some other action.
    unseen = np.where(fit.weight > 0, np.maximum(better, worse), better)
    value_deviations = fit.chain.solve(fit.policy @ deviations, accuracy=fit.rough)
    carried, column, error = carry(fit, unseen, rng)
    value_errors = np.hstack([value_deviations, carried])
    sums = np.empty((4, mdp.pairs))
    _propagate(
        state,
        *unpack(mdp.transitions),
        fit.goal.discount,
        deviations,
        value_errors,
        column,
        np.empty(value_errors.shape[1]),
        sums,
    )
    sums[:, fit.weight == 1] = 0.0
    variance, squares, elsewhere, here = sums
    rival = np.where(fit.weight == 1, 0.0, better)

    # In the pair's own state the sign of the influence is known, so only one direction counts.
    influence = np.divide(here, error[state], out=np.zeros(mdp.pairs), where=error[state] != 0)
    own = np.maximum(
        influence * (fit.policy @ better)[state], -influence * (fit.policy @ worse)[state]
    )
    # Under shared noise one draw can be the rival's windfall and the policy's disaster at once.
    # To stay unseen, it must then escape the longer of the two samples.
    ratio = np.maximum(calls, 1) / np.maximum(fit.policy @ calls, 1)[state]
    both = own / np.maximum(ratio, 1) + rival * np.minimum(ratio, 1)
    worst = np.maximum(np.maximum(both, elsewhere), np.maximum(own, rival))
    scattered = np.sqrt(squares + rival**2)
    return Spread(deviations, unseen, value_deviations, np.sqrt(variance), scattered, worst)


def blame(
    fit: Fit, errors: Spread, stake: Floats, misses: float, rng: np.random.Generator
) -> Floats:
    """Each pair's part in ``Σ stake``, if a stake falls in step with its advantage's variance.

    `misses` weighs unseen outcomes against sampling errors. With shared noise a pair's part can
    be negative: sampling it alone would spoil a cancellation.
    """
    mdp, calls = fit.mdp, fit.estimate.calls
    variance = errors.sampled**2 + (misses * errors.scattered) ** 2
    weight = np.divide(stake, variance, out=np.zeros(mdp.pairs), where=variance > 0)
    leader = first_largest(fit.weight, mdp.first_pair)[mdp.pair_state]
    own = row_products(errors.deviations, errors.deviations) + (misses * errors.unseen) ** 2
    rivals = np.flatnonzero(weight)
    weight, leader = weight[rivals], leader[rivals]

    # Within a state. The covariance of two nested samples changes only with the longer one.
    covariance = row_products(errors.deviations[rivals], errors.deviations[leader])
    longer = np.where(calls[rivals] > calls[leader], rivals, leader)
    share = totals(leader, weight, mdp.pairs) * own
    share -= totals(longer, 2 * weight * covariance, mdp.pairs)
    share[rivals] += weight * own[rivals]

    # Through the values of later states: the square of α(P_rival − P_leader)M, by random probes.
    size = fit.goal.discount * np.sqrt(weight / _PROBES)[:, None]
    probes = np.where(rng.integers(2, size=(len(rivals), _PROBES), dtype=bool), size, -size)
    flow = np.zeros((mdp.states, _PROBES))
    _add_flows(*unpack(mdp.transitions), rivals, leader, probes, flow)
    reach = fit.chain.solve(flow, transposed=True, accuracy=1e-2)
    later: Floats = row_products(reach, reach)[mdp.pair_state] * fit.weight**2 * own
    return np.asarray(share + later)


@vector_kernel
def _propagate(
    pair_state: Ints,
    starts: Ints,
    columns: Ints,
    entries: Floats,
    discount: float,
    deviations: Floats,
    value_errors: Floats,
    own_column: Ints,
    error: Floats,
    sums: Floats,
) -> None:
    """Apply ``αP_sa − e_s`` to the columns of `value_errors`, and summarise each result."""
    groups = deviations.shape[1]
    for pair in range(len(pair_state)):
        state = pair_state[pair]
        here = value_errors[state]
        for j in range(len(error)):
            error[j] = -here[j]
        for place in range(starts[pair], starts[pair + 1]):
            there, chance = value_errors[columns[place]], discount * entries[place]
            for j in range(len(error)):
                error[j] += chance * there[j]
        variance = largest = 0.0
        for j in range(groups):
            variance += (error[j] + deviations[pair, j]) ** 2
        own = error[groups + own_column[state]]
        error[groups + own_column[state]], squares = 0.0, own * own
        for j in range(groups, len(error)):
            squares += error[j] * error[j]
            largest = abs(error[j]) if abs(error[j]) > largest else largest
        sums[0, pair], sums[1, pair], sums[2, pair], sums[3, pair] = variance, squares, largest, own


@vector_kernel
def _add_flows(
    starts: Ints,
    columns: Ints,
    entries: Floats,
    rivals: Ints,
    leaders: Ints,
    probes: Floats,
    flow: Floats,
) -> None:
    for i in range(len(rivals)):
        for pair, sign in ((rivals[i], 1.0), (leaders[i], -1.0)):
            for place in range(starts[pair], starts[pair + 1]):
                for j in range(probes.shape[1]):
                    flow[columns[place], j] += sign * entries[place] * probes[i, j]

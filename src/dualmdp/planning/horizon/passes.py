"""Passes over the stages of a model that is the same at every stage, so is stored only once.

Values are (stages + 1, states) arrays. A state's *scale* is its value if every reward counted by
its absolute value. Scales are kept for two stages only, that of stage t in row ``t % 2``.
"""

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.planning.acyclic import TIE
from dualmdp.planning.bellman import LONG_ROW
from dualmdp.runtime.jit import Unpacked, inlined, kernel, vector_kernel

ERROR_PER_STAGE = TIE + 4
"""Times one row's rounding and the scale: what each stage that is left adds to a state's error.

A tie may lose `TIE` of these. Rounding may raise the optimum by 1 and lower the policy's value by
1, and the other 2 cover the rounding of the scale itself.
"""

Model = tuple[Ints, Unpacked, bool, Floats, float]
"""Each state's first pair, the transitions, whether columns rise, the rewards and the discount."""


@vector_kernel
def _dense_mean(
    place: np.uint64, column: np.uint64, size: np.uint64, entries: Floats, later: Floats
) -> float:
    total = 0.0
    for i in range(size):
        total += entries[place + np.uint64(i)] * later[column + np.uint64(i)]
    return total


@inlined
def _mean(pair: np.uint64, matrix: Unpacked, ordered: bool, later: Floats) -> float:
    starts, columns, entries = matrix
    begin, end = np.uint64(starts[pair]), np.uint64(starts[pair + np.uint64(1)])
    size = np.int64(end - begin)
    if size >= LONG_ROW and ordered and columns[end - np.uint64(1)] - columns[begin] == size - 1:
        return _dense_mean(begin, np.uint64(columns[begin]), end - begin, entries, later)
    total = 0.0
    for place in range(begin, end):
        total += entries[place] * later[columns[place]]
    return total


@kernel
def optimise(
    low: int,
    high: int,
    latest: int,
    earliest: int,
    drift: float,
    largest: float,
    model: Model,
    rounding: float,
    ends: bool,
    one_sign: bool,
    ceilings: tuple[Floats, Floats],
    held: Ints,
    scales: Floats,
    value: Floats,
    choice: Ints,
    errors: Floats,
) -> tuple[float, float]:
    """Backward induction on the states from `low` to `high`, from stage `latest` to `earliest`.

    From one stage to the one before, no pair's ``r + αPV`` rises by more than α times the largest
    rise in V. `drift` is the sum of those rises. So a pair is worth at most its ceiling plus
    `drift`, and is skipped if that is clearly below the pair that its state `held` a stage later.
    `ceilings` has one for each pair, and for each state the highest among those not held.

    `largest` bounds every scale so far. It is given back with `drift`. If all payoffs have
    `one_sign`, a scale is just the size of the value.
    """
    first_pair, matrix, ordered, reward, discount = model
    ceiling, rivals = ceilings
    stages, one = len(value) - 1, np.uint64(1)
    for stage in range(latest, earliest - 1, -1):
        later, now = value[stage + 1], value[stage]
        later_scale, scale = scales[(stage + 1) % 2], scales[stage % 2]
        chosen, error, first_of_stage = choice[stage], errors[stage], stage * len(reward)
        relative = ERROR_PER_STAGE * rounding * (stages - stage)
        # No pair that is further than this below the best can be the best but for rounding.
        blur = 4 * relative * largest
        rise = 0.0 if ends else -np.inf
        for state in range(np.uint64(low), np.uint64(high)):
            if held[state] < 0:
                now[state], chosen[state], error[state] = later[state], -1, 0.0
                continue
            pair = np.uint64(held[state])
            best = reward[pair] + discount * _mean(pair, matrix, ordered, later)
            floor = best - 2 * relative * abs(best) - blur - drift
            first, last = np.uint64(first_pair[state]), np.uint64(first_pair[state + one])
            if rivals[state] >= floor:
                top, second = best - drift, -np.inf
                ceiling[pair] = -np.inf
                kept, kept_ceiling = pair, top
                for other in range(first, last):
                    bound = ceiling[other]
                    if bound >= floor:
                        worth = reward[other] + discount * _mean(other, matrix, ordered, later)
                        bound = ceiling[other] = worth - drift
                        if worth > best:
                            best, pair = worth, other
                            floor = best - 2 * relative * abs(best) - blur - drift
                            bound, top = top, bound
                    second = bound if bound > second else second
                ceiling[kept] = kept_ceiling
                rivals[state], held[state] = second, pair
            size = abs(best)
            if not one_sign:
                size = abs(reward[pair]) + discount * _mean(pair, matrix, ordered, later_scale)
            if rivals[state] >= floor:
                own, top_pair = size, pair
                for other in range(first, last):
                    if ceiling[other] < floor or other == top_pair:
                        continue
                    gap = best - reward[other] - discount * _mean(other, matrix, ordered, later)
                    other_size = own
                    if not one_sign:
                        future = _mean(other, matrix, ordered, later_scale)
                        other_size = abs(reward[other]) + discount * future
                    if other < pair and gap <= TIE * rounding * min(own, other_size):
                        pair, gap = other, 0.0
                    size = max(size, other_size - max(gap, 0.0) / relative)
            if not one_sign:
                scale[state] = size
            now[state], error[state] = best, relative * size
            chosen[state] = first_of_stage + np.int64(pair)
            step = best - later[state]
            rise = step if step > rise else rise
            largest = size if size > largest else largest
        drift += discount * rise
        drift += 4 * rounding * (abs(drift) + largest)
    return drift, largest


@kernel
def evaluate(
    model: Model, policy: Unpacked, rounding: float, scales: Floats, value: Floats, errors: Floats
) -> None:
    """Fill in the earlier values of a policy. Where it has no action, `value` is kept."""
    _, matrix, ordered, reward, discount = model
    first_taken, taken, chances = policy
    stages, states = len(value) - 1, value.shape[1]
    for stage in range(stages - 1, -1, -1):
        later, later_scale = value[stage + 1], scales[(stage + 1) % 2]
        for state in range(states):
            row = stage * states + state
            total = value[stage, state]
            size = abs(total)
            for place in range(first_taken[row], first_taken[row + 1]):
                pair, chance = np.uint64(taken[place] - stage * len(reward)), chances[place]
                total += chance * (reward[pair] + discount * _mean(pair, matrix, ordered, later))
                future = _mean(pair, matrix, ordered, later_scale)
                size += chance * (abs(reward[pair]) + discount * future)
            value[stage, state], scales[stage % 2, state] = total, size
            if first_taken[row] < first_taken[row + 1]:
                errors[stage, state] = ERROR_PER_STAGE * rounding * (stages - stage) * size


@kernel
def visit(model: Model, policy: Unpacked, visits: Floats, occupancy: Floats) -> None:
    """Carry the start in ``visits[0]`` forward, and add each pair's visits to `occupancy`."""
    _, (starts, columns, entries), _, reward, discount = model
    first_taken, taken, chances = policy
    states = visits.shape[1]
    for stage in range((len(first_taken) - 1) // states - 1):
        now, following = visits[stage % 2], visits[(stage + 1) % 2]
        for state in range(states):
            row, reached = stage * states + state, now[state]
            if reached == 0:
                continue
            now[state] = 0.0
            for place in range(first_taken[row], first_taken[row + 1]):
                pair, weight = taken[place] - stage * len(reward), reached * chances[place]
                occupancy[taken[place]] += weight
                for entry in range(starts[pair], starts[pair + 1]):
                    following[columns[entry]] += discount * weight * entries[entry]

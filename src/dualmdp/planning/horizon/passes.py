"""Passes over the stages of a model that is the same at every stage, so is stored only once.

Values are (stages + 1, states) arrays. A state's *scale* is its value if every reward counted by
its absolute value. The scales of stage t are in row ``t % len(scales)``, so two rows are enough.

From one stage to the one before, no pair's ``r + αPV`` rises by more than α times the largest rise
in V. The *drift* is the sum of those amounts so far, and a pair's *ceiling* is its value less the
drift when it was last worked out. It is skipped while ceiling plus drift is clearly below the best
(Hastings's test). A state is *open* if that does not rule out all but its leading pair.

Each step of a stage is a small kernel of its own: as one loop they took half as long again.
"""

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.planning.acyclic import TIE
from dualmdp.planning.bellman import LONG_ROW
from dualmdp.runtime.jit import Unpacked, kernel, subroutine, vector_kernel

ERROR_PER_STAGE = TIE + 4
"""Times one row's rounding and the scale: what each stage that is left adds to a state's error.

A tie may lose `TIE` of these. Rounding may raise the optimum by 1 and lower the policy's value by
1, and the other 2 cover the rounding of the scale itself.
"""

Model = tuple[Ints, Unpacked, bool, Floats, float]
"""Each state's first pair, the transitions, whether columns rise, the rewards and the discount."""

Skipping = tuple[Ints, Floats, Floats, Ints, Floats]
"""Each state's leading pair, and the highest ceiling of its others. Each pair's ceiling, or none if
a state's pairs are taken together. Room for a list of states, and for the values of their pairs."""

Copies = tuple[Ints, Floats, Ints, Floats]
"""For each state, a pair with its reward, and its row padded to one width. Or all are empty."""

Results = tuple[Floats, Ints, Floats]
"""The values, the choices and the scales. No scales are kept if all payoffs have one sign."""

Vectors = tuple[Floats, Floats, Floats, Floats]
"""The values of the later stage and of this one, and then their scales."""

Progress = tuple[int, float, float, float]
"""The stage to be done, the drift, the least by which a value will rise, and the largest scale."""

Change = tuple[float, float, float, int]
"""Of a stage: the least and most rise in value, the largest scale, and the pairs worked out."""

_BLOCK = 1024
"""States that go through the steps of a stage together, so that their rows stay in the cache."""

_0, _1, _2, _3, _4 = map(np.uint64, range(5))  # Unsigned indices need no test for wrapping round.


@vector_kernel
def _dense_sum(
    place: np.uint64, column: np.uint64, size: np.uint64, entries: Floats, x: Floats
) -> float:
    total = 0.0
    for i in range(size):
        total += entries[place + np.uint64(i)] * x[column + np.uint64(i)]
    return total


@subroutine
def _sparse_sum(at: np.uint64, end: np.uint64, columns: Ints, entries: Floats, x: Floats) -> float:
    """Four terms at a time, as the compiler's own unrolling is slow to start on short rows."""
    total = 0.0
    while at + _4 <= end:
        front = entries[at] * x[columns[at]] + entries[at + _1] * x[columns[at + _1]]
        back = entries[at + _2] * x[columns[at + _2]] + entries[at + _3] * x[columns[at + _3]]
        total += front + back
        at += _4
    if at < end:
        total += entries[at] * x[columns[at]]
        if at + _1 < end:
            total += entries[at + _1] * x[columns[at + _1]]
            if at + _2 < end:
                total += entries[at + _2] * x[columns[at + _2]]
    return total


@subroutine
def _mean(pair: int | np.uint64, matrix: Unpacked, ordered: bool, x: Floats) -> float:
    starts, columns, entries = matrix
    begin, end = np.uint64(starts[pair]), np.uint64(starts[pair + _1])
    size = end - begin
    if ordered and size >= np.uint64(LONG_ROW) and columns[end - _1] - columns[begin] == size - _1:
        return _dense_sum(begin, np.uint64(columns[begin]), size, entries, x)
    return _sparse_sum(begin, end, columns, entries, x)


@kernel
def one_sign(reward: Floats, final: Floats) -> bool:
    """Whether no payoff can cancel another, so that a scale is just the size of the value."""
    gains = losses = False
    for i in range(len(reward)):
        gains, losses = gains | (reward[i] > 0), losses | (reward[i] < 0)
    for i in range(len(final)):
        gains, losses = gains | (final[i] > 0), losses | (final[i] < 0)
    return not (gains and losses)


@kernel
def _list_open(
    low: int, high: int, margin: float, later: Floats, skipping: Skipping, listed: Ints
) -> tuple[np.int64, np.int64]:
    """List open states from the front, and others that act from the back. Gives where they end."""
    leader, rivals, _, _, _ = skipping
    front, back = _0, np.uint64(high - low)
    for state in range(np.uint64(low), np.uint64(high)):
        if leader[state] >= 0:
            is_open = np.uint64(rivals[state] + margin >= later[state])
            listed[front] = listed[back - _1] = state
            front, back = front + is_open, back - (_1 - is_open)
    return np.int64(front), np.int64(back)


@kernel
def _follow(states: Ints, model: Model, pairs: Ints, absolute: bool, x: Floats, y: Floats) -> None:
    """``y = r + αPx`` for the given pair of each state, or the same with ``|r|``."""
    _, matrix, ordered, reward, discount = model
    for state in states:
        pair = np.uint64(pairs[state])
        paid = abs(reward[pair]) if absolute else reward[pair]
        y[state] = paid + discount * _mean(pair, matrix, ordered, x)


@kernel
def _follow_copies(
    states: Ints, model: Model, pairs: Ints, copies: Copies, absolute: bool, x: Floats, y: Floats
) -> None:
    """As `_follow`, from copies of the rows, which it keeps up to date."""
    _, (starts, columns, entries), _, reward, discount = model
    copied, copied_reward, copied_columns, copied_entries = copies
    width = np.uint64(len(copied_entries) // len(copied))
    for state in states:
        begin, pair = state * width, np.uint64(pairs[state])
        if copied[state] != pairs[state]:
            copied[state], copied_reward[state] = pair, reward[pair]
            for j in range(width):
                inside = starts[pair] + j < starts[pair + _1]
                copied_columns[begin + j] = columns[starts[pair] + j] if inside else state
                copied_entries[begin + j] = entries[starts[pair] + j] if inside else 0.0
        paid = abs(copied_reward[state]) if absolute else copied_reward[state]
        future = _sparse_sum(begin, begin + width, copied_columns, copied_entries, x)
        y[state] = paid + discount * future


@vector_kernel
def _try_all(
    states: Ints, model: Model, drift: float, skipping: Skipping, later: Floats, now: Floats
) -> int:
    """Find each state's best pair, without a branch that depends on values. Gives the pairs."""
    first_pair, (starts, columns, entries), _, reward, discount = model
    leader, rivals, _, _, worths = skipping
    count = _0
    for state in states:
        pair, last = np.uint64(first_pair[state]), np.uint64(first_pair[state + _1])
        best_pair, best, second = pair, -np.inf, -np.inf
        while pair < last:
            begin, end = np.uint64(starts[pair]), np.uint64(starts[pair + _1])
            worth = reward[pair] + discount * _sparse_sum(begin, end, columns, entries, later)
            worths[count] = worth
            lower = worth if worth < best else best
            second = lower if lower > second else second
            best_pair = pair if worth > best else best_pair
            best = worth if worth > best else best
            pair, count = pair + _1, count + _1
        now[state], leader[state], rivals[state] = best, best_pair, second - drift
    return int(np.int64(count))


@kernel
def _try_some(
    states: Ints,
    model: Model,
    drift: float,
    blur: tuple[float, float],
    skipping: Skipping,
    later: Floats,
    now: Floats,
) -> int:
    """Find each state's best pair, by those whose ceilings come near it. Gives their number."""
    first_pair, matrix, ordered, reward, discount = model
    leader, rivals, ceiling, _, _ = skipping
    count = len(states)
    for state in states:
        best_pair = held = np.uint64(leader[state])
        best = kept = reward[held] + discount * _mean(held, matrix, ordered, later)
        floor, second = _just_below(best, blur) - drift, -np.inf
        ceiling[held] = -np.inf
        for pair in range(np.uint64(first_pair[state]), np.uint64(first_pair[state + _1])):
            bound = ceiling[pair]
            if bound >= floor:
                worth = reward[pair] + discount * _mean(pair, matrix, ordered, later)
                bound = ceiling[pair] = worth - drift
                count += 1
                if worth > best:
                    bound, floor = best - drift, _just_below(worth, blur) - drift
                    best, best_pair = worth, np.uint64(pair)
            second = bound if bound > second else second
        ceiling[held] = kept - drift
        now[state], leader[state], rivals[state] = best, best_pair, second
    return count


@subroutine
def _just_below(best: float, blur: tuple[float, float]) -> float:
    """The value below which a pair cannot be the best, whatever the errors of rounding."""
    return best - blur[0] * abs(best) - blur[1]


@kernel
def one_stage(
    low: int,
    high: int,
    progress: Progress,
    model: Model,
    rounding: float,
    skipping: Skipping,
    copies: Copies,
    results: Results,
) -> Change:
    """Back up the states from `low` to `high`."""
    stage, drift, least_rise, largest = progress
    first_pair, _, _, reward, _ = model
    leader, rivals, ceiling, listed, worths = skipping
    value, choice, scales = results
    later, now, chosen = value[stage + 1], value[stage], choice[stage]
    later_scale = scales[(stage + 1) % len(scales)] if len(scales) else later
    scale = scales[stage % len(scales)] if len(scales) else now
    # Each thread has a part of the room to itself.
    skipping = leader, rivals, ceiling, listed, worths[first_pair[low] :]
    relative = ERROR_PER_STAGE * rounding * (len(value) - 1 - stage)
    blur = 2 * relative, 4 * relative * largest
    margin = drift - least_rise + 2 * blur[1]
    least, most, worked_out = np.inf, -np.inf, high - low
    for begin in range(low, high, _BLOCK):
        end = min(begin + _BLOCK, high)
        block = listed[low : low + end - begin]
        front, back = _list_open(begin, end, margin, later, skipping, block)
        open_states, settled = block[:front], block[back:]
        if len(ceiling):
            worked_out += _try_some(open_states, model, drift, blur, skipping, later, now)
        else:
            worked_out += _try_all(open_states, model, drift, skipping, later, now)
        for absolute in range(2 if len(scales) else 1):
            x, y = (later_scale, scale) if absolute else (later, now)
            if len(copies[0]):
                _follow_copies(settled, model, leader, copies, absolute > 0, x, y)
            else:
                _follow(settled, model, leader, absolute > 0, x, y)
            if absolute:
                _follow(open_states, model, leader, absolute > 0, x, y)
        vectors = later, now, later_scale, scale
        _break_ties(open_states, model, drift, blur, rounding, len(scales) > 0, skipping, vectors)
        change = _record(begin, end, stage * len(reward), leader, vectors, chosen)
        least, most, largest = min(least, change[0]), max(most, change[1]), max(largest, change[2])
    return least, most, largest, worked_out


@kernel
def _record(
    low: int, high: int, offset: int, leader: Ints, vectors: Vectors, chosen: Ints
) -> tuple[float, float, float]:
    """Choose the leaders and keep terminal worths. Gives the extreme rises and largest scale."""
    later, now, later_scale, scale = vectors
    terminal = False
    for state in range(np.uint64(low), np.uint64(high)):
        chosen[state] = offset + leader[state]
        terminal |= leader[state] < 0
    if terminal:
        for state in range(np.uint64(low), np.uint64(high)):
            if leader[state] < 0:
                now[state], scale[state], chosen[state] = later[state], later_scale[state], -1
    least, most, largest = np.inf, -np.inf, 0.0
    for state in range(np.uint64(low), np.uint64(high)):
        rise, size = now[state] - later[state], abs(scale[state])
        least, most = least if least < rise else rise, most if most > rise else rise
        largest = largest if largest > size else size
    return least, most, largest


@kernel
def _break_ties(
    states: Ints,
    model: Model,
    drift: float,
    blur: tuple[float, float],
    rounding: float,
    both_signs: bool,
    skipping: Skipping,
    vectors: Vectors,
) -> None:
    """Let the first pair that is within rounding of the best lead. A tied state stays open.

    A pair that may be the best but for its errors raises its state's scale enough to cover them.
    """
    first_pair, matrix, ordered, reward, discount = model
    leader, rivals, ceiling, _, worths = skipping
    later, now, later_scale, scale = vectors
    count = _0
    for state in states:
        first, last = np.uint64(first_pair[state]), np.uint64(first_pair[state + _1])
        place, count = count, count + (last - first)
        best, best_pair = now[state], np.uint64(leader[state])
        near = _just_below(best, blur)
        if rivals[state] < near - drift:
            continue
        best_size, rivals[state] = abs(scale[state]), best - drift
        for pair in range(first, last if both_signs else best_pair):
            if pair == best_pair or (len(ceiling) and ceiling[pair] < near - drift):
                continue
            if len(ceiling):
                worth = reward[pair] + discount * _mean(pair, matrix, ordered, later)
            else:
                worth = worths[place + (pair - first)]
            if worth < near:
                continue
            gap, size = best - worth, best_size
            if both_signs:
                size = abs(reward[pair]) + discount * _mean(pair, matrix, ordered, later_scale)
            if np.int64(pair) < leader[state] and gap <= TIE * rounding * min(best_size, size):
                leader[state], gap = pair, 0.0
            if not both_signs and gap == 0:
                break
            if both_signs:
                scale[state] = max(scale[state], size - gap / (blur[0] / 2))


@kernel
def advance(
    progress: Progress, change: Change, discount: float, rounding: float, ends: bool
) -> Progress:
    """Where things stand after a stage. The end of a run is worth 0 at every stage."""
    stage, drift, _, _ = progress
    least, most, largest, _ = change
    if ends:
        least, most = min(least, 0.0), max(most, 0.0)
    drift += discount * most + 4 * rounding * (abs(drift) + largest)
    return stage - 1, drift, discount * least, largest


@kernel
def many_stages(
    most_pairs: int,
    ends: bool,
    progress: Progress,
    model: Model,
    rounding: float,
    skipping: Skipping,
    copies: Copies,
    results: Results,
) -> tuple[Progress, int]:
    """Go back until so many pairs are worked out. Also gives their number in the last stage."""
    low = int(np.int64(0))  # For a literal, `one_stage` would be compiled a second time.
    high, discount = len(model[0]) - 1, model[4]
    while True:
        change = one_stage(low, high, progress, model, rounding, skipping, copies, results)
        progress = advance(progress, change, discount, rounding, ends)
        most_pairs -= change[3]
        if progress[0] < 0 or most_pairs <= 0:
            return progress, change[3]


@kernel
def evaluate(model: Model, policy: Unpacked, value: Floats, scales: Floats) -> float:
    """Fill in a policy's values, except where it has no action. Gives the largest scale."""
    _, matrix, ordered, reward, discount = model
    first_taken, taken, chances = policy
    stages, states = len(value) - 1, value.shape[1]
    largest = 0.0
    for stage in range(stages - 1, -1, -1):
        later, later_scale = value[stage + 1], scales[(stage + 1) % len(scales)]
        scale = scales[stage % len(scales)]
        for state in range(states):
            row = stage * states + state
            total = value[stage, state]
            size = abs(total)
            for place in range(first_taken[row], first_taken[row + 1]):
                pair, chance = np.uint64(taken[place] - stage * len(reward)), chances[place]
                total += chance * (reward[pair] + discount * _mean(pair, matrix, ordered, later))
                future = _mean(pair, matrix, ordered, later_scale)
                size += chance * (abs(reward[pair]) + discount * future)
            value[stage, state], scale[state] = total, size
            largest = max(largest, size)
    return largest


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

"""The kernels behind `Counts`, and the layout of the arrays that they work on."""

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.runtime.jit import kernel, vector_kernel

# Columns of a pair's record of one payoff. Sums are about its first amount, to keep their digits.
FIRST, SQUARES, LOWEST, HIGHEST, SUMS = range(5)


# Columns of an entry, which is one successor of one pair. A pair's entries form a linked list.
PAIR, STATE, PREVIOUS = range(3)


@kernel
def count(
    pairs: Ints,
    next_states: Ints,
    payoffs: Floats,
    discounts: Floats,
    interleaved: bool,
    sizes: Ints,
    group_sizes: Ints,
    records: Floats,
    last_entry: Ints,
    entries: Ints,
    visits: Ints,
    weights: Floats,
    used: int,
    entry_of_state: Ints,
) -> int:
    """`weights` sums the outcomes' `discounts` as `visits` counts them, unless there are none."""
    groups, weighted = visits.shape[1], len(discounts) > 0
    current, shift = -1, 0
    for i in range(len(pairs)):
        pair, state = pairs[i], next_states[i]
        draw = sizes[pair]
        if pair != current:
            # Calls come in runs of one pair, so one table by state serves to find its entries.
            current, shift = pair, 0
            while (draw - 1) >> shift >= groups:
                shift += 1
            entry = last_entry[pair]
            while entry >= 0:
                entry_of_state[entries[entry, STATE]] = entry
                entry = entries[entry, PREVIOUS]
        if not interleaved and draw >> shift == groups:
            shift += 1
            _merge_groups(group_sizes[pair])
            for k in range(len(payoffs)):
                _merge_groups(records[pair, k, SUMS:])
            entry = last_entry[pair]
            while entry >= 0:
                _merge_groups(visits[entry])
                if weighted:
                    _merge_groups(weights[entry])
                entry = entries[entry, PREVIOUS]
        group = draw & (groups - 1) if interleaved else draw >> shift
        for k in range(len(payoffs)):
            record, amount = records[pair, k], payoffs[k, i]
            if draw == 0:
                record[FIRST] = record[LOWEST] = record[HIGHEST] = amount
            offset = amount - record[FIRST]
            record[SUMS + group] += offset
            record[SQUARES] += offset * offset
            if amount < record[LOWEST]:
                record[LOWEST] = amount
            if amount > record[HIGHEST]:
                record[HIGHEST] = amount
        sizes[pair] = draw + 1
        group_sizes[pair, group] += 1
        if state < 0:
            continue
        entry = entry_of_state[state]
        if entry >= used or entries[entry, PAIR] != pair or entries[entry, STATE] != state:
            entry = used
            used += 1
            entries[entry, PAIR], entries[entry, STATE] = pair, state
            entries[entry, PREVIOUS] = last_entry[pair]
            last_entry[pair] = entry_of_state[state] = entry
        visits[entry, group] += 1
        if weighted:
            weights[entry, group] += discounts[i]
    return used


@kernel
def link(entries: Ints, last_entry: Ints) -> None:
    for entry in range(len(entries)):
        entries[entry, PREVIOUS] = last_entry[entries[entry, PAIR]]
        last_entry[entries[entry, PAIR]] = entry


@kernel
def _merge_groups(totals: Ints | Floats) -> None:
    for group in range(len(totals)):
        merged = 2 * group + 1 < len(totals)
        totals[group] = totals[2 * group] + totals[2 * group + 1] if merged else 0


@kernel
def fill_rows(
    entries: Ints,
    visits: Ints,
    sizes: Ints,
    free: Ints,
    order: Ints,
    columns: Ints,
    probability: Floats,
    endings: Ints,
) -> None:
    for entry in range(len(order)):
        pair, total = entries[entry, PAIR], 0
        for group in range(visits.shape[1]):
            total += int(visits[entry, group])
        place = free[pair]
        free[pair] += 1
        order[place], columns[place] = entry, entries[entry, STATE]
        probability[place] = total / sizes[pair]
        endings[pair] -= total


@vector_kernel
def deviate(
    starts: Ints,
    columns: Ints,
    order: Ints,
    visits: Ints | Floats,
    group_sizes: Ints,
    records: Floats,
    future: Floats,
    deviations: Floats,
) -> None:
    groups = visits.shape[1]
    for pair in range(len(deviations)):
        totals = deviations[pair]
        for group in range(groups):
            totals[group] = records[pair, SUMS + group]
        for place in range(starts[pair], starts[pair + 1]):
            counted, worth = visits[order[place]], future[columns[place]]
            for group in range(groups):
                totals[group] += counted[group] * worth
        total, size = 0.0, 1e-300
        for group in range(groups):
            total += totals[group]
            size += group_sizes[pair, group]
        scale = np.sqrt(groups / (groups - 1)) / size
        for group in range(groups):
            totals[group] = (totals[group] - group_sizes[pair, group] * (total / size)) * scale

"""A model with the stage in its state, for what must treat the stages as one model."""

import numpy as np

from dualmdp.core.arrays import Floats, Ints, sparse
from dualmdp.core.errors import InputError
from dualmdp.core.mdp import MDP
from dualmdp.planning.horizon.room import WAY_OUT, require_room

_MOST_INDICES = 2**31 - 1

_BYTES_PER_ENTRY, _BYTES_PER_PAIR, _BYTES_PER_STATE = 24, 40, 100
"""The unrolled model, and as much again for a policy's rows, its values and its occupancy."""


def unrolled(mdp: MDP, stages: int) -> MDP:
    """The model over that many decisions, numbered as `MDP.stages` says.

    Each stage stores its entries in the order of `mdp`, so ``transitions.data`` is that of `mdp`,
    repeated. The final worths become those of the last stage's states, which are terminal.
    """
    matrix, states = mdp.transitions, mdp.states
    contents = f"the {matrix.nnz:,} transitions of {states:,} states"
    if max(stages * matrix.nnz, stages * mdp.pairs, (stages + 1) * states) > _MOST_INDICES:
        raise InputError(
            f"a horizon of {stages:,} is too long to keep {contents} for every stage, as "
            f"constraints and certificates must: the limit is {_MOST_INDICES:,} in all; {WAY_OUT}"
        )
    size = _BYTES_PER_ENTRY * matrix.nnz + _BYTES_PER_PAIR * mdp.pairs + _BYTES_PER_STATE * states
    require_room(stages, size, contents)

    first_pair = _repeated(mdp.first_pair[:-1], mdp.pairs, stages)
    starts = _repeated(matrix.indptr[:-1], matrix.nnz, stages)
    transitions = sparse(
        np.append(starts, np.int32(stages * matrix.nnz)),
        _repeated(matrix.indices[: matrix.nnz] + states, states, stages),
        np.tile(matrix.data[: matrix.nnz], stages),
        (stages + 1) * states,
    )
    worths = None
    if mdp.terminal_values is not None or mdp.final_values is not None:
        worths = np.append(np.tile(terminal_worths(mdp), stages), final_worths(mdp))
    return MDP(
        np.append(first_pair, np.full(states + 1, stages * mdp.pairs)),
        transitions,
        np.tile(mdp.reward, stages),
        ends=True,
        terminal_values=worths,
        stages=stages,
    )


def terminal_worths(mdp: MDP) -> Floats:
    return np.zeros(mdp.states) if mdp.terminal_values is None else mdp.terminal_values


def final_worths(mdp: MDP) -> Floats:
    return terminal_worths(mdp) if mdp.final_values is None else mdp.final_values


def _repeated(numbers: Ints, step: int, stages: int) -> Ints:
    """The numbers once for each stage, each time higher by `step`."""
    return np.asarray(step * np.arange(stages, dtype=numbers.dtype)[:, None] + numbers).ravel()

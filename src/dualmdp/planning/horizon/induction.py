"""Backward induction on a model that is the same at every stage, in memory for its results only."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from dualmdp.core.arrays import Floats, Ints, Sparse, unpack
from dualmdp.core.mdp import MDP
from dualmdp.planning.acyclic import row_rounding
from dualmdp.planning.horizon import passes
from dualmdp.planning.horizon.room import require_room
from dualmdp.planning.horizon.unrolling import final_worths, terminal_worths
from dualmdp.planning.optimum import RELATIVE_TOLERANCE
from dualmdp.planning.values import Optimum
from dualmdp.runtime import threads

_BYTES_PER_STATE = 56
"""At each stage: the value, its error, the choice, the policy's row, and a copy to read them."""

_ENTRIES_PER_CALL = 10**8
"""A kernel returns after about so many entries, a tenth of a second, so that Ctrl-C is heard."""


class StagedOptimum(Optimum):
    """An optimum whose pairs, over all stages, may be too many for 32-bit indices."""

    @cached_property
    def policy(self) -> Sparse:
        acts = self.choice >= 0
        starts = np.zeros(len(acts) + 1, self.choice.dtype)
        np.cumsum(acts, out=starts[1:])
        parts = np.ones(starts[-1]), self.choice[acts], starts
        return csr_array(parts, shape=(len(acts), self.pairs))


class Induction:
    """A model over so many stages. Results are numbered as `MDP.stages` says."""

    def __init__(self, mdp: MDP, discount: float, stages: int) -> None:
        contents = f"the values and actions of {mdp.states:,} states"
        require_room(stages, _BYTES_PER_STATE * mdp.states, contents)
        self._mdp, self._discount, self._stages = mdp, discount, stages
        self._matrix = unpack(mdp.transitions)
        ordered = bool(mdp.transitions.has_canonical_format)
        self._model = mdp.first_pair, self._matrix, ordered, mdp.reward, float(discount)
        self._shape = stages + 1, mdp.states

    def optimise(self, tolerance: float | None) -> Optimum:
        mdp, stages, final = self._mdp, self._stages, final_worths(self._mdp)
        rounding = row_rounding(self._matrix[0])
        value, errors = np.empty(self._shape), np.empty(self._shape)
        wide = (stages + 1) * max(mdp.pairs, mdp.states) >= 2**31
        choice = np.empty(self._shape, np.int64 if wide else np.int32)
        value[-1], errors[-1], choice[-1] = final, 0.0, -1
        scales = np.abs([final, final])
        lowest = min(mdp.reward.min(initial=0.0), final.min())
        one_sign = lowest >= 0 or max(mdp.reward.max(initial=0.0), final.max()) <= 0
        ceilings = np.full(mdp.pairs, np.inf), np.full(mdp.states, np.inf)
        held = np.where(np.diff(mdp.first_pair) > 0, mdp.first_pair[:-1], -1)
        given = self._model, rounding, mdp.ends, bool(one_sign), ceilings, held
        outputs = scales, value, choice, errors

        parts = threads.stretches(self._matrix[0][mdp.first_pair])
        # Threads must wait for each other after every stage.
        at_once = 1 if len(parts) > 1 else _ENTRIES_PER_CALL // (mdp.transitions.nnz + 1) + 1
        drift, largest = 0.0, float(scales.max())
        for latest in range(stages - 1, -1, -at_once):
            progress = latest, max(latest - at_once + 1, 0), drift, largest
            ends = threads.over(parts, passes.optimise, *progress, *given, *outputs)
            drift, largest = map(max, zip(*ends, strict=True))
        return self._optimum(value, choice.ravel(), errors, rounding, tolerance)

    def evaluate(self, policy: Sparse, tolerance: float | None) -> Optimum:
        """As in `Criterion.evaluate`, the choices count the states in which the policy acts."""
        value, errors = np.empty(self._shape), np.zeros(self._shape)
        value[:-1], value[-1] = terminal_worths(self._mdp), final_worths(self._mdp)
        rounding = row_rounding(self._matrix[0]) + row_rounding(policy.indptr)
        scales = np.abs([value[-1], value[-1]])
        rows = policy.indptr, policy.indices, policy.data
        passes.evaluate(self._model, rows, rounding, scales, value, errors)
        acts = np.diff(policy.indptr) > 0
        choice = np.where(acts, acts.cumsum() - 1, -1)
        return self._optimum(value, choice, errors, rounding, tolerance)

    def occupancy(self, policy: Sparse, start: Floats) -> Floats:
        self._require_room_for_pairs("occupancy")
        occupancy = np.zeros(self._stages * self._mdp.pairs)
        visits = np.array([start, np.zeros(len(start))])
        passes.visit(self._model, (policy.indptr, policy.indices, policy.data), visits, occupancy)
        return occupancy

    def advantage(self, value: Floats) -> Floats:
        self._require_room_for_pairs("losses")
        mdp, value = self._mdp, value.reshape(self._shape)
        advantage = np.empty((self._stages, mdp.pairs))
        for stage in range(self._stages):
            future = self._discount * (mdp.transitions @ value[stage + 1])
            advantage[stage] = mdp.reward + future - value[stage, mdp.pair_state]
        return advantage.ravel()

    def _require_room_for_pairs(self, what: str) -> None:
        pairs = self._mdp.pairs
        require_room(self._stages, 16 * pairs, f"the {what} of {pairs:,} state-action pairs")

    def _optimum(
        self, value: Floats, choice: Ints, errors: Floats, rounding: float, tolerance: float | None
    ) -> Optimum:
        """Each error is the state's scale times a factor that is the same throughout a stage."""
        allowed: float | Floats
        per_stage = passes.ERROR_PER_STAGE * rounding
        if tolerance is None and per_stage * self._stages <= RELATIVE_TOLERANCE:
            allowed = np.inf  # Every state is within the default, so no array is spent on it.
        elif tolerance:
            allowed = tolerance
        else:
            left = np.arange(self._stages, -1, -1).clip(1)[:, None]
            allowed = (errors * (RELATIVE_TOLERANCE / per_stage / left)).ravel()
        pairs = self._stages * self._mdp.pairs
        return StagedOptimum(value.ravel(), choice, pairs, errors.ravel(), allowed)

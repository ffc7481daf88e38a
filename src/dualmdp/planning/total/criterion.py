"""The total criterion."""

from dataclasses import dataclass

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Sparse, offsets, sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.bellman import ChainRows
from dualmdp.planning.chain import Chain
from dualmdp.planning.components import closed_classes, reached
from dualmdp.planning.criterion import Criterion
from dualmdp.planning.total import optimum
from dualmdp.planning.total.cycles import EndlessGain
from dualmdp.planning.values import Optimum, Values


@dataclass(frozen=True)
class Total(Criterion):
    """The expected sum of all rewards. It is -inf in a state that risks an endless loss.

    Attributes
    ----------
    timed : bool
        The transitions hold a discount that goes by durations. Only messages depend on this.
    """

    timed: bool = False

    def optimise(
        self, mdp: MDP, tolerance: float | None = None, guess: Floats | None = None
    ) -> Optimum:
        try:
            return optimum.optimise(mdp, tolerance, guess)
        except EndlessGain as error:
            raise EndlessGain(error.state, error.gains, timed=self.timed) from None

    def chain(self, mdp: MDP, policy: Sparse) -> Chain:
        """The run ends on entering a closed class, whose states then count as terminal ones."""
        moves = policy @ mdp.transitions
        return _ending_at(moves, closed_classes(moves).inside)

    def policy_values(self, mdp: MDP, policy: Sparse) -> Values:
        return Values(self.evaluate(mdp, policy, 0.0).value)

    def occupancy(self, mdp: MDP, policy: Sparse, start: Floats) -> Floats:
        """Each pair's expected visits, which are inf in a closed class that can be reached."""
        start = np.pad(start, (0, mdp.states - len(start)))
        moves = policy @ mdp.transitions
        closed = closed_classes(moves).inside
        visits = _ending_at(moves, closed).visits(start)
        if closed.any():
            visits[closed] = np.where(reached(moves, start > 0)[closed], np.inf, 0.0)
        return np.asarray(visits @ policy)

    def advantage(self, mdp: MDP, values: Values) -> Floats:
        """A pair that risks an endless loss has -inf, or 0 if its state's value is -inf too."""
        lost = np.isneginf(values.value)
        if not lost.any():
            return super().advantage(mdp, values)
        finite = super().advantage(mdp, Values(np.where(lost, 0.0, values.value)))
        risky, hopeless = mdp.transitions @ lost.astype(float) > 0, lost[mdp.pair_state]
        return np.select([risky & hopeless, risky, hopeless], [0.0, -np.inf, np.inf], finite)


def _ending_at(moves: Sparse, closed: Bools) -> Chain:
    if closed.any():
        sizes = np.diff(moves.indptr)
        kept = np.repeat(~closed, sizes)
        starts = offsets(np.where(closed, 0, sizes))
        moves = sparse(starts, moves.indices[kept], moves.data[kept], len(closed))
    return Chain(ChainRows.of(moves), 1.0, ends=True)

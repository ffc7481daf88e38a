"""Policy iteration among the policies that end the run."""

import math
from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.planning.chain import UNDERFLOW, Chain
from dualmdp.planning.greedy import Greedy
from dualmdp.planning.total import kernels
from dualmdp.planning.total.quotient import Quotient

# These trade the number of rounds against the work in each, and were tuned on the models of
# benchmarks/total.py. No bound rests on them.
_PATIENCE = 8  # Rounds with no change of policy that fail to halve the residual, before giving up.
_LEFT = 0.03  # While the policy changes, an evaluation leaves this part of the residual.
_FIRST_PASSES, _PASSES = 4, 2  # Of Gauss-Seidel, before the first evaluation and after each.
_MANY_CHANGES = 0.003  # The fraction of states that must change for passes to follow.
_MARKING_PASSES = 6  # Over a policy's rows, to show that it ends, before a search is made.


class Iteration:
    """A value, and a policy that ends, of `model` with the rewards `reward`."""

    def __init__(self, model: Quotient, reward: Floats, choice: Ints) -> None:
        self._model = model
        self._greedy = greedy = Greedy(replace(model.mdp, reward=reward), 1.0)
        greedy.adopt(choice, np.ones(len(choice), np.bool_))
        self.value, self.choice, self.rounding = greedy.value, greedy.choice, greedy.rounding
        self._reward, self._paid, self._leak = reward, reward[choice], model.graph.leak[choice]
        self.chain = Chain(greedy.rows, 1.0, ends=True, leak=self._leak)

    def start_from(self, guess: Floats, *, rough: bool) -> None:
        self._greedy.move(guess)
        if rough:
            self._greedy.relax_forward(_FIRST_PASSES)
        self.improve(1e-9)

    def residuals(self) -> tuple[Floats, Floats]:
        """The policy's ``r + PV − V``, and the size of its terms, ``|r| + P|V|``."""
        return self.chain.residuals(self._paid, self.value)

    def settle(self, relative: float, margin: float | Floats, ceiling: float = math.inf) -> None:
        """Iterate until no state can gain more than `margin`, or `relative` times its terms.

        It gives up when rounding stops all progress, or when a value passes `ceiling`.
        """
        greedy, states = self._greedy, len(self.value)
        least, idle, changed = math.inf, 0.0, 1
        residual, allowed = self._wrong(relative, margin)
        while True:
            size = float(np.abs(residual).max())
            if size < least / 2:
                least, idle = size, 0.0
            else:  # A true improvement reaches at least one more state in each round.
                idle += _PATIENCE / (states + 100) if changed else 1.0
            enough = max(_LEFT * size if changed else 0.0, allowed.min() / 2)
            exact = self._step(residual, enough)
            if not greedy.largest <= ceiling:
                return
            # A gain within the error of the evaluation could switch to a tied but far slower pair.
            noise = 0.0 if exact or not changed else _LEFT * enough / (greedy.largest + size)
            if greedy.can_relax and changed > _MANY_CHANGES * states and not exact:
                greedy.relax_forward(_PASSES)
            changed, _ = self.improve(max(relative / 2, noise))
            residual, allowed = self._wrong(relative, margin)
            if not residual.any() and noise > relative / 2:
                changed += self.improve(relative / 2)[0]
                residual, allowed = self._wrong(relative, margin)
            if idle > _PATIENCE or not residual.any() or (exact and not changed):
                return
            if exact and greedy.can_relax:
                greedy.relax(_FIRST_PASSES, afresh=False)
                self.improve(relative / 2)

    def evaluate(self) -> None:
        """Bring the value to the policy's, as nearly as rounding allows."""
        least, idle = math.inf, 0
        while idle <= _PATIENCE:
            residual, allowed = self._wrong(0.0, 0.0)
            size = np.abs(residual).max()
            if self._step(residual, allowed.min() / 2) or size == 0:
                return
            least, idle = (size, 0) if size < least / 2 else (least, idle + 1)

    def improve(self, relative: float) -> tuple[int, bool]:
        """Switch to the pairs that gain more than `relative` times the value.

        States from which the run would then never end keep their former choice. Gives the number
        of switches, and whether there were such states.
        """
        greedy, graph, before = self._greedy, self._model.graph, self.choice.copy()
        greedy.rounding = max(relative, 2 * self.rounding)
        if not greedy.improve().changed:
            return 0, False
        arrives = graph.leak[self.choice] > 0
        if not kernels.mark_arrivals(greedy.rows[:], arrives, _MARKING_PASSES):
            arrives = graph.can_reach(arrives, self._model.marked(self.choice))
            greedy.adopt(before, ~arrives)
        switched = np.flatnonzero(self.choice != before)
        self._paid[switched] = self._reward[self.choice[switched]]
        self._leak[switched] = graph.leak[self.choice[switched]]
        self.chain.rows_changed()
        return len(switched), not arrives.all()

    def _step(self, residual: Floats, enough: float) -> bool:
        """Move towards the policy's value. Gives whether it was found directly.

        A direct solve is accurate however long the run, where a correction magnifies rounding.
        """
        value = self.chain.solve_directly(self._paid)
        if value is not None:
            self._greedy.move(value - self.value)
            self.value[:] = value
        elif residual.any():
            self._greedy.move(self.chain.correction(self.value, residual, enough))
        return value is not None

    def _wrong(self, relative: float, margin: float | Floats) -> tuple[Floats, Floats]:
        """The residuals that are above what is allowed, with 0 for the rest, and what is."""
        residual, magnitude = self.residuals()
        allowed = np.maximum(max(relative, 2 * self.rounding) * magnitude, margin + UNDERFLOW)
        return residual * (np.abs(residual) > allowed), allowed

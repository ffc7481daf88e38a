"""Policy iteration among the policies that end the run."""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.planning.chain import UNDERFLOW, Chain
from dualmdp.planning.greedy import PASSES, Greedy
from dualmdp.planning.total.quotient import Quotient

_DAMPED = 1 - 2.0**-49
"""The discount at which corrections are solved for, so that no system is singular by rounding.

Residuals are not discounted, so this only slows the evaluation of runs of over 1e14 steps.
"""

_PATIENCE = 8
"""Rounds that may pass without progress before rounding is taken to have stopped it."""


class Iteration:
    """A value, and a policy that ends, of `model` with the rewards `reward`."""

    def __init__(self, model: Quotient, reward: Floats, choice: Ints) -> None:
        self._model = model
        self._greedy = greedy = Greedy(replace(model.mdp, reward=reward), 1.0)
        greedy.adopt(choice, np.ones(len(choice), np.bool_))
        self.value, self.choice, self.rounding = greedy.value, greedy.choice, greedy.rounding
        self._exact = Chain(greedy.rows, 1.0, ends=True)
        self.chain = Chain(greedy.rows, _DAMPED, ends=True)

    def start_from(self, guess: Floats) -> None:
        self._greedy.move(guess)
        self.improve(1e-9)

    def residuals(self) -> tuple[Floats, Floats]:
        """The policy's ``r + PV − V``, and the size of its terms, ``|r| + P|V|``."""
        return self._exact.residuals(self._greedy.reward, self.value)

    def settle(self, relative: float, margin: float | Floats = 0.0) -> None:
        """Iterate until no state can gain more than `margin`, or `relative` times its terms."""
        for _ in range(self._model.mdp.states + 100):
            self.evaluate(relative, margin)
            before = self.choice.copy()
            self.improve(relative)
            if (before == self.choice).all() or not self._wrong(relative, margin)[0].any():
                return
            self.relax(relative)

    def evaluate(self, relative: float, margin: float | Floats = 0.0) -> None:
        """Bring the value to the policy's. Each correction is for the largest states still wrong."""
        least, idle = np.inf, 0
        while idle <= _PATIENCE:
            residual, allowed = self._wrong(relative / 16, margin / 2)
            size = np.abs(residual).max()
            if size == 0:
                return
            least, idle = (size, 0) if size < least / 2 else (least, idle + 1)
            self._greedy.move(self.chain.correction(self.value, residual, allowed.min() / 4))

    def improve(self, relative: float) -> Bools:
        """Switch to the pairs that gain more than `relative` times the value.

        Gives the states from which the run would then never end. Those keep their former choice.
        """
        greedy, before = self._greedy, self.choice.copy()
        greedy.rounding = max(relative, 2 * self.rounding)
        if not greedy.improve().changed:
            return np.zeros(len(before), np.bool_)
        trapped = self._model.trapped(self.choice)
        greedy.adopt(before, trapped)
        self.chain.rows_changed()
        return trapped

    def relax(self, relative: float) -> None:
        if self._greedy.can_relax:
            self._greedy.relax(PASSES, afresh=False)
            self.improve(relative)

    def _wrong(self, relative: float, margin: float | Floats) -> tuple[Floats, Floats]:
        """The residuals that are above what is allowed, with 0 for the rest, and what is."""
        residual, magnitude = self.residuals()
        allowed = np.maximum(max(relative, 2 * self.rounding) * magnitude, margin + UNDERFLOW)
        residual[np.abs(residual) <= allowed] = 0.0
        return residual, allowed

"""What every ready problem offers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import pdtr

from dualmdp.api.model import Model
from dualmdp.api.simulator import Simulator
from dualmdp.core.arrays import Floats


class Problem:
    """A simulator, the exact model of the same problem, and the discount usually taken for it.

    Parameters
    ----------
    step, outcomes : callable
        As `Simulator` and `Model.from_outcomes` take them.
    **spaces
        `states`, `actions` and any of `start`, `terminal` and `minimize`, which both share.

    Attributes
    ----------
    simulator : Simulator
    model : Model
        Built when first used.
    discount : float
    """

    def __init__(
        self,
        step: Callable[..., Any],
        outcomes: Callable[[Any, Any], Any],
        *,
        discount: float,
        reward_range: tuple[float, float],
        can_end: bool = True,
        **spaces: Any,
    ) -> None:
        self.simulator = Simulator(step, reward_range=reward_range, can_end=can_end, **spaces)
        self.discount = discount
        self._outcomes, self._spaces = outcomes, spaces

    @cached_property
    def model(self) -> Model:
        return Model.from_outcomes(self._outcomes, **self._spaces)

    def __repr__(self) -> str:
        return f"<Problem at discount {self.discount}: {self.simulator!r}>"


def capped_poisson(mean: float, cap: int) -> Floats:
    """The probabilities that ``min(Poisson(mean), cap)`` is 0, 1, ..., cap."""
    return np.diff(pdtr(np.arange(cap), mean), prepend=0.0, append=1.0)

"""What a fitted run arrives at, with rewards to be maximised."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from dualmdp.approximation.network import Network
from dualmdp.approximation.policy import ActionsOf
from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.goal import Goal
from dualmdp.core.solution import Round, Status
from dualmdp.core.state_form import StateForm


@dataclass(frozen=True)
class BaselineComparison:
    """The baseline's value, and the gain of the best fitted policy over it.

    The baseline is `kept` as the result's policy unless that gain is shown to be real.
    """

    value: float
    gain: float
    gain_interval: tuple[float, float]
    kept: bool


@dataclass(frozen=True)
class FittedConclusion:
    """
    Attributes
    ----------
    policy : FittedPolicy, or the baseline as the user gave it
    value : Network or None
        It has one output, which is the bias under the average.
    start_value, value_interval
        From runs that the fit never saw. NaN and None if there were none.
    visited : (states, parts) array
        A fair sample, with repeats, of the states in which `policy` decided.
    visited_stages : (states,) array or None
        Their stages, under a horizon.
    actions_of : callable or None
        None if every state has the same actions, which are then `actions`.
    side_costs : dict
        In the user's sign.
    """

    goal: Goal
    form: StateForm
    policy: Any
    value: Network | None
    status: Status
    start_value: float
    value_interval: tuple[float, float] | None
    confidence: float
    visited: Floats
    visited_stages: Ints | None = None
    actions_of: ActionsOf | None = None
    actions: tuple[Hashable, ...] = ()
    side_costs: dict[str, float] = field(default_factory=dict)
    baseline: BaselineComparison | None = None
    calls: int = 0
    repeats: int = 0
    seed: int | None = None
    history: tuple[Round, ...] = ()
    notes: tuple[str, ...] = ()

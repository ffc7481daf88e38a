"""What a solver or a method arrives at, before labels are put back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from dualmdp.core.arrays import Floats, Ints, Sparse


@dataclass(frozen=True)
class Solution:
    """A primal and a dual solution.

    Attributes
    ----------
    value : (states,) array
        NaN where nothing is known.
    policy : (states, pairs) sparse array
        A terminal state, or one of which nothing is known, has an empty row.
    occupancy : callable
        Computes the (pairs,) expected discounted visits, which many users never ask for.
    losses : callable
        Computes what is lost by taking each pair once before the policy, NaN where not known.
    """

    value: Floats
    policy: Sparse
    occupancy: Callable[[], Floats]
    losses: Callable[[], Floats]


@dataclass(frozen=True)
class Certificate:
    """How far from optimal a policy can be, and what it is worth.

    Attributes
    ----------
    regret : float
        A bound on the distance between the optimal value and the policy's true value, averaged
        over ``start``, in the units of the reward or cost.
    value_interval : (float, float)
        Holds the policy's true value from ``start``.
    confidence : float
        The probability that both statements hold together.
    kind : {"exact", "rigorous", "asymptotic"}
    """

    regret: float
    value_interval: tuple[float, float]
    confidence: float
    kind: Literal["exact", "rigorous", "asymptotic"]


class Status(StrEnum):
    """Why a run stopped. Each member equals its lower-case name."""

    SOLVED = "solved"
    COMPLETED = "completed"
    CERTIFIED = "certified"
    BUDGET_EXHAUSTED = "budget_exhausted"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    INSUFFICIENT_DATA = "insufficient_data"


@dataclass(frozen=True)
class Round:
    """Where a run stood at the end of one round.

    Attributes
    ----------
    calls : int
        Calls made so far.
    value : float
        The estimated value from ``start``.
    regret : float or None
        The bound on regret, if the run has a certificate.
    """

    calls: int
    value: float
    regret: float | None


@dataclass(frozen=True)
class Outcome:
    """All that a verb found, still in integers and with rewards to be maximised.

    Attributes
    ----------
    open_states : array or None
        The states in which the certificate cannot yet rule out a better action.
    reward_range : (float, float) or None
        The range that the certificate used.
    """

    solution: Solution
    certificate: Certificate | None
    status: Status
    calls: int = 0
    history: tuple[Round, ...] = ()
    open_states: Ints | None = None
    reward_range: tuple[float, float] | None = None

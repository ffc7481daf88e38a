"""One run as a state machine: ask for a round, be told its outcomes, look, and stop or go on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dualmdp.certificates.asymptotic import Asymptotic, replicates_for
from dualmdp.certificates.fit import Bound, Fit
from dualmdp.certificates.rigorous import Rigorous
from dualmdp.core.arrays import Sparse
from dualmdp.core.counts import Counts
from dualmdp.core.errors import InputError, UnsoundError
from dualmdp.core.mdp import END
from dualmdp.core.solution import Certificate, Outcome, Round, Status
from dualmdp.core.space import Space
from dualmdp.core.transitions import Plan, Transitions
from dualmdp.driver.settings import COUNTING_METHODS, Settings
from dualmdp.methods.base import Method
from dualmdp.methods.guided import Design, Guided
from dualmdp.methods.spd import StochasticPrimalDual
from dualmdp.methods.streaming import Streaming
from dualmdp.sampling.atlas import endless
from dualmdp.sampling.bits import Noise


def noise_for(settings: Settings, possible: bool, pairs: int) -> Noise:
    """The most structure that the simulator, the method and the certificate can take."""
    if not (possible and settings.structured) or settings.method.startswith("spd"):
        return Noise(settings.seed)
    if settings.guarantee == "rigorous":
        shared = not settings.goal.discovering
        return Noise(settings.seed, shared=shared, inverted=shared)
    replicates = replicates_for(pairs) if settings.guarantee else 1
    return Noise(settings.seed, True, True, replicates, True)


@dataclass(frozen=True)
class _Grader:
    fit: Callable[[], Fit]
    certify: Callable[[Fit, int], Bound]


class Run:
    """Joins a method to a certificate and a stopping rule. It knows nothing of simulators.

    `fixed` gives the policy to evaluate, for the states known so far.
    """

    def __init__(
        self,
        settings: Settings,
        space: Space,
        noise: Noise,
        fixed: Callable[[], Sparse] | None = None,
    ) -> None:
        self.settings, self.space = settings, space
        if self.budget < space.pairs:
            raise InputError(
                f"budget is {self.budget:,}, too small to try each of the {space.pairs:,} "
                f"state-action pairs once; give at least that, and {100 * space.pairs:,} or more "
                "for a good policy"
            )
        self.calls = 0
        self.history: list[Round] = []
        self._told = 0
        self._bound: Bound | None = None
        self._looked_at = 0
        self._grader: _Grader | None = None
        self._method = self._choose_method(noise, fixed)

    @property
    def budget(self) -> int:
        return self.settings.budget_for(self.space)

    @property
    def regret(self) -> float | None:
        """The bound at the last look."""
        return self._bound.regret if self._bound else None

    def ask(self) -> Plan | None:
        """The next round, or None if the run is over. The last round must have been told."""
        if not self._method.surveying:
            self._look()
        if self._certified() or self.calls >= self.budget:
            return None
        shares = self._bound.shares if self._bound else None
        return self._method.ask(self.budget - self.calls, shares, self._growth())

    def tell(self, block: Transitions, calls: int) -> None:
        """Take in outcomes, for which `calls` calls were spent."""
        self.calls += calls
        if not self.settings.goal.can_end and block.next_state.min(initial=0) == END:
            pair = self.space.describe(block.pair[block.next_state.argmin()])
            raise UnsoundError(f"for {pair}, step returned done=True; leave out can_end=False")
        if self.settings.guarantee == "rigorous":
            strays = self.settings.goal.outside_range(block.reward)
            if len(strays):
                self._take(block)
                raise UnsoundError(
                    f"for {self.space.describe(block.pair[strays[0]])}, "
                    f"{self.settings.goal.describe_stray(block.reward[strays[0]])}; "
                    "a rigorous certificate rests on that range, so widen it"
                )
        self._take(block)

    def void_certificate(self) -> None:
        self._grader = self._bound = None

    def check_discovery_ended(self) -> None:
        """Refuse a run whose whole budget went on finding states."""
        still_finding = not self.history and isinstance(self._method, Guided)
        if still_finding and self.calls >= self.budget and not self._method.counts.calls.all():  # type: ignore[attr-defined]
            raise InputError(
                f"the budget of {self.budget:,} calls ran out before every state-action pair was "
                f"tried: {len(self.space.states):,} states had been found, and new ones were still "
                f"appearing, such as {self.space.states[-1]!r}. "
                f"If they are finite, raise budget. {endless(self.space.states[-1])}"
            )

    def outcome(self, status: Status | None = None) -> Outcome | None:
        """Where the run stands, or None before any outcome. Without `status`, it has ended."""
        if not self._told:
            return None
        self._look()
        if status is None:
            missed = (
                Status.COMPLETED if self.settings.tolerance is None else Status.BUDGET_EXHAUSTED
            )
            status = Status.CERTIFIED if self._certified() else missed
        solution = self._method.candidate()
        start = self.space.distribution(self.settings.goal.start)
        if status == Status.COMPLETED and np.isnan(solution.value[start > 0]).any():
            status = Status.INSUFFICIENT_DATA
        certificate = open_states = reward_range = None
        if self._grader and self._bound:
            fit = self._grader.fit()
            low, high = np.clip(self._bound.interval(), fit.limits.floor, fit.limits.ceiling)
            certificate = Certificate(
                self._bound.regret,
                (float(low), float(high)),
                self.settings.confidence,
                "rigorous" if self.settings.guarantee == "rigorous" else "asymptotic",
            )
            open_states = np.unique(fit.mdp.pair_state[self._bound.open_pairs])
            reward_range = float(fit.limits.low), float(fit.limits.high)
        return Outcome(
            solution,
            certificate,
            status,
            self.calls,
            tuple(self.history),
            open_states,
            reward_range,
        )

    def _take(self, block: Transitions) -> None:
        if len(block):
            self._told += len(block)
            self._method.tell(block)

    def _look(self) -> None:
        if self._looked_at == self._told:
            return
        if self._grader:
            self._bound = self._grader.certify(self._grader.fit(), len(self.history))
        start = self.space.distribution(self.settings.goal.start)
        value = float(start @ np.nan_to_num(self._method.candidate().value))
        self.history.append(Round(self.calls, value, self.regret))
        self._looked_at = self._told

    def _certified(self) -> bool:
        tolerance = self.settings.tolerance
        if tolerance is None or self._bound is None or self._looked_at != self._told:
            return False
        return self._bound.regret <= tolerance if tolerance else not self._bound.open_pairs.any()

    def _growth(self) -> float:
        """Small rounds near the tolerance overshoot it less, and large ones spend fewer looks."""
        tolerance = self.settings.tolerance
        if tolerance is None or self._bound is None:
            return 0.3
        if not tolerance:
            return 0.15
        return float(np.clip(0.15 * np.log(self._bound.regret / tolerance), 0.1, 0.5))

    def _choose_method(self, noise: Noise, fixed: Callable[[], Sparse] | None) -> Method:
        settings, goal = self.settings, self.settings.goal
        if settings.method == "streaming":
            return Streaming(self.space, goal)
        if settings.method not in COUNTING_METHODS:
            printed = settings.method == "spd-printed"
            return StochasticPrimalDual(
                self.space, goal.discount, self.budget, settings.seed, printed
            )
        if settings.guarantee == "asymptotic":
            counts = Counts(self.space, replicates_for(self.space.pairs), interleaved=True)
        else:
            counts = Counts(
                self.space, 4 if noise.stratified else 16, interleaved=not noise.stratified
            )
        foreseen = not (settings.open_ended or goal.discovering)
        design = Design(
            uniform=settings.method == "uniform",
            doubling=noise.stratified,
            coupled=noise.shared and settings.guarantee != "rigorous",
            for_bound=settings.tolerance is not None,
            calls_per_pair=self.budget / self.space.pairs if foreseen else None,
            seed=settings.seed,
        )
        method = Guided(counts, goal, design, fixed)
        risk, exact = 1 - settings.confidence, settings.tolerance == 0
        if settings.guarantee == "rigorous":
            self._grader = _Grader(method.fit, Rigorous(risk, exact))
        elif settings.guarantee:
            self._grader = _Grader(method.fit, Asymptotic(risk, exact, settings.seed))
        return method

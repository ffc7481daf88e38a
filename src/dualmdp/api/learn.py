"""Learning from a simulator."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from dualmdp.api.log import Log
from dualmdp.api.notes import run_notes
from dualmdp.api.result import Result
from dualmdp.api.simulator import Simulator
from dualmdp.core import checks
from dualmdp.core.errors import DualMDPError, InputError, show
from dualmdp.core.policies import GivenPolicy
from dualmdp.core.solution import Outcome, Status
from dualmdp.driver.assembly import method_for, noise_for
from dualmdp.driver.checkpoint import Checkpoint
from dualmdp.driver.interrupts import Interrupts
from dualmdp.driver.loop import drive
from dualmdp.driver.run import Run
from dualmdp.driver.settings import Settings, settings
from dualmdp.io.archive import FilePath
from dualmdp.methods.guided import Guided
from dualmdp.report.progress import Update, progress_bar
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.dispatch import Dispatcher
from dualmdp.sampling.source import Source

_MOST_PROCESSES = 512


def learn(
    simulator: Simulator | Log,
    *,
    discount: float,
    budget: int | None = None,
    tolerance: float | None = None,
    time_limit: float | None = None,
    confidence: float = 0.95,
    guarantee: str | None = "asymptotic",
    method: str = "guided",
    noise: str = "structured",
    reward_range: tuple[float, float] | None = None,
    start: Any = None,
    constraints: dict[str, float] | None = None,
    side_cost_ranges: dict[str, tuple[float, float]] | None = None,
    seed: int | None = None,
    workers: int = 1,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the best policy of a simulator, and bound how far from optimal it is.

    Parameters
    ----------
    simulator : Simulator or Log
        From a log, the policy keeps to the logged behaviour wherever it cannot be shown better.
        Then the options that concern sampling do not apply.
    discount : float
        At least 0 and below 1.
    budget : int, optional
        A hard cap on calls of the step. The default is 256 for each pair, and at least 100,000.
        With a tolerance or a time limit it is 16,384 for each pair, and at least 20 million.
    tolerance : float, optional
        Stop as soon as regret is certified to be at most this. 0 asks for proof of the optimal
        action in every state. It needs `reward_range`.
    time_limit : float, optional
        Seconds after which no more calls are started.
    confidence : float
        The probability with which the certificate holds.
    guarantee : {"asymptotic", "rigorous", None}
        None skips the certificate, and gets a better policy from a fixed budget.
    method : {"guided", "uniform", "streaming", "spd", "spd-printed"}
        "uniform" samples all pairs alike. "streaming" needs memory only for the pairs, however
        many successors they have. "spd" is Wang and Chen's algorithm, and "spd-printed" the same
        with the dual radius as their paper prints it. The last three give no certificate.
    noise : {"structured", "independent"}
        Structured noise gives each call the same distribution, with far less error in the mean.
    reward_range, side_cost_ranges, start : optional
        Override the simulator's.
    constraints : mapping, optional
        From the name of a side cost to a cap on its expected discounted total from `start`. The
        policy keeps to them all with the stated confidence, or the status is "insufficient_data".
    seed : int, optional
        The same seed gives the same result. Without one, ``result.seed`` has the one drawn.
    workers : int
        Processes that make the calls. The result does not depend on their number.
    executor : concurrent.futures.Executor, optional
        Makes the calls instead, such as Dask's ``client.get_executor(pure=False)``.
    checkpoint : path, optional
        Kept up to date during the run. The same call resumes from it, and one with a larger budget
        or a tighter tolerance carries on.
    progress : bool, optional
        Show a bar on standard error. The default is to do so on a terminal.

    Returns
    -------
    Result
        After Ctrl-C, the result so far, with the status "interrupted".

    Raises
    ------
    InputError, SimulatorError
        If samples had been taken, the error's ``result`` holds what they show.

    Examples
    --------
    >>> from dualmdp import problems
    >>> result = learn(problems.forest().simulator, discount=0.9, tolerance=0.1, seed=0)
    >>> result.status, result.policy[2]
    (<Status.CERTIFIED: 'certified'>, 'wait')
    """
    if not isinstance(simulator, Simulator | Log):
        raise InputError(
            f"learn takes a Simulator or a Log, not {show(simulator)}; "
            "wrap a step function in Simulator(), "
            "take a ready problem's .simulator, or call solve on a Model"
        )
    checked = settings(
        simulator._goal(discount, start, reward_range, constraints, side_cost_ranges),
        method=method,
        guarantee=guarantee,
        noise=noise,
        budget=budget,
        tolerance=tolerance,
        time_limit=time_limit,
        confidence=confidence,
        seed=seed,
    )
    return sample(simulator, checked, progress, workers, executor, checkpoint)


def sample(
    simulator: Simulator | Log,
    checked: Settings,
    progress: bool | None,
    workers: int = 1,
    executor: Executor | None = None,
    path: FilePath | None = None,
    policy: Any = None,
    noise: Callable[[int], Noise] | None = None,
    finished: Callable[[Run], None] | None = None,
) -> Result:
    """Run to the end: to learn or, given a `policy`, to evaluate it."""
    if isinstance(simulator, Log):
        sampling: dict[str, Any] = {
            "budget": checked.budget,
            "time_limit": checked.time_limit,
            "checkpoint": path,
        }
        sampling |= {
            "executor": executor,
            "workers": workers != 1,
            "method": checked.method != "guided",
        }
        for name in (name for name, given in sampling.items() if given):
            raise InputError(f"{name} concerns sampling, and a log is used whole; leave it out")
        return simulator._study(checked if checked.seed_given else replace(checked, seed=0), policy)
    checkpoint = Checkpoint(path)
    checked = checkpoint.seeded(checked)
    noise = noise or partial(noise_for, checked, simulator._structured)
    source = simulator._source(checked.goal, noise)
    given = None if policy is None else GivenPolicy(policy, source.space)
    method = method_for(checked, source.space, source.noise, given.matrix if given else None)
    run = Run(checked, source.space, method)
    dispatcher = _dispatcher(source, checked.time_limit, workers, executor)
    with Interrupts() as interrupts:
        try:
            with closing(dispatcher), progress_bar(progress) as update:
                with interrupts.allowed():
                    checkpoint.attach(run, source)
                report = partial(_report, update, run)
                status = drive(run, source, dispatcher, interrupts.allowed, checkpoint, report)
        except DualMDPError as error:
            if run.told and not (checkpoint.refused or (given and given.failed)):
                error.result = result_of(run, Status.INTERRUPTED)
            raise
        if not run.told:
            raise KeyboardInterrupt
        if finished:
            finished(run)
        return result_of(run, status, dispatcher.repeats + checkpoint.repeats)


def learn_for_discounts(
    simulator: Simulator,
    discounts: list[float],
    *,
    start: Any = None,
    reward_range: Any = None,
    **options: Any,
) -> list[Result]:
    """A result for each discount from one set of samples, spread evenly so as to suit them all."""
    for name in options.keys() & {"tolerance", "method", "guarantee", "confidence"}:
        raise InputError(
            f"a sweep over discounts shares its samples and gives no certificate; leave out {name}"
        )
    running = [
        options.pop(name, usual)
        for name, usual in (("progress", None), ("workers", 1), ("executor", None))
    ]
    options = {name: options.get(name) for name in ("budget", "time_limit", "seed")} | {
        "noise": options.get("noise", "structured")
    }
    goal = simulator._goal(max(discounts), start, reward_range)
    checked, runs = settings(goal, method="uniform", guarantee=None, **options), list[Run]()
    whole = sample(simulator, checked, running[0], running[1], running[2], finished=runs.append)
    method, results = runs[0].method, []
    assert isinstance(method, Guided)
    note = "There is no certificate: the same samples served every discount."
    for discount in discounts:
        outcome = Outcome(method.at_discount(discount), None, whole.status, whole.calls)
        results.append(
            Result.of(outcome, whole.space, replace(goal, discount=discount), whole.seed, [note])
        )
    return results


def _dispatcher(
    source: Source, time_limit: float | None, workers: Any, executor: Any
) -> Dispatcher:
    workers = checks.whole("workers", workers)
    if executor is None and workers == 1:
        return Dispatcher(source, time_limit)
    if executor is None and workers > _MOST_PROCESSES:
        raise InputError(
            f"workers is {workers:,}; for more than {_MOST_PROCESSES}, pass an executor"
        )
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor is {show(executor)}; it must be a concurrent.futures.Executor, "
            "such as a Dask client's get_executor(pure=False)"
        )
    from dualmdp.sampling.workers import Workers

    return Workers(source, time_limit, workers, executor)


def _report(update: Update, run: Run) -> None:
    update(run.calls, run.budget, run.regret)


def result_of(
    run: Run, status: Status | None, repeats: int = 0, notes: Sequence[str] = ()
) -> Result:
    outcome, given = run.outcome(status), run.settings
    notes = [*notes, *run_notes(run, outcome)]
    return Result.of(outcome, run.space, given.goal, given.seed, notes, repeats)

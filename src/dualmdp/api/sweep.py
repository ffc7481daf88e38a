"""Solving over a range of one parameter."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from dualmdp.api import figures
from dualmdp.api.learn import learn
from dualmdp.api.log import Log
from dualmdp.api.model import Model
from dualmdp.api.result import Result
from dualmdp.api.simulator import Simulator
from dualmdp.core import checks
from dualmdp.core.errors import DualMDPError, InfeasibleError, InputError, show
from dualmdp.core.objective import Objective
from dualmdp.core.solution import Status
from dualmdp.core.sweep_data import SweepData
from dualmdp.driver.exact import Exact, WarmStart
from dualmdp.driver.options import DECLARED
from dualmdp.driver.session import Session
from dualmdp.io import export
from dualmdp.io.archive import FilePath
from dualmdp.report.summary import sweep_summary

_MOST_VALUES = 10_000
_OPTIONS = {"discount", *DECLARED}
_SHARED_SAMPLES = {"method": "uniform", "guarantee": None, "tolerance": None, "rtol": None}


class Sweep(SweepData):
    """The results of `sweep`.

    Attributes
    ----------
    parameter : str
    values : tuple
    results : tuple
        A `Result` for each value, or None where the constraints cannot be met.
    changes : tuple of Change
        Each has `state`, `before` and `after` (actions, or mappings from actions to probabilities
        where the policy randomises), and `between` (two values).
    partial : bool
        An error or Ctrl-C stopped the sweep. A run that it cut short has the status "interrupted".
        `to_csv` and `plot` then leave an existing file alone, and write ``name.partial.csv`` or
        the like beside it.
    not_run : tuple
        The values that a partial sweep did not reach. They are not in `values`.
    """

    def __repr__(self) -> str:
        return sweep_summary(self)

    def to_csv(self, path: FilePath) -> None:
        """Write a row for each value: what the policy is worth, and how many states change."""
        export.write_csv(self.columns(), self._target(path))

    def to_frame(self) -> Any:
        """The same table as a pandas data frame."""
        return export.frame(self.columns())

    def to_dict(self) -> dict[str, Any]:
        """The table and the changes, in types that JSON can hold."""
        return export.series_as_json(self)

    def plot(self, path: FilePath | None = None) -> Any:
        """A Matplotlib figure of the value, and of the action in the states where it changes."""
        from dualmdp.report import plots

        return figures.plot(plots.draw_sweep, self, path and self._target(path))

    def _target(self, path: FilePath) -> FilePath:
        target = export.path_for_partial(path) if self.partial else path
        if target != path:
            warnings.warn(f"The sweep is partial, so it goes to {target}", stacklevel=3)
        return target


def sweep(problem: Any, **arguments: Any) -> Sweep:
    """Solve for each of several values of one parameter, and find where the policy changes.

    Give that parameter as a list, a range or an array: `discount`, a limit in `constraints`, or an
    argument of `problem` if that is a function. The other arguments go to `solve` or `learn`.

    Parameters
    ----------
    problem : Model, Simulator, Log, ready problem, or a function that builds one
        Solves start from the one before. Runs on a simulator share their seed, and a sweep over
        discounts shares one set of samples, so it gives no certificates. A ready problem is
        solved exactly.

    Returns
    -------
    Sweep
        After Ctrl-C, a partial one. After an error, that is in the error's ``result``.

    Examples
    --------
    >>> from dualmdp import problems
    >>> found = sweep(problems.forest, discount=0.9, fire=[0.1, 0.5, 0.9])
    >>> found.changes
    (Change(state=1, before='wait', after='cut', between=(0.5, 0.9)),)
    """
    parameter, values, variants = _variants(arguments, callable(problem))
    if (
        isinstance(problem, Simulator)
        and parameter == "discount"
        and not arguments.get("constraints")
    ):
        return _collect(parameter, values, _on_shared_samples(problem, values, arguments))
    # A swept name such as "budget" or "seed" can only be meant for the user's function.
    theirs = {parameter} - {"discount"} if _several(arguments.get(parameter)) else set()
    return _collect(parameter, values, _one_by_one(problem, variants, _OPTIONS - theirs))


def _collect(parameter: str, values: tuple[Any, ...], runs: Iterator[Result | None]) -> Sweep:
    """A sweep of the results that `runs` gives, also if an error or Ctrl-C stops it."""
    results: list[Result | None] = []
    try:
        for result in runs:
            results.append(result)
    except KeyboardInterrupt:
        if not results:
            raise
    except DualMDPError as error:
        reached, not_run = list(values[: len(results)]), list(values[len(results) :])
        if broken := error.result:
            # Samples that all discounts share are taken at the largest, wherever it is listed.
            place = (
                list(map(float, not_run)).index(broken.discount) if parameter == "discount" else 0
            )
            reached.append(not_run.pop(place))
            results.append(broken)
        if results:
            error.result = Sweep(parameter, tuple(reached), tuple(results), tuple(not_run))
        raise
    return Sweep(parameter, values[: len(results)], tuple(results), values[len(results) :])


def _one_by_one(
    problem: Any, variants: list[dict[str, Any]], option_names: set[str]
) -> Iterator[Result | None]:
    """A solve or a run for each variant of the arguments, up to one that is interrupted."""
    warm, seed = WarmStart(), None
    for variant in variants:
        options = {name: variant.pop(name) for name in variant.keys() & option_names}
        _refuse_checkpoint(options)
        built = _build(problem, variant)
        if "discount" not in options and not hasattr(built, "discount"):
            raise InputError("give discount, such as discount=0.95")
        options.setdefault("discount", getattr(built, "discount", None))
        if not isinstance(built, Simulator | Log):
            yield _solve(getattr(built, "model", built), options, warm)
            continue
        if options.get("seed") is None:
            options["seed"] = seed
        result = learn(built, **options)
        seed = result.seed
        yield result
        if result.status == Status.INTERRUPTED:
            return


def _solve(model: Model, arguments: dict[str, Any], warm: WarmStart) -> Result | None:
    try:
        return Result.of(Exact(model, arguments).solve(warm))
    except InfeasibleError:
        return None


def _on_shared_samples(
    simulator: Simulator, values: tuple[Any, ...], arguments: dict[str, Any]
) -> Iterator[Result]:
    """A result for each discount from one set of samples, spread evenly so as to suit them all."""
    _refuse_checkpoint(arguments)
    for name in sorted(arguments.keys() & {*_SHARED_SAMPLES, "confidence"}):
        if name == "confidence" or arguments[name] != _SHARED_SAMPLES[name]:
            raise InputError(
                f"{name} does not apply to a sweep over discounts, which spreads one set of "
                f"samples evenly and gives no certificate; leave out {name}"
            )
    discounts = list(map(float, values))
    for discount in discounts:
        simulator.goal(Objective(discount))  # A model's simulator may be refused at some.
    session = Session(simulator, arguments | _SHARED_SAMPLES | {"discount": max(discounts)})
    yield from map(Result.of, session.at_discounts(discounts, session.sample(Result.of)))


def _refuse_checkpoint(arguments: dict[str, Any]) -> None:
    if arguments.get("checkpoint") is not None:
        raise InputError("checkpoint holds one run, and a sweep is several; leave it out")


def _variants(
    arguments: dict[str, Any], built: bool
) -> tuple[str, tuple[Any, ...], list[dict[str, Any]]]:
    """The swept parameter, its values, and the arguments for each."""
    limits = arguments.get("constraints")
    limits = limits if isinstance(limits, Mapping) else {}
    if strangers := () if built else sorted(arguments.keys() - _OPTIONS):
        raise InputError(
            f"{strangers[0]} is no option of sweep, and the problem is no function to take it"
        )
    fixed = {"start", "reward_range"} if built else _OPTIONS - {"discount"}
    own = {name: value for name, value in arguments.items() if name not in fixed}
    swept = [
        (name, name in limits, value)
        for name, value in (*own.items(), *limits.items())
        if _several(value)
    ]
    if len(swept) != 1:
        found = " and ".join(name for name, _, _ in swept) or "none"
        raise InputError(
            f"give exactly one parameter as a list, such as discount=[0.9, 0.99]; found {found}"
        )
    name, is_limit, given = swept[0]
    if not 0 < len(given[: _MOST_VALUES + 1]) <= _MOST_VALUES:
        raise InputError(f"{name} must have from 1 to {_MOST_VALUES:,} values")
    values = tuple(given.tolist() if hasattr(given, "tolist") else given)
    for value in values:  # A slip in the last value must not wait for the runs before it.
        if is_limit:
            checks.constraints("constraints", {name: value})
        elif name == "discount":
            checks.discount(value)
    changed = [{"constraints": {**limits, name: v}} if is_limit else {name: v} for v in values]
    return name, values, [arguments | change for change in changed]


def _several(value: Any) -> bool:
    return isinstance(value, list | range) or getattr(value, "ndim", None) == 1


def _build(problem: Any, arguments: dict[str, Any]) -> Any:
    if callable(problem):
        try:
            inspect.signature(problem).bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"the function that builds the problem does not fit: {error}"
            ) from None
        try:
            problem = problem(**arguments)
        except DualMDPError as error:
            error.result = None  # It would be of a run inside the function, not of the sweep's.
            raise
        except Exception as error:
            raise InputError(
                f"the function that builds the problem raised {error!r} for {show(arguments)}"
            ) from error
    if not isinstance(problem, Model | Simulator | Log) and not hasattr(problem, "simulator"):
        raise InputError(f"sweep needs a Model, a Simulator or a Log, not {show(problem)}")
    return problem

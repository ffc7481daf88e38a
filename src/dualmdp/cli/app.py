"""The commands."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import dualmdp as dm
from dualmdp.cli import load
from dualmdp.cli.output import BAD_INPUT, INTERRUPTED, Output

app = typer.Typer(
    help="Find the optimal policy of a discounted Markov decision process, with a bound on regret.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, **more)


Problem = Annotated[
    str,
    typer.Argument(
        help="file.py:name, or a ready problem: taxi, inventory, queue, car_rental, riverswim, "
        "forest or garnet."
    ),
]
Set = Annotated[
    list[str] | None,
    _option("An argument of the function that builds the problem.", "--set", metavar="NAME=VALUE"),
]
Discount = Annotated[float | None, _option("At least 0 and below 1. A ready problem has its own.")]
Budget = Annotated[float | None, _option("A hard cap on calls of the step, such as 1e6.")]
Tolerance = Annotated[float | None, _option("Stop once regret is certified to be at most this.")]
TimeLimit = Annotated[float | None, _option("Seconds after which no more calls are started.")]
Confidence = Annotated[float, _option("The probability with which the certificate holds.")]
Guarantee = Annotated[str, _option("asymptotic, rigorous or none.")]
Noise = Annotated[str, _option("structured or independent.")]
RewardRange = Annotated[
    tuple[float, float] | None, _option("The limits of what the step returns.", metavar="LO HI")
]
Start = Annotated[
    str | None, _option("The state that regret is measured from, as in Python: 3, (0, 2) or '007'.")
]
Seed = Annotated[int | None, _option("The same seed gives the same result.")]
Workers = Annotated[int, _option("Processes that make the calls.")]
Scheduler = Annotated[
    str | None, _option("A Dask scheduler to send the calls to.", metavar="ADDRESS")
]
Checkpoint = Annotated[Path | None, _option("Keep the run in this file, and resume from it.")]
Progress = Annotated[bool | None, _option("Show a bar. The default is to do so on a terminal.")]
Out = Annotated[Path | None, _option("Write the result to this .csv, .json or .dmdp file.")]
Json = Annotated[bool, _option("Print one JSON object and nothing else.", "--json")]


@app.command()
def learn(
    problem: Problem,
    discount: Discount = None,
    budget: Budget = None,
    tolerance: Tolerance = None,
    time_limit: TimeLimit = None,
    confidence: Confidence = 0.95,
    guarantee: Guarantee = "asymptotic",
    method: Annotated[str, _option("guided, streaming, uniform, spd or spd-printed.")] = "guided",
    noise: Noise = "structured",
    reward_range: RewardRange = None,
    start: Start = None,
    seed: Seed = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
    progress: Progress = None,
    assignments: Set = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Learn a policy from a simulator."""
    options = _sampling_options(locals())

    def work() -> tuple[dm.Result, dict[str, Any]]:
        found = load.problem(problem, assignments or ())
        options["discount"] = _discount(discount, found)
        with load.cluster(scheduler) as executor:
            result = dm.learn(_simulator(found), method=method, executor=executor, **options)
        return result, _against_exact(result, found, options["start"])

    Output(out, as_json).deliver(work)


@app.command()
def solve(
    problem: Problem,
    discount: Discount = None,
    tolerance: Annotated[float | None, _option("The error allowed in any state's value.")] = None,
    start: Start = None,
    assignments: Set = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Solve a known model exactly."""

    def work() -> tuple[dm.Result, dict[str, Any]]:
        found = load.problem(problem, assignments or ())
        model = found.model if isinstance(found, dm.problems.Problem) else found
        rate = _discount(discount, found)
        return dm.solve(model, discount=rate, tolerance=tolerance, start=_state(start)), {}

    Output(out, as_json).deliver(work)


@app.command()
def evaluate(
    problem: Problem,
    policy: Annotated[
        str, _option("file.py:name of a mapping or a function from state to action.")
    ],
    discount: Discount = None,
    budget: Budget = None,
    tolerance: Tolerance = None,
    time_limit: TimeLimit = None,
    confidence: Confidence = 0.95,
    guarantee: Guarantee = "asymptotic",
    noise: Noise = "structured",
    reward_range: RewardRange = None,
    start: Start = None,
    seed: Seed = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    checkpoint: Checkpoint = None,
    progress: Progress = None,
    assignments: Set = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find what a policy of your own is worth, and how far from optimal it can be."""
    options = _sampling_options(locals())

    def work() -> tuple[dm.Result, dict[str, Any]]:
        found = load.problem(problem, assignments or ())
        options["discount"] = _discount(discount, found)
        target = found if isinstance(found, dm.Model) else _simulator(found)
        with load.cluster(scheduler) as executor:
            return dm.evaluate(load.named_object(policy), target, executor=executor, **options), {}

    Output(out, as_json).deliver(work)


@app.command()
def check(problem: Problem, assignments: Set = None) -> None:
    """Try a simulator briefly, and name what is wrong with it."""
    simulator = _simulator(load.problem(problem, assignments or ()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Problem:")
        diagnosis = dm.check(simulator)
    print(diagnosis)
    raise typer.Exit(0 if diagnosis.ok else BAD_INPUT)


@app.command()
def reproduce(
    out: Annotated[Path, _option("The folder for the figures and their numbers.")] = Path(
        "figures"
    ),
    calls: Annotated[float, _option("The most calls in a run.")] = 1e7,
    seeds: Annotated[int, _option("Runs behind each point.", min=1)] = 20,
) -> None:
    """Redraw the two figures of Wang and Chen's paper. It takes a few minutes."""
    from dualmdp.cli.reproduce import reproduce

    reproduce(out, calls, seeds)


def main() -> None:
    try:
        app()
    except dm.DualMDPError as error:
        where = load.place(error.__cause__) if error.__cause__ else ""
        print(f"error: {error}{where}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _sampling_options(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `learn` and `evaluate` pass on under their own names."""
    names = "budget", "tolerance", "time_limit", "confidence", "noise", "reward_range", "seed"
    guarantee = None if given["guarantee"].lower() == "none" else given["guarantee"]
    changed = {"guarantee": guarantee, "start": _state(given["start"])}
    return {name: given[name] for name in (*names, "workers", "checkpoint", "progress")} | changed


def _state(text: str | None) -> Any:
    return None if text is None else load.literal(text)


def _discount(given: float | None, found: Any) -> float:
    if given is not None:
        return given
    if isinstance(found, dm.problems.Problem):
        return found.discount
    raise dm.InputError("give --discount, such as --discount 0.95")


def _simulator(found: Any) -> "dm.Simulator":
    if isinstance(found, dm.Model):
        return found.simulator()
    return found if isinstance(found, dm.Simulator) else found.simulator


def _against_exact(result: "dm.Result", found: Any, start: Any) -> dict[str, Any]:
    """How a learned policy does on the exact model, for a problem that has one."""
    if isinstance(found, dm.Simulator) or result.unknown or result.status == dm.Status.INTERRUPTED:
        return {}
    model = found if isinstance(found, dm.Model) else found.model
    best = dm.solve(model, discount=result.discount, tolerance=0, start=start)
    true = dm.evaluate(result.policy, model, discount=result.discount, tolerance=0, start=start)
    rounding = 1e-9 * abs(best.value.array).max()
    regret = abs(best.start_value - true.start_value)
    figures = {
        "optimum": best.start_value,
        "value": true.start_value,
        "regret": regret if regret > rounding else 0.0,
        "optimal_states": sum(best.losses[pair] <= rounding for pair in result.policy.items()),
    }
    return {"exact": figures}

"""How a command prints and writes a result, and the exit status that follows from it."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import dualmdp as dm
from dualmdp.cli.job import Done
from dualmdp.cli.load import as_options

BAD_INPUT, TOLERANCE_MISSED, INFEASIBLE, INTERRUPTED = 2, 3, 4, 130
_ROWS = 50


@dataclass(frozen=True)
class Output:
    """Where a result goes. Files are checked first, so that a long run does not end in vain."""

    file: Path | None
    report: Path | None
    as_json: bool
    inputs: Sequence[str | Path | None]
    plot: Path | None = None

    def __post_init__(self) -> None:
        self._check(self.file, ".csv", ".json", ".dmdp")
        self._check(self.report, ".html", ".htm")
        self._check(self.plot, ".png", ".svg", ".pdf")

    def deliver(self, work: Callable[[], Done]) -> None:
        """Do the work, show its result, and exit."""
        try:
            with _working():
                result, further = work()
        except dm.DualMDPError as error:
            if error.result is not None:
                self._show(error.result, {})
            raise
        self._show(result, further)
        short = result.status in (dm.Status.BUDGET_EXHAUSTED, dm.Status.INSUFFICIENT_DATA)
        stopped = result.status == dm.Status.INTERRUPTED
        raise typer.Exit(INTERRUPTED if stopped else TOLERANCE_MISSED if short else 0)

    def deliver_sweep(self, work: Callable[[], "dm.Sweep"]) -> None:
        self._check(self.file, ".csv", ".json")
        with _working():
            sweep = work()
        print(json.dumps(sweep.to_dict()) if self.as_json else sweep)
        if self.file:
            _write(sweep, self.file, {})
        if self.plot:
            sweep.plot(self.plot)
            print(f"Wrote {self.plot}", file=sys.stderr)

    def _show(self, result: "dm.Result", further: dict[str, Any]) -> None:
        def spared(file: Path) -> Path:
            """What a broken run found must not replace the file of one that went well."""
            broken = file.exists() and result.status == dm.Status.INTERRUPTED
            return file.with_suffix(f".partial{file.suffix}") if broken else file

        try:
            if self.file:
                _write(result, spared(self.file), further)
            if self.report:
                result.report(page := spared(self.report))
                print(f"Wrote {page}", file=sys.stderr)
        finally:
            print(
                json.dumps(result.to_dict() | further) if self.as_json else _text(result, further)
            )

    def _check(self, file: Path | None, *endings: str) -> None:
        if file is None:
            return
        if file.suffix.lower() not in endings:
            raise dm.InputError(f"{file} must end in {', '.join(endings[:-1])} or {endings[-1]}")
        if not file.parent.is_dir():
            raise dm.InputError(f"{file} cannot be written: its folder is missing")
        if file.is_dir() or not os.access(file.parent, os.W_OK):
            raise dm.InputError(f"{file} cannot be written")
        if any(given and Path(given).resolve() == file.resolve() for given in self.inputs):
            raise dm.InputError(f"{file} is an input of this command, and would be overwritten")


@contextmanager
def _working() -> Iterator[None]:
    """Keeps a step's own prints out of the JSON, and explains the wait on a first run."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        given = False

        def on_start(self, started: Any) -> None:
            if not self.given:
                self.given = True
                print("Compiling, which takes a few seconds...", file=sys.stderr)

        def on_end(self, ended: Any) -> None:
            pass

    with redirect_stdout(sys.stderr), event.install_listener("numba:compile", Notice()):
        yield


def _write(found: Any, file: Path, further: dict[str, Any]) -> None:
    if file.suffix.lower() == ".csv":
        found.to_csv(file)
    elif file.suffix.lower() == ".dmdp":
        found.save(file)
    else:
        from dualmdp.io.archive import replacing  # It loads NumPy, which --help does without.

        with replacing(file) as draft:
            draft.write(json.dumps(found.to_dict() | further).encode() + b"\n")
    print(f"Wrote {file}", file=sys.stderr)


def _text(result: "dm.Result", further: dict[str, Any]) -> str:
    text = as_options(result.summary(_ROWS))
    if exact := further.get("exact"):
        text += (
            f"\n\nAgainst the exact model: the action is optimal in {exact['optimal_states']:,} of "
            f"{len(result.policy):,} states. The optimum is {exact['optimum']:.6g}, this policy "
            f"gives {exact['value']:.6g}, and its regret is {exact['regret']:.3g}."
        )
    return text

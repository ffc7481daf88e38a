"""How a command prints and writes a result, and the exit status that follows from it."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import dualmdp as dm

BAD_INPUT, TOLERANCE_MISSED, INTERRUPTED = 2, 3, 130
_ROWS = 50


@dataclass(frozen=True)
class Output:
    """Where a result goes. The file is checked first, so that a long run does not end in vain."""

    file: Path | None
    as_json: bool

    def __post_init__(self) -> None:
        if self.file is None:
            return
        if self.file.suffix.lower() not in (".csv", ".json", ".dmdp"):
            raise dm.InputError(f"--out is {str(self.file)!r}; it must end in .csv, .json or .dmdp")
        if not self.file.parent.is_dir():
            raise dm.InputError(
                f"--out names the folder {str(self.file.parent)!r}, which is missing"
            )
        target = self.file if self.file.exists() else self.file.parent
        if self.file.is_dir() or not os.access(target, os.W_OK):
            raise dm.InputError(f"--out is {str(self.file)!r}, which cannot be written")

    def deliver(self, work: Callable[[], tuple["dm.Result", dict[str, Any]]]) -> None:
        """Do the work, which gives a result and any further figures, then show it and exit."""
        try:
            with redirect_stdout(sys.stderr):  # A step's own prints must not spoil the JSON.
                result, further = work()
        except dm.DualMDPError as error:
            if error.result is not None:
                self._show(error.result, {})
            raise
        self._show(result, further)
        codes = {dm.Status.BUDGET_EXHAUSTED: TOLERANCE_MISSED, dm.Status.INTERRUPTED: INTERRUPTED}
        raise typer.Exit(codes.get(result.status, 0))

    def _show(self, result: "dm.Result", further: dict[str, Any]) -> None:
        file = self.file
        if file and file.exists() and result.status == dm.Status.INTERRUPTED:
            # What a broken run found must not replace the file of one that went well.
            file = file.with_suffix(f".partial{file.suffix}")

        def document() -> str:
            return json.dumps(result.to_dict() | further)

        try:
            if file:
                if file.suffix.lower() == ".csv":
                    result.to_csv(file)
                elif file.suffix.lower() == ".dmdp":
                    result.save(file)
                else:
                    file.write_text(document() + "\n", encoding="utf-8")
                print(f"Wrote {file}", file=sys.stderr)
        finally:
            print(document() if self.as_json else _text(result, further))


def _text(result: "dm.Result", further: dict[str, Any]) -> str:
    text = result.summary(_ROWS)
    if exact := further.get("exact"):
        text += (
            f"\n\nAgainst the exact model: the action is optimal in {exact['optimal_states']:,} of "
            f"{len(result.policy):,} states. The optimum is {exact['optimum']:.6g}, this policy "
            f"gives {exact['value']:.6g}, and its regret is {exact['regret']:.3g}."
        )
    return text

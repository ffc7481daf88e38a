"""What a checkpoint knows of its step, so as to notice an edit."""

import time
from typing import Any

from dualmdp.core.snapshot import Snapshot
from dualmdp.sampling.global_hooks import global_generators
from dualmdp.sampling.reads.fingerprint import Fingerprint, fingerprint
from dualmdp.sampling.reads.generators import position, reseed
from dualmdp.sampling.reads.walk import Reads

_WORK_PER_WALK = 50
"""During a run, going through all that the step reads takes at most one part in this many."""


class StepRecord:
    """The fingerprint of the step as a run begins, and what calls of it are seen to change.

    Attributes
    ----------
    drawn : set of str
        The labels of the generators other than `rng` that have been drawn from.
    """

    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        self._first = self._take()
        self._positions = self._generator_positions()
        self._changing = set(self._first.changing)
        self.drawn: set[str] = set()

    @property
    def due(self) -> bool:
        return time.monotonic() > self._next_walk

    def update(self) -> None:
        """Whatever has changed since the run began is the step's own doing."""
        self._changing |= self._take().differences(self._first.digests)
        now = self._generator_positions()
        self.drawn |= {label for label in now if now[label] != self._positions.get(label)}

    def snapshot(self) -> Snapshot:
        return {
            "digests": list(self._first.digests.items()),
            "changing": sorted(self._changing),
            "drawn": sorted(self.drawn),
        }

    def restore(self, stored: Snapshot) -> None:
        self._changing.update(stored["changing"])
        self.drawn.update(stored["drawn"])

    def edits(self, stored: Snapshot) -> list[str]:
        return self._first.edits(dict(stored["digests"]), self._changing)

    def reseed(self, seed: list[int]) -> None:
        """A script that is run again seeds its generators again, and they would repeat."""
        labels = sorted(self.drawn & self._generators.keys())
        reseed((generator for label in labels for generator in self._generators[label]), seed)

    def _take(self) -> Fingerprint:
        began = time.monotonic()
        reads = Reads(self._roots)
        taken = fingerprint(reads)
        labelled = {id(generator) for found in taken.generators.values() for generator in found}
        self._generators = taken.generators | {
            "kept by the step": [found for found in reads.generators if id(found) not in labelled],
            **{f"global {name}": [found] for name, found in global_generators().items()},
        }
        self._next_walk = began + _WORK_PER_WALK * (time.monotonic() - began)
        return taken

    def _generator_positions(self) -> dict[str, list[str]]:
        return {label: list(map(position, found)) for label, found in self._generators.items()}

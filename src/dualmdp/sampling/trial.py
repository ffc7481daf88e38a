"""A short trial that finds what is wrong with a simulator."""

import random
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualmdp.core.goal import Goal
from dualmdp.core.transitions import Requests, Transitions
from dualmdp.sampling.source import Reading, Source

_DRAWS, _MOST_PAIRS, _SECONDS, _MOST_PROBLEMS = 5, 500, 3.0, 5


@dataclass(frozen=True)
class Diagnosis:
    """What `check` found. It is true if there are no problems, and it prints as a report.

    Attributes
    ----------
    problems : tuple of str
    notes : tuple of str
        Findings that are faults only if they are not what the author meant.
    calls : int
    """

    problems: tuple[str, ...]
    notes: tuple[str, ...]
    calls: int

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"Problem: {problem}" for problem in self.problems]
        lines = lines or [f"No problem found in {self.calls:,} calls."]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def trial(source: Source, goal: Goal) -> Diagnosis:
    """Call a spread of pairs a few times each, then make the same calls again in reverse order."""
    space, global_noise = source.space, _global_noise()
    deadline = time.monotonic() + _SECONDS
    waiting = np.random.default_rng(0).permutation(space.pairs)[:_MOST_PAIRS].tolist()
    problems: list[str] = []
    first: dict[int, Transitions] = {}
    calls = 0
    for pair in waiting:
        known = space.pairs
        reading = _sample(source, pair)
        calls += reading.calls
        waiting.extend(range(known, min(space.pairs, _MOST_PAIRS)))
        strays = goal.outside_range(reading.transitions.reward)
        if reading.failure is not None:
            problems.append(str(reading.failure))
        elif len(strays):
            stray = goal.describe_stray(reading.transitions.reward[strays[0]])
            problems.append(f"for {space.describe(pair)}, {stray}")
        else:
            first[pair] = reading.transitions
        if len(problems) == _MOST_PROBLEMS or time.monotonic() > deadline:
            break

    for pair, before in reversed(first.items()):
        reading = _sample(source, pair)
        calls += reading.calls
        after = reading.transitions
        same_states = np.array_equal(before.next_state, after.next_state)
        if not (same_states and np.array_equal(before.reward, after.reward)):
            problems.append(_unrepeatable(source, pair, global_noise))
            break
    notes = []
    if not problems and not source.may_have_drawn:
        notes.append(
            "step never drew from rng, and each pair always gave the same outcome. If it is meant "
            "to be random, draw from rng, and not from a generator with a fixed seed"
        )
    return Diagnosis(tuple(problems), tuple(notes), calls)


def _sample(source: Source, pair: int) -> Reading:
    requests = Requests(np.full(_DRAWS, pair), np.arange(_DRAWS))
    reading = source.read(requests, source.call(*source.prepare(requests)))
    if isinstance(reading.failure, KeyboardInterrupt):
        raise reading.failure
    return reading


def _unrepeatable(source: Source, pair: int, before: dict[str, Any]) -> str:
    said = f"{source.space.describe(pair)} gave different outcomes for the same random numbers"
    used = [name for name, state in _global_noise().items() if state != before[name]]
    if used:
        return (
            f"{said}: step ignores rng and draws from {' and '.join(used)}. Draw from rng, so "
            "that seeds repeat and far fewer calls are needed"
        )
    also = (
        "draws from another generator"
        if source.may_have_drawn
        else "ignores rng and uses a generator of its own"
    )
    return (
        f"{said}: step keeps hidden state between calls, or {also}. An outcome must follow from "
        "the state, the action and rng alone, so put what it remembers into the state"
    )


def _global_noise() -> dict[str, Any]:
    legacy = np.random.get_state(legacy=False)  # noqa: NPY002
    return {"numpy.random": repr(legacy), "Python's random module": random.getstate()}

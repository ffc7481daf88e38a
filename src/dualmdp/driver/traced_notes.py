"""What a result says of tracing."""

from collections.abc import Iterator

import numpy as np

from dualmdp.core.solution import Conclusion, Status
from dualmdp.evidence.traced import Standing
from dualmdp.methods.traced import Traced


def on_tracing(traced: Traced, found: Conclusion) -> Iterator[str]:
    outcomes = traced.outcomes
    pairs = int(outcomes.are(Standing.TRACED).sum())
    sampled = int(np.count_nonzero(traced.blend.sizes))
    if not pairs:
        return
    boxes, most = len(outcomes.boxes().probability), outcomes.unexplored.max()
    which = f"{pairs:,} pairs" if sampled else "the step"
    known = f"Traced {which}: {boxes:,} outcomes are known, with their exact probabilities"
    if most:
        known += f", and at most {most:.2g} of any pair's probability is unexplored"
    yield f"{known}. The other {sampled:,} pairs were sampled." if sampled else f"{known}."
    if found.solution.unlikely:
        yield (
            f"New states went on appearing down a far tail. The {found.solution.unlikely:,} that "
            "a run is all but sure never to reach are left without advice."
        )
    if outcomes.pairs["failed"].any() and found.certificate and not found.goal.reward_range:
        yield (
            "The bound takes the unexplored outcomes to pay within the range of the others. To "
            "assume another, give reward_range."
        )
    if traced.exact and found.status == Status.BUDGET_EXHAUSTED:
        yield "The bound is above the tolerance, and further calls would not lower it."


def broken_promise(problem: str | None) -> Iterator[str]:
    if problem:
        yield f"This result does not rest on the promise that is broken here: {problem}."

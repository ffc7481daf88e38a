"""Finds a batched step whose calls share a random number, which makes error estimates too small.

There are two tests. The draws show a number that is shared however rarely it matters, and the
outcomes show one wherever it came from.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import wraps
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import xlogy

from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.transitions import Transitions

_MOST_DRAWS = 256
"""A step that draws more often than this for one batch draws in a loop."""
_CALLS_PER_NUMBER = 4
"""A draw is suspected only if its batch has at least this many calls for each of its numbers."""
_LEAST_SEED = 1 << 10
"""Whole numbers from a range that is at least this wide are taken for seeds."""
_SEED_DRAWS = frozenset({"integers", "random", "uniform", "choice"})
_LOG_CHANCE = math.log(1e-5)
"""A draw is taken as shared once a legal step would show its counts less often than this."""
_LEAST_RUN = 6
"""Fewer calls of a pair in one batch tell too little for the time that comparing them takes."""
_SURPRISE = 36.0
"""Chance exceeds this log likelihood ratio once in 1e15 comparisons."""


class CountingGenerator(np.random.Generator):
    """Counts the numbers of each kind of draw: a method, with its arguments."""

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self.numbers: Counter[Hashable] = Counter()
        self.draws = self.depth = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return np.random.Generator, (self.bit_generator,)


def _counted(name: str) -> Callable[..., Any]:
    @wraps(getattr(np.random.Generator, name))
    def draw(rng: CountingGenerator, *arguments: Any, **options: Any) -> Any:
        method = getattr(super(CountingGenerator, rng), name)
        rng.draws += 1
        if rng.depth or rng.draws > _MOST_DRAWS:
            return method(*arguments, **options)
        rng.depth = 1  # Some methods call others.
        try:
            drawn = method(*arguments, **options)
        finally:
            rng.depth = 0
        given = (*arguments, *options.values())
        bounds = (x for x in given if isinstance(x, Real))
        if name != "integers" or max(map(float, bounds), default=0) < _LEAST_SEED:
            rng.numbers[name, *map(_summary, given)] += np.size(drawn)
        return drawn

    return draw


def _summary(argument: Any) -> Hashable:
    if isinstance(argument, np.ndarray):
        return argument.tobytes() if argument.size <= _MOST_DRAWS else argument.shape
    if isinstance(argument, list | tuple):
        return len(argument), *map(_summary, argument[:_MOST_DRAWS])
    return argument if np.isscalar(argument) else type(argument).__name__


for _name in vars(np.random.Generator).keys() - {"bit_generator", "spawn", "shuffle", "bytes"}:
    if not _name.startswith("_"):
        setattr(CountingGenerator, _name, _counted(_name))


def counted_draws(rng: CountingGenerator) -> dict[Hashable, int]:
    return dict(rng.numbers) if rng.draws <= _MOST_DRAWS else {}


class DrawRecord:
    """Finds a draw that gives as many numbers for a large batch as for a small one."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._constant: dict[Any, int] | None = None

    def shared(self, size: int, draws: dict[Hashable, int], seeded: bool) -> str | None:
        """Take in a batch, and name a shared draw. If `seeded`, some may be seeds."""
        before = draws if self._constant is None else self._constant
        self._constant = {kind: n for kind, n in before.items() if draws.get(kind) == n}
        if seeded:
            self._constant = {k: n for k, n in self._constant.items() if k[0] not in _SEED_DRAWS}
        if not self._constant:
            return None
        self._sizes.append(size)
        sizes = np.array(self._sizes)
        # A draw that each call makes with a small probability is most likely to come exactly once
        # in each of k batches at the rate k / Σ sizes. This is the logarithm of that chance.
        log_chance = np.log(sizes * len(sizes) / sizes.sum()).sum() - len(sizes)
        if log_chance > _LOG_CHANCE or sizes.max() < 2 * sizes.min():
            return None
        few = (k[0] for k, n in self._constant.items() if 0 < n * _CALLS_PER_NUMBER <= sizes.max())
        return next(few, None)


class OutcomeRecord:
    """Finds a pair whose outcomes in one batch are not distributed like those in the one before.

    The first outcome of a pair in a batch is its pivot. The shares of its other outcomes that lie
    above and below the pivot are compared with those of the pair's next batch by a G-test, which
    assumes nothing about their distribution.
    """

    def __init__(self, pairs: int) -> None:
        self._calls = np.zeros(pairs)
        self._pivots: Floats | None = None

    def unlike(self, block: Transitions) -> int | None:
        """Take in a batch, and give such a pair."""
        edges = np.flatnonzero(np.r_[True, block.pair[1:] != block.pair[:-1], True])
        begin, calls = edges[:-1], np.diff(edges)
        long = calls >= _LEAST_RUN
        if not long.any():
            return None
        columns = [block.next_state, *block.payoffs]
        if self._pivots is None:
            self._pivots = np.zeros((len(columns), len(self._calls)))
            self._beyond = np.zeros((2 * len(columns), len(self._calls)))
            self._excess = np.zeros(2 * len(columns))
        pairs, pivots = block.pair[begin], np.array([column[begin] for column in columns], float)
        now = _beyond(columns, self._pivots[:, pairs], begin, calls)
        known = long & (self._calls[pairs] > 0)
        surprise = _log_ratio(self._beyond[:, pairs], self._calls[pairs], now, calls)[:, known]
        self._beyond[:, pairs[long]] = _beyond(columns, pivots, begin, calls)[:, long]
        self._pivots[:, pairs[long]], self._calls[pairs[long]] = pivots[:, long], calls[long] - 1
        # By chance each ratio is about half a chi-squared, with a mean below 1. So small ones add
        # up over pairs and batches (a CUSUM), to twice the limit as each batch is compared twice.
        self._excess = np.maximum(self._excess + (surprise - 1).sum(axis=1), 0)
        if self._excess.max() > 2 * _SURPRISE or surprise.max(initial=0) > _SURPRISE:
            return int(pairs[known][surprise.max(axis=0).argmax()])
        return None


def _beyond(columns: list[Any], pivots: Floats, begin: Ints, calls: Ints) -> Floats:
    """(2 columns, runs): how many outcomes of each run lie above its pivot, and below it."""
    counts = []
    for column, pivot in zip(columns, pivots, strict=True):
        level = pivot.astype(column.dtype).repeat(calls)
        for beyond in (column > level, column < level):
            counts.append(np.add.reduceat(beyond.view(np.uint8), begin, dtype=np.int32))
    return np.array(counts, float)


def _log_ratio(hits: Floats, trials: Floats, other_hits: Floats, other_trials: Ints) -> Floats:
    """The log likelihood ratio of two success rates against a common one."""

    def fit(k: Any, n: Any) -> Any:
        return xlogy(k, k) + xlogy(n - k, n - k) - xlogy(n, n)

    apart = fit(hits, trials) + fit(other_hits, other_trials)
    return np.asarray(apart - fit(hits + other_hits, trials + other_trials))

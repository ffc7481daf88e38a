"""Draws of several integers that depend on each other, made as one discrete draw after another."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.sampling.tracing import discrete
from dualmdp.sampling.tracing.path import Path


def positions(path: Path, count: int, size: int, replace: bool, p: Any) -> list[int]:
    """So many positions below `count`, drawn one after another."""
    pick = path.pick
    weights = None if p is None else np.asarray(p, float).tolist()
    if replace:
        table = discrete.uniform(count) if weights is None else discrete.weighted(weights)
        return [pick(table) for _ in range(size)]
    drawn: list[int] = []
    moved: dict[int, int] = {}
    for last in range(count - 1, count - 1 - size, -1):
        if weights is None:
            position = pick(discrete.uniform(last + 1))
            drawn.append(moved.get(position, position))
            moved[position] = moved.get(last, last)
        else:
            drawn.append(pick(discrete.weighted(weights)))
            weights[drawn[-1]] = 0.0
    return drawn


def from_urn(path: Path, colors: list[int], taken: int) -> list[int]:
    """How many balls of each color are among those taken, without replacement."""
    drawn, others = [], sum(colors)
    for balls in colors:
        others -= balls
        drawn.append(path.pick(discrete.hypergeometric(balls, others, taken)))
        taken -= drawn[-1]
    return drawn


def multinomial(path: Path, trials: int, chances: Floats) -> list[int]:
    drawn = []
    for share in _shares(tuple(chances.tolist())):
        drawn.append(path.pick(discrete.binomial(trials, share)))
        trials -= drawn[-1]
    return [*drawn, trials]


@lru_cache(1 << 10)
def _shares(chances: tuple[float, ...]) -> list[float]:
    """For each kind of a multinomial but the last, its chance among those not of an earlier kind.

    As in NumPy, the last kind has whatever probability the others leave.
    """
    rests = (-math.fsum((-1.0, *chances[:kind])) for kind in range(len(chances) - 1))
    return [p / rest if p < rest else 1.0 for p, rest in zip(chances, rests, strict=False)]

"""The geometry of a set of states, in ways that do not depend on the units of their parts."""

import numpy as np

from dualmdp.core.arrays import Floats, Ints

_ODD = np.uint64(0x9E3779B97F4A7C15)
_ROUNDING = 1e-13
"""A part whose spread is below this share of its size is constant."""

_NEIGHBOUR = 7
"""The distance to this nearest neighbour measures how thinly a region was visited."""


def centre_and_scale(points: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of each part. A constant part has the scale 1."""
    centre = points[0] + np.average(points - points[0], axis=0, weights=weights)
    scale = np.sqrt(np.average((points - centre) ** 2, axis=0, weights=weights))
    return centre, np.where(scale > _ROUNDING * np.abs(centre), scale, 1.0)


def standardised(points: Floats, weights: Floats | None = None) -> Floats:
    centre, scale = centre_and_scale(points, weights)
    return (points - centre) / scale


def hashes(points: Floats) -> Ints:
    keys = np.zeros(len(points), np.uint64)
    for bits in np.ascontiguousarray(points.T + 0.0, float).view(np.uint64):
        keys = (keys ^ bits ^ (bits >> np.uint64(32))) * _ODD
        keys ^= keys >> np.uint64(29)
    return keys


def distinct(points: Floats) -> tuple[Ints, Ints]:
    """Where each distinct point first occurs, in that order, and each point's number among them."""
    _, first, group = np.unique(hashes(points), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[group]


def neighbour_order(points: Floats) -> Ints:
    """The order of the leaves of a k-d tree: each aligned block of 2ᵏ points is a cell of it."""
    order = np.arange(len(points))
    varying = np.flatnonzero(np.ptp(points, axis=0))
    depth = (len(points) - 1).bit_length() if len(varying) else 0
    for level in range(depth):
        cell = np.arange(len(points)) >> (depth - level)
        order = order[np.lexsort((points[order, varying[level % len(varying)]], cell))]
    return order


def isolation(points: Floats) -> Floats:
    """The squared distance from each point to its near neighbours."""
    x = standardised(points).astype(np.float32)
    squares = (x * x).sum(axis=1)
    distances = squares[:, None] + squares - 2 * (x @ x.T)
    rank = min(_NEIGHBOUR, len(points) - 1)
    return np.asarray(np.maximum(np.partition(distances, rank, axis=1)[:, rank], 1e-4), float)


def weighted_sample(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Positions drawn in proportion to the weights, with as few repeats as that allows."""
    edges = np.cumsum(weights)
    drawn = edges.searchsorted((np.arange(count) + rng.random()) * (edges[-1] / max(count, 1)))
    return rng.permutation(np.minimum(drawn, len(weights) - 1))

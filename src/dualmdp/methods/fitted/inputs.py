"""What the two networks are given: each part of the state, and ramps where detail matters."""

from typing import Any, NamedTuple

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.methods.fitted.points import centre_and_scale

_MOST_SCALES = 100
"""A part's range spans at most this many scales, so that a rare value is no huge input."""

_ATOM = 0.02
"""An end of a part's range is a boundary, such as an empty queue, if it has this much weight."""

_NEAR = 0.1
"""The ramp from a boundary ends where it has passed this share of the other states."""


class Ramp(NamedTuple):
    """An input that follows one column of the points between two ends, and is flat outside."""

    column: int
    low: float
    high: float


def value_inputs(points: Floats, weights: Floats, horizon: int | None) -> dict[str, Any]:
    """Fields of a `Network`. A value is not clipped, so that it goes on falling far away."""
    whole = [Ramp(column, -np.inf, np.inf) for column in range(points.shape[1])]
    return _scaled(whole, _stage_ramps(points, horizon), points, weights)


def policy_inputs(points: Floats, weights: Floats, horizon: int | None) -> dict[str, Any]:
    """Fields of a `Network`. Beyond the states that it knows, a policy acts as at their edge."""
    whole, edges = [], []
    for column, part in enumerate(points.T):
        whole.append(Ramp(column, part.min(), part.max()))
        if horizon is None or column < points.shape[1] - 1:
            edges.append(Ramp(column, part.min(), _end_of_edge(part, weights)))
            edges.append(Ramp(column, -_end_of_edge(-part, weights), part.max()))
    return _scaled(whole, edges + _stage_ramps(points, horizon), points, weights)


def _end_of_edge(part: Floats, weights: Floats) -> float:
    """Where the ramp from the lowest value ends. It has no length if that is no boundary."""
    inside = part > part.min()
    if not inside.any() or weights[~inside].sum() < _ATOM:
        return float(part.min())
    return float(np.quantile(part[inside], _NEAR, weights=weights[inside], method="inverted_cdf"))


def _stage_ramps(points: Floats, horizon: int | None) -> list[Ramp]:
    """Over the last 1, 3, 9, ... stages, since values and policies change fastest near the end."""
    if horizon is None:
        return []
    lengths = [3**k for k in range(horizon.bit_length()) if 2 * 3**k < horizon]
    return [Ramp(points.shape[1] - 1, horizon - 1 - length, horizon - 1) for length in lengths]


def _scaled(
    whole: list[Ramp], ramps: list[Ramp], points: Floats, weights: Floats
) -> dict[str, Any]:
    columns, low, high = map(np.array, zip(*whole, *ramps, strict=True))
    clipped = np.clip(points[:, columns], low, high)
    centre, scale = centre_and_scale(clipped, weights)
    spans = np.where(np.arange(len(columns)) < len(whole), _MOST_SCALES, 2)
    return {
        "columns": columns,
        "low": low.astype(float),
        "high": high.astype(float),
        "centre": centre,
        "scale": np.maximum(scale, np.ptp(clipped, axis=0) / spans),
    }

"""How far each pair has been explored, kept between explorations."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualmdp.core.arrays import Ints, offsets
from dualmdp.sampling.tracing.path import Box

PROGRESS = np.dtype(
    [("opened", int), ("recent", float), ("unopened", float), ("failed", float), ("given_up", bool)]
)
"""Of a pair: the calls that opened boxes, the largest probability opened (halved whenever the pair
is judged), and the fields of `Traces`."""
_UNEXPLORED = np.array((0, 0.0, 1.0, 0.0, False), PROGRESS)


class Progress:
    """`boxes` has the packed unopened boxes of the pairs that are partly explored."""

    def __init__(self) -> None:
        self._rows = np.zeros(0, PROGRESS)
        self.boxes: dict[int, bytes] = {}

    def of(self, pairs: Ints) -> Any:
        """A copy of these pairs' rows."""
        missing = int(pairs.max(initial=-1)) + 1 - len(self._rows)
        if missing > 0:
            self._rows = np.append(self._rows, np.full(missing + len(self._rows), _UNEXPLORED))
        return self._rows[pairs]

    def update(self, pairs: Ints, rows: Any, boxes: dict[int, bytes]) -> None:
        """`boxes` is keyed by position in `pairs`."""
        self._rows[pairs] = rows
        for pair in self.boxes.keys() & pairs.tolist() if self.boxes else ():
            del self.boxes[pair]
        given_up = rows["given_up"]
        for position, packed in boxes.items():
            if not given_up[position]:
                self.boxes[int(pairs[position])] = packed

    def snapshot(self, reopened: Mapping[int, bytes]) -> dict[str, Any]:
        """`reopened` has packed boxes that some pairs are to open once more."""
        boxes = self.boxes | {
            pair: self.boxes.get(pair, b"") + packed
            for pair, packed in reopened.items()
            if not self._rows["given_up"][pair]
        }
        return {name: self._rows[name].copy() for name in PROGRESS.names or ()} | {
            "box_pairs": np.array(list(boxes), np.int64),
            "box_sizes": np.array([len(packed) // 8 for packed in boxes.values()], np.int64),
            "boxes": np.frombuffer(b"".join(boxes.values())),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._rows = np.zeros(len(saved["opened"]), PROGRESS)
        for name in PROGRESS.names or ():
            self._rows[name] = saved[name]
        starts, numbers = offsets(saved["box_sizes"]), np.asarray(saved["boxes"], float)
        self.boxes = {
            pair: numbers[starts[position] : starts[position + 1]].tobytes()
            for position, pair in enumerate(saved["box_pairs"].tolist())
        }


def pack(boxes: list[Box]) -> bytes:
    """Each box has its key, its length, and two floats a side. A rank is paired with NaN."""
    numbers: list[float] = []
    for key, sides in boxes:
        numbers += key, len(sides)
        for side in sides:
            numbers += (side, math.nan) if type(side) is int else side
    return array("d", numbers).tobytes()


def unpack(packed: bytes) -> list[Box]:
    numbers = iter(array("d", packed))
    couples = zip(numbers, numbers, strict=True)
    boxes = []
    for key, count in couples:
        sides = [next(couples) for _ in range(int(count))]
        boxes.append((key, [int(side[0]) if math.isnan(side[1]) else side for side in sides]))
    return boxes

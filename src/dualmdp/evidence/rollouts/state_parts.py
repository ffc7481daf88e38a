"""Numbers that describe states of any kind, so that a drift in them can be seen."""

import zlib
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.core.checks import LARGEST_REWARD


def parts_of(labels: Sequence[Any], name: str = "state") -> Iterator[tuple[str, Floats]]:
    """The name of each part, and its number in each label.

    A collection whose size varies gives that size. Any other label gives an arbitrary number,
    which is always the same.
    """
    kinds, first = set(map(type, labels)), labels[0]
    if all(issubclass(kind, Real) for kind in kinds):
        yield name, np.clip(np.array(labels), -LARGEST_REWARD, LARGEST_REWARD).astype(float)
    elif len(kinds) == 1 and hasattr(first, "__dataclass_fields__"):
        for field in first.__dataclass_fields__:
            yield from parts_of([getattr(x, field, None) for x in labels], f"{name}.{field}")
    elif not all(issubclass(kind, tuple | frozenset) for kind in kinds):
        numbers = {label: zlib.crc32(repr(label).encode()) for label in set(labels)}
        yield name, np.array(list(map(numbers.__getitem__, labels)), float)
    elif frozenset in kinds or len(set(map(len, labels))) > 1:
        yield f"len({name})", np.array(list(map(len, labels)), float)
    else:
        fields = getattr(first, "_fields", None)
        for place, column in enumerate(zip(*labels, strict=True)):
            yield from parts_of(column, f"{name}.{fields[place]}" if fields else f"{name}[{place}]")

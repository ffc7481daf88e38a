"""Refuses a horizon whose arrays would not fit, before any of them is made."""

from dualmdp.core.errors import InputError
from dualmdp.runtime.memory import spare_bytes

_ALWAYS_FITS = 10**8
"""Bytes that are taken without asking the system, which costs more than a small solve."""

WAY_OUT = "shorten the horizon, use fewer states, or give average=True or a discount without it"


def require_room(stages: int, bytes_per_stage: int, contents: str) -> None:
    """`contents` names what is kept for each stage, such as "the values of 100 states"."""
    needed = stages * bytes_per_stage
    if needed > _ALWAYS_FITS and needed > (spare := spare_bytes()):
        raise InputError(
            f"a horizon of {stages:,} needs {needed / 1e9:,.1f} GB for {contents} at every stage, "
            f"and {spare / 1e9:,.1f} GB of memory is free; {WAY_OUT}"
        )

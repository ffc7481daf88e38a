"""The uses of a continuous draw that cannot be traced, and what to write instead."""

from typing import NamedTuple

from dualmdp.sampling.tracing.path import ONLY_ARGUMENTS


class Cause(NamedTuple):
    what: str
    advice: str = ""


class Escape(Exception):
    """The result of an operation is not known exactly on any box."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


_SAMPLE_IT = "leave it to be sampled, which needs reward_range for a certificate"

CONVERTED = Cause(
    "a continuous draw was turned into a plain float, as by float() or a function of math",
    "leave out float(), or write np.exp, np.log and np.sqrt for those of math",
)
PUT_IN_ARRAY = Cause(
    "a continuous draw was turned into a plain array or NumPy number",
    "use int, min, max and sum on single draws, or draw them at once, as in rng.normal(size=3)",
)
PARAMETER = Cause(
    "a continuous draw is a parameter of another draw",
    "add it to the other's result, or draw from the combined law, as rng.negative_binomial is "
    "that of rng.poisson with a gamma mean",
)
HASHED = Cause(
    "a continuous draw is part of the next state or of a key",
    'for real-valued states, use learn with method="fitted"',
)
PRINTED = Cause("a continuous draw was printed or turned into text", "leave that out")
COPIED = Cause("a continuous draw was pickled", _SAMPLE_IT)
KEPT = Cause("a draw was kept from an earlier call", ONLY_ARGUMENTS)
SEVERAL_DRAWS = Cause(
    "a number that depends on several continuous draws was compared or rounded",
    "draw the result in one go, as one normal for a sum of normals",
)
PRODUCT = Cause(
    "one continuous draw was multiplied or divided by another",
    "in a reward, put the mean of one of them in its place",
)
NOT_MONOTONE = Cause(
    "a formula that has the same draw in several places was compared or rounded",
    "rearrange it so that the draw appears once",
)
ROUNDING = Cause(
    "the outcome depends on how floats are rounded",
    "clip with min or max instead of subtracting the excess, and keep numbers of similar size",
)
OUT_OF_DOMAIN = Cause(
    "a draw can be negative where its logarithm or a fractional power is taken",
    "clip it first, as in max(x, 1e-9)",
)
TOO_LONG = Cause("a formula of continuous draws is too long", _SAMPLE_IT)
NO_MEAN = Cause(
    "a continuous draw in the reward or a side cost has no mean that can be computed",
    "clip it, as in np.clip(x, -100, 100)",
)
JOINT_MEAN = Cause(
    "the reward or a side cost is a nonlinear function of several continuous draws",
    _SAMPLE_IT,
)
NOT_A_FLAG = Cause("done is a continuous draw", "compare it, as in x < 0.1")
NEGATIVE_DURATION = Cause("a duration can be negative", "clip it, as in max(x, 0.01)")

OF_TAILS = frozenset({"", ROUNDING.advice, OUT_OF_DOMAIN.advice, NEGATIVE_DURATION.advice})
"""The advice of the obstacles that a far tail brings, where floats or the step's formulas fail."""


def unknown_function(name: str) -> Cause:
    return Cause(f"this use of {name} on a continuous draw cannot be traced", _SAMPLE_IT)


def unknown_operand(kind: object) -> Cause:
    return Cause(
        f"a continuous draw was combined with a value of type {kind}",
        "convert that value to a float or to an array of float64",
    )

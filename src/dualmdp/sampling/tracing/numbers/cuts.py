"""Answers questions about a formula by narrowing the box until they have one answer in it."""

import math
from functools import lru_cache

from dualmdp.sampling.tracing.continuous import Law
from dualmdp.sampling.tracing.numbers import escapes, quadratics, races
from dualmdp.sampling.tracing.numbers.curves import SQUARE
from dualmdp.sampling.tracing.numbers.escapes import Escape
from dualmdp.sampling.tracing.numbers.forms import (
    LARGEST,
    ROUNDING_ERROR,
    Form,
    Mapped,
    Product,
    bounds,
    draws_in,
    parts_of,
    scaled,
    value,
)
from dualmdp.sampling.tracing.path import Draw

_MOST_IN_DOUBT = 1e-9
"""Where rounding could decide a comparison with more probability than this, that part escapes.
It does for ``np.tanh(50 * u) < 1``, and for a beta law with small parameters near 1."""
_MOST_DENSITY = 100
_UNDERFLOW = 1e-300
_MOST_WHOLE = 2.0**50
"""Beyond it, floats are too far apart to be rounded."""
_TRIES = 4
"""A likely point misses its own cell only if it is on the edge, or a square was yet to be cut."""


@lru_cache(1 << 10)
def is_spread(law: Law) -> bool:
    """Whether its density is moderate at its ends and median, so that rounding is harmless."""
    ends = [end for end in (law.lowest, law.highest) if math.isfinite(end)]
    for x in (*ends, law.ppf(0.5)):
        width = _MOST_IN_DOUBT * max(abs(x), 1.0)
        if not law.mass(x - width, x + width) <= _MOST_DENSITY * _MOST_IN_DOUBT:
            return False
    return True


def below(form: Form, level: float, wanted: bool | None = None) -> bool:
    """Whether form < level. If it could be either, the answer is `wanted` or else the likelier."""
    form = scaled(form)
    if not _is_chain(form):
        form = quadratics.completed(form)
    if math.isinf(level):
        if _is_chain(form) and below(form, math.copysign(LARGEST, level)) != (level > 0):
            raise Escape(escapes.ROUNDING)
        return level > 0
    doubt = ROUNDING_ERROR * (form.size + abs(level)) + _UNDERFLOW
    if not form.terms and abs(level - form.shift) <= doubt:
        raise Escape(escapes.ROUNDING)
    if not _is_chain(form):
        return _below_by_bounds(form, level, doubt)
    cut_at_turns(form)
    (draw,) = draws_in(form)
    ends = sorted(_position(form, level + sign * doubt) for sign in (-1, 1))
    if draw.law.mass(*ends) <= _MOST_IN_DOUBT:
        return _cut(form, level, wanted)
    if _cut(form, level - doubt, wanted):
        return True
    if _cut(form, level + doubt, wanted):
        raise Escape(escapes.ROUNDING)
    return False


def never_at(form: Form, level: float) -> bool:
    """Whether it is plain, without any cut, that the form has no probability of being the level."""
    return ROUNDING_ERROR * (form.size + abs(level)) < _MOST_IN_DOUBT * _spread(scaled(form))


def floor(form: Form) -> int:
    for _ in range(_TRIES):
        likely = value(form, Draw.point)
        if not abs(likely) < _MOST_WHOLE:
            break
        whole = math.floor(likely)
        if not below(form, whole, False) and below(form, whole + 1, True):
            return whole
    raise Escape(escapes.ROUNDING)


def cut_at_turns(form: Form) -> None:
    """Cut where a square of one draw turns, so that it is monotone in the box."""
    for variable, _ in form.terms:
        for part in parts_of(variable):
            cut_at_turns(part)
            if type(variable) is Mapped and variable.curve is SQUARE and _is_chain(part):
                below(part, 0.0)


def _is_chain(form: Form) -> bool:
    """Whether it is one draw, passed through one function after another."""
    if len(form.terms) != 1:
        return False
    variable = form.terms[0][0]
    return type(variable) is not Product and all(map(_is_chain, parts_of(variable)))


def _step_in(chain: Form, level: float) -> tuple[Form | Draw, float, bool]:
    """What is inside a monotone chain, the level for that, and whether they rise together."""
    ((variable, scale),) = chain.terms
    level = (level - chain.shift) / scale
    if type(variable) is Draw:
        return variable, level, scale > 0
    inner, level = scaled(variable.inner), variable.curve.back(level)
    if variable.curve is SQUARE and value(inner, Draw.point) < 0:
        return inner, -level, scale < 0
    return inner, level, (scale > 0) == variable.curve.increasing


def _position(chain: Form, level: float) -> float:
    """The value of the draw at which a monotone chain reaches the level."""
    inner, level, _ = _step_in(chain, level)
    return level if isinstance(inner, Draw) else _position(inner, level)


def _cut(chain: Form, level: float, wanted: bool | None) -> bool:
    inner, level, rising = _step_in(chain, level)
    wanted = None if wanted is None else wanted == rising
    if isinstance(inner, Draw):
        return inner.below(level, wanted) == rising
    if math.isinf(level):
        return (level > 0) == rising
    return below(inner, level, wanted) == rising


def _below_by_bounds(form: Form, level: float, doubt: float) -> bool:
    """For any other formula. It must be on one side in the whole box, or be a race."""
    while True:
        low, high = bounds(form)
        # An end that touches the level has no probability if some term has a bounded density.
        may_touch = doubt < _MOST_IN_DOUBT * _spread(form)
        margin = -doubt if may_touch else doubt
        if high + margin < level:
            return True
        if low - margin > level:
            return False
        if not (may_touch and races.narrow(form, level, doubt)):
            raise Escape(_cause(form))
        form = scaled(form)
        if _is_chain(form):
            return below(form, level)


def _spread(form: Form) -> float:
    """The largest scale of a draw that has a bounded density, if the form is a sum of draws."""
    if any(type(variable) is not Draw for variable, _ in form.terms):
        return 0.0
    return max((abs(scale) for draw, scale in form.terms if is_spread(draw.law)), default=0.0)


def _cause(form: Form) -> escapes.Cause:
    count = len(draws_in(form))
    return escapes.SEVERAL_DRAWS if count > 1 else escapes.NOT_MONOTONE

"""The mean of a formula in the box, in which the draws are independent."""

import math
from functools import lru_cache
from typing import Any

from dualmdp.sampling.tracing.continuous import EXPONENTIAL, NORMAL, UNIFORM, Law
from dualmdp.sampling.tracing.numbers import escapes
from dualmdp.sampling.tracing.numbers.curves import EXP, SQUARE
from dualmdp.sampling.tracing.numbers.escapes import Escape
from dualmdp.sampling.tracing.numbers.forms import (
    Form,
    Mapped,
    Product,
    combine,
    draws_in,
    parts_of,
    scaled,
    value,
)
from dualmdp.sampling.tracing.path import Draw

_AGREEMENT = 1e-12
"""Quadrature is accepted once the sum over two parts of an interval is this near that over all."""
_SPLIT = 0.45
"""The share of the first part. It is no half, so that errors do not cancel by symmetry."""
_MOST_SPLITS = 14
_MOST_MONOMIALS = 1000
_NARROW = 0.01
"""In a narrower interval the closed forms of the mean lose digits."""

_X = Form(0.0, ((None, 1.0),))
"""Replaces the draw in a formula that is integrated, so that it is the same in each call."""

_Monomial = tuple[float, tuple[Any, ...]]
"""A number times some variables, of which each depends on one draw."""


def mean(form: Form) -> float:
    form = scaled(form)
    total = form.shift + sum(scale * _mean_of_variable(variable) for variable, scale in form.terms)
    if not math.isfinite(total):
        raise Escape(escapes.NO_MEAN)
    return total


def mean_of_draw(draw: Draw) -> float:
    """It is NaN if there is none."""
    law, (low, high) = draw.law, draw.interval
    if law is UNIFORM:
        return (low + high) / 2
    width = high - low
    if law is EXPONENTIAL and width > _NARROW:
        return low + 1 - (width * math.exp(-width) / -math.expm1(-width) if high < math.inf else 0)
    if law is NORMAL and width > _NARROW:
        fall = math.exp(-low * low / 2) - math.exp(-high * high / 2)
        return fall / math.sqrt(math.tau) / law.mass(low, high)
    return _integral(law, low, high, (_X,))


def _mean_of_variable(variable: Any) -> float:
    if type(variable) is Draw:
        return mean_of_draw(variable)
    total = 0.0
    for scale, factors in _expand_variable(variable):
        by_draw: dict[Draw, list[Any]] = {}
        for factor in factors:
            (draw,) = draws_in(Form(0.0, ((factor, 1.0),)))
            by_draw.setdefault(draw, []).append(factor)
        total += scale * math.prod(_mean_of_product(*group) for group in by_draw.items())
    return total


def _expand(form: Form) -> list[_Monomial]:
    form = scaled(form)
    monomials: list[_Monomial] = [(form.shift, ())] if form.shift else []
    for variable, scale in form.terms:
        monomials += [(scale * times, factors) for times, factors in _expand_variable(variable)]
    return monomials


def _expand_variable(variable: Any) -> list[_Monomial]:
    if type(variable) is Draw:
        return [(1.0, (variable,))]
    if type(variable) is Product or variable.curve is SQUARE:
        parts = parts_of(variable)
        lefts, rights = _expand(parts[0]), _expand(parts[-1])
        if len(lefts) * len(rights) > _MOST_MONOMIALS:
            raise Escape(escapes.TOO_LONG)
        return [(a * b, first + second) for a, first in lefts for b, second in rights]
    inner = scaled(variable.inner)
    if len(draws_in(inner)) == 1:
        return [(1.0, (Mapped(variable.curve, inner),))]
    summands = [Form(0.0, (term,)) for term in inner.terms]
    if variable.curve is not EXP or any(len(draws_in(summand)) > 1 for summand in summands):
        raise Escape(escapes.JOINT_MEAN)
    return [(EXP.at(inner.shift), tuple(Mapped(EXP, summand) for summand in summands))]


def _mean_of_product(draw: Draw, factors: list[Any]) -> float:
    if factors == [draw]:
        return mean_of_draw(draw)
    low, high = draw.interval
    if len(factors) == 1 and factors[0].curve is EXP and draw.law is EXPONENTIAL:
        shift, ((variable, scale), *others), _ = factors[0].inner
        if variable is draw and not others and scale < 1:
            width = high - low
            rest = math.expm1((scale - 1) * width) / math.expm1(-width) / (1 - scale)
            return float(EXP.at(shift + scale * low) * rest)
    forms = [Form(0.0, ((factor, 1.0),)) for factor in factors]
    result = _integral(draw.law, low, high, tuple(_with_draw(form, _X) for form in forms))
    if math.isnan(result) and draw.law is UNIFORM:  # Floats are too sparse near 1 for log(1 - u).
        mirrored = tuple(_with_draw(form, scaled(_X, -1.0, 1.0)) for form in forms)
        return _integral(UNIFORM, 1 - high, 1 - low, mirrored)
    return result


def _with_draw(form: Form, replacement: Form) -> Form:
    form = scaled(form)
    terms = []
    for variable, scale in form.terms:
        parts = [_with_draw(part, replacement) for part in parts_of(variable)]
        if type(variable) is Mapped:
            variable = Mapped(variable.curve, *parts)
        elif parts:
            variable = Product(*parts)
        terms.append((Form(0.0, ((variable, 1.0),)) if parts else replacement, scale))
    return combine((Form(form.shift), 1.0), *terms)


@lru_cache(1 << 14)
def _integral(law: Law, low: float, high: float, factors: tuple[Form, ...]) -> float:
    """The mean of a product in an interval, or NaN if quadrature does not settle."""
    largest = 0.0

    def function(x: float) -> float:
        return math.prod([value(factor, lambda _: x) for factor in factors])

    def refine(low: float, high: float, whole: float, splits: int) -> float:
        nonlocal largest
        middle = law.point(low, high, _SPLIT)
        if not low < middle < high:
            return whole
        parts = (low, middle), (middle, high)
        sums = [law.mass(*part) * law.expect(function, *part) for part in parts]
        largest = max(largest, abs(sums[0]) + abs(sums[1]))
        if abs(sum(sums) - whole) <= _AGREEMENT * largest:
            return sum(sums)
        if not splits or math.isnan(sum(sums) + whole):
            return math.nan
        first = refine(low, middle, sums[0], splits - 1)
        return first if math.isnan(first) else first + refine(middle, high, sums[1], splits - 1)

    mass, whole = law.mass(low, high), law.expect(function, low, high)
    return refine(low, high, mass * whole, _MOST_SPLITS) / mass if mass else whole

"""Formulas of continuous draws. Nothing here narrows a box."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from dualmdp.sampling.tracing.numbers import escapes
from dualmdp.sampling.tracing.numbers.curves import SQUARE, Curve
from dualmdp.sampling.tracing.numbers.escapes import Escape
from dualmdp.sampling.tracing.path import Draw

ROUNDING_ERROR = 4 * sys.float_info.epsilon
"""The relative error that a few operations on floats may make."""
MOST_CANCELLED = 1e6
"""A number may be this many times larger than its random part, which then keeps ten digits."""
LARGEST = 1e150
"""Factors stay between this and its reciprocal, so that their products are floats."""
_MOST_NODES = 600
"""Formulas are walked recursively, and one that is fed back into itself doubles each time."""


class Form(NamedTuple):
    """``shift + sum(scale * variable)``, where a variable is a `Draw`, `Mapped` or `Product`.

    `size` is that of the largest constant on the way here, which bounds the rounding error.
    """

    shift: float
    terms: tuple[tuple[Any, float], ...] = ()
    size: float = 0.0


class Mapped(NamedTuple):
    curve: Curve
    inner: Form


class Product(NamedTuple):
    left: Form
    right: Form


class Derived(Draw):
    """What a draw becomes when a race has made it a sum of later ones."""

    __slots__ = ()

    @property
    def definition(self) -> Form:
        side = self.sides[self.index]
        return Form(side[0], side.terms)


def form_of(variable: Any) -> Form:
    if type(variable) is not Draw and _nodes(variable) > _MOST_NODES:
        raise Escape(escapes.TOO_LONG)
    return Form(0.0, ((variable, 1.0),))


def combine(*parts: tuple[Form, float]) -> Form:
    """The sum of forms, each times a factor. A `Derived` draw is replaced by its definition."""
    shift = size = 0.0
    scales: dict[Any, float] = {}
    waiting = list(parts)
    for form, factor in waiting:
        shift += factor * form.shift
        size = max(size, abs(factor) * form.size, abs(factor * form.shift))
        for variable, scale in form.terms:
            added = factor * scale
            if type(variable) is Derived:
                waiting.append((variable.definition, added))
                continue
            total = scales[variable] = scales.get(variable, 0.0) + added
            if not 1 / LARGEST < abs(added) < LARGEST:
                raise Escape(escapes.ROUNDING)
            if abs(total) <= ROUNDING_ERROR * abs(added):
                del scales[variable]
            elif abs(total) * MOST_CANCELLED < abs(added):
                raise Escape(escapes.ROUNDING)
    if not size < LARGEST:
        raise Escape(escapes.ROUNDING)
    return Form(shift, tuple(scales.items()), size)


def scaled(form: Form, factor: float = 1.0, shift: float = 0.0) -> Form:
    return combine((form, factor), (Form(shift), 1.0))


def parts_of(variable: Any) -> tuple[Form, ...]:
    """The forms that a variable is made from."""
    if type(variable) is Draw:
        return ()
    if type(variable) is Derived:
        return (variable.definition,)
    return (variable.inner,) if type(variable) is Mapped else tuple(variable)


def draws_in(*forms: Form) -> dict[Draw, None]:
    """The independent draws that the forms depend on, in a fixed order."""
    draws: dict[Draw, None] = {}
    for form in forms:
        for variable, _ in form.terms:
            draws |= {variable: None} if type(variable) is Draw else draws_in(*parts_of(variable))
    return draws


def value(form: Form, point: Callable[[Draw], float]) -> float:
    """Its value if each draw is at its `point`."""
    total = form.shift
    for variable, scale in form.terms:
        if type(variable) is Mapped:
            total += scale * variable.curve.at(value(variable.inner, point))
        elif type(variable) in (Product, Derived):
            total += scale * math.prod(value(part, point) for part in parts_of(variable))
        else:
            total += scale * point(variable)
    return total


def bounds(form: Form) -> tuple[float, float]:
    """An interval that holds its values in the box."""
    low = high = form.shift
    for variable, scale in form.terms:
        ends = _extremes(scale * end for end in _bounds_of_variable(variable))
        low += ends[0]
        high += ends[1]
    return low, high


def _bounds_of_variable(variable: Any) -> tuple[float, float]:
    if type(variable) is Draw:
        return variable.interval
    if type(variable) is Product:
        lefts, rights = bounds(variable.left), bounds(variable.right)
        return _extremes(a * b if a and b else 0.0 for a in lefts for b in rights)
    low, high = bounds(parts_of(variable)[0])
    if type(variable) is Derived:
        return low, high
    ends = _extremes(map(variable.curve.at, (low, high)))
    return (0.0, ends[1]) if variable.curve is SQUARE and low < 0 < high else ends


def _extremes(numbers: Iterable[float]) -> tuple[float, float]:
    ordered = sorted(numbers)
    return ordered[0], ordered[-1]


def _nodes(variable: Any) -> int:
    return 1 + sum(_nodes(inner) for part in parts_of(variable) for inner, _ in part.terms)

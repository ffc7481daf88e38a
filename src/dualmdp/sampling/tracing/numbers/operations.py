"""Float operations for formulas of draws. Some operand is a `Form`, and the rest are finite."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from dualmdp.sampling.tracing.numbers import curves, escapes
from dualmdp.sampling.tracing.numbers.cuts import below, cut_at_turns, floor
from dualmdp.sampling.tracing.numbers.escapes import Escape
from dualmdp.sampling.tracing.numbers.forms import (
    Form,
    Mapped,
    Product,
    combine,
    draws_in,
    form_of,
    scaled,
)

Number = Form | float


def _as_form(x: Number) -> Form:
    return x if isinstance(x, Form) else Form(x)


def add(x: Number, y: Number, factor: float = 1.0) -> Form:
    return combine((_as_form(x), 1.0), (_as_form(y), factor))


def multiply(x: Number, y: Number) -> Number:
    if not isinstance(y, Form):
        return scaled(_as_form(x), y) if y else 0.0
    if not isinstance(x, Form):
        return multiply(y, x)
    if x == y:
        return form_of(Mapped(curves.SQUARE, x))
    if len(draws_in(x, y)) > 1:
        raise Escape(escapes.PRODUCT)
    return form_of(Product(x, y))


def divide(x: Number, y: Number) -> Number:
    return multiply(x, power(y, -1.0) if isinstance(y, Form) else 1 / y)


def power(x: Number, y: Number) -> Number:
    if isinstance(y, Form):
        if isinstance(x, Form) or x <= 0:
            raise Escape(escapes.unknown_function("a power"))
        return 1.0 if x == 1 else through(curves.EXP, scaled(y, math.log(x)))
    if y in (0, 1):
        return x if y else 1.0
    if y == 2:
        return multiply(x, x)
    x = _as_form(x)
    if y.is_integer() and below(x, 0.0):
        return scaled(through(curves.power(y), scaled(x, -1.0)), -1.0 if y % 2 else 1.0)
    return through(curves.power(y), x)


def through(curve: curves.Curve, x: Form) -> Form:
    if not x.terms:
        raise Escape(escapes.ROUNDING)
    cut_at_turns(x)  # Quadrature finds a narrow peak only at an end of the interval.
    if curve.start > -math.inf and below(x, curve.start):
        raise Escape(escapes.OUT_OF_DOMAIN)
    return form_of(Mapped(curve, x))


def floor_divide(x: Number, y: Number) -> float:
    quotient = divide(x, y)
    return float(floor(quotient)) if isinstance(quotient, Form) else 0.0


def remainder(x: Number, y: Number) -> Form:
    return add(x, multiply(y, floor_divide(x, y)), -1.0)


def truncate(x: Form) -> float:
    return float(floor(x) + 1 if below(x, 0.0) else floor(x))


def rounded(x: Form, digits: float = 0.0) -> float:
    whole, unit = floor(scaled(x, 10.0**digits, 0.5)), 10 ** abs(int(digits))
    return float(whole / unit if digits > 0 else whole * unit)


def absolute(x: Form) -> Form:
    return scaled(x, -1.0) if below(x, 0.0) else x


BY_NAME: dict[str, Callable[..., Any]] = {
    "add": add,
    "subtract": partial(add, factor=-1.0),
    "multiply": multiply,
    "divide": divide,
    "floor_divide": floor_divide,
    "remainder": remainder,
    "power": power,
    "float_power": power,
    "negative": partial(scaled, factor=-1.0),
    "positive": scaled,
    "absolute": absolute,
    "fabs": absolute,
    "sign": lambda x: -1.0 if below(x, 0.0) else 1.0,
    "floor": lambda x: float(floor(x)),
    "ceil": lambda x: floor(x) + 1.0,
    "trunc": truncate,
    "rint": rounded,
    "round": rounded,
    "square": partial(power, y=2.0),
    "sqrt": partial(power, y=0.5),
    "reciprocal": partial(power, y=-1.0),
    "exp2": partial(power, 2.0),
    "isnan": lambda x: False,
    "isfinite": lambda x: below(x, math.inf) and not below(x, -math.inf),
    "isinf": lambda x: below(x, -math.inf) or not below(x, math.inf),
    **{name: partial(through, curve) for name, curve in curves.BY_NAME.items()},
}
"""By the name of NumPy's function."""

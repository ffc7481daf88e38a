"""Completes the square, so that a quadratic such as ``x * (1 - x)`` has its draw in one place."""

from dualmdp.sampling.tracing.numbers.curves import SQUARE
from dualmdp.sampling.tracing.numbers.forms import Form, Mapped, draws_in, parts_of, scaled
from dualmdp.sampling.tracing.path import Draw

_FARTHEST_TURN = 1e3
"""If the quadratic turns farther from 0, completing its square loses too many digits."""


def completed(form: Form) -> Form:
    """The same number as ``a * (X + h)**2 + k`` or ``b * X + c``, or else the form unchanged."""
    draws = list(draws_in(form))
    if len(draws) != 1:
        return form
    a, b, c, size = 0.0, 0.0, form.shift, form.size
    for variable, scale in form.terms:
        if type(variable) is Draw:
            b += scale
            continue
        factors = [scaled(part) for part in parts_of(variable)]
        is_linear = all([inner for inner, _ in part.terms] == draws for part in factors)
        if not is_linear or (type(variable) is Mapped and variable.curve is not SQUARE):
            return form
        (p, q), (r, s) = ((part.terms[0][1], part.shift) for part in (factors[0], factors[-1]))
        a += scale * p * r
        b += scale * (p * s + q * r)
        c += scale * q * s
        size += abs(scale) * (abs(p) + factors[0].size) * (abs(r) + factors[-1].size)
    if not a:
        return Form(c, ((draws[0], b),) if b else (), size)
    if abs(b) > _FARTHEST_TURN * abs(a):
        return form
    square = Mapped(SQUARE, Form(b / (2 * a), ((draws[0], 1.0),)))
    return Form(c - b * b / (4 * a), ((square, a),), size + abs(b * b / a))

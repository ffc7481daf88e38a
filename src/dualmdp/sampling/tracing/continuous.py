"""The continuous laws in standard form, before any shift and scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from math import exp, expm1, inf, log, log1p
from typing import Any

from scipy.special import cython_special as special

Function = Callable[[float], float]

_TAIL_SHARE = 0.1
"""In a tail, a point with this share between it and the inner end is among the likeliest."""
_CACHED = 1 << 12
"""How many results of each function are kept. Pairs often cut a law at the same places."""
_LARGEST_EXPONENT = 700.0
"""exp overflows a little above it."""
_STEP, _REACH = 1 / 12, 72
"""Tanh-sinh quadrature has nodes at so many steps each side. The last is 1e-275 from the end."""
_NODES = [
    (share, _STEP * math.pi * math.cosh(k * _STEP) * share * (1 - share) / (1 if k else 2))
    for k in range(_REACH + 1)
    for share in [1 / (1 + exp(math.pi * math.sinh(k * _STEP)))]
]
"""Each node's distance from the nearer end of (0, 1), and its weight."""
_CONVERGED = 1e-14
"""A node adds nothing once its term is this small beside the sum of the terms' sizes."""


@dataclass(frozen=True, eq=False, slots=True)
class Law:
    """A law on (lowest, highest), with a function for each tail so that both keep their digits.

    `cdf` and `sf` give P(X < x) and P(X > x) inside that range, and `ppf` and `isf` are their
    inverses. The density is smooth except perhaps at `kink`.
    """

    lowest: float
    highest: float
    cdf: Function
    sf: Function
    ppf: Function
    isf: Function
    kink: float = math.nan

    def under(self, x: float) -> float:
        return 0.0 if x <= self.lowest else 1.0 if x >= self.highest else self.cdf(x)

    def over(self, x: float) -> float:
        return 1.0 if x <= self.lowest else 0.0 if x >= self.highest else self.sf(x)

    def mass(self, low: float, high: float) -> float:
        before = self.under(low)
        mass = self.under(high) - before if before < 0.5 else self.over(low) - self.over(high)
        return mass if mass > 0 else 0.0

    def point(self, low: float, high: float, share: float) -> float:
        """The point with this share of the interval's probability below it."""
        mass = self.mass(low, high)
        before = self.under(low) + share * mass
        x = self.ppf(before) if before < 0.5 else self.isf(self.over(high) + (1 - share) * mass)
        return min(max(x, low), high)

    def expect(self, function: Function, low: float, high: float) -> float:
        """The mean of a smooth function in an interval. It is NaN if the tails are too heavy."""
        mass = self.mass(low, high)
        if not mass:
            return function(low)
        if low < self.kink < high:
            parts = (low, self.kink), (self.kink, high)
            return sum(self.mass(*part) * self.expect(function, *part) for part in parts) / mass
        total = 0.0
        before, after = self.under(low), self.over(high)
        for near, far, inward, outward in (
            (before, after, self.ppf, self.isf),
            (after, before, self.isf, self.ppf),
        ):
            size = term = 0.0
            for share, weight in _NODES:
                tail = near + share * mass
                try:
                    x = inward(tail) if tail < 0.5 else outward(far + (1 - share) * mass)
                    term = weight * function(min(max(x, low), high))
                except (ArithmeticError, ValueError):
                    return math.nan
                total += term
                size += abs(term)
                if share < _CONVERGED and abs(term) <= _CONVERGED * size:
                    break
            else:
                return math.nan
        return total if math.isfinite(total) else math.nan


@lru_cache(_CACHED)
def split(law: Law, low: float, cut: float, high: float) -> tuple[float, float]:
    """The probabilities of the two parts of an interval."""
    return law.mass(low, cut), law.mass(cut, high)


@lru_cache(_CACHED)
def likely_point(law: Law, low: float, high: float) -> float:
    if law.under(low) > 0.5:
        return law.point(low, high, _TAIL_SHARE)
    return law.point(low, high, 1 - _TAIL_SHARE if law.over(high) > 0.5 else 0.5)


def _symmetric(cdf: Function, ppf: Function, kink: float = math.nan) -> Law:
    return Law(-inf, inf, cdf, lambda x: cdf(-x), ppf, lambda q: -ppf(q), kink)


def _mapped(law: Law, forward: Function, back: Function, lowest: float, highest: float) -> Law:
    """The law of an increasing function of a draw. `back` is the inverse of `forward`."""
    return Law(
        lowest,
        highest,
        lambda x: law.under(back(x)),
        lambda x: law.over(back(x)),
        lambda p: forward(law.ppf(p)),
        lambda q: forward(law.isf(q)),
    )


def _exp(x: float) -> float:
    return exp(min(x, _LARGEST_EXPONENT))


UNIFORM = Law(0.0, 1.0, float, lambda x: 1 - x, float, lambda q: 1 - q)
NORMAL = _symmetric(lambda x: math.erfc(-x * math.sqrt(0.5)) / 2, special.ndtri)
EXPONENTIAL = Law(
    0.0, inf, lambda x: -expm1(-x), lambda x: exp(-x), lambda p: -log1p(-p), lambda q: -log(q)
)
LOGISTIC = _symmetric(special.expit, special.logit)
CAUCHY = _symmetric(lambda x: math.atan2(1, -x) / math.pi, lambda p: -1 / math.tan(math.pi * p))
LAPLACE = _symmetric(
    lambda x: exp(x) / 2 if x < 0 else 1 - exp(-x) / 2,
    lambda p: log(2 * p) if p < 0.5 else -log(2 - 2 * p),
    kink=0.0,
)
GUMBEL = Law(
    -inf,
    inf,
    lambda x: exp(-_exp(-x)),
    lambda x: -expm1(-_exp(-x)),
    lambda p: -log(-log(p)),
    lambda q: -log(-log1p(-q)),
)


def _lognormal(sigma: float) -> Law:
    return _mapped(NORMAL, lambda z: _exp(sigma * z), lambda x: log(x) / sigma, 0.0, inf)


def _weibull(a: float) -> Law:
    return _mapped(EXPONENTIAL, lambda e: e ** (1 / a), lambda x: _exp(a * log(x)), 0.0, inf)


def _pareto(a: float) -> Law:
    return _mapped(EXPONENTIAL, lambda e: special.expm1(e / a), lambda x: a * log1p(x), 0.0, inf)


def _gamma(shape: float) -> Law:
    functions = special.gammainc, special.gammaincc, special.gammaincinv, special.gammainccinv
    cdf, sf, ppf, isf = (partial(function, shape) for function in functions)
    return Law(0.0, inf, cdf, sf, ppf, isf)


def _beta(a: float, b: float) -> Law:
    functions = special.betainc, special.betaincc, special.betaincinv, special.betainccinv
    cdf, sf, ppf, isf = (partial(function, a, b) for function in functions)
    return Law(0.0, 1.0, cdf, sf, ppf, isf)


def _student(df: float) -> Law:
    return _symmetric(partial(special.stdtr, df), partial(special.stdtrit, df))


def _fisher(above: float, below: float) -> Law:
    """The law of B / (1 - B), where B has a beta law."""
    share, rest = _beta(above / 2, below / 2), _beta(below / 2, above / 2)
    return Law(
        0.0,
        inf,
        lambda x: share.cdf(x / (1 + x)),
        lambda x: rest.cdf(1 / (1 + x)),
        lambda p: share.ppf(p) / rest.isf(p),
        lambda q: share.isf(q) / rest.ppf(q),
    )


def _triangular(mode: float) -> Law:
    def cdf(x: float, peak: float) -> float:
        return x * x / peak if x < peak else (x * (2 - x) - peak) / (1 - peak)

    def ppf(p: float, peak: float) -> float:
        if p < peak:
            return math.sqrt(p * peak)
        return (peak + p - p * peak) / (1 + math.sqrt((1 - p) * (1 - peak)))

    return Law(
        0.0,
        1.0,
        lambda x: cdf(x, mode),
        lambda x: cdf(1 - x, 1 - mode) if 1 - x < 1 else 1.0,
        lambda p: ppf(p, mode),
        lambda q: 1 - ppf(q, 1 - mode),
        kink=mode,
    )


def _from_scipy(name: str, *shapes: float) -> Law:
    from scipy import stats  # Slow to import, and needed only for rare laws.

    law = getattr(stats, name)(*shapes)

    def plain(method: Any) -> Function:
        return lru_cache(1 << 10)(lambda x: float(method(x)))

    return Law(0.0, inf, plain(law.cdf), plain(law.sf), plain(law.ppf), plain(law.isf))


@lru_cache(1 << 10)
def _shaped(family: Callable[..., Law], *shapes: Any) -> Law:
    return family(*shapes)


Form = tuple[Law, float, float]
"""A law, a shift and a scale. A scale of 0 makes the draw a constant."""
_ZERO = UNIFORM, 0.0, 0.0


def _noncentral(name: str, central: Form, *shapes: float) -> Form:
    return (_shaped(_from_scipy, name, *shapes), 0.0, 1.0) if shapes[-1] else central


FORMS: dict[str, Callable[..., Form]] = {
    "random": lambda: (UNIFORM, 0.0, 1.0),
    "uniform": lambda low, high: (UNIFORM, low, high - low),
    "standard_normal": lambda: (NORMAL, 0.0, 1.0),
    "normal": lambda loc, scale: (NORMAL, loc, scale),
    "standard_exponential": lambda: (EXPONENTIAL, 0.0, 1.0),
    "exponential": lambda scale: (EXPONENTIAL, 0.0, scale),
    "standard_gamma": lambda shape: FORMS["gamma"](shape, 1.0),
    "gamma": lambda shape, scale: (_shaped(_gamma, shape), 0.0, scale) if shape else _ZERO,
    "chisquare": lambda df: FORMS["gamma"](df / 2, 2.0),
    "beta": lambda a, b: (_shaped(_beta, a, b), 0.0, 1.0),
    "power": lambda a: FORMS["beta"](a, 1.0),
    "lognormal": lambda mean, sigma: (
        (_shaped(_lognormal, sigma), 0.0, exp(mean)) if sigma else (UNIFORM, exp(mean), 0.0)
    ),
    "weibull": lambda a: (_shaped(_weibull, a), 0.0, 1.0) if a else _ZERO,
    "rayleigh": lambda scale: (_shaped(_weibull, 2.0), 0.0, scale * math.sqrt(2)),
    "pareto": lambda a: (_shaped(_pareto, a), 0.0, 1.0),
    "laplace": lambda loc, scale: (LAPLACE, loc, scale),
    "logistic": lambda loc, scale: (LOGISTIC, loc, scale),
    "gumbel": lambda loc, scale: (GUMBEL, loc, scale),
    "standard_cauchy": lambda: (CAUCHY, 0.0, 1.0),
    "standard_t": lambda df: (_shaped(_student, df), 0.0, 1.0),
    "f": lambda above, below: (_shaped(_fisher, above, below), 0.0, below / above),
    "triangular": lambda left, mode, right: (
        _shaped(_triangular, (mode - left) / (right - left)),
        left,
        right - left,
    ),
    "wald": lambda mean, scale: (_shaped(_from_scipy, "invgauss", mean / scale), 0.0, scale),
    "noncentral_chisquare": lambda df, shift: _noncentral(
        "ncx2", FORMS["chisquare"](df), df, shift
    ),
    "noncentral_f": lambda above, below, shift: _noncentral(
        "ncf", FORMS["f"](above, below), above, below, shift
    ),
}
"""By the name of NumPy's method, a function of its parameters, which NumPy has accepted."""

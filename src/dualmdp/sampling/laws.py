"""A Generator that draws the common laws by their inverse CDF.

NumPy's rejection samplers scatter evenly spaced inputs and use a varying number of them. An
inverse CDF takes one number and keeps its order, so stratification and sharing reach the result.
Parameters that are extreme or invalid are left to NumPy, which also raises its own errors.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special
from scipy.special import cython_special as scalar

from dualmdp.core.arrays import Floats, Ints
from dualmdp.sampling.bits import STRATIFIED_WORDS, Noise, TicketBits, has_drawn

_NUMBERS = frozenset({int, float, np.float64, np.int64})

# The ranges in which a parameter is inverted. Outside them a quantile may overflow or be slow.
_REAL = (-1e100, 1e100)
_SCALE = (0, 1e100)
_SHAPE = (0.1, 1e6)
_CHANCE = (1e-9, 1 - 1e-9)

_MOST_TABLES, _LONGEST_TABLE = 2048, 1000
"""They bound the memory of a law's tables of its CDF. Without a table, a draw is slower."""

_TABLE_DEVIATIONS, _TABLE_TAIL = 10, 40
"""A table ends this many standard deviations past the mean, plus this many times the larger of 1
and variance / mean. A geometric tail falls by a factor e in about that ratio, and e⁻⁴⁰ < 2⁻⁵²."""

Bounds = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Law:
    """A distribution's name in NumPy, the parameters for which it is inverted, and its quantile.

    `quantile` takes SciPy's special functions (for scalars or for arrays), a uniform number and
    the parameters.
    """

    name: str
    bounds: Bounds
    quantile: Callable[..., Any]
    kind: type = float


@dataclass(frozen=True)
class CountLaw:
    """A law on 0, 1, 2, ..., given by its mean and variance and by ``cdf(functions, k, ...)``."""

    moments: Callable[..., tuple[float, float]]
    cdf: Callable[..., Any]
    tables: dict[Any, list[float]] = field(default_factory=dict)
    arrays: dict[Any, Floats] = field(default_factory=dict)

    def __call__(self, functions: Any, u: Any, *parameters: Any) -> Any:
        if functions is scalar:
            return self._invert(u, *parameters)
        if all(isinstance(number, float) for number in parameters) and self._table(parameters):
            return self.arrays[parameters].searchsorted(u, "right")
        return np.frompyfunc(self._invert, len(parameters) + 1, 1)(u, *parameters)

    def _invert(self, u: float, *parameters: float) -> int:
        table = self._table(parameters)
        if table:
            return bisect_right(table, u)
        mean, variance = self.moments(*parameters)
        count = max(int(mean + math.sqrt(variance) * scalar.ndtri(u)), 0)
        while self.cdf(scalar, float(count), *parameters) <= u:
            count += 1
        while count and self.cdf(scalar, count - 1.0, *parameters) > u:
            count -= 1
        return count

    def _table(self, parameters: tuple[float, ...]) -> list[float] | None:
        """The whole CDF, while it is short and the parameters seen so far are few."""
        table = self.tables.get(parameters)
        if table is None and len(self.tables) < _MOST_TABLES:
            mean, variance = self.moments(*parameters)
            tail = _TABLE_TAIL * max(variance / (mean or 1), 1)
            length = int(mean + _TABLE_DEVIATIONS * math.sqrt(variance) + tail)
            if length <= _LONGEST_TABLE:
                array = self.cdf(special, np.arange(float(length)), *parameters)
                array[-1] = 1.0
                self.arrays[parameters] = array
                table = self.tables[parameters] = array.tolist()
        return table


def _binomial_cdf(functions: Any, count: Any, n: float, p: float) -> Any:
    below = count < n
    return functions.betainc((n - count - 1) * below + 1, count + 1, 1 - p * below)


def _exponential(functions: Any, u: Any) -> Any:
    return -functions.log1p(-u)


_POISSON_COUNTS = CountLaw(lambda mean: (mean, mean), lambda f, k, mean: f.pdtr(k, mean))
_POISSON = Law("poisson", ((0, 1e5),), _POISSON_COUNTS, int)
_BINOMIAL_COUNTS = CountLaw(lambda n, p: (n * p, n * p * (1 - p)), _binomial_cdf)
_BINOMIAL = Law("binomial", ((0, 1e6), (0, 1)), _BINOMIAL_COUNTS, int)
_NEGATIVE_BINOMIAL = Law(
    "negative_binomial",
    ((0.1, 1e4), (0.01, 1 - 1e-9)),
    CountLaw(
        lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
        lambda f, k, n, p: f.betainc(n, k + 1, p),
    ),
    int,
)
_GEOMETRIC = Law("geometric", (_CHANCE,), lambda f, u, p: f.log1p(-u) // f.log1p(-p) + 1, int)
_NORMAL = Law("normal", (_REAL, _SCALE), lambda f, u, mean, scale: mean + scale * f.ndtri(u))
_LOGNORMAL = Law(
    "lognormal", ((-100, 100), (0, 50)), lambda f, u, mean, s: math.e ** (mean + s * f.ndtri(u))
)
_EXPONENTIAL = Law("exponential", (_SCALE,), lambda f, u, scale: scale * _exponential(f, u))
_WEIBULL = Law("weibull", (_SHAPE,), lambda f, u, a: _exponential(f, u) ** (1 / a))
_PARETO = Law("pareto", (_SHAPE,), lambda f, u, a: f.expm1(_exponential(f, u) / a))
_RAYLEIGH = Law("rayleigh", (_SCALE,), lambda f, u, s: s * (2 * _exponential(f, u)) ** 0.5)
_GAMMA = Law("gamma", (_SHAPE, _SCALE), lambda f, u, shape, s: s * f.gammaincinv(shape, u))
_CHISQUARE = Law("chisquare", (_SHAPE,), lambda f, u, df: 2 * f.gammaincinv(df / 2, u))
_BETA = Law("beta", (_SHAPE, _SHAPE), lambda f, u, a, b: f.betaincinv(a, b, u))
_STUDENT = Law("standard_t", ((0.5, 1e6),), lambda f, u, df: f.stdtrit(df, u))


class CallGenerator(np.random.Generator):
    """The `numpy.random.Generator` that a step is handed."""

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return [np.random.Generator(bits) for bits in self.bit_generator.spawn(n_children)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bit_generator,)


class InvertingGenerator(CallGenerator):
    """The same with inverse CDFs. The most used laws have a short cut for plain numbers."""

    most_inverted: float = STRATIFIED_WORDS
    """A larger draw is left to NumPy, which is quicker."""

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(lam) in _NUMBERS:
            table = _POISSON_COUNTS.tables.get((lam,))
            if table:
                return bisect_right(table, self.random())
        return self._draw(_POISSON, size, lam)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(loc) in _NUMBERS and type(scale) in _NUMBERS and scale > 0:
            return float(loc + scale * scalar.ndtri(self.random()))
        return self._draw(_NORMAL, size, loc, scale)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(scale) in _NUMBERS and scale > 0:
            return float(scale * -scalar.log1p(-self.random()))
        return self._draw(_EXPONENTIAL, size, scale)

    def standard_normal(self, size: Any = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return super().standard_normal(size, *more, **options)
        return scalar.ndtri(self.random()) if size is None else self._draw(_NORMAL, size, 0.0, 1.0)

    def standard_exponential(self, size: Any = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return super().standard_exponential(size, *more, **options)
        return self.exponential(1.0, size)

    def standard_gamma(self, shape: Any, size: Any = None, *more: Any, **options: Any) -> Any:
        if more or options:
            return super().standard_gamma(shape, size, *more, **options)
        return self.gamma(shape, 1.0, size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        if size is None and type(n) is int and type(p) in _NUMBERS:
            table = _BINOMIAL_COUNTS.tables.get((n, p))
            if table:
                return bisect_right(table, self.random())
        if type(n) is not int and np.asarray(n).dtype.kind != "i":
            return super().binomial(n, p, size)
        return self._draw(_BINOMIAL, size, n, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._draw(_NEGATIVE_BINOMIAL, size, n, p)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._draw(_GEOMETRIC, size, p)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._draw(_LOGNORMAL, size, mean, sigma)

    def weibull(self, a: Any, size: Any = None) -> Any:
        return self._draw(_WEIBULL, size, a)

    def pareto(self, a: Any, size: Any = None) -> Any:
        return self._draw(_PARETO, size, a)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw(_RAYLEIGH, size, scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw(_GAMMA, size, shape, scale)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._draw(_CHISQUARE, size, df)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._draw(_BETA, size, a, b)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        return self._draw(_STUDENT, size, df)

    def _draw(self, law: Law, size: Any, *parameters: Any) -> Any:
        # Every law has one or two parameters, and a loop over them would double the cost.
        first, last = parameters[0], parameters[-1]
        (least, most), (low, high) = law.bounds[0], law.bounds[-1]
        numbers = type(first) in _NUMBERS and type(last) in _NUMBERS
        if numbers and least <= first <= most and low <= last <= high:
            floats = (float(first),) if len(parameters) == 1 else (float(first), float(last))
            if size is None:
                return law.kind(law.quantile(scalar, self.random(), *floats))
            if type(size) is int and size <= self.most_inverted:
                return np.asarray(law.quantile(special, self.random(size), *floats), law.kind)
        arrays = [np.asarray(parameter) for parameter in parameters]
        shape = _shape_to_invert(arrays, law.bounds, size)
        if shape is None or math.prod(shape) > self.most_inverted:
            return getattr(super(), law.name)(*parameters, size)
        drawn = law.quantile(special, self.random(shape), *(a.astype(float)[()] for a in arrays))
        return law.kind(drawn) if size is None and not shape else np.asarray(drawn, law.kind)


def _shape_to_invert(arrays: list[Any], bounds: Bounds, size: Any) -> tuple[int, ...] | None:
    """The shape of a draw, or None if NumPy should make or refuse it."""
    for array, (low, high) in zip(arrays, bounds, strict=True):
        if array.dtype.kind not in "fiu" or not ((array >= low) & (array <= high)).all():
            return None
    shapes = [array.shape for array in arrays]
    wanted = np.broadcast_shapes(*shapes) if size is None else np.broadcast_shapes(size)
    fits = np.broadcast_shapes(wanted, *shapes) == wanted
    return wanted if fits else None


def generator(noise: Noise) -> tuple[np.random.Generator, Any]:
    """A generator and its registers, to which each call's ticket is to be written."""
    registers = noise.registers()
    return (InvertingGenerator if noise.inverted else CallGenerator)(
        TicketBits(registers)
    ), registers


class Generators:
    """Spare generators. One is slow to make, and two threads must not share one."""

    def __init__(self, noise: Noise) -> None:
        self._noise = noise
        self._spare: list[tuple[np.random.Generator, Ints]] = []

    @property
    def used(self) -> bool:
        return any(has_drawn(registers) for _, registers in self._spare)

    def take(self) -> tuple[np.random.Generator, Ints]:
        try:
            return self._spare.pop()
        except IndexError:
            return generator(self._noise)

    def give_back(self, rng: np.random.Generator, registers: Ints) -> None:
        self._spare.append((rng, registers))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._noise,)

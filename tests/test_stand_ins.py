"""Stand-ins for continuous draws, against closed forms and against plain numbers."""

import copy
import math
import warnings
from bisect import bisect
from fractions import Fraction

import numpy as np
import pytest
from scipy import special, stats

import dualmdp as dm
from dualmdp.sampling.tracing.generator import TracingGenerator
from dualmdp.sampling.tracing.numbers import Payoffs, settle
from tests.tracing_tools import explore, law_of, source_from, source_of

PHI, DENSITY = stats.norm.cdf, stats.norm.pdf
TABLE = np.array([0.2, 0.5, 0.9])


def with_draw(function, method="random", *parameters):
    return lambda rng: function(getattr(rng, method)(*parameters))


def normal(function):
    return with_draw(function, "normal")


def race(function):
    """Of exponential draws with rates 1, 2 and 5."""
    return lambda rng: function(*(rng.exponential(1 / rate) for rate in (1, 2, 5)))


def mean_of(draw):
    source = source_from(lambda rng: (0, draw(rng)))
    traces = explore(source)
    assert not source.obstacles, str(source.obstacles[0])
    return traces.outcomes.weight @ traces.outcomes.reward


def live_generator():
    rng = TracingGenerator()
    rng.path.ended = False
    return rng


CHANCES = [
    (with_draw(lambda u: 1 - 2 * u > 0.4), 0.3),
    (with_draw(lambda u: np.float64(0.3) > u), 0.3),
    (with_draw(lambda u: u <= u and not u < u and u == u and u + 1 > u), 1),
    (with_draw(lambda u: u == 0.5 or u < math.nan or u > math.inf or not u), 0),
    (with_draw(lambda u: u * 0 == 0 and u + math.inf == math.inf), 1),
    (with_draw(lambda u: 3 * u < 1 - u), 0.25),
    (with_draw(lambda u: u * u < 0.25), 0.5),
    (with_draw(lambda u: 10 * u % 3 < 1), 0.4),
    (with_draw(lambda u: 10 * u // -3 == -1), 0.3),
    (with_draw(lambda u: 1 // (u + 0.2) == 2), 1 / 6),
    (with_draw(lambda u: round(u, 1) == 0.3), 0.1),
    (with_draw(lambda u: round(1000 * u, -2) == 1000), 0.05),
    (with_draw(lambda u: -np.log(1 - u) / 2 > 1), math.exp(-2)),
    (with_draw(lambda u: bisect(TABLE, u) == 2), 0.4),
    (with_draw(lambda u: TABLE.searchsorted(u, side="right") == 2), 0.4),
    (with_draw(lambda u: np.argmax(u < TABLE) == 1), 0.3),
    (with_draw(lambda u: np.digitize(u, TABLE[::-1]) == 1), 0.4),
    (with_draw(lambda u: np.interp(u, [0, 0.5, 1], [0, 1, 5]) > 2), 0.375),
    (with_draw(lambda u: u + 2 - min(u + 2, 2.6) > 0), 0.4),
    (with_draw(lambda u: int(u + 2.5 - max(u + 2.5 - 3, 0)) == 3), 0.5),
    (with_draw(lambda u: u + 1e9 < 5), 0),
    (normal(lambda z: z > 7.5), PHI(-7.5)),
    (normal(lambda z: np.exp(-z) > math.exp(7)), PHI(-7)),
    (normal(lambda z: int(z) == 0), PHI(1) - PHI(-1)),
    (normal(lambda z: int(-2 * z - 1) == -1), PHI(0.5) - 0.5),
    (normal(lambda z: (z - 1) ** 2 < 4), PHI(3) - PHI(-1)),
    (with_draw(lambda u: u * (1 - u) > 0.21), 0.4),
    (normal(lambda z: np.argmin((TABLE - z) ** 2) == 1), PHI(0.7) - PHI(0.35)),
    (normal(lambda z: z**3 < -8), PHI(-2)),
    (normal(lambda z: 1 / z < -1), 0.5 - PHI(-1)),
    (normal(lambda z: z * math.inf > 0), 0.5),
    (normal(lambda z: 1 / (1 + np.exp(-z)) < 0.8), PHI(math.log(4))),
    (normal(lambda z: special.expit(z) < 0.8), PHI(math.log(4))),
    (lambda rng: (rng.random(3) < TABLE).sum() == 3, 0.09),
    (lambda rng: (4 * rng.random(2)).astype(int).sum() == 1, 2 / 16),
    (lambda rng: rng.random() + rng.random() < 2.5, 1),
    (race(lambda a, b, c: a < b), 1 / 3),
    (race(lambda a, b, c: min(a, b, c) == b), 2 / 8),
    (race(lambda a, b, c: a < b < c), 1 / 8 * 2 / 7),
    (race(lambda a, b, c: a + b < c), 1 / 6 * 2 / 7),
    (race(lambda a, b, c: a + 0.5 < b), math.exp(-1) / 3),
    (race(lambda a, b, c: min(a, b) > 0.5), math.exp(-1.5)),
    (race(lambda a, b, c: a < b and b - a > 1), math.exp(-2) / 3),
]


@pytest.mark.parametrize(("draw", "chance"), CHANCES)
def test_chances(draw, chance):
    assert law_of(lambda rng: bool(draw(rng))).get(True, 0) == pytest.approx(chance, 1e-11, 0)


MEANS = [
    (normal(lambda z: max(2 * z - 3, 0)), 2 * DENSITY(1.5) - 3 * PHI(-1.5)),
    (normal(lambda z: np.where(z > 0, z, 0)), DENSITY(0)),
    (normal(lambda z: abs(z)), 2 * DENSITY(0)),
    (normal(lambda z: (3 * z + 1) ** 2), 10),
    (normal(lambda z: z**4), 3),
    (normal(lambda z: z * np.exp(z)), math.exp(0.5)),
    (normal(lambda z: np.exp(-1e6 * (z - 0.3) ** 2)), math.exp(-9e4 / 2000001) / 2000001**0.5),
    (normal(lambda z: special.ndtr(40 * (z - 0.3))), PHI(-12 / 1601**0.5)),
    (with_draw(lambda u: u * (1 - u)), 1 / 6),
    (with_draw(lambda u: -np.log(u)), 1),
    (with_draw(lambda u: -np.log(1 - u)), 1),
    (with_draw(lambda u: u / (1 + u)), 1 - math.log(2)),
    (with_draw(lambda u: (u + 0.1) - u), 0.1),
    (with_draw(lambda u: 5 + 1e-9 * u), 5 + 5e-10),
    (with_draw(np.sqrt, "exponential"), math.gamma(1.5)),
    (with_draw(lambda x: min(x, 2), "exponential"), 1 - math.exp(-2)),
    (with_draw(lambda x: x, "pareto", 3), 0.5),
    (with_draw(lambda x: np.clip(x, -1, 1) ** 2, "standard_cauchy"), 2 / math.pi),
    (lambda rng: rng.integers(1, 4) * rng.gamma(2, 3) + 1 / rng.uniform(1, 2), 12 + math.log(2)),
    (lambda rng: (rng.normal(1) + rng.random()) ** 2, 1.5**2 + 1 + 1 / 12),
    (lambda rng: np.exp(rng.normal(size=2).sum()), math.e),
    (lambda rng: TABLE @ rng.normal(TABLE), TABLE @ TABLE),
    (lambda rng: np.maximum(rng.normal(size=2), 0).mean(), DENSITY(0)),
    (race(min), 1 / 8),
    (race(lambda a, b, c: max(a, b)), 1 + 1 / 2 - 1 / 3),
    (race(lambda a, b, c: a**2 + b if a < b else 0.0), (2 / 9 + 1 / 3 + 1 / 2) / 3),
]


@pytest.mark.parametrize(("draw", "mean"), MEANS)
def test_means(draw, mean):
    assert mean_of(draw) == pytest.approx(mean, 1e-11)


@pytest.mark.parametrize(
    ("draw", "factor"),
    [
        (lambda rng: 1 + rng.exponential(2), 0.9 / (1 - 2 * math.log(0.9))),
        (lambda rng: rng.gamma(3) + rng.exponential(), (1 - math.log(0.9)) ** -4),
        (lambda rng: rng.uniform(1, 2), (0.81 - 0.9) / math.log(0.9)),
        (race(min), 8 / (8 - math.log(0.9))),
    ],
)
def test_discount_by_a_duration(draw, factor):
    rng = live_generator()
    payoffs = Payoffs(duration="time", discount=0.9)
    _, found = settle((0, 0.0, False, {"time": draw(rng)}), rng.path, payoffs)
    assert found == pytest.approx(factor, 1e-12)


def test_a_duration_that_can_be_negative_escapes():
    rng = live_generator()
    settle((0, 0.0, False, {"time": rng.normal(-1)}), rng.path, Payoffs(duration="time"))
    assert "negative" in rng.path.obstacle.what


ESCAPES = [
    (normal(lambda z: (math.exp(z) < 1, 0)), "np.exp"),
    (normal(lambda z: (0, float(z) + 1)), "leave out float()"),
    (normal(lambda z: (z, 0)), "fitted"),
    (normal(lambda z: ((1, z), 0)), "fitted"),
    (normal(lambda z: (f"{z:.0f}", 0)), "text"),
    (normal(lambda z: (np.array([z, 1]).dtype.name, 0)), "plain array"),
    (normal(lambda z: (np.sin(z) < 0, 0)), "sin"),
    (normal(lambda z: (np.log(z) < 0, 0)), "negative"),
    (normal(lambda z: (z * np.exp(z) < 0.1, 0)), "appears once"),
    (normal(lambda z: (z < np.float32(0.1), 0)), "float32"),
    (normal(lambda z: (z < Fraction(1, 3), 0)), "Fraction"),
    (normal(lambda z: (0, 1 / z)), "no mean"),
    (with_draw(lambda u: (0, 1 / (2 - u)), "uniform", 0, 2), "no mean"),
    (with_draw(lambda x: (0, x), "standard_cauchy"), "no mean"),
    (with_draw(lambda x: (0, x), "pareto", 1), "no mean"),
    (with_draw(lambda x: (0, np.exp(x)), "exponential"), "no mean"),
    (with_draw(lambda u: (u + 1e16 - 1e16 < 0.5, 0)), "rounded"),
    (with_draw(lambda u: (u + 0.1 - 0.1 == u, 0)), "rounded"),
    (with_draw(lambda u: (np.tanh(50 * u) < 1, 0)), "rounded"),
    (with_draw(lambda u: (np.exp(-2000 * u) > 0, 0)), "rounded"),
    (with_draw(lambda x: (int(10 * x), 0), "beta", 0.1, 0.1), "rounded"),
    (lambda rng: (0, rng.normal() * rng.normal()), "the mean of one"),
    (lambda rng: (rng.poisson(rng.gamma(2)), 0), "negative_binomial"),
    (lambda rng: (rng.normal(rng.gamma(2)) < 0, 0), "parameter"),
    (lambda rng: (rng.choice(2, p=[u := rng.random(), 1 - u]), 0), "parameter"),
    (lambda rng: (rng.random() < rng.random(), 0), "several"),
    (lambda rng: (int(rng.normal(size=2).sum()), 0), "in one go"),
    (lambda rng: (0, np.log(rng.uniform(1, 2) + rng.random())), "to be sampled"),
    (race(lambda a, b, c: (a < 1 and b < 1 and a < b, 0)), "several"),
]


@pytest.mark.parametrize(("draw", "words"), ESCAPES)
def test_escapes_name_the_line_and_the_way_out(draw, words):
    source = source_from(draw)
    with warnings.catch_warnings(action="ignore"):
        assert explore(source).given_up[0]
    obstacle = source.obstacles[0]
    assert words in f"{obstacle.what}; {obstacle.advice}"
    assert obstacle.file == __file__


def in_place(a):
    view = a[:2]
    view *= 2
    a[2] = 1
    a[a < 0] = 0
    return a


USES = [
    *(int, round, math.floor, math.ceil, math.trunc, abs, bool, np.floor, np.rint, np.round),
    *(np.sign, np.isfinite, np.isnan, np.exp, np.ndim, np.sum, copy.deepcopy),
    lambda x: (x < 1, x < np.int64(1), np.float64(1) < x, np.exp(x) < 1, x == None),  # noqa: E711
    lambda x: (x // 2, x // np.int64(2), x % 2, divmod(x, 0.3), round(x, 1), np.round(x, 1)),
    lambda x: (x * 0, x * np.int8(0), x**0, x - x, max(x, 100), np.maximum(x, 100), -x, 2**x),
    lambda x: (np.clip(x, 100, 200), np.clip(x, -9, 9), np.where(x < 9, x, 0), x < TABLE),
    lambda x: (np.searchsorted(TABLE, x), np.digitize(x, TABLE), np.interp(x, TABLE, TABLE)),
    lambda x: (np.exp(x).item(), np.exp(x).astype(int), np.abs(x).round(1), np.abs(x).clip(0, 9)),
    lambda x: (a := x * TABLE, a[0], a.tolist(), list(a), a.sum(), a.mean(), a.max(), a.argmin()),
    lambda x: (a := x + TABLE, a.astype(int), np.floor(a), a // 1, a.reshape(3, 1).T, a.cumsum()),
    lambda x: (a := x - TABLE, in_place(a), a.any(), np.concatenate([a, [1]]), a @ TABLE, len(a)),
    lambda x: (a := x * TABLE, np.searchsorted(TABLE, a), a.clip(min=0), np.sort(a), a.shape),
]


def assert_alike(found, expected):
    assert found.__class__ is type(expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert np.allclose(found, expected, 1e-13, 1e-13)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("location", [-1.7, 0.6])
def test_results_are_those_of_a_plain_float_during_the_call_and_after(use, location):
    rng = live_generator()
    x = rng.normal(location)
    during = use(x)
    assert not rng.path.ended, str(rng.path.obstacle)
    rng.path.stop()
    expected = use(float(x))
    assert_alike(during, expected)
    assert_alike(use(x), expected)
    assert x <= float(x) <= x


@pytest.mark.parametrize("in_tail", [np.log, math.log, lambda x: [][0] if f"{x}" else 0])
def test_a_far_tail_where_plain_numbers_fail_too_is_left_unexplored(in_tail):
    with warnings.catch_warnings(action="ignore"):
        traces = explore(source_from(normal(lambda z: (0, in_tail(z) if z < -6 else 1))))
    assert not traces.given_up[0] and traces.failed[0] == pytest.approx(PHI(-6))


def test_a_draw_that_is_kept_for_a_later_call_escapes():
    kept = []

    def draw(rng):
        kept.append(rng.random())
        return kept[-1] < 0.5, kept[0]

    source = source_from(draw)
    assert explore(source).given_up[0]
    assert "earlier call" in str(source.obstacles[0])


def paid(x):
    return 0, float(x)


def names_its_reward(state, action, rng):
    reward = float(x := rng.normal(2))
    if x > 3:
        return state, reward, True
    return state, reward


def compares_its_reward(state, action, rng):
    reward = float(rng.normal(2))
    if reward > 3:
        return state, reward, True
    return state, reward


def returns_it_twice(state, action, rng):
    reward = float(rng.normal(2))
    return state, reward, False, {"gain": reward}


@pytest.mark.parametrize(
    ("step", "is_traced"),
    [
        (lambda s, a, rng: (0, float(rng.normal(2))), True),
        (lambda s, a, rng: (0, float(x := rng.normal(2)), x > 1, {"fuel": float(abs(x))}), True),
        (lambda s, a, rng: (0, float(np.maximum(rng.uniform(1, 3), 0))), True),
        (names_its_reward, True),
        (compares_its_reward, False),
        (returns_it_twice, False),
        (lambda s, a, rng: (0, max(float(rng.normal(2)), 0)), False),
        (lambda s, a, rng: (0, float(rng.normal(2)) > 0), False),
        (lambda s, a, rng: (0, float(rng.normal(2)) or 1), False),
        (lambda s, a, rng: (0, math.exp(rng.normal(2))), False),
        (lambda s, a, rng: (float(rng.normal(2)), 0), False),
        (lambda s, a, rng: (0, max(0, paid(rng.normal(2))[1])), False),
    ],
)
def test_float_is_harmless_only_as_the_step_returns(step, is_traced):
    for _ in range(10):  # Python changes the instructions of code that has run a few times.
        source = source_of(dm.Simulator(step, start=0, actions=[0]))
        traces = explore(source)
        assert traces.given_up[0] != is_traced
        if is_traced:
            assert traces.outcomes.weight @ traces.outcomes.reward == pytest.approx(2, 1e-12)

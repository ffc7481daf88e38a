"""Random steps from a small grammar: tracing must escape, or agree with brute force."""

import math
import random
import re
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tests.tracing_tools import chances, explore, source_from

SAMPLES = POINTS = 2000
FALSE_ALARM = 1e-10
"""The chance that one right probability or mean is rejected."""

DRAWS = (
    "rng.random()",
    "rng.random()",
    "rng.uniform(-2, 3)",
    "rng.normal({c}, 1.5)",
    "rng.exponential({p})",
    "rng.exponential({p})",
    "rng.gamma(2.5, 0.5)",
    "rng.beta(2, 3)",
    "rng.lognormal(0, 0.4)",
    "rng.triangular(-1, 0, 2)",
    "rng.laplace(0, 0.5)",
    "rng.weibull(1.5)",
    "rng.normal(size=2)[1]",
)
REALS = (
    *("({x} + {c})", "({c} - {x})", "({x} * {c})", "({c} * {x})", "({x} / {p})", "-{x}"),
    *("abs({x})", "max({x}, {c})", "min({c}, {x})", "np.clip({x}, -1, {p})", "np.abs({x})"),
    *("np.maximum({x}, {c})", "np.minimum({c}, {x})", "np.where({b}, {x}, {c})[()]"),
    *("np.exp(-abs({x}))", "np.log(abs({x}) + {p})", "np.sqrt(abs({x}))", "np.tanh({x} / 3)"),
    *("({x}) ** 2", "({x} / 2) ** 3", "(1 / ({p} + abs({x})))", "0.5 ** abs({x})"),
    *("({x} % {p})", "({x} % -2)", "({x} // {p})", "divmod({x}, 2)[1]", "np.floor({x})"),
    *("np.round({x})", "round({x} / 8, 1)", "np.sign({x})", "np.interp({x}, TABLE, [1, 3, 0, 2])"),
    *("({x} if {b} else {x})", "({x} + {k})", "({v} * ({c} - {v}))", "({x} - min({v}, {c}))"),
)
JOINED = ("({x} + {x})", "({x} * {x})", "({x} - {x})", "min({x}, {x})", "{a}.sum()", "{a}.mean()")
ARRAYS = (
    *("rng.random(2)", "rng.normal([0, 1], 0.7)", "rng.exponential([1, 0.5])"),
    *("({a} * [1, -2])", "({c} + {a})", "np.clip({a}, 0, 1.5)", "{a}[::-1]", "np.abs({a})"),
    *("np.where(rng.random(2) < 0.3, {a}, 0)", "(np.array([1, 2]) * {x})"),
)
TESTS = (
    *("({x} < {c})", "({x} >= {c})", "({c} > {x})", "({c} <= {x} < 2)", "({x} == {c})"),
    *("({v} <= {v})", "({k} > 1)", "({a} > {c}).any()", "(not {b})", "({x} < math.inf)"),
    "(rng.exponential({p}) < {c} + rng.exponential({p}))",
)
COUNTS = (
    *("int({y})", "round({y})", "math.floor({y})", "math.ceil({y})", "math.trunc({y})"),
    *("int(np.ceil({y}))", "int(np.rint({y}))", "int({b} + {b})", "int({b})", "int({b})"),
    *("bisect_left(TABLE, {x})", "bisect_right(TABLE, {x})", "int(np.searchsorted(TABLE, {x}))"),
    *("int(np.digitize({x}, TABLE[::-1]))", "int(np.array(TABLE).searchsorted({x}))"),
    *("int(({a} < {c}).sum())", "int({a}.clip(-2, 2).astype(int)[0])", "rng.binomial(2, 0.3)"),
    *("int(np.digitize({a}, TABLE).sum())", "sum(int(z > {c}) for z in {a})"),
    "int(rng.exponential([1, 2, 0.5]).argmin())",
)
STATEMENTS = (
    "k += {k}",
    "v = {x}",
    "if {b}:\n        k += {k}\n    else:\n        w = {x}",
    "for _ in range(2):\n        k += int({b})",
    "while k < 3 and rng.random() < 0.4:\n        k += 1",
    "for z in (0.3, 0.5):\n        w -= z\n        if w < 0:\n            break\n        k += 1",
)
RACES = (
    "k += ({t} < {t},)",
    "k += ({t} + 0.3 < {t},)",
    "k += ({t} > 0.4,)",
    "{t} = min({t}, {t})",
    "{t} = max({t}, 2 * {t})",
    "{t} = {t} + rng.exponential(0.5)",
    "{t} = abs({t} - {t})",
)
NAMES = {"np": np, "math": math, "bisect_left": bisect_left, "bisect_right": bisect_right}
NAMES["TABLE"] = [-0.5, 0.25, 1.0, 2.0]


class Grammar:
    """Fills each field of a template anew: a real x, an array a, a test b, a count k, and so on."""

    def __init__(self, chance, depth, may_draw=True):
        self.chance, self.depth, self.may_draw = chance, depth, may_draw

    def __getitem__(self, field):
        chance, is_leaf = self.chance, self.depth <= 0
        rules = {
            "c": ("0", "1", "-1", "0.3", "-0.7", "2", "np.float64(0.5)", "np.int64(1)"),
            "p": ("1", "0.75", "2", "np.float64(1.5)"),
            "v": ("v", "w"),
            "x": ("v", "w", chance.choice(DRAWS)) if is_leaf or chance.random() < 0.3 else REALS,
            "y": ("max(-3, min({x}, 3))",),
            "a": ARRAYS[:3] if is_leaf else ARRAYS,
            "b": TESTS[:3] if is_leaf else TESTS,
            "k": COUNTS[:5] if is_leaf else COUNTS,
        }
        allowed = [rule for rule in rules[field] if self.may_draw or "rng." not in rule]
        template = chance.choice(allowed or ARRAYS[-1:])
        return template.format_map(Grammar(chance, self.depth - 1, self.may_draw))


def random_step(seed, only_draw=None):
    chance = random.Random(seed)
    lines = [f"v, w, k = {chance.choice(DRAWS)}, {chance.choice(DRAWS)}, 0"]
    statements = STATEMENTS
    if only_draw:
        lines = [f"v, k = {only_draw}, 0", "w = 1 - v / 2"]
        statements = [statement for statement in STATEMENTS if "rng." not in statement]
    lines += chance.choices(statements, k=chance.randint(0, 2))
    lines.append("k += {k}")
    lines.append("r = " + (chance.choice(JOINED) if chance.random() < 0.5 else "{x}"))
    lines.append("return (k, r.__class__.__name__), r")
    text = "\n    ".join(["def draw(rng):", *lines]).format_map(Grammar(chance, 2, not only_draw))
    return compiled(text), text


def random_race(seed):
    chance = random.Random(seed)
    lines = ["a, b, c = rng.exponential([1, 0.5, 2])", "k = ()", *chance.choices(RACES, k=4)]
    text = "\n    ".join(["def draw(rng):", *lines, "return k, {t} ** 2 - {t}"])
    text = re.sub("{t}", lambda _: chance.choice("abc"), text)
    return compiled(text), text


def compiled(text):
    names = dict(NAMES)
    exec(text, names)
    return names["draw"]


def trace(draw, text):
    """The law of the labels and the boxes, or None if the step escapes or has too many."""
    source = source_from(draw)
    traces = explore(source, calls=1500)
    assert not source.distrusted, (text, list(map(str, source.obstacles)))
    if traces.given_up[0] or traces.unopened[0] + traces.failed[0] > 1e-8:
        return None
    assert abs(traces.outcomes.weight.sum() - 1) < 2e-8, text
    return chances(source, traces), traces.outcomes


def agrees_with_sampling(seed, samples=SAMPLES, make=random_step):
    """False if the step escapes. Labels have exact binomial tests, and rewards a wide t bound."""
    draw, text = make(seed)
    if not (traced := trace(draw, text)):
        return False
    (law, boxes), rng = traced, np.random.default_rng(seed)
    labels, rewards = zip(*(draw(rng) for _ in range(samples)), strict=True)
    counts = Counter(labels)
    for label in law.keys() | counts.keys():
        binomial = samples, min(law.get(label, 0.0), 1.0)
        assert stats.binom.cdf(counts[label], *binomial) > FALSE_ALARM, (text, label)
        assert stats.binom.sf(counts[label] - 1, *binomial) > FALSE_ALARM, (text, label)
    weight, means = boxes.weight, boxes.reward
    mean = weight @ means
    # Samples may miss a rare box with a large mean, which the spread between boxes allows for.
    spread = max(np.std(rewards), math.sqrt(weight @ (means - mean) ** 2))
    assert abs(np.mean(rewards) - mean) <= 8 * spread / math.sqrt(samples) + 1e-7, text
    return True


def agrees_with_a_grid(seed, points=POINTS):
    """For a step with one uniform draw. A box is an interval, so it has its share of a grid ± 1."""
    draw, text = random_step(seed, only_draw="rng.uniform(-2, 3)")
    if not (traced := trace(draw, text)):
        return False
    law, boxes = traced
    grid = (-2 + 5 * (np.arange(points) + 2**-0.5) / points).tolist()
    labels, rewards = zip(
        *(draw(SimpleNamespace(uniform=lambda *_, x=x: x)) for x in grid), strict=True
    )
    counts = Counter(labels)
    for label in law.keys() | counts.keys():
        assert abs(counts[label] - points * law.get(label, 0)) <= len(boxes.weight), (text, label)
    # The error of a Riemann sum is at most the total variation, with some to spare for the ends.
    error = 2 * np.abs(np.diff(rewards)).sum() / points + 1e-9
    assert abs(np.mean(rewards) - boxes.weight @ boxes.reward) <= error, text
    return True


def race_agrees(seed, samples=SAMPLES):
    return agrees_with_sampling(seed, samples, random_race)


@pytest.mark.parametrize(
    ("agrees", "least_traced"),
    [(agrees_with_sampling, 0.75), (agrees_with_a_grid, 0.75), (race_agrees, 0.4)],
)
def test_random_steps_escape_or_agree_with_brute_force(agrees, least_traced):
    with warnings.catch_warnings(action="ignore"):
        traced = [agrees(seed) for seed in range(30)]
    assert np.mean(traced) >= least_traced

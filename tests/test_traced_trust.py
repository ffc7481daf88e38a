"""Steps that could fool tracing are distrusted, and their innocent look-alikes are traced."""

# ruff: noqa: NPY002
import bisect
import builtins
import copy
import ctypes
import datetime
import enum
import functools
import itertools
import json
import logging
import math
import operator
import os
import pickle
import random
import secrets
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, lru_cache, partial
from types import SimpleNamespace

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import dualmdp as dm
from tests import test_rules as rules
from tests.test_rules import SPACES, Env, settle, shop, sound
from tests.tracing_tools import START, explorations, explore, source_from, source_of


def trace(step, block=1000, draw=400, remote=False, **spaces):
    """Explore each pair to its end, or until it is given up."""
    source = source_of(dm.Simulator(step, **(SPACES | spaces)))
    call = cloudpickle.loads(cloudpickle.dumps(source.call)) if remote else source.call
    pairs, calls, boxes, given_up = np.arange(source.space.pairs), 0, 0, False
    while len(pairs) and not source.distrusted:
        left = []
        for part in np.split(pairs, range(block, len(pairs), block)):
            requests = explorations(part, draw, limit=4000)
            traces, failure = source.read_traces(requests, call(*source.prepare(requests), 60))
            if failure:
                raise failure
            assert (traces.calls <= draw).all()
            calls, boxes = calls + traces.calls.sum(), boxes + len(traces.outcomes)
            given_up |= traces.given_up.any()
            left += traces.pair[traces.unopened > 0].tolist()
        pairs = np.array(left, int)
    is_exact = not (given_up or source.distrusted)
    found = {"distrusted": source.distrusted, "obstacles": source.obstacles}
    return SimpleNamespace(calls=calls, boxes=boxes, is_exact=is_exact, **found)


def rarely(extra):
    """A shop that adds ``extra(rng)`` to its reward in one box of one pair, of chance 4e-5."""

    def step(stock, order, rng):
        demand = rng.poisson(2)
        after, reward = settle(stock, order, demand)
        if (stock, order, demand) == (3, 1, 10):
            reward += extra(rng)
        return after, reward

    return step


def restoring(rng):
    before = np.random.get_state()
    number = np.random.random()
    np.random.set_state(before)
    return number


def restoring_own(rng):
    before = OWN.bit_generator.state
    number = OWN.random()
    OWN.bit_generator.state = before
    return number


def importing(rng):
    from time import perf_counter

    return perf_counter() > 0


def in_a_thread(rng):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(int).result()


def endless():
    own = random.Random()
    while True:
        yield own.random()


def filled_cache():
    holder = cache(lambda: Env(np.random.default_rng()))
    holder()
    return lambda rng: holder().rng.random()


@numba.njit
def compiled_draw():
    return np.random.random()


@numba.njit
def calls_compiled_draw(chance):
    return compiled_draw() if chance > 1 else 0.0


@numba.njit
def compiled_square(x):
    return np.sqrt(x) + math.exp(x)


OWN, FRAME = np.random.default_rng(), pd.DataFrame({"price": [1.0, 2.0, 3.0]})
HELD = {"sources": [SimpleNamespace(draw=random.Random().random)], "clock": time.time}
BUFFER, STREAM = OWN.random(100_000).tolist(), endless()
OTHER_RANDOMNESS = {
    "random": lambda rng: random.random() < 1e-9,
    "numpy": lambda rng: np.random.random() < 1e-9,
    "global generator": lambda rng: OWN.random() < 1e-9,
    "in containers": lambda rng, source=HELD["sources"]: source[0].draw() < 1e-9,
    "held clock": lambda rng: HELD["clock"]() < 0,
    "held module": lambda rng, module=os: module.urandom(4) == b"",
    "fresh": lambda rng: np.random.default_rng().random() < 1e-9,
    "fixed": lambda rng: np.random.default_rng(1).random(),
    "keyed": lambda rng: np.random.Generator(np.random.Philox(key=1)).random(),
    "instance": lambda rng: random.Random(1).random(),
    "reseeded": lambda rng: np.random.seed(0) or np.random.random(),
    "restored": lambda rng: restoring(rng) < 1e-9,
    "own restored": lambda rng: restoring_own(rng) < 1e-9,
    "copied": lambda rng: copy.deepcopy(OWN).random(),
    "unpickled": lambda rng: pickle.loads(rules.SNAPSHOT).random(),
    "computed name": lambda rng: getattr(random, "RANDOM".lower())() < 1e-9,
    "secrets": lambda rng: secrets.randbits(30) == 0,
    "urandom": lambda rng: os.urandom(4) == b"",
    "uuid": lambda rng: uuid.uuid4().int == 0,
    "system": lambda rng: random.SystemRandom().random() < 1e-9,
    "scipy": lambda rng: stats.norm.rvs() > 9,
    "scipy with a seed": lambda rng: stats.norm.rvs(random_state=1),
    "frozen scipy": lambda rng, law=stats.norm(): law.rvs() > 9,  # noqa: B008
    "sparse": lambda rng: sparse.random_array((1, 1), density=1, rng=None).sum() < 1e-9,
    "builtin by name": lambda rng: getattr(builtins, "ID".lower())([]) == 0,
    "address of an array": lambda rng: np.zeros(3).ctypes.data == 0,
    "pandas": lambda rng: len(FRAME.sample(1)),
    "clock": lambda rng: time.time() < 0,
    "date": lambda rng: datetime.datetime.now().year < 0,
    "date in numpy": lambda rng: np.datetime64("now").astype(int) < 0,
    "date in pandas": lambda rng: pd.Timestamp.now().year < 0,
    "imported late": importing,
    "imported by name": lambda rng: __import__("time").time() < 0,
    "id": lambda rng: id([]) == 0,
    "hash": lambda rng: hash(object()) == 0,
    "mapped id": lambda rng: sum(map(id, [[]])) == 0,
    "address": lambda rng: str(Env()).endswith("000>"),
    "hits of a cache": lambda rng: table.cache_info().hits > 1e9,
    "file": lambda rng: len(open(__file__).read(0)),  # noqa: SIM115
    "buffer": lambda rng: BUFFER.pop() < 1e-9,
    "stream": lambda rng: next(STREAM) < 1e-9,
    "filled cache": filled_cache(),
    "name as text": lambda rng: operator.methodcaller("now")(datetime.datetime).year < 0,
    "order of a set": lambda rng: {Env(), Env()}.pop().stock,
    "quasi-random": lambda rng, points=stats.qmc.Sobol(1): points.random()[0, 0] < 0,  # noqa: B008
    "thread": in_a_thread,
    "subprocess": lambda rng: subprocess.call([sys.executable, "-c", ""]),
    "numba": lambda rng: calls_compiled_draw(0.5),
    "gufunc": lambda rng, f=numba.vectorize(lambda x: x): f(1.0),  # noqa: B008
    "wrapped in a ufunc": lambda rng, f=np.frompyfunc(time.time, 0, 1): f() < 0,  # noqa: B008
    "ctypes": lambda rng: ctypes.pythonapi.Py_IsInitialized(),
    "unknown extension": lambda rng: len(__import__("zlib").compress(b"")),
}


@pytest.mark.parametrize("name", OTHER_RANDOMNESS)
def test_other_randomness_in_one_rare_box(name):
    step = rarely(OTHER_RANDOMNESS[name])
    for _ in range(2):  # The first run leaves generators and caches where the second finds them.
        found = trace(step)
        assert found.distrusted
        assert found.obstacles[-1].file == __file__ and found.obstacles[-1].advice


def test_randomness_that_comes_with_a_label():
    @dataclass(frozen=True)
    class Order:
        size: int

        def delivered(self):
            return self.size * (time.time() > 0)

    step = shop(lambda stock, order, rng: rng.poisson(2))
    assert trace(lambda s, a, rng: step(s, a.delivered(), rng), actions=[Order(0)]).distrusted
    assert trace(lambda s, a, rng: step(s, 0 * a(), rng), actions=[int, os.getpid]).distrusted
    assert trace(lambda s, a, rng: step(s, a.size, rng), actions=[Order(0)]).is_exact


@pytest.mark.parametrize("draw", [400, 3])
@pytest.mark.parametrize("name", [*rules.SEEDED, *rules.STATEFUL])
def test_what_sampling_refuses_is_not_traced(name, draw):
    assert trace((rules.SEEDED | rules.STATEFUL)[name](), draw=draw).distrusted


def leaks_once(set_by_name=False):
    env = SimpleNamespace(strike=False)

    def step(stock, order, rng):
        demand = rng.poisson(2)
        if stock == 0:
            demand += env.strike
        if (stock, demand) == (5, 12):
            [env][0].strike = True
        return settle(stock, order, demand)

    return step


def forgets_to_set():
    env = Env()

    def step(stock, order, rng):
        env.rng = rng
        if rng.random() > 1e-5:
            env.stock = stock
        return env.step(order)

    return step


def keeps_a_draw(use):
    kept = {}

    def extra(rng):
        if "u" not in kept:
            kept["u"] = rng.random()
        return use(kept["u"])

    return rarely(extra)


def first_in_a_rare_box():
    seen = {}

    def extra(rng):
        if seen.get("visit") is None:
            seen["visit"] = "made"
            return 10
        return 0

    return rarely(extra)


def toggles():
    order = [0, 1]
    return shop(lambda s, o, rng: order.reverse() or order[0] + rng.poisson(2))


def rotates():
    turns = OrderedDict.fromkeys(range(99))
    return rarely(lambda rng: turns.move_to_end(turn := next(iter(turns))) or turn == 50)


def counts_in_a_cache():
    visits = {}
    return rarely(lambda rng: visits.setdefault(0, []).append(1) or len(visits[0]) > 500)


def counts_in_a_large_array():
    def count(array, index):
        array[index] += 1
        return array[index]

    visits = np.zeros(1_000_000)
    return rarely(lambda rng: count(visits, 777) > 500)


def keeps_its_first_demand():
    first = {}
    return shop(lambda stock, order, rng: first.setdefault(stock, rng.poisson(2)))


def drifts_late():
    calls, market = [0], {"mean": 2}

    def demand(stock, order, rng):
        calls[0] += 1
        if calls[0] > 100_000:
            market.update(mean=3)
        return rng.poisson(market["mean"])

    return shop(demand)


def marks_in_a_dict(size):
    damage = dict.fromkeys(range(size), 0)

    def step(stock, order, rng):
        demand = rng.poisson(2)
        after, reward = settle(stock, order, demand)
        if (stock, demand) == (0, 9):
            reward -= damage.get(demand, 0)
        if (stock, demand) == (5, 12):
            damage[demand - 3] = 7
        return after, reward

    return step


REMEMBERING = {
    "marks in a dict": partial(marks_in_a_dict, 0),
    "marks in a large dict": partial(marks_in_a_dict, 50_001),
    "rotates": rotates,
    "counts in a cache": counts_in_a_cache,
    "counts in a large array": counts_in_a_large_array,
    "keeps its first demand": keeps_its_first_demand,
    "drifts late": drifts_late,
    "leaks once": leaks_once,
    "forgets to set": forgets_to_set,
    "compares a kept draw": partial(keeps_a_draw, lambda u: u < 0.5),
    "pays a kept draw": partial(keeps_a_draw, lambda u: u),
    "first in a rare box": first_in_a_rare_box,
    "toggles": toggles,
    "drawn ahead": rules.drawn_ahead,
    "prefetched": lambda: shop(rules.Prefetched()),
    "deck": rules.shuffled_deck,
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("name", REMEMBERING)
def test_rare_memory(name, remote):
    assert not trace(REMEMBERING[name](), remote=remote).is_exact


def test_a_changed_label():
    states = [rules.Switch(False), rules.Switch(True)]
    assert trace(lambda s, a, rng: (rules.flip(s), 1), states=states, actions=2).distrusted
    assert states == [rules.Switch(False), rules.Switch(True)]


def test_a_next_state_that_is_filled_again():
    def step(state, action, rng):
        answer.on = rng.random() < 0.5
        return answer, 1

    answer = rules.Switch(True)
    assert trace(step, states=[rules.Switch(False), rules.Switch(True)], actions=2).distrusted


def test_a_draw_that_an_untraced_pair_has_cached_is_still_refused():
    drawn = {}

    def demand(stock, order, rng):
        if stock not in drawn:
            drawn[stock] = int(repr(rng.random())[3]) % 4
        return drawn[stock]

    with pytest.raises(dm.InputError, match="hidden state"):
        rules.learn(shop(demand), noise="traced")


def swallowed(rng):
    u = rng.random()
    with suppress(TypeError):
        return float.__lt__(u, 1e-9)
    return 0


kind_of = type
MISLED = {
    "float that is used": lambda rng: returns_a_float(0, 0, rng)[1] > 6,
    "renamed type": lambda rng: kind_of(u := rng.random()) is float and u < 1e-9,
    "type": lambda rng: type(u := rng.random()) is float and u < 1e-9,
    "type as a key": lambda rng: (u := rng.random()) < {float: 1e-9}.get(type(u), 0),
    "mapped type": lambda rng: float in map(type, [rng.random()]),
    "dtype": lambda rng: np.array([rng.random(), 1]).dtype == float,
    "dtypes": lambda rng: pd.Series([u := rng.random()]).dtypes.kind == "f" and u < 1e-9,
    "swallowed": swallowed,
    "text": lambda rng: f"{rng.random()}".startswith("0.00000001"),
    "pickled": lambda rng: pickle.loads(pickle.dumps(rng.random())) < 1e-9,
    "json": lambda rng: len(json.dumps(rng.random())),
    "cached": cache(lambda rng: rng.random()),
    "identity": lambda rng: (u := rng.random()) is (v := float(u)) and v < 1e-9,
    "hashed": lambda rng: {rng.random(): 1}.get(0.5, 0),
    "generator's type": lambda rng: type(rng).__name__.startswith("Trac") + 0 * rng.random(),
}


@pytest.mark.parametrize("name", MISLED)
def test_a_stand_in_that_misleads_in_one_rare_box(name):
    assert not trace(rarely(MISLED[name])).is_exact


@pytest.mark.parametrize(
    ("loss", "advice"), [(math.exp, "np.exp"), (lambda x: float(Decimal(x)), "plain Python")]
)
def test_a_rare_loss_that_escapes_is_not_left_out_of_an_exact_result(loss, advice):
    def step(state, action, rng):
        return state, -1e9 * loss(rng.uniform(1, 2)) if rng.random() < 5e-7 else 1.0

    simulator = dm.Simulator(step, states=1, actions=1)
    result = dm.learn(simulator, discount=0.9, budget=200, seed=0)
    assert result.certificate is None and advice in str(result)
    with pytest.raises(dm.InputError, match=advice):
        simulator.model()


def test_the_audit_finds_what_no_instruction_shows():
    revealing = operator.attrgetter("_" + "_class__")
    step = shop(lambda s, o, rng: rng.poisson(2) + ("Trac" in revealing(rng).__name__))
    found = trace(step)
    assert found.distrusted and "had not foreseen" in found.obstacles[-1].what


@pytest.mark.parametrize("remote", [False, True])
def test_the_obstacle_names_the_line(remote):
    def step(stock, order, rng):
        after, reward = sound(stock, order, rng)
        lost = random.random() < 1e-9
        return after, reward - lost

    (obstacle,) = trace(step, remote=remote).obstacles
    assert obstacle.text == "lost = random.random() < 1e-9" and "rng" in obstacle.advice


class Size(enum.Enum):
    SMALL = 1


@dataclass(frozen=True)
class Order:
    size: Size
    count: int = 0


@lru_cache
def table(stock):
    return np.cumsum([0.2, 0.3, 0.5]).tolist()


def counting():
    counts, log, numbers, lock = Counter(), [], itertools.count(), threading.Lock()
    calls, totals, by_pair = 0, SimpleNamespace(made=0), {}

    def step(stock, order, rng):
        nonlocal calls
        with lock:
            calls += 1
        next(numbers)
        counts[stock] += 1
        totals.made = totals.made + 1
        by_pair[stock, order] = by_pair.get((stock, order), 0) + 1
        log.append((stock, order))
        logging.getLogger("shop").debug("at %s", stock)
        print(end="", file=sys.stderr)
        return sound(stock, order, rng)

    return step


def with_a_default(stock, order, rng=None):
    rng = np.random.default_rng() if rng is None else np.random.default_rng(rng)
    return sound(stock, order, rng)


def memoised():
    means = {}

    def demand(stock, order, rng):
        try:
            mean = means[stock]
        except KeyError:
            mean = means[stock] = 1 + stock / 2
        return rng.poisson(mean) + (rng.random() < 0.1)

    return shop(demand)


def other_memos():
    means, nested, marked = {0: 1.0}, {stock: {} for stock in range(6)}, dict.fromkeys(range(6))

    def mean(stock):
        if stock not in means:
            means[stock] = mean(stock - 1) + 0.5
        return means[stock]

    def demand(stock, order, rng):
        if order not in nested[stock]:
            nested[stock][order] = mean(5 - stock)
        if marked[stock] is None:
            marked[stock] = stock % 2
        return rng.poisson(nested[stock][order]) + marked[stock]

    return shop(demand)


class Lazy:
    mean = None

    def __call__(self, stock, order, rng):
        if self.mean is None:
            self.mean = 2
        return rng.poisson(self.mean)


def fresh_env(stock, order, rng):
    env = Env(rng)
    env.stock = stock
    return env.step(order)


def scratch_env():
    env = Env(np.random.default_rng())

    def step(stock, order, rng):
        env.stock, env.rng = stock, rng
        return env.step(order)

    return step


def demanding(demand):
    return lambda: shop(demand)


def divides(stock, order, rng):
    u = rng.random()
    try:
        return int(u < 1 / stock)
    except ZeroDivisionError:
        return 0


def returns_a_float(stock, order, rng):
    return stock, float(rng.normal(order))


NOISY = False
LISTED = stats.rv_discrete(values=([0, 2], [0.3, 0.7]))
INNOCENT = {
    "math": demanding(lambda s, o, rng: math.floor(3 * rng.random()) + math.comb(s, 1)),
    "cached table": demanding(lambda s, o, rng: bisect.bisect(table(s), rng.random())),
    "itertools": demanding(
        lambda s, o, rng: functools.reduce(operator.add, itertools.repeat(rng.poisson(1), 2))
    ),
    "numpy": demanding(lambda s, o, rng: int(np.clip(np.array([rng.poisson(2)]).sum(), 0, 5))),
    "special": demanding(lambda s, o, rng: rng.binomial(3, special.expit(s))),
    "scipy": demanding(lambda s, o, rng: stats.binom.rvs(2, 0.5, random_state=rng)),
    "frozen scipy": demanding(
        lambda s, o, rng, law=stats.binom(2, 0.5): law.rvs(random_state=rng)  # noqa: B008
    ),
    "listed in scipy": demanding(lambda s, o, rng: LISTED.rvs(random_state=rng)),
    "division by zero": demanding(divides),
    "pandas": demanding(lambda s, o, rng: rng.binomial(2, FRAME.loc[s % 3, "price"] / 4)),
    "dataclass": demanding(
        lambda s, o, rng: replace(Order(Size(1)), count=rng.poisson(2)).count * Size.SMALL.value
    ),
    "numba": demanding(lambda s, o, rng: rng.poisson(compiled_square(0.1 * s))),
    "switched off": demanding(lambda s, o, rng: time.time() if NOISY else rng.poisson(2)),
    "types": demanding(
        lambda s, o, rng: isinstance(u := rng.random(), float) + (type(s) is int) + (u < 0.5)
    ),
    "noisy reward": lambda: rarely(lambda rng: rng.normal(3, 2) + rng.exponential(2) * 0),
    "race": demanding(lambda s, o, rng: int(rng.exponential(1 + s) < rng.exponential(2))),
    "formula": lambda: (
        lambda s, o, rng: (s, np.exp(rng.normal()) + np.clip(rng.random(), 0.2, 0.7))
    ),
    "float under a wrapper": lambda: lambda *arguments: returns_a_float(*arguments),
    "counting": counting,
    "default generator": lambda: with_a_default,
    "memo": memoised,
    "other memos": other_memos,
    "filled once": lambda: shop(Lazy()),
    "fresh environment": lambda: fresh_env,
    "scratch environment": scratch_env,
}


@pytest.mark.parametrize("name", INNOCENT)
def test_an_innocent_step_is_traced(name):
    found = trace(INNOCENT[name](), block=1)
    assert found.is_exact, found.obstacles
    assert found.boxes < found.calls <= 1.15 * found.boxes + 10


@pytest.mark.parametrize("make", [lambda: sound, scratch_env, INNOCENT["types"], INNOCENT["race"]])
@pytest.mark.parametrize("draw", [4, 400])
def test_the_audit_does_not_depend_on_blocks_or_processes(make, draw):
    ways = [{}, {"block": 1}, {"block": 4, "remote": True}]
    assert len({trace(make(), draw=draw, **way).calls for way in ways}) == 1


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("honest", [False, True])
def test_a_box_counts_as_unopened_until_its_audit_is_made(honest, resumed):
    def draw(rng):
        if rng.random() < 0.99:
            return START, 0.0
        return START, float("Stands in" in rng.random().__doc__ and not honest)

    source = source_from(draw)
    explore(source, calls=1)
    assert explore(source, calls=1).unopened[0] >= 0.01
    if resumed:
        saved, source = source.snapshot(), source_from(draw)
        source.restore(saved)
    traces = explore(source)
    assert traces.distrusted != honest and traces.unopened[0] == 0
    assert traces.outcomes.weight.sum() < 1e-14


def test_an_audit_of_workers_keeps_nothing_open():
    env = SimpleNamespace(lock=None)

    def step(stock, order, rng):
        if env.lock is None:
            env.lock = threading.Lock()
        with env.lock:
            return sound(stock, order, rng)

    assert trace(step, block=2, remote=True).is_exact and env.lock is None


@pytest.mark.parametrize("lasts", [300, 480])
def test_a_step_that_breaks_down_keeps_what_was_traced(lasts):
    calls = itertools.count()

    def step(stock, order, rng):
        if next(calls) >= lasts:
            raise ConnectionError
        return sound(stock, order, rng)

    found = trace(step)
    assert not (found.distrusted or found.is_exact) and found.boxes > 200


def test_two_threads_share_scratch_memory():
    with ThreadPoolExecutor(2) as pool:
        assert all(found.is_exact for found in pool.map(trace, [scratch_env()] * 4))


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_tracers_and_generators_are_left_as_found(error):
    def fail(rng):
        if error:
            raise error
        return np.random.default_rng(rng).random()

    def tracer(*event):
        return None

    before, states = sys.gettrace(), pickle.dumps((random.getstate(), np.random.get_state()))
    sys.settrace(tracer)
    try:
        with suppress(KeyboardInterrupt):
            trace(rarely(fail))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert pickle.dumps((random.getstate(), np.random.get_state())) == states

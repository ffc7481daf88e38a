"""Which steps are known never to end a run."""

from contextlib import nullcontext
from functools import partial, wraps

import numba
import pytest

import dualmdp as dm
from dualmdp.core.objective import Objective
from dualmdp.sampling.endings import may_return_done
from tests.helpers import same_result, sample

NEVER = [
    "return s, 1.0",
    "return pair(s, f(a) if a else 0, rng)",
    "return pair(s, a, rng, price=2)",
    "return 0, 1.0",
    "return 0, 1.0, False",
    "return s, a if s else 2, False",
    "return (s, 1) if a else (a, 2, False)",
    "return s, 1, False, {}",
    "return s, 1, False, {'fuel': f(s).x if a else 5, 'wear': s < a}",
    "return s, 1, False, dict(fuel=a)",
    "if a:\n  return s, 1\nelif s:\n  return a, 2",
    "for x in s:\n  if x: return x, 1\nraise ValueError",
    "while True:\n  if f(): return s, 1",
    "try:\n  return s, f()\nexcept KeyError:\n  return s, a",
    "with f():\n  return s, a",
    "def inner(): return s, a, True\nreturn s, inner()[1]",
    "if a:\n" + "  s += 1\n" * 300 + "return s, a",
]
MAYBE = [
    "return s, 1, True",
    "return 0, 1, True",
    "return 0, 1, 1",
    "return s, 1, a",
    "return f(s, a)",
    "return ends(pair)",
    "return (ends if a else pair)(s)",
    "return (pair if a else ends)(s)",
    "return pair(s)(a)",
    "return s.pair(a)",
    "return step(s, a, rng)",
    "pair = a\nreturn pair(s)",
    "global pair\npair = a\nreturn pair(s)",
    "return f((s, a))",
    "return (s, a) + (True,)",
    "return (s, a) * 2",
    "return (s, a)[0]",
    "return *s, a",
    "return f() or (s, a)",
    "return f() if a else (s, a)",
    "return (s, a) if a else f()",
    "return s, 1, a or False",
    "return s, 1, True if a else False",
    "return s, 1, False if a else True",
    "return s, 1, False == a",
    "return s, 1, False < a < s, {}",
    "return s, 1, False.__or__(a), {}",
    "return s, False, a, False",
    "return s, 1, a, {'fuel': False}",
    "if f() < 1e-9:\n  return s, 0, True\nreturn s, 1",
    "try:\n  return s, f()\nexcept KeyError:\n  return s, a, True",
    "try:\n  return s, a\nfinally:\n  if a: return s, a, True",
    "answer = s, a\nif a: answer += (True,)\nreturn answer",
]


@pytest.mark.parametrize("body", NEVER + MAYBE, ids=lambda body: body[:50])
def test_returns_are_read_without_source(body):
    names = {"f": nullcontext, "pair": pair, "ends": lambda s: (s, 0, True)}
    exec("def step(s, a, rng):\n " + body.replace("\n", "\n "), names)
    assert may_return_done(names["step"]) == (body in MAYBE)


def pair(state, action, rng, price=1.0):
    return state, price * rng.random()


class Shop:
    def __call__(self, state, action, rng):
        return state, 1.0


def test_wrapped_steps():
    @wraps(pair)
    def ending(state, action, rng):
        return *pair(state, action, rng), rng.random() < 1e-9

    for step in (partial(pair, price=2), Shop(), Shop().__call__, numba.njit(pair)):
        assert not may_return_done(step)
    assert may_return_done(ending) and may_return_done(partial(ending)) and may_return_done(print)


def test_a_function_that_another_replaces_may_end():
    answer = pair

    def choose(state):
        nonlocal answer
        answer = pair if state else lambda *call: (0, 0.0, True)

    def step(state, action, rng):
        choose(state)
        return answer(state, action, rng)

    assert may_return_done(step)


def test_a_literal_pair_is_as_good_as_the_promise():
    def learn(step, **options):
        simulator = dm.Simulator(step, states=2, actions=2, reward_range=(10, 12), **options)
        return sample(simulator, discount=0.9, budget=500, seed=0)

    def step(state, action, rng):
        return 0, 10 + action + rng.random()

    promised = learn(step, can_end=False)
    assert same_result(learn(step), promised)
    assert learn(lambda *call: step(*call)).certificate.regret > promised.certificate.regret
    ends = dm.Simulator(step, states=2, actions=2, terminal=[1])
    assert ends.goal(Objective(0.9)).can_end

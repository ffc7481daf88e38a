"""Tracing against exact models, SciPy's laws and NumPy's own draws."""

import copy
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np
import pytest
from scipy import stats

import dualmdp as dm
from benchmarks.ordinary import ORDINARY
from dualmdp.core.traces import NEGLIGIBLE
from dualmdp.sampling.tracing.generator import TracingGenerator
from dualmdp.sampling.tracing.path import Replay
from dualmdp.sampling.workers import Workers
from tests.tracing_tools import chances, explorations, explore, law_of, source_from, source_of

READY = ["airline", "forest", "garnet", "lost_sales", "riverswim", "servers", "shortest_path"]
PROBLEMS = ORDINARY | {name: getattr(dm.problems, name) for name in READY}


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "car rental"])
def test_a_problem_is_traced_to_its_exact_model(name):
    problem = PROBLEMS[name]()
    source = source_of(problem.simulator)
    space = source.space
    for pair in (
        np.linspace(0, space.pairs - 1, 6).astype(int).tolist()[:: 1 if space.pairs > 6 else 6]
    ):
        traces = explore(source, [pair], limit=256)
        assert not traces.given_up[0] and traces.unopened[0] == 0
        state = space.states[space.state_of(np.array([pair]))[0]]
        exact, reward = Counter(), 0.0
        for chance, after, payoff, *rest in problem._outcomes(state, space.action_of(pair)):
            exact[None if rest and rest[0] else after] += chance
            reward += chance * payoff
        traced = chances(source, traces)
        for after in exact.keys() | traced.keys():
            assert traced.get(after, 0) == pytest.approx(exact[after], abs=1e-8)
        assert traces.outcomes.weight @ traces.outcomes.reward == pytest.approx(reward, abs=1e-6)


DISCRETE = [
    ("poisson", (3.5,), stats.poisson(3.5)),
    ("poisson", (900,), stats.poisson(900)),
    ("binomial", (30, 0.9), stats.binom(30, 0.9)),
    ("binomial", (2, 1e-6), stats.binom(2, 1e-6)),
    ("geometric", (0.3,), stats.geom(0.3)),
    ("negative_binomial", (0.5, 0.4), stats.nbinom(0.5, 0.4)),
    ("hypergeometric", (12, 5, 9), stats.hypergeom(17, 12, 9)),
    ("logseries", (0.6,), stats.logser(0.6)),
    ("zipf", (8.0,), stats.zipf(8.0)),
    ("integers", (-2, 5), stats.randint(-2, 5)),
]


@pytest.mark.parametrize(("name", "parameters", "law"), DISCRETE)
def test_a_discrete_law_is_right_in_both_tails(name, parameters, law):
    traced = law_of(lambda rng: getattr(rng, name)(*parameters))
    np.testing.assert_allclose(list(traced.values()), law.pmf(list(traced)), rtol=1e-8)
    assert sum(traced.values()) == pytest.approx(1, abs=1e-13)


CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (0, 4), stats.uniform(0, 4)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("standard_normal", (), stats.norm()),
    ("exponential", (2,), stats.expon(0, 2)),
    ("standard_exponential", (), stats.expon()),
    ("gamma", (0.6, 2), stats.gamma(0.6, 0, 2)),
    ("standard_gamma", (3,), stats.gamma(3)),
    ("chisquare", (3,), stats.chi2(3)),
    ("beta", (2, 3), stats.beta(2, 3)),
    ("power", (3,), stats.powerlaw(3)),
    ("lognormal", (1, 0.6), stats.lognorm(0.6, 0, math.e)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("rayleigh", (2,), stats.rayleigh(0, 2)),
    ("pareto", (2.5,), stats.lomax(2.5)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("standard_t", (4,), stats.t(4)),
    ("f", (5, 9), stats.f(5, 9)),
    ("triangular", (0, 1, 4), stats.triang(0.25, 0, 4)),
    ("wald", (2, 3), stats.invgauss(2 / 3, 0, 3)),
    ("noncentral_chisquare", (3, 2), stats.ncx2(3, 2)),
    ("noncentral_f", (5, 9, 2), stats.ncf(5, 9, 2)),
]


@pytest.mark.parametrize(("name", "parameters", "law"), CONTINUOUS)
def test_a_continuous_law_is_right_in_both_tails(name, parameters, law):
    low, middle, high = map(float, (law.ppf(1e-12), law.ppf(0.4), law.isf(1e-12)))

    def part(rng):
        x = getattr(rng, name)(*parameters)
        return (x > middle) + (x > low) + (x > high)

    # SciPy takes the upper tails of these two from their CDFs.
    top = {"power": -math.expm1(3 * math.log(abs(high))), "triangular": (4 - high) ** 2 / 12}
    exact = {0: law.cdf(low), 1: 0.4, 2: 0.6, 3: top.get(name, law.sf(high))}
    assert law_of(part) == pytest.approx(exact, rel=1e-7, abs=0)
    drawn = getattr(np.random.default_rng(0), name)(*parameters, 10_000)
    assert (drawn < middle).mean() == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(("name", "parameters", "law"), CONTINUOUS[:-3])
def test_a_draw_in_the_reward_has_its_mean(name, parameters, law):
    cut = float(law.ppf(0.7))
    source = source_from(lambda rng: ((x := getattr(rng, name)(*parameters)) < cut, x))
    traces = explore(source)
    if name == "standard_cauchy":
        assert traces.given_up[0]
    else:
        assert traces.outcomes.weight @ traces.outcomes.reward == pytest.approx(law.mean(), 1e-9)


def shuffled(rng, items, **options):
    rng.shuffle(items, **options)
    return items


GRID = np.arange(6).reshape(2, 3)
FORMS = [
    lambda rng: rng.integers(3),
    lambda rng: rng.integers(np.int32(1), 3, endpoint=True, dtype=np.uint8),
    lambda rng: rng.integers(2, dtype=bool),
    lambda rng: rng.integers(3, dtype=int),
    lambda rng: rng.integers([0, 1], [2, 4]),
    lambda rng: rng.integers(2, size=(1, 2)),
    lambda rng: rng.integers(2, size=()),
    lambda rng: rng.poisson(0),
    lambda rng: rng.poisson(np.array(0.5)),
    lambda rng: rng.poisson([0.2, 0.1]),
    lambda rng: rng.poisson(1, 0),
    lambda rng: rng.binomial([1, 2, 0], [0.3, 1.0, 0.5]),
    lambda rng: rng.binomial(np.int64(3), 0),
    lambda rng: rng.geometric(p=1.0, size=2),
    lambda rng: rng.negative_binomial(2, p=0.9),
    lambda rng: rng.choice(3),
    lambda rng: rng.choice(np.int64(3)),
    lambda rng: rng.choice(3, p=[0.2, 0, 0.8]),
    lambda rng: rng.choice(2, p=np.array([0.3, 0.7], np.float32)),
    lambda rng: rng.choice(["a", "bc"], p=np.array([0.3, 0.7])),
    lambda rng: rng.choice([None, "a"]),
    lambda rng: rng.choice(range(2, 5), 2),
    lambda rng: rng.choice([(0, 1), (1, 0)]),
    lambda rng: rng.choice(GRID, 2, axis=1, replace=False),
    lambda rng: rng.choice(4, (1, 3), replace=False),
    lambda rng: rng.choice(4, 2, replace=False, p=[0.6, 0.3, 0.1, 0]),
    lambda rng: rng.multinomial(3, [0.2, 0.5, 0.3]),
    lambda rng: rng.multinomial([1, 2], [0.2, 0.1]),
    lambda rng: rng.multinomial(1, [[0.5, 0.5, 0], [0, 0.1, 0.9]], size=(1, 2)),
    lambda rng: rng.multivariate_hypergeometric([2, 0, 3, 1], 3),
    lambda rng: rng.permutation(3),
    lambda rng: rng.permutation(["a", "b", "c"]),
    lambda rng: rng.permutation(GRID, axis=1),
    lambda rng: rng.permuted(GRID, axis=0),
    lambda rng: rng.permuted([[1, 2], [3, 3]]),
    lambda rng: shuffled(rng, [1, 2, 3]),
    lambda rng: shuffled(rng, GRID.copy(), axis=1),
    lambda rng: rng.random(2) < [0.2, 0.7],
    lambda rng: rng.normal([0, 1], [1, 0]) > 0.5,
    lambda rng: rng.gamma(scale=2, shape=3) > 4,
    lambda rng: int(rng.normal(0.2, 1.5)),
    lambda rng: round(3 - 2 * rng.random()),
    lambda rng: stats.poisson.rvs(1.5, random_state=rng),
    lambda rng: stats.binom(3, 0.4).rvs(random_state=rng),
    lambda rng: stats.bernoulli.rvs(0.3, size=2, random_state=rng),
    lambda rng: stats.norm.rvs(1, 2, random_state=rng) > 2,
    lambda rng: int(stats.expon.rvs(random_state=rng)),
    lambda rng: stats.randint.rvs(1, 4, random_state=rng),
]


@pytest.mark.parametrize("draw", FORMS)
def test_values_types_and_frequencies_are_those_of_numpy(draw):
    def described(rng):
        drawn = draw(rng)
        array = np.asarray(drawn)
        return f"{type(drawn)} {array.dtype} {array.tolist()}"

    traced, rng, calls = law_of(described), np.random.default_rng(0), 1000
    counts = Counter(described(rng) for _ in range(calls))
    assert counts.keys() <= traced.keys()
    seen, chance = [counts[label] for label in traced], np.minimum(list(traced.values()), 1)
    assert stats.binom.cdf(seen, calls, chance).min() > 1e-7
    assert stats.binom.sf(np.subtract(seen, 1), calls, chance).min() > 1e-7


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(-1),
        lambda rng: rng.binomial(3, 1.5),
        lambda rng: rng.integers(3, 3),
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.choice([]),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.choice(2, 3, replace=False),
        lambda rng: rng.gamma(),
        lambda rng: rng.shuffle((1, 2)),
        lambda rng: rng.shuffle({1, 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_bad_parameters_raise_the_errors_of_numpy(draw):
    with pytest.raises((TypeError, ValueError)) as expected:
        draw(np.random.default_rng(0))
    source = source_from(draw)
    assert explore(source).given_up[0]
    assert repr(expected.value) in source.obstacles[0].what


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.spawn(1)[0].random(),
        lambda rng: rng.bit_generator.random_raw(),
        lambda rng: copy.deepcopy(rng).random(),
        lambda rng: rng.dirichlet([1, 1])[0],
        lambda rng: rng.random(1000).sum(),
        lambda rng: rng.poisson(1e12),
        lambda rng: math.sin(rng.random()),
    ],
)
def test_an_untraced_draw_is_named_and_the_call_finishes(draw):
    finished = []
    source = source_from(lambda rng: (draw(rng) < 0.5, finished.append(rng.poisson(2)) or 0.0))
    traces = explore(source)
    assert traces.given_up[0] and not len(traces.outcomes) and len(finished) == 1
    assert source.obstacles[0].line == draw.__code__.co_firstlineno
    assert "lambda rng" in str(source.obstacles[0])


def test_equal_items_of_a_choice_make_one_box():
    def step(state, action, rng):
        return 0, float(rng.choice([1, 2, 10, 10, 10]))

    result = dm.learn(dm.Simulator(step, states=1, actions=1), discount=0)
    assert result.start_value == pytest.approx(6.6)
    assert "3 outcomes are known" in result.notes[0]


def test_a_draw_around_the_methods_is_noticed():
    source = source_from(lambda rng: (np.random.Generator.random(rng) < 0.5, 0.0))
    assert explore(source).given_up[0]
    assert "bit generator" in source.obstacles[0].what


@pytest.mark.parametrize(
    "goes_on",
    [
        lambda rng: rng.random() < 0.9,
        lambda rng: rng.random() > 0.1,
        lambda rng: rng.choice(2, p=[0.1, 0.9]),
    ],
)
def test_a_loop_without_a_bound_is_traced(goes_on):
    traced = law_of(lambda rng: next(k for k in range(10**6) if not goes_on(rng)), limit=256)
    assert len(traced) > 290
    assert traced == pytest.approx({k: 0.1 * 0.9**k for k in traced}, rel=1e-9, abs=0)


def test_hopeless_pairs_are_given_up_early():
    rental = explore(source_of(dm.problems.car_rental().simulator), range(5), limit=256)
    assert rental.given_up.all() and (rental.calls == 1).all()
    for draw, calls in [
        (lambda rng: sum(rng.random() < 0.3 for _ in range(500)), 1),
        (lambda rng: rng.integers(1000), 32),
        (lambda rng: rng.random() < 0.004 and rng.integers(5000), 32),
        (lambda rng: tuple(rng.poisson(3, 3)), 32),
        (lambda rng: round(rng.normal(0, 200)), 32),
    ]:
        source = source_from(lambda rng, draw=draw: (draw(rng), 0.0))
        traces = explore(source, limit=256)
        assert traces.given_up[0] and traces.calls[0] <= calls
        assert len(source.space.states) == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(256),
        lambda rng: int(250 * rng.random()),
        lambda rng: tuple(rng.integers(2, size=8)),
        lambda rng: tuple(rng.permutation(5)),
        lambda rng: rng.integers(100) or tuple(rng.integers(5, size=3)),
        lambda rng: rng.integers(30) if rng.random() < 0.9 else -rng.integers(200),
    ],
)
def test_a_pair_within_the_limit_is_kept(draw):
    assert sum(law_of(draw, limit=256).values()) == pytest.approx(1)


def mixed(rng):
    return int(rng.poisson(2) + (rng.normal() > 1)), 1.0 + rng.integers(2)


def test_an_exploration_resumes_from_a_snapshot():
    whole = explore(source_from(mixed)).outcomes
    source, weights = source_from(mixed), []
    while (traces := explore(source, calls=7)).calls[0]:
        assert traces.calls[0] <= 7
        # A box whose audit had to wait counts as unopened, and is opened again without weight.
        weights += [weight for weight in traces.outcomes.weight.tolist() if weight != NEGLIGIBLE]
        assert traces.unopened[0] > 1 - sum(weights) - 1e-13
        assert source.snapshot()["unopened"][0] == pytest.approx(1 - sum(weights), abs=1e-13)
        saved, source = source.snapshot(), source_from(mixed)
        assert not any(array.dtype.hasobject for array in saved.values())
        source.restore(saved)
    assert weights == whole.weight.tolist() and weights[0] == max(weights)
    assert 0 < explore(source_from(mixed), enough=0.01).unopened[0] <= 0.01


FAULTS = [
    lambda: 1 / 0,
    lambda: None,
    lambda: ("unlisted", 0.0),
    lambda: ([0], 0.0),
    lambda: (0, math.nan),
    lambda: (0, "much"),
    lambda: (0, 0.0, "yes"),
    lambda: (0, 0.0, True),
]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("chance", [1e-8, 1e-3])
def test_a_fault_fails_its_box_or_gives_up_its_pair(fault, chance):
    def draw(rng):
        return fault() if rng.random() < chance else (rng.integers(2), 1.0, False, {"fuel": 2})

    source = source_from(draw, states=[0, 1], start=None)
    source.averaged = True
    traces = explore(source, [0, 1])
    assert str(source.obstacles[0]).startswith("Not traced" if chance > 1e-6 else "Left unexplored")
    if chance > 1e-6:
        assert traces.given_up.all() and not len(traces.outcomes)
    else:
        assert traces.failed == pytest.approx([chance] * 2, rel=1e-9, abs=0)
        assert traces.outcomes.side_cost("fuel").tolist() == [2] * 4


def test_a_pair_that_leaves_max_states_adds_none():
    source = source_from(lambda rng: (rng.integers(20), 0.0), max_states=10)
    assert explore(source).given_up[0] and len(source.space.states) == 1


def test_a_duration_is_discounted_in_the_mean():
    def draw(rng):
        return 0, 0.0, False, {"time": rng.exponential(2) if rng.random() < 0.6 else 3}

    source = source_from(draw)
    source.watch(("time",), "time")
    source.discount = 0.9
    assert explore(source).factor == pytest.approx([1 / (1 - 2 * math.log(0.9)), 0.9**3])


def test_ctrl_c_keeps_whole_explorations_and_counts_the_rest():
    def step(state, action, rng):
        if rng.poisson(0.5) == 2 and state == 1:
            raise KeyboardInterrupt
        return 0, 0.0

    source, requests = source_of(dm.Simulator(step, states=3, actions=1)), explorations(range(3))
    traces, failure = source.read_traces(requests, source.call(*source.prepare(requests), 60))
    assert isinstance(failure, KeyboardInterrupt)
    assert traces.calls[1] == 3 and traces.unopened[1] == 1
    assert 0 < traces.unopened[0] < 1e-13  # The box that is still to be audited.
    assert set(traces.outcomes.pair) == {0}


def test_the_deadline_cuts_an_exploration_short():
    source = source_from(mixed)
    source.deadline = 0.0
    traces = explore(source)
    assert len(traces.outcomes) == 1 and traces.unopened[0] > 0.5


def test_a_replay_stays_in_its_box():
    rng = TracingGenerator()
    rng.path = Replay([(1.5, 1.5), 1])
    x, count = rng.normal(1, 2), rng.poisson(0.5)
    assert type(x) is float and x == 4 and count == 1 and not rng.path.ended
    rng.random()
    assert rng.path.ended


@pytest.mark.parametrize("threads", [True, False])
def test_workers_give_the_same_traces(threads):
    simulator = ORDINARY["maintenance"]().simulator
    alone = explore(source_of(simulator), range(40)).outcomes
    source, requests = source_of(simulator), explorations(range(40))
    with (
        ThreadPoolExecutor(2) if threads else nullcontext() as executor,
        closing(Workers(source, {"step": simulator.step}, None, 2, executor)) as workers,
    ):
        answered = workers.answers(requests, 0, len(requests), nullcontext)
        parts = [source.read_traces(*block)[0].outcomes for block in answered]
    for name in ("pair", "next_state", "reward", "weight"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(alone, name))

import copy
import pickle
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

import dualmdp as dm
from dualmdp.sampling.bits import TICKET, Noise
from dualmdp.sampling.laws import generator
from dualmdp.sampling.sobol import DIMENSIONS, byte_tables

STRUCTURED = Noise(0, shared=True, stratified=True, inverted=True, streams=True)


def calls(draw, tickets, noise=STRUCTURED):
    rng, memory = generator(noise)
    drawn = []
    for memory[TICKET] in tickets:
        drawn.append(draw(rng))
    return np.array(drawn)


def across_streams(draw, count=3000, number=0):
    """The same draw number in unrelated streams, which must look like independent calls."""
    return calls(draw, (np.arange(count) << 35) + number)


@numba.njit
def in_numba(rng):
    return rng.normal() + rng.integers(0, 3) + rng.poisson(2.0)


DRAWS = {
    "random": lambda r: r.random(),
    "float32": lambda r: r.random(dtype=np.float32),
    "integers": lambda r: r.integers(7),
    "wide integers": lambda r: r.integers(2**63) % 1000,
    "int8": lambda r: r.integers(100, size=5, dtype=np.int8)[4],
    "bytes": lambda r: r.bytes(7)[0],
    "choice": lambda r: r.choice(3, p=[0.2, 0.5, 0.3]),
    "permutation": lambda r: r.permutation(6)[:2] @ [6, 1],
    "poisson": lambda r: r.poisson(4),
    "wide poisson": lambda r: r.poisson(lam=5000.5),
    "poisson array": lambda r: r.poisson([1, 30], size=(2, 2)).sum(),
    "poisson vector": lambda r: r.poisson(3, 4).max(),
    "mixed poisson": lambda r: r.poisson(r.gamma(2, 3)),
    "binomial": lambda r: r.binomial(10, 0.7),
    "wide binomial": lambda r: r.binomial(40_000, 0.3),
    "binomial array": lambda r: r.binomial([3, 90], [0.5, 0.1]).sum(),
    "negative binomial": lambda r: r.negative_binomial(2.5, 0.2),
    "geometric": lambda r: r.geometric(0.15),
    "normal": lambda r: r.normal(2, 3),
    "normal array": lambda r: r.normal([1, 2], [[1], [3]]).prod(),
    "normal float32": lambda r: r.standard_normal(dtype=np.float32),
    "lognormal": lambda r: r.lognormal(1, 0.5),
    "exponential": lambda r: r.exponential(2),
    "standard exponential": lambda r: r.standard_exponential(3).min(),
    "gamma": lambda r: r.gamma(0.7, 2),
    "standard gamma": lambda r: r.standard_gamma(3),
    "chisquare": lambda r: r.chisquare(3),
    "beta": lambda r: r.beta(2, 5),
    "student": lambda r: r.standard_t(3),
    "weibull": lambda r: r.weibull(1.5),
    "pareto": lambda r: r.pareto(1.5),
    "rayleigh": lambda r: r.rayleigh(2),
    "triangular": lambda r: r.triangular(0, 1, 3),
    "laplace": lambda r: r.laplace(),
    "logistic": lambda r: r.logistic(),
    "gumbel": lambda r: r.gumbel(),
    "power": lambda r: r.power(2),
    "cauchy": lambda r: r.standard_cauchy(),
    "f": lambda r: r.f(3, 5),
    "noncentral": lambda r: r.noncentral_chisquare(3, 2) + r.noncentral_f(3, 9, 1),
    "vonmises": lambda r: r.vonmises(0, 2),
    "wald": lambda r: r.wald(1, 2),
    "zipf": lambda r: r.zipf(2),
    "logseries": lambda r: r.logseries(0.8),
    "hypergeometric": lambda r: r.hypergeometric(20, 30, 15),
    "multivariate hypergeometric": lambda r: r.multivariate_hypergeometric([9, 8, 7], 9)[1],
    "multinomial": lambda r: r.multinomial(20, [0.2, 0.3, 0.5])[1],
    "dirichlet": lambda r: r.dirichlet([1, 2, 3])[1],
    "multivariate normal": lambda r: r.multivariate_normal([0, 1], [[1, 0.5], [0.5, 2]]).prod(),
    "two words": lambda r: r.random() - r.random(),
    "far words": lambda r: np.diff(r.random(600)[[0, 16, 17, 511, 512]]).prod(),
    "thousands": lambda r: r.normal(size=3000).sum(),
    "scipy": lambda r: stats.norm.rvs(random_state=r) + stats.poisson.rvs(3, random_state=r),
    "spawn": lambda r: sum(child.normal() for child in r.spawn(2) + r.spawn(1)),
    "reseeded": lambda r: np.random.default_rng(r.integers(2**32)).normal(),
    "numba": in_numba,
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_call_keeps_its_distribution(name):
    draw, rng = DRAWS[name], np.random.default_rng(0)
    plain = np.array([draw(rng) for _ in range(6000)])
    assert type(draw(generator(STRUCTURED)[0])) is type(draw(rng))
    for ours in (across_streams(draw), across_streams(draw, number=77), calls(draw, range(2048))):
        assert stats.ks_2samp(ours, plain, method="asymp").pvalue > 1e-4


LAWS = [
    ("poisson", (4,), stats.poisson(4)),
    ("poisson", (2000.5,), stats.poisson(2000.5)),
    ("binomial", (12, 0.3), stats.binom(12, 0.3)),
    ("binomial", (9000, 0.9), stats.binom(9000, 0.9)),
    ("binomial", (3, 1.0), stats.binom(3, 1)),
    ("binomial", (3, 0.0), stats.binom(3, 0)),
    ("binomial", (0, 1.0), stats.binom(0, 1)),
    ("poisson", (0,), stats.poisson(0)),
    ("negative_binomial", (0.5, 0.02), stats.nbinom(0.5, 0.02)),
    ("negative_binomial", (3, 0.5), stats.nbinom(3, 0.5)),
    ("geometric", (0.1,), stats.geom(0.1)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("lognormal", (1, 2), stats.lognorm(2, scale=np.e)),
    ("exponential", (3,), stats.expon(scale=3)),
    ("weibull", (2,), stats.weibull_min(2)),
    ("pareto", (2,), stats.lomax(2)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("gamma", (0.5, 2), stats.gamma(0.5, scale=2)),
    ("chisquare", (3,), stats.chi2(3)),
    ("beta", (2, 3), stats.beta(2, 3)),
    ("standard_t", (4,), stats.t(4)),
]


@pytest.mark.parametrize("name, parameters, law", LAWS)
def test_inverted_laws_are_scipys_quantiles(name, parameters, law):
    def on_one_stream(draw):
        return calls(lambda r: r.bit_generator.state and draw(r), range(512))

    expected = law.ppf(on_one_stream(lambda r: r.random()))
    arrays = [[parameter] for parameter in parameters]
    for draw in (
        lambda r: getattr(r, name)(*parameters),
        lambda r: getattr(r, name)(*parameters, size=2)[0],
        lambda r: getattr(r, name)(*arrays)[0],
    ):
        np.testing.assert_allclose(on_one_stream(draw), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "draw",
    [
        lambda r: r.poisson(-1),
        lambda r: r.poisson(np.nan),
        lambda r: r.normal(0, -1),
        lambda r: r.normal([0, 1], size=3),
        lambda r: r.exponential(size=-1),
        lambda r: r.binomial(3, 1.5),
        lambda r: r.gamma([1, -1]),
    ],
)
def test_bad_parameters_raise_as_in_numpy(draw):
    for rng in (np.random.default_rng(0), generator(STRUCTURED)[0]):
        with pytest.raises(ValueError):
            draw(rng)


def test_short_cuts_give_numpys_own_numbers():
    def draws(r):
        assert r.bit_generator.state  # Reading it keeps the call on one stream.
        whole = [r.integers(1), r.integers(-3, 4), r.integers(-(2**29), 2**30 - 1), r.choice(5)]
        return [*whole, r.uniform(1, 2.5), r.triangular(-1, 0.5, 3), *r.random(2), r.random(())]

    numpys = calls(draws, range(200), replace(STRUCTURED, inverted=False))
    np.testing.assert_allclose(calls(draws, range(200)), numpys, rtol=1e-13)


def test_the_tables_give_scipys_sobol_points():
    index = np.arange(2**17)
    gray, tables = index ^ (index >> 1), byte_tables()
    digits = np.bitwise_xor.reduce([tables[:, b, (gray >> 8 * b) & 255] for b in range(4)])
    points = sum(((digits >> bit) & 1) * 0.5 ** (bit + 1) for bit in range(17))
    assert np.array_equal(points.T, qmc.Sobol(DIMENSIONS, scramble=False).random(2**17))


@pytest.mark.parametrize("replicates", [1, 4])
def test_each_replicate_is_stratified_in_every_word(replicates):
    noise = Noise(5, True, True, replicates)
    points = calls(lambda r: r.random(512), range(64 * replicates), noise)[
        1 % replicates :: replicates
    ]
    assert (np.sort((points * 64).astype(int), axis=0) == np.arange(64)[:, None]).all()
    for first in (0, 3 if replicates > 1 else 16):
        assert len({(int(8 * x), int(8 * y)) for x, y in points[:, first : first + 2]}) == 64


@pytest.mark.parametrize(
    "name, gain",
    [("poisson", 20), ("normal", 50), ("bytes", 0.6), ("permutation", 0.6), ("zipf", 0.1)],
)
def test_means_vary_less_or_at_least_not_much_more(name, gain):
    tickets = (np.arange(100) << 35)[:, None] + np.arange(128)
    drawn = np.minimum(calls(DRAWS[name], tickets.ravel()), 300).reshape(100, 128)
    assert drawn.var() / 128 > gain * drawn.mean(axis=1).var()


def test_copies_continue_alike_and_apart():
    rng = generator(STRUCTURED)[0]
    rng.random()
    state, twins = rng.bit_generator.state, [copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
    expected = rng.normal()
    assert [twin.normal() for twin in twins] == [expected] * 2
    rng.bit_generator.state = state
    assert rng.normal() == expected and np.random.default_rng(rng) is rng


@pytest.mark.parametrize("noise, shared", [("structured", True), ("independent", False)])
def test_actions_share_noise_and_states_do_not(noise, shared):
    seen = {}

    def step(state, action, rng):
        assert isinstance(rng, np.random.Generator)
        seen.setdefault((state, action), []).append(rng.random())
        return state, 0.0

    dm.learn(dm.Simulator(step, states=2, actions=2), discount=0.5, budget=64, noise=noise)
    assert (seen[0, 0][:8] == seen[0, 1][:8]) == shared
    assert not set(seen[0, 0]) & set(seen[1, 0])


def test_a_step_that_ignores_rng_gets_a_right_answer(noise):
    own = np.random.default_rng(0)
    simulator = dm.Simulator(
        lambda s, a, rng: (0, own.random() < 0.4 + 0.1 * a),
        states=1,
        actions=2,
        reward_range=(0, 1),
    )
    result = dm.learn(simulator, discount=0.5, tolerance=0, seed=0, noise=noise)
    low, high = result.certificate.value_interval
    assert (result.status, result.policy[0]) == ("certified", 1) and low < 1 < high

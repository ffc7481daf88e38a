"""A step's draws from ``np.random`` and ``random`` come from its call's own noise."""

# ruff: noqa: NPY002
import copy
import cProfile
import gc
import inspect
import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import expovariate, getrandbits
from random import random as unit
from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.random import poisson
from scipy import stats

import dualmdp as dm
from dualmdp.io import archive
from dualmdp.sampling import global_hooks
from dualmdp.sampling.bits import TICKET, Noise
from dualmdp.sampling.global_feed import Feed
from dualmdp.sampling.global_hooks import NUMPY, PYTHON, global_functions, global_generators
from dualmdp.sampling.laws import generator
from tests.helpers import same_result
from tests.test_rules import learn, shop

NOISE = Noise(0, shared=True, stratified=True, inverted=True)
pytestmark = pytest.mark.skipif(not global_hooks._hooks(), reason="not fed on this interpreter")
FROZEN, TABLE = stats.poisson(2), pd.Series([0, 1, 1, 2, 2, 3, 5])


def fed(draw, calls, first=0):
    rng, registers = generator(NOISE)
    drawn = []
    with Feed(rng) as feed:
        for registers[TICKET] in range(first, calls):
            drawn.append(draw())
            feed.unseed()
    return drawn


def everything():
    """All that a program could see of the global generators."""
    functions = [f for name in (NUMPY, PYTHON) for f in global_functions(name).values()]
    return (
        pickle.dumps((np.random.get_state(), random.getstate())),
        [(id(f), id(getattr(f, "__func__", None))) for f in functions],
        [type(each) for each in global_generators().values()],
        dict(vars(global_generators()[PYTHON])),
    )


NUMPY_DRAWS = {
    "beta": (2, 3), "binomial": (9, 0.3), "chisquare": (3,), "choice": (7,), "exponential": (2,),
    "f": (4, 9), "gamma": (2.5, 2), "geometric": (0.3,), "gumbel": (), "hypergeometric": (5, 6, 4),
    "laplace": (), "logistic": (), "lognormal": (1, 0.5), "logseries": (0.6,), "normal": (1, 2),
    "negative_binomial": (3, 0.4), "noncentral_chisquare": (3, 1), "noncentral_f": (3, 9, 1),
    "pareto": (3,), "poisson": (4,), "power": (2,), "rand": (), "randint": (2, 9), "randn": (),
    "random": (), "random_sample": (), "ranf": (), "rayleigh": (2,), "standard_cauchy": (),
    "standard_exponential": (), "standard_gamma": (0.05,), "standard_normal": (), "zipf": (3,),
    "standard_t": (4,), "triangular": (0, 1, 4), "uniform": (5, 2), "vonmises": (0, 2),
    "wald": (1, 2), "weibull": (2,),
}  # fmt: skip
PYTHON_DRAWS = {
    "betavariate": (2, 3), "choice": ([1, 2, 5],), "expovariate": (-2,), "gammavariate": (2.5, 2),
    "gauss": (1, 2), "getrandbits": (70,), "lognormvariate": (1, 0.5), "normalvariate": (1, -2),
    "paretovariate": (3,), "randint": (2, 9), "random": (), "randrange": (0, 10**20, 7),
    "triangular": (0, 4, 1), "uniform": (2, 5), "vonmisesvariate": (0, 2), "weibullvariate": (2, 3),
}  # fmt: skip
DRAWS = [(np.random, *item) for item in NUMPY_DRAWS.items()]
DRAWS += [(random, *item) for item in PYTHON_DRAWS.items()]
DRAWS += [(random, "getrandbits", (3,)), (random, "expovariate", (2,))]


def test_each_function_keeps_its_law_and_its_types():
    for module, name, arguments in DRAWS:
        function = getattr(module, name)
        ours = fed(lambda: function(*arguments), 1024)  # noqa: B023
        theirs = [function(*arguments) for _ in range(2048)]
        assert set(map(type, ours)) == set(map(type, theirs)), name
        samples = np.array(ours, float), np.array(theirs, float)
        assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-7, name
        if module is np.random and name not in ("rand", "randn"):
            (ours,) = fed(lambda: function(*arguments, size=(2, 3)), 1)  # noqa: B023
            theirs = function(*arguments, size=(2, 3))
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.poisson(-1),
        lambda: np.random.poisson(mean=2),
        lambda: np.random.normal(0, -1),
        lambda: np.random.normal([0, 1], 1, 3),
        lambda: np.random.binomial(3, 2),
        lambda: np.random.randint(3, 3),
        lambda: np.random.randint(3, endpoint=True),
        lambda: np.random.standard_normal(dtype=np.float32),
        lambda: np.random.choice(3, p=[1, 1, 1]),
        lambda: np.random.seed(-1),
        lambda: random.random(3),
        lambda: random.getrandbits(-1),
        lambda: random.randrange(0),
        lambda: random.expovariate(0),
        lambda: random.gammavariate(0, 1),
        lambda: random.seed([]),
    ],
)
def test_errors_are_the_functions_own(draw):
    with pytest.raises(Exception) as own:
        draw()
    with pytest.raises(own.type) as ours:
        fed(draw, 1)
    assert own.type is TypeError or str(ours.value) == str(own.value)


@pytest.mark.parametrize(
    "draw, law",
    [
        (unit, stats.uniform()),
        (lambda: expovariate(2), stats.expon(0, 0.5)),
        (lambda: getrandbits(20) / 2**20, stats.uniform()),
        (lambda: random.gauss(0, 1), stats.norm()),
        (lambda: random.randrange(1000) / 1000, stats.uniform()),
        (lambda: np.random.randint(1000) / 1000, stats.uniform()),
        (lambda: np.random.randn(2)[1], stats.norm()),
        (lambda: np.random.gamma(2), stats.gamma(2)),
        (stats.lognorm(1).rvs, stats.lognorm(1)),
    ],
)
def test_draws_are_evenly_spread(draw, law):
    """Independent numbers would be about 0.05 from their law."""
    assert stats.kstest(fed(draw, 256), law.cdf).statistic < 0.006


def test_nothing_carries_over_to_the_next_call():
    def draws():
        drawn = np.random.wald(1, 1), np.random.randn(), random.gauss(0, 1)
        random.seed(1)
        np.random.seed(1)
        return drawn

    assert fed(draws, 3, first=2) == fed(draws, 3)[2:]


def test_seeds_and_states_work_within_a_call():
    def draws():
        states = np.random.get_state(), random.getstate()
        first = np.random.rand(), random.random()
        np.random.set_state(states[0])
        random.setstate(states[1])
        assert first == (np.random.rand(), random.random())
        np.random.seed(5)
        random.seed(5)
        assert np.random.rand() == np.random.RandomState(5).rand()
        assert random.random() == random.Random(5).random()
        return first

    assert len(set(fed(draws, 5))) == 5


DEMANDS = {
    "imported": lambda s, o, rng: poisson(1) + int(expovariate(1) + unit()),
    "scipy": lambda s, o, rng: FROZEN.rvs(),
    "rare": lambda s, o, rng: rng.poisson(2) + (rng.random() < 0.02 and random.randrange(3)),
    "seeded from rng": lambda s, o, rng: random.seed(rng.random()) or random.randrange(5),
}


@pytest.mark.parametrize("name", DEMANDS)
def test_a_run_repeats_also_on_threads(name, noise):
    step, options = shop(DEMANDS[name]), {"noise": noise, "budget": 600}
    np.random.randn(), random.gauss(0, 1)  # Each now keeps a spare normal number.
    before = everything()
    whole = learn(step, **options)
    assert everything() == before and whole.certificate.kind != "exact"
    np.random.rand(), random.random()
    with ThreadPoolExecutor(3) as threads:
        assert same_result(learn(step, executor=threads, **options), whole)


def test_a_run_repeats_on_workers():
    frozen, draw, gauss = stats.poisson(1), random.random, np.random.normal
    step = shop(lambda s, o, rng: frozen.rvs() + int(draw() + abs(gauss())))
    assert same_result(learn(step, budget=600, workers=2), learn(step, budget=600))


def test_libraries_batches_and_independent_noise_repeat():
    def batch(stocks, orders, rng):
        sold = np.minimum(stocks + orders, np.random.poisson(2, len(stocks)))
        return stocks + orders - sold, 4.0 * sold - orders

    sampled = shop(lambda s, o, rng: int(TABLE.sample().iloc[0]))
    copied = shop(lambda s, o, rng: copy.deepcopy(OWNER)[0].poisson(2))
    for run in (
        lambda seed: learn(batch, dm.Simulator.batched, seed=seed),
        lambda seed: learn(sampled, noise="independent", budget=200, seed=seed),
        lambda seed: learn(copied, noise="structured", budget=100, seed=seed),
    ):
        assert same_result(run(1), run(1)) and not same_result(run(1), run(2))


OWNER = [global_generators()[NUMPY]]


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_all_is_put_back_after_a_failure_and_the_run_resumes(failure, tmp_path):
    kept, stops = [], [300]

    def demand(stock, order, rng):
        kept.append((np.random.poisson, random.random, OWNER[0].normal))
        if len(kept) in stops:
            np.random.seed(3)
            raise failure
        return poisson(2)

    options = {"noise": "structured", "budget": 600, "same_step": True}
    before = everything()
    try:
        assert learn(shop(demand), checkpoint=tmp_path / "c", **options).status == "interrupted"
    except dm.SimulatorError as error:
        assert isinstance(error.__cause__, failure)
    assert everything() == before
    assert kept[0] == (np.random.poisson, random.random, np.random.normal)
    resumed = learn(shop(demand), checkpoint=tmp_path / "c", **options)
    whole = learn(shop(demand), noise="structured", budget=600)
    assert same_result(resumed, whole)


def test_another_thread_keeps_its_own_numbers():
    drawn = []

    def draw_in_a_thread():
        thread = threading.Thread(target=lambda: drawn.append((np.random.rand(), unit())))
        thread.start()
        thread.join()
        return np.random.rand(), unit()

    np.random.seed(4)
    random.seed(4)
    assert fed(draw_in_a_thread, 3) == fed(lambda: (np.random.rand(), unit()), 3)
    numpy, python = np.random.RandomState(4), random.Random(4)
    assert drawn == [(numpy.rand(), python.random()) for _ in range(3)]


def test_the_functions_stay_what_they_are_while_they_are_fed():
    def looks():
        functions = np.random.poisson, random.gauss, random.random, random.getrandbits
        signature = inspect.signature(random.gauss)
        return [(hash(f), f.__name__, f.__doc__, f.__self__) for f in functions], signature

    assert fed(looks, 1) == [looks()]
    helper = numba.njit(lambda: np.random.normal() + random.random())
    assert len(set(fed(helper, 5))) == 5  # Numba finds a function by its hash.


def test_code_that_python_has_specialised_follows_the_hooks():
    held = OWNER[0]

    def draws():
        for _ in range(200):
            drawn = unit(), getrandbits(9), expovariate(2), random._inst.random(), held.rand()
        return drawn

    def watched():
        gc.collect(0)
        with cProfile.Profile():
            return draws()

    draws()
    before = everything()
    first = fed(draws, 2)
    assert fed(watched, 2) == first and everything() == before
    state = random.getstate()
    drawn = draws()
    random.setstate(state)
    assert draws()[:4] == drawn[:4] != first[0][:4]


def test_a_mock_during_the_first_run_changes_no_later_one(monkeypatch):
    hooks = global_hooks._Hooks()
    monkeypatch.setattr(global_hooks, "_hooks", lambda: hooks)
    with mock.patch("random.random", return_value=2), mock.patch("numpy.random.normal"):
        assert fed(lambda: random.random(), 1) == [2]
    for draw in random.random, np.random.normal:
        assert fed(draw, 3) == fed(draw, 3)


def test_a_patch_on_the_generator_itself_stays():
    with mock.patch.object(random._inst, "random", return_value=0.5):
        assert fed(lambda: random._inst.random(), 1) == [0.5] and random.uniform(0, 4) == 2


def test_copies_and_new_generators_leave_the_global_one_alone():
    def draws():
        return copy.copy(OWNER[0]).rand(), np.random.rand(), type(OWNER[0])(5).rand()

    before = everything()
    ((copied, following, new),) = fed(draws, 1)
    assert copied != following and new == np.random.RandomState(5).rand()
    assert everything() == before


def test_a_bit_generator_of_the_users_is_kept_and_a_fixed_seed_refused():
    own, usual = np.random.PCG64(1), np.random.get_bit_generator()
    np.random.set_bit_generator(own)
    try:
        copied = shop(lambda s, o, rng: copy.deepcopy(FROZEN).rvs())
        assert same_result(learn(copied, budget=40), learn(copied, budget=40))
        with pytest.raises(dm.InputError, match="seed"):
            learn(shop(lambda s, o, rng: np.random.seed(0) or poisson(2)), budget=600)
        assert np.random.get_bit_generator() is own and own.state == np.random.PCG64(1).state
    finally:
        np.random.set_bit_generator(usual)


@pytest.mark.parametrize(
    "name, value",
    [
        ("version_info", (3, 99, 0)),
        ("implementation", mock.Mock()),
        ("gettotalrefcount", int),
        ("_jit", mock.Mock(is_enabled=lambda: True)),
    ],
)
def test_an_untested_interpreter_is_known(name, value):
    with mock.patch.object(sys, name, value, create=True):
        hooks = global_hooks._hooks.__wrapped__()
    assert hooks is None


def test_without_hooks_draws_are_independent_and_a_fixed_seed_is_refused(monkeypatch):
    monkeypatch.setattr(global_hooks, "_hooks", lambda: None)
    step = shop(lambda s, o, rng: poisson(2))
    first, second = learn(step, budget=20_000), learn(step, budget=20_000)
    expected = learn(shop(lambda s, o, rng: rng.poisson(2))).start_value
    assert first.start_value == pytest.approx(expected, rel=0.15) and not same_result(first, second)
    for demand in (
        lambda s, o, rng: np.random.seed(0) or poisson(2),
        lambda s, o, rng: random.seed(0) or random.randrange(4),
    ):
        with pytest.raises(dm.InputError, match="seed"):
            learn(shop(demand), budget=600)


def test_a_store_of_numbers_and_a_late_table_stay_legal():
    store, table = [], []

    def demand(stock, order, rng):
        if not table:
            table.extend(np.random.uniform(1.99, 2.01, 6))
        if not store:
            store.extend(np.random.poisson(table[stock], 100))
        return store.pop()

    expected = learn(shop(lambda s, o, rng: rng.poisson(2))).start_value
    assert learn(shop(demand)).start_value == pytest.approx(expected, rel=0.15)


def test_a_checkpoint_from_before_the_feeding_resumes(tmp_path, monkeypatch):
    step, options = shop(DEMANDS["imported"]), {"noise": "structured", "checkpoint": tmp_path / "c"}
    with monkeypatch.context() as unfed:
        unfed.setattr("dualmdp.sampling.global_hooks._hooks", lambda: None)
        learn(step, budget=300, **options)
    with archive.reading(tmp_path / "c", "checkpoint") as stored:
        archive.write(tmp_path / "c", "checkpoint", {**stored, "step": None}, 1)
    for budget in (600, 900):
        assert learn(step, budget=budget, **options).calls == budget


def test_check_notes_the_global_generators():
    diagnosis = dm.check(dm.Simulator(lambda s, a, rng: (0, unit()), states=1, actions=1))
    assert diagnosis.ok and "draws from Python's random module" in diagnosis.notes[0]

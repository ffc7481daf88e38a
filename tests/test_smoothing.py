"""Borrowing strength between neighbouring states.

Labels that are text are never smoothed, and get the same samples. So they give the raw policy.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import dualmdp as dm
from dualmdp.choosers import kriging
from tests.helpers import same_result

SIZE = 40
RAMP = np.linspace(-0.6, 0.6, SIZE)
NUMBERS, TEXT = list(range(SIZE)), [f"site {number}" for number in range(SIZE)]
RANGE = {"reward_range": (-12, 12)}


def sites(labels, gains=RAMP, stop=0.0, scale=1.0):
    """A bet pays a site's gain and much noise, and then any site may follow."""
    gain = dict(zip(labels, gains, strict=True))

    def step(site, bet, rng):
        luck = special.ndtri(rng.random() * 2**20 % 1)  # Its late digits are not stratified.
        after = labels[int(rng.random() * len(labels))]
        return after, scale * bet * (gain[site] + luck), bool(stop and rng.random() < stop)

    return dm.Simulator(step, states=labels, actions=2)


def learned(simulator, seed=0, criterion=None, **options):
    options = {"budget": 32 * SIZE, "noise": "structured", "seed": seed} | options
    return dm.learn(simulator, **(criterion or {"discount": 0.5}), **options)


def bets(result):
    return np.asarray(result.policy.matrix.indices % 2).reshape(-1, SIZE)


def regret(result, gains=RAMP):
    """For each step."""
    return (np.maximum(gains, 0) - bets(result) * gains).mean()


def mean_regret(labels, gains=RAMP, seeds=6, stop=0.0, **options):
    runs = (learned(sites(labels, gains, stop), seed, **options) for seed in range(seeds))
    return np.mean([regret(result, gains) for result in runs])


def test_shifts_are_the_posterior_mean_of_the_mixture():
    rng, places = np.random.default_rng(0), np.array([0, 1, -1, 2, -2, 3, 4])
    errors = np.append(1, rng.uniform(0.5, 2, 6))
    values, distances = 3 * places + errors * rng.normal(size=7), np.abs(places - places[:, None])
    kinds = [kriging._matern(distances / length) for length in kriging._LENGTHS]
    kinds += [np.where(distances == 0, 1, each) for each in kriging._PLACELESS]
    spikes = (0, 1), (kriging._SPIKE_VARIANCE, kriging._SPIKE_CHANCE)
    chances, means = [], []
    for correlation in kinds:
        for amplitude in kriging._AMPLITUDES:
            for spike, chance in spikes:
                signal = amplitude * correlation + spike * np.diag(places == 0)
                total = signal + np.diag(errors**2)
                chances.append(chance * stats.multivariate_normal(cov=total / 2).pdf(values))
                means.append(signal[0] @ np.linalg.solve(total, values))
    found = kriging.shifts(values[None], 1 / errors[None], distances[None], np.array([0.5]))
    assert values[0] + found[0] == pytest.approx(np.average(means, weights=chances), abs=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        RANGE,
        RANGE | {"guarantee": "rigorous"},
        {"criterion": {"average": True}},
        {"criterion": {"horizon": 2}},
        {"criterion": {"discount": 1}, "stop": 0.5},
    ],
)
def test_numbers_get_a_better_policy_than_text(options):
    assert mean_regret(NUMBERS, **options) < 0.95 * mean_regret(TEXT, **options)


def test_of_many_contests_the_close_ones_are_settled():
    gains = np.sin(np.arange(2000) / 30) / 2

    def step(sites, bets, rng):
        return sites, bets * (gains[sites] + rng.uniform(-1.7, 1.7, len(sites)))

    def lost(labels):
        simulator = dm.Simulator.batched(step, states=labels, actions=2)
        result = dm.learn(simulator, discount=0.5, budget=128_000, guarantee=None, seed=0)
        return (np.maximum(gains, 0) - result.policy.matrix.indices % 2 * gains).mean()

    assert lost(range(2000)) < 0.7 * lost([f"site {number}" for number in range(2000)])


def test_tuples_do_too():
    grid = [(row, column / 4) for row in range(5) for column in range(8)]
    gains = np.array([0.15 * (row - 2) + 0.5 * (column - 0.875) for row, column in grid])
    assert mean_regret(grid, gains) < 0.95 * mean_regret(TEXT, gains)


def test_shuffled_numbers_do_no_harm():
    shuffled = np.random.default_rng(0).permutation(SIZE).tolist()
    assert mean_regret(shuffled) <= 1.15 * mean_regret(TEXT)


def test_a_spike_keeps_its_own_action():
    gains = RAMP.copy()
    gains[[5, 34]] = 1.2, -1.2
    for seed in range(4):
        assert bets(learned(sites(NUMBERS, gains), seed))[0, [5, 34]].tolist() == [1, 0]


def test_the_unit_of_the_reward_makes_no_difference():
    usual = learned(sites(NUMBERS)).policy
    for scale in 2.0**-200, 2.0**200:
        assert learned(sites(NUMBERS, scale=scale)).policy == usual


def test_a_tolerance_is_met_as_without_smoothing():
    options = RANGE | {"tolerance": 3, "budget": None}
    numbers, text = (learned(sites(labels), **options) for labels in (NUMBERS, TEXT))
    assert numbers.status == "certified"
    assert (numbers.calls, numbers.certificate) == (text.calls, text.certificate)


def answered(labels, peeking=False):
    step = sites(labels).step
    learner = dm.Learner(states=labels, actions=2, discount=0.5, budget=64 * SIZE, seed=0, **RANGE)
    while requests := learner.ask(10**6):
        for request in requests:
            learner.tell(request.id, *step(request.state, request.action, request.rng))
        if peeking:
            learner.result()
    return learner


def test_values_and_the_certificate_rest_on_the_raw_samples():
    result, raw = answered(NUMBERS).result(), answered(TEXT)
    assert (bets(result) != bets(raw.result())).any()
    given = raw.result({TEXT[site]: bet for site, bet in result.policy.items()})
    assert result.value.array == pytest.approx(given.value.array)
    assert result.certificate.regret == pytest.approx(given.certificate.regret)
    (low, high), (least, most) = (x.certificate.value_interval for x in (result, given))
    assert low < least and most < high
    assert result.history[-1].value == pytest.approx(result.start_value)
    assert result.history[-1].regret == result.certificate.regret
    assert result.losses.array.min() == 0


def test_a_result_in_mid_run_changes_nothing():
    assert same_result(answered(NUMBERS).result(), answered(NUMBERS, peeking=True).result())


def test_workers_and_a_checkpoint_give_the_same_policy(tmp_path):
    simulator, path = sites(NUMBERS), tmp_path / "run.dmdp"
    alone = learned(simulator, checkpoint=path, **RANGE)
    assert same_result(alone, learned(simulator, checkpoint=path, **RANGE))
    with ThreadPoolExecutor(2) as pool:
        assert same_result(alone, learned(simulator, executor=pool, **RANGE))


def test_a_terminal_label_and_uneven_actions_are_no_obstacle():
    def problem(labels):
        inner = sites(labels).step

        def step(site, bet, rng):
            return ("closed", -5.0) if bet == 2 else inner(site, bet, rng)

        def actions(site):
            return (2, 1, 0) if labels.index(site) % 3 else (0, 1)

        return dm.Simulator(step, states=["closed", *labels], actions=actions, terminal=["closed"])

    def lost(labels):
        runs = [learned(problem(labels), seed, budget=48 * SIZE) for seed in range(6)]
        return np.mean([np.maximum(RAMP, 0) - RAMP * [x.policy[s] for s in labels] for x in runs])

    assert lost(NUMBERS) < 0.95 * lost(TEXT)

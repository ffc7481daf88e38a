import copy
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit
from scipy import stats

import dualmdp as dm


def start_value(env):
    return dm.solve(dm.from_gymnasium(env), discount=0.99, tolerance=1e-10).start_value


@pytest.mark.parametrize(
    "name, value", [("FrozenLake8x8-v1", 0.4146403618), ("Taxi-v4", 6.3274643149)]
)
def test_published_values(name, value):
    assert start_value(RecordEpisodeStatistics(gymnasium.make(name))) == pytest.approx(
        value, abs=1e-9
    )


def test_the_model_knows_the_tightest_time_limit():
    def limit(env):
        return dm.from_gymnasium(env).max_episode_steps

    lake = gymnasium.make("FrozenLake-v1")
    assert [limit(lake), limit(TimeLimit(lake, 30)), limit(TimeLimit(lake, 300))] == [100, 30, 100]
    assert limit(lake.unwrapped) is None
    assert limit(gymnasium.make("FrozenLake-v1", max_episode_steps=-1)) is None
    assert limit(changed(FrozenLakeEnv(), spec=gymnasium.spec("FrozenLake-v1"))) == 100


@pytest.mark.parametrize(
    "criterion, left_out",
    [
        ({"discount": 0.99}, True),
        ({"discount": 1}, True),
        ({"horizon": 31}, True),
        ({"horizon": 30}, False),
        ({"horizon": 30, "discount": 0.9}, False),
        ({"horizon": 10}, False),
    ],
)
def test_a_result_says_when_the_time_limit_was_left_out(criterion, left_out):
    model = dm.from_gymnasium(gymnasium.make("FrozenLake-v1", max_episode_steps=30))
    for result in (
        dm.solve(model, **criterion),
        dm.evaluate(lambda state: 1, model, **criterion),
        dm.learn(model.simulator(), **criterion, budget=1000, guarantee=None, seed=0),
    ):
        assert any("give horizon=30" in note for note in result.notes) == left_out


@pytest.mark.parametrize("name, steps", [("FrozenLake-v1", 100), ("FrozenLake8x8-v1", 200)])
def test_the_time_limit_as_horizon_predicts_what_is_played(name, steps):
    env, episodes = gymnasium.make(name), 600
    model = dm.from_gymnasium(env)
    assert model.max_episode_steps == steps
    result, wins = dm.solve(model, horizon=steps), 0
    actions = result.policy.array
    for episode in range(episodes):
        state, _ = env.reset(seed=episode)
        for t in range(steps):
            state, reward, done, cut, _ = env.step(int(actions[t, state]))
            if done or cut:
                break
        wins += reward
    assert stats.binomtest(int(wins), episodes, result.start_value).pvalue > 1e-4


class Corridor(gymnasium.Env):
    """Walks right to a reward. Its table has no `done`, and is made once, from `slip`."""

    def __init__(self, slip=0.2):
        self.observation_space, self.action_space = map(gymnasium.spaces.Discrete, (4, 1))
        self.slip, self.lock, self.visits = slip, threading.Lock(), []
        self.P = {s: [[(slip, s, 0), (1 - slip, s + 1, s == 2)]] for s in range(3)}
        self.P[3] = [[(1.0, 3, 0)]]

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.visits.append(self.place)
        self.place += int(np.random.random() >= self.slip)  # noqa: NPY002
        return self.place, float(self.place == 3), self.place == 3, False, {}


def test_an_environment_of_ones_own_is_read_and_left_as_it_was():
    env, before = Corridor(), np.random.get_state()[1:3]  # noqa: NPY002
    assert start_value(env) == pytest.approx((0.8 / (1 - 0.99 * 0.2)) ** 3 * 0.99**2)
    assert env.visits == [] and not hasattr(env, "place")
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_a_cut_by_the_environment_itself_gets_a_note():
    class Impatient(Corridor):
        def step(self, action):
            state, reward, done, _, info = super().step(action)
            return state, reward, done, self.visits[-2:] == [state, state], info

    assert "a rule of its own" in dm.solve(dm.from_gymnasium(Impatient()), horizon=9).notes[-1]


def test_a_table_that_cannot_be_played_gets_a_note():
    class Unfinished(Corridor):
        step = gymnasium.Env.step

    assert "could not be compared" in dm.from_gymnasium(Unfinished()).notes[0]


def test_a_recorder_of_ones_own_is_read_and_records_nothing():
    class RecordActions(gymnasium.ActionWrapper):
        def action(self, action):
            self.seen.append(action)
            return action

    env = RecordActions(FrozenLakeEnv())
    env.seen = []
    assert start_value(env) == start_value(env.unwrapped) and env.seen == []


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, factor_in_table):
        super().__init__(env)
        self.P = copy.deepcopy(env.unwrapped.P)
        for outcomes in (each for own in self.P.values() for each in own.values()):
            outcomes[:] = [(p, after, factor_in_table * r, done) for p, after, r, done in outcomes]

    def reward(self, reward):
        return 2 * reward


def test_a_table_on_a_wrapper_comes_before_the_one_inside():
    inner = gymnasium.make("FrozenLake-v1")
    inner.reset(seed=3)
    generator = inner.np_random.bit_generator.state
    assert start_value(TimeLimit(Doubled(inner, 2), 50)) == pytest.approx(2 * start_value(inner))
    assert inner.np_random.bit_generator.state == generator and inner._elapsed_steps == 0


def changed(env, **attributes):
    vars(env.unwrapped).update(attributes)
    return env


def incomplete():
    env = gymnasium.make("FrozenLake-v1")
    del env.unwrapped.P[3][1]
    return env


class Tipped(TaxiEnv):
    def step(self, action):
        state, reward, done, *rest = super().step(action)
        return state, reward + 5 * done, done, *rest


class StartsAnywhere(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = int(self.np_random.integers(3))
        return self.s, {}


class RecordPenalty(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - 1


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: "Taxi-v4", "gymnasium.make"),
        (lambda: gymnasium.make("Blackjack-v1"), "no transition table P"),
        (incomplete, "state 3, action 1.*incomplete"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: ClipReward(FrozenLakeEnv(), 0, 0.5), "ClipReward"),
        (lambda: RecordPenalty(FrozenLakeEnv()), "RecordPenalty"),
        (lambda: changed(FrozenLakeEnv(), step=lambda action: None), "step of .* was replaced"),
        (lambda: Doubled(FrozenLakeEnv(map_name="8x8"), 1), "reward 2 and terminated=True"),
        (Tipped, "action 5, step gave .* reward 25"),
        (StartsAnywhere, "initial_state_distrib rules out"),
        (lambda: changed(Corridor(), slip=0.3), r"probabilities 0\.2, 0\.8, but"),
    ],
)
def test_environments_that_p_does_not_describe(make, message):
    with pytest.raises(dm.InputError, match=message):
        dm.from_gymnasium(make())

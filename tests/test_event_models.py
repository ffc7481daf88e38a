"""The exact models that the event simulations are measured against."""

import numpy as np
import pytest

from benchmarks.event_problems import EVENTS
from dualmdp.core.arrays import owners


def surprises(problem, calls):
    """The errors in the reward and the next state's number, and their squares less the variance.

    They are not standardised by pair: where a rare event makes all the variance, no sample of this
    size could show it.
    """
    known, rng = problem.model.known, np.random.default_rng(0)
    space, outcomes = known.space, known.outcomes()
    pairs, sign = np.arange(calls) % space.pairs, -1 if problem.model.minimize else 1
    drawn = [
        problem.simulator.step(state, space.action_of(pair), rng)
        for state, pair in zip(space.states_at(space.state_of(pairs)), pairs, strict=True)
    ]
    drawn = np.transpose([(sign * reward, space.state_index[after]) for after, reward in drawn])
    for seen, listed in zip(drawn, (outcomes.reward, outcomes.next_state), strict=True):
        mean, square = (
            np.bincount(owners(outcomes.first), outcomes.probability * listed**k) for k in (1, 2)
        )
        yield seen - mean[pairs]
        yield (seen - mean[pairs]) ** 2 - (square - mean**2)[pairs]


@pytest.mark.parametrize("name", EVENTS)
def test_a_step_has_the_means_and_variances_of_its_model(name):
    for zero_mean in surprises(EVENTS[name](), 1500):
        assert abs(zero_mean.mean()) < 5 * zero_mean.std() / len(zero_mean) ** 0.5

"""Explores a step directly, without a run around it."""

from collections import defaultdict

import numpy as np

import dualmdp as dm
from dualmdp.core.mdp import END
from dualmdp.core.traces import Explorations
from dualmdp.sampling.bits import Noise
from dualmdp.sampling.tracing.source import TracingSource

START = "start"


def source_of(simulator):
    rules = simulator.state_rules
    return TracingSource(simulator.step, rules, rules.space(), Noise(0), minimize=False)


def source_from(draw, **options):
    """A source whose first pair gives the next state and the reward of ``draw(rng)``."""
    options = {"start": START, "actions": [0], **options}
    return source_of(dm.Simulator(lambda state, action, rng: draw(rng), **options))


def explorations(pairs, calls=100_000, enough=0.0, limit=100_000):
    pairs = np.asarray(pairs)
    return Explorations(pairs, np.full(len(pairs), calls), np.full(len(pairs), enough), limit)


def explore(source, pairs=(0,), **options):
    requests = explorations(pairs, **options)
    traces, failure = source.read_traces(requests, source.call(*source.prepare(requests), np.inf))
    assert failure is None
    return traces


def chances(source, traces):
    """The probability of each next state, by its label. None stands for the end of a run."""
    found = defaultdict(float)
    for state, weight in zip(traces.outcomes.next_state, traces.outcomes.weight, strict=True):
        found[None if state == END else source.space.states[state]] += weight
    return dict(found)


def law_of(draw, **options):
    """The probability of each label that ``draw(rng)`` gives."""
    source = source_from(lambda rng: (draw(rng), 0.0))
    traces = explore(source, **options)
    assert not traces.given_up[0], [str(obstacle) for obstacle in source.obstacles]
    return chances(source, traces)

"""Sampling from a known model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.core.errors import InputError
from dualmdp.core.labels import describe_pair
from dualmdp.core.mdp import END, Outcomes
from dualmdp.core.space import Space
from dualmdp.core.transitions import Requests
from dualmdp.runtime.jit import kernel
from dualmdp.sampling.bits import Noise, first_uniforms
from dualmdp.sampling.source import Answers, SideCosts, Source


class OutcomeSampler:
    """A model's outcomes, ready to be drawn by their inverse CDF."""

    def __init__(self, outcomes: Outcomes, space: Space, minimize: bool) -> None:
        self._outcomes, self._space = outcomes, space
        self._sign = -1.0 if minimize else 1.0
        self.side_names = list(outcomes.side)
        self.is_random = len(outcomes.probability) > space.pairs
        self._cumulative = np.empty_like(outcomes.probability)
        _accumulate(outcomes.first, outcomes.probability, self._cumulative)

    def draw(self, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats, SideCosts]:
        """Next states, rewards and side costs."""
        drawn = np.empty(len(pairs), np.int64)
        outcomes = self._outcomes
        _search(outcomes.first, self._cumulative, pairs, uniforms, drawn)
        side = {name: amounts[drawn] for name, amounts in outcomes.side.items()}
        return outcomes.next_state[drawn].astype(np.int64), outcomes.reward[drawn], side

    def step(self, state: Any, action: Any, rng: np.random.Generator) -> tuple[Any, ...]:
        """One transition in the user's labels. One that ends the run returns `state` itself."""
        index = self._space.state_index.get(state)
        pair = None if index is None else self._space.find_pair(index, action)
        if pair is None:
            raise InputError(f"the model has no {describe_pair(state, action)}")
        (after,), (reward,), side = self.draw(np.array([pair]), rng.random(1))
        done = bool(after == END)
        answer = state if done else self._space.states[after], self._sign * float(reward), done
        amounts = {name: float(amount) for name, (amount,) in side.items()}
        return (*answer, amounts) if amounts else answer


class ModelSource(Source):
    """`header_of` gives the model's own name for a side cost, as a constraint writes it."""

    def __init__(
        self,
        sampler: OutcomeSampler,
        space: Space,
        noise: Noise,
        minimize: bool,
        header_of: Callable[[str], str] = str,
    ) -> None:
        # The model's rewards are already to be maximised.
        super().__init__(space, noise, minimize=False)
        self._pair_state = space.state_of(np.arange(space.pairs))
        self._header_of = header_of
        self.is_random = sampler.is_random
        self._headers: dict[str, str] = {}
        self.names_seen.update(sampler.side_names)
        self.call = partial(_call, sampler, noise.registers())

    def prepare(self, requests: Requests) -> tuple[Any, ...]:
        return requests.pair, self.noise.tickets(requests, self._pair_state[requests.pair])

    def watch(self, names: tuple[str, ...], duration: str | None = None) -> None:
        super().watch(names, duration)
        self._headers = {name: self._header_of(name) for name in names}
        self.names_seen.update(name for name in names if self._headers[name] in self.names_seen)
        self.check_side_costs_seen()

    def _decode(self, returned: Any, count: int) -> tuple[Ints, Floats, SideCosts]:
        next_state, reward, side = returned
        limited = {name: side[header] for name, header in self._headers.items()}
        others = {name: side[name] for name in side if name not in self._headers.values()}
        return next_state, reward, limited | others


def _call(
    sampler: OutcomeSampler, registers: Ints, pairs: Ints, tickets: Ints, seconds: float
) -> Answers:
    return Answers(sampler.draw(pairs, first_uniforms(registers, tickets)), len(pairs))


@kernel
def _accumulate(first: Ints, probability: Floats, cumulative: Floats) -> None:
    for pair in range(len(first) - 1):
        total = 0.0
        for place in range(first[pair], first[pair + 1]):
            total += probability[place]
            cumulative[place] = total


@kernel
def _search(first: Ints, cumulative: Floats, pairs: Ints, uniforms: Floats, drawn: Ints) -> None:
    """Bisect without branches, which a processor cannot predict for random numbers."""
    for i in range(len(pairs)):
        low, left = first[pairs[i]], first[pairs[i] + 1] - first[pairs[i]]
        while left > 1:
            half = left >> 1
            low += half * (cumulative[low + half - 1] <= uniforms[i])
            left -= half
        drawn[i] = low

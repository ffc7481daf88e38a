"""The states in which runs begin."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualmdp.core.arrays import Ints
from dualmdp.core.errors import InputError, show
from dualmdp.core.labels import LABEL, is_label, plain, start_weights
from dualmdp.core.stepping import States
from dualmdp.core.stepping import tickets as tickets_of
from dualmdp.sampling.bits import TICKET, Noise, first_uniforms
from dualmdp.sampling.global_feed import Feed
from dualmdp.sampling.laws import Generators
from dualmdp.sampling.state_rules import StateRules

_EXAMPLES = 64
"""Starts that are looked at to learn what kind of label a state is."""


class Starts:
    """From tickets to start states, for a `start` of any kind.

    Attributes
    ----------
    examples : list
        The labels of some starts.
    vary : bool
        There may be more than one.
    """

    def __init__(
        self, rules: StateRules, start: Any, noise: Noise, points: Callable[[list[Any]], States]
    ) -> None:
        self._function = start if rules.draws_start(start) else None
        self._points, self._registers = points, noise.registers()
        self._generators = Generators(noise)
        self._states: Sequence[Hashable] = ()
        if self._function:
            self.examples = self._drawn(tickets_of(0, np.arange(_EXAMPLES)))
        else:
            if not rules.discovering:
                space = rules.space(start)
                self._states, chances = space.states, space.distribution(start)
            else:
                weights = start_weights(start)
                self._states, chances = list(weights), np.array(list(weights.values()))
            self._possible = np.flatnonzero(chances)
            self._edges = chances[self._possible].cumsum()[:-1]
            self.examples = [self._states[i] for i in self._possible[:_EXAMPLES].tolist()]
        self.vary = bool(self._function) or len(self.examples) > 1

    def __call__(self, tickets: Ints) -> States:
        if self._function:
            return self._points(self._drawn(tickets))
        places = self._edges.searchsorted(first_uniforms(self._registers, tickets), "right")
        return self._points(list(map(self._states.__getitem__, self._possible[places].tolist())))

    def _drawn(self, tickets: Ints) -> list[Any]:
        assert self._function
        rng, registers = self._generators.take()
        states = []
        try:
            with Feed(rng) as feed:
                for registers[TICKET] in tickets.tolist():
                    states.append(_as_label(self._function(rng)))
                    if feed.seeded:
                        feed.unseed()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"start(rng) raised {error!r}; it must take a generator, and return a state"
            ) from error
        finally:
            self._generators.give_back(rng, registers)
        return states


def _as_label(state: Any) -> Hashable:
    if isinstance(state, np.ndarray):
        state = state.tolist()
    label: Hashable = plain(tuple(state) if isinstance(state, list) else state)
    if label is None or not is_label(label):
        raise InputError(f"start(rng) returned {show(state)}; it must return a state: {LABEL}")
    return label

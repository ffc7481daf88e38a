"""What a fitted policy and a fitted value share: they answer one state, or an array of them."""

from abc import ABC, abstractmethod
from copy import copy
from inspect import Parameter, Signature
from numbers import Integral
from typing import Any, Self

import numpy as np

from dualmdp.approximation.network import Network, inputs_of
from dualmdp.core.arrays import Floats
from dualmdp.core.errors import InputError, show
from dualmdp.core.state_form import StateForm


class StateFunction(ABC):
    """Answers ``f[state]`` or, under a horizon, ``f[t, state]``. It may also be called.

    An array or a list of states gives an array of answers. It is no mapping, as it has no end.
    """

    _name: str
    __iter__ = None  # Python would otherwise iterate for ever, through f[0], f[1] and so on.

    def __init__(self, form: StateForm, horizon: int | None) -> None:
        self.form, self.horizon = form, horizon
        self._stage: int | None = None

    @abstractmethod
    def _answers(self, stages: Any, points: Floats) -> list[Any]:
        """`stages` is None, a number, or an array with one for each point."""

    @property
    def takes_stage(self) -> bool:
        return self.horizon is not None and self._stage is None

    @property
    def __signature__(self) -> Signature:
        """The verbs tell a policy of ``(t, state)`` by its parameters."""
        names = ["t", "state"] if self.takes_stage else ["state"]
        return Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])

    def __call__(self, *key: Any) -> Any:
        return self[key[0] if len(key) == 1 else key]

    def __getitem__(self, key: Any) -> Any:
        stages, points, is_many = self._read(key)
        answers = self._answers(stages, points)
        return _as_array(answers) if is_many else answers[0]

    def __contains__(self, key: Any) -> bool:
        try:
            return not self._read(key)[2]
        except InputError:
            return False

    def __repr__(self) -> str:
        key = "t, state" if self.takes_stage else "state"
        return f"<{type(self).__name__}: {self._name}[{key}] answers any state>"

    def at(self, t: int) -> Self:
        """One stage under a horizon, as a function of the state alone."""
        if not self.takes_stage:
            raise InputError(f"this {self._name} has no stages; write {self._name}[state]")
        stage = copy(self)
        stage._stage = self._checked_stages(t, None)
        return stage

    def _read(self, key: Any) -> tuple[Any, Floats, bool]:
        """The stages and the points in a key, and whether it asks for an array of answers."""
        stages: Any = self._stage
        if takes_stage := self.takes_stage:
            is_pair = isinstance(key, tuple) and len(key) == 2
            if not is_pair or (self.form.is_tuple and not hasattr(key[1], "__len__")):
                raise InputError(
                    f"under a horizon the {self._name} depends on the stage: write "
                    f"{self._name}[t, state], or {self._name}.at(t) for one stage"
                )
            stages, key = key
        is_many = self._is_many(key)
        points = self.form.points(key if is_many else [key])
        if takes_stage:
            stages = self._checked_stages(stages, len(points) if is_many else None)
        return stages, points, is_many

    def _is_many(self, states: Any) -> bool:
        """A list or an array of numbers is one state if states are tuples, as Gymnasium has it."""
        if isinstance(states, np.ndarray):
            return states.ndim > self.form.is_tuple
        if not isinstance(states, list | range):
            return False
        if not (self.form.is_tuple and states):
            return True
        return hasattr(states[0], "__len__")

    def _checked_stages(self, stages: Any, count: int | None) -> Any:
        """One stage or, if there is a `count` of states, perhaps one for each."""
        assert self.horizon
        if isinstance(stages, int | Integral):
            if 0 <= int(stages) < self.horizon:
                return int(stages)
        elif isinstance(stages, list | range | np.ndarray):
            array = np.asarray(stages)
            fits = array.dtype.kind in "iu" and array.shape == (count,)
            if fits and ((array >= 0) & (array < self.horizon)).all():
                return array
        raise InputError(
            f"the stage is {show(stages)}; it must be a whole number from 0 to {self.horizon - 1}"
        )


class FittedValue(StateFunction):
    """An estimate of what is to come from a state. It is good only where the policy goes."""

    _name = "value"

    def __init__(self, source: Network | float, form: StateForm, horizon: int | None) -> None:
        """A number as the `source` is the value of every state, as a long-run average is."""
        super().__init__(form, horizon)
        self.source = source

    def _answers(self, stages: Any, points: Floats) -> list[Any]:
        if not isinstance(self.source, Network):
            return [self.source] * len(points)
        return list(self.source(inputs_of(points, stages, self.horizon))[:, 0].tolist())


def _as_array(answers: list[Any]) -> Any:
    """Numbers give an array of numbers, and any other labels one of objects."""
    if set(map(type, answers)) <= {int, float, bool}:
        return np.array(answers)
    return np.fromiter(answers, object, len(answers))

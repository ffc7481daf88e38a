"""The exceptions that users see."""

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_SHORT = reprlib.Repr()  # Its limits keep a quoted value to about a line of a terminal.
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxtuple = _SHORT.maxlist = 12


class DualMDPError(Exception):
    """Base of the package's errors.

    Attributes
    ----------
    result : Result or None
        What had been learned when the error stopped a run, if anything.
    """

    result: Any = None


class InputError(DualMDPError, ValueError):
    """An argument, a model or a step's return value is wrong. The message says how to mend it."""


class UnsoundError(InputError):
    """The samples break a promise that the certificate rests on, so the result has none."""


class InfeasibleError(DualMDPError, ValueError):
    """No policy of a known model keeps to the constraints.

    Attributes
    ----------
    least : dict
        The least use of each side cost that can be reached, taken alone.
    """

    least: dict[str, float]


class SimulatorError(DualMDPError, RuntimeError):
    """The user's step raised the exception that is this one's ``__cause__``."""


def show(value: object) -> str:
    """A value as a message quotes it, cut short if it is long."""
    return _SHORT.repr(value)


class StateError(InputError):
    """A fault that a solver finds in a model, at a state that it knows only by number.

    The message has ``{state}`` where `naming` puts the user's label.
    """

    def __init__(self, message: str, state: int = 0) -> None:
        super().__init__(message)
        self.state = state

    def labelled(self, states: Sequence[Any]) -> str:
        return str(self).replace("{state}", show(states[self.state]))


@contextmanager
def naming(states: Sequence[Any]) -> Iterator[None]:
    """Turns a `StateError` into one in the user's labels."""
    try:
        yield
    except StateError as error:
        raise InputError(error.labelled(states)) from None

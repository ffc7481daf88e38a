"""What runs in a worker. It keeps the simulators that it has been sent."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cloudpickle

from dualmdp.core.errors import InputError
from dualmdp.sampling.source import Answers

_KNOWN: dict[str, Callable[..., Answers]] = {}
_MOST_KNOWN = 4


def timed(call: Callable[..., Answers], arguments: tuple[Any, ...]) -> tuple[Answers, float]:
    began = time.monotonic()
    return call(*arguments), time.monotonic() - began


def answer(key: str, simulator: bytes | None, arguments: bytes) -> bytes | None:
    """The pickled answers and their time, or None to ask for the simulator."""
    call = _KNOWN.get(key)
    if call is None:
        if simulator is None:
            return None
        try:
            call = _KNOWN[key] = cloudpickle.loads(simulator)
        except Exception as error:
            raise InputError(f"a worker could not load the step: {error!r}") from None
        for old in list(_KNOWN)[:-_MOST_KNOWN]:
            _KNOWN.pop(old, None)
    answers, seconds = timed(call, cloudpickle.loads(arguments))
    if answers.failure is not None:
        answers = replace(answers, failure=_portable(answers.failure))
    try:
        return bytes(cloudpickle.dumps((answers, seconds)))
    except Exception as error:
        raise InputError(
            f"what step returned could not be sent back from a worker: {error}"
        ) from None


def _portable(failure: BaseException) -> BaseException:
    """The exception with its traceback as a note, or a stand-in if it cannot travel."""
    trace = "".join(traceback.format_tb(failure.__traceback__))
    try:
        copy: BaseException = cloudpickle.loads(cloudpickle.dumps(failure))
    except Exception:
        copy = RuntimeError(repr(failure))
    copy.add_note(f"In the worker:\n{trace}")
    return copy


def start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

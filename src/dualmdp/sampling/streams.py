"""Gives each source of randomness in a Python step a stream of its own.

With one sequence, two actions share their luck only until one of them makes a draw that the other
does not. With a stream for arrivals and one for services, the k-th of each stays the same.

A draw's *key* names its stream, and is found from the call stack and from the call's earlier
draws. Each key counts its own words, so no word is used twice, and a key never depends on the word
that it picks. So the words of a call are independent and uniform, whatever the keys are.
"""

import sys
from enum import Enum
from types import FrameType
from typing import Any

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.sampling import bits
from dualmdp.sampling.bits import JOINT, TICKET
from dualmdp.sampling.sites import Path, Site, key_of, site_at

_MOST_VALUES = 16
"""Values of a site's parameter that are told apart in a call. Any more share one stream."""
FEW_NUMBERS = 16
"""A vector of a fixed size up to this is drawn like so many single numbers."""
_MOST_SITES = 1 << 14
"""Bounds the memory of a step that compiles new code in each call."""
_LABELS = (int, str, np.integer, np.bool_, Enum)

_SITES: dict[int, Site] = {}
"""By the address of the code, which the site keeps alive, plus the instruction's offset."""


class Streams:
    """Draws for the caller of the Generator method that calls it.

    `parameter` is that of the law, if its value can tell sources apart. Frames are followed up to
    the one that called the step. For a step that we do not call, `caller` is the frame that asked
    for the generator, and the loops that it was in are taken to run over calls.
    """

    def __init__(self, registers: Ints, caller: FrameType | None = None) -> None:
        self._registers, self._view = registers, memoryview(registers.view(np.int64))  # type: ignore[arg-type]
        self._compiled = bits.entry_points()
        self._uniform_at = self._compiled.uniform_at
        self._caller = caller and _site(caller)
        self._words: dict[int, int] = {}
        self._met: dict[Any, Any] = {}

    def uniform(self, parameter: Any = None, depth: int = 2) -> float:
        key = self._key(sys._getframe(depth), parameter, None)
        if not key:
            return self._uniform_at(self._registers, JOINT, 0)
        word = self._words.get(key, 0)
        self._words[key] = word + 1
        return self._uniform_at(self._registers, key, word)

    def uniforms(self, shape: Any, size: Any, parameter: Any = None, depth: int = 2) -> Floats:
        """The k-th vector of a stream has a row of its own, whatever the lengths of the others."""
        key = self._key(sys._getframe(depth), parameter, size)
        row, out = self._words.get(key, 0), np.empty(shape)
        self._words[key] = row + 1
        self._compiled.fill_row(self._registers, key, row, out.ravel())
        return out

    def select(self, size: Any) -> None:
        """Point the bit generator at a row, for a draw that may take any number of words."""
        key = self._key(sys._getframe(2), None, size)
        row = self._words.get(key, 0)
        self._words[key] = row + 1
        self._compiled.select_row(self._registers, key, row)

    def _key(self, frame: Any, parameter: Any, size: Any) -> int:
        """`size` is None for one number."""
        if self._view[TICKET] != bits.CALL_KNOWN:
            self._compiled.acknowledge(self._registers)
            self._words.clear()
            self._met.clear()
        if type(size) is tuple and not size:  # As from scipy.stats.
            size = None
        key, is_open, is_specific, is_steady = 0, True, False, True
        while frame is not None:
            site = _SITES.get(id(frame.f_code) + frame.f_lasti) or _site(frame)
            if site.is_library:
                frame = frame.f_back
                continue
            if site.is_ours:
                break
            if is_open:
                if size is None:
                    is_specific = is_specific or site.is_specific
                elif type(size) is int and size <= FEW_NUMBERS and size in site.literals:
                    size = None
                key = 3 * key + (site.text if is_specific else site.place)
                is_steady = is_steady and not site.is_running
                is_open = site.passes_on and key < 2**58
                if site.indices:
                    key = self._by_index(key, parameter, site.indices, frame)
                elif parameter is not None and is_steady and site.is_handed and not is_open:
                    key = self._met.get((key, parameter)) or self._by_order(key, parameter)
            if self._caller and site.code is self._caller.code and site.loops <= self._caller.loops:
                break
            if site.repeats and not is_open:
                if site.process:
                    return key if site.indices else self._by_process(key, site.process, frame)
                if site.is_comprehension:
                    return self._by_pass(key, frame, None)
                if parameter is None and size is None:
                    if site.outer_variable:
                        return self._by_pass(key, frame, frame.f_locals.get(site.outer_variable))
                    if site.is_in_helper_loop:
                        return self._by_pass(key, frame, None)
                return key
            frame = frame.f_back
        # A draw that is made once has its place in the joint sequence, which is spread best.
        return JOINT if size is None else key

    def _by_order(self, key: int, parameter: Any) -> int:
        """The n-th value that a site meets has its n-th stream, so an action may change a rate."""
        count: int = self._met.get(key, 0)
        if count < _MOST_VALUES:
            self._met[key] = count + 1
            self._met[key, parameter] = key + count
        return key + count

    def _by_index(self, key: int, parameter: Any, indices: tuple[Path, ...], frame: Any) -> int:
        """``means[kind]`` has a stream for each kind, in whatever order they come.

        An index may instead be the action, so it counts only once it has had two values in a call.
        """
        value = _label(frame, indices) if parameter is None else parameter
        if known := self._met.get((key, value)):
            return known  # type: ignore[no-any-return]
        labels = self._met.setdefault(("labels", key), {})
        if len(labels) >= _MOST_VALUES:
            return key
        labels[value] = _label(frame, indices)
        if None in labels[value]:
            return self._by_order(key, value)
        varies = [len(set(column)) > 1 for column in zip(*labels.values(), strict=True)]
        for each, label in labels.items():
            parts = [part for part, counts in zip(label, varies, strict=True) if counts]
            old, new = self._met.get((key, each)), key_of(key, *parts)
            self._words[new] = max(self._words.get(new, 0), self._words.get(old, 0))  # type: ignore[arg-type]
            self._met[key, each] = new
        return self._met[key, value]  # type: ignore[no-any-return]

    def _by_process(self, key: int, function: int, frame: FrameType) -> int:
        """A customer's draws stay its own, also if those of another are left out or come first."""
        number = self._met.get(frame)
        if number is None:
            number = self._met[frame] = self._met[function] = self._met.get(function, 0) + 1
        return hash((key, number))

    def _by_pass(self, key: int, frame: FrameType, outer: Any) -> int:
        """Each pass over the patients of a ward starts a stream, however many the last one had."""
        last = self._met.get(~key)
        if last is None or last[0] is not frame or last[1] is not outer:
            last = self._met[~key] = frame, outer, hash((last[2] if last else key, 0))
        return last[2]  # type: ignore[no-any-return]


def _site(frame: FrameType) -> Site:
    address = id(frame.f_code) + frame.f_lasti
    if site := _SITES.get(address):
        return site
    if len(_SITES) >= _MOST_SITES:
        _SITES.clear()
    module = str(frame.f_globals.get("__name__"))
    site = _SITES[address] = site_at(frame.f_code, frame.f_lasti, module)
    return site


def _label(frame: FrameType, indices: tuple[Path, ...]) -> tuple[str | None, ...]:
    """The indices as text, or None where one is no plain label. No code of the user's is run."""
    variables, label = frame.f_locals, []
    for name, *attributes in indices:
        value = variables.get(name)
        for attribute in attributes:
            value = vars(value).get(attribute) if type(value).__dictoffset__ else None
        if isinstance(value, Enum):
            value = value._name_
        label.append(str(value) if isinstance(value, _LABELS) else None)
    return tuple(label)

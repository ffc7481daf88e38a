"""Opens the boxes of a block of pairs, likeliest first, in whichever process is given the block."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop
from time import monotonic, time
from typing import Any

import numpy as np

from dualmdp.core.traces import TINY
from dualmdp.sampling.bits import TICKET
from dualmdp.sampling.plain import AnswerColumns
from dualmdp.sampling.source import Answers
from dualmdp.sampling.tracing.generator import TracingGenerator
from dualmdp.sampling.tracing.numbers import OF_TAILS, Payoffs, restore, settle
from dualmdp.sampling.tracing.obstacles import Obstacle
from dualmdp.sampling.tracing.opened import Opened
from dualmdp.sampling.tracing.path import ONLY_ARGUMENTS, Box, Path, Sides
from dualmdp.sampling.tracing.progress import pack, unpack
from dualmdp.sampling.tracing.trust.guard import Findings, Guard

_MOST_LEFT = 0.005
"""A pair is given up if its limit of calls is likely to leave more probability unopened."""
_MOST_HITS = 0.5
"""Or if as many samples would fall into what is left more often than this, on average."""
_JUDGEMENTS = 8
"""That is judged after the first call, and so many more times on the way to the limit."""
_FIRST_MARGIN = 4
"""One call may mislead, so it must point to this many times more boxes than the limit."""
_DECAY_MARGIN = 10
"""Where there are surely more boxes than the limit, the unopened probability is taken to fall
exponentially. It may fall faster, so the forecast must be this many times too large."""

_PLAIN = frozenset({float, int, bool, np.float64, np.int64})


@dataclass(frozen=True)
class Block:
    """Explorations as they are sent to be made.

    Each task has a pair, its state and action, the most calls, how many of them are for the audit,
    the probability that may be left, the pair's row of `PROGRESS` and its packed boxes, if any.
    """

    tasks: list[tuple[int, Any, Any, int, int, float, tuple[Any, ...], bytes | None]]
    limit: int
    deadline: float
    payoffs: Payoffs
    mutable: bool


@dataclass
class Explored:
    """What came of a block.

    Attributes
    ----------
    columns, masses, factors
        The answer and probability of each box, and by position any known discount**duration.
    rows, calls, ends : list
        For each exploration the pair's new `PROGRESS`, its calls, and the boxes up to its last.
    boxes, obstacles : dict
        By exploration, the packed unopened boxes and the likeliest obstacle.
    interrupted : int
        The calls of the exploration after those, if Ctrl-C stopped it.
    """

    columns: AnswerColumns = field(default_factory=AnswerColumns)
    masses: list[float] = field(default_factory=list)
    factors: dict[int, float] = field(default_factory=dict)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    boxes: dict[int, bytes] = field(default_factory=dict)
    obstacles: dict[int, Obstacle] = field(default_factory=dict)
    interrupted: int = 0
    findings: Findings = field(default_factory=Findings)


class Explorer:
    """Makes blocks of explorations. It keeps spare generators, as one is slow to make."""

    def __init__(self, step: Callable[..., Any], guard: Guard) -> None:
        self._step, self._guard = step, guard
        self._spare: list[TracingGenerator] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._step, self._guard)

    def __call__(self, block: Block, seconds: float) -> Answers:
        try:
            rng = self._spare.pop()
        except IndexError:
            rng = TracingGenerator()
        out = Explored()
        states, actions = [task[1] for task in block.tasks], [task[2] for task in block.tasks]
        try:
            with self._guard.watch(out.findings, states, actions, block.mutable) as (step, watcher):
                stop = monotonic() + seconds
                for task in block.tasks:
                    watcher.review(out.findings, self._explore(step, rng, block, task, out))
                    if monotonic() > stop or time() > block.deadline or out.findings.distrust:
                        break
        except KeyboardInterrupt as interrupt:
            return Answers(out, len(out.rows), interrupt)
        finally:
            rng.path.stop()
            self._spare.append(rng)
        return Answers(out, len(out.rows))

    def _explore(
        self,
        step: Callable[..., Any],
        rng: TracingGenerator,
        block: Block,
        task: Any,
        out: Explored,
    ) -> Opened:
        """This loop is most of what a box costs beside the step, so a usual box calls nothing."""
        pair, state, action, most, audits, enough, row, packed = task
        before, recent, unopened, failed, given_up = row
        path, registers, deadline = rng.path, rng.registers, block.deadline
        heap: list[Box] = unpack(packed) if packed else [] if before or given_up else [(-1.0, [])]
        path.unopened = heap
        path.spread = 1.0
        path.values = 0.0
        next_states, rewards, masses = out.columns.next_states, out.columns.rewards, out.masses
        opened: list[tuple[Sides, Any]] = []
        to_open = most - audits if most > audits else min(most, 1)
        stride = max(block.limit // _JUDGEMENTS, 1)
        judged_at = stride - before % stride if before else 1
        enough = enough or -math.inf
        obstacle = None
        calls = faulty_call = 0
        try:
            while heap and calls < to_open and unopened > enough:
                key, sides = heappop(heap)
                path.sides = sides
                path.mass = -key
                path.drawn = 0
                path.ended = False
                calls += 1
                try:
                    answer = step(state, action, rng)
                    if path.converted:
                        answer = restore(answer, path)
                    usual = type(answer) is tuple and len(answer) == 2 and type(answer[1]) in _PLAIN
                    if usual:
                        next_state, reward = answer
                    else:
                        settled, factor = _settled(answer, path, block.payoffs)
                        next_state = settled[0]
                    hash(next_state)  # A stand-in in the next state escapes here.
                except (Exception, SystemExit) as error:
                    path.stop(raised := Obstacle.raised(error))
                    faulty_call = 0 if raised.advice else calls
                if registers[TICKET] or (path.drawn < len(sides) and not path.ended):
                    obstacle, given_up = self._unfollowed(rng), True
                    break
                mass = path.mass
                unopened -= mass
                if mass > recent:
                    recent = mass
                if not path.ended:
                    if not usual:
                        next_state, reward = out.columns.take_apart(settled)
                        if not math.isnan(factor):
                            out.factors[len(masses)] = factor
                    next_states.append(next_state)
                    rewards.append(reward)
                    masses.append(mass)
                    opened.append((sides, answer))
                elif path.obstacle:
                    failed += mass
                    # However rare a box is, a step that works in it may pay any amount there.
                    is_fault = calls == faulty_call or path.obstacle.advice in OF_TAILS
                    given_up = failed > TINY or not is_fault
                    given_up |= path.obstacle.advice == ONLY_ARGUMENTS
                    if given_up or not obstacle:
                        obstacle = path.obstacle
                    if given_up:
                        break
                if calls == judged_at:
                    made = before + calls
                    if _is_hopeless(made, block.limit, unopened, recent, path):
                        obstacle, given_up = self._too_many(block.limit), True
                        break
                    # A box like an earlier one may still be waiting, if there is room for it.
                    recent = recent / 2 if recent <= unopened else 0.0
                    judged_at += stride - made % stride
                if time() > deadline:
                    break
            path.ended = True
        except KeyboardInterrupt:
            out.interrupted = calls
            raise
        position = len(out.rows)
        if obstacle:
            out.obstacles[position] = obstacle
        unopened = 0.0
        if heap and not given_up:
            out.boxes[position] = pack(heap)
            unopened = -math.fsum([key for key, _ in heap])
        out.ends.append(len(masses))
        out.calls.append(calls)
        out.rows.append((before + calls, recent, unopened, failed, given_up))
        is_whole = not (before or heap or failed)
        boxes = [] if given_up else opened
        own_masses = masses[len(masses) - len(boxes) :]
        return Opened(position, pair, before, boxes, own_masses, is_whole, obstacle)

    def _unfollowed(self, rng: TracingGenerator) -> Obstacle:
        """Why a call's draws are not known, or are not those of the box that it was made in."""
        if rng.was_bypassed():
            what = "step drew from the bit generator of rng, and not through a method of rng"
            return Obstacle.of_step(self._step, what, "draw as in rng.random()")
        what = "step made fewer draws when it was called again with the same ones"
        return Obstacle.of_step(self._step, what, ONLY_ARGUMENTS)

    def _too_many(self, limit: int) -> Obstacle:
        return Obstacle.of_step(
            self._step,
            f"the draws of step have too many likely combinations for {limit:,} calls a pair",
            "where only a sum or a count matters, draw that in one go",
        )


def _settled(answer: Any, path: Path, payoffs: Payoffs) -> tuple[Any, float]:
    """An answer without stand-ins or arrays that the step may fill again, and its factor."""
    if not isinstance(answer, (tuple, list)) or not 2 <= len(answer) <= 4:
        path.stop(Obstacle("step returned no tuple like (next_state, reward)"))
        return (None,), math.nan
    if len(answer) == 3 and type(answer[1]) in _PLAIN and type(answer[2]) is bool:
        return answer, math.nan
    settled, factor = settle(answer, path, payoffs)
    if type(settled[1]) is np.ndarray:
        settled = settled[0], settled[1].copy(), *settled[2:]
    return settled, factor


def _is_hopeless(calls: int, limit: int, unopened: float, recent: float, path: Path) -> bool:
    """Whether `limit` calls are unlikely to do. The likeliest of the latest boxes had `recent`."""
    most_left = min(_MOST_LEFT, _MOST_HITS / max(limit, 1))
    if unopened <= most_left or not path.unopened:
        return False
    if 1 < calls < limit < path.values and unopened ** (limit / calls) > _DECAY_MARGIN * most_left:
        return True
    if calls > 1 or limit <= 1:
        return unopened - max(limit - calls, 0) * recent > most_left
    # If every call made draws like those of the first, there would be about this many likely boxes.
    boxes = path.spread / max(recent, 1e-300)
    return boxes > (_FIRST_MARGIN * limit if len(path.unopened) > 2 else limit**2)

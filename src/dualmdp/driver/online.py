"""A run whose calls the user makes, and answers one by one in any order."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dualmdp.choosers.base import Optimal
from dualmdp.core.checks import LARGEST_REWARD
from dualmdp.core.errors import InputError, UnsoundError, show
from dualmdp.core.labels import describe_pair, is_label
from dualmdp.core.mdp import END
from dualmdp.core.policies import GivenPolicy
from dualmdp.core.snapshot import Snapshot, checked
from dualmdp.core.solution import Conclusion
from dualmdp.core.space import Space
from dualmdp.core.transitions import UNASKED, Requests, Transitions
from dualmdp.driver.assembly import compose, counts_for, noise_for
from dualmdp.driver.checkpoint import restore, snapshot_of
from dualmdp.driver.options import Options
from dualmdp.driver.run import Run
from dualmdp.driver.session import SimulatorStatement
from dualmdp.evidence.late import LateSamples
from dualmdp.sampling.plain import answers_of

_MOST_HELD = 4096
"""A block of one outcome is slow, so up to this many are held back and told together."""

_Outcome = tuple[Any, Any, Any, Any]
"""The next state, the reward, whether the run is done, and the side costs or None."""


class Online:
    """Outcomes are read as a step's would be.

    Attributes
    ----------
    pending : dict
        From the id of each unanswered request to its pair and its draw.
    """

    def __init__(self, simulator: SimulatorStatement, options: Options, policy: Any = None) -> None:
        self._source = source = simulator.source(
            options.goal, partial(noise_for, options, simulator.structured)
        )
        self._simulator, self.noise = simulator, source.noise
        self._evidence = LateSamples(counts_for(options, source.space, self.noise))
        stages = options.goal.objective.horizon
        given = None if policy is None else GivenPolicy(policy, source.space, stages=stages)
        method = compose(options, self.noise, self._evidence, given, Optimal())
        self.run = Run(options, source.space, method)
        self.pending: dict[int, tuple[int, int]] = {}
        self._restored = False
        self._held: list[tuple[int, int, int, float]] = []
        self._pairs: dict[tuple[Hashable, Hashable], int] = {}
        self._goal, self._state_index = options.goal, source.space.state_index
        self._low, self._high = options.goal.reward_range or (-np.inf, np.inf)

    def ask(self, count: int) -> list[int]:
        """The ids of up to `count` new requests."""
        run, first = self.run, self.run.calls
        while (left := first + count - run.calls) > 0:
            if run.round_over or run.certified:
                self._tell_held()
            if (schedule := run.ask()) is None:
                break
            block = schedule.block(run.position, min(run.position + left, len(schedule)))
            calls = zip(block.pair.tolist(), block.draw.tolist(), strict=True)
            self.pending.update(enumerate(calls, run.calls))
            run.spend(len(block), len(block))
        return list(range(first, run.calls))

    def describe(self, ids: list[int]) -> tuple[Any, ...]:
        """The tickets, states and actions of pending requests."""
        pairs, draws = np.array([self.pending[id] for id in ids], np.int64).reshape(-1, 2).T
        space = self.run.space
        states = space.state_of(pairs)
        tickets = self.noise.tickets(Requests(pairs, draws), states).tolist()
        actions = [space.actions[action] for action in space.pair_action[pairs].tolist()]
        return tickets, space.states_at(states), actions

    def answer(self, id: int, outcome: _Outcome) -> None:
        if not is_label(id) or id not in self.pending:
            known = isinstance(id, int | np.integer) and 0 <= id < self.run.calls
            problem = "was already answered" if known else "is not the id of a request"
            raise InputError(f"{show(id)} {problem}")
        self._take(*self.pending[id], outcome, id)

    def observe(self, state: Any, action: Any, outcome: _Outcome) -> None:
        self._take(self._pair(state, action), UNASKED, outcome)

    def conclude(self) -> Conclusion:
        self._tell_held()
        run = self.run
        # The source's notes are on what it has read, which is not everything after a restore.
        notes = self._source.notes if run.told and not self._restored else []
        waiting = run.calls < run.budget or bool(self.pending)
        found = run.conclude(waiting=waiting)
        unnamed = [name for name in self._source.limited if name not in self._source.names_seen]
        if unnamed and run.told:
            problem = (
                f"No outcome has had the side cost {unnamed[0]!r}. Give side costs after done, as "
                f"in {{{unnamed[0]!r}: amount}}"
            )
            if run.certified or not waiting:
                raise UnsoundError(problem)
            notes.append(f"{problem}. Where they are left out, they count as 0.")
        if not run.sound:
            notes.append(
                "There is no certificate, and no limit is assured, because an outcome broke a "
                "declared range or can_end=False. Correct that in a new Learner."
            )
        if late := len(self._evidence.waiting):
            notes.append(
                f"{late:,} outcomes are not in the certificate, because they came before those of "
                "earlier requests. Answer learner.pending to let them count."
            )
        return replace(found, notes=(*notes, *found.notes))

    def evaluate(self, policy: Any) -> Conclusion:
        """What the same outcomes show of the user's own policy."""
        other = Online(self._simulator, self.run.options, policy)
        other.restore(self.snapshot())
        return replace(other.conclude(), history=())

    def snapshot(self) -> Snapshot:
        self._tell_held()
        pending = np.array([(id, *call) for id, call in self.pending.items()], np.int64)
        return snapshot_of(self.run, self._source) | {"pending": pending}

    def restore(self, stored: Snapshot) -> None:
        if difference := restore(self.run, self._source, stored):
            given = "final" if difference.startswith("final") else "actions or terminal"
            raise InputError(f"{given} is not what the learner was saved with: {difference}")
        self._restored = True
        rows = checked(stored["pending"].reshape(-1, 3), np.int64, (-1, 3), 0)
        checked(rows[:, 1], np.int64, (-1,), 0, self.run.space.pairs - 1)
        self.pending = {id: (pair, draw) for id, pair, draw in rows.tolist()}

    def _pair(self, state: Any, action: Any) -> int:
        try:
            return self._pairs[state, action]
        except (KeyError, TypeError):
            space, pair = self.run.space, None
        if is_label((state, action)):
            if self._goal.discovering and state not in space.state_index:
                # A new state joins only with one of its actions, so a refused call adds none.
                alone = Space.empty()
                if (
                    alone.find_pair(self._simulator.state_rules.locate(alone, state), action)
                    is not None
                ):
                    self._source.locate(state)
            if state in space.state_index:
                pair = space.find_pair(space.state_index[state], action)
        if pair is None:
            raise InputError(f"the learner has no {describe_pair(state, action)}")
        self._pairs[state, action] = pair
        return pair

    def _take(self, pair: int, draw: int, outcome: _Outcome, id: int | None = None) -> None:
        """Take in an outcome, which answers the request `id`. A malformed one changes nothing."""
        next_state, reward, done, side_costs = outcome
        goal, index, block = self._goal, None, None
        # The source reads any outcome, but slowly, so the usual one is read here.
        usual = done is False and side_costs is None and isinstance(reward, (float, int))
        if usual and not self._source.limited and abs(reward) < LARGEST_REWARD:
            try:
                index = self._state_index.get(next_state)
            except TypeError:  # It cannot be a state, which the source will say.
                index = None
            reward = -float(reward) if goal.minimize else float(reward)
        if index is None:
            block = self._read(pair, draw, outcome)
            index, reward = block.next_state.item(), block.payoffs.item(0)
        if id is not None:
            del self.pending[id]
        if block is not None and block.side_names:
            self._tell_held()
            self.run.tell(replace(block, draw=np.array([draw])))
            return
        self._held.append((pair, draw, index, reward))
        # The run checks promises when it is told, and the user should hear of a broken one now.
        suspect = not self._low <= reward <= self._high or (index == END and not goal.can_end)
        if suspect or len(self._held) >= _MOST_HELD:
            self._tell_held()

    def _read(self, pair: int, draw: int, outcome: _Outcome) -> Transitions:
        request = Requests(np.array([pair]), np.array([draw]))
        answer = outcome[:3] if outcome[3] is None else outcome
        reading = self._source.read(request, answers_of(answer))
        if reading.failure is not None:
            raise InputError(str(reading.failure).replace("step returned", "the outcome has"))
        self._source.check_side_costs_seen(finished=False)
        return reading.transitions

    def _tell_held(self) -> None:
        if self._held:
            pair, draw, next_state, reward = map(np.array, zip(*self._held, strict=True))
            self._held = []
            self.run.tell(Transitions(pair, next_state, reward[None], draw=draw))

"""Columns under the criteria where a policy can stay in a set of states for ever.

A mix is then a plan that draws a column by lot, once. A stationary policy with the same occupancy
may not exist, for either of two reasons:

- The occupancy has parts that no flow joins. A *link*, a flow through them all, is added with a
  small weight ε, which loses in proportion to ε.
- Some of the plan stays for ever in an end component, and some leaves it. The best stationary
  policy is then hard to find (it is NP-hard), and a short branch and bound looks for a good one.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, by_group, expected, first_largest
from dualmdp.core.mdp import deterministic, randomised
from dualmdp.planning.chain import UNDERFLOW
from dualmdp.planning.columns.base import Columns, Found, Mix
from dualmdp.planning.columns.master import ACCURACY, HIGHS
from dualmdp.planning.components import reached
from dualmdp.planning.total.criterion import Total

_MOST_NODES = 40
"""The restricted models that the search solves. Each takes about as long as the first."""

_LINK_WEIGHTS = 0.5 ** np.arange(1, 40)
"""The values of ε that are tried, down to where a probability has 4 digits left beside 1."""

_LARGER_LOSSES = 1.0, 30.0, 1e3, 1e5
"""Multiples of the loss allowed. If rounding breaks a limit at one ε, a larger ε is tried."""

_MARGIN = 1e-8
"""The share of a limit that is left for rounding, which a link of weight ε magnifies by 1/ε."""

_AGREED = 1e-6
"""Two workings of one total agree if they differ by less than this share of its scale."""

_RARE = 1e-3
"""A link of less weight than this shows in few runs of ordinary length."""


class Parts(NamedTuple):
    """Flows to be mixed again beside a link. Their shares w must meet ``groups @ w = mass``.

    Attributes
    ----------
    totals : (parts, 1 + constraints) array
    groups : (groups, parts) sparse array
    link_totals, link_mass : arrays
        What a link of weight 1 adds to the totals, and to the mass of each group.
    """

    totals: Floats
    groups: Any
    mass: Floats
    link_totals: Floats
    link_mass: Floats

    def shares(self, mix: Mix, link: float, margin: float = 0.0) -> tuple[Floats, float] | None:
        """The best shares within the limits beside a link of that weight, and the value in all."""
        from scipy.optimize import linprog

        totals = self.totals.T / mix.scale[:, None]
        room = np.maximum(mix.limits, mix.totals[1:]) - link * self.link_totals[1:]
        room -= margin * np.abs(mix.limits)
        mass = self.mass - link * self.link_mass
        solution = linprog(
            -totals[0], totals[1:], room / mix.scale[1:], self.groups, mass, options=HIGHS
        )
        if solution.x is None:
            return None
        shares = np.maximum(solution.x, 0.0)
        return shares, float(shares @ self.totals[:, 0] + link * self.link_totals[0])

    def linked(self, mix: Mix, loss: float) -> Iterator[tuple[Floats, float, bool]]:
        """Shares, the largest ε that loses no more than `loss`, and whether that ε is rare."""
        for multiple in _LARGER_LOSSES:
            for link in _LINK_WEIGHTS:
                found = self.shares(mix, link, _MARGIN) or self.shares(mix, link)
                if found and found[1] >= mix.totals[0] - multiple * loss:
                    yield found[0], link, bool(link < _RARE)
                    break


class EndlessColumns(Columns, ABC):
    """Every stationary policy that stands for a mix is evaluated before it is believed."""

    @abstractmethod
    def _candidates(self, mix: Mix, loss: float) -> Iterator[tuple[Floats, bool]]:
        """At least one policy's `weight` and `rare`. Those that cost least to find come first."""

    @abstractmethod
    def _restrictions(self, mix: Mix) -> tuple[int | None, list[Bools]]:
        """A state where the mix stays and also leaves, and sets of pairs that each avoid that."""

    def policy(self, mix: Mix, loss: float) -> Found:
        best = self._first_near(mix, loss)
        if not mix.feasible or best.value >= mix.totals[0] - loss:
            return best
        if not self._restrictions(mix)[1]:
            # A link may need room within the limits that only other columns can make.
            lower = self.generate(mix.limits - loss / mix.size / 2 * np.abs(mix.limits))
            if lower.feasible:
                found = self._first_near(replace(lower, limits=mix.limits), loss / 2)
                best = found if found.value > best.value else best
        # A single column is always a stationary policy.
        values = np.array([self._value_within(mix, totals) for totals in self.master.totals])
        values[~self.master.is_policy] = -np.inf
        if values.max() > best.value:
            return Found(self._weight_of_column(self.columns[values.argmax()].choice), values.max())
        return best

    def _first_near(self, mix: Mix, loss: float) -> Found:
        """The first candidate that is worth as much as the mix, less `loss`, or else the best."""
        tried = []
        for weight, rare in self._candidates(mix, loss):
            weight = self._summing_to_one(weight) if rare else weight
            totals = self.totals_of(weight)
            value = self._value_within(mix, totals)
            if value > -np.inf and not self._confirmed(mix, weight, totals):
                value = -np.inf
            tried.append(Found(weight, value, rare))
            # After a link that keeps to the limits, those that follow only lose more.
            if not mix.feasible or value >= mix.totals[0] - loss or (rare and value > -np.inf):
                break
        return max(tried, key=lambda found: found.value)

    def _confirmed(self, mix: Mix, weight: Floats, totals: Floats) -> bool:
        """Whether checked evaluations bear out the reward, and each use that is not the mix's.

        Rare moves can leave the occupancy, from which the totals come, without a correct digit.
        """
        policy = randomised(weight, self.first_pair)
        goes = reached(policy @ self.mdp.transitions, self.start > 0)[self.pair_state]
        scale = np.maximum(np.append(mix.size, mix.scale[1:]), np.abs(totals))
        differs = np.abs(totals - mix.totals) > _AGREED * scale
        for row in np.flatnonzero(np.append(True, differs[1:])):
            paying = replace(self.mdp, reward=self.numbers[row] * goes)
            own = self.criterion.evaluate(paying, policy, 0.0)
            doubt = abs(expected(self.start, own.value) - totals[row]) + own.error_from(self.start)
            if not doubt <= _AGREED * scale[row]:
                return False
        return True

    def best_policy(self, mix: Mix, loss: float) -> Found:
        """Branch and bound on the pairs allowed, taking the highest bound and then the newest."""
        best = self.policy(mix, loss)
        if not mix.feasible or best.value >= mix.totals[0] - loss:
            return best
        state, restrictions = self._restrictions(mix)
        ruled_out = self._ruled_out(mix)
        ruled_out &= self._has(1.0 * ~ruled_out)[self.pair_state]
        if not restrictions and ruled_out.any():  # Only these pairs may have joined the parts.
            restrictions = [~ruled_out]
        order = count(0, -1)
        queue = [(-mix.totals[0], next(order), allowed) for allowed in restrictions]
        heapq.heapify(queue)
        for _ in range(_MOST_NODES):
            if not queue or -queue[0][0] <= best.value + loss:
                break
            allowed = heapq.heappop(queue)[2]
            fewer = self.restricted(allowed)
            assert isinstance(fewer, EndlessColumns)
            narrower = fewer.generate(mix.limits)
            if not narrower.feasible or narrower.totals[0] <= best.value:
                continue
            found = fewer.policy(narrower, loss)
            if found.value > best.value:
                best = found._replace(weight=_spread(found.weight, allowed))
            if found.value < narrower.totals[0] - loss:
                for further in fewer._restrictions(narrower)[1]:
                    bound = min(narrower.totals[0] + ACCURACY * mix.size, mix.totals[0])
                    heapq.heappush(queue, (-bound, next(order), _spread(further, allowed) > 0))
        return best if best.value >= mix.totals[0] - loss else best._replace(undecided=state)

    def _occupancy(self, weight: Floats) -> Floats:
        return self.criterion.occupancy(self.mdp, randomised(weight, self.first_pair), self.start)

    def _walk(self, choice: Ints, start: Floats) -> tuple[Floats, Floats]:
        """The visits to each pair and to each state, until the run ends or a choice is -1.

        They are positive exactly where the run can go, as the graph of a policy rests on that.
        """
        policy = deterministic(choice, self.mdp.pairs)
        visits = Total().chain(replace(self.mdp, ends=True), policy).visits(1.0 * start)
        visits = np.maximum(visits, UNDERFLOW) * reached(policy @ self.mdp.transitions, start > 0)
        return visits @ policy, visits

    def _summing_to_one(self, weight: Floats) -> Floats:
        """Probabilities whose sum is exactly 1. Beside ε, a sum off by δ is an error of δ/ε."""
        weight = np.where(weight > _LINK_WEIGHTS[-1], (weight + 1) - 1, weight)
        largest = first_largest(weight, self.first_pair)
        excess = by_group(np.add, weight, self.first_pair) - 1
        weight[largest[largest >= 0]] -= excess[largest >= 0]
        return weight

    def _ruled_out(self, mix: Mix) -> Bools:
        """The pairs with a side cost that has a limit of 0, and that nothing makes up for."""
        costs = self.numbers[1:]
        return np.asarray((costs[(mix.limits == 0) & (costs >= 0).all(axis=1)] > 0).any(axis=0))

    def _has(self, flow: Floats) -> Bools:
        """The states that have some of the flow."""
        return by_group(np.add, flow, self.first_pair) > 0

    def _weight_of_column(self, choice: Ints) -> Floats:
        return self._weight(np.zeros(self.mdp.pairs), choice)

    def _stay_or_leave(
        self, component: Ints, inside: Bools, stays: Bools, leaves: Bools
    ) -> tuple[int | None, list[Bools]]:
        """`_restrictions`, from the end components, the states that stay and the pairs that leave.

        One set closes the components, and the other makes the states that leave them do so always.
        Half of the components are decided at a time, so that many alike are soon shared out.
        """
        of_pair = component[self.pair_state]
        both = np.intersect1d(component[stays], of_pair[leaves])
        if not len(both):
            return None, []
        decided = np.isin(of_pair, both[: max(len(both) // 2, 1)])
        exits = self._has(1.0 * (leaves & decided))
        state = int((stays & (component == both[0])).argmax())
        return state, [inside | ~decided, ~(inside & exits[self.pair_state])]

    @staticmethod
    def _value_within(mix: Mix, totals: Floats) -> float:
        """The reward among these totals, or -inf if they break a limit by more than rounding."""
        most = np.maximum(mix.limits, mix.totals[1:]) + 2 * ACCURACY * mix.scale[1:]
        within = mix.feasible and np.isfinite(totals[0]) and (totals[1:] <= most).all()
        return float(totals[0]) if within else -np.inf


def _spread(values: Floats | Bools, allowed: Bools) -> Floats:
    """The values of the allowed pairs, with 0 for the others."""
    spread = np.zeros(len(allowed))
    spread[allowed] = values
    return spread

"""A model in which sets of states are merged, and no pair returns at once to where it was."""

from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.components import Graph
from dualmdp.planning.total import kernels


class Quotient:
    """The `allowed` pairs of a model, with the states of each `label` from 0 up as one node.

    A node whose states are `resting` gains the choice `kernels.REST`. Nodes are numbered in the
    order of `states`, by default all that have a choice. A move to any other state ends the run.

    Attributes
    ----------
    node : (states,) array
        The state of `mdp` that stands for each original state, or -1 for one that ends the run.
    origin : (pairs of `mdp`,) array
        The original pair, or `kernels.REST`.
    """

    def __init__(
        self,
        graph: Graph,
        allowed: Bools,
        label: Ints | None = None,
        resting: Bools | None = None,
        states: Ints | None = None,
    ) -> None:
        given = graph.mdp
        resting = np.zeros(given.states, np.bool_) if resting is None else resting
        if states is None:
            states = np.flatnonzero(resting | graph.owners(allowed))
        nodes = np.arange(len(states)) if label is None else _number(label[states])
        self.node = np.full(given.states, -1, np.int32)
        self.node[states] = nodes
        count = int(nodes.max(initial=-1)) + 1
        members = states if count == len(states) else states[np.argsort(nodes, kind="stable")]

        room, pairs = len(graph.matrix[1]), given.pairs + count
        starts, columns = np.zeros(pairs + 1, np.int32), np.empty(room, np.int32)
        entries, reward, leak = np.empty(room), np.empty(pairs), np.empty(pairs)
        first_pair, origin = np.zeros(count + 1, np.int64), np.empty(pairs, np.int64)
        size = kernels.merge(
            members.astype(np.uint32, copy=False),
            self.node,
            (given.first_pair, allowed, resting),
            (graph.matrix, given.reward, graph.leak),
            ((starts, columns, entries), reward, leak),
            (first_pair, origin),
        )
        end = starts[size]
        transitions = sparse(starts[: size + 1], columns[:end], entries[:end], count)
        self.mdp = MDP(first_pair, transitions, reward[:size], ends=True)
        self.graph, self.origin = Graph(self.mdp, leak[:size]), origin[:size]

    def first_estimate(self) -> tuple[Floats, Ints]:
        """A rough value, and a policy that ends the run. Every node must be able to end it."""
        mdp = self.mdp
        value, choice = np.zeros(mdp.states), np.full(mdp.states, -1)
        rows = self.graph.matrix, mdp.reward, self.graph.leak
        kernels.first_estimate(mdp.first_pair, rows, value, choice)
        if (choice < 0).any():
            choice = self.graph.route(np.zeros(mdp.states, np.bool_), end=True).choice
        return value, choice

    def marked(self, pairs: Ints) -> Bools:
        mask = np.zeros(self.mdp.pairs, np.bool_)
        mask[pairs] = True
        return mask

    def advantages(self, reward: Floats, value: Floats) -> tuple[Floats, Floats]:
        """Each pair's ``r + PV − V``, and a bound on the rounding in it and in the merged row."""
        advantage, magnitude = self._differences(reward, value)
        magnitude *= self._rounding
        return advantage, magnitude

    def variation(self, value: Floats) -> Floats:
        """The mean absolute change of the value in one step of each pair."""
        return self._differences(np.zeros(self.mdp.pairs), value)[1]

    def to_states(self, amounts: Floats) -> Floats:
        """Each original state's amount, which is 0 in one that ends the run."""
        return np.append(amounts, 0.0)[self.node]

    def to_nodes(self, amounts: Floats) -> Floats:
        """The largest amount among the states of each node."""
        largest = np.full(self.mdp.states + 1, -np.inf)
        np.maximum.at(largest, self.node, amounts)
        return largest[:-1]

    def _differences(self, reward: Floats, value: Floats) -> tuple[Floats, Floats]:
        advantage, magnitude = np.empty(self.mdp.pairs), np.empty(self.mdp.pairs)
        rows = self.graph.matrix, reward, self.graph.leak
        kernels.advantages(self.mdp.first_pair, rows, value, advantage, magnitude)
        return advantage, magnitude

    @cached_property
    def _rounding(self) -> float:
        """A few operations, and a sum whose rounding errors grow like the root of its length."""
        longest = int(np.diff(self.graph.matrix[0]).max(initial=0))
        return float((8 + 2 * longest**0.5) * 2.0**-53)


def _number(label: Ints) -> Ints:
    """Count from 0, but give a label from 0 up the number of its first occurrence each time."""
    position = np.arange(len(label))
    members = np.flatnonzero(label >= 0)
    if not len(members):
        return position
    first = np.full(label.max() + 1, len(label))
    np.minimum.at(first, label[members], members)
    leader = position.copy()
    leader[members] = first[label[members]]
    return np.asarray(((leader == position).cumsum() - 1)[leader])

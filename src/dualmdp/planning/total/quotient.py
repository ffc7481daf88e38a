"""A model in which sets of states are merged, and no pair returns at once to where it was."""

from functools import cached_property

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, offsets, sparse
from dualmdp.core.mdp import MDP
from dualmdp.planning.components import Graph, Route
from dualmdp.planning.total import kernels

REST = -1
"""The origin of a pair that ends the run and pays nothing."""


class Quotient:
    """The `allowed` pairs of a model, with the states of each `label` from 0 up as one node.

    The states that are `resting` gain the choice `REST`. A state left with no choice ends the run.

    Attributes
    ----------
    node : (states,) array
        The state of `mdp` that stands for each original state, or -1 for one that ends the run.
    origin : (pairs of `mdp`,) array
        The original pair, or `REST`.
    """

    def __init__(self, graph: Graph, allowed: Bools, label: Ints, resting: Bools) -> None:
        given = graph.mdp
        pairs = np.flatnonzero(allowed)
        states = given.pair_state[pairs]
        acts = resting.copy()
        acts[states] = True
        self.node, count = _number(label, acts)
        nodes = self.node[states]
        if resting.any() or (label >= 0).any():
            rests = np.flatnonzero(np.bincount(self.node[resting]))
            nodes = np.concatenate([rests, nodes])
            order = np.argsort(nodes, kind="stable")
            pairs, nodes = np.concatenate([np.full(len(rests), REST), pairs])[order], nodes[order]

        room = len(graph.matrix[1])
        starts, columns = np.zeros(len(pairs) + 1, np.int32), np.empty(room, np.int32)
        entries, reward, leak = np.empty(room), np.empty(len(pairs)), np.empty(len(pairs))
        kept = np.empty(len(pairs), np.int64)
        rows = graph.matrix, given.reward, graph.leak
        merged = (starts, columns, entries), reward, leak
        size = kernels.merge(pairs, nodes, self.node, rows, merged, kept)
        self.origin = pairs[kept[:size]]
        first_pair = offsets(np.bincount(nodes[kept[:size]], minlength=count))
        end = starts[size]
        transitions = sparse(starts[: size + 1], columns[:end], entries[:end], count)
        self.mdp = MDP(first_pair, transitions, reward[:size], ends=True)
        self.graph = Graph(self.mdp, leak[:size])

    @cached_property
    def route(self) -> Route:
        """A policy that ends the run, if every node can."""
        return self.graph.route(np.zeros(self.mdp.states, np.bool_), end=True)

    def trapped(self, choice: Ints) -> Bools:
        """The nodes from which a policy never ends the run."""
        nowhere = np.zeros(self.mdp.states, np.bool_)
        return ~self.graph.can_reach(nowhere, self.marked(choice), end=True)

    def marked(self, pairs: Ints) -> Bools:
        mask = np.zeros(self.mdp.pairs, np.bool_)
        mask[pairs] = True
        return mask

    def advantages(self, reward: Floats, value: Floats) -> tuple[Floats, Floats]:
        """Each pair's ``r + PV − V``, and a bound on the rounding in it and in the merged row."""
        advantage, magnitude = np.empty(self.mdp.pairs), np.empty(self.mdp.pairs)
        rows = self.graph.matrix, reward, self.graph.leak
        kernels.advantages(self.mdp.first_pair, rows, value, advantage, magnitude)
        magnitude *= self._rounding
        return advantage, magnitude

    def to_states(self, amounts: Floats) -> Floats:
        """Each original state's amount, which is 0 in one that ends the run."""
        return np.append(amounts, 0.0)[self.node]

    def to_nodes(self, amounts: Floats) -> Floats:
        """The largest amount among the states of each node."""
        largest = np.full(self.mdp.states + 1, -np.inf)
        np.maximum.at(largest, self.node, amounts)
        return largest[:-1]

    @cached_property
    def _rounding(self) -> float:
        """A few operations, and a sum whose rounding errors grow like the root of its length."""
        longest = int(np.diff(self.graph.matrix[0]).max(initial=0))
        return float((8 + 2 * longest**0.5) * 2.0**-53)


def _number(label: Ints, acts: Bools) -> tuple[Ints, int]:
    """Number the nodes in the order of their states, which keeps a banded model banded."""
    leader = np.arange(len(label))
    members = np.flatnonzero((label >= 0) & acts)
    of_label = np.empty(len(label), np.int64)
    of_label[label[members]] = members
    leader[members] = of_label[label[members]]
    leads = acts & (leader == np.arange(len(label)))
    return np.where(acts, (leads.cumsum() - 1)[leader], -1), int(leads.sum())

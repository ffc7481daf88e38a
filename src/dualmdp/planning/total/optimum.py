"""The optimal total reward of a known model: the graph work, and the policy that follows."""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints, first_largest
from dualmdp.core.mdp import MDP
from dualmdp.planning import optimum as discounted
from dualmdp.planning.components import Components, Graph
from dualmdp.planning.total import bound
from dualmdp.planning.total.cycles import refuse_gains
from dualmdp.planning.total.quotient import REST, Quotient
from dualmdp.planning.values import Optimum

_LEAST_LEAK = 1e-5
"""If every row leaks this much, the model is a discounted one. That bound divides by the leak."""


def optimise(mdp: MDP, tolerance: float | None = None, guess: Floats | None = None) -> Optimum:
    """Solve a model to an absolute `tolerance`, or by default to one on each state's own scale.

    Each end component of zero rewards becomes one state that may rest, and the states that cannot
    avoid an endless loss are taken out. In what is left, only policies that end have finite values.
    """
    if (worths := mdp.terminal_values) is not None:
        guess = None if guess is None else guess - worths
        return optimise(mdp.paid_on_arrival(1.0), tolerance, guess).plus(worths)
    if guess is not None:
        guess = np.where(np.isfinite(guess), guess, 0.0)
    graph = Graph(mdp)
    if mdp.pairs and graph.leak.min() >= _LEAST_LEAK:
        return _as_discounted(graph, tolerance, guess)
    free = graph.end_components(mdp.reward == 0)
    refuse_gains(graph, free)
    resting, terminal = free.label >= 0, np.diff(mdp.first_pair) == 0
    lost = ~graph.almost_surely(resting | terminal, end=True).arrives
    allowed = ~free.inside
    if lost.any():
        allowed &= ~lost[mdp.pair_state] & (mdp.transitions @ lost.astype(float) == 0)
    model = Quotient(graph, allowed, free.label, resting)
    if model.mdp.states:
        best = bound.solve(model, tolerance, None if guess is None else model.to_nodes(guess))
    else:
        best = Optimum(np.zeros(0), np.zeros(0, np.int64), 0, np.zeros(0), 0.0)

    value, choice = model.to_states(best.value), _policy(graph, free, model.origin[best.choice])
    if lost.any():
        value[lost], choice[lost] = -np.inf, _likeliest_to_arrive(graph, lost)[lost]
    per_state = tolerance or model.to_states(np.asarray(best.allowed).reshape(-1))
    return Optimum(value, choice, mdp.pairs, model.to_states(best.errors), per_state)


def _as_discounted(graph: Graph, tolerance: float | None, guess: Floats | None) -> Optimum:
    """Take the largest sum of a row as the discount."""
    mdp = graph.mdp
    discount = max(1 - float(graph.leak.min()), 0.5)
    scaled = replace(mdp, transitions=mdp.transitions / discount)
    return discounted.optimise(scaled, discount, tolerance, guess)


def _policy(graph: Graph, free: Components, pairs: Ints) -> Ints:
    """Take the chosen `pairs`. In a zero-reward component, head for the chosen exit, or stay."""
    mdp = graph.mdp
    choice = np.full(mdp.states, -1)
    pairs = pairs[pairs != REST]
    choice[mdp.pair_state[pairs]] = pairs
    if not free.number:
        return choice
    route = graph.route(choice >= 0, free.inside)
    staying = first_largest(free.inside.astype(float), mdp.first_pair)
    return np.where(choice >= 0, choice, np.where(route.arrives, route.choice, staying))


def _likeliest_to_arrive(graph: Graph, lost: Bools) -> Ints:
    """For the states that risk an endless loss, the policy that is most likely to avoid it."""
    mdp = graph.mdp
    choice = first_largest(mdp.reward, mdp.first_pair)
    hopeful = lost & graph.can_reach(~lost, end=True)
    if (np.diff(mdp.first_pair)[hopeful] <= 1).all():
        return choice
    arriving = graph.leak + mdp.transitions @ (~lost).astype(float)
    chances = Graph(replace(mdp, reward=arriving), graph.leak)
    nowhere = np.zeros(mdp.states, np.bool_)
    model = Quotient(chances, hopeful[mdp.pair_state], np.full(mdp.states, -1), nowhere)
    pairs = model.origin[optimise(model.mdp).choice]
    choice[mdp.pair_state[pairs]] = pairs
    return choice

"""A bound for models in which a tied policy can put off the end for astronomically long.

Where the value is flat to within rounding, a run may wander at no visible loss, and an allowance
for rounding at each step adds up without limit. Merging states only adds choices, so the model in
which each such *plateau* is one state bounds the optimum from above. A policy that heads straight
for each plateau's best exit bounds it from below.
"""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Bools, Floats, Ints
from dualmdp.planning.total import bound
from dualmdp.planning.total.cycles import EndlessGain
from dualmdp.planning.total.quotient import Quotient
from dualmdp.planning.total.reduction import Reduction
from dualmdp.planning.values import Optimum

_FLAT = 1e-10, 1e-12, 1e-8
"""Relative differences between values that count as none, in the order in which they are tried."""


def tighten(model: Quotient, best: Optimum, tolerance: float | None) -> Optimum:
    """`best`, or an optimum with a narrower bound."""
    if model.mdp.pairs == model.mdp.states:
        return best
    for flat in _FLAT:
        found = _across_plateaus(model, best, flat, tolerance)
        if found is not None and found.error < best.error:
            best = found
        if (best.errors <= best.allowed).all():
            break
    return best


def _across_plateaus(
    model: Quotient, best: Optimum, flat: float, tolerance: float | None
) -> Optimum | None:
    graph, mdp = model.graph, model.mdp
    level = _level_pairs(model, best.value, flat)
    label, count = graph.strong_components(level)
    if count == mdp.states:
        return None
    merged = Quotient(graph, np.ones(mdp.pairs, np.bool_), label)
    try:
        reduction = Reduction(merged.graph)
    except EndlessGain:
        return None
    finer = tolerance and tolerance / 4
    above = reduction.expand(bound.solve(reduction.model, finer, None))

    choice = _heading_for(model, merged.origin[above.choice], level, best.choice)
    followed = Quotient(graph, model.marked(choice))
    own = bound.solve(followed, finer, None)
    ceiling = merged.to_states(above.value + above.errors / 2)
    errors = np.maximum(ceiling - own.value, 0.0) + own.errors
    return replace(
        own, choice=choice, pairs=mdp.pairs, errors=errors, allowed=tolerance or own.allowed
    )


def _level_pairs(model: Quotient, value: Floats, flat: float) -> Bools:
    """The pairs that pay nothing, and change the value by no more than the fraction `flat`."""
    mdp = model.mdp
    change = model.variation(value)
    return np.asarray((mdp.reward == 0) & (change <= flat * np.abs(value)[mdp.pair_state]))


def _heading_for(model: Quotient, exits: Ints, level: Bools, former: Ints) -> Ints:
    """Take the `exits`, and `level` pairs towards them. The `former` policy ends the run."""
    graph, owner = model.graph, model.mdp.pair_state
    nowhere = np.zeros(model.mdp.states, np.bool_)
    allowed = level & ~graph.owners(exits)[owner]
    allowed[exits] = True
    route = graph.route(nowhere, allowed, end=True)
    return np.where(route.arrives, route.choice, former)

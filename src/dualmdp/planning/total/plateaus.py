"""A bound for models in which a tied policy can put off the end for astronomically long.

Where the value is flat to within rounding, a run may wander at no visible loss, and an allowance
for rounding at each step adds up without limit. Merging states only adds choices, so the model in
which each such *plateau* is one state bounds the optimum from above. A policy that heads straight
for each plateau's best exit bounds it from below.
"""

from dataclasses import replace

import numpy as np

from dualmdp.core.arrays import Floats
from dualmdp.planning.total import bound
from dualmdp.planning.total.cycles import EndlessGain
from dualmdp.planning.total.quotient import Quotient
from dualmdp.planning.total.reduction import Reduction
from dualmdp.planning.values import Optimum

_FLAT = 1e-10, 1e-12, 1e-8
"""Relative differences between values that count as none, in the order in which they are tried."""


def tighten(model: Quotient, best: Optimum, tolerance: float | None) -> Optimum:
    """`best` with the same policy, and if possible a narrower bound."""
    mdp = model.mdp
    if mdp.pairs == mdp.states:
        return best
    finer = tolerance and tolerance / 4
    own = bound.solve(Quotient(model.graph, model.marked(best.choice)), finer, best.value)
    errors = best.errors + np.abs(own.value - best.value)
    for flat in _FLAT:
        ceiling = _ceiling(model, own.value, flat, finer)
        errors = np.minimum(errors, np.maximum(ceiling - own.value, 0.0) + own.errors)
        if (errors <= best.allowed).all():
            break
    return replace(best, value=own.value, errors=errors)


def _ceiling(model: Quotient, value: Floats, flat: float, tolerance: float | None) -> Floats:
    """Merge the cycles of pairs that pay nothing and change `value` by at most the share `flat`."""
    graph, mdp = model.graph, model.mdp
    level = (mdp.reward == 0) & (model.variation(value) <= flat * np.abs(value)[mdp.pair_state])
    label, count = graph.strong_components(level)
    if count == mdp.states:
        return np.full(mdp.states, np.inf)
    merged = Quotient(graph, np.ones(mdp.pairs, np.bool_), label)
    try:
        reduction = Reduction(merged.graph)
    except EndlessGain:
        return np.full(mdp.states, np.inf)
    above = reduction.expand(bound.solve(reduction.model, tolerance, None))
    return merged.to_states(above.value + above.errors)

"""The optimum of a model in which every endless run loses, with a checked bound in each state."""

import numpy as np

from dualmdp.core.arrays import Floats, Ints, by_group
from dualmdp.planning.chain import UNDERFLOW
from dualmdp.planning.optimum import RELATIVE_TOLERANCE
from dualmdp.planning.total.iteration import Iteration
from dualmdp.planning.total.quotient import Quotient
from dualmdp.planning.values import Optimum

_FIRST_RESIDUAL = 1e-12
"""The relative residual of the first solve. It meets the default on runs of about 10,000 steps."""

_SOLVES, _CHECKS = 3, 3
"""The most solves that are added up to a value, and the most attempts at each one's bound."""


def solve(model: Quotient, tolerance: float | None, guess: Floats | None) -> Optimum:
    """Solve, and while the bound is too wide, solve for the error that is left.

    For any V, the model that pays each pair's advantage ``r + PV − V`` has the optimal value
    ``V* − V``. Its rounding is on that smaller scale, so runs of 1e12 steps still get a bound.
    """
    mdp = model.mdp
    reward, choice = mdp.reward, model.route.choice
    value, slack, scale = np.zeros(mdp.states), np.zeros(mdp.pairs), np.zeros(mdp.states)
    for number in range(_SOLVES):
        part = Iteration(model, reward, choice)
        if guess is not None and number == 0:
            part.start_from(guess)
        part.settle(0.0 if tolerance == 0 else _FIRST_RESIDUAL, slack[choice])
        value, choice = value + part.value, part.choice
        reward, rounding = model.advantages(reward, part.value)
        slack += rounding
        residual, magnitude = part.residuals()
        ratio = (np.abs(residual) / (magnitude + UNDERFLOW / _FIRST_RESIDUAL)).max()
        margin = np.clip(ratio, part.rounding, _FIRST_RESIDUAL) * magnitude + slack[choice]
        errors, bound = _errors(model, reward, slack, choice, margin)
        errors += 2.0**-52 * np.abs(value)

        # The scale is worked out only as far as is needed. Pairs that set the bound count too.
        scale = np.maximum(np.abs(value), magnitude if number == 0 else scale)
        for each in part, bound:
            if not tolerance and (errors > RELATIVE_TOLERANCE * scale + UNDERFLOW).any():
                sizes = np.abs(mdp.reward[each.choice])
                scale = np.maximum(scale, each.chain.solve(sizes, accuracy=1e-14))
        allowed = tolerance or np.maximum(
            RELATIVE_TOLERANCE * scale, UNDERFLOW / RELATIVE_TOLERANCE
        )
        if (errors <= allowed).all():
            break
    return Optimum(value, choice, mdp.pairs, errors, allowed)


def _errors(
    model: Quotient, advantage: Floats, slack: Floats, choice: Ints, margin: Floats
) -> tuple[Floats, Iteration]:
    """Bound the regret of a policy that ends, and the error of a value V with these advantages.

    Let d be each pair's advantage plus its `slack` for rounding, taken absolutely for the policy's
    own pairs. If ``E ≥ d + PE`` for every pair, then V + E is above the optimal value and V − E
    below the policy's, so regret is within 2E. E is found as the optimal value of the model that
    pays d and a `margin`, solved to within that margin, and the inequality is then checked.
    A state that can reach one at which it fails has no bound.
    """
    mdp = model.mdp
    paid = advantage + slack
    paid[choice] = np.abs(advantage[choice]) + slack[choice]
    for _ in range(_CHECKS):
        bound = Iteration(model, paid + margin[mdp.pair_state], choice)
        bound.settle(0.0, margin / 2)
        excess, rounding = model.advantages(paid, bound.value)
        holds = excess + rounding <= UNDERFLOW
        if holds.all():
            return 2 * np.maximum(bound.value, 0.0), bound
        margin = margin + 32 * bound.rounding * bound.residuals()[1]
    failed = by_group(np.add, 1.0 - holds, mdp.first_pair) > 0
    return np.where(model.graph.can_reach(failed), np.inf, 2 * np.abs(bound.value)), bound

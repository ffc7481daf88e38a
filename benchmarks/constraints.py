"""A constrained `solve` beside HiGHS on the occupancy program.

``python -m benchmarks.constraints``
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import dualmdp as dm
from benchmarks import models
from benchmarks.shared import best_time, print_table


def highs(model, discount, start, costs, limits):
    """The optimal value and the shadow prices."""
    state, _, P, numbers = model.to_pairs()
    flow = (sparse.eye_array(len(start), format="csr")[state] - discount * P).T
    sign = 1 if model.minimize else -1
    # Its tolerances are absolute, so small start probabilities are scaled up.
    scale = 1 / start.max()
    solution = linprog(
        sign * numbers, np.array(costs), scale * np.array(limits), flow, scale * start
    )
    return sign * solution.fun / scale, -solution.ineqlin.marginals


def main():
    state, order, P, rewards, discount = models.inventory(9999, 7, 3, discount=0.95)
    side = {"orders": 1.0 * (order > 0), "units": 1.0 * order}
    model = dm.Model.from_pairs(
        state, order, P, rewards=rewards + 25 * (order > 0), side_costs=side
    )
    start, rows = 0.99 ** np.arange(10_000) / 100, []
    options = {"discount": discount, "start": dict(enumerate(start))}
    free = dm.solve(model, **options).occupancy.array
    for names in (["orders"], ["orders", "units"]):
        limits = {name: (0.7 if name == "orders" else 0.68) * free @ side[name] for name in names}
        given = model, discount, start, [side[name] for name in names], list(limits.values())
        dm.solve(model, constraints=limits, **options)
        ours, result = best_time(
            lambda limits=limits: dm.solve(model, constraints=limits, **options)
        )
        theirs, (value, _) = best_time(lambda given=given: highs(*given))
        difference = abs(result.start_value / value - 1)
        rows.append(
            [
                len(names),
                f"{ours:.2f}",
                f"{theirs:.1f}",
                f"{theirs / ours:.0f}",
                f"{difference:.0e}",
            ]
        )
    print_table(["constraints", "dualmdp, seconds", "HiGHS", "ratio", "relative difference"], rows)


if __name__ == "__main__":
    main()

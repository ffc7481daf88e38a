"""`solve` beside its peers. ``python -m benchmarks.solve [PART OF A MODEL'S NAME ...]``.

All get the same model and the same accuracy, 1e-6 of the largest value, and each answer is checked.
"""

import sys
import time

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from scipy.optimize import linprog

import dualmdp as dm
from benchmarks.models import MODELS
from benchmarks.shared import best_time, print_table
from benchmarks.yardstick import geometric_mean

SWEEPS = 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000
FIRST_TRY = {"scattered": 5, "dense": 2, "grid": 20, "savings": 20}


def quantecon(name, state, action, P, rewards, discount, tolerance, check):
    """Its time to build, and its best time with the method that gave it.

    The sweeps `k` of modified policy iteration are searched downhill. Policy iteration is tried
    where its sparse LU does not fill in, and dense models are given in its dense form.
    """
    size, dense = P.shape[1], name.startswith("dense")
    given = rewards, P, discount, state, action
    if dense:
        given = rewards.reshape(size, -1), P.toarray().reshape(size, -1, size), discount
    building, problem = best_time(lambda: DiscreteDP(*given))
    problem.solve("mpi", max_iter=1)
    times = {}

    def timed(method, k=0):
        if (method, k) not in times:
            options = {"epsilon": tolerance, "max_iter": 10**6, "k": k}
            times[method, k], result = best_time(lambda: problem.solve(method, **options))
            check(result.v)
        return times[method, k]

    at = SWEEPS.index(FIRST_TRY.get(name.split()[0], 200))
    for move in (-1, 1) if size < 10**6 or "scattered" in name else ():
        while 0 <= at + move < len(SWEEPS) and timed("mpi", SWEEPS[at + move]) < timed(
            "mpi", SWEEPS[at]
        ):
            at += move
    timed("mpi", SWEEPS[at])
    if size <= 1100 or (
        size <= 25_000 and not any(mark in name for mark in ("scattered", "³", "⁴"))
    ):
        timed("pi")
    method, k = min(times, key=times.get)
    return building, times[method, k], f"k={k}" if method == "mpi" else "PI"


def mdpsolver_time(state, action, P, rewards, discount, tolerance, check):
    first = np.searchsorted(state, np.arange(P.shape[1] + 1))

    def nested(items):
        return [items[first[s] : first[s + 1]] for s in range(P.shape[1])]

    rows = [
        [row.tolist() for row in np.split(part, P.indptr[1:-1])] for part in (P.data, P.indices)
    ]
    model = mdpsolver.model()
    model.mdp(
        discount=discount,
        rewards=nested(rewards.tolist()),
        tranMatProbs=nested(rows[0]),
        tranMatColumns=nested(rows[1]),
    )
    began = time.perf_counter()  # Once only: a second solve starts from the first one's answer.
    model.solve(tolerance=tolerance)
    seconds = time.perf_counter() - began
    try:
        check(np.array(model.getValueVector()))
    except AssertionError:
        return "inexact"
    return milliseconds(seconds)


def highs_time(state, action, P, rewards, discount, tolerance, check):
    rows = discount * P - sparse.eye(P.shape[1], format="csr")[state]
    options = {"bounds": (None, None), "options": {"time_limit": 5}}
    seconds, result = best_time(lambda: linprog(np.ones(P.shape[1]), rows, -rewards, **options))
    if not result.success:
        return "over 5,000" if result.status == 1 else "failed"
    check(result.x)
    return milliseconds(seconds)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.01 else f"{1e3 * seconds:.2g}"


def measure(name):
    state, action, P, rewards, discount = given = MODELS[name]()
    building, model = best_time(lambda: dm.Model.from_pairs(state, action, P, rewards=rewards))
    exact = dm.solve(model, discount=discount).value.array
    tolerance = 1e-6 * np.abs(exact).max()

    def check(value):
        assert np.abs(value - exact).max() <= 1.1 * tolerance

    ours, result = best_time(lambda: dm.solve(model, discount=discount, tolerance=tolerance))
    check(result.value.array)
    their_building, theirs, method = quantecon(name, *given, tolerance, check)
    small = P.nnz <= 3e6 and P.shape[1] <= 25_000
    row = [
        name,
        milliseconds(ours),
        f"{milliseconds(theirs)} ({method})",
        f"{theirs / ours:.1f}",
        mdpsolver_time(*given, tolerance, check) if small else "",
        highs_time(*given, tolerance, check) if small and P.shape[1] <= 1100 else "",
        f"{milliseconds(building)} / {milliseconds(their_building)}",
    ]
    print(*row, sep=" | ", file=sys.stderr)
    return row, theirs / ours


def main(wanted):
    names = [name for name in MODELS if not wanted or any(part in name for part in wanted)]
    rows, ratios = zip(*map(measure, names), strict=True)
    header = ["milliseconds", "dualmdp", "QuantEcon", "ratio", "mdpsolver", "HiGHS"]
    total = ["geometric mean", "", "", f"{geometric_mean(ratios):.1f}", "", "", ""]
    print_table([*header, "building: ours / QuantEcon's"], [*rows, total])


if __name__ == "__main__":
    main(sys.argv[1:])

"""`solve` at discount 1 beside Storm. ``python -m benchmarks.total [PART OF A MODEL'S NAME ...]``.

Both bound each state's error by 1e-7 of its value, and their answers are compared. Building the
model is left out. Storm's time is that of the fastest of its sound methods. It is stopped after
`LEAST_CAP` seconds or `CAP_RATIO` times our time, whichever is longer.
"""

import multiprocessing
import signal
import sys
import time

import numpy as np
import stormpy
from stormpy.datastructures import SparseMatrixBuilder
from stormpy.environments import MinMaxMethod

import dualmdp as dm
from benchmarks.shared import best_time, print_table
from benchmarks.solve import milliseconds
from benchmarks.total_models import MODELS

PRECISION = 1e-7
LEAST_CAP, CAP_RATIO = 2.0, 2.0
METHODS = {
    "topological": MinMaxMethod.TOPOLOGICAL,
    "optimistic": MinMaxMethod.OPTIMISTIC_VALUE_ITERATION,
    "sound": MinMaxMethod.SOUND_VALUE_ITERATION,
    "interval": MinMaxMethod.INTERVAL_ITERATION,
}


def our_model(state, action, P, costs, goal):
    if costs is None:
        return dm.Model.from_pairs(state, action, P, rewards=0.0 * state, terminal={goal: 1.0})
    return dm.Model.from_pairs(state, action, P, costs=costs, terminal=[goal])


def storm_model(state, action, P, costs, goal):
    """Storm's model, and the property to check."""
    size, entries = P.shape[1], P.tocoo()
    builder = SparseMatrixBuilder[float](*P.shape, P.nnz, True, True, size)
    first_pairs = np.searchsorted(state, np.arange(size)).tolist()
    builder.add_next_values(
        *(part.tolist() for part in (*entries.coords, entries.data)), first_pairs
    )
    labels = stormpy.models.StateLabeling(size)
    for label, where in ("init", 0), ("goal", goal):
        labels.add_label(label)
        labels.add_label_to_state(label, where)
    rewards = {}
    if costs is not None:
        rewards["cost"] = stormpy.models.SparseRewardModel[float](None, costs.tolist())
    parts = stormpy.models.SparseModelComponents[float](builder.build(), labels, rewards)
    wanted = "Pmax" if costs is None else "Rmin"
    return stormpy.models.SparseMdp[float](parts), stormpy.parse_property(f'{wanted}=? [F "goal"]')


def storm_run(model, wanted, method, cap, pipe):
    """Runs in a process of its own, which the timer ends."""
    environment = stormpy.environments.sound()
    settings = environment.solver().min_max()
    settings.method, settings.precision = method, stormpy.Rational(PRECISION)
    settings.relative_termination_criterion = True
    best, deadline = np.inf, time.perf_counter() + 0.3
    while (began := time.perf_counter()) < deadline:
        signal.setitimer(signal.ITIMER_PROF, cap)
        result = stormpy.model_checking(model, wanted, environment=environment)
        best = min(best, time.perf_counter() - began)
    signal.setitimer(signal.ITIMER_PROF, 0)
    pipe.send((best, np.array(result.get_finite_value_vector())))


def storm_time(given, cap, value):
    """The least time and its method, or the cap and None."""
    model, wanted = storm_model(*given)
    context, best = multiprocessing.get_context("fork"), None
    for name, method in METHODS.items():
        ours, theirs = context.Pipe()
        process = context.Process(target=storm_run, args=(model, wanted, method, cap, theirs))
        process.start()
        theirs.close()
        try:
            seconds, their_value = ours.recv()
        except EOFError:
            process.join()
            assert process.exitcode == -signal.SIGPROF
            continue
        process.join()
        np.testing.assert_allclose(value, their_value, rtol=3 * PRECISION)
        if seconds < cap:
            cap, best = seconds, name
    return cap, best


def measure(name):
    given = MODELS[name]()
    model = our_model(*given)
    ours, result = best_time(lambda: dm.solve(model, discount=1))
    assert not result.notes, result.notes
    theirs, method = storm_time(given, max(LEAST_CAP, CAP_RATIO * ours), result.value.array)
    over = "" if method else "over "
    row = [name, milliseconds(ours), over + milliseconds(theirs), method or ""]
    row.append(f"{over}{theirs / ours:.1f}")
    print(*row, sep=" | ", file=sys.stderr)
    return row


def main(wanted):
    for name in "grid 100²", "lake 100², 10% holes", "layers 100 by 100", "walk 1e4":
        dm.solve(our_model(*MODELS[name]()), discount=1)  # Loads the compiled kernels.
    names = [name for name in MODELS if not wanted or any(part in name for part in wanted)]
    header = ["milliseconds", "dualmdp", "Storm", "its method", "ratio"]
    print_table(header, [measure(name) for name in names])


if __name__ == "__main__":
    main(sys.argv[1:])

"""Running jobs and printing tables."""

import multiprocessing
import os
import time


def in_parallel(function, jobs):
    """For benchmarks that count calls. Those that measure time run alone."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.starmap(function, jobs, chunksize=1)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def rounded(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def best_time(work, seconds=0.3):
    """The shortest of as many runs as begin within `seconds`, and the last one's result."""
    best, deadline = float("inf"), time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline or best == float("inf"):
        result = work()
        best = min(best, time.perf_counter() - began)
    return best, result

"""Running jobs and printing tables."""

import multiprocessing
import os


def in_parallel(function, jobs):
    """For benchmarks that count calls. Those that measure time run alone."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.starmap(function, jobs, chunksize=1)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)

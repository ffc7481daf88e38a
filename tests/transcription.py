"""Wang and Chen's algorithm in NumPy, line by line as printed."""

import numpy as np


def gradients(sample, discount, x, dual):
    i, a, j, cost = sample
    A, S = dual.shape
    e, e_i, e_j = np.ones(S), np.eye(1, S, i)[0], np.eye(1, S, j)[0]  # e_j is 0 for j = -1.
    primal = -e + A * dual[a] - discount * S * A * dual[a, i] * e_j
    return primal, A * x - S * A * cost * e_i - discount * S * A * (x @ e_j) * e_i


def onto_sums_of_one_or_more(y):
    ranked = -np.sort(-y, axis=0)
    levels = (np.cumsum(ranked, axis=0) - 1) / np.arange(1, len(y) + 1)[:, None]
    return np.maximum(y - np.minimum(levels.max(axis=0), 0), 0)


def project(y, radius):
    nearest = onto_sums_of_one_or_more(y)
    if np.linalg.norm(nearest) <= radius:
        return nearest
    low, high = 0.0, 1.0
    for _ in range(60):
        t = (low + high) / 2
        inside = np.linalg.norm(onto_sums_of_one_or_more(t * y)) <= radius
        low, high = (t, high) if inside else (low, t)
    return onto_sums_of_one_or_more(low * y)


def iterate(samples, discount, primal_radius, dual_radius, x, dual):
    A, S = dual.shape
    for k, sample in enumerate(samples, 1):
        rate = 1 / np.sqrt(k)
        down, up = gradients(sample, discount, x, dual)
        x, dual = x - rate * down, dual.copy()
        dual[sample[1]] += rate / (S * A) * up
        x = x * min(1, primal_radius / np.linalg.norm(x))
        dual = project(dual, dual_radius)
        yield x, dual

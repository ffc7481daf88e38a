"""Iterative solution of ``(I − αP)x = b`` when P mixes slowly.

BiCGSTAB, preconditioned by an incomplete factorisation ``(D − L) D⁻¹ (D − U)`` in which L and U
are the strict triangles of αP itself. Eisenstat's identity then makes a preconditioned product
cost one pass over the matrix.
"""

import numpy as np

from dualmdp.core.arrays import Floats, Ints, Sparse, unpack
from dualmdp.core.jit import kernel, vector_kernel

_STEPS_PER_CALL = 25
_PATIENCE = 400
"""Steps that may pass without halving the residual before the method is given up."""


class Krylov:
    def __init__(self, matrix: Sparse, discount: float) -> None:
        size = matrix.shape[0]
        self._matrix, self._discount = matrix, discount
        starts, columns, entries = unpack(matrix)
        self._starts = np.zeros((2, size + 1), np.uint32)
        self._columns, self._entries = np.empty_like(columns), np.empty_like(entries)
        self._pivots, self._excess = np.empty(size), np.empty(size)
        _split(starts, columns, entries, discount, *self._triangles, self._pivots, self._excess)

    @property
    def _triangles(self) -> tuple[Ints, Ints, Floats]:
        return self._starts, self._columns, self._entries

    def solve(self, right: Floats, allowed: float) -> Floats | None:
        """A solution whose residual is nowhere above `allowed`, or None if the method stalls."""
        solution, residual = np.zeros(len(right)), right
        size = np.abs(right).max()
        while size > allowed:
            step = self._run(residual / size, allowed / size)
            if step is None:
                return None
            solution += size * step
            residual = right - solution + self._discount * (self._matrix @ solution)
            before, size = size, np.abs(residual).max()
            if size <= 64 * np.finfo(float).eps * np.abs(solution).max():
                break
            if not size < 0.9 * before:
                return None
        return solution

    def _run(self, right: Floats, allowed: float) -> Floats | None:
        work = np.zeros((8, len(right)))
        np.divide(right, self._pivots, out=work[_WORK])
        _triangular(*self._triangles, 0, work[_WORK], work[_RESIDUAL])
        work[_DIRECTION] = work[_RESIDUAL]
        work[_SHADOW] = np.sin(np.arange(1.0, len(right) + 1) ** 2) + work[_RESIDUAL]
        goal = max(allowed / 2, 1e-13) * float(np.abs(work[_RESIDUAL]).max())
        best, idle = np.inf, 0
        while True:
            size = _iterate(*self._triangles, self._excess, work, goal, _STEPS_PER_CALL)
            if size <= goal:
                _triangular(*self._triangles, 1, work[_SOLUTION], work[_WORK])
                return np.array(work[_WORK])
            best, idle = (size, 0) if size < best / 2 else (best, idle + _STEPS_PER_CALL)
            if idle > _PATIENCE or not np.isfinite(size):
                return None


_SOLUTION, _RESIDUAL, _SHADOW, _DIRECTION, _IMAGE, _SECOND, _WORK, _MORE_WORK = range(8)


@kernel
def _split(
    starts: Ints,
    columns: Ints,
    entries: Floats,
    discount: float,
    bounds: Ints,
    split_columns: Ints,
    split_entries: Floats,
    pivots: Floats,
    excess: Floats,
) -> None:
    """Store D⁻¹L and then D⁻¹U by rows. `excess` is ``D⁻¹ diag(I − αP) − 2``."""
    size, used = len(pivots), 0
    for row in range(size):
        pivots[row] = 1.0
        for place in range(starts[row], starts[row + 1]):
            if columns[place] == row:
                pivots[row] -= discount * entries[place]
        excess[row] = -1.0
    for upper in range(2):
        for row in range(size):
            bounds[upper, row] = used
            scale = discount / pivots[row]
            for place in range(starts[row], starts[row + 1]):
                if columns[place] > row if upper else columns[place] < row:
                    split_columns[used], split_entries[used] = (
                        columns[place],
                        scale * entries[place],
                    )
                    used += 1
        bounds[upper, size] = used


@kernel
def _triangular(
    bounds: Ints, columns: Ints, entries: Floats, upper: int, right: Floats, x: Floats
) -> None:
    """Solve ``(I − D⁻¹L)x = right``, or the same with U."""
    size, starts = len(x), bounds[upper]
    for i in range(size):
        row = np.uint64(size - 1 - i if upper else i)
        total = right[row]
        for place in range(starts[row], starts[row + np.uint64(1)]):
            total += entries[place] * x[columns[place]]
        x[row] = total


@vector_kernel
def _iterate(
    bounds: Ints,
    columns: Ints,
    entries: Floats,
    excess: Floats,
    work: Floats,
    goal: float,
    steps: int,
) -> float:
    """Take BiCGSTAB steps in place, and return the largest residual."""
    x, residual, shadow = work[_SOLUTION], work[_RESIDUAL], work[_SHADOW]
    direction, image, second = work[_DIRECTION], work[_IMAGE], work[_SECOND]
    size = len(x)
    rho = _dot(shadow, residual)
    for _ in range(steps):
        _apply(bounds, columns, entries, excess, work, direction, image)
        alpha = rho / _dot(shadow, image)
        for i in range(size):
            residual[i] -= alpha * image[i]
        _apply(bounds, columns, entries, excess, work, residual, second)
        omega = _dot(second, residual) / (_dot(second, second) + 1e-300)
        above = 0
        for i in range(size):
            x[i] += alpha * direction[i] + omega * residual[i]
            residual[i] -= omega * second[i]
            above += not abs(residual[i]) <= goal
        if above == 0:
            return 0.0
        before, rho = rho, _dot(shadow, residual)
        beta = rho / before * alpha / omega
        for i in range(size):
            direction[i] = residual[i] + beta * (direction[i] - omega * image[i])
    return float(np.sqrt(_dot(residual, residual)))


@vector_kernel
def _apply(
    bounds: Ints, columns: Ints, entries: Floats, excess: Floats, work: Floats, x: Floats, y: Floats
) -> None:
    """``y = (I − L)⁻¹ A (I − U)⁻¹ x`` for the scaled ``A = (I − L) + (I − U) + excess``."""
    back, mixed = work[_WORK], work[_MORE_WORK]
    _triangular(bounds, columns, entries, 1, x, back)
    for i in range(len(x)):
        mixed[i] = x[i] + excess[i] * back[i]
    _triangular(bounds, columns, entries, 0, mixed, y)
    for i in range(len(x)):
        y[i] += back[i]


@vector_kernel
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total

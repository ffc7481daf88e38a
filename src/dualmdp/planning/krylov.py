"""Iterative solution of ``(I − αP)x = b`` when P mixes slowly.

BiCGSTAB, preconditioned by an incomplete factorisation ``(D − L) D⁻¹ (D − U)`` in which L and U
are the strict triangles of αP itself. Eisenstat's identity then makes a preconditioned product
cost one pass over the matrix.
"""

import numpy as np

from dualmdp.core.arrays import Floats, Ints
from dualmdp.planning.bellman import ChainRows, RowArrays, follow
from dualmdp.runtime.jit import kernel, vector_kernel

_RELAXATION = 0.8
"""See `_split`. A transpose gets none, because its slowest mode is not constant."""

_STEPS_PER_CALL = 25
"""Steps between checks of progress. More would save calls of the kernel, but see a stall later."""

_PATIENCE = 400
"""Steps that may pass without halving the residual before the method is given up."""

_PROGRESS = 0.9
"""A run is kept if it leaves less than this fraction of the true residual."""

_FIRST_CAUTION, _CAUTION_STEP, _LAST_CAUTION = 0.5, 30, 1e-9
"""A run sees a preconditioned residual, which may be far below the true one. So it aims at a
fraction of what is allowed, its *caution*, which is divided by the step after a run not kept."""

_MOST_SHRINKAGE, _ROUNDING = 1e-13, 2.0**-46
"""What 53 bits allow: one run's factor on the residual, and a residual relative to the solution."""

_SOLUTION, _RESIDUAL, _SHADOW, _DIRECTION, _IMAGE, _SECOND, _WORK, _PIVOTS, _EXCESS = range(9)
_CONSTANT = 9  # Only a centred solver has this row: a constant residual, preconditioned, of norm 1.

_Triangles = tuple[Ints, Ints, Floats]
"""Where each row of L and of U begins and ends, and their columns and entries."""


class Krylov:
    """A solver for one matrix, whose rows may be replaced in place before a call of `factor`.

    A `centred` one may leave any constant in the residual. Projecting that out removes the slowest
    mode of a chain that never ends.
    """

    def __init__(
        self, rows: ChainRows, discount: float, transposed: bool, *, centred: bool = False
    ) -> None:
        size = len(rows.begin)
        self._rows, self._discount = rows[:], discount
        bounds = np.empty((4, size), np.uint32)
        self._triangles = bounds, np.empty_like(rows.columns), np.zeros_like(rows.entries)
        self._centred = centred
        self._work = np.empty((_CONSTANT + centred, size))
        # A shadow residual without structure, so that no symmetry of the model causes a breakdown.
        self._work[_SHADOW] = np.random.default_rng(0).random(size) - 0.5
        self._relaxation = 0.0 if transposed else _RELAXATION
        self.factor()

    def factor(self) -> None:
        _split(self._rows, self._discount, self._relaxation, self._triangles, self._work)
        if self._centred:
            constant = self._work[_CONSTANT]
            _triangular(self._triangles, 0, 1 / self._work[_PIVOTS], constant)
            constant /= np.sqrt(_dot(constant, constant))

    def solve(self, right: Floats, allowed: float) -> Floats | None:
        """A solution whose residual is nowhere above `allowed`, or None if the method stalls."""
        solution: Floats = np.zeros(len(right))
        residual = right
        size = _largest(residual)
        caution = _FIRST_CAUTION
        while size > allowed:
            with np.errstate(all="ignore"):  # A breakdown is caught by its result.
                step = self._step(residual, size, max(caution * allowed / size, _MOST_SHRINKAGE))
            if step is not None:
                step += solution
                left = np.empty(len(right))
                follow(0, len(right), self._rows, self._discount, right, step, left)
                left -= step
                if self._centred:
                    left -= (left.max() + left.min()) / 2
                if (after := _largest(left)) < _PROGRESS * size:
                    solution, residual, size = step, left, after
                    continue
            if size <= _ROUNDING * _largest(solution):
                break
            if step is not None and caution > _LAST_CAUTION:
                caution /= _CAUTION_STEP
            elif self._relaxation:
                self._relaxation, caution = 0.0, _FIRST_CAUTION
                self.factor()
            else:
                return None
        return solution

    def _step(self, residual: Floats, size: float, factor: float) -> Floats | None:
        """One run of BiCGSTAB: a step that shrinks the residual by about `factor`, if it can."""
        work = self._work
        np.divide(residual, work[_PIVOTS], out=work[_WORK])
        work[_WORK] *= 1 / size
        _triangular(self._triangles, 0, work[_WORK], work[_RESIDUAL])
        _project(work, work[_RESIDUAL])
        work[_SOLUTION], work[_DIRECTION] = 0.0, work[_RESIDUAL]
        goal = factor * _largest(work[_RESIDUAL])
        best, idle = np.inf, 0
        while idle <= _PATIENCE:
            steps, left = _iterate(self._triangles, work, goal, _STEPS_PER_CALL)
            if left == 0:
                _triangular(self._triangles, 1, work[_SOLUTION], work[_WORK])
                return np.asarray(work[_WORK] * size)
            if not np.isfinite(left):
                break
            best, idle = (left, 0) if left < best / 2 else (best, idle + steps)
        return None


def _largest(vector: Floats) -> float:
    return float(max(vector.max(), -vector.min()))


@kernel
def _split(
    rows: RowArrays, discount: float, relaxation: float, triangles: _Triangles, work: Floats
) -> None:
    """Store each row of D⁻¹L and then of D⁻¹U, and the excess ``D⁻¹ diag(I − αP) − 2``.

    D takes up the fraction `relaxation` of the fill that is dropped. All of it would make the
    factors exact on constants, the slowest mode, but lets pivots come near zero.
    """
    begin, end, columns, entries, _ = rows
    bounds, split_columns, split_entries = triangles
    pivots, excess, onward = work[_PIVOTS], work[_EXCESS], work[_WORK]
    for row in range(np.uint64(len(begin))):
        low, high = np.uint64(begin[row]), np.uint64(end[row])
        diagonal, returning, leaving = 1.0, 0.0, 0.0
        for place in range(begin[row], end[row]):
            column, chance = columns[place], discount * entries[place]
            if column == row:
                diagonal -= chance
            elif column < row:
                returning += chance * onward[column]
                split_columns[low], split_entries[low] = column, chance
                low += np.uint64(1)
            else:
                leaving += chance
                high -= np.uint64(1)
                split_columns[high], split_entries[high] = column, chance
        pivots[row] = diagonal - relaxation * returning
        scale = 1 / pivots[row]
        onward[row], excess[row] = leaving * scale, diagonal * scale - 2
        bounds[0, row], bounds[1, row] = begin[row], low
        bounds[2, row], bounds[3, row] = high, end[row]
        for place in range(begin[row], end[row]):
            split_entries[place] *= scale


@kernel
def _triangular(triangles: _Triangles, upper: int | np.int64, right: Floats, x: Floats) -> None:
    """Solve ``(I − D⁻¹L)x = right``, or the same with U. `x` may be `right` itself."""
    bounds, columns, entries = triangles
    begin, end = bounds[2 * upper], bounds[2 * upper + 1]
    for i in range(len(x)):
        row = np.uint64(len(x) - 1 - i if upper else i)
        total = right[row]
        for place in range(begin[row], end[row]):
            total += entries[place] * x[columns[place]]
        x[row] = total


@vector_kernel
def _iterate(triangles: _Triangles, work: Floats, goal: float, steps: int) -> tuple[int, float]:
    """Take BiCGSTAB steps in place. Gives their number, and the residual's norm (0 if done)."""
    x, residual, shadow = work[_SOLUTION], work[_RESIDUAL], work[_SHADOW]
    direction, image, second = work[_DIRECTION], work[_IMAGE], work[_SECOND]
    size = len(x)
    rho = _dot(shadow, residual)
    for step in range(steps):
        _apply(triangles, work, direction, image)
        alpha = rho / _dot(shadow, image)
        for i in range(size):
            residual[i] -= alpha * image[i]
        _apply(triangles, work, residual, second)
        omega = _dot(second, residual) / (_dot(second, second) + 1e-300)
        above = 0
        for i in range(size):
            x[i] += alpha * direction[i] + omega * residual[i]
            residual[i] -= omega * second[i]
            above += not abs(residual[i]) <= goal
        if above == 0:
            return step + 1, 0.0
        before, rho = rho, _dot(shadow, residual)
        beta = rho / before * alpha / omega
        for i in range(size):
            direction[i] = residual[i] + beta * (direction[i] - omega * image[i])
    return steps, np.sqrt(_dot(residual, residual))


@vector_kernel
def _apply(triangles: _Triangles, work: Floats, x: Floats, y: Floats) -> None:
    """``y = (I − L)⁻¹ A (I − U)⁻¹ x`` for the scaled ``A = (I − L) + (I − U) + excess``."""
    back, excess = work[_WORK], work[_EXCESS]
    _triangular(triangles, np.int64(1), x, back)
    for i in range(len(x)):
        y[i] = x[i] + excess[i] * back[i]
    _triangular(triangles, np.int64(0), y, y)
    for i in range(len(x)):
        y[i] += back[i]
    _project(work, y)


@vector_kernel
def _project(work: Floats, y: Floats) -> None:
    if len(work) > _CONSTANT:
        constant = work[_CONSTANT]
        part = _dot(constant, y)
        for i in range(len(y)):
            y[i] -= part * constant[i]


@vector_kernel
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total

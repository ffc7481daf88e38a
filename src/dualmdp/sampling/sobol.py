"""The Sobol' sequence, as tables that turn an index into a coordinate in four look-ups.

The polynomials and first direction numbers are those of S. Joe and F. Y. Kuo (2008), as in SciPy.
"""

import numpy as np

from dualmdp.core.arrays import Ints

# fmt: off
_JOE_KUO = {
    3: (1,), 7: (1, 3), 11: (1, 3, 1), 13: (1, 1, 1), 19: (1, 1, 3, 3), 25: (1, 3, 5, 13),
    37: (1, 1, 5, 5, 17), 41: (1, 1, 5, 5, 5), 47: (1, 1, 7, 11, 19), 55: (1, 1, 5, 1, 1),
    59: (1, 1, 1, 3, 11), 61: (1, 3, 5, 5, 31), 67: (1, 3, 3, 9, 7, 49),
    91: (1, 1, 1, 15, 21, 21), 97: (1, 3, 1, 13, 27, 49),
}
# fmt: on
DIMENSIONS = 1 + len(_JOE_KUO)


def byte_tables() -> Ints:
    """``tables[j, b, v]`` is what value v of the index's byte b adds (by XOR) to coordinate j.

    The coordinate's first binary digit is the lowest bit.
    """
    rows = [[1] * 32, *(_direction_numbers(*item) for item in _JOE_KUO.items())]
    columns = [[int(f"{m:0{i + 1}b}"[::-1], 2) for i, m in enumerate(row)] for row in rows]
    bits = (np.arange(256)[:, None] >> np.arange(8)) & 1
    terms = np.reshape(columns, (DIMENSIONS, 4, 1, 8)) * bits
    return np.asarray(np.bitwise_xor.reduce(terms, axis=3), np.uint32)


def _direction_numbers(polynomial: int, first: tuple[int, ...]) -> list[int]:
    numbers, degree = list(first), len(first)
    while len(numbers) < 32:
        number = numbers[-degree]
        for lag in range(1, degree + 1):
            if polynomial >> (degree - lag) & 1:
                number ^= numbers[-lag] << lag
        numbers.append(number)
    return numbers

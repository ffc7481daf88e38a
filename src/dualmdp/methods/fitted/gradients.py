"""Derivatives of a network's outputs by its parameters."""

import numpy as np

from dualmdp.approximation.network import SOFTNESS, Layers, layers, parameter_count
from dualmdp.core.arrays import Floats


def initial_parameters(
    inputs: int, width: int, outputs: int, spread: float, rng: np.random.Generator
) -> Floats:
    """Random hidden layers that keep the size of their inputs, and outputs of about `spread`."""
    parameters = np.zeros(parameter_count(inputs, width, outputs), np.float32)
    net = layers(parameters, inputs, width, outputs)
    for matrix, size in (net.first, 1.0), (net.second, 1.0), (net.last, spread):
        matrix[:] = rng.normal(0, size / np.sqrt(len(matrix)), matrix.shape)
    net.first_bias[:] = rng.normal(size=width)
    return parameters


class Pass:
    """Scaled inputs `x` taken through the hidden layers, with what the way back needs."""

    def __init__(self, net: Layers, x: Floats) -> None:
        self._net, self._x = net, x
        self._first, self._first_slope = _activate(x @ net.first, net.first_bias)
        self._second, self._second_slope = _activate(self._first @ net.second, net.second_bias)

    def outputs(self) -> Floats:
        y: Floats = self._second @ self._net.last
        y += self._x @ self._net.skip
        y += self._net.last_bias
        return y

    def gradients(self, factors: Floats) -> Floats:
        """The gradient of Σ factors × outputs, for each group of consecutive rows.

        `factors` has the shape (groups, rows in a group, outputs), and the result has the shape
        (groups, parameters).
        """
        groups, size, outputs = factors.shape
        at_second = factors.reshape(-1, outputs) @ self._net.last.T
        at_second *= self._second_slope
        at_first = at_second @ self._net.second.T
        at_first *= self._first_slope
        ones = np.ones((groups * size, 1), np.float32)
        in_order_of_layers = [
            (self._x, at_first),
            (ones, at_first),
            (self._first, at_second),
            (ones, at_second),
            (self._second, factors),
            (self._x, factors),
            (ones, factors),
        ]
        product = np.multiply if size == 1 else np.matmul
        blocks = [
            product(below.reshape(groups, size, -1).mT, above.reshape(groups, size, -1))
            for below, above in in_order_of_layers
        ]
        return np.concatenate([block.reshape(groups, -1) for block in blocks], axis=1)


def _activate(z: Floats, bias: Floats) -> tuple[Floats, Floats]:
    """Squareplus and its slope. It overwrites z."""
    z += bias
    root = z * z
    root += SOFTNESS
    np.sqrt(root, out=root)
    z += root
    z *= 0.5
    return z, np.divide(z, root, out=root)

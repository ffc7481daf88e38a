"""The policy: a network whose highest score goes to the action that loses least.

With p the softmax of the scores and L the sampled losses, it minimises the expected loss Σ p L,
which is linear in L, so that the samples' noise averages out between states. That has no gradient
where p is wrong and sure, so a cross-entropy with the softmax of −L is added.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from dualmdp.approximation.network import Network, layers
from dualmdp.core.arrays import Floats
from dualmdp.methods.fitted.gradients import Pass, initial_parameters
from dualmdp.methods.fitted.inputs import policy_inputs
from dualmdp.methods.fitted.points import standardised, weighted_sample
from dualmdp.methods.fitted.samples import INFEASIBLE, UNTRIED, Samples

# These were tuned on lost sales, the criss-cross network, MountainCar and CartPole.
_WIDTH = 48
_BATCH = 256
_RATE = 0.01
_WARM_UP = 30
_TEMPERATURE = 0.5
"""The unit of losses, as a share of the median loss of the second best action."""
_MOST_LOSS = 100.0
_ENTROPY_WEIGHT = 0.3
_UNTRIED_HANDICAP = 4.0
"""An untried action is taken for a poor one, but only once its score is this far in the lead."""
_ORDER_RATE, _OWN_RATE = 2.0, 0.5
"""The pace of output weights that numeric actions share, and of each one's own, beside `_RATE`."""

_MOST_ORDER_TERMS = 20


def fit_policy(
    previous: Network | None,
    samples: Samples,
    losses: Floats,
    order: Floats,
    horizon: int | None,
    steps: int,
    decay: float,
    rng: np.random.Generator,
) -> Network:
    """Train on from `previous`, by Adam. `order` is from `order_terms`.

    The weights `decay` towards 0, so that they keep only what many states agree on.
    """
    weights = samples.weights()
    inputs, outputs = policy_inputs(samples.points, weights, horizon), losses.shape[1]
    parameters = _inherited(previous, len(inputs["columns"]), outputs, rng)
    network = Network(parameters, _WIDTH, outputs, **inputs)
    tried = np.isfinite(losses)
    runner_up = np.where(losses > 0, losses, np.inf).min(axis=1)
    telling = np.isfinite(runner_up)
    if not telling.any():
        return network
    losses = np.where(tried, losses, 0.0) / (_TEMPERATURE * np.median(runner_up[telling]))
    losses = np.minimum(np.where(tried, losses, losses.max(axis=1, keepdims=True)), _MOST_LOSS)
    target = np.exp(-np.minimum(losses, 30)) * tried
    target *= _ENTROPY_WEIGHT / target.sum(axis=1, keepdims=True)
    handicap = np.select(
        [samples.pair == UNTRIED, samples.pair == INFEASIBLE], [_UNTRIED_HANDICAP, 1e9]
    )
    # With actions along the first axis, sums over them run along contiguous states.
    table = np.stack([losses, target, handicap], axis=1).astype(np.float32)
    batches = weighted_sample(weights * telling, steps * _BATCH, rng).reshape(steps, _BATCH)
    x, net = network.scaled(samples.points), layers(parameters, network.inputs, _WIDTH, outputs)
    descent = _Descent(parameters, (_WIDTH + network.inputs + 1), order)
    for step, batch in enumerate(batches):
        passed = Pass(net, x.take(batch, axis=0))
        by_action = np.ascontiguousarray(table.take(batch, axis=0).transpose(1, 2, 0))
        factors = _score_gradient(np.ascontiguousarray(passed.outputs().T), *by_action)
        rate = _RATE * min((step + 1) / _WARM_UP, 1.0) * (1 - step / steps)
        descent.step(passed.gradients(factors.T[None])[0], rate)
        parameters *= 1 - decay * rate
    return replace(network, parameters=parameters)


def _score_gradient(scores: Floats, losses: Floats, target: Floats, handicap: Floats) -> Floats:
    """All are (actions, states) arrays."""
    scores -= handicap
    scores -= scores.max(axis=0)
    chances = np.exp(np.maximum(scores, -25.0))  # Smaller numbers would slow the processor.
    chances /= chances.sum(axis=0)
    expected = (chances * losses).sum(axis=0)
    return np.asarray(chances * (losses - (expected - _ENTROPY_WEIGHT)) - target)


class _Descent:
    """Adam, with extra coordinates that move the output weights of all actions along `order`."""

    def __init__(self, parameters: Floats, output_rows: int, order: Floats) -> None:
        self._parameters, self._order = parameters, order.astype(np.float32)
        self._shape = output_rows, len(order)
        self._outputs = slice(len(parameters) - output_rows * len(order), len(parameters))
        size = len(parameters) + output_rows * order.shape[1]
        self._mean, self._square = np.zeros(size, np.float32), np.zeros(size, np.float32)
        self._steps = 0

    def step(self, gradient: Floats, rate: float) -> None:
        if self._order.size:
            shared = gradient[self._outputs].reshape(self._shape) @ self._order
            gradient = np.concatenate([gradient, shared.ravel()])
        self._steps += 1
        gradient += 1e-12  # Keeps the running means of an unused input from underflowing.
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        rate *= (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        move = rate * self._mean / (np.sqrt(self._square) + 1e-5)
        if self._order.size:
            shared = move[len(self._parameters) :].reshape(self._shape[0], -1) @ self._order.T
            move[self._outputs] = _OWN_RATE * move[self._outputs] + _ORDER_RATE * shared.ravel()
        self._parameters -= move[: len(self._parameters)]


def _inherited(
    previous: Network | None, inputs: int, outputs: int, rng: np.random.Generator
) -> Floats:
    """The parameters of `previous`. An action that is new starts as the mean of the others."""
    parameters = initial_parameters(inputs, _WIDTH, outputs, 0.1, rng)
    if previous is not None:
        old = layers(previous.parameters, inputs, _WIDTH, previous.outputs)
        for layer, before in zip(layers(parameters, inputs, _WIDTH, outputs), old, strict=True):
            layer[:] = before.mean(axis=-1, keepdims=True)
            layer[..., : before.shape[-1]] = before
    return parameters


def order_terms(labels: Sequence[Hashable]) -> Floats:
    """(actions, terms) array: the linear and square terms of labels that are numbers or tuples.

    Scores that are quadratic in the action let the network name the best quantity directly.
    """
    none = np.zeros((len(labels), 0))
    try:
        numbers = np.array(labels).reshape(len(labels), -1)
    except ValueError:
        return none
    if numbers.dtype.kind not in "biuf" or len(labels) < 4 or not np.isfinite(numbers).all():
        return none
    parts = standardised(numbers.astype(float)).T
    products = [a * b for a, b in combinations_with_replacement(parts, 2)]
    if len(parts) + len(products) > _MOST_ORDER_TERMS:
        products = list(parts * parts)
    terms = np.column_stack([*parts, *np.multiply(products, 0.5)])
    return np.asarray(terms - terms.mean(axis=0))

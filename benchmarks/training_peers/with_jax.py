"""ReLU, softmax and Adam, with the whole epoch in one compiled scan."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.training_peers import Fitter


def _logits(weights, x):
    for kernel, bias in weights[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    return x @ weights[-1][0] + weights[-1][1]


def _loss(weights, x, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(_logits(weights, x)), y[:, None], 1).mean()


@jax.jit
def _epoch(state, x, y, batches):
    def step(state, batch):
        weights, first, second, t = state
        loss, gradients = jax.value_and_grad(_loss)(weights, x[batch], y[batch])
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)
        rate = 0.001 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-7), weights, first, second
        )
        return (weights, first, second, t + 1), loss

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean()


def build(case, x, y):
    sizes = [x.shape[1], *(layer["config"]["units"] for layer in case["layers"])]
    initial = jax.nn.initializers.glorot_uniform()
    weights = [
        (initial(jax.random.key(index), shape), jnp.zeros(shape[1]))
        for index, shape in enumerate(pairwise(sizes))
    ]
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, random = (weights, zeros, zeros, jnp.float32(1)), np.random.default_rng(0)
    x, y, size = jnp.asarray(x), jnp.asarray(y, jnp.int32), case["batch_size"]

    def fit(epochs):
        nonlocal state
        for _ in range(epochs):
            batches = random.permutation(len(x))[: len(x) // size * size].reshape(-1, size)
            state, loss = _epoch(state, x, y, batches)
        return float(loss)

    return Fitter(fit, lambda: _logits(state[0], x[:1]))

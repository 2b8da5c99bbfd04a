"""ReLU, softmax and Adam, with the whole epoch in one compiled scan."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.training_peers import Fitter, UnsupportedError


def _product(x, kernel, is_mixed):
    if is_mixed:
        x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return jnp.dot(x, kernel, preferred_element_type=jnp.float32)


def _logits(weights, x, is_mixed=False):
    for kernel, bias in weights[:-1]:
        x = jax.nn.relu(_product(x, kernel, is_mixed) + bias)
    return _product(x, weights[-1][0], is_mixed) + weights[-1][1]


def _loss(weights, x, y, is_mixed):
    logits = _logits(weights, x, is_mixed)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()


@partial(jax.jit, static_argnames="is_mixed")
def _epoch(state, x, y, batches, is_mixed):
    def step(state, batch):
        weights, first, second, t = state
        loss, gradients = jax.value_and_grad(_loss)(weights, x[batch], y[batch], is_mixed)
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
    if (
        any(layer["config"].get("activation") != "relu" for layer in case["layers"][:-1])
        or case["optimizer"] != {"class_name": "Adam", "config": {"learning_rate": 0.001}}
        or case["loss"] != "sparse_categorical_crossentropy"
        or case["validation_split"]
    ):
        raise UnsupportedError
    is_mixed = case["dtype_policy"] == "mixed_bfloat16"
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
            state, loss = _epoch(state, x, y, batches, is_mixed)
        return float(loss)

    return Fitter(fit, lambda: _logits(state[0], x[:1]))

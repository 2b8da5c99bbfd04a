"""Buffers share memory, and still no value is overwritten while it is needed."""

from itertools import combinations

import numpy as np
import pytest

from chainrule.engine import layers as L  # noqa: N812
from chainrule.engine.operations import Recording
from chainrule.engine.operations.multiplication import multiply
from chainrule.engine.runtime.arrays import CACHE_LINE, Buffer
from chainrule.engine.runtime.memory import Lifetime, place
from chainrule.engine.runtime.threads import using_threads
from tests.engine.networks import sequential


@pytest.mark.parametrize("seed", range(30))
def test_buffers_that_are_alive_together_never_overlap(seed):
    random, lifetimes = np.random.default_rng(seed), []
    for size in np.exp(random.uniform(0, 12, 40)).astype(int).tolist():
        first, last = sorted(random.integers(20, size=2).tolist())
        lifetimes.append(Lifetime(Buffer(np.dtype(np.uint8), size), first, last, size))
    offsets, total = place(lifetimes)
    for each in lifetimes:
        assert offsets[each.buffer] % CACHE_LINE == 0
        assert offsets[each.buffer] + each.size <= total
    for a, b in combinations(sorted(lifetimes, key=lambda each: offsets[each.buffer]), 2):
        is_apart = offsets[a.buffer] + a.size <= offsets[b.buffer]
        assert is_apart or a.last < b.first or b.last < a.first


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_computes_what_numpy_does(seed):
    random = np.random.default_rng(seed)
    rows, columns = np.exp(random.uniform(0, (8, 5))).astype(int).tolist()
    with using_threads(1 + seed % 3):
        recording = Recording(rows, np.float64)
        x = random.normal(size=(rows, columns))
        pairs = [(recording.tensor(x, has_batch=True), x)]
        for kind in random.integers(4, size=25):
            (a, p), (b, q) = (pairs[i] for i in random.integers(len(pairs), size=2))
            if kind == 0:
                pairs.append(((a + b) * 0.5, (p + q) * 0.5))
            elif kind == 1:
                pairs.append((a - b * 0.25, p - q * 0.25))
            elif kind == 2:
                kernel = random.normal(size=(columns, columns)) / columns**0.5
                pairs.append((a @ recording.tensor(kernel), p @ kernel))
            else:
                # This needs all rows, so it ends a stage.
                scale = 1 / (1 + np.abs(p.T @ q).sum(axis=0).max())
                pairs.append((a @ (multiply(a.T, b) * scale), p @ (p.T @ q * scale)))
        kept = [(recording.keep(tensor), values) for tensor, values in pairs[5::5]]
        recording.compile().run(steps=2)
    for found, expected in kept:
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_long_chain_needs_no_more_memory_than_a_short_one():
    def bytes_for(length):
        recording = Recording(10_000, np.float32)
        x = recording.tensor(np.ones((10_000, 100), np.float32), has_batch=True)
        for _ in range(length):
            x = x * 2.0
        recording.keep(x)
        return recording.compile().bytes

    assert bytes_for(50) < 2 * bytes_for(5) < 4 * 10_000 * 100


def test_a_program_of_any_size_is_kept_for_the_next_prediction():
    network, x = sequential((8_000_000,), L.ReLU()), np.ones((1, 8_000_000), "f4")
    network.predict(x)
    (first,) = network._idle
    network.predict(x)
    assert network._idle[0] is first

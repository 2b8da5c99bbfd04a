"""The product kernel, over ragged shapes, both orientations and any number of parts."""

import numpy as np
import pytest

from chainrule.engine.operations import Recording
from chainrule.engine.operations.backpropagation import backpropagate
from chainrule.engine.operations.multiplication import multiply
from chainrule.engine.runtime.threads import using_threads

EDGES = [(1, 1, 1), (3, 5, 2), (33, 784, 127), (9, 20_011, 32), (301, 200, 299), (101, 500, 701)]
EDGES += [(1, 1501, 1001), (1501, 1, 1001), (1501, 1001, 1), (3, 777, 555), (130, 1100, 130)]


def shapes(seed, count):
    return (
        EDGES + np.exp(np.random.default_rng(seed).uniform(0, 6, (count, 3))).astype(int).tolist()
    )


def to_bfloat16(values):
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def guarded(values):
    """Between NaNs, which spoil the result if a kernel uses what lies past either end."""
    memory = np.full(values.size + 514, np.nan, values.dtype)
    memory[257:-257] = values.ravel()
    return memory[257:-257].reshape(values.shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
@pytest.mark.slow
def test_a_product_is_the_same_however_it_is_cut_up(transposed, dtype):
    random = np.random.default_rng(0)
    for rows, inner, columns in shapes(1, 60):
        # Small whole numbers, so that every order of summing gives the same result.
        factors = [
            random.integers(-4, 5, s).astype(dtype) for s in ((rows, inner), (inner, columns))
        ]
        for count in (1, 2, 3, 5):
            with using_threads(count):
                recording = Recording(rows, dtype)
                left, right = (
                    recording.tensor(guarded(each.T)).T if flip else recording.tensor(guarded(each))
                    for each, flip in zip(factors, transposed, strict=True)
                )
                product = recording.keep(multiply(left, right))
                recording.compile().run(steps=2)
            assert np.array_equal(product, factors[0] @ factors[1]), (rows, inner, columns, count)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("is_first_layer", [False, True])
def test_a_product_and_its_gradients_agree_with_numpy(is_mixed, is_first_layer):
    random = np.random.default_rng(2)
    for number, (rows, inner, columns) in enumerate(
        [*shapes(3, 40), (128, 256, 96), (600, 64, 50)]
    ):
        sizes = (rows, inner), (inner, columns), (rows, columns)
        arrays = [guarded(random.normal(size=size).astype(np.float32)) for size in sizes]
        with using_threads(1 + number % 3):
            recording = Recording(rows, np.float32, step=np.ones(1, np.int64), is_mixed=is_mixed)
            x, dy = (recording.tensor(each, has_batch=True) for each in arrays[::2])
            kernel = recording.tensor(arrays[1])
            x.needs_gradient, kernel.needs_gradient = not is_first_layer, True
            y = x @ kernel
            gradients = backpropagate(recording, [(y, dy)])
            results = [y, gradients[kernel], *([] if is_first_layer else [gradients[x]])]
            found = [recording.keep(each) for each in results]
            recording.compile().run(steps=2)
        a, b, c = ((to_bfloat16(each) if is_mixed else each).astype(np.float64) for each in arrays)
        for result, expected in zip(found, [a @ b, a.T @ c, c @ b.T], strict=False):
            np.testing.assert_allclose(
                result, expected, atol=2e-5 * max(rows, inner, columns) ** 0.5
            )


def test_factors_that_do_not_fit_never_reach_native_code():
    recording = Recording(2, np.float32)
    with pytest.raises(ValueError, match="Cannot multiply"):
        recording.empty(2, 3) @ recording.empty(4, 5)

"""Matrix products and their gradients: a batch by a weight, and one batch by another."""

from chainrule.engine.operations import tiles
from chainrule.engine.operations.multiplication import multiply, with_contiguous_rows
from chainrule.engine.operations.tensor import Tensor, operator, traced
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import Out, Routine, Strided, inlined, kernel
from chainrule.engine.runtime.vectors import PANEL_BYTES


@operator("__matmul__")
@traced
def product(x: Tensor, kernel: Tensor) -> Tensor:
    """All axes but the last count as rows, on both sides."""

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = multiply(dy, kernel.T)
        dkernel = multiply(x.T, dy)
        return [dx.reshape(*x.shape), dkernel.reshape(*kernel.shape)]

    y = multiply(x, kernel).detached_reshape(*x.shape[:-1], kernel.shape[-1])
    return y.computed_from(x, kernel, gradient=gradient)


@traced
def transposed(weight: Tensor) -> Tensor:
    """A copy of a weight, as a matrix with its last axis first."""
    y = with_contiguous_rows(weight.T)
    return y.computed_from(weight, gradient=lambda dy: [transposed(dy).reshape(*weight.shape)])


@inlined
def _head(matrix: Array, head: int, heads: int) -> Strided:
    """The columns of a matrix that belong to one head."""
    columns = matrix.shape[1] // heads
    return tiles.strided(matrix[0, head * columns :], len(matrix), columns, matrix.shape[1])


@kernel
def _multiply_heads(
    a: Array,
    b: Array,
    y: Out,
    scratch: Out,
    heads: int,
    flips_a: bool,
    flips_b: bool,
    multiplier: Routine,
    copier: Routine,
) -> None:
    for row in range(len(a)):
        for head in range(heads):
            left, right = _head(a[row], head, heads), _head(b[row], head, heads)
            if flips_b:
                # The multiplier reads its right factor along contiguous rows.
                copy = tiles.strided(scratch, right[2], right[1], right[1])
                tiles.call_copier(copier, tiles.transposed(right), copy)
                right = copy
            left, out = tiles.transposed(left) if flips_a else left, _head(y[row], head, heads)
            tiles.call_multiplier(multiplier, left, right, out, PANEL_BYTES, False)


@traced
def head_products(
    a: Tensor, b: Tensor, heads: int = 1, *, flips_a: bool = False, flips_b: bool = False
) -> Tensor:
    """A batched matrix product. `flips_a` and `flips_b` transpose the matrices of that operand.

    Each row of a batch holds one matrix for each head, side by side, and so does the result.
    """
    width = a.recording.dtype.itemsize
    rows = a.shape[2] // heads if flips_a else a.shape[1]
    columns = b.shape[1] if flips_b else b.shape[2] // heads
    y = a.empty(a.shape[0], rows, heads * columns)
    scratch = a.empty(a.shape[0], b.shape[1] * b.shape[2] // heads if flips_b else 1)
    routines = tiles.multiplier(width), tiles.copier(width)
    a.recording.run(_multiply_heads, a, b, y, scratch, heads, flips_a, flips_b, *routines)

    def gradient(dy: Tensor) -> list[Tensor]:
        if flips_a:
            da = head_products(b, dy, heads, flips_a=flips_b, flips_b=True)
        else:
            da = head_products(dy, b, heads, flips_b=not flips_b)
        if flips_b:
            return [da, head_products(dy, a, heads, flips_a=True, flips_b=flips_a)]
        return [da, head_products(a, dy, heads, flips_a=not flips_a)]

    return y.computed_from(a, b, gradient=gradient)

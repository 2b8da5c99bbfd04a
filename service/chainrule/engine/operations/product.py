"""The matrix product and its gradient."""

from chainrule.engine.operations.multiplication import multiply
from chainrule.engine.operations.tensor import Tensor, operator


@operator("__matmul__")
def product(x: Tensor, kernel: Tensor) -> Tensor:
    """All axes but the last count as rows, on both sides."""

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = multiply(dy, kernel.T)
        dkernel = multiply(x.T, dy)
        return [dx.reshape(*x.shape), dkernel.reshape(*kernel.shape)]

    y = multiply(x, kernel).seen_as(*x.shape[:-1], kernel.shape[-1])
    return y.computed_from(x, kernel, gradient=gradient)

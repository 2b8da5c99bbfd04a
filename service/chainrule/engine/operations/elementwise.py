"""Operations on each value by itself, or on the matching values of two tensors."""

from collections.abc import Callable
from functools import cache
from typing import Any

from chainrule.engine.operations import formulas
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arrays import Array, Real
from chainrule.engine.runtime.compiler import Kernel, Out

Formula = Callable[..., Any]


@cache
def _loops(formula: Formula) -> tuple[Kernel, Kernel]:
    def forward(x: Array, y: Out, *settings: Real) -> None:
        for i in range(x.size):
            y[i] = formula(x[i], *settings)[0]

    def backward(x: Array, dy: Array, dx: Out, *settings: Real) -> None:
        for i in range(x.size):
            dx[i] = dy[i] * formula(x[i], *settings)[1]

    return Kernel(forward, formula.__name__), Kernel(backward, f"{formula.__name__}_slope")


@traced
def apply(formula: Formula, x: Tensor, *settings: float, out: Tensor | None = None) -> Tensor:
    """Apply `formula` to each value. It returns a value and a derivative: see `formulas`."""
    (forward, backward), y = _loops(formula), out or x.empty()
    if x.run_fused and not x.needs_gradient:
        x.run_fused(formula, y, *settings)
    else:
        x.recording.run(forward, x.flat, y.flat, *settings)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx = x.empty()
        x.recording.run(backward, x.flat, dy.flat, dx.flat, *settings)
        return [dx]

    return y.computed_from(x, gradient=gradient)


def assign(target: Tensor, values: Tensor) -> None:
    """Overwrite a weight, or another tensor that wraps an existing array."""
    apply(formulas.line, values.reshape(*target.shape), 1, 0, out=target)

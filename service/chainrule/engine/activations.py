"""Activations by name, and the loops that apply them forwards and backwards."""

import math
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from chainrule.engine import formulas
from chainrule.engine.instructions import larger
from chainrule.engine.kernels import ONE, ZERO, Array, exp, inlined, kernel_for, shared_kernel
from chainrule.engine.tape import Tape, flat, matrix
from chainrule.errors import InvalidInput, quoted, suggest


class ActivationFunction(NamedTuple):
    name: str
    # forward(x, y, *settings) fills y.
    forward_loop: Callable[..., None]
    # backward(x, y, gradient, *settings) turns the gradient of y into that of x, in place.
    backward_loop: Callable[..., None]
    view: Callable[[Array], Array]
    settings: tuple[float, ...] = ()

    def forward(self, tape: Tape, x: Array) -> Array:
        y = tape.buffer(x.shape)
        arrays = self.view(x), self.view(y)
        tape.run_on_rows(self.forward_loop, arrays, *tape.numbers(*self.settings))
        return y

    def backward(self, tape: Tape, x: Array, y: Array, gradient: Array) -> None:
        arrays = self.view(x), self.view(y), self.view(gradient)
        tape.run_on_rows(self.backward_loop, arrays, *tape.numbers(*self.settings))


@cache
def _loops(formula: Callable[..., formulas.ValueAndSlope]) -> tuple[Callable, Callable]:
    @kernel_for(formula)
    def forward(x: Array, y: Array, *settings: Any) -> None:
        for i in range(x.size):
            y[i] = formula(x[i], *settings)[0]

    @kernel_for(formula)
    def backward(x: Array, y: Array, gradient: Array, *settings: Any) -> None:
        for i in range(x.size):
            gradient[i] *= formula(x[i], *settings)[1]

    return forward, backward


def elementwise(name: str, formula: Callable[..., Any], *settings: float) -> ActivationFunction:
    return ActivationFunction(name, *_loops(formula), flat, settings)


@inlined
def row_maximum(x: Array, row: int) -> Any:
    """A NaN may be passed over here. It still spoils whatever is computed from its own cell."""
    highest = x[row, 0]
    for j in range(x.shape[1]):
        highest = larger(highest, x[row, j])
    return highest


@inlined
def shifted_exponentials(x: Array, out: Array) -> None:
    """exp(x − the row's maximum), which cannot overflow."""
    for i in range(x.shape[0]):
        highest = row_maximum(x, i)
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] - highest
    # One long loop vectorises however narrow the rows are.
    cells = out.reshape(out.size)
    for i in range(cells.size):
        cells[i] = exp(cells[i])


@shared_kernel
def _softmax(x: Array, y: Array) -> None:
    shifted_exponentials(x, y)
    for i in range(y.shape[0]):
        total = ZERO
        for j in range(y.shape[1]):
            total += y[i, j]
        share = ONE / total
        for j in range(y.shape[1]):
            y[i, j] *= share


@shared_kernel
def _softmax_backward(x: Array, y: Array, gradient: Array) -> None:
    for i in range(y.shape[0]):
        expected = ZERO
        for j in range(y.shape[1]):
            expected += gradient[i, j] * y[i, j]
        for j in range(y.shape[1]):
            gradient[i, j] = y[i, j] * (gradient[i, j] - expected)


def _log_softmax(x: Array, y: Array) -> None:
    np.subtract(x, x.max(axis=1, keepdims=True), out=y)
    y -= np.log(np.exp(y).sum(axis=1, keepdims=True))


def _log_softmax_backward(x: Array, y: Array, gradient: Array) -> None:
    gradient -= np.exp(y) * gradient.sum(axis=1, keepdims=True)


def _sparsemax(x: Array, y: Array) -> None:
    """The nearest point whose entries are not negative and sum to 1."""
    descending = -np.sort(-x, axis=1)
    levels = (descending.cumsum(axis=1) - 1) / np.arange(1, x.shape[1] + 1)
    np.maximum(x - levels.max(axis=1, keepdims=True), 0, out=y)


def _sparsemax_backward(x: Array, y: Array, gradient: Array) -> None:
    support = y > 0
    gradient *= support
    gradient -= support * gradient.sum(axis=1, keepdims=True) / support.sum(axis=1, keepdims=True)


_ALL = (
    elementwise("relu", formulas.relu),
    elementwise("relu6", formulas.bounded_relu, 6, 0, 0),
    elementwise("leaky_relu", formulas.leaky_relu, 0.2),
    elementwise("elu", formulas.elu, 1, 1),
    elementwise("celu", formulas.elu, 1, 1),
    elementwise("selu", formulas.elu, 1.6732632423543772, 1.0507009873554805),
    elementwise("sigmoid", formulas.sigmoid),
    elementwise("tanh", formulas.tanh),
    elementwise("softplus", formulas.softplus),
    elementwise("softsign", formulas.softsign),
    elementwise("gelu", formulas.gelu),
    elementwise("silu", formulas.silu),
    elementwise("mish", formulas.mish),
    elementwise("exponential", formulas.exponential),
    elementwise("log_sigmoid", formulas.log_sigmoid),
    elementwise("hard_sigmoid", formulas.ramp, 1 / 6, 0.5, 0),
    elementwise("hard_sigmoid_keras2", formulas.ramp, 0.2, 0.5, 0),
    elementwise("sparse_sigmoid", formulas.ramp, 0.5, 0.5, 0),
    elementwise("hard_tanh", formulas.ramp, 1, 0, -1),
    elementwise("hard_silu", formulas.hard_silu),
    elementwise("hard_shrink", formulas.shrink, 0),
    elementwise("soft_shrink", formulas.shrink, 0.5),
    elementwise("tanh_shrink", formulas.tanh_shrink),
    elementwise("squareplus", formulas.squareplus),
    elementwise("sparse_plus", formulas.sparse_plus),
    ActivationFunction("softmax", _softmax, _softmax_backward, matrix),
    ActivationFunction("log_softmax", _log_softmax, _log_softmax_backward, matrix),
    ActivationFunction("sparsemax", _sparsemax, _sparsemax_backward, matrix),
)
ACTIVATIONS: dict[str, ActivationFunction | None] = {"linear": None} | {f.name: f for f in _ALL}
_OTHER_NAMES = {"swish": "silu", "hard_swish": "hard_silu"}


def relu_function(max_value: float | None, slope: float, threshold: float) -> ActivationFunction:
    if max_value is not None or threshold:
        ceiling = math.inf if max_value is None else max_value
        return elementwise("relu", formulas.bounded_relu, ceiling, slope, threshold)
    if slope:
        return elementwise("leaky_relu", formulas.leaky_relu, slope)
    return elementwise("relu", formulas.relu)


def _standard_name(given: Any) -> str:
    name = given.lower() if isinstance(given, str) else "linear" if given is None else ""
    name = _OTHER_NAMES.get(name, name)
    if name not in ACTIVATIONS:
        raise InvalidInput(
            f"The activation {quoted(given)} is not supported. {suggest(given, ACTIVATIONS)}",
            code="unknown_activation",
            field="activation",
        )
    return name


ActivationName = Annotated[str, BeforeValidator(_standard_name)]

"""Activations by name."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from chainrule.engine.operations import formulas, softmax
from chainrule.engine.operations.elementwise import Formula, apply
from chainrule.engine.operations.tensor import Tensor
from chainrule.errors import InvalidInput, quoted, suggest


class ActivationFunction(NamedTuple):
    name: str
    apply: Callable[[Tensor], Tensor]
    # For an elementwise activation, this is its formula followed by the formula's settings.
    formula: tuple[Any, ...] = ()


def elementwise(name: str, formula: Formula, *settings: float) -> ActivationFunction:
    return ActivationFunction(name, lambda x: apply(formula, x, *settings), (formula, *settings))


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
    ActivationFunction("softmax", softmax.softmax),
    ActivationFunction("log_softmax", softmax.log_softmax),
    ActivationFunction("sparsemax", softmax.sparsemax),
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

"""What every layer has: a config, shapes, weights, and a forward pass made of operations."""

from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from chainrule.engine.component import Component
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import Initializer
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.activations import ActivationFunction
from chainrule.errors import InvalidInput

# The shape of one row. A size of None is known only when the data arrives.
Shape = tuple[Any, ...]
Size = Annotated[int, Field(gt=0, lt=2**31)]
# A layer's weights as tensors, each under its name, such as `weights.kernel`.
Weights = SimpleNamespace

CHANNELS_LAST = {"data_format": ("channels_last", None)}


class WeightSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    initializer: Initializer
    regularizer: Regularizer | None = None
    constraint: Constraint | None = None
    trainable: bool = True


class Layer(Component):
    family = "layer"
    takes_several_inputs: ClassVar[bool] = False
    # Counting the axes of one row: (fewest, most).
    input_ranks: ClassVar[tuple[int, int]] = (0, 8)

    name: Annotated[str, Field(max_length=200, pattern=r"^[^/\x00-\x1f]*$")] = ""
    trainable: bool = True
    activity_regularizer: Regularizer | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return []

    def scratch_size(self, shape: Shape) -> int:
        """How many working values one row needs, besides the output."""
        return 0

    def activation_function(self) -> ActivationFunction | None:
        """The last thing that `forward` applies."""
        return None

    def forward(self, x: Any, weights: Weights) -> Tensor:
        """`x` is a tensor, or a list of them if the layer takes several inputs."""
        return self.activate(x)

    def activate(self, x: Tensor) -> Tensor:
        function = self.activation_function()
        return function.apply(x) if function else x

    def _weight(self, name: str, *shape: int | None, trainable: bool = True) -> WeightSpec:
        """A weight that is set up by the fields named after it, such as `kernel_initializer`."""
        return WeightSpec(
            name,
            known(shape),
            getattr(self, f"{name}_initializer"),
            getattr(self, f"{name}_regularizer", None),
            getattr(self, f"{name}_constraint", None),
            trainable,
        )


def known(shape: Shape) -> tuple[int, ...]:
    if None in shape:
        raise InvalidInput(
            "Its weights depend on a size that the input shape leaves open. Give that size.",
            code="shape_mismatch",
        )
    return shape


def row_axes(axis: int | tuple[int, ...], shape: Shape) -> list[int]:
    """Keras counts axes with the batch as 0. Count them within one row instead."""
    axes = (axis,) if isinstance(axis, int) else axis
    within_row = {each - 1 if each >= 0 else each + len(shape) for each in axes}
    if not within_row <= set(range(len(shape))):
        raise InvalidInput(
            f"axis={axis} is no axis of rows shaped {shape}. The last one is -1.", field="axis"
        )
    return sorted(within_row)


def require_last_axis(axis: int | tuple[int, ...], shape: Shape) -> None:
    if row_axes(axis, shape) != [len(shape) - 1]:
        raise InvalidInput(
            f"axis={axis} is not supported. Only the last axis, -1, is.",
            code="unsupported_setting",
            field="axis",
        )


def widen_numbers(given: dict[str, Any], rank: int, *keys: str) -> dict[str, Any]:
    """Keras lets one number stand for the same size along every axis."""
    for key in keys:
        if isinstance(given.get(key), int):
            given[key] = [given[key]] * rank
        if isinstance(given.get(key), list | tuple) and len(given[key]) != rank:
            raise InvalidInput(f"{key} takes one number, or a list of {rank}.", field=key)
    return given

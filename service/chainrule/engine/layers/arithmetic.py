"""Plain operations between a model's layers, such as `x + y`, `x / 255` or `x[:, -1]`.

Unlike layers, they neither read masks nor pass them on.
"""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from chainrule.engine.layers.activation import Activation
from chainrule.engine.layers.base import Layer, Shape, Weights, mismatch, row_axes
from chainrule.engine.layers.merging import Add, Concatenate, Maximum, Minimum, Multiply, Subtract
from chainrule.engine.layers.reshaping import Permute, Reshape
from chainrule.engine.layers.scaling import Numbers, Rescaling, finite_numbers, fitted
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.activations import ACTIVATIONS, ActivationFunction
from chainrule.engine.operations.arithmetic import add, divide, maximum, minimum, subtract, times
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import concatenate, rearranged
from chainrule.engine.operations.patches import Window
from chainrule.engine.operations.pooling import maximum_pool
from chainrule.engine.operations.reduce import sum_along
from chainrule.errors import InvalidInput, quoted

_BINARY: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], type[Layer] | None]] = {
    "add": (add, Add),
    "subtract": (subtract, Subtract),
    "multiply": (times, Multiply),
    "divide": (divide, None),
    "maximum": (maximum, Maximum),
    "minimum": (minimum, Minimum),
    # These two work on masks, which hold only ones and zeros.
    "logical_and": (times, None),
    "logical_or": (maximum, None),
}
_FORMULAS: dict[str, Any] = {
    "square": formulas.square,
    "sqrt": formulas.square_root,
    "log": formulas.logarithm,
    "absolute": formulas.absolute,
    "power": formulas.power,
    "not_equal": formulas.differs,
    "clip": formulas.clipped,
}


class Operation(Layer):
    has_keras_name = False
    takes_several_inputs = True
    function: str

    @property
    def kind(self) -> str:
        return self.function

    def as_layer(self) -> Layer | None:
        """Return a layer that does the same apart from masks, if every Keras release has one."""
        return None

    def _equivalent_layer(self, kind: type[Layer], **settings: Any) -> Layer:
        return kind.parse({"name": self.name, **settings})


class Binary(Operation):
    """An operation on two tensors, or on one tensor and a constant."""

    constant: Numbers | None = None
    is_constant_first: bool = False

    _check_numbers = field_validator("constant")(finite_numbers)

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes) != 1 + (self.constant is None) or len(shapes[0]) != len(shapes[-1]):
            raise mismatch(shapes, "It takes two operands, and tensors need as many axes.")
        if (
            self.constant is not None
            and fitted(self.constant, shapes[0], "constant").ndim > len(shapes[0]) + 1
        ):
            raise InvalidInput("Its constant has more axes than a batch has.")
        return Add().output_shape(*shapes)

    def as_layer(self) -> Layer | None:
        if self.constant is None:
            kind = _BINARY[self.function][1]
            return self._equivalent_layer(kind) if kind else None
        value, is_first = np.array(self.constant), self.is_constant_first
        scale_and_offset = {
            "add": (1, value),
            "multiply": (value, 0),
            "subtract": (-1, value) if is_first else (1, -value),
        }
        if self.function == "divide" and not is_first and value.all():
            scale_and_offset["divide"] = 1 / value, 0
        if self.function not in scale_and_offset:
            return None
        scale, offset = (np.asarray(each).tolist() for each in scale_and_offset[self.function])
        return self._equivalent_layer(Rescaling, scale=scale, offset=offset)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        if self.constant is not None:
            values = np.array(self.constant, ndmin=1)
            constant = x[0].recording.constant(values.reshape(values.shape[1 - len(x[0].shape) :]))
            x = [constant, x[0]] if self.is_constant_first else [x[0], constant]
        return _BINARY[self.function][0](*x)


class Elementwise(Operation):
    """A formula of one tensor, with any settings that it takes, such as an exponent."""

    takes_several_inputs = False
    settings: tuple[float, ...] = ()

    def as_layer(self) -> Layer | None:
        if self.function in ("negative", "cast"):
            return self._equivalent_layer(Rescaling, scale=1 if self.function == "cast" else -1)
        return (
            self._equivalent_layer(Activation, activation=self.function)
            if self.activation_function()
            else None
        )

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS.get(self.function)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if self.function in _FORMULAS:
            return apply(_FORMULAS[self.function], x, *self.settings)
        return x * -1 if self.function == "negative" else self.activate(x)


class Reduction(Operation):
    """The sum, the mean or the maximum along some axes."""

    takes_several_inputs = False
    axis: int | tuple[int, ...]
    keepdims: bool = False

    def output_shape(self, *shapes: Shape) -> Shape:
        axes = row_axes(self.axis, shapes[0])
        kept = [1 if axis in axes else size for axis, size in enumerate(shapes[0])]
        return tuple(size for axis, size in enumerate(kept) if self.keepdims or axis not in axes)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        y = x
        for axis in row_axes(self.axis, x.shape[1:]):
            before, length, after = y.shape[: axis + 1], y.shape[axis + 1], y.shape[axis + 2 :]
            if self.function in ("max", "any"):
                window = Window((length,), (length,), (1,), "valid")
                sequences = y.reshape(math.prod(before), length, -1)
                y = maximum_pool(sequences, window, shares_ties=True).reshape(*before, 1, *after)
            else:
                y = sum_along(y, axis + 1)
        y = y / (x.size // y.size) if self.function == "mean" else y
        return y.reshape(x.shape[0], *self.output_shape(x.shape[1:]))


class Joining(Operation):
    """Concatenates tensors along an existing axis or, for "stack", along a new one."""

    axis: int = 0

    def _with_new_axis(self, shape: Shape) -> Shape:
        (axis,) = row_axes(self.axis, (*shape, 1))
        return (*shape[:axis], 1, *shape[axis:])

    def as_layer(self) -> Layer | None:
        return (
            self._equivalent_layer(Concatenate, axis=self.axis)
            if self.function == "concatenate"
            else None
        )

    def output_shape(self, *shapes: Shape) -> Shape:
        parts = map(self._with_new_axis, shapes) if self.function == "stack" else shapes
        return Concatenate(axis=self.axis).output_shape(*parts)

    def forward(self, x: list[Tensor], weights: Weights) -> Tensor:
        if self.function == "stack":
            x = [each.reshape(each.shape[0], *self._with_new_axis(each.shape[1:])) for each in x]
        return concatenate(x, self.axis % len(x[0].shape))


class Rearranging(Operation):
    """A reshape, transpose, expand_dims or squeeze.

    `setting` is the new shape for a reshape and the order of axes for a transpose, both with the
    batch first. Otherwise it holds the axes to add or remove.
    """

    takes_several_inputs = False
    setting: int | Annotated[tuple[int, ...], Field(max_length=9)]

    def as_layer(self) -> Layer | None:
        if self.function not in ("reshape", "transpose"):
            return None
        first, *rest = np.atleast_1d(self.setting).tolist() or [1]
        if first != (-1 if self.function == "reshape" else 0):
            raise InvalidInput(
                f"It must leave the batch as it is, and {quoted(self.setting)} does not."
            )
        is_reshape = self.function == "reshape"
        return (
            self._equivalent_layer(Reshape, target_shape=rest)
            if is_reshape
            else self._equivalent_layer(Permute, dims=rest)
        )

    def output_shape(self, *shapes: Shape) -> Shape:
        if layer := self.as_layer():
            return layer.output_shape(*shapes)
        sizes = list(shapes[0])
        if self.function == "expand_dims":
            for axis in row_axes(self.setting, (*sizes, *[1] * np.size(self.setting))):
                sizes.insert(axis, 1)
            return tuple(sizes)
        axes = row_axes(self.setting, shapes[0])
        if any(sizes[axis] != 1 for axis in axes):
            raise mismatch(shapes, "Only an axis of size 1 can be squeezed.")
        return tuple(size for axis, size in enumerate(sizes) if axis not in axes)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        if layer := self.as_layer():
            return layer.forward(x, weights)
        return x.reshape(x.shape[0], *self.output_shape(x.shape[1:]))


class Indexing(Operation):
    """NumPy indexing. Each part of the index is an int, (start, stop, step), "..." or None."""

    takes_several_inputs = False
    index: Annotated[
        tuple[int | tuple[int | None, int | None, int | None] | Literal["..."] | None, ...],
        Field(max_length=16),
    ]

    def _row_index(self, rank: int) -> tuple[Any, ...]:
        """Return the index into one row with `rank` axes, with any "..." expanded into slices."""
        parts: list[Any] = [
            slice(*part) if isinstance(part, tuple) else part for part in self.index
        ]
        at = parts.index("...") if "..." in parts else len(parts)
        taken = sum(part not in ("...", None) for part in parts)
        parts[at : at + 1] = [slice(None)] * (rank + 1 - taken)
        if (
            taken > rank + 1
            or "..." in parts
            or parts[0] not in (slice(None), slice(None, None, 1))
        ):
            raise InvalidInput("An index must take the whole batch, and fit the axes of its rows.")
        return tuple(parts[1:])

    def without_ellipsis(self, rank: int) -> Self:
        """Expand "..." for rows with `rank` axes, because tf-keras cannot load an ellipsis."""
        parts = (slice(None), *self._row_index(rank))
        index = ((p.start, p.stop, p.step) if isinstance(p, slice) else p for p in parts)
        return self.model_copy(update={"index": tuple(index)})

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes, result = iter(shapes[0]), list[Any]()
        for part in self._row_index(len(shapes[0])):
            size = 1 if part is None else next(sizes)
            try:
                picked = (
                    None if size is None else range(size)[slice(None) if part is None else part]
                )
            except (IndexError, ValueError):
                picked = range(0)
            if picked == range(0):
                raise mismatch(shapes, f"The index {quoted(self.index)} picks nothing from them.")
            if not isinstance(part, int):
                result.append(picked and len(picked))
        return tuple(result)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return rearranged(x, itemgetter((*self._row_index(len(x.shape) - 1), ...)))

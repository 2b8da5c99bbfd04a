"""The input, and the layers that most networks are made of."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from chainrule.engine.activations import ACTIVATIONS, ActivationFunction, ActivationName
from chainrule.engine.constraints import Constraint
from chainrule.engine.initializers import GlorotUniform, Initializer, RandomUniform, Zeros
from chainrule.engine.kernels import Array, add_to_rows, kernel, sum_rows
from chainrule.engine.layers.base import (
    Forward,
    Layer,
    Shape,
    Size,
    Wanted,
    Weights,
    WeightSpec,
    pass_gradient_on,
)
from chainrule.engine.regularizers import Regularizer
from chainrule.engine.tape import Tape, flat, matrix
from chainrule.errors import InvalidInput

_NO_ADAPTERS = {"lora_rank": (None,), "lora_alpha": (None,), "quantization_config": (None,)}


class InputLayer(Layer):
    inert: ClassVar = {"sparse": (False, None), "ragged": (False, None), "optional": (False,)}
    shape: Annotated[tuple[Size | None, ...], Field(max_length=8)] | None = None
    dtype: Literal["float32", "int32", "int64"] = "float32"

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        """As in Keras, a whole-number input drops the fractions that it is given."""
        (x,) = inputs
        if self.dtype != "float32":
            tape.run(np.trunc, x, x)
        return x, pass_gradient_on


class _Affine(Layer):
    """z = x·kernel + bias, followed by an activation."""

    activation: ActivationName = "linear"
    use_bias: bool = True
    kernel_initializer: Initializer = GlorotUniform()
    bias_initializer: Initializer = Zeros()
    kernel_regularizer: Regularizer | None = None
    bias_regularizer: Regularizer | None = None
    kernel_constraint: Constraint | None = None
    bias_constraint: Constraint | None = None

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS[self.activation]

    def _kernel_and_bias(self, *kernel_shape: int) -> list[WeightSpec]:
        bias = [self._weight("bias", kernel_shape[-1])] if self.use_bias else []
        return [self._weight("kernel", *kernel_shape), *bias]

    def _affine(
        self, tape: Tape, weights: Weights, x: Array, spare: Array | None = None
    ) -> Forward:
        """Both `x` and the result are matrices. The gradient of `x` goes in `spare`, if given."""
        kernel = matrix(weights["kernel"])
        z = tape.product(x, kernel)
        if self.use_bias:
            tape.run_on_rows(add_to_rows, (z,), weights["bias"])

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            if "kernel" in wanted.weights:
                tape.product(x.T, gradient, out=matrix(wanted.weights["kernel"]))
            if "bias" in wanted.weights:
                tape.run(sum_rows, gradient, wanted.weights["bias"])
            return [tape.product(gradient, kernel.T, spare)] if wanted.inputs else []

        return z, backward


class Dense(_Affine):
    inert: ClassVar = _NO_ADAPTERS
    input_ranks = (1, 8)
    units: Size

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.units)

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return self._kernel_and_bias(shape[-1], self.units)

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        if x.ndim == 2:
            return self._affine(tape, weights, x)
        z, affine_backward = self._affine(tape, weights, matrix(x))

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            return [each.reshape(x.shape) for each in affine_backward(matrix(gradient), wanted)]

        return z.reshape(*x.shape[:-1], self.units), backward


@kernel
def _add_to_looked_up_rows(indices: Array, gradient: Array, table_gradient: Array) -> None:
    for i in range(indices.size):
        row = table_gradient[indices[i]]
        for j in range(row.size):
            row[j] += gradient[i, j]


class Embedding(Layer):
    inert: ClassVar = _NO_ADAPTERS | {"mask_zero": (False,), "sparse": (False,)}
    cosmetic = ("input_length",)
    input_ranks = (0, 7)
    input_dim: Size
    output_dim: Size
    embeddings_initializer: Initializer = RandomUniform()
    embeddings_regularizer: Regularizer | None = None
    embeddings_constraint: Constraint | None = None

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.output_dim)

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return [self._weight("embeddings", self.input_dim, self.output_dim)]

    def check_indices(self, x: Array) -> None:
        lowest, highest = x.min(initial=0), x.max(initial=0)
        if not (lowest >= 0 and highest < self.input_dim):
            raise InvalidInput(
                f"The Embedding {self.name!r} takes indices from 0 to {self.input_dim - 1}, but "
                f"got {lowest if lowest < 0 else highest:g}. Fix the input, or raise input_dim.",
                code="index_out_of_range",
            )

    def _look_up(self, table: Array, x: Array, indices: Array, y: Array) -> None:
        self.check_indices(x)
        indices[...] = x
        table.take(indices, axis=0, out=y, mode="clip")

    def forward(self, tape: Tape, weights: Weights, *inputs: Array) -> Forward:
        (x,) = inputs
        indices, y = tape.buffer(x.shape, np.intp), tape.buffer((*x.shape, self.output_dim))
        tape.run(self._look_up, weights["embeddings"], x, indices, y)

        def backward(gradient: Array, wanted: Wanted) -> list[Array]:
            if wanted.weights:
                table_gradient = wanted.weights["embeddings"]
                tape.run(table_gradient.fill, 0)
                tape.run(_add_to_looked_up_rows, flat(indices), matrix(gradient), table_gradient)
            # A small change to an index changes nothing.
            return [tape.copy(np.zeros(x.shape))] if wanted.inputs else []

        return y, backward

"""The input, and the layers that most networks are made of."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from chainrule.engine.layers.base import Layer, Shape, Size, Weights, WeightSpec
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import GlorotUniform, Initializer, RandomUniform, Zeros
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.activations import ACTIVATIONS, ActivationFunction, ActivationName
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import look_up
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput

_NO_ADAPTERS = {"lora_rank": (None,), "lora_alpha": (None,), "quantization_config": (None,)}


class InputLayer(Layer):
    unsupported: ClassVar = {"sparse": (False, None), "ragged": (False, None), "optional": (False,)}
    shape: Annotated[tuple[Size | None, ...], Field(max_length=8)] | None = None
    dtype: Literal["float32", "int32", "int64"] = "float32"

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        """As in Keras, a whole-number input drops the fractions that it is given."""
        return x if self.dtype == "float32" else apply(formulas.whole_part, x)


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

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        z = x @ weights.kernel
        return self.activate(z + weights.bias if self.use_bias else z)


class Dense(_Affine):
    unsupported: ClassVar = _NO_ADAPTERS
    input_ranks = (1, 8)
    units: Size

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.units)

    def weight_specs(self, shape: Shape) -> list[WeightSpec]:
        return self._kernel_and_bias(shape[-1], self.units)


class Embedding(Layer):
    unsupported: ClassVar = _NO_ADAPTERS | {"mask_zero": (False,), "sparse": (False,)}
    ignored = ("input_length",)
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

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        return look_up(weights.embeddings, x, self.check_indices)

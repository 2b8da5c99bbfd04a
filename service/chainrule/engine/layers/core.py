"""The input, and the layers that most networks are made of."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from chainrule.engine.layers.base import (
    KEEPS_MASK,
    KEEPS_MASK_IN_KERAS_3,
    Layer,
    Shape,
    Size,
    Weights,
    WeightSpec,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import GlorotUniform, Initializer, RandomUniform, Zeros
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.activations import ACTIVATIONS, ActivationFunction, ActivationName
from chainrule.engine.operations.elementwise import apply
from chainrule.engine.operations.gather import look_up
from chainrule.engine.operations.reduce import sum_along
from chainrule.engine.runtime.arrays import Array
from chainrule.errors import InvalidInput

_NO_LORA_OR_QUANTIZATION = {
    "lora_rank": (None,),
    "lora_alpha": (None,),
    "quantization_config": (None,),
}


class InputLayer(Layer):
    unsupported: ClassVar = {"sparse": (False, None), "ragged": (False, None), "optional": (False,)}
    shape: Annotated[tuple[Size | None, ...], Field(max_length=8)] | None = None
    dtype: Literal["float32", "int32", "int64", "bool", "string"] = "float32"
    # The shape of a row of strings, as Keras takes it. `shape` is the row's shape after
    # vectorization.
    text_shape: tuple[()] | tuple[Literal[1]] = (1,)

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        """As in Keras, an input with an integer dtype truncates fractional values."""
        if self.dtype == "bool":
            return apply(formulas.differs, x, 0)
        is_unchanged = (
            self.dtype in ("float32", "string") or x.view.buffer.dtype != x.recording.dtype
        )
        return x if is_unchanged else apply(formulas.whole_part, x)


class Identity(Layer):
    mask_rules = KEEPS_MASK_IN_KERAS_3


class Masking(Layer):
    """Marks as padding each step whose values all equal `mask_value`."""

    input_ranks = (1, 8)
    mask_value: float = 0.0

    @property
    def makes_mask(self) -> bool:
        return True

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        unmasked_count = sum_along(
            apply(formulas.differs, x.detached(), self.mask_value), len(x.shape) - 1
        )
        mask = apply(formulas.differs, unmasked_count, 0)
        return (x * mask).with_mask(mask.reshape(*x.shape[:-1]))


class _Biased(Layer):
    """A layer that ends by adding a bias and applying an activation."""

    activation: ActivationName = "linear"
    use_bias: bool = True
    bias_initializer: Initializer = Zeros()
    bias_regularizer: Regularizer | None = None
    bias_constraint: Constraint | None = None

    def activation_function(self) -> ActivationFunction | None:
        return ACTIVATIONS[self.activation]

    def _bias(self, *shape: int) -> list[WeightSpec]:
        return [self._weight("bias", *shape)] if self.use_bias else []


class _WithKernel(_Biased):
    kernel_initializer: Initializer = GlorotUniform()
    kernel_regularizer: Regularizer | None = None
    kernel_constraint: Constraint | None = None


class Dense(_WithKernel):
    unsupported: ClassVar = _NO_LORA_OR_QUANTIZATION
    input_ranks = (1, 8)
    mask_rules = KEEPS_MASK
    units: Size

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.units)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return [self._weight("kernel", shape[-1], self.units), *self._bias(self.units)]

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        z = x @ weights.kernel
        return self.activate(z + weights.bias if self.use_bias else z)


class Embedding(Layer):
    unsupported: ClassVar = _NO_LORA_OR_QUANTIZATION | {"sparse": (False,)}
    ignored = ("input_length",)
    input_ranks = (0, 7)
    input_dim: Size
    output_dim: Size
    embeddings_initializer: Initializer = RandomUniform()
    embeddings_regularizer: Regularizer | None = None
    embeddings_constraint: Constraint | None = None
    mask_zero: bool = False

    @property
    def makes_mask(self) -> bool:
        return self.mask_zero

    def output_shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0], self.output_dim)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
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
        y = look_up(weights.embeddings, x, self.check_indices)
        y.mask = apply(formulas.differs, x.detached(), 0) if self.mask_zero else None
        return y

"""What every layer has: a config, shapes, weights, and a forward pass made of operations."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, PrivateAttr

from chainrule.engine.component import Component
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.initializers import Initializer
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, formulas
from chainrule.engine.operations.activations import ActivationFunction
from chainrule.engine.operations.arithmetic import maximum
from chainrule.engine.operations.elementwise import apply
from chainrule.errors import InvalidInput

# The shape of one row (one example), without the batch axis. A size of None is known only when the
# data arrives.
Shape = tuple[Any, ...]
Size = Annotated[int, Field(gt=0, lt=2**31)]
# A layer's weights as tensors, each under its name, such as `weights.kernel`.
Weights = SimpleNamespace

# How a layer's output mask follows from the masks of its inputs. With "drop" the output has no
# mask, and with "keep" it has the first input's. With "all", a step is unmasked if it is unmasked
# in every input that has a mask. With "any", it is unmasked if it is unmasked in any input.
MaskRule = Literal["drop", "keep", "all", "any"]

# The Keras release whose masking rules a model follows. Keras 2 and 3 combine masks differently,
# and from 3.16 on, recurrent layers and wrappers do not pass masks on.
MaskRelease = Literal["2", "3.15", "3.16"]

KEEPS_MASK: tuple[MaskRule, MaskRule] = ("keep", "keep")
KEEPS_MASK_IN_KERAS_3: tuple[MaskRule, MaskRule] = ("keep", "drop")

CHANNELS_LAST: dict[str, tuple[Any, ...]] = {"data_format": ("channels_last", None)}


class WeightSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    initializer: Initializer
    regularizer: Regularizer | None = None
    constraint: Constraint | None = None
    trainable: bool = True
    # The path of the inner layer that holds this weight in Keras, such as "forward_layer/cell".
    folder: str = ""


class Call(NamedTuple):
    """The arguments of one call of a layer. Keras stores them apart from the layer's config."""

    # The layer runs in inference mode even during training, as with Keras's `training=False`.
    always_predicts: bool = False
    # The positions of the inputs whose masks are passed explicitly. Those masks are extra inputs,
    # which come after all the others.
    given_masks: tuple[int, ...] = ()
    has_attention_mask: bool = False
    use_causal_mask: bool = False
    return_attention_scores: bool = False
    masks_like: MaskRelease = "3.16"


class Layer(Component):
    family = "layer"
    takes_several_inputs: ClassVar[bool] = False
    # The layer's rule in Keras 3, and its rule in Keras 2.
    mask_rules: ClassVar[tuple[MaskRule, MaskRule]] = ("drop", "drop")
    # Whether a mask changes its output.
    reads_masks: ClassVar[bool] = False
    # The fewest and the most axes that an input may have, not counting the batch axis.
    input_ranks: ClassVar[tuple[int, int]] = (0, 8)

    name: Annotated[str, Field(max_length=200, pattern=r"^[^/\x00-\x1f]*$")] = ""
    trainable: bool = True
    activity_regularizer: Regularizer | None = None

    _call: Call = PrivateAttr(Call())

    @property
    def kind(self) -> str:
        """The layer's type, as it is shown to users."""
        return type(self).__name__

    @property
    def call(self) -> Call:
        return self._call

    def called(self, **settings: Any) -> Self:
        """Return a copy of the layer with these fields of its `Call` changed."""
        copy = self.model_copy()
        copy._call = self._call._replace(**settings)
        return copy

    def is_training(self, x: Tensor) -> bool:
        return x.recording.is_training and not self._call.always_predicts

    @property
    def differs_in_training(self) -> bool:
        """Whether the layer behaves differently in training and in inference."""
        return False

    @property
    def makes_mask(self) -> bool:
        return False

    @property
    def brings_mask(self) -> bool:
        """Whether the layer creates a mask, or is passed one explicitly."""
        return bool(self.makes_mask or self._call.given_masks or self._call.has_attention_mask)

    def overlooks_masks(self, release: MaskRelease, inputs: int) -> bool:
        """Whether the layer computes as if its inputs had no masks. It may still pass one on."""
        return False

    def mask_rule(self, release: MaskRelease) -> MaskRule:
        return self.mask_rules[release == "2"]

    @property
    def output_count(self) -> int:
        return 1

    @property
    def output_regularizer(self) -> Regularizer | None:
        return self.activity_regularizer

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        """Return the shape of each output. A layer with several outputs overrides this."""
        return [self.output_shape(*shapes)]

    def checked_output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        """Check the shapes of a node's inputs, masks included, and return the output shapes."""
        for position, mask in zip(self._call.given_masks[::-1], shapes[::-1], strict=False):
            wanted = shapes[position][:-1]
            if len(mask) != len(wanted) or not all(map(sizes_agree, mask, wanted)):
                raise mismatch(tuple(shapes), "A mask has its input's shape, less the last axis.")
        shapes, (fewest, most) = self.operands(shapes), self.input_ranks
        if len(shapes) > 1 and not self.takes_several_inputs:
            raise InvalidInput(
                f"It takes one input, not {len(shapes)}. Join them with Concatenate. If they are "
                "a recurrent layer's states, you can also turn off its return_state."
            )
        for shape in shapes:
            if not fewest <= len(shape) <= most:
                needed = fewest if fewest == most else f"{fewest} to {most}"
                raise InvalidInput(
                    f"It takes rows with {needed} axes, but gets rows shaped {list(shape)}. "
                    "Change the input shape, or put a Reshape layer before it.",
                    code="shape_mismatch",
                )
        return self.output_shapes(*shapes)

    def operands(self, inputs: Sequence[Any]) -> list[Any]:
        """Return a node's inputs without the explicitly passed masks."""
        return list(inputs[: len(inputs) - len(self._call.given_masks)])

    def multiply_adds(self, *shapes: Shape) -> int:
        """Count the multiply-adds in the layer's matrix products for one row."""
        return kernel_size(self.weight_specs(*shapes)) * position_count(self.output_shape(*shapes))

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return []

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        """Estimate how many temporary values one row needs, besides the output."""
        return 0

    def activation_function(self) -> ActivationFunction | None:
        """Return the activation that `forward` applies as its last operation, if there is one."""
        return None

    def forward(self, x: Any, weights: Weights) -> Any:
        """`x` is a tensor, or a list if the layer takes several. Several outputs are a list too."""
        return self.activate(x)

    def outputs(self, inputs: list[Tensor], weights: Weights) -> list[Tensor]:
        """Call `forward`, applying explicit masks before it and setting the output's mask after."""
        x = self.operands(inputs)
        for position, given in zip(self._call.given_masks, inputs[len(x) :], strict=True):
            x[position] = x[position].with_mask(apply(formulas.differs, given.detached(), 0))
        mask = _combine_masks([each.mask for each in x], self.mask_rule(self._call.masks_like))
        if self.overlooks_masks(self._call.masks_like, len(x)):
            x = [each.with_mask(None) for each in x]
        y = self.forward(x if self.takes_several_inputs else x[0], weights)
        first, *others = y if isinstance(y, list) else [y]
        if first in inputs or first in x:
            # The layer returned its input. Make a new tensor, so that the output has a gradient of
            # its own.
            first = first.with_mask(None)
        if first.mask is None and mask and mask.shape == first.shape[:-1]:
            first.mask = mask
        return [first, *others]

    def activate(self, x: Tensor) -> Tensor:
        function = self.activation_function()
        return function.apply(x) if function else x

    def _weight(self, name: str, *shape: int | None, trainable: bool = True) -> WeightSpec:
        """Build a weight's spec from the fields named after it, such as `kernel_initializer`."""
        return WeightSpec(
            name,
            known(shape),
            getattr(self, f"{name}_initializer"),
            getattr(self, f"{name}_regularizer", None),
            getattr(self, f"{name}_constraint", None),
            trainable,
        )


def _combine_masks(masks: list[Tensor | None], rule: MaskRule) -> Tensor | None:
    if rule in ("drop", "keep"):
        return masks[0] if rule == "keep" else None
    given = list(dict.fromkeys(filter(None, masks)))
    if not given or len({mask.shape for mask in given}) > 1 or (rule == "any" and None in masks):
        return None
    return reduce(maximum if rule == "any" else operator.mul, given)


def kernel_size(specs: list[WeightSpec]) -> int:
    """Count the values in all the kernels among these weights."""
    return sum(math.prod(spec.shape) for spec in specs if spec.name.endswith("kernel"))


def position_count(shape: Shape) -> int:
    """Count the steps of a sequence, or the pixels of an image. An unknown size counts as one."""
    return math.prod(size or 1 for size in shape[:-1])


def mismatch(shapes: tuple[Shape, ...], rule: str) -> InvalidInput:
    listed = " and ".join(map(str, shapes))
    return InvalidInput(f"Its inputs are shaped {listed}. {rule}", code="shape_mismatch")


def sizes_agree(*sizes: int | None) -> bool:
    return len(set(sizes) - {None}) <= 1


def known(shape: Shape) -> tuple[int, ...]:
    """Return the shape of a weight, or raise if one of its sizes is unknown."""
    if None in shape:
        raise InvalidInput(
            "Its weights depend on a size that the input shape leaves open. Give that size.",
            code="shape_mismatch",
        )
    return shape


def row_axes(axis: int | tuple[int, ...], shape: Shape) -> list[int]:
    """Convert Keras's axis numbers, where the batch is axis 0, to sorted axes of one row."""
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


def expand_to_rank(given: dict[str, Any], rank: int, *keys: str) -> dict[str, Any]:
    """Repeat a single number for each of `rank` axes, as Keras does for `strides` and the like."""
    for key in keys:
        if isinstance(given.get(key), int):
            given[key] = [given[key]] * rank
        if isinstance(given.get(key), list | tuple) and len(given[key]) != rank:
            raise InvalidInput(f"{key} takes one number, or a list of {rank}.", field=key)
    return given

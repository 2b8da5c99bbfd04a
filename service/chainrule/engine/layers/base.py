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

# The shape of one row. A size of None is known only when the data arrives.
Shape = tuple[Any, ...]
Size = Annotated[int, Field(gt=0, lt=2**31)]
# A layer's weights as tensors, each under its name, such as `weights.kernel`.
Weights = SimpleNamespace

# What becomes of the inputs' masks. The output has none, or has the first input's. Or a step is
# real where "all" the inputs that have masks say so, or where "any" input does.
MaskRule = Literal["drop", "keep", "all", "any"]

# Whose rules for masks a model follows. Keras 2 and 3 join them differently, and from 3.16 on,
# recurrent layers and wrappers do not pass them on.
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
    # The inner layer that holds it in Keras, such as "forward_layer/cell".
    folder: str = ""


class Call(NamedTuple):
    """How a layer is used in one place. Keras keeps this apart from the layer's config."""

    # As with Keras's `training=False`.
    always_predicts: bool = False
    # The positions of the inputs whose masks are given, as further inputs after all the others.
    given_masks: tuple[int, ...] = ()
    has_attention_mask: bool = False
    use_causal_mask: bool = False
    return_attention_scores: bool = False
    masks_like: MaskRelease = "3.16"


class Layer(Component):
    family = "layer"
    takes_several_inputs: ClassVar[bool] = False
    # In Keras 3, and in Keras 2.
    mask_rules: ClassVar[tuple[MaskRule, MaskRule]] = ("drop", "drop")
    # Whether a mask changes its output.
    reads_masks: ClassVar[bool] = False
    # Counting the axes of one row: (fewest, most).
    input_ranks: ClassVar[tuple[int, int]] = (0, 8)

    name: Annotated[str, Field(max_length=200, pattern=r"^[^/\x00-\x1f]*$")] = ""
    trainable: bool = True
    activity_regularizer: Regularizer | None = None

    _call: Call = PrivateAttr(Call())

    @property
    def kind(self) -> str:
        """For people to read."""
        return type(self).__name__

    @property
    def call(self) -> Call:
        return self._call

    def called(self, **settings: Any) -> Self:
        copy = self.model_copy()
        copy._call = self._call._replace(**settings)
        return copy

    def is_training(self, x: Tensor) -> bool:
        return x.recording.is_training and not self._call.always_predicts

    @property
    def has_two_modes(self) -> bool:
        """Whether it does something else while training."""
        return False

    @property
    def makes_mask(self) -> bool:
        return False

    @property
    def brings_mask(self) -> bool:
        return bool(self.makes_mask or self._call.given_masks or self._call.has_attention_mask)

    def overlooks_masks(self, release: MaskRelease, inputs: int) -> bool:
        """Whether it computes as if its inputs had none. It may still pass one on."""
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
        """For a layer that can have several outputs."""
        return [self.output_shape(*shapes)]

    def checked_output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        """For all of a node's inputs, including any masks."""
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
        """A node's inputs, less the masks that are given."""
        return list(inputs[: len(inputs) - len(self._call.given_masks)])

    def multiply_adds(self, *shapes: Shape) -> int:
        """The size of one row's matrix products."""
        return kernel_size(self.weight_specs(*shapes)) * positions(self.output_shape(*shapes))

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return []

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        """How many working values one row needs, besides the output."""
        return 0

    def activation_function(self) -> ActivationFunction | None:
        """The last thing that `forward` applies."""
        return None

    def forward(self, x: Any, weights: Weights) -> Any:
        """`x` is a tensor, or a list if the layer takes several. Several outputs are a list too."""
        return self.activate(x)

    def outputs(self, inputs: list[Tensor], weights: Weights) -> list[Tensor]:
        """`forward`, with the masks seen to."""
        x = self.operands(inputs)
        for position, given in zip(self._call.given_masks, inputs[len(x) :], strict=True):
            x[position] = x[position].with_mask(apply(formulas.differs, given.detached(), 0))
        mask = _joined([each.mask for each in x], self.mask_rule(self._call.masks_like))
        if self.overlooks_masks(self._call.masks_like, len(x)):
            x = [each.with_mask(None) for each in x]
        y = self.forward(x if self.takes_several_inputs else x[0], weights)
        first, *others = y if isinstance(y, list) else [y]
        if first in inputs or first in x:
            # Even where a layer hands its input on, its output has a gradient of its own.
            first = first.with_mask(None)
        if first.mask is None and mask and mask.shape == first.shape[:-1]:
            first.mask = mask
        return [first, *others]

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


def _joined(masks: list[Tensor | None], rule: MaskRule) -> Tensor | None:
    if rule in ("drop", "keep"):
        return masks[0] if rule == "keep" else None
    given = list(dict.fromkeys(filter(None, masks)))
    if not given or len({mask.shape for mask in given}) > 1 or (rule == "any" and None in masks):
        return None
    return reduce(maximum if rule == "any" else operator.mul, given)


def kernel_size(specs: list[WeightSpec]) -> int:
    return sum(math.prod(spec.shape) for spec in specs if spec.name.endswith("kernel"))


def positions(shape: Shape) -> int:
    """The steps of a sequence, or the pixels of an image. An open size counts as one."""
    return math.prod(size or 1 for size in shape[:-1])


def mismatch(shapes: tuple[Shape, ...], rule: str) -> InvalidInput:
    listed = " and ".join(map(str, shapes))
    return InvalidInput(f"Its inputs are shaped {listed}. {rule}", code="shape_mismatch")


def sizes_agree(*sizes: int | None) -> bool:
    return len(set(sizes) - {None}) <= 1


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

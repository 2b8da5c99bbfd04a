"""Layers that hold another layer, and apply it in both directions or at every step."""

import operator
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import model_validator

from chainrule.engine.layers.base import (
    Layer,
    MaskRelease,
    MaskRule,
    Shape,
    Weights,
    WeightSpec,
    mismatch,
)
from chainrule.engine.layers.recurrent import _Recurrent
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor
from chainrule.engine.operations.activations import ActivationFunction
from chainrule.engine.operations.gather import concatenate

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: concatenate([a, b], len(a.shape) - 1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}


class _Wrapper(Layer):
    layer: Layer

    @property
    def output_regularizer(self) -> Regularizer | None:
        return self.activity_regularizer or self.layer.output_regularizer

    @property
    def kind(self) -> str:
        return f"{type(self).__name__} {self.layer.kind}"

    @property
    def differs_in_training(self) -> bool:
        return self.layer.differs_in_training

    def _prepare_inner(self, inner: Layer, **changes: Any) -> Any:
        """Copy the inner layer, and give the copy the wrapper's name and call settings.

        Random keys are derived from the name, so the copy draws other numbers than other layers do.
        """
        changes |= {"name": self.name, "trainable": self.trainable and inner.trainable}
        return inner.model_copy(update=changes).called(
            always_predicts=self.call.always_predicts, masks_like=self.call.masks_like
        )

    def _specs_of(self, inner: Layer, folder: str, prefix: str, shape: Shape) -> list[WeightSpec]:
        return [
            spec._replace(
                name=prefix + spec.name,
                trainable=spec.trainable and inner.trainable,
                folder=f"{folder}/{spec.folder}".rstrip("/"),
            )
            for spec in inner.weight_specs(shape)
        ]


class Bidirectional(_Wrapper):
    takes_several_inputs = True
    reads_masks = True
    merge_mode: Literal["concat", "sum", "mul", "ave"] | None = "concat"
    backward_layer: Layer | None = None

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if not all(
            isinstance(each or self.layer, _Recurrent) for each in (self.layer, self.backward_layer)
        ):
            raise ValueError("Bidirectional holds an LSTM, a GRU or a SimpleRNN.")
        forward, backward = self._directions()
        outputs = [(each.return_sequences, each.return_state) for each in (forward, backward)]
        if forward.go_backwards == backward.go_backwards or outputs[0] != outputs[1]:
            raise ValueError("The two layers must go opposite ways, and return the same things.")
        return self

    def _directions(self) -> tuple[_Recurrent, _Recurrent]:
        first: Any = self.layer
        second = self.backward_layer or first.model_copy(
            update={"go_backwards": not first.go_backwards}
        )
        zeroes = first.return_sequences
        return self._prepare_inner(first, zero_output_for_mask=zeroes), self._prepare_inner(
            second, zero_output_for_mask=zeroes
        )

    def mask_rule(self, release: MaskRelease) -> MaskRule:
        return self.layer.mask_rule(release)

    def overlooks_masks(self, release: MaskRelease, inputs: int) -> bool:
        return not self.call.given_masks and self.layer.overlooks_masks(release, inputs)

    @property
    def output_count(self) -> int:
        return sum(each.output_count for each in self._directions()) - bool(self.merge_mode)

    def _merge_outputs(
        self, first: list[Any], second: list[Any], merge: Callable[..., Any]
    ) -> list[Any]:
        outputs = [merge(first[0], second[0])] if self.merge_mode else [first[0], second[0]]
        return [*outputs, *first[1:], *second[1:]]

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        def merge(a: Shape, b: Shape) -> Shape:
            if self.merge_mode != "concat" and a != b:
                raise mismatch(shapes, f"The two layers need as many units to {self.merge_mode}.")
            return (*a[:-1], a[-1] + b[-1]) if self.merge_mode == "concat" else a

        (forward, backward), (first, second) = self._directions(), _split_by_direction(list(shapes))
        return self._merge_outputs(
            forward.output_shapes(*first), backward.output_shapes(*second), merge
        )

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        directions = zip(("forward_", "backward_"), self._directions(), strict=True)
        return [
            s
            for prefix, inner in directions
            for s in self._specs_of(inner, f"{prefix}layer", prefix, shape)
        ]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return sum(each.scratch_size(shape) for each in self._directions())

    def multiply_adds(self, *shapes: Shape) -> int:
        return sum(each.multiply_adds(*shapes) for each in self._directions())

    def forward(self, x: list[Tensor], weights: Weights) -> list[Tensor]:
        def weights_of(prefix: str) -> Weights:
            return Weights(**{name.removeprefix(prefix): w for name, w in vars(weights).items()})

        (forward, backward), (first, second) = self._directions(), _split_by_direction(x)
        forward_outputs = forward.forward(first, weights_of("forward_"))
        backward_outputs = backward.forward(second, weights_of("backward_"), reverses_outputs=True)
        return self._merge_outputs(
            forward_outputs, backward_outputs, _MERGES[self.merge_mode or "sum"]
        )


def _split_by_direction(inputs: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return each direction's inputs: the sequence, followed by its half of the initial states."""
    middle = 1 + (len(inputs) - 1) // 2
    return inputs[:middle], [inputs[0], *inputs[middle:]]


class TimeDistributed(_Wrapper):
    """Treats each step of each row as a row of its own."""

    input_ranks = (2, 8)

    def mask_rule(self, release: MaskRelease) -> MaskRule:
        return "drop" if release == "3.16" else "keep"

    def output_shape(self, *shapes: Shape) -> Shape:
        steps, *shape = shapes[0]
        outputs = self.layer.checked_output_shapes([tuple(shape)])
        if len(outputs) > 1 or self.layer.makes_mask:
            raise mismatch(shapes, "The layer inside must give one output, and make no mask.")
        return (steps, *outputs[0])

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        return self._specs_of(self.layer, "layer", "", shape[1:])

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return shape[0] * self.layer.scratch_size(shape[1:])

    def multiply_adds(self, *shapes: Shape) -> int:
        return (shapes[0][0] or 1) * self.layer.multiply_adds(shapes[0][1:])

    def activation_function(self) -> ActivationFunction | None:
        return self.layer.activation_function()

    def forward(self, x: Tensor, weights: Weights) -> Tensor:
        steps = x.reshape(-1, *x.shape[2:])
        if x.mask and len(x.shape) > 3:
            steps.mask = x.mask.reshape(*steps.shape[:-1])
        (y,) = self._prepare_inner(self.layer).outputs([steps], weights)
        # Reshape before the activation, so that it stays the last operation and a loss can take its
        # input as the logits.
        z = y.inputs[0] if self.activation_function() else y
        return self.activate(z.reshape(*x.shape[:2], *z.shape[1:]))

"""Layers that carry a state along a sequence. Inputs after the first are the initial states."""

from operator import itemgetter
from typing import ClassVar

import numpy as np
from pydantic import field_validator

from chainrule.engine.layers.base import (
    MaskRelease,
    MaskRule,
    Shape,
    Size,
    Weights,
    WeightSpec,
    kernel_size,
    mismatch,
    position_count,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.core import _WithKernel
from chainrule.engine.layers.initializers import Initializer, Orthogonal, UnitForgetBias
from chainrule.engine.layers.noise import Rate, _RandomLayer
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, cells, formulas
from chainrule.engine.operations.activations import ACTIVATIONS, ActivationName
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.gather import concatenate, rearranged
from chainrule.engine.operations.scan import Walk, scan


def _formula(activation: str) -> tuple:
    function = ACTIVATIONS[activation]
    return function.formula if function else (formulas.identity,)


class _Recurrent(_WithKernel, _RandomLayer):
    unsupported: ClassVar = {"stateful": (False,), "time_major": (False,)}
    # In Keras, these only choose between implementations that give the same result.
    ignored = ("unroll", "implementation", "use_cudnn", "enable_caching_device")
    takes_several_inputs = True
    reads_masks = True
    units: Size
    activation: ActivationName = "tanh"
    recurrent_initializer: Initializer = Orthogonal()
    recurrent_regularizer: Regularizer | None = None
    recurrent_constraint: Constraint | None = None
    dropout: Rate = 0.0
    recurrent_dropout: Rate = 0.0
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    zero_output_for_mask: bool = False

    @field_validator("activation", "recurrent_activation", check_fields=False)
    @classmethod
    def _check_activation(cls, name: str) -> str:
        if not _formula(name):
            raise ValueError(f"A recurrent layer cannot apply {name}. Put a Dense layer after it.")
        return name

    def cell(self) -> Cell:
        raise NotImplementedError

    def activation_function(self) -> None:
        """There is no final activation, because the cell applies the activations itself."""

    def mask_rule(self, release: MaskRelease) -> MaskRule:
        return "keep" if self.return_sequences and release != "3.16" else "drop"

    def overlooks_masks(self, release: MaskRelease, inputs: int) -> bool:
        # Keras 3 fills in a layer's `mask` argument only where the call has one tensor.
        return inputs > 1 and release != "2" and not self.call.given_masks

    @property
    def output_count(self) -> int:
        return 1 + self.return_state * self.cell().states

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        (sequence, *initial), states = shapes, [(self.units,)] * self.cell().states
        if len(sequence) != 2:
            raise mismatch(
                shapes[:1],
                "It takes rows shaped [steps, features]. A recurrent layer before it needs "
                "return_sequences.",
            )
        if initial not in ([], states):
            raise mismatch(shapes, f"After the sequence, it takes initial states shaped {states}.")
        return [(*sequence[: self.return_sequences], self.units), *states * self.return_state]

    def _biases(self) -> list[WeightSpec]:
        return self._bias(self.cell().gates * self.units)

    def weight_specs(self, shape: Shape, *_: Shape) -> list[WeightSpec]:
        width = self.cell().gates * self.units
        recurrent = self._weight("recurrent", self.units, width)._replace(name="recurrent_kernel")
        specs = [self._weight("kernel", shape[-1], width), recurrent, *self._biases()]
        return [spec._replace(folder="cell") for spec in specs]

    def scratch_size(self, shape: Shape, *_: Shape) -> int:
        return shape[0] * self.units * (self.cell().kept + 1)

    def multiply_adds(self, *shapes: Shape) -> int:
        return kernel_size(self.weight_specs(*shapes)) * position_count(shapes[0])

    def _dropped_inputs(self, x: Tensor) -> Tensor:
        """Apply input dropout, with the same mask at every step.

        With recurrent dropout as well, each gate gets a mask of its own.
        """
        rows, steps, features = x.shape
        x, copies = (
            x.reshape(rows, steps, 1, features),
            self.cell().gates if self.recurrent_dropout else 1,
        )
        if not (self.is_training(x) and self.dropout):
            return x
        return x * self._dropout_mask(x, self.dropout, rows, 1, copies, features)

    def _bias_rows(self, bias: Tensor) -> Tensor:
        """Reshape the bias to one row for each of the cell's pre-activation sums."""
        return bias.reshape(-1, self.units)

    def forward(
        self, x: list[Tensor], weights: Weights, reverses_outputs: bool = False
    ) -> list[Tensor]:
        (sequence, *initial), cell, rows = x, self.cell(), x[0].shape[0]
        bias = (
            self._bias_rows(weights.bias)
            if self.use_bias
            else sequence.recording.constant(np.zeros((4, self.units)))
        )
        dropout = None
        if self.is_training(sequence) and self.recurrent_dropout:
            dropout = self._dropout_mask(
                sequence, self.recurrent_dropout, rows, cell.gates, self.units
            )
        y = scan(
            cell,
            (_formula(getattr(self, "recurrent_activation", "linear")), _formula(self.activation)),
            self._dropped_inputs(sequence),
            (weights.kernel, weights.recurrent_kernel, bias),
            Walk(
                self.go_backwards,
                reverses_outputs,
                self.return_sequences,
                self.zero_output_for_mask,
            ),
            initial=concatenate(initial, 1).reshape(rows, -1, self.units) if initial else None,
            mask=sequence.mask,
            dropout=dropout,
            gives_states=self.return_state,
        )
        if not self.return_state:
            return [y if self.return_sequences else y.reshape(rows, self.units)]
        indices = [slice(-cell.states) if self.return_sequences else 0, *range(-cell.states, 0)]
        return [rearranged(y, itemgetter(index)) for index in indices]


class SimpleRNN(_Recurrent):
    def cell(self) -> Cell:
        return cells.SIMPLE


class LSTM(_Recurrent):
    recurrent_activation: ActivationName = "sigmoid"
    unit_forget_bias: bool = True

    def cell(self) -> Cell:
        return cells.LSTM

    def _biases(self) -> list[WeightSpec]:
        with_unit_forget = UnitForgetBias(inner=self.bias_initializer)
        initializer = with_unit_forget if self.unit_forget_bias else self.bias_initializer
        return [spec._replace(initializer=initializer) for spec in super()._biases()]


class GRU(_Recurrent):
    recurrent_activation: ActivationName = "sigmoid"
    reset_after: bool = True

    def cell(self) -> Cell:
        return cells.GRU if self.reset_after else cells.GRU_RESETTING_FIRST

    def _biases(self) -> list[WeightSpec]:
        return self._bias(2, 3 * self.units) if self.reset_after else super()._biases()

    def _bias_rows(self, bias: Tensor) -> Tensor:
        """With `reset_after`, turn the three input biases and three recurrent biases into four.

        The update and reset gates each add their two biases. The candidate's two stay separate,
        because the reset gate scales only the recurrent one.
        """
        rows = super()._bias_rows(bias)
        if not self.reset_after:
            return rows
        input_bias, recurrent_bias, candidate_biases = (
            rearranged(rows, itemgetter(p)) for p in ([0, 1], [3, 4], [5, 2])
        )
        return concatenate(
            [(input_bias + recurrent_bias).reshape(-1), candidate_biases.reshape(-1)], 0
        ).reshape(4, -1)

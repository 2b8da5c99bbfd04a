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
    positions,
)
from chainrule.engine.layers.constraints import Constraint
from chainrule.engine.layers.core import _WithKernel
from chainrule.engine.layers.initializers import Initializer, OpenForgetGate, Orthogonal
from chainrule.engine.layers.noise import Rate, _Random
from chainrule.engine.layers.regularizers import Regularizer
from chainrule.engine.operations import Tensor, cells, formulas
from chainrule.engine.operations.activations import ACTIVATIONS, ActivationName
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.gather import concatenate, rearranged, split
from chainrule.engine.operations.scan import Walk, scan


def _formula(activation: str) -> tuple:
    function = ACTIVATIONS[activation]
    return function.formula if function else (formulas.line, 1, 0)


class _Recurrent(_WithKernel, _Random):
    unsupported: ClassVar = {"stateful": (False,), "time_major": (False,)}
    # These choose between ways to compute the same thing.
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
        """Its activations lie inside the cell."""

    def mask_rule(self, release: MaskRelease) -> MaskRule:
        return "keep" if self.return_sequences and release != "3.16" else "drop"

    @property
    def output_count(self) -> int:
        return 1 + self.return_state * self.cell().states

    def output_shapes(self, *shapes: Shape) -> list[Shape]:
        (sequence, *initial), states = shapes, [(self.units,)] * self.cell().states
        if len(sequence) != 2:
            raise mismatch(shapes[:1], "It takes rows shaped [steps, features].")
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
        return shape[0] * self.units * (self.cell().gates + self.cell().kept + 1)

    def multiply_adds(self, *shapes: Shape) -> int:
        return kernel_size(self.weight_specs(*shapes)) * positions(shapes[0])

    def _input_sums(self, x: Tensor, kernel: Tensor) -> Tensor:
        """The same inputs are dropped at every step."""
        gates, shape = self.cell().gates, (x.shape[0], 1, x.shape[2])
        if not (self.is_training(x) and self.dropout):
            return x @ kernel
        if not self.recurrent_dropout or gates == 1:
            return (x * self._dropout(x, self.dropout, *shape)) @ kernel
        # With both dropouts, Keras drops other inputs for each gate.
        kernels = split(kernel, gates)
        return concatenate([(x * self._dropout(x, self.dropout, *shape)) @ k for k in kernels], 2)

    def _with_bias(self, z: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """The input's sums, and the bias that goes with the state's."""
        return z, weights.bias if self.use_bias else z.recording.constant(np.zeros(z.shape[-1]))

    def forward(
        self, x: list[Tensor], weights: Weights, reverses_outputs: bool = False
    ) -> list[Tensor]:
        (sequence, *initial), cell, rows = x, self.cell(), x[0].shape[0]
        z, bias = self._with_bias(self._input_sums(sequence, weights.kernel), weights)
        dropout = None
        if self.is_training(z) and self.recurrent_dropout:
            dropout = self._dropout(z, self.recurrent_dropout, rows, cell.gates, self.units)
        y = scan(
            cell,
            (_formula(getattr(self, "recurrent_activation", "linear")), _formula(self.activation)),
            z,
            weights.recurrent_kernel,
            bias,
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
        places = [slice(-cell.states) if self.return_sequences else 0, *range(-cell.states, 0)]
        return [rearranged(y, itemgetter(place)) for place in places]


class SimpleRNN(_Recurrent):
    def cell(self) -> Cell:
        return cells.SIMPLE


class LSTM(_Recurrent):
    recurrent_activation: ActivationName = "sigmoid"
    unit_forget_bias: bool = True

    def cell(self) -> Cell:
        return cells.LSTM

    def _biases(self) -> list[WeightSpec]:
        opened = OpenForgetGate(inner=self.bias_initializer)
        initializer = opened if self.unit_forget_bias else self.bias_initializer
        return [spec._replace(initializer=initializer) for spec in super()._biases()]


class GRU(_Recurrent):
    recurrent_activation: ActivationName = "sigmoid"
    reset_after: bool = True

    def cell(self) -> Cell:
        return cells.GRU if self.reset_after else cells.GRU_RESETTING_FIRST

    def _biases(self) -> list[WeightSpec]:
        return self._bias(2, 3 * self.units) if self.reset_after else super()._biases()

    def _with_bias(self, z: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        if not (self.use_bias and self.reset_after):
            return super()._with_bias(z, weights)
        of_input, of_state = (rearranged(weights.bias, itemgetter(row)) for row in (0, 1))
        return z + of_input, of_state

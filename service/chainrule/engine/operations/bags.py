"""The weighted sum of looked-up rows, as for a bag of words, without a copy of each row."""

import numpy as np

from chainrule.engine.operations.product import head_products
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import InOut, Out, Repeat, Total, inlined, kernel
from chainrule.engine.runtime.program import WHOLE
from chainrule.engine.runtime.vectors import add_scaled_run

# Adagrad's initial sum of squares, on the scale of the gradient of a single row's loss.
_INITIAL_ACCUMULATOR = 1e-4


@inlined
def _contributes(index: float, weight: float, table: Array) -> bool:
    return weight != 0 and 0 <= index < len(table)


@kernel
def _weighted_sum(indices: Array, weights: Array, y: Out, table: Array, bad_index: Array) -> None:
    for row in range(len(y)):
        y[row] = 0
        for i in range(indices.shape[1]):
            if _contributes(indices[row, i], weights[row, i], table):
                add_scaled_run(table[int(indices[row, i])], y[row], weights[row, i])
            elif weights[row, i]:
                bad_index[0] = indices[row, i]


@kernel
def _add_to_rows(indices: Array, weights: Array, dy: Array, dtable: Total) -> None:
    for row in range(len(dy)):
        for i in range(indices.shape[1]):
            if _contributes(indices[row, i], weights[row, i], dtable):
                add_scaled_run(dy[row], dtable[int(indices[row, i])], weights[row, i])


@traced
def weighted_sum(rows: Tensor, weights: Tensor) -> Tensor:
    """Sum each bag's `rows`, times their `weights`. `rows` must come directly from `look_up`."""
    (table, indices), recording = rows.parts, rows.recording
    y = weights.empty(weights.shape[0], table.shape[1])
    recording.run(_weighted_sum, indices, weights, y, table, recording.memo[rows])

    def gradient(dy: Tensor) -> list[Tensor]:
        dtable = table.empty()
        recording.run(_add_to_rows, indices, weights, dy, recording.adding_to(dtable))
        dtable.parts = indices, weights, dy
        dweights = head_products(
            dy.detached_reshape(dy.shape[0], 1, dy.shape[1]), rows.detached(), flips_b=True
        )
        return [recording.collect(dtable), dweights.reshape(*weights.shape)]

    return y.computed_from(table, weights, gradient=gradient)


@kernel
def _adagrad_by_row(
    table: InOut,
    squares: InOut,
    indices: Array,
    weights: Array,
    dy: Array,
    step: Array,
    repeat: Repeat,
    rate: float,
    warmup_steps: int,
) -> None:
    # dy is the gradient of the batch's mean loss, so len(dy) scales it to that of one row's loss.
    rate *= len(dy) * min(1.0, (step[0] + repeat) / warmup_steps) ** 2
    real = table.dtype.type
    for row in range(len(dy)):
        squared_norm = real(0)
        for value in dy[row]:
            squared_norm += value * value
        squared_norm *= real(len(dy) ** 2)
        for i in range(indices.shape[1]):
            if _contributes(indices[row, i], weights[row, i], table):
                index, weight = int(indices[row, i]), weights[row, i]
                total = squares[index] = squares[index] + weight * weight * squared_norm
                factor = real(-rate) * weight / np.sqrt(total + real(_INITIAL_ACCUMULATOR))
                add_scaled_run(dy[row], table[index], factor)


def update_used_rows(
    table: Tensor, gradient: Tensor, squares: Array, learning_rate: float, warmup_steps: int
) -> None:
    """Adagrad with one sum of `squares` for each row, so that unused rows cost nothing."""
    recording, parts = table.recording, (part.view for part in gradient.parts)
    settings = recording.step, learning_rate, max(1, warmup_steps)
    recording.run(_adagrad_by_row, table.view, squares, *parts, *settings, rows=WHOLE)

"""A recurrent cell, taken through all the steps of a sequence by one kernel.

The recording is then as short for a thousand steps as for one, and the state stays in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.operations import tiles
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.multiplication import in_panels
from chainrule.engine.operations.scan_loops import WORK_ARRAYS, backward_loop, forward_loop
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.compiler import Kernel


class Walk(NamedTuple):
    """The direction of a scan through the time steps, and the outputs that it returns."""

    is_backwards: bool = False
    # If false, the outputs are in the order in which they were computed.
    reverses_outputs: bool = False
    gives_sequence: bool = False
    # If true, a masked step outputs zeros. If false, it repeats the previous output.
    zeroes_masked: bool = False


@traced
def scan(
    cell: Cell,
    formulas: tuple[tuple, tuple],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor],
    walk: Walk,
    *,
    initial: Tensor | None = None,
    mask: Tensor | None = None,
    dropout: Tensor | None = None,
    gives_states: bool = False,
) -> Tensor:
    """Run the cell over each sequence. A row of the result holds that sequence's outputs.

    With `gives_states`, the final states follow the outputs.

    `x` has the axes (rows, steps, copies, features), with one copy, or one for each gate. `weights`
    are the kernel, the recurrent kernel, and a row of biases for each of the cell's pre-activation
    sums. `formulas` are the activations of the gates and of the candidate. `dropout` is the
    recurrent dropout mask, by which each gate multiplies the state.
    """
    (kernel, recurrent, bias), recording = weights, x.recording
    (rows, steps, *_), units = x.shape, recurrent.shape[0]

    def filled(value: float, *shape: int) -> Tensor:
        return recording.tensor(np.full((rows, *shape), value, recording.dtype), has_batch=True)

    def by_gate(weight: Tensor) -> list[Tensor]:
        parts = (
            weight.view.columns(start, start + units) for start in range(0, weight.shape[1], units)
        )
        return [Tensor(recording, view, weight.rows) for view in parts]

    initial = initial or filled(0, cell.states, units)
    given = x, mask or filled(1, 1), dropout or filled(1, 1, 1)
    # The gates share one copy of the previous state, unless dropout or a reset gate changes it.
    state_copies = cell.gates if dropout or cell.resets == "before" else 1
    keeps_history = any(each.needs_gradient for each in (x, *weights, initial))
    history = recording.empty(steps if keeps_history else 1, cell.kept + state_copies, rows * units)
    y = x.empty(rows, (steps if walk.gives_sequence else 1) + gives_states * cell.states, units)

    def run(loop: Kernel, *arguments: Any) -> None:
        multiplier, work = (
            tiles.multiplier(recording.dtype.itemsize),
            x.empty(rows, WORK_ARRAYS * units),
        )
        settings = multiplier, bool(dropout), rows // x.rows.count, *walk
        reread = steps * (kernel.size + recurrent.size) * recording.dtype.itemsize
        recording.run(loop, *given, work, *arguments, *settings, reread=reread)

    factors = *in_panels(*by_gate(kernel)), *in_panels(*by_gate(recurrent))
    run(forward_loop(cell, *formulas), initial, y, history, bias, *factors)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx, dinitial = x.empty(), initial.empty()
        dkernel, drecurrent, dbias = (each.empty() for each in weights)
        totals = map(recording.adding_to, (dbias, dkernel, drecurrent))
        transposed = (
            each for w in weights[:2] for each in in_panels(*(part.T for part in by_gate(w)))
        )
        run(backward_loop(cell), dinitial, dy, history, dx, x.needs_gradient, *totals, *transposed)
        return [dx, *map(recording.collect, (dkernel, drecurrent, dbias)), dinitial]

    return y.computed_from(x, *weights, initial, gradient=gradient)

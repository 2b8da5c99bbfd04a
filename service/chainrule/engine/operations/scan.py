"""A recurrent cell, taken through all the steps of a sequence by one kernel.

The recording is then as short for a thousand steps as for one, and the state stays in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.operations import tiles
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.multiplication import in_panels
from chainrule.engine.operations.scan_loops import WORK, backward_loop, forward_loop
from chainrule.engine.operations.tensor import Tensor, traced
from chainrule.engine.runtime.compiler import Kernel


class Walk(NamedTuple):
    """How a scan goes through the steps, and what it gives."""

    is_backwards: bool = False
    # Otherwise the outputs are in the order of their computation.
    reverses_outputs: bool = False
    gives_sequence: bool = False
    # Otherwise a masked step repeats the output before it.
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
    """For each row: the outputs, followed by the last states if those are wanted.

    `x` has the axes (rows, steps, copies, features), with one copy or one for each gate. `weights`
    are the kernel, the recurrent kernel, and a row of biases for each of the cell's sums.
    `formulas` activate the gates and the candidate. `dropout` is what a gate leaves of the state.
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
    lefts = cell.gates if dropout or cell.resets == "before" else 1
    keeps_history = any(each.needs_gradient for each in (x, *weights, initial))
    history = recording.empty(steps if keeps_history else 1, cell.kept + lefts, rows * units)
    y = x.empty(rows, (steps if walk.gives_sequence else 1) + gives_states * cell.states, units)

    def run(loop: Kernel, *arguments: Any) -> None:
        multiplier, work = tiles.multiplier(recording.dtype.itemsize), x.empty(rows, WORK * units)
        settings = multiplier, bool(dropout), rows // x.rows.count, *walk
        reread = steps * (kernel.size + recurrent.size) * recording.dtype.itemsize
        recording.run(loop, *given, work, *arguments, *settings, reread=reread)

    factors = *in_panels(*by_gate(kernel)), *in_panels(*by_gate(recurrent))
    run(forward_loop(cell, *formulas), initial, y, history, bias, *factors)

    def gradient(dy: Tensor) -> list[Tensor]:
        dx, dinitial = x.empty(), initial.empty()
        dkernel, drecurrent, dbias = (each.empty() for each in weights)
        totals = map(recording.adding_to, (dbias, dkernel, drecurrent))
        flipped = (
            each for w in weights[:2] for each in in_panels(*(part.T for part in by_gate(w)))
        )
        run(backward_loop(cell), dinitial, dy, history, dx, x.needs_gradient, *totals, *flipped)
        return [dx, *map(recording.collect, (dkernel, drecurrent, dbias)), dinitial]

    return y.computed_from(x, *weights, initial, gradient=gradient)

"""The kernels that run a cell over a sequence, forwards and backwards. See `scan`.

`walk` holds the fields of `scan.Walk` as integers: `walk[2]` is `gives_sequence`, and `walk[3]` is
`zeroes_masked`. For each time step, `history` holds the arrays that the cell keeps, followed by the
copies of the previous state that the recurrent weights multiplied.
"""

import zlib
from functools import cache

from chainrule.engine.operations import cells, tiles
from chainrule.engine.operations.cells import Cell
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import First, Kernel, Out, Routine, Strided, Total, inlined
from chainrule.engine.runtime.vectors import PANEL_BYTES, add_run, copy_run

# The scratch space `work` holds nine arrays, each with a value for each row and unit. 0 to 3 are
# the pre-activation sums, 4 and 5 the states, 6 the latest output, and 7 and 8 the new states.
_STATE, _NEW, WORK_ARRAYS = 4, 7, 9


@inlined
def _positions(step: int, steps: int, walk: tuple) -> tuple[int, int]:
    """A time step's index in the input and in the output. The latter is -1 if it has no output."""
    is_backwards, reverses_outputs, gives_sequence, _ = walk
    at = steps - 1 - step if is_backwards else step
    if gives_sequence:
        return at, steps - 1 - step if reverses_outputs else step
    return at, 0 if step == steps - 1 else -1


@inlined
def _kept_arrays(arrays: Array, count: int, start: int, stop: int) -> tuple:
    """Slice the cell's `count` kept arrays. The last one is repeated to fill a tuple of six."""
    last = count - 1
    a, b, c = (
        arrays[0, start:stop],
        arrays[min(1, last), start:stop],
        arrays[min(2, last), start:stop],
    )
    d, e = arrays[min(3, last), start:stop], arrays[min(4, last), start:stop]
    return a, b, c, d, e, arrays[last, start:stop]


@inlined
def _gate_weights(first: Strided, gate: int, panel: int) -> Strided:
    """One gate's matrix, out of those that `in_panels` has copied one after another."""
    panels = (first[2] * first[4] + PANEL_BYTES - 1) // PANEL_BYTES
    return first[0] + gate * panels * panel, first[1], first[2], first[3], first[4]


@inlined
def _apply_dropout(values: Array, dropout: Array, gate: int) -> None:
    units = dropout.shape[2]
    for i in range(len(dropout)):
        cells.scale(values[i * units : (i + 1) * units], dropout[i, gate])


@inlined
def _inputs_at(x: Array, at: int, gate: int) -> Strided:
    """Every row's input at one time step. With dropout, each gate may have its own copy."""
    rows, steps, copies, features = x.shape
    return tiles.strided(x[0, at, min(gate, copies - 1)], rows, features, steps * copies * features)


@inlined
def _gate_columns(weights: Array, gate: int, units: int) -> Strided:
    return tiles.strided(weights[0, gate * units :], len(weights), units, weights.shape[1])


@cache
def forward_loop(cell: Cell, gate_formula: tuple, formula: tuple) -> Kernel:
    activate_gate = cells.activator(*gate_formula)
    take_step = cell.forward(activate_gate, cells.activator(*formula))
    gates, states, kept_count = cell.gates, cell.states, cell.kept
    resets_before, resets_after = cell.resets == "before", cell.resets == "after"

    def forward(
        x: Array,
        mask: Array,
        dropout: Array,
        work: Out,
        initial: Array,
        y: Out,
        history: Out,
        bias: Array,
        kernel: Strided,
        kernel_panel: int,
        recurrent: Strided,
        panel: int,
        multiplier: Routine,
        has_dropout: bool,
        sequences_per_row: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, units = len(x), x.shape[1], y.shape[2]
        size, start = rows * units, first * sequences_per_row * units
        arrays, by_row = work.reshape(WORK_ARRAYS, size), work.reshape(WORK_ARRAYS, rows, units)
        sums, state, new = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        state[2][:] = 0
        for i in range(rows):
            for k in range(states):
                copy_run(initial[i, k], by_row[_STATE + k, i], True)
        for step in range(steps):
            at, output_at = _positions(step, steps, walk)
            saved = history[min(step, len(history) - 1)]
            kept = _kept_arrays(saved, kept_count, start, start + size)
            for gate in range(gates):
                # `left` is the previous state, which the gate's recurrent weights multiply. The
                # gates share one copy, unless dropout or the reset gate changes it.
                left = saved[min(kept_count + gate, len(saved) - 1), start : start + size]
                if kept_count + gate < len(saved):
                    cells.copy(state[0], left)
                if has_dropout:
                    _apply_dropout(left, dropout, gate)
                # In a GRU, gate 1 is the reset gate and gate 2 is the candidate.
                if gate == 2 and (resets_before or resets_after):
                    activate_gate(sums[1], kept[1])
                if gate == 2 and resets_before:
                    cells.scale(kept[1], left)
                    cells.scale(left, sums[1])
                input_sum = 3 if resets_after and gate == 2 else gate
                for k in range(gate, input_sum + 1):
                    for i in range(rows):
                        copy_run(bias[k], by_row[k, i], True)
                out, right = (
                    tiles.strided(sums[input_sum], rows, units, units),
                    _gate_weights(kernel, gate, kernel_panel),
                )
                tiles.call_multiplier(
                    multiplier, _inputs_at(x, at, gate), right, out, kernel_panel, True
                )
                a, out = (
                    tiles.strided(left, rows, units, units),
                    tiles.strided(sums[gate], rows, units, units),
                )
                tiles.call_multiplier(
                    multiplier, a, _gate_weights(recurrent, gate, panel), out, panel, True
                )
            take_step(sums, state, new, kept)
            for i in range(rows):
                is_real = mask[i, min(at, mask.shape[1] - 1)] != 0
                if is_real:
                    for k in range(states):
                        copy_run(by_row[_NEW + k, i], by_row[_STATE + k, i], True)
                    copy_run(by_row[_NEW, i], by_row[_STATE + 2, i], True)
                if output_at >= 0:
                    copy_run(by_row[_STATE + 2, i], y[i, output_at], is_real or walk[3] == 0)
        outputs = steps if walk[2] else 1
        for i in range(rows):
            for k in range(y.shape[1] - outputs):
                copy_run(by_row[_STATE + k, i], y[i, outputs + k], True)

    formulas = [(each[0].__name__, *each[1:]) for each in (gate_formula, formula)]
    return Kernel(forward, f"{cell.name}_{zlib.crc32(repr(formulas).encode()):x}")


@cache
def backward_loop(cell: Cell) -> Kernel:
    step_back, gates, states, kept_count = cell.backward, cell.gates, cell.states, cell.kept
    resets_before, resets_after = cell.resets == "before", cell.resets == "after"

    def backward(
        x: Array,
        mask: Array,
        dropout: Array,
        work: Out,
        dinitial: Out,
        dy: Array,
        history: Array,
        dx: Out,
        gives_dx: bool,
        dbias: Total,
        dkernel: Total,
        drecurrent: Total,
        transposed_kernel: Strided,
        kernel_panel: int,
        transposed_recurrent: Strided,
        panel: int,
        multiplier: Routine,
        has_dropout: bool,
        sequences_per_row: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, units = len(x), x.shape[1], dy.shape[2]
        size, start, outputs = (
            rows * units,
            first * sequences_per_row * units,
            steps if walk[2] else 1,
        )
        arrays, by_row = work.reshape(WORK_ARRAYS, size), work.reshape(WORK_ARRAYS, rows, units)
        dsums, dstate, dnew = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        dstate.reshape(dstate.size)[:] = 0
        for i in range(rows):
            for k in range(dy.shape[1] - outputs):
                copy_run(dy[i, outputs + k], by_row[_STATE + k, i], True)
        for step in range(steps - 1, -1, -1):
            at, output_at = _positions(step, steps, walk)
            saved = history[step]
            kept = _kept_arrays(saved, kept_count, start, start + size)
            for i in range(rows):
                # An unmasked step consumes the state's gradients. A masked step passes them on to
                # the step before.
                is_real = mask[i, min(at, mask.shape[1] - 1)] != 0
                doutput = by_row[_STATE + 2, i]
                if output_at >= 0 and (is_real or walk[3] == 0):
                    add_run(dy[i, output_at], doutput)
                if is_real:
                    add_run(doutput, by_row[_STATE, i])
                    copy_run(doutput, doutput, False)
                for k in range(states):
                    copy_run(by_row[_STATE + k, i], by_row[_NEW + k, i], is_real)
                    copy_run(by_row[_STATE + k, i], by_row[_STATE + k, i], not is_real)
            step_back(dsums, dstate, dnew, kept)
            is_direct = not (has_dropout or resets_before)
            dleft = dstate[0] if is_direct else dnew[0]
            for gate in range(gates - 1, -1, -1):
                left = saved[min(kept_count + gate, len(saved) - 1), start : start + size]
                dsum = tiles.strided(dsums[gate], rows, units, units)
                a, total = (
                    tiles.strided(left, rows, units, units),
                    _gate_columns(drecurrent, gate, units),
                )
                tiles.call_multiplier(
                    multiplier, tiles.transposed(a), dsum, total, PANEL_BYTES, True
                )
                right, out = (
                    _gate_weights(transposed_recurrent, gate, panel),
                    tiles.strided(dleft, rows, units, units),
                )
                tiles.call_multiplier(multiplier, dsum, right, out, panel, is_direct)
                if gate == 2 and resets_before:
                    cells.times(dleft, kept[1], dsums[1])
                    cells.scale(dleft, kept[3])
                if has_dropout:
                    _apply_dropout(dleft, dropout, gate)
                if not is_direct:
                    add_run(dleft, dstate[0])
                input_sum = 3 if resets_after and gate == 2 else gate
                for k in range(gate, input_sum + 1):
                    for i in range(rows):
                        add_run(by_row[k, i], dbias[k])
                dsum = tiles.strided(dsums[input_sum], rows, units, units)
                a, total = (
                    tiles.transposed(_inputs_at(x, at, gate)),
                    _gate_columns(dkernel, gate, units),
                )
                tiles.call_multiplier(multiplier, a, dsum, total, PANEL_BYTES, True)
                if gives_dx:
                    right, adds = (
                        _gate_weights(transposed_kernel, gate, kernel_panel),
                        dx.shape[2] == 1 and gate < gates - 1,
                    )
                    tiles.call_multiplier(
                        multiplier, dsum, right, _inputs_at(dx, at, gate), kernel_panel, adds
                    )
        for i in range(rows):
            for k in range(states):
                copy_run(by_row[_STATE + k, i], dinitial[i, k], True)

    return Kernel(backward, f"{cell.name}_backward")

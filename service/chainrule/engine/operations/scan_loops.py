"""The kernels that take a cell through a sequence, and its gradients back. See `scan`."""

import zlib
from functools import cache

from chainrule.engine.operations import cells, tiles
from chainrule.engine.operations.cells import Cell
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import First, Kernel, Out, Routine, Strided, Total, inlined
from chainrule.engine.runtime.vectors import PANEL_BYTES, add_run, copy_run

# The arrays that a piece works in: four sums, the states and the last output, and the new states.
_STATE, _NEW, WORK = 4, 7, 9


@inlined
def _places(step: int, steps: int, walk: tuple) -> tuple[int, int]:
    """Where a step lies in the input, and in the output. Only one that is given has a place."""
    is_backwards, reverses_outputs, gives_sequence, _ = walk
    at = steps - 1 - step if is_backwards else step
    if gives_sequence:
        return at, steps - 1 - step if reverses_outputs else step
    return at, 0 if step == steps - 1 else -1


@inlined
def _kept(arrays: Array, count: int, start: int, stop: int) -> tuple:
    last = count - 1
    a, b, c = (
        arrays[0, start:stop],
        arrays[min(1, last), start:stop],
        arrays[min(2, last), start:stop],
    )
    d, e = arrays[min(3, last), start:stop], arrays[min(4, last), start:stop]
    return a, b, c, d, e, arrays[last, start:stop]


@inlined
def _factor(first: Strided, gate: int, panel: int) -> Strided:
    """One gate's weights, of those that `in_panels` has copied."""
    panels = (first[2] * first[4] + PANEL_BYTES - 1) // PANEL_BYTES
    return first[0] + gate * panels * panel, first[1], first[2], first[3], first[4]


@inlined
def _drop(values: Array, dropout: Array, gate: int) -> None:
    units = dropout.shape[2]
    for i in range(len(dropout)):
        cells.scale(values[i * units : (i + 1) * units], dropout[i, gate])


@inlined
def _inputs_at(x: Array, at: int, gate: int) -> Strided:
    """One step of every row. Each gate has its own copy, if dropout tells them apart."""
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
        drops: bool,
        share: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, units = len(x), x.shape[1], y.shape[2]
        size, start = rows * units, first * share * units
        arrays, by_row = work.reshape(WORK, size), work.reshape(WORK, rows, units)
        sums, state, new = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        state[2][:] = 0
        for i in range(rows):
            for k in range(states):
                copy_run(initial[i, k], by_row[_STATE + k, i], True)
        for step in range(steps):
            at, place = _places(step, steps, walk)
            saved = history[min(step, len(history) - 1)]
            kept = _kept(saved, kept_count, start, start + size)
            for gate in range(gates):
                # What the gate's recurrent weights multiply. Gates share it, unless they change it.
                left = saved[min(kept_count + gate, len(saved) - 1), start : start + size]
                if kept_count + gate < len(saved):
                    cells.copy(state[0], left)
                if drops:
                    _drop(left, dropout, gate)
                if gate == 2 and (resets_before or resets_after):
                    activate_gate(sums[1], kept[1])
                if gate == 2 and resets_before:
                    cells.scale(kept[1], left)
                    cells.scale(left, sums[1])
                of_input = 3 if resets_after and gate == 2 else gate
                for k in range(gate, of_input + 1):
                    for i in range(rows):
                        copy_run(bias[k], by_row[k, i], True)
                out, right = (
                    tiles.strided(sums[of_input], rows, units, units),
                    _factor(kernel, gate, kernel_panel),
                )
                tiles.multiply_by(
                    multiplier, _inputs_at(x, at, gate), right, out, kernel_panel, True
                )
                a, out = (
                    tiles.strided(left, rows, units, units),
                    tiles.strided(sums[gate], rows, units, units),
                )
                tiles.multiply_by(multiplier, a, _factor(recurrent, gate, panel), out, panel, True)
            take_step(sums, state, new, kept)
            for i in range(rows):
                is_real = mask[i, min(at, mask.shape[1] - 1)] != 0
                if is_real:
                    for k in range(states):
                        copy_run(by_row[_NEW + k, i], by_row[_STATE + k, i], True)
                    copy_run(by_row[_NEW, i], by_row[_STATE + 2, i], True)
                if place >= 0:
                    copy_run(by_row[_STATE + 2, i], y[i, place], is_real or walk[3] == 0)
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
        flipped_kernel: Strided,
        kernel_panel: int,
        flipped_recurrent: Strided,
        panel: int,
        multiplier: Routine,
        drops: bool,
        share: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, units = len(x), x.shape[1], dy.shape[2]
        size, start, outputs = rows * units, first * share * units, steps if walk[2] else 1
        arrays, by_row = work.reshape(WORK, size), work.reshape(WORK, rows, units)
        dsums, dstate, dnew = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        dstate.reshape(dstate.size)[:] = 0
        for i in range(rows):
            for k in range(dy.shape[1] - outputs):
                copy_run(dy[i, outputs + k], by_row[_STATE + k, i], True)
        for step in range(steps - 1, -1, -1):
            at, place = _places(step, steps, walk)
            saved = history[step]
            kept = _kept(saved, kept_count, start, start + size)
            for i in range(rows):
                # A real step takes the gradients, and a masked one leaves them to the step before.
                is_real = mask[i, min(at, mask.shape[1] - 1)] != 0
                doutput = by_row[_STATE + 2, i]
                if place >= 0 and (is_real or walk[3] == 0):
                    add_run(dy[i, place], doutput)
                if is_real:
                    add_run(doutput, by_row[_STATE, i])
                    copy_run(doutput, doutput, False)
                for k in range(states):
                    copy_run(by_row[_STATE + k, i], by_row[_NEW + k, i], is_real)
                    copy_run(by_row[_STATE + k, i], by_row[_STATE + k, i], not is_real)
            step_back(dsums, dstate, dnew, kept)
            is_direct = not (drops or resets_before)
            dleft = dstate[0] if is_direct else dnew[0]
            for gate in range(gates - 1, -1, -1):
                left = saved[min(kept_count + gate, len(saved) - 1), start : start + size]
                dsum = tiles.strided(dsums[gate], rows, units, units)
                a, total = (
                    tiles.strided(left, rows, units, units),
                    _gate_columns(drecurrent, gate, units),
                )
                tiles.multiply_by(multiplier, tiles.flipped(a), dsum, total, PANEL_BYTES, True)
                right, out = (
                    _factor(flipped_recurrent, gate, panel),
                    tiles.strided(dleft, rows, units, units),
                )
                tiles.multiply_by(multiplier, dsum, right, out, panel, is_direct)
                if gate == 2 and resets_before:
                    cells.times(dleft, kept[1], dsums[1])
                    cells.scale(dleft, kept[3])
                if drops:
                    _drop(dleft, dropout, gate)
                if not is_direct:
                    add_run(dleft, dstate[0])
                of_input = 3 if resets_after and gate == 2 else gate
                for k in range(gate, of_input + 1):
                    for i in range(rows):
                        add_run(by_row[k, i], dbias[k])
                dsum = tiles.strided(dsums[of_input], rows, units, units)
                a, total = (
                    tiles.flipped(_inputs_at(x, at, gate)),
                    _gate_columns(dkernel, gate, units),
                )
                tiles.multiply_by(multiplier, a, dsum, total, PANEL_BYTES, True)
                if gives_dx:
                    right, adds = (
                        _factor(flipped_kernel, gate, kernel_panel),
                        dx.shape[2] == 1 and gate < gates - 1,
                    )
                    tiles.multiply_by(
                        multiplier, dsum, right, _inputs_at(dx, at, gate), kernel_panel, adds
                    )
        for i in range(rows):
            for k in range(states):
                copy_run(by_row[_STATE + k, i], dinitial[i, k], True)

    return Kernel(backward, f"{cell.name}_backward")

"""A recurrent cell, taken through all the steps of a sequence by one kernel.

The recording is then as short for a thousand steps as for one, and the state stays in the cache.
"""

import zlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.operations import cells, tiles
from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.multiplication import in_panels
from chainrule.engine.operations.tensor import Tensor
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import First, Kernel, Out, Routine, Strided, Total, inlined
from chainrule.engine.runtime.vectors import PANEL_BYTES, add_run, copy_run, sum_runs

# The arrays that a piece works in: four sums, the states and the last output, and the new states.
_STATE, _NEW, _WORK = 4, 7, 9


class Walk(NamedTuple):
    """How a scan goes through the steps, and what it gives."""

    is_backwards: bool = False
    # Otherwise the outputs are in the order of their computation.
    reverses_outputs: bool = False
    gives_sequence: bool = False
    # Otherwise a masked step repeats the output before it.
    zeroes_masked: bool = False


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


@cache
def _forward_loop(cell: Cell, gate_formula: tuple, formula: tuple) -> Kernel:
    activate_gate = cells.activator(*gate_formula)
    take_step = cell.forward(activate_gate, cells.activator(*formula))
    gates, states, kept_count = cell.gates, cell.states, cell.kept
    resets_before, resets_after = cell.resets == "before", cell.resets == "after"

    def forward(
        z: Array,
        initial: Array,
        mask: Array,
        dropout: Array,
        y: Out,
        work: Out,
        history: Out,
        bias: Array,
        weights: Strided,
        panel: int,
        multiplier: Routine,
        drops: bool,
        share: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, _, units = z.shape
        size, start = rows * units, first * share * units
        arrays = work.reshape(_WORK, size)
        sums, state, new = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        by_row = work.reshape(_WORK, rows, units)
        state[2][:] = 0
        for i in range(rows):
            for k in range(states):
                copy_run(initial[i, k], by_row[_STATE + k, i], True)
        for step in range(steps):
            at, place = _places(step, steps, walk)
            saved = history[min(step, len(history) - 1)]
            kept = _kept(saved, kept_count, start, start + size)
            for i in range(rows):
                for gate in range(gates):
                    if resets_after and gate == 2:
                        copy_run(bias[2], by_row[2, i], True)
                        copy_run(z[i, at, 2], by_row[3, i], True)
                    else:
                        sum_runs(z[i, at, gate], bias[gate], by_row[gate, i])
            for gate in range(gates):
                # What the gate's weights multiply. Gates share it, unless they change it.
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
                a, out = (
                    tiles.strided(left, rows, units, units),
                    tiles.strided(sums[gate], rows, units, units),
                )
                tiles.multiply_by(multiplier, a, _factor(weights, gate, panel), out, panel, True)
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
def _backward_loop(cell: Cell) -> Kernel:
    step_back, gates, states, kept_count = cell.backward, cell.gates, cell.states, cell.kept
    resets_before, resets_after = cell.resets == "before", cell.resets == "after"

    def backward(
        dz: Out,
        dinitial: Out,
        mask: Array,
        dropout: Array,
        dy: Array,
        work: Out,
        history: Array,
        dbias: Total,
        dweights: Total,
        flipped_weights: Strided,
        panel: int,
        multiplier: Routine,
        drops: bool,
        share: int,
        first: First,
        *walk: int,
    ) -> None:
        rows, steps, _, units = dz.shape
        size, start, outputs = rows * units, first * share * units, steps if walk[2] else 1
        arrays = work.reshape(_WORK, size)
        dsums, dstate, dnew = arrays[:_STATE], arrays[_STATE:_NEW], arrays[_NEW:]
        by_row = work.reshape(_WORK, rows, units)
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
                a = tiles.flipped(tiles.strided(left, rows, units, units))
                total = tiles.strided(dweights[0, gate * units :], units, units, gates * units)
                tiles.multiply_by(multiplier, a, dsum, total, PANEL_BYTES, True)
                right, out = (
                    _factor(flipped_weights, gate, panel),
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
            for i in range(rows):
                for gate in range(gates):
                    add_run(by_row[gate, i], dbias[gate])
                    source = 3 if resets_after and gate == 2 else gate
                    copy_run(by_row[source, i], dz[i, at, gate], True)
        for i in range(rows):
            for k in range(states):
                copy_run(by_row[_STATE + k, i], dinitial[i, k], True)

    return Kernel(backward, f"{cell.name}_backward")


def scan(
    cell: Cell,
    formulas: tuple[tuple, tuple],
    z: Tensor,
    weights: Tensor,
    bias: Tensor,
    walk: Walk,
    *,
    initial: Tensor | None = None,
    mask: Tensor | None = None,
    dropout: Tensor | None = None,
    gives_states: bool = False,
) -> Tensor:
    """For each row: the outputs, followed by the last states if those are wanted.

    `z` is the input's part of every gate at every step. `formulas` activate the gates and the
    candidate. `initial` has a row's states, and `dropout` what each gate leaves of the state.
    """
    recording, (rows, steps, _), units = z.recording, z.shape, weights.shape[0]

    def filled(value: float, *shape: int) -> Tensor:
        return recording.tensor(np.full((rows, *shape), value, recording.dtype), has_batch=True)

    initial = initial or filled(0, cell.states, units)
    by_step = mask or filled(1, 1), dropout or filled(1, 1, 1)
    lefts = cell.gates if dropout or cell.resets == "before" else 1
    keeps_history = any(each.needs_gradient for each in (z, weights, bias, initial))
    history = recording.empty(steps if keeps_history else 1, cell.kept + lefts, rows * units)
    y = z.empty(rows, (steps if walk.gives_sequence else 1) + gives_states * cell.states, units)
    by_gate = [
        Tensor(recording, weights.view.columns(gate * units, (gate + 1) * units), weights.rows)
        for gate in range(cell.gates)
    ]

    def run(loop: Kernel, sums: Tensor, states: Tensor, outputs: Tensor, *rest: Any) -> None:
        sums, work = sums.seen_as(rows, steps, cell.gates, units), z.empty(rows, _WORK * units)
        multiplier = tiles.multiplier(recording.dtype.itemsize)
        settings = multiplier, bool(dropout), rows // z.rows.count, *walk
        arguments = sums, states, *by_step, outputs, work, history, *rest, *settings
        recording.run(loop, *arguments, reread=steps * weights.view.buffer.bytes)

    biases = bias.seen_as(cell.gates, units)
    run(_forward_loop(cell, *formulas), z, initial, y, biases, *in_panels(*by_gate))

    def gradient(dy: Tensor) -> list[Tensor]:
        dz, dinitial, dweights, dbias = z.empty(), initial.empty(), weights.empty(), biases.empty()
        totals = map(recording.adding_to, (dbias, dweights))
        flipped = in_panels(*(each.T for each in by_gate))
        run(_backward_loop(cell), dz, dinitial, dy, *totals, *flipped)
        collected = recording.collect(dweights), recording.collect(dbias).reshape(*bias.shape)
        return [dz, *collected, dinitial]

    return y.computed_from(z, weights, bias, initial, gradient=gradient)

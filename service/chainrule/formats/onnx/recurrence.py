"""The engine's `scan` as ONNX's Scan.

ONNX's LSTM and GRU operators are not used, because they cannot mask steps in mid-sequence.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from chainrule.engine.operations.cells import Cell
from chainrule.engine.operations.scan import Walk
from chainrule.formats.onnx.builder import Value, joined
from chainrule.formats.onnx.formulas import FORMULAS

Activate = Callable[[Value], Value]


def _activated(formula: tuple, x: Value) -> Value:
    return FORMULAS[formula[0].__name__](x, *formula[1:])


def _step(
    cell: Cell,
    gate: Activate,
    activate: Activate,
    from_input: list[Value],
    state: list[Value],
    recurrent_product: Callable[[Value, int], Value],
) -> list[Value]:
    """The new states after one step of a SimpleRNN, an LSTM or a GRU.

    `from_input` has the input's contribution to each gate. `recurrent_product` multiplies a state
    by the recurrent weights of the gate with that number.
    """
    h = state[0]
    if not cell.resets:
        sums = [each + recurrent_product(h, number) for number, each in enumerate(from_input)]
        if cell.states == 1:
            return [activate(sums[0])]
        input_gate, forget_gate, candidate, output_gate = sums
        c = gate(forget_gate) * state[1] + gate(input_gate) * activate(candidate)
        return [gate(output_gate) * activate(c), c]
    update, reset = (gate(from_input[number] + recurrent_product(h, number)) for number in range(2))
    from_state = (
        reset * recurrent_product(h, 2)
        if cell.resets == "after"
        else recurrent_product(reset * h, 2)
    )
    candidate = activate(from_input[2] + from_state)
    return [candidate + update * (h - candidate)]


def scanned(
    cell: Cell,
    formulas: tuple[tuple, tuple],
    x: Value,
    weights: list[Value],
    units: int,
    walk: Walk,
    initial: Value | None,
    mask: Value | None,
    gives_states: bool,
) -> Value:
    """The ONNX form of the engine's `scan`, for an `x` with the axes (rows, steps, features)."""
    (kernel, recurrent, bias), outer, body = weights, x.builder, x.builder.body()
    columns = np.arange(cell.gates * units).reshape(cell.gates, units)
    # A GRU that resets after its product has a fourth bias, for the input's part of the candidate.
    bias_rows = [0, 1, 3] if cell.resets == "after" else range(cell.gates)
    projected = x @ kernel + bias.take(bias_rows, 0).reshape(-1)
    rows = outer.node("Shape", [x], np.int64, end=1)
    zeros = x.like(np.zeros(units)).along("Expand", joined([rows, rows.like([units])], 0))
    first = [initial.take(k, 1) if initial else zeros for k in range(cell.states)] + [zeros]
    gate_kernels = [recurrent.take(each, 1) for each in columns]
    recurrent_bias = bias.take(2, 0) if cell.resets == "after" else None

    def recurrent_product(h: Value, number: int) -> Value:
        y = h @ gate_kernels[number]
        return y + recurrent_bias if recurrent_bias and number == 2 else y

    # The loop carries the cell's states, followed by the previous step's output.
    old = [body.input(body.fresh_name(), x.dtype, [units]) for _ in first]
    at_step = body.input(body.fresh_name(), x.dtype, [cell.gates * units])
    gate, activate = (partial(_activated, each) for each in formulas)
    new = _step(
        cell, gate, activate, [at_step.take(each, 1) for each in columns], old, recurrent_product
    )
    new.append(output := new[0])
    if mask:
        is_unmasked = body.input(body.fresh_name(), x.dtype, []).reshape(-1, 1) > 0
        new = [now.where(is_unmasked, before) for now, before in zip(new, old, strict=True)]
        output = output.where(is_unmasked, 0) if walk.zeroes_masked else new[-1]
    for each in (*new, output):
        body.output(body.fresh_name(), each, [units])
    sequences = [
        each.transpose(1, 0, *range(2, rank)) for each, rank in ((projected, 3), (mask, 2)) if each
    ]
    *last, _, outputs = outer.nodes(
        "Scan",
        [*first, *sequences],
        [x.dtype] * (len(first) + 1),
        body=body.graph("step"),
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(walk.is_backwards)] * len(sequences),
        scan_output_directions=[int(walk.gives_sequence and walk.reverses_outputs)],
    )
    parts = [outputs if walk.gives_sequence else outputs.take([-1], 0)]
    parts += [each.along("Unsqueeze", [0]) for each in last if gives_states]
    return joined(parts, 0).transpose(1, 0, 2)

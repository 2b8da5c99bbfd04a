"""The engine's scan as ONNX's Scan. Its LSTM and GRU operators know no masks with holes."""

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
    given: list[Value],
    state: list[Value],
    through: Callable[[Value, int], Value],
) -> list[Value]:
    """`given` is the input's part of each gate. `through` applies a gate's recurrent weights."""
    h = state[0]
    if not cell.resets:
        sums = [each + through(h, number) for number, each in enumerate(given)]
        if cell.states == 1:
            return [activate(sums[0])]
        admit, forget, candidate, show = sums
        c = gate(forget) * state[1] + gate(admit) * activate(candidate)
        return [gate(show) * activate(c), c]
    keep, reset = (gate(given[number] + through(h, number)) for number in range(2))
    recalled = reset * through(h, 2) if cell.resets == "after" else through(reset * h, 2)
    candidate = activate(given[2] + recalled)
    return [candidate + keep * (h - candidate)]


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
    """As `scan` does, for an `x` with the axes (rows, steps, features)."""
    (kernel, recurrent, bias), outer, body = weights, x.builder, x.builder.body()
    columns = np.arange(cell.gates * units).reshape(cell.gates, units)
    # A GRU that resets after its product has a fourth bias, for the input's part of the candidate.
    bias_rows = [0, 1, 3] if cell.resets == "after" else range(cell.gates)
    projected = x @ kernel + bias.take(bias_rows, 0).reshape(-1)
    rows = outer.node("Shape", [x], np.int64, end=1)
    zeros = x.like(np.zeros(units)).along("Expand", joined([rows, rows.like([units])], 0))
    first = [initial.take(k, 1) if initial else zeros for k in range(cell.states)] + [zeros]
    factors = [recurrent.take(each, 1) for each in columns]
    state_bias = bias.take(2, 0) if cell.resets == "after" else None

    def through(h: Value, number: int) -> Value:
        y = h @ factors[number]
        return y + state_bias if state_bias and number == 2 else y

    # The states, and then the last output.
    old = [body.input(body.fresh_name(), x.dtype, [units]) for _ in first]
    at_step = body.input(body.fresh_name(), x.dtype, [cell.gates * units])
    gate, activate = (partial(_activated, each) for each in formulas)
    new = _step(cell, gate, activate, [at_step.take(each, 1) for each in columns], old, through)
    new.append(output := new[0])
    if mask:
        is_real = body.input(body.fresh_name(), x.dtype, []).reshape(-1, 1) > 0
        new = [now.where(is_real, before) for now, before in zip(new, old, strict=True)]
        output = output.where(is_real, 0) if walk.zeroes_masked else new[-1]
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

"""One step of a recurrent layer, forwards and backwards, for some rows of a batch.

Every array is flat, with a value for each row and unit, so each loop is a long one. `sums` holds
each gate's pre-activation, and `state` and `new` hold each state before and after the step.

The forward step saves partial derivatives in `kept`, so the backward step only multiplies. A name
such as `c_by_forget` means the derivative of c with respect to the forget gate's pre-activation.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chainrule.engine.runtime.arithmetic import ONE
from chainrule.engine.runtime.arrays import Array
from chainrule.engine.runtime.compiler import inlined

Activate = Callable[[Array, Array], None]
Step = Callable[..., None]


class Cell(NamedTuple):
    name: str
    gates: int
    states: int
    # The number of arrays that the forward step saves for the backward step.
    kept: int
    # Builds the forward step from the activation functions of the gates and of the candidate.
    forward: Callable[[Activate, Activate], Step]
    backward: Step
    # A GRU's reset gate scales the state "before" the candidate's product, or the product "after".
    resets: str = ""


@cache
def activator(formula: Callable[..., Any], *settings: float) -> Activate:
    """Make a function that activates `values` in place, and writes the derivatives to `slopes`."""
    numbers = tuple(map(np.float32, settings))

    @inlined
    def activate(values: Array, slopes: Array) -> None:
        for j in range(values.size):
            values[j], slopes[j] = formula(values[j], *numbers)

    return activate


@inlined
def times(a: Array, b: Array, out: Array) -> None:
    for j in range(out.size):
        out[j] = a[j] * b[j]


@inlined
def scale(values: Array, factors: Array) -> None:
    for j in range(values.size):
        values[j] *= factors[j]


@inlined
def add_product(a: Array, b: Array, total: Array) -> None:
    for j in range(total.size):
        total[j] += a[j] * b[j]


@inlined
def copy(source: Array, target: Array) -> None:
    for j in range(target.size):
        target[j] = source[j]


def _simple(_: Activate, activate: Activate) -> Step:
    @inlined
    def step(sums: Array, state: Array, new: Array, kept: tuple) -> None:
        activate(sums[0], kept[0])
        copy(sums[0], new[0])

    return step


@inlined
def _simple_backward(dsums: Array, dstate: Array, dnew: Array, kept: tuple) -> None:
    times(dnew[0], kept[0], dsums[0])


def _lstm(activate_gate: Activate, activate: Activate) -> Step:
    """c = forget_gate · c + input_gate · candidate, and h = output_gate · activation(c)."""

    @inlined
    def step(sums: Array, state: Array, new: Array, kept: tuple) -> None:
        input_gate, forget_gate, candidate, output_gate = sums[0], sums[1], sums[2], sums[3]
        c_by_input, c_by_forget, c_by_candidate, h_by_output, h_by_c, c_by_old_c = kept
        h, c = new[0], new[1]
        activate_gate(input_gate, c_by_input)
        activate_gate(forget_gate, c_by_forget)
        activate(candidate, c_by_candidate)
        activate_gate(output_gate, h_by_output)
        times(forget_gate, state[1], c)
        add_product(input_gate, candidate, c)
        copy(c, h)
        activate(h, h_by_c)
        scale(c_by_input, candidate)
        scale(c_by_forget, state[1])
        scale(c_by_candidate, input_gate)
        copy(forget_gate, c_by_old_c)
        scale(h_by_output, h)
        scale(h_by_c, output_gate)
        scale(h, output_gate)

    return step


@inlined
def _lstm_backward(dsums: Array, dstate: Array, dnew: Array, kept: tuple) -> None:
    c_by_input, c_by_forget, c_by_candidate, h_by_output, h_by_c, c_by_old_c = kept
    dh, dc = dnew[0], dnew[1]
    add_product(dh, h_by_c, dc)
    times(dc, c_by_input, dsums[0])
    times(dc, c_by_forget, dsums[1])
    times(dc, c_by_candidate, dsums[2])
    times(dh, h_by_output, dsums[3])
    add_product(dc, c_by_old_c, dstate[1])


def _gru(resets_after: bool) -> tuple[Callable[[Activate, Activate], Step], Step]:
    """h = update · h + (1 − update) · candidate.

    The scan has already activated the reset gate, `sums[1]`, and saved its derivative in `kept[1]`.
    With `resets_after`, the candidate's pre-activation comes in two terms: the recurrent term in
    `sums[2]`, and the input's term in `sums[3]`.
    """

    def forward(activate_gate: Activate, activate: Activate) -> Step:
        @inlined
        def step(sums: Array, state: Array, new: Array, kept: tuple) -> None:
            update, candidate, old, h = sums[0], sums[3 if resets_after else 2], state[0], new[0]
            h_by_update, by_reset, h_by_candidate, reset, h_by_old_h, _ = kept
            if resets_after:
                add_product(sums[1], sums[2], candidate)
                scale(by_reset, sums[2])
            activate_gate(update, h_by_update)
            activate(candidate, h_by_candidate)
            for j in range(h.size):
                h[j] = update[j] * old[j] + (ONE - update[j]) * candidate[j]
            for j in range(h.size):
                h_by_update[j] *= old[j] - candidate[j]
            for j in range(h.size):
                h_by_candidate[j] *= ONE - update[j]
            copy(sums[1], reset)
            copy(update, h_by_old_h)

        return step

    @inlined
    def backward(dsums: Array, dstate: Array, dnew: Array, kept: tuple) -> None:
        h_by_update, by_reset, h_by_candidate, reset, h_by_old_h, _ = kept
        times(dnew[0], h_by_update, dsums[0])
        times(dnew[0], h_by_candidate, dsums[3 if resets_after else 2])
        add_product(dnew[0], h_by_old_h, dstate[0])
        if resets_after:
            times(dsums[3], by_reset, dsums[1])
            times(dsums[3], reset, dsums[2])

    return forward, backward


SIMPLE = Cell("simple", 1, 1, 1, _simple, _simple_backward)
LSTM = Cell("lstm", 4, 2, 6, _lstm, _lstm_backward)
GRU = Cell("gru", 3, 1, 5, *_gru(resets_after=True), "after")
GRU_RESETTING_FIRST = Cell("early_gru", 3, 1, 5, *_gru(resets_after=False), "before")

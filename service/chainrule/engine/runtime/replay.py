"""Turning a program into a table of numbers, and walking that table in native code."""

import struct
from typing import Any

import numpy as np

from chainrule.engine.runtime import threads
from chainrule.engine.runtime.arrays import Buffer, address_of, aligned_zeros
from chainrule.engine.runtime.memory import plan_memory
from chainrule.engine.runtime.program import Access, Call, Program
from chainrule.engine.runtime.schedule import schedule
from chainrule.engine.runtime.walking import ALL_PARTS, walk_alone, walk_holding_gil
from chainrule.engine.runtime.yielding import NEVER_YIELD

# A loop that touches fewer bytes is not worth splitting, unless it goes over the batch. One part
# does all of it.
_LEAST_BYTES_TO_SPLIT = 32 << 10
# A prediction that touches fewer bytes ends too soon to be worth releasing the GIL.
_HOLD_GIL_BELOW_BYTES = 4 << 20
_NUMBERS = {"float32": struct.Struct("f4x"), "float64": struct.Struct("d")}
_NAMES = {np.dtype(name): name for name in ("float32", "float64", "int32", "int64", "uint8")}


class Replay:
    """A program that is scheduled, allocated and compiled. One thread at a time may run it."""

    def __init__(self, program: Program) -> None:
        loops = schedule(program.calls)
        self._parts, self._real = program.parts, _NAMES[program.dtype]
        self._plan = plan = plan_memory(loops, program.parts)
        size = plan.shared_bytes + program.parts * plan.local_bytes
        self._memory = aligned_zeros((size,), np.uint8)
        self._start = address_of(self._memory)
        # The table holds only addresses, so the arrays are kept alive here.
        self._addresses: dict[Buffer, int] = {}
        words: list[int] = []
        headers, self._bytes_per_row, self._other_bytes = [], 0, 0
        for number, (loop, piece_rows) in enumerate(zip(loops, plan.piece_rows, strict=True)):
            start = len(words)
            for call in loop.calls:
                words += self._words(call)
            per_row = sum(access.row_step for call in loop.calls for access in call.accesses)
            reread = sum(call.reread for call in loop.calls)
            work = per_row * loop.rows.count + reread
            self._bytes_per_row += per_row * loop.rows.is_batch
            self._other_bytes += reread if loop.rows.is_batch else work
            is_split = loop.rows.count > 1 and (loop.rows.is_batch or work >= _LEAST_BYTES_TO_SPLIT)
            owner = ALL_PARTS if is_split else number % program.parts
            headers.append((loop.stage, start, len(words), *loop.rows, piece_rows, owner))
        self._words_array = np.array(words, np.int64)
        # The seven columns are named in `walking`.
        self._loops = np.array(headers, np.int64).reshape(-1, 7)
        self.bytes = size + self._words_array.nbytes

    def run(self, steps: int = 1, rows: int = 0) -> None:
        """Run the program `steps` times.

        If `rows` is not 0, only that many rows of the batch are computed. It must not exceed the
        recorded batch size, and the program must not sum over the batch's rows.
        """
        table = self._words_array, self._loops, self._parts, steps, rows
        if rows and rows * self._bytes_per_row + self._other_bytes < _HOLD_GIL_BELOW_BYTES:
            walk_holding_gil(*table, NEVER_YIELD)
        elif self._parts == 1 or not threads.walk_together(*table):
            walk_alone(*table, threads.current_yield_timer())

    def _words(self, call: Call) -> list[int]:
        """Encode a call as the kernel's address, the encoding's length, and the arguments."""
        codes, words = [], [0, 0]
        for argument in call.arguments:
            if type(argument) is Access:
                codes.append(self._add_array(argument, words))
                continue
            role, value = argument
            if role == "routine":
                role, value = "int", value.routine_address()
            codes.append({"real": self._real, "float": "float64", "int": "int64"}.get(role, role))
            if value is not None:
                words.append(_word(value, codes[-1]))
        words[:2] = call.kernel.address(" ".join(codes)), len(words)
        return words

    def _add_array(self, access: Access, words: list[int]) -> str:
        """Append the array's description to `words`, and return its code for the signature."""
        view, role, row_step, part_step, length_per_row = access
        buffer, plan = view.buffer, self._plan
        if buffer in plan.local:
            address = self._start + plan.shared_bytes + plan.local[buffer]
            row_step, part_step = 0, plan.local_bytes
        elif buffer.array is None:
            address = self._start + plan.shared[buffer]
        elif (address := self._addresses.get(buffer, 0)) == 0:
            address = self._addresses[buffer] = address_of(buffer.array)
        width = buffer.dtype.itemsize
        words += address + view.offset * width, row_step, part_step
        words += 0 if length_per_row else view.shape[0], length_per_row, *view.shape[1:]
        if not role.startswith("strided"):
            return f"{_NAMES[buffer.dtype]}:{len(view.shape)}"
        words += (step * width for step in view.steps)
        return "strided"


def _word(value: Any, code: str) -> int:
    """The bits of a scalar argument as one int64."""
    if code == "int64":
        return int(value)
    with np.errstate(over="ignore"):
        number = np.dtype(code).type(value)
    return int.from_bytes(_NUMBERS[code].pack(number), "little", signed=True)

"""Putting an ONNX graph together, with Python's operators for the arithmetic."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

BATCH = "rows"
# These versions date from 2023, so runtimes released since then support them.
_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN")


class Value:
    """A tensor in the ONNX graph. Numbers and arrays used with it become constants of its dtype."""

    def __init__(self, builder: "Builder", name: str, dtype: Any) -> None:
        self.builder, self.name, self.dtype = builder, name, np.dtype(dtype)

    def to(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an operator to this value and `others`, which are cast to its dtype."""
        operands = [self.like(each) for each in (self, *others)]
        dtype = bool if operator in _COMPARISONS else self.dtype
        return self.builder.node(operator, operands, dtype, **attributes)

    def along(self, operator: str, *integers: Any, **attributes: Any) -> "Value":
        """Apply an operator whose other operands are int64 axes, sizes or indices."""
        operands = [self.builder.value(each, np.int64) for each in integers]
        return self.builder.node(operator, [self, *operands], self.dtype, **attributes)

    def like(self, given: Any) -> "Value":
        """`given` as a Value with this one's dtype."""
        return self.builder.value(given, self.dtype)

    def cast(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        return self.builder.node("Cast", [self], dtype, to=_element_type(dtype))

    def reshape(self, *shape: int) -> "Value":
        return self.along("Reshape", shape)

    def transpose(self, *order: int) -> "Value":
        return self.to("Transpose", perm=order)

    def take(self, positions: Any, axis: int) -> "Value":
        return self.along("Gather", positions, axis=axis)

    def clip(self, low: Any, high: Any) -> "Value":
        return self.to("Max", low).to("Min", high)

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        return self.builder.node("Where", [condition, self, self.like(otherwise)], self.dtype)

    def __add__(self, other: Any) -> "Value":
        return self.to("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.to("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.to("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.to("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.to("MatMul", other)

    def __gt__(self, other: Any) -> "Value":
        return self.to("Greater", other)


class Builder:
    def __init__(self) -> None:
        self._numbers: Iterator[int] = count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def fresh_name(self) -> str:
        # The leading space avoids collisions: no column or layer has a name that starts with one.
        return f" {next(self._numbers)}"

    def input(self, name: str, dtype: Any, row_shape: Sequence[int]) -> Value:
        self._inputs.append(_value_info(name, dtype, row_shape))
        return Value(self, name, dtype)

    def output(self, name: str, value: Value, row_shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_value_info(name, value.dtype, row_shape))

    def value(self, given: Any, dtype: Any) -> Value:
        if isinstance(given, Value):
            return given.cast(dtype)
        name = self.fresh_name()
        self._constants.append(numpy_helper.from_array(np.asarray(given, dtype), name))
        return Value(self, name, dtype)

    def node(self, operator: str, inputs: Sequence[Value], dtype: Any, **attributes: Any) -> Value:
        return self.nodes(operator, inputs, [dtype], **attributes)[0]

    def nodes(
        self, operator: str, inputs: Sequence[Value], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Value]:
        """Add one node that has several outputs, with a dtype for each."""
        results = [Value(self, self.fresh_name(), dtype) for dtype in dtypes]
        reads, writes = ([each.name for each in values] for values in (inputs, results))
        self._nodes.append(helper.make_node(operator, reads, writes, **attributes))
        return results

    def body(self) -> "Builder":
        """A builder for the body of a loop. The body can use this graph's values."""
        inner = Builder()
        inner._numbers = self._numbers
        return inner

    def graph(self, name: str) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)

    def to_bytes(self, name: str, metadata: dict[str, str]) -> bytes:
        domains = {"", *(node.domain for node in self._nodes)}
        model = helper.make_model(
            self.graph(name),
            opset_imports=[helper.make_opsetid(each, _OPSETS[each]) for each in sorted(domains)],
            ir_version=_IR_VERSION,
            producer_name="chainrule",
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def joined(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].to("Concat", *parts[1:], axis=axis)


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _value_info(name: str, dtype: Any, row_shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), [BATCH, *row_shape])

"""The fixed table of supported operations, such as `x + y`. A file only names them."""

from typing import Any, NamedTuple

from chainrule.engine.layers import Layer
from chainrule.engine.layers.arithmetic import (
    Binary,
    Elementwise,
    Indexing,
    Joining,
    Operation,
    Rearranging,
    Reduction,
)
from chainrule.errors import InvalidInput, quoted
from chainrule.formats.keras.documents import OPERATION_PREFIX
from chainrule.formats.keras.wiring import Arguments, Reference, references

_KERAS_2_CLASSES = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
# Arguments that change nothing at these values.
_NEUTRAL = {
    "dtype": "float32",
    "data_format": "NHWC",
    "conjugate": False,
    "axis": -1,
    "trainable": True,
}


class _Entry(NamedTuple):
    kind: type[Operation]
    # The operation's names in each Keras, separated by spaces. Exports use the first.
    keras_3: str
    keras_2: str
    # The names of its further arguments, in Keras 3 and in Keras 2.
    arguments: tuple[tuple[str, str], ...] = ()
    module: str = "numpy"


_SECOND_OPERAND, _AXIS = (("x2", "y"),), (("axis", "axis"),)
_REDUCTION_ARGUMENTS = (*_AXIS, ("keepdims", "keepdims"))
_TABLE = {
    "add": _Entry(
        Binary, "Add", "__operators__.add math.add nn.bias_add AddV2 Add", _SECOND_OPERAND
    ),
    "subtract": _Entry(Binary, "Subtract", "math.subtract Sub", _SECOND_OPERAND),
    "multiply": _Entry(Binary, "Multiply", "math.multiply Mul", _SECOND_OPERAND),
    "divide": _Entry(
        Binary, "TrueDivide Divide", "math.truediv math.divide RealDiv", _SECOND_OPERAND
    ),
    "maximum": _Entry(Binary, "Maximum", "math.maximum Maximum", _SECOND_OPERAND),
    "minimum": _Entry(Binary, "Minimum", "math.minimum Minimum", _SECOND_OPERAND),
    "logical_and": _Entry(Binary, "LogicalAnd", "math.logical_and", _SECOND_OPERAND),
    "logical_or": _Entry(Binary, "LogicalOr", "math.logical_or", _SECOND_OPERAND),
    "power": _Entry(Elementwise, "Power", "math.pow", _SECOND_OPERAND),
    "not_equal": _Entry(Elementwise, "NotEqual", "math.not_equal", _SECOND_OPERAND),
    "clip": _Entry(
        Elementwise,
        "Clip",
        "clip_by_value",
        (("x_min", "clip_value_min"), ("x_max", "clip_value_max")),
    ),
    "negative": _Entry(Elementwise, "Negative", "math.negative"),
    "absolute": _Entry(Elementwise, "Absolute Abs", "math.abs"),
    "square": _Entry(Elementwise, "Square", "math.square"),
    "sqrt": _Entry(Elementwise, "Sqrt", "math.sqrt"),
    "log": _Entry(Elementwise, "Log", "math.log"),
    "exponential": _Entry(Elementwise, "Exp", "math.exp"),
    "tanh": _Entry(Elementwise, "Tanh", "math.tanh"),
    "relu": _Entry(Elementwise, "Relu", "nn.relu Relu", module="nn"),
    "sigmoid": _Entry(Elementwise, "Sigmoid", "math.sigmoid", module="nn"),
    "silu": _Entry(Elementwise, "Silu", "nn.silu", module="nn"),
    "softmax": _Entry(Elementwise, "Softmax", "nn.softmax", module="nn"),
    "cast": _Entry(Elementwise, "Cast", "cast", module="core"),
    "sum": _Entry(Reduction, "Sum", "math.reduce_sum", _REDUCTION_ARGUMENTS),
    "mean": _Entry(Reduction, "Mean", "math.reduce_mean", _REDUCTION_ARGUMENTS),
    "max": _Entry(Reduction, "Max Amax", "math.reduce_max", _REDUCTION_ARGUMENTS),
    "any": _Entry(Reduction, "Any", "math.reduce_any", _REDUCTION_ARGUMENTS),
    "concatenate": _Entry(Joining, "Concatenate", "concat", _AXIS),
    "stack": _Entry(Joining, "Stack", "stack", _AXIS),
    "expand_dims": _Entry(Rearranging, "ExpandDims", "expand_dims", _AXIS),
    "squeeze": _Entry(Rearranging, "Squeeze", "compat.v1.squeeze squeeze", _AXIS),
    "reshape": _Entry(Rearranging, "Reshape", "reshape", (("newshape", "shape"),)),
    "transpose": _Entry(
        Rearranging, "Transpose", "compat.v1.transpose transpose", (("axes", "perm"),)
    ),
    "index": _Entry(Indexing, "GetItem", "__operators__.getitem", (("key", "slice_spec"),)),
}
_BY_KERAS_3 = {name: key for key, entry in _TABLE.items() for name in entry.keras_3.split()}
_BY_KERAS_2 = {name: key for key, entry in _TABLE.items() for name in entry.keras_2.split()}


def is_operation(class_name: str, config: dict[str, Any], calls: list[Arguments]) -> bool:
    if class_name.startswith(OPERATION_PREFIX) or class_name in _KERAS_2_CLASSES:
        return True
    # In an HDF5 file, Keras 3 does not say which `Add` it means.
    if class_name not in _BY_KERAS_3 or "trainable" in config or not calls:
        return False
    is_unlike_a_layer = len(calls[0].positional) == 2 or "newshape" in config
    return calls[0].is_keras_3 and (is_unlike_a_layer or class_name not in Layer.members)


def read_operation(
    class_name: str, config: dict[str, Any], calls: list[Arguments]
) -> tuple[Layer, list[Reference]]:
    is_keras_3, name = class_name not in _KERAS_2_CLASSES, config.pop("name", "")
    node = config.pop("node_def", None)
    written = node.get("op") if isinstance(node, dict) else config.pop("function", class_name)
    written = str(written).removeprefix(OPERATION_PREFIX)
    function = (_BY_KERAS_3 if is_keras_3 else _BY_KERAS_2).get(written)
    if function is None or len(calls) != 1 or not calls[0].positional:
        raise InvalidInput(
            f"The operation {quoted(written)} is not supported. Use built-in layers in its place.",
            code="unknown_layer",
            field="class_name",
        )
    entry, (positional, keywords, _) = _TABLE[function], calls[0]
    if node:
        positional = _with_constants(
            references(positional, "inbound_nodes"), config.pop("constants", {})
        )
    first, *others = positional
    given = {key: value for key, value in (config | keywords).items() if value is not None}
    given |= {"y": given.pop("bias")} if "bias" in given else {}
    keys = [pair[not is_keras_3] for pair in entry.arguments]
    given |= zip(keys, others, strict=False)
    values = [given.pop(key, None) for key in keys]
    for key, value in given.items():
        is_policy = key == "dtype" and isinstance(value, dict)
        if key != "name" and not is_policy and _NEUTRAL.get(key, object()) != value:
            message = (
                f"The operation {quoted(written)} is not supported with {key}={quoted(value)}."
            )
            raise InvalidInput(message, code="unsupported_setting", field="config")
    if entry.kind is not Joining and isinstance(first, list) and len(first) == 1:
        first = first[0] if isinstance(first[0], Reference) else first
    tensors, settings = _settings(entry.kind, first, values)
    return entry.kind.parse({"name": name, "function": function, **settings}), tensors


def _with_constants(tensors: list[Any], constants: Any) -> list[Any]:
    """Insert the constant operands, which TensorFlow 2.0 to 2.3 store separately by position."""
    for position in (0, 1):
        if isinstance(constants, dict) and str(position) in constants:
            tensors.insert(position, constants[str(position)])
    return tensors


def _settings(kind: type[Operation], first: Any, values: list[Any]) -> tuple[list[Reference], dict]:
    """Split an operation's arguments into its input tensors and the engine layer's settings."""
    if kind is Binary:
        tensors = [each for each in (first, *values) if isinstance(each, Reference)]
        constant = first if tensors == values else None if len(tensors) == 2 else values[0]
        return tensors, {"constant": constant, "is_constant_first": tensors == values}
    settings: dict[str, Any]
    if kind is Elementwise:
        settings = {"settings": values}
    elif kind is Indexing:
        settings = {
            "index": list(map(_index_part, values[0] if isinstance(values[0], list) else values))
        }
    elif kind is Rearranging:
        settings = {"setting": values[0]}
    else:
        pairs = zip(("axis", "keepdims"), values, strict=False)
        settings = {key: value for key, value in pairs if value is not None}
    return references(first, "inbound_nodes"), settings


def _index_part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if part.get("class_name") == "__ellipsis__":
        return "..."
    bounds = part.get("config", part)
    return (
        [bounds.get(key) for key in ("start", "stop", "step")] if isinstance(bounds, dict) else part
    )


def write_operation(
    layer: Operation, inputs: list[Reference], is_keras_3: bool
) -> tuple[dict[str, Any], Arguments]:
    """The operation's entry in the config's list of layers, and the arguments of its call."""
    entry, first = _TABLE[layer.function], inputs if isinstance(layer, Joining) else inputs[0]
    values: list[Any]
    if isinstance(layer, Binary):
        operands = inputs if layer.constant is None else [inputs[0], layer.constant]
        first, *values = operands[::-1] if layer.is_constant_first else operands  # type: ignore[assignment]
    elif isinstance(layer, Indexing):
        parts = [_written_part(part, is_keras_3) for part in layer.index]
        values = [parts]
    else:
        config = layer.config()
        values = config.get(
            "settings", [config[key] for key in ("setting", "axis", "keepdims") if key in config]
        )
    given = dict(zip((pair[not is_keras_3] for pair in entry.arguments), values, strict=True))
    given |= {"dtype": "float32"} if layer.function == "cast" else {}
    if not is_keras_3:
        class_name = _KERAS_2_CLASSES[isinstance(layer, Indexing)]
        config = {"name": layer.name, "function": entry.keras_2.split()[0]}
        return {"class_name": class_name, "config": config}, Arguments([first], given, False)
    called = [first, *(given.pop(key) for key in ("x2", "key") if key in given)]
    class_name = entry.keras_3.split()[0]
    written = {"module": f"keras.src.ops.{entry.module}", "registered_name": class_name}
    return written | {"class_name": class_name, "config": {"name": layer.name, **given}}, Arguments(
        called, {}
    )


def _written_part(part: Any, is_keras_3: bool) -> Any:
    if not isinstance(part, tuple):
        return part
    bounds = dict(zip(("start", "stop", "step"), part, strict=True))
    return {"class_name": "__slice__", "config": bounds} if is_keras_3 else bounds

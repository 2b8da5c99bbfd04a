"""The messages of the Open Inference Protocol, version 2, with its binary extension."""

from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import Field, StrictInt

from chainrule.errors import InvalidInput, Schema, quoted, suggest
from chainrule.inputs import Instances
from chainrule.model.classifier import label_text
from chainrule.model.prediction import Prediction
from chainrule.model.trained import TrainedModel
from chainrule.serving import inference_tensors as tensors
from chainrule.serving.inputs import (
    TensorSpec,
    from_named,
    input_specs,
    output_specs,
)

# Unknown parameters are ignored. These are refused, since ignoring them would give a wrong reply.
_UNSUPPORTED = {"classification", "shared_memory_region"}
_DATATYPES = {float: "FP32", int: "INT64", str: "BYTES"}


class RequestedOutput(Schema):
    name: str
    """An output in the model's metadata, such as `predictions` or `classes`."""
    parameters: dict[str, Any] | None = None
    """`binary_data`: true returns this output as bytes after the JSON."""


class Input(Schema):
    name: str
    """An input in the model's metadata. A model trained on a table has one for each column."""
    shape: Annotated[list[Annotated[StrictInt, Field(ge=1)]], Field(min_length=1, max_length=16)]
    """The size of each dimension, rows first."""
    datatype: str
    """The protocol's name for the type of the values, such as `FP32`, `INT64` or `BYTES`."""
    parameters: dict[str, Any] | None = None
    """`binary_data_size`: how many of the bytes after the JSON are this input's."""
    data: Any = None
    """The values, in row-major order. Leave it out for a binary input."""


class InferRequest(Schema):
    id: str | None = None
    """Any text, which the reply repeats."""
    model_name: str | None = None
    """Ignored. KServe's client repeats the name from the path here."""
    parameters: dict[str, Any] | None = None
    """`strict`: true refuses a row that would get a warning. `binary_data_output`: true returns the
    outputs as bytes."""
    inputs: Annotated[list[Input], Field(min_length=1)]
    """The input tensors."""
    outputs: list[RequestedOutput] | None = None
    """The outputs to return. Default: all."""


def flag(holder: InferRequest | RequestedOutput, name: str, default: bool = False) -> bool:
    value = _parameters(holder).get(name, default)
    if type(value) is not bool:
        raise InvalidInput(f"The parameter {name} must be true or false, not {quoted(value)}.")
    return value


def _parameters(holder: InferRequest | Input | RequestedOutput) -> dict[str, Any]:
    parameters = holder.parameters or {}
    if refused := _UNSUPPORTED.intersection(parameters):
        raise InvalidInput(f"The parameter {min(refused)} is not supported. Leave it out.")
    return parameters


def read_inputs(model: TrainedModel, request: InferRequest, binary: memoryview) -> Instances:
    """`binary` is what follows the JSON in the body."""
    named, cells = {}, bool(model.features or model.network.graph.vectorizers or model.pixels)
    for given in request.inputs:
        name, size = f"Input {quoted(given.name)}", _parameters(given).get("binary_data_size")
        dtype = tensors.dtype_of(given.datatype, name)
        if given.name in named:
            raise InvalidInput(f"{name} is given twice. Give it once.")
        if not cells and dtype.kind == "O":
            raise InvalidInput(f"{name} is text, but this version takes numbers. Send FP32.")
        if size is None:
            named[given.name] = tensors.from_json(name, dtype, given.shape, given.data, cells)
            continue
        if type(size) is not int or not 0 <= size <= len(binary) or given.data is not None:
            raise InvalidInput(
                f"{name} needs either data or a binary_data_size within the {len(binary):,} bytes "
                "that follow the JSON. Check Inference-Header-Content-Length."
            )
        named[given.name] = tensors.from_bytes(
            name, dtype, given.shape, binary[:size], bool(model.pixels)
        )
        binary = binary[size:]
    if binary:
        raise InvalidInput(
            f"{len(binary):,} bytes of the body belong to no input. Check each binary_data_size."
        )
    return from_named(model, named, "inputs")


def write_outputs(
    model: TrainedModel, request: InferRequest, prediction: Prediction
) -> tuple[dict[str, Any], list[bytes]]:
    """The reply's JSON, without the model's name, and the binary tensors that follow it."""
    reply: dict[str, Any] = {"outputs": []}
    if request.id is not None:
        reply["id"] = request.id
    if prediction.warnings:
        # The protocol allows a parameter only a string, a number or a boolean.
        reply["parameters"] = {"warnings": orjson.dumps(prediction.warnings).decode()}
    binary = []
    for name, as_bytes in _wanted_outputs(model, request):
        if model.tasks:
            tensor = np.ascontiguousarray(prediction.predictions[name])
        else:
            tensor = (
                prediction.predictions if name == "predictions" else _classes(model, prediction)
            )
        output: dict[str, Any] = {
            "name": name,
            "datatype": tensors.datatype_of(tensor),
            "shape": tensor.shape,
        }
        if as_bytes:
            binary.append(tensors.to_bytes(tensor))
            output["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            output["data"] = tensors.to_json(tensor)
        reply["outputs"].append(output)
    return reply, binary


def _wanted_outputs(model: TrainedModel, request: InferRequest) -> list[tuple[str, bool]]:
    names = ["predictions"] if model.class_names is None else ["predictions", "classes"]
    names = list(model.tasks) or names
    all_binary = flag(request, "binary_data_output")
    wanted = {one.name: flag(one, "binary_data", all_binary) for one in request.outputs or ()}
    for name in wanted:
        if name not in names:
            raise InvalidInput(f"There is no output {quoted(name)}. {suggest(name, names)}")
    return list(wanted.items()) or [(name, all_binary) for name in names]


def _label_kind(model: TrainedModel) -> type[int | str]:
    whole = all(type(name) is int and abs(name) < 2**63 for name in model.class_names or ())
    return int if whole else str


def _classes(model: TrainedModel, prediction: Prediction) -> np.ndarray:
    if _label_kind(model) is int:
        return np.array(prediction.classes, np.int64)
    return np.array([label_text(label) for label in prediction.classes or ()], object)


def metadata(name: str, numbers: list[int], model: TrainedModel) -> dict[str, Any]:
    outputs = output_specs(model)
    if model.class_names is not None:
        outputs.append(TensorSpec("classes", _label_kind(model), outputs[0].shape[:-1]))
    described = _tensor_metadata(outputs)
    if model.target_origin is not None:
        described[0]["datatype"] = "FP64"
    return {
        "name": name,
        "versions": [str(number) for number in numbers],
        "platform": "chainrule",
        "inputs": _tensor_metadata(input_specs(model)),
        "outputs": described,
    }


def _tensor_metadata(specs: list[TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": _DATATYPES[kind], "shape": shape} for name, kind, shape in specs
    ]

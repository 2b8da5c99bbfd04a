"""A version as one ONNX file, with as much of its preprocessing as standard operators can do."""

from typing import Any

import numpy as np
import orjson

from chainrule.errors import InvalidInput, within
from chainrule.limits import check_limit
from chainrule.model.trained import TrainedModel

# A Protobuf message holds at most 2 GB, and each weight takes 4 bytes.
_MOST_WEIGHTS = 400_000_000


def onnx_compatibility(model: TrainedModel) -> dict[str, Any]:
    """What the file takes, and the steps that it leaves to its caller."""
    fitted, graph, notes = model.preprocessing, model.network.graph, []
    encode = "It takes what POST /models/{name}/encode gives"
    if model.forecaster:
        notes.append(
            f"The ONNX file starts after the windows are cut. {encode}, and its outputs are on the "
            "windows' scale, before any smoothing is blended in."
        )
    elif graph.vectorizers:
        notes.append("The ONNX file starts after the TextVectorization, and takes what that gives.")
    elif fitted and fitted.rich:
        step = "the photo is decoded and resized" if fitted.photo else "the text is split"
        notes.append(f"The ONNX file starts after {step}. {encode}.")
    inputs = "encoded" if notes else "columns" if fitted else "arrays"
    if graph.has_open_sizes:
        notes.append("The ONNX file has fixed sizes. Give the open ones, as in ?sizes=100.")
    return {"inputs": inputs, "notes": notes}


def write_onnx(model: TrainedModel, sizes: list[int]) -> bytes:
    # The library is slow to import, and few requests need it.
    from chainrule.formats.onnx.builder import Builder
    from chainrule.formats.onnx.network import outputs_for
    from chainrule.inputs.as_onnx import encoded_columns

    builder, fitted, graph = Builder(), model.preprocessing, model.network.graph
    check_limit(graph.parameter_count, _MOST_WEIGHTS, "The number of weights", "Use model.keras.")
    names = graph.output_names if graph.outputs[1:] else ["predictions"]
    shapes = _input_shapes(model, sizes)
    with within("sizes"):
        sized = graph.sized_for(*shapes)
    if fitted and not fitted.rich:
        x = encoded_columns(builder, fitted, names)
        places = {
            name: np.flatnonzero(fitted.encoder.sources == i)
            for i, name in enumerate(fitted.network_inputs)
        }
        inputs = [
            (x.take(places[name], 1) if places else x).reshape(-1, *shape)
            for name, shape in zip(graph.inputs, shapes, strict=True)
        ]
    else:
        inputs = [
            builder.input(
                f"input_{name}" if name in names else name, _input_type(model, name), shape
            )
            for name, shape in zip(graph.inputs, shapes, strict=True)
        ]
        if model.input_origins:
            inputs = [inputs[0] - model.input_origins]
    outputs = outputs_for(model.network, inputs, shapes)
    for name, y, shape in zip(names, outputs, sized.output_shapes, strict=True):
        has_origin = model.target_origin is not None
        builder.output(name, y.cast(float) + model.target_origin if has_origin else y, shape)
    return builder.to_bytes(graph.name, _metadata(model))


def _input_type(model: TrainedModel, name: str) -> Any:
    graph = model.network.graph
    dtype = getattr(graph.layers[name], "dtype", "float32")
    if model.input_origins:
        return float
    if name in graph.wide_inputs:
        return np.int64
    return np.float32 if dtype == "string" else np.dtype(dtype)


def _input_shapes(model: TrainedModel, sizes: list[int]) -> list[tuple[int, ...]]:
    shapes = model.network.graph.input_shapes
    if model.preprocessing and not sizes and not shapes[1:] and None in shapes[0]:
        return [model.preprocessing.row_shape]
    if len(sizes) != (count := sum(shape.count(None) for shape in shapes)):
        raise InvalidInput(
            f"This version's inputs are shaped {[list(each) for each in shapes]}, and an ONNX file "
            f"has fixed sizes. Give {count} number(s) in sizes, one for each None.",
            field="sizes",
        )
    given = iter(sizes)
    return [tuple(size or next(given) for size in shape) for shape in shapes]


def _metadata(model: TrainedModel) -> dict[str, str]:
    """What a caller needs to go from the outputs to a class."""
    facts: dict[str, Any] = {"task": model.task}
    if classifier := model.classifier:
        facts |= {
            "class_names": classifier.names,
            "positive_class": classifier.positive_label,
            "threshold": classifier.threshold,
            "class_weights": classifier.decision.weights,
            "gives_logits": classifier.gives_logits,
        }
    return {key: orjson.dumps(value).decode() for key, value in facts.items()}

"""A whole network in ONNX."""

from collections.abc import Sequence

import numpy as np

from chainrule.engine.graph.network import Network
from chainrule.engine.operations import Recording
from chainrule.formats.onnx.builder import Value
from chainrule.formats.onnx.operations import Translation


def outputs_for(
    network: Network, inputs: Sequence[Value], shapes: Sequence[tuple[int, ...]]
) -> list[Value]:
    """Add the network to the graph of `inputs`, and return its outputs.

    `shapes` has the shape of one row of each input.
    """
    recording = Recording(1, network.dtype)
    tensors = [
        recording.tensor(np.zeros((1, *shape), dtype), has_batch=True)
        for shape, dtype in zip(shapes, network.input_dtypes, strict=True)
    ]
    results = network.forward(recording, tensors).tensors
    values = (each.cast(dtype) for each, dtype in zip(inputs, network.input_dtypes, strict=True))
    translation = Translation(inputs[0].builder, dict(zip(tensors, values, strict=True)))
    return [translation.value(results[name]) for name in network.graph.outputs]
